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
from estimand.models.per_scan import (
    PerScan,
    anywhere,
    as_column,
    end_to_end,
    last_row,
    latest_where,
    previous,
    running_sum,
)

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


class _Limits(NamedTuple):
    """Each has an entry for each input."""

    stale_after: Array
    low: Array
    high: Array
    largest_step: Array
    max_flat_scans: Array
    noise: Array


class _Memory(NamedTuple):
    """What the checks carry from one scan to the next. Each has an entry for each input."""

    accepted: Array
    """The last scan's value; NaN where the input was lost or the unit idle."""
    last_valid: Array
    """The last value that was neither lost nor a spike."""
    flat_scans: Array
    spike_scans: Array
    """For which a spike has been held back so far; 0 where there is none."""
    spike_fresh_at: Array


class InputChecks:
    """The checks of several inputs, side by side. They take one scan or a block of scans."""

    def __init__(self, tags: Sequence[Tag], every: float) -> None:
        self._tags = tags
        self._every = every
        self._limits = _Limits._make(np.zeros((len(_Limits._fields), len(tags))))
        self._memory = _Memory(*np.full((2, len(tags)), np.nan), *np.zeros((3, len(tags))))
        self.set_limits([TagLimits()] * len(tags))

    @classmethod
    def joined(cls, parts: Sequence["InputChecks"]) -> "InputChecks":
        """The checks of all their inputs, end to end. Each part's arrays become views of the whole's.

        The arrays are only ever changed in place, so a part can still be saved, restored and given new limits.
        """
        if len(parts) == 1:
            return parts[0]
        whole = cls([], parts[0]._every)
        limits, memory = np.hstack([part._limits for part in parts]), np.hstack([part._memory for part in parts])
        whole._limits, whole._memory = _Limits._make(limits), _Memory._make(memory)
        for part, columns in zip(parts, end_to_end(len(part._tags) for part in parts), strict=True):
            part._limits, part._memory = _Limits._make(limits[:, columns]), _Memory._make(memory[:, columns])
        return whole

    @property
    def stale_after(self) -> Array:
        return self._limits.stale_after

    def set_limits(self, limits: Sequence[TagLimits]) -> None:
        own = self._limits
        for at, (tag, learnt) in enumerate(zip(self._tags, limits, strict=True)):
            frozen_after = tag.frozen_after or learnt.frozen_after
            own.stale_after[at] = learnt.stale_limit(tag, self._every)
            own.low[at], own.high[at] = tag.range or (learnt.low, learnt.high)
            own.largest_step[at] = learnt.largest_step
            own.max_flat_scans[at] = frozen_after / self._every
            # A setting below the tag's usual rests can only mean a value that stays exactly the same.
            own.noise[at] = learnt.noise if frozen_after > learnt.longest_rest else 0.0

    def checkpoint(self) -> list[Rest]:
        return list(map(Rest, self._memory.last_valid.tolist(), (self._memory.flat_scans * self._every).tolist()))

    def restore(self, rests: Sequence[Rest]) -> None:
        self._memory.last_valid[:], durations = np.array(rests, float).T
        self._memory.flat_scans[:] = np.round(durations / self._every)

    def losses(self, time: PerScan, samples: Samples) -> HealthCodes:
        """The checks that need no scan."""
        limits = self._limits
        unusable = np.minimum(np.maximum(samples.values, limits.low), limits.high) != samples.values
        stale = as_column(time) - samples.fresh_at > limits.stale_after
        health = np.zeros(stale.shape, np.uint8)
        if anywhere(unusable) or anywhere(stale):
            health[unusable] = InputHealth.OUT_OF_RANGE
            health[stale] = InputHealth.STALE
            health[np.isnan(samples.values)] = InputHealth.BAD
        return health

    def scan(self, samples: Samples, losses: HealthCodes, running: PerScan) -> tuple[Array, HealthCodes]:
        """The values to use, NaN where lost, and their health.

        `running` is broadcast against the values. An idle unit's tags may rest and jump as they like.
        """
        health, memory = losses.copy(), self._memory
        values = np.where(health, np.nan, samples.values) if np.count_nonzero(health) else samples.values
        accepted = values if running is True else np.where(running, values, np.nan)

        before = previous(accepted, memory.accepted)
        steps = np.abs(accepted - before) > self._limits.largest_step
        if anywhere(steps):
            by_scan: tuple[Any, ...] = np.atleast_2d(steps, before, samples.fresh_at, accepted, health)
            self._hold_spikes(*by_scan)
            values = np.where(health == InputHealth.SPIKE, accepted, values)
        else:
            memory.spike_scans.fill(0)
        memory.accepted[:] = last_row(accepted)

        valid = np.logical_not(health)
        frozen = self._frozen(values, accepted, valid)
        if anywhere(samples.uncertain):
            health[valid & samples.uncertain] = InputHealth.UPSTREAM_UNCERTAIN
        if anywhere(frozen):
            health[frozen] = InputHealth.FROZEN
            values = np.where(frozen, np.nan, values)
        return values, health

    def _hold_spikes(
        self, steps: NDArray[np.bool_], before: Array, fresh_at: Array, accepted: Array, health: HealthCodes
    ) -> None:
        """Mark the spikes in `health`, and put the held values in `accepted`. Each array is scans × inputs."""
        memory, largest_step = self._memory, self._limits.largest_step
        ongoing = memory.spike_scans.copy()
        memory.spike_scans.fill(0)
        settled: dict[int, int] = {}  # by input, the scan at which its last spike ended
        for row, column in np.argwhere(steps).tolist():
            if row <= settled.get(column, -1):
                continue
            last_good, scans = before[row, column], ongoing[column] if row == 0 else 0
            first_fresh_at = memory.spike_fresh_at[column] if scans else fresh_at[row, column]
            while row < len(steps) and abs(accepted[row, column] - last_good) > largest_step[column]:
                # A later sample bears the step out, and so does a link that would have reported one.
                confirmed = fresh_at[row, column] != first_fresh_at or first_fresh_at == math.inf
                if scans and (confirmed or scans >= MAX_SPIKE_SCANS):
                    break
                accepted[row, column], health[row, column] = last_good, InputHealth.SPIKE
                scans, row = scans + 1, row + 1
            settled[column] = row
            if row == len(steps):
                memory.spike_scans[column], memory.spike_fresh_at[column] = scans, first_fresh_at

    def _frozen(self, values: Array, accepted: Array, valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Only valid scans count, so a bad sample in between does not thaw a frozen transmitter."""
        memory, limits = self._memory, self._limits
        last_valid = latest_where(valid, accepted, memory.last_valid)
        flat = valid & (np.abs(values - previous(last_valid, memory.last_valid)) <= limits.noise)
        flat_so_far = running_sum(flat, memory.flat_scans)
        flat_scans = flat_so_far - latest_where(valid ^ flat, flat_so_far, np.zeros(len(limits.noise)))
        memory.last_valid[:], memory.flat_scans[:] = last_row(last_valid), last_row(flat_scans)
        return np.asarray(flat & (flat_scans > limits.max_flat_scans))
