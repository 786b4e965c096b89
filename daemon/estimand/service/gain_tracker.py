"""Keeps each sensor's live gains up to date for the metrics, on a thread of its own."""

import asyncio
import logging
import math
import time
import weakref
from contextlib import closing
from functools import partial
from itertools import islice

from estimand.engine.gains import live_gains
from estimand.service.sensor_runtime import KnownGains, SensorRuntime
from estimand.service.sensor_set import SensorSet
from estimand.service.worker_thread import WorkerThread

ROUND_SECONDS = 1.0
MAX_SENSORS_PER_ROUND = 3  # one costs as much as twenty scans
MIN_SECONDS_BETWEEN = 30.0  # two calculations for one model, however often its labs come

log = logging.getLogger(__name__)


async def track_gains(sensors: SensorSet) -> None:
    with closing(WorkerThread("gains")) as thread:
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            due = sorted(filter(_is_due, sensors.runtimes.values()), key=_calculated_at)
            for runtime in islice(due, MAX_SENSORS_PER_ROUND):
                await _update(runtime, thread)


def _calculated_at(runtime: SensorRuntime) -> float:
    return runtime.gains.calculated_at if runtime.gains else -math.inf


def _is_due(runtime: SensorRuntime) -> bool:
    live, known, scan = runtime.sensor.live, runtime.gains, runtime.last_scan
    if not live or not scan or (live.model.ensemble.base and scan.estimate.value is None):
        return False  # a base's slope takes the tags of a running unit
    if not known or known.model != live.model.id:
        return True
    has_changed = known.correction() is not live.corrector.state
    return has_changed and time.monotonic() - known.calculated_at > MIN_SECONDS_BETWEEN


async def _update(runtime: SensorRuntime, thread: WorkerThread) -> None:
    sensor, live, scan = runtime.sensor, runtime.sensor.live, runtime.last_scan
    assert live
    assert scan
    correction, gains = live.corrector.state, {}
    try:
        gains = await thread.run(partial(live_gains, live.model, correction, sensor.scanner.signals, scan.reading))
    except (ArithmeticError, ValueError) as error:
        log.error("%s: its gains cannot be calculated: %r", sensor.name, error)
    runtime.gains = KnownGains(live.model.id, weakref.ref(correction), time.monotonic(), gains)
