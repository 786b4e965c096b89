"""Decides whether this daemon may write, from what its destinations show of another. It does no I/O.

Each link reports on its `Destination`. The daemon has one role, whatever the number of links:

    listening -> active     every destination within reach has shown no rival for its `listen_seconds`
    listening -> standby    a rival writes
    standby   -> active     a destination that kept answering has shown no rival for TAKEOVER_SECONDS
    active    -> standby    a rival writes, and has the better claim or will not give way
    active    -> listening  the daemon was frozen, or has lost sight of all its destinations

The right to write is a lease, which each answer from the destination renews. It is shorter than a standby's wait, so a
writer that is frozen or cut off has lost it before the standby starts.
"""

import math
from collections.abc import Callable
from enum import Enum, auto

from estimand.store.status import Role

LEASE_SECONDS = 3.5
TAKEOVER_SECONDS = 5.0
MAX_STAGGER_SECONDS = 0.5  # added to each wait, so that two daemons seldom end theirs together
MAX_ANSWER_GAP_SECONDS = 2.0  # a longer one may have hidden a rival, or held up its beats too
MAX_CONTEST_SECONDS = 3.0  # a rival that goes on for longer cannot hear us
DOUBT_SECONDS = 1.5  # in which a rival would beat again


class Sight(Enum):
    """What a link can tell of other writers."""

    PENDING = auto()
    """Its first attempt to connect is under way."""
    WATCHED = auto()
    LOST = auto()
    BLIND = auto()
    """It has nothing to arbitrate by, so its outputs follow the daemon's role."""


class Destination:
    """One connection's outputs. `listen_seconds` is None where the config gives nothing to arbitrate by."""

    def __init__(self, arbiter: "Arbiter", listen_seconds: float | None) -> None:
        self.arbiter = arbiter
        self.listen_seconds = listen_seconds
        self.sight = Sight.BLIND if listen_seconds is None else Sight.PENDING
        self.on_change: Callable[[], None] = lambda: None
        """Called when the role, or the right to write here, has changed."""
        self.on_rival: Callable[[], None] = lambda: None
        """Called at each beat of a daemon that we stand by for, wherever it shows."""
        self.lease_until = -math.inf
        self.quiet_since = self.answered_at = self.seen_at = -math.inf
        self.was_writer = False
        """Whether we held the lease, and have seen no rival since."""

    def may_write(self) -> bool:
        return self.arbiter.may_write(self)

    def report_answer(self, asked_at: float, *, untouched: bool = False) -> None:
        """The link has reported every rival up to `asked_at`. `untouched` is proof that we were the last to write."""
        now = self.arbiter.clock()
        if now - asked_at > MAX_ANSWER_GAP_SECONDS:
            return
        self.arbiter.update()  # a lease that has run out must show as that, even if it is renewed now
        had_right = self.may_write() or now < self.lease_until
        if self.sight is not Sight.WATCHED or now - self.answered_at > MAX_ANSWER_GAP_SECONDS:
            self.quiet_since = now
        if had_right or (untouched and self.was_writer):
            self.lease_until = asked_at + LEASE_SECONDS
        self.sight, self.answered_at, self.seen_at = Sight.WATCHED, now, asked_at
        self.arbiter.update()

    def report_rival(self, *, has_better_claim: bool = True) -> None:
        """Another daemon writes these outputs. Of two that do, just one must find the other's claim better."""
        self.arbiter.meet_rival(must_yield=has_better_claim or not self.may_write())

    def report_loss(self) -> None:
        self._set_sight(Sight.BLIND if self.listen_seconds is None else Sight.LOST)

    def report_blind(self) -> None:
        """The link works, but may not use what it should arbitrate by."""
        self._set_sight(Sight.BLIND)

    def _set_sight(self, sight: Sight) -> None:
        self.sight = sight
        self.arbiter.update()


class Arbiter:
    """`id` is this process's own. `clock` must run on while it is frozen. `random` gives a number from 0 to 1."""

    def __init__(self, id: str, clock: Callable[[], float], random: Callable[[], float]) -> None:
        self.id = id
        self.clock = clock
        self.role = Role.LISTENING
        self.on_role: Callable[[Role], None] = lambda _role: None
        self._random = random
        self._stagger = random() * MAX_STAGGER_SECONDS
        self._destinations: list[Destination] = []
        self._is_needed = False
        self._is_resigning = False
        self._updated_at = clock()
        self._rival_at = self._contest_since = self._doubt_until = -math.inf
        self._announced: dict[Destination, tuple[Role, bool]] = {}

    @property
    def is_resigning(self) -> bool:
        return self._is_resigning and self.role is Role.ACTIVE

    def set_destinations(self, destinations: list[Destination]) -> None:
        self._destinations = destinations
        self._is_needed = any(one.listen_seconds is not None for one in destinations)
        self.update()

    def may_write(self, destination: Destination) -> bool:
        if not self._is_needed:
            return True
        if self.role is not Role.ACTIVE or self._is_resigning:
            return False
        if destination.sight is Sight.BLIND:
            return self.clock() < self._updated_at + LEASE_SECONDS
        return self.clock() < destination.lease_until

    def resign(self, resigning: bool = True) -> None:
        """Stop writing, so that a standby takes over. The leases are kept, in case none does."""
        self._is_resigning = resigning
        self.update()

    def doubt(self) -> None:
        """Something has happened that may be a rival's first beat."""
        self._doubt_until = self.clock() + DOUBT_SECONDS

    def meet_rival(self, *, must_yield: bool) -> None:
        now = self.clock()
        if now - self._rival_at > MAX_ANSWER_GAP_SECONDS:
            self._contest_since = now
        self._rival_at = now
        if must_yield or now - self._contest_since > MAX_CONTEST_SECONDS:
            for one in self._destinations:
                one.lease_until, one.was_writer = -math.inf, False
                one.on_rival()
            self._set_role(Role.STANDBY)
        self.update()

    def rival_resigns(self) -> None:
        """There is no need to wait as long as for one that may only be slow."""
        if self.role is Role.STANDBY:
            self._set_role(Role.LISTENING)
            self.update()

    def update(self) -> None:
        """Call this each second. A longer pause is taken for a freeze."""
        self._announce()
        now = self.clock()
        was_frozen, self._updated_at = now - self._updated_at >= LEASE_SECONDS, now
        if not self._is_needed:
            self._set_role(Role.ACTIVE)
        elif self.role is Role.ACTIVE and (was_frozen or not any(self._holds(one, now) for one in self._destinations)):
            self._set_role(Role.LISTENING)
        if self.role is not Role.ACTIVE and self._may_start(now):
            self._set_role(Role.ACTIVE)
        if self.role is Role.ACTIVE:
            for one in self._destinations:
                if self._is_free(one, now):
                    one.lease_until, one.was_writer = max(one.lease_until, one.seen_at + LEASE_SECONDS), True
        self._announce()

    def _may_start(self, now: float) -> bool:
        in_reach = [one for one in self._destinations if one.sight in (Sight.PENDING, Sight.WATCHED)]
        if self.role is Role.STANDBY:
            # Only a destination that answers can show that the writer is silent.
            return any(self._is_quiet_for(one, TAKEOVER_SECONDS, now) for one in in_reach)
        if in_reach:
            return all(self._is_free(one, now) for one in in_reach)
        return any(one.sight is Sight.BLIND for one in self._destinations)

    def _holds(self, destination: Destination, now: float) -> bool:
        return destination.sight is Sight.BLIND or now < destination.lease_until

    def _is_free(self, destination: Destination, now: float) -> bool:
        return now < destination.lease_until or self._is_quiet_for(destination, destination.listen_seconds or 0.0, now)

    def _is_quiet_for(self, destination: Destination, seconds: float, now: float) -> bool:
        is_current = destination.sight is Sight.WATCHED and now - destination.answered_at <= MAX_ANSWER_GAP_SECONDS
        quiet_seconds = destination.seen_at - max(destination.quiet_since, self._rival_at)
        return is_current and quiet_seconds >= seconds + self._stagger and now >= self._doubt_until

    def _set_role(self, role: Role) -> None:
        if role is not self.role:
            self.role = role
            if role is not Role.ACTIVE:
                self._stagger = self._random() * MAX_STAGGER_SECONDS
            self.on_role(role)

    def _announce(self) -> None:
        before = self._announced
        self._announced = {one: (self.role, self.may_write(one)) for one in self._destinations}
        for one, state in self._announced.items():
            if state != before.get(one):
                one.on_change()
