"""On the wall clock, when a sample was really taken.

A stamp that lags its arrival means a backlog, a gateway that repeats an old reading, or a source whose clock is
off. Only the last keeps pace with our own clock, so a steady lag is taken as skew and any lag beyond it as age.
"""

import math

MIN_WATCH = 1.0  # seconds; over less, network jitter hides whether a lag is steady
STEADY = 0.1  # the share of the time watched by which a steady lag may change


class ClockSkewEstimator:
    def __init__(self) -> None:
        self._skew = 0.0
        self._watched_since, self._watched_lag = -math.inf, math.nan

    def taken_at(self, stamp: float, arrival: float, retained: bool) -> float:
        """For a sample that has a value, and that no link vouches for."""
        lag, watched = arrival - stamp, arrival - self._watched_since
        if not retained and not 0 <= watched < MIN_WATCH:
            if abs(lag - self._watched_lag) <= STEADY * watched:
                self._skew = lag
            self._watched_since, self._watched_lag = arrival, lag
        return arrival - max(lag - self._skew, 0.0)
