"""What passes between the engine and its drivers. Times are seconds since the Unix epoch."""

import re
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from estimand.times import format_time

ABSURD = 1e20  # a number this large is a historian's or a transmitter's fault code


class Sample(NamedTuple):
    """One value of a process tag."""

    tag: str
    value: float | str | None
    """A finite number, or the text of a batch id. None is a bad sample, which is also how a lost link shows."""
    stamp: float | None = None
    """The source's own time, where it gives one."""
    report_by_exception: bool = False
    """The link would report a change or a loss (OPC UA, Sparkplug), so the value stays fresh until it does."""
    retained: bool = False
    """Stored by a broker and handed over on subscription, so its arrival says nothing of its age."""


class LabResult(NamedTuple):
    """A lab result; `tag` and `sampled` identify it."""

    tag: str
    sampled: float
    reported: float
    value: float | None
    """None withdraws the result."""
    time_error: float = 0.0
    """Where the sample time is a guess: by about how many seconds it may be off."""


class Status(StrEnum):
    """Whether an estimate can be acted on."""

    GOOD = "good"
    UNCERTAIN = "uncertain"
    BAD = "bad"


class Reason(StrEnum):
    """Why an estimate has its status. Where several apply, the first in this list is given."""

    STOPPED = "stopped"
    FAULT = "fault"
    NO_MODEL = "no_model"
    NO_BATCH = "no_batch"
    BATCH_START_UNKNOWN = "batch_start_unknown"
    NOT_RUNNING = "not_running"
    INPUTS_LOST = "inputs_lost"
    INPUT_REPLACED = "input_replaced"
    INPUT_UNCERTAIN = "input_uncertain"
    BATCH_TAG_LOST = "batch_tag_lost"
    BATCH_OVERRUN = "batch_overrun"
    NEW_PHASE = "new_phase"
    NEW_GRADE = "new_grade"
    NEW_UNIT = "new_unit"
    OUT_OF_STEP = "out_of_step"
    UNSAMPLED_AGE = "unsampled_age"
    OUTSIDE_DOMAIN = "outside_domain"
    FAULT_LINGERS = "fault_lingers"
    BATCH_DEVIATES = "batch_deviates"
    GRADE_CHANGE = "grade_change"
    GAP_BRIDGED = "gap_bridged"
    WARMING_UP = "warming_up"
    BELOW_ZERO = "below_zero"
    ANALYSER_JUMPED = "analyser_jumped"
    ANALYSER_STUCK = "analyser_stuck"
    ANALYSER_LOST = "analyser_lost"
    LAB_FAULTY = "lab_faulty"
    LAB_DISAGREES = "lab_disagrees"
    CORRECTION_UNCONFIRMED = "correction_unconfirmed"
    MODEL_FAILING = "model_failing"
    CORRECTION_AT_LIMIT = "correction_at_limit"
    CORRECTION_HELD = "correction_held"
    CORRECTION_RAMPING = "correction_ramping"
    LAB_OVERDUE = "lab_overdue"
    INPUT_MOVED = "input_moved"
    LABS_BLOCKED = "labs_blocked"
    HANDOVER = "handover"
    OK = "ok"

    @cached_property
    def status(self) -> Status:
        return Status.GOOD if self is Reason.OK else Status.BAD if self in _BAD else Status.UNCERTAIN

    @cached_property
    def code(self) -> int:
        """Its place in `REASONS`, for arrays. It changes between releases, so it is never stored."""
        return REASONS.index(self)


REASONS = tuple(Reason)
NAMES_INPUTS = frozenset(
    {Reason.INPUTS_LOST, Reason.INPUT_REPLACED, Reason.INPUT_UNCERTAIN, Reason.OUTSIDE_DOMAIN, Reason.FAULT_LINGERS}
)
"""The reasons that come with `Estimate.suspects`."""
IDLE = frozenset({Reason.NO_BATCH, Reason.NOT_RUNNING})
"""The reasons for which there is no estimate, and no fault either."""
_BAD = frozenset(
    {
        Reason.STOPPED,
        Reason.FAULT,
        Reason.NO_MODEL,
        Reason.NOT_RUNNING,
        Reason.NO_BATCH,
        Reason.BATCH_START_UNKNOWN,
        Reason.INPUTS_LOST,
    }
)


class Estimate(NamedTuple):
    """A sensor's answer at one scan."""

    time: float
    sensor: str
    reason: Reason
    value: float | None = None
    """None exactly when the status is bad; so are `lower`, `upper` and `uncorrected`."""
    lower: float | None = None
    upper: float | None = None
    mode: int | None = None
    """Counted from 1."""
    batch: str = ""
    suspects: tuple[str, ...] = ()
    """The inputs responsible for the reason."""
    model: str = ""
    uncorrected: float | None = None
    deviation: float | None = None
    """How far the batch is from the past good ones; above 1 is an alarm. None where that cannot be told."""
    deviating: tuple[str, ...] = ()
    """The inputs behind an alarm, the greatest first."""

    @property
    def status(self) -> Status:
        return self.reason.status

    @property
    def correction(self) -> float | None:
        return None if self.value is None or self.uncorrected is None else self.value - self.uncorrected

    def published(self) -> dict[str, object]:
        """The fields that users see, in the order of the CSV's columns."""
        return {
            "time": format_time(self.time),
            "sensor": self.sensor,
            "value": self.value,
            "lower": self.lower,
            "upper": self.upper,
            "status": self.status.value,
            "reason": self.reason.value,
            "mode": self.mode,
            "batch": self.batch,
            "suspects": list(self.suspects),
            "uncorrected": self.uncorrected,
            "deviation": self.deviation,
            "deviating": list(self.deviating),
        }


def batch_id(value: float | str) -> str:
    """One spelling for an id, whether it came as 7, 7.0 or " 7". Idle is the empty text."""
    text = re.sub(r"^(\d+)\.0+$", r"\1", str(value).strip())
    return "" if not text.strip("0") else text


def text_key(value: float | str) -> str:
    """One spelling for a grade or other text, whatever its letter case. Empty text is the code 0."""
    return batch_id(value).upper() or "0"
