"""On the wall clock, when a sample was really taken.

A stamp that lags its arrival means a backlog, a gateway that repeats an old reading, or a source whose clock is off.
A repeated reading falls further and further behind, but a backlog can keep as steady a lag as a wrong clock does. What
tells them apart is the past: no sample arrives before it is taken, so the clock is behind by at most the least steady
lag that the source has ever shown. That much is forgiven as skew, and any lag beyond it is age.

The skew grows in three ways only: at the rate at which a real clock drifts, up to zero when a clock that was ahead is
set right, and up to the tag's `max_clock_lag`.
"""

import math
from typing import NamedTuple

MIN_BASELINE_SECONDS = 1.0  # between two lags that are compared; over less, network jitter hides a change
MAX_STEADY_CHANGE = 0.1  # seconds a second, by which a steady lag may change
MAX_DRIFT = 2e-4  # seconds a second, by which a real clock falls behind
MAX_JITTER_SECONDS = 10.0  # a lag that exceeds the skew by more is no drift, and is never forgiven bit by bit
MAX_PUNCTUAL_SECONDS = 60.0  # a stamp so close to our time is no coincidence: that clock is about right


class ClockSkew(NamedTuple):
    """What is known of a source's clock."""

    seconds: float
    """By which it is behind ours."""
    time: float
    """When it last showed a steady lag, by our clock."""

    def shifted(self, step: float) -> "ClockSkew":
        """Our own clock has been set on by `step`."""
        return ClockSkew(self.seconds + step, self.time + step)


class ClockSkewEstimator:
    """How far the clock of one tag's source is behind ours."""

    def __init__(self, max_clock_lag: float | None = None) -> None:
        self.skew: ClockSkew | None = None
        self.delay = 0.0
        """By how much the last steady lag exceeded the skew."""
        self._max_clock_lag = -math.inf if max_clock_lag is None else max_clock_lag
        self._reference_arrival = -math.inf
        self._reference_lag = math.nan

    def taken_at(self, stamp: float, arrival: float, retained: bool) -> float:
        """By our clock. For a sample that has a value, and is not reported by exception."""
        lag = arrival - stamp
        baseline = arrival - self._reference_arrival
        if not retained and not 0 <= baseline < MIN_BASELINE_SECONDS:
            if self.skew is None and abs(lag) <= MAX_PUNCTUAL_SECONDS:
                self.skew = ClockSkew(lag, arrival)
            elif abs(lag - self._reference_lag) <= MAX_STEADY_CHANGE * baseline:
                self._follow_steady_lag(lag, arrival)
            self._reference_arrival = arrival
            self._reference_lag = lag
        age = lag - self.skew.seconds if self.skew else lag
        return arrival - max(age, 0.0)

    def shift(self, step: float) -> None:
        """Our own clock has been set on by `step`."""
        self._reference_lag = math.nan
        if self.skew:
            self.skew = self.skew.shifted(step)

    def _follow_steady_lag(self, lag: float, arrival: float) -> None:
        if self.skew is None:
            limit = self._reference_lag
        else:
            limit = self.skew.seconds
            drift = MAX_DRIFT * max(arrival - self.skew.time, 0.0)
            if lag <= limit + drift + MAX_JITTER_SECONDS:
                limit += drift
        if lag >= -MAX_PUNCTUAL_SECONDS:
            limit = max(limit, 0.0)
        if lag <= self._max_clock_lag:
            limit = lag
        self.skew = ClockSkew(min(lag, limit), arrival)
        self.delay = lag - self.skew.seconds
