"""Measure how long a model needs to warm up. Its slowest filter may matter little, yet take days to forget."""

from dataclasses import replace

import numpy as np

from estimand.engine.alignment import AlignedScans
from estimand.engine.model import Model
from estimand.models.basis import Array, evenly
from estimand.models.scan_features import ScanFeatures
from estimand.training.dataset import feature_rows

STARTS, CHECKS = 16, 16
RUN_IN = 3  # memories, after which filters count as warm
TOLERATED = 0.5  # of the estimate's own standard deviation, which it then raises by a tenth


def with_settling_time(model: Model, scans: AlignedScans) -> Model:
    """Start the filters cold at several points of the history, and compare the estimates with warm ones."""
    spec, state = model.features, model.initial_state
    memory = round(spec.memory / spec.every)
    room = len(scans) - (RUN_IN + 1) * memory
    if not memory or room < STARTS:
        return model
    checks = evenly(memory + 1, CHECKS)

    def estimates(start: int, run_in: int) -> Array:
        rows = feature_rows(scans[start - run_in : start + memory + 1], spec, run_in + checks)
        features = ScanFeatures(np.full(len(rows), state.time), 0.0, rows[:, -1], rows, rows[:, :0], grade=state.grade)
        return np.asarray(model.ensemble.forecast(state, features).value)

    starts = (RUN_IN * memory + evenly(room, STARTS)).tolist()
    misses = np.array([estimates(start, 0) - estimates(start, RUN_IN * memory) for start in starts])
    unsettled = np.flatnonzero(np.sqrt(np.mean(misses**2, axis=0)) > TOLERATED * model.usual_error)
    settled = min(unsettled[-1] + 1, len(checks) - 1) if len(unsettled) else 0
    return replace(model, features=replace(spec, settling=max(int(checks[settled]), 1) * spec.every))
