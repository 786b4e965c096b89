"""Which past moves failed. Beyond a peak or a ceiling, a linear model would ask for ever more of the same.

`advise` keeps nothing between runs, so the batches are gone through in order, as a trust-region search would have
met them. Each is forecast from those before it, by recursive least squares on the changes from batch to batch.
"""

from dataclasses import dataclass

import numpy as np

from estimand.advice.learning.gain import MIN_ERROR_SHARE, spreads
from estimand.models.basis import Array

WARM_UP = 7  # forecasts, before their usual miss is known
SURE, WILD = 4.0, 2.5  # usual misses: a shortfall beyond doubt, and the most that one batch may teach
PRIOR = 100.0  # a slope's variance, over that of the noise
FAILED, MET = 0.1, 0.5  # shares of the promised gain
RETRY_AFTER_BATCHES = 20  # batches after the last failure, when a move may be tried again


@dataclass(frozen=True)
class TrustRegion:
    """Which batches the model may rest on, and how far the next step may go."""

    kept: list[int]
    """The batches that did not fail."""
    on_trial: int
    """How many of those, at the end, have not yet brought what they promised."""
    radius: Array
    """The longest step for each tag."""
    recent_failures: int
    """The failures since the last success, if the latest is recent."""


def rms(errors: Array) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def review(inputs: Array, outputs: Array, target: Array) -> TrustRegion:
    spread = spreads(inputs)
    z, errors = (inputs / spread[:, None]).reshape(len(inputs), -1), target - outputs
    model = _Forecaster(z.shape[1], outputs.shape[1])
    # Short steps that each fail a little add up, so they stay on trial and are judged from where they set out.
    kept, on_trial, failures, radius, due = [0], list[int](), list[int](), np.inf, 0.0
    for batch in range(1, len(z)):
        move, before = z[batch] - z[kept[-1]], errors[kept[-1]]
        forecast, usual = model.forecast(move)
        promised, gained = rms(before) - rms(before - forecast), rms(before) - rms(errors[batch])
        on_trial.append(batch)
        if promised > due and gained < FAILED * promised:
            due = promised
            if promised > usual and promised - gained > SURE * usual:
                radius, on_trial, due = np.abs(move).max() / 2, [], 0.0
                failures.append(batch)
            continue
        if promised > usual and gained > MET * promised:
            radius, failures = max(radius, 2 * np.abs(move).max()), []
        for passed in on_trial:
            model.learn(z[passed] - z[kept[-1]], outputs[passed] - outputs[kept[-1]])
            kept.append(passed)
        on_trial, due = [], 0.0
    recent_failures = len(failures) if failures and len(z) - failures[-1] <= RETRY_AFTER_BATCHES else 0
    return TrustRegion(kept + on_trial, len(on_trial), radius * spread, recent_failures)


class _Forecaster:
    def __init__(self, inputs: int, outputs: int) -> None:
        self._slopes, self._covariance = np.zeros((inputs, outputs)), PRIOR * np.eye(inputs)
        self._misses: list[tuple[float, float]] = []

    def forecast(self, move: Array) -> tuple[Array, float]:
        """The change in the outputs, and the usual miss of such a forecast."""
        change = move @ self._slopes
        if len(self._misses) < WARM_UP:
            return change, np.inf
        squares, widenings = np.array(self._misses).T
        noise = np.average(squares / widenings, weights=1 / widenings) * (1 + move @ self._covariance @ move)
        # Until the slopes are known, that is a guess, and the latest misses tell more.
        return change, float(np.sqrt(max(noise, squares[-WARM_UP:].mean()) + MIN_ERROR_SHARE * rms(change) ** 2))

    def learn(self, move: Array, change: Array) -> None:
        (forecast, usual), pull = self.forecast(move), self._covariance @ move
        miss, widening = change - forecast, 1 + move @ pull
        if rms(miss) > WILD * usual > 0:
            miss *= WILD * usual / rms(miss)
        self._slopes += np.outer(pull, miss) / widening
        self._covariance -= np.outer(pull, pull) / widening
        self._misses.append((rms(miss) ** 2, float(widening)))
