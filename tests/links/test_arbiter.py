"""The arbiter and the heartbeat's trace, on a simulated clock. A daemon here does what the OPC UA link does."""

import random
from itertools import pairwise

import pytest

from estimand.links.arbiter import LEASE_SECONDS, Arbiter, Destination
from estimand.links.opcua.heartbeat_trace import Finding, HeartbeatTrace
from estimand.links.opcua.heartbeats import LISTEN_SECONDS, MAX_BEAT_DELAY_SECONDS, POLL_SECONDS
from estimand.store.status import Role

STEP = 0.02
TYPES = {"Boolean": 2, "Byte": 256, "Int32": 2**31}
SEEDS = range(15)
# What a control system makes of the node's value, a while after each beat and then each second.
CONTROL_SYSTEMS = {
    "none": None,
    "resets": lambda value, beat: 0,
    "sets": lambda value, beat: 77,
    "counts down": lambda value, beat: max(value - 1, 0),
    "adds one": lambda value, beat: beat + 1,
}


class World:
    def __init__(self, seed, modulus=2**31, control=None):
        self.rng, self.modulus, self.control = random.Random(seed), modulus, control
        self.now, self.node, self.beat, self.control_at = 0.0, 0, 0, float("inf")
        self.daemons, self.writers, self.beats = [], [], []

    def start(self, ticks=0):
        self.daemons.append(daemon := Daemon(self, ticks))
        return daemon

    def run(self, seconds):
        """Gives the longest times with no writer and with two."""
        counts = []
        for _ in range(round(seconds / STEP)):
            self.now += STEP
            if self.control and self.now >= self.control_at:
                self.node, self.control_at = self.control(self.node, self.beat) % self.modulus, self.now + 1
            running = [daemon for daemon in self.daemons if not daemon.is_frozen]
            readings = [(daemon, self.node) for daemon in running]  # within a step, reads and writes cross
            for daemon, value in readings:
                daemon.step(value)
            counts.append(sum(daemon.destination.may_write() and not daemon.is_cut for daemon in running))
        text = "".join(map(str, counts))
        return [STEP * max(map(len, text.replace("1", other).split(other))) for other in "20"]


class Daemon:
    def __init__(self, world, ticks):
        self.world, self.ticks, self.is_frozen, self.is_cut = world, ticks, False, False
        self.arbiter = Arbiter("id", lambda: world.now, world.rng.random)
        self.destination = Destination(self.arbiter, LISTEN_SECONDS)
        self.arbiter.set_destinations([self.destination])
        self.trace = HeartbeatTrace(world.modulus)
        self.tick_at = self.look_at = world.now
        self.is_due = False

    def step(self, value):
        world, now = self.world, self.world.now
        if now >= self.tick_at:
            self.ticks, self.tick_at, self.is_due = self.ticks + 1, now + 1, True
            self.arbiter.update()
        if now < self.look_at or self.is_cut:
            return
        was_writing = self.destination.may_write()
        finding = self.trace.read(value, now)
        if finding is Finding.RIVAL:
            self.destination.report_rival()
        elif finding is Finding.CHANGE:
            self.arbiter.doubt()
        self.destination.report_answer(now, untouched=finding is Finding.OURS)
        is_beating = self.destination.may_write() and now >= self.trace.paused_until
        if is_beating and (self.is_due or not was_writing):
            self.trace.wrote(self.ticks, now)
            self.trace.confirm(self.ticks, now)
            world.node = world.beat = self.ticks % world.modulus
            world.control_at = now + 0.5
            world.beats.append(now)
        self.is_due = False
        uniform = world.rng.uniform
        is_calm = is_beating and not self.trace.needs_close_watch(now)
        self.look_at = self.tick_at + uniform(0, MAX_BEAT_DELAY_SECONDS) if is_calm else now + uniform(*POLL_SECONDS)


def roles(*daemons):
    return [daemon.arbiter.role for daemon in daemons]


@pytest.mark.parametrize("control", CONTROL_SYSTEMS)
@pytest.mark.parametrize("kind", TYPES)
def test_a_lone_daemon_writes_soon_and_for_good_whatever_the_control_system_does(kind, control):
    for seed in range(3):
        world = World(seed, TYPES[kind], CONTROL_SYSTEMS[control])
        for _ in "first run", "restart":
            world.daemons.clear()
            world.run(1)
            world.start(ticks=230)  # a Byte wraps
            assert world.run(5)[0] < 4
            world.beats.clear()
            assert world.run(60) == [0, 0]
            assert max(after - before for before, after in pairwise(world.beats)) < 4.5
            assert len(world.beats) > 45


@pytest.mark.parametrize("control", ["none", "resets"])
@pytest.mark.parametrize("kind", ["Byte", "Int32"])
@pytest.mark.parametrize("fault", ["is_frozen", "is_cut"])
def test_a_standby_takes_over_in_time_and_the_old_writer_never_writes_beside_it(kind, control, fault):
    for seed in SEEDS:
        world = World(seed, TYPES[kind], CONTROL_SYSTEMS[control])
        first = world.start(ticks=world.rng.randrange(1000))
        world.run(world.rng.uniform(4, 6))
        second = world.start()
        assert world.run(7) == [0, 0]
        assert roles(first, second) == [Role.ACTIVE, Role.STANDBY]
        setattr(first, fault, True)
        silence, together = world.run(seconds := world.rng.uniform(1, 12))
        has_taken_over = second.arbiter.role is Role.ACTIVE
        setattr(first, fault, False)
        later_silence, later_together = world.run(10)
        assert silence + later_silence < 9, seed
        assert together == 0, seed
        assert later_together <= (0 if seconds > 8 else 5), seed
        assert sorted(roles(first, second)) == [Role.ACTIVE, Role.STANDBY], seed
        assert seconds < 8 or (has_taken_over and second.arbiter.role is Role.ACTIVE), seed


@pytest.mark.parametrize("kind", TYPES)
def test_two_that_start_together_settle_on_one(kind):
    for seed in SEEDS:
        world = World(seed, TYPES[kind])
        first = world.start()
        world.run(world.rng.choice([STEP, world.rng.uniform(STEP, 1)]))
        second = world.start()
        assert world.run(20)[1] <= 5, seed
        assert sorted(roles(first, second)) == [Role.ACTIVE, Role.STANDBY], seed


@pytest.mark.parametrize("kind", ["Byte", "Int32"])
def test_two_writers_that_meet_settle_on_one(kind):
    for seed in SEEDS:
        world = World(seed, TYPES[kind])
        first = world.start(ticks=world.rng.choice([0, 1, 2, 100, 200]))
        world.run(world.rng.choice([STEP, world.rng.uniform(STEP, 1)]))
        second = world.start()
        for daemon in first, second:
            daemon.destination.report_blind()
        silence, together = world.run(15)
        assert (silence, together <= 5) == (0, True), seed
        assert sorted(roles(first, second)) == [Role.ACTIVE, Role.STANDBY], seed


class Links:
    """One daemon's destinations, which answer four times a second unless they are away."""

    def __init__(self, *listen_seconds):
        self.now = 0.0
        self.arbiter = Arbiter("id", lambda: self.now, lambda: 0.0)
        self.all = [Destination(self.arbiter, seconds) for seconds in listen_seconds]
        self.arbiter.set_destinations(self.all)

    def run(self, seconds, away=(), rival=None, better=True):
        for _ in range(round(4 * seconds)):
            self.now += 0.25
            self.arbiter.update()
            if rival:
                rival.report_rival(has_better_claim=better)
            for one in self.all:
                if one.listen_seconds and one not in away:
                    one.report_answer(self.now)
        return [one.may_write() for one in self.all]


def test_with_nothing_to_arbitrate_by_it_always_writes():
    links = Links(None)
    links.now += 100
    assert (links.arbiter.role, links.all[0].may_write()) == (Role.ACTIVE, True)


def test_a_rival_on_one_connection_stops_the_writes_on_all():
    links = Links(1, 2, None)
    assert links.run(2) == [False] * 3
    assert links.run(1) == [True] * 3
    assert links.run(1, rival=links.all[1]) == [False] * 3
    assert links.run(4.75) == [False] * 3
    assert links.run(0.25) == [True] * 3


def test_a_standby_that_can_see_nothing_stays_one():
    links = Links(1, None)
    links.run(1, rival=links.all[0])
    for report in links.all[0].report_loss, links.all[0].report_blind:
        report()
        assert links.run(30, away=links.all) == [False, False]


def test_a_lost_connection_holds_up_no_other_and_is_watched_before_it_is_written_again():
    links = Links(2, None)
    dcs = links.all[0]
    dcs.report_loss()
    assert links.run(1, away=[dcs]) == [False, True]
    assert links.run(2) == [False, True]
    assert links.run(0.5) == [True, True]
    assert links.run(LEASE_SECONDS, away=[dcs]) == [False, True]
    assert links.run(0.25, rival=dcs, better=False) == [False, False]


def test_after_a_freeze_nothing_is_written_until_it_has_looked_again():
    links = Links(2, None)
    links.run(3)
    links.now += LEASE_SECONDS
    assert [one.may_write() for one in links.all] == [False, False]
    links.all[0].report_answer(links.now - LEASE_SECONDS, untouched=True)  # it waited in the socket
    assert links.run(1) == [False, False]
    links.all[0].report_answer(links.now, untouched=True)
    assert [one.may_write() for one in links.all] == [True, True]


def test_it_gives_way_to_a_weaker_rival_that_will_not():
    links = Links(1)
    links.run(2)
    assert links.run(3, rival=links.all[0], better=False) == [True]
    assert links.run(0.5, rival=links.all[0], better=False) == [False]


def test_a_resignation_that_nobody_takes_up_can_be_withdrawn():
    links = Links(1)
    links.run(2)
    links.arbiter.resign()
    assert links.run(5) == [False]
    links.arbiter.resign(False)
    assert links.all[0].may_write()
