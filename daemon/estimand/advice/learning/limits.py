"""The curves that are allowed: a box, and a limit on the change from one slice to the next."""

from dataclasses import dataclass, replace

import numpy as np

from estimand.models.basis import Array


@dataclass(frozen=True)
class StepLimits:
    """What the inputs' curves may be."""

    low: Array
    """Inputs × slices, as is `high`."""
    high: Array
    rate: Array
    """For each input, the most that it may change between slices; infinite for no limit."""
    places: Array | None = None
    """The slices' middles, where `rate` is for one unit of these instead."""

    def _ramp(self, index: int | np.intp) -> Array:
        return np.asarray(self.rate[index] * (np.arange(self.low.shape[1]) if self.places is None else self.places))

    def within(self, low: Array, high: Array) -> "StepLimits":
        return replace(self, low=np.maximum(self.low, low), high=np.minimum(self.high, high))

    def tightened(self) -> "StepLimits":
        """The same curves, in the least box: a bound on one slice also binds its neighbours through the rate."""
        low, high = self.low.copy(), self.high.copy()
        for index in np.flatnonzero(np.isfinite(self.rate)):
            low[index], high[index] = -_under(-low[index], self._ramp(index)), _under(high[index], self._ramp(index))
        return replace(self, low=low, high=high)

    def repair(self, curves: Array) -> Array:
        """Allowed curves near these, which come back as they are if allowed. The limits must be `tightened`."""
        curves = np.clip(curves, self.low, self.high)
        for index in np.flatnonzero(np.isfinite(self.rate)):
            # The nearest curves from below and from above that keep the rate lie in the box, and so does their mean.
            curve, ramp = curves[..., index, :], self._ramp(index)
            curves[..., index, :] = (_under(curve, ramp) - _under(-curve, ramp)) / 2
        return curves


def _under(curves: Array, ramp: Array) -> Array:
    """The highest curves below these that are nowhere steeper than the ramp."""
    forward = np.minimum.accumulate(curves - ramp, axis=-1) + ramp
    backward = np.minimum.accumulate((curves + ramp)[..., ::-1], axis=-1)[..., ::-1] - ramp
    return np.asarray(np.minimum(forward, backward))
