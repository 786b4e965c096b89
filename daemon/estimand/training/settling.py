"""Measure how long a model needs to warm up. Its slowest filter may matter little, yet take days to forget."""

from dataclasses import replace

import numpy as np

from estimand.engine.features import FilterBank
from estimand.engine.model import Model
from estimand.estimators.base import evenly
from estimand.models.ensemble import ScanFeatures
from estimand.offline.from_history import Scans

STARTS, CHECKS = 16, 16
RUN_IN = 3  # memories, after which filters count as warm
TOLERATED = 0.5  # of the estimate's own standard deviation, which it then raises by a tenth


def settled(model: Model, scans: Scans) -> Model:
    """Start the filters cold at several points of the history, and compare the estimates with warm ones."""
    recipe = model.features
    memory = round(recipe.memory / recipe.every)
    if not memory or (room := len(scans.times) - (RUN_IN + 1) * memory) < STARTS:
        return model
    checks = evenly(memory + 1, CHECKS)

    def estimates(first: int, start: int) -> list[float]:
        features, values, wanted = FilterBank(recipe), [], set((start + checks).tolist())
        for scan in range(first, start + memory + 1):
            row = features.advance(scans.times[scan], scans.x[scan], 0.0, 0.0).row
            if scan in wanted:
                moment = ScanFeatures(model.initial_state.time, 0.0, 0.0, row, np.zeros(0))
                values.append(model.ensemble.forecast(model.initial_state, moment).value)
        return values

    starts = (RUN_IN * memory + evenly(room, STARTS)).tolist()
    misses = np.array([np.subtract(estimates(at, at), estimates(at - RUN_IN * memory, at)) for at in starts])
    rough = np.flatnonzero(np.sqrt(np.mean(misses**2, axis=0)) > TOLERATED * model.usual_error)
    calm = min(rough[-1] + 1, len(checks) - 1) if len(rough) else 0
    return replace(model, features=replace(recipe, settling=max(int(checks[calm]), 1) * recipe.every))
