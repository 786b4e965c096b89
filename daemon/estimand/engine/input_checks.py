"""Whether each input's newest sample can be believed.

An input is lost where its sample is bad, stale or out of range; that needs no past, so it is also checked between
scans. At a scan, two more checks follow. A step larger than any in training is a spike, and the value before it stands
in until another sample bears it out. A value that stands still, but for a trace of noise, for much longer
than ever in training is frozen.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimand.config.connections import Tag
from estimand.engine.types import ABSURD, batch_id
from estimand.models.basis import Array
from estimand.models.per_scan import PerScan, anywhere, as_column, last_row, latest_where, previous, running_sum

STALE_SCANS = 10  # the least for which a sample holds
MAX_SPIKE_SCANS = 3  # a tag that sends only changes never confirms a step, so the wait is bounded

HealthCodes = NDArray[np.uint8]
"""An `InputHealth` for each input."""


class InputHealth(IntEnum):
    """From UPSTREAM_UNCERTAIN to SPIKE there is still a value to use; after that the input is lost."""

    OK = 0
    UPSTREAM_UNCERTAIN = 1
    SPIKE = 2
    BAD = 3
    STALE = 4
    OUT_OF_RANGE = 5
    FROZEN = 6


def max_lost_inputs(count: int) -> int:
    """How many of so many inputs may be imputed from the rest."""
    return count // 3


@dataclass(frozen=True)
class TagLimits:
    """What is believable of a tag, as learnt from the training history. The tag's own settings go first."""

    stale_after: float = 0.0
    frozen_after: float = math.inf
    largest_step: float = math.inf
    low: float = -ABSURD
    high: float = ABSURD
    step: float = 0.0
    """For a batch id, the longest silence before a start that still times it; for a batch age, its usual step."""
    short_batch: float = math.inf
    """For a batch id: no batch ends this young."""
    noise: float = 0.0
    """A step this small is no sign of life."""
    longest_rest: float = 0.0
    """For which the tag made no larger step in training."""

    def stale_limit(self, tag: Tag, every: float) -> float:
        """How old a sample may get."""
        return tag.stale_after or max(self.stale_after, STALE_SCANS * every)


class Samples(NamedTuple):
    """Each input's newest sample, at one scan or at each scan of a block."""

    values: Array
    """NaN for a bad sample."""
    fresh_at: Array
    """When the sample was taken. It is infinite where the link reports by exception, since the value is current."""
    uncertain: NDArray[np.bool_]
    """It is the uncertain estimate of another sensor."""


class TagBuffer:
    """One tag's newest sample."""

    __slots__ = ("fresh_at", "time", "uncertain", "value")  # a site has ten thousand, and each scan visits them all

    def __init__(self) -> None:
        self.value = math.nan
        self.time = -math.inf
        self.fresh_at = -math.inf
        self.uncertain = False

    def take(
        self, value: float | str | None, time: float, report_by_exception: bool = False, uncertain: bool = False
    ) -> None:
        """A good sample never replaces a newer good one."""
        if value is None or isinstance(value, str):
            value = math.nan
        if time >= self.time or math.isnan(value) or math.isnan(self.value):
            self.value, self.time, self.uncertain = value, time, uncertain
            self.fresh_at = math.inf if report_by_exception else time

    def last(self) -> tuple[float | str | None, float, bool, bool]:
        """The newest sample, as `take` takes it."""
        return None if math.isnan(self.value) else self.value, self.time, self.fresh_at == math.inf, self.uncertain


class TextBuffer(TagBuffer):
    """A text tag's newest sample. Its number is 0 while it is good, so that it has the checks of any other tag."""

    __slots__ = ("text",)

    def __init__(self) -> None:
        super().__init__()
        self.text: str | None = None
        """The last good one."""

    def take(
        self, value: float | str | None, time: float, report_by_exception: bool = False, uncertain: bool = False
    ) -> None:
        super().take(None if value is None else 0.0, time, report_by_exception, uncertain)
        if value is not None and self.time == time:
            self.text = value if isinstance(value, str) else batch_id(value)

    def last(self) -> tuple[float | str | None, float, bool, bool]:
        return None if math.isnan(self.value) else self.text, self.time, self.fresh_at == math.inf, self.uncertain


def newest_samples(buffers: Sequence[TagBuffer]) -> Samples:
    return Samples(
        np.array([buffer.value for buffer in buffers], float),
        np.array([buffer.fresh_at for buffer in buffers], float),
        np.array([buffer.uncertain for buffer in buffers], bool),
    )


class Rest(NamedTuple):
    """For how long an input has stood at a value. A restart must not thaw a frozen one."""

    value: float = math.nan
    duration: float = 0.0


class _Spike(NamedTuple):
    last_good: float
    """The value before it, which stands in."""
    fresh_at: float
    scans: int
    """For which it has been held back so far."""


class InputChecks:
    """The checks of several inputs, side by side. They take one scan or a block of scans."""

    def __init__(self, tags: Sequence[Tag], every: float) -> None:
        self._tags = tags
        self._every = every
        self._accepted = np.full(len(tags), np.nan)
        """The last scan's values; NaN where an input was lost or the unit idle."""
        self._spikes: dict[int, _Spike] = {}
        """By input, those that were held back at the last scan."""
        self._last_valid = np.full(len(tags), np.nan)
        """Each input's last value that was neither lost nor a spike."""
        self._flat_scans = self._zeros = np.zeros(len(tags))
        self.set_limits([TagLimits()] * len(tags))

    def set_limits(self, limits: Sequence[TagLimits]) -> None:
        pairs = list(zip(self._tags, limits, strict=True))
        self.stale_after = np.array([learnt.stale_limit(tag, self._every) for tag, learnt in pairs])
        self._low, self._high = np.array([tag.range or (learnt.low, learnt.high) for tag, learnt in pairs]).T.copy()
        self._largest_step = np.array([learnt.largest_step for learnt in limits])
        frozen_after = np.array([tag.frozen_after or learnt.frozen_after for tag, learnt in pairs])
        self._max_flat_scans = frozen_after / self._every
        # A setting below the tag's usual rests can only mean a value that stays exactly the same.
        self._noise = np.array([learnt.noise for learnt in limits]) * (
            frozen_after > [one.longest_rest for one in limits]
        )

    def checkpoint(self) -> list[Rest]:
        return list(map(Rest, self._last_valid.tolist(), (self._flat_scans * self._every).tolist()))

    def restore(self, rests: Sequence[Rest]) -> None:
        self._last_valid, durations = np.array(rests, float).T.copy()
        self._flat_scans = np.round(durations / self._every)

    def losses(self, time: PerScan, samples: Samples) -> HealthCodes:
        """The checks that need no scan."""
        unusable = np.minimum(np.maximum(samples.values, self._low), self._high) != samples.values
        stale = as_column(time) - samples.fresh_at > self.stale_after
        health = np.zeros(stale.shape, np.uint8)
        if anywhere(unusable) or anywhere(stale):
            health[unusable] = InputHealth.OUT_OF_RANGE
            health[stale] = InputHealth.STALE
            health[np.isnan(samples.values)] = InputHealth.BAD
        return health

    def scan(self, samples: Samples, losses: HealthCodes, running: PerScan) -> tuple[Array, HealthCodes]:
        """The values to use, NaN where lost, and their health. An idle unit's tags may rest and jump as they like."""
        health = losses.copy()
        values = np.where(health, np.nan, samples.values) if any(health.tobytes()) else samples.values
        accepted = values if running is True else np.where(as_column(running), values, np.nan)

        before = previous(accepted, self._accepted)
        steps = np.abs(accepted - before) > self._largest_step
        ongoing, self._spikes = self._spikes, {}
        if anywhere(steps):
            by_scan: tuple[Any, ...] = np.atleast_2d(steps, before, samples.fresh_at, accepted, health)
            self._hold_spikes(ongoing, *by_scan)
            values = np.where(health == InputHealth.SPIKE, accepted, values)
        self._accepted = last_row(accepted)

        valid = np.logical_not(health)
        frozen = self._frozen(values, accepted, valid)
        if anywhere(samples.uncertain):
            health[valid & samples.uncertain] = InputHealth.UPSTREAM_UNCERTAIN
        if anywhere(frozen):
            health[frozen] = InputHealth.FROZEN
            values = np.where(frozen, np.nan, values)
        return values, health

    def _hold_spikes(
        self,
        ongoing: dict[int, _Spike],
        steps: NDArray[np.bool_],
        before: Array,
        fresh_at: Array,
        accepted: Array,
        health: HealthCodes,
    ) -> None:
        """Mark the spikes in `health`, and put the held values in `accepted`. Each array is scans × inputs."""
        settled: dict[int, int] = {}  # by input, the scan at which its last spike ended
        for row, column in np.argwhere(steps).tolist():
            if row <= settled.get(column, -1):
                continue
            spike = _Spike(before[row, column], fresh_at[row, column], 0)
            if row == 0:
                spike = ongoing.get(column, spike)
            while row < len(steps) and abs(accepted[row, column] - spike.last_good) > self._largest_step[column]:
                # A later sample bears the step out, and so does a link that would have reported one.
                confirmed = fresh_at[row, column] != spike.fresh_at or spike.fresh_at == math.inf
                if spike.scans and (confirmed or spike.scans >= MAX_SPIKE_SCANS):
                    break
                accepted[row, column], health[row, column] = spike.last_good, InputHealth.SPIKE
                spike, row = spike._replace(scans=spike.scans + 1), row + 1
            settled[column] = row
            if row == len(steps):
                self._spikes[column] = spike

    def _frozen(self, values: Array, accepted: Array, valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Only valid scans count, so a bad sample in between does not thaw a frozen transmitter."""
        last_valid = latest_where(valid, accepted, self._last_valid)
        flat = valid & (np.abs(values - previous(last_valid, self._last_valid)) <= self._noise)
        flat_so_far = running_sum(flat, self._flat_scans)
        flat_scans = flat_so_far - latest_where(valid ^ flat, flat_so_far, self._zeros)
        self._last_valid, self._flat_scans = last_row(last_valid), last_row(flat_scans)
        return np.asarray(flat & (flat_scans > self._max_flat_scans))
