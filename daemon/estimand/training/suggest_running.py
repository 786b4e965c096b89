"""A formula for `running`, from the periods in which a tag such as the feed falls away."""

import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimand.config.formula import as_name
from estimand.models.basis import Array
from estimand.training.support import Period, shutdowns

FEED = re.compile(r"feed|charge|throughput|running|load", re.IGNORECASE)
FLOW = re.compile(r"flow|rate|(?<![a-z])F[IT]?C?(?![a-z])", re.IGNORECASE)
NEAR_ZERO, AT_ZERO = 0.2, 0.07  # of a tag's usual value
FAR = 3.0  # times the span of its values at the labs
MAX_LABS_DOWN = 0.1
MIN_LABS_MISSED = 5  # so that a gap in the labs is no accident
MIN_TAGS_AWAY = 1 / 3  # of the other tags; when one pump stands in for another, most stay as they were


class Running(NamedTuple):
    """The unit runs while this tag is above the threshold."""

    tag: str
    threshold: float
    stops: list[Period]

    @property
    def formula(self) -> str:
        return f"{as_name(self.tag)} > {self.threshold:.12g}"


def suggest_running(times: Array, seen: dict[str, Array], sampled: Array, at_labs: dict[str, Array]) -> Running | None:
    """`seen` has each tag's values at `times`, and `at_labs` at the labs' sample times. Both may hold NaNs."""
    usual = {tag: _Usual.of(values) for tag, values in at_labs.items() if np.isfinite(values).any()}
    found = []
    for tag, own in usual.items():
        near_zero = own.low > 2 * NEAR_ZERO * own.median > 0
        is_down = seen[tag] < (NEAR_ZERO * own.median if near_zero else own.low - FAR * (own.high - own.low))
        if not is_down.any() or not as_name(tag):
            continue
        # Below zero, it is more likely a code for a bad sample, or a tag that has no natural zero.
        if (level := float(np.median(seen[tag][is_down]))) < -NEAR_ZERO * own.median:
            continue
        if level > AT_ZERO * own.median and own.low - level < FAR * (own.high - own.low):
            continue  # a dip of a tag that swings widely anyway
        threshold = _round_number(level + 0.2 * (own.low - level), level + 0.5 * (own.low - level))
        is_down, labs_down = seen[tag] <= threshold, np.count_nonzero(at_labs[tag] <= threshold)
        stops = shutdowns(times, ~is_down, 0.0)
        if not stops or labs_down > MAX_LABS_DOWN * len(sampled):
            continue
        expected = len(sampled) * is_down[(times >= sampled[0]) & (times <= sampled[-1])].mean()
        unsampled = expected >= MIN_LABS_MISSED and labs_down <= expected / 4
        away = [one.is_away(seen[other], is_down) for other, one in usual.items() if other != tag]
        others_too = bool(away) and np.mean(away) >= MIN_TAGS_AWAY
        is_feed = bool(FEED.search(tag))
        if (near_zero and (unsampled or others_too or (is_feed and not labs_down))) or (unsampled and others_too):
            # A temperature takes hours to fall, and a valve shuts for other reasons too.
            clearance = (own.low - level) / (own.high - level)
            rank = (near_zero, is_feed, bool(FLOW.search(tag)), clearance)
            found.append((np.count_nonzero(is_down), rank, Running(tag, threshold, stops)))
    most = max((count for count, _, _ in found), default=0)
    return max((one for one in found if 2 * one[0] >= most), key=lambda one: one[1])[2] if found else None


class _Usual(NamedTuple):
    """A tag's values at the labs, less the few that may have been drawn in a shutdown."""

    low: float
    median: float
    high: float

    @classmethod
    def of(cls, values: Array) -> "_Usual":
        return cls(*np.nanquantile(values, [1.2 * MAX_LABS_DOWN, 0.5, 1 - 1.2 * MAX_LABS_DOWN]).tolist())

    def is_away(self, values: Array, during: NDArray[np.bool_]) -> bool:
        span = self.high - self.low
        return bool(np.mean((values[during] < self.low - span) | (values[during] > self.high + span)) > 0.5)


def _round_number(low: float, high: float) -> float:
    """One with few digits between these two."""
    step = 10.0 ** math.ceil(math.log10(high - low))
    while math.ceil(low / step) * step > high:
        step /= 10
    return float(f"{math.ceil(low / step) * step:.12g}")
