"""On the wall clock, when a sample was really taken.

A stamp that lags its arrival means a backlog, a gateway that repeats an old reading, or a source whose clock is
off. Only the last keeps pace with our own clock, so a steady lag is taken as skew and any lag beyond it as age.
"""

import math

MIN_BASELINE_SECONDS = 1.0  # between two lags that are compared; over less, network jitter hides a drift
MAX_DRIFT = 0.1  # seconds a second, by which a steady lag may change


class ClockSkewEstimator:
    """How far the clock of one tag's source is behind ours."""

    def __init__(self) -> None:
        self._skew = 0.0
        self._reference_arrival = -math.inf
        self._reference_lag = math.nan

    def taken_at(self, stamp: float, arrival: float, retained: bool) -> float:
        """By our clock. For a sample that has a value, and is not reported by exception."""
        lag = arrival - stamp
        baseline = arrival - self._reference_arrival
        if not retained and not 0 <= baseline < MIN_BASELINE_SECONDS:
            if abs(lag - self._reference_lag) <= MAX_DRIFT * baseline:
                self._skew = lag
            self._reference_arrival = arrival
            self._reference_lag = lag
        age = max(lag - self._skew, 0.0)
        return arrival - age
