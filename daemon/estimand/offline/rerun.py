"""Replay the daemon's own record: the readings that it made, and each lab result at the scan that took it."""

import heapq
from collections.abc import Iterator, Mapping
from contextlib import closing

from estimand.config.root import Config
from estimand.engine.model_runner import ModelRunner
from estimand.engine.sensor import Sensor
from estimand.engine.types import Estimate
from estimand.offline.replay import Trace
from estimand.store.database import explained
from estimand.store.readings import readings
from estimand.store.record import Record, require_record
from estimand.store.state import State


def rerun(config: Config, traces: Mapping[str, Trace]) -> Iterator[Estimate]:
    """Gives each sensor's estimates from its trace's start on, and fills in the traces."""
    require_record(config.state, traces)
    return heapq.merge(*(_rerun(config, name, trace) for name, trace in traces.items()), key=lambda one: one.time)


def _rerun(config: Config, name: str, trace: Trace) -> Iterator[Estimate]:
    sensor = Sensor(name, config, trace.model)
    sensor.runners |= {shadow.id: ModelRunner(name, config, shadow) for shadow in trace.shadows}
    with closing(State(config.state)) as state, explained(state.path):
        for lab in state.ledger.as_taken(trace.model.lab, name):
            for run in sensor.runners.values():
                run.labs.add(lab, None)
    with closing(Record(config.state)) as record, explained(record.path):
        for reading in readings(record.scans(name), sensor.settings, trace.model.inputs):
            trace.note(scan := sensor.take(reading))
            if reading.time >= trace.start:
                yield scan.estimate
