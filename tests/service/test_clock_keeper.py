import asyncio
from contextlib import closing, contextmanager

import pytest

from estimand.engine.types import Reason, Sample
from estimand.service.clock_keeper import ClockKeeper
from estimand.service.sensor_loader import StoredSensor
from estimand.service.sensor_set import SensorSet
from estimand.service.store_writer import StoreWriter
from estimand.store.clocks import Boot
from estimand.store.state import State
from tests.support.units import INPUTS, START, batch_config, reactor_model


class SetClock:
    def __init__(self, time, boot):
        self.time, self._boot, self.step = time, boot, 0.0

    def now(self):
        return self.time

    def boot(self):
        return self._boot

    def follow_step(self):
        self.time += self.step
        self._boot = self._boot._replace(time=self._boot.time + self.step)
        return self.step


@contextmanager
def daemon(folder, clock):
    with closing(State(folder)) as state:
        writer = StoreWriter(None, state, None, clock)
        stored = {"q": StoredSensor(reactor_model(), checkpoint=state.checkpoints.sensor("q"))}
        sensors = SensorSet(batch_config(), stored, writer, clock, asyncio.Event())
        keeper = ClockKeeper(sensors, writer, clock)
        yield sensors, keeper
        keeper.save_skews()
        sensors.save_all()
        writer.changes.write(state)


def scan(sensors, clock, lag=0.0):
    """A minute of samples, and then the scan."""
    for _ in range(3):
        clock.time += 20
        sensors.take_samples([Sample("BATCH", "B1"), *(Sample(tag, 50.0, clock.time - lag) for tag in INPUTS)])
    (made,) = sensors.scheduler.advance(clock.time)
    return made


@pytest.fixture
def folder(tmp_path):
    """The state of a daemon that stopped a minute into a batch."""
    clock = SetClock(START, Boot("first", 0.0))
    with daemon(tmp_path, clock) as (sensors, _):
        sensors.take_samples([Sample("BATCH", "")])
        assert scan(sensors, clock).reading.batch.age == 40
    return tmp_path


def test_a_restart_in_a_backlog_does_not_forgive_it(folder):
    clock = SetClock(START + 7200, Boot("second", 7000.0))
    with daemon(folder, clock) as (sensors, _):
        assert scan(sensors, clock, lag=3600).estimate.reason is Reason.INPUTS_LOST


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_while_the_daemon_is_stopped_is_applied_once(folder, step):
    clock = SetClock(START + 120 + step, Boot("first", step))
    for age in 160, 220:
        with daemon(folder, clock) as (sensors, _):
            made = scan(sensors, clock, lag=step)
            assert made.reading.batch.age == age
            assert made.estimate.value is not None


@pytest.mark.parametrize(
    ("offset", "step", "known"), [(600, 0, True), (600, 60, True), (600, 7200, False), (-7200, 0, False)]
)
def test_a_batch_loses_its_start_where_the_clock_proves_wrong_after_a_reboot(folder, offset, step, known):
    clock = SetClock(START + offset, Boot("second", 500.0))
    with daemon(folder, clock) as (sensors, keeper):
        clock.step = step
        keeper.follow_step()
        assert scan(sensors, clock).reading.batch.reason is (Reason.OK if known else Reason.BATCH_START_UNKNOWN)
