"""The numbers that stand for words in a node. Control systems are programmed with them, so none may ever change.

Each fits a signed byte. None is 0, which a node holds before its first write.
"""

from typing import NamedTuple

from estimand.engine.correction_state import Verdict
from estimand.engine.types import Reason


class Word(NamedTuple):
    """A String node gets the text, and any other the number."""

    text: str
    number: int


REASON_NUMBERS = {
    Reason.OK: 1,
    # Uncertain: from 10 to 99
    Reason.INPUT_REPLACED: 10,
    Reason.INPUT_UNCERTAIN: 11,
    Reason.BATCH_TAG_LOST: 12,
    Reason.BATCH_OVERRUN: 13,
    Reason.NEW_GRADE: 14,
    Reason.UNSAMPLED_AGE: 15,
    Reason.OUTSIDE_DOMAIN: 16,
    Reason.FAULT_LINGERS: 17,
    Reason.GRADE_CHANGE: 18,
    Reason.GAP_BRIDGED: 19,
    Reason.WARMING_UP: 20,
    Reason.BELOW_ZERO: 21,
    Reason.LAB_FAULTY: 22,
    Reason.LAB_DISAGREES: 23,
    Reason.CORRECTION_UNCONFIRMED: 24,
    Reason.MODEL_FAILING: 25,
    Reason.CORRECTION_AT_LIMIT: 26,
    Reason.CORRECTION_HELD: 27,
    Reason.CORRECTION_RAMPING: 28,
    Reason.LAB_OVERDUE: 29,
    Reason.INPUT_MOVED: 30,
    Reason.LABS_BLOCKED: 31,
    Reason.HANDOVER: 32,
    Reason.ANALYSER_JUMPED: 33,
    Reason.ANALYSER_STUCK: 34,
    Reason.ANALYSER_LOST: 35,
    Reason.NEW_PHASE: 36,
    Reason.NEW_UNIT: 37,
    Reason.OUT_OF_STEP: 38,
    Reason.BATCH_DEVIATES: 39,
    # Bad: from 100 to 127
    Reason.STOPPED: 100,
    Reason.FAULT: 101,
    Reason.NO_MODEL: 102,
    Reason.NO_BATCH: 103,
    Reason.BATCH_START_UNKNOWN: 104,
    Reason.NOT_RUNNING: 105,
    Reason.INPUTS_LOST: 106,
}
WRITE_FAILED = Word("write_failed", 127)
"""In place of the reason, while another of the sensor's nodes does not take its writes."""

VERDICT_NUMBERS = {
    Verdict.USED: 1,
    Verdict.HELD: 2,
    Verdict.WITHDRAWN: 3,
    Verdict.FITTED: 4,
    Verdict.TOO_LATE: 5,
    Verdict.NO_INPUTS: 6,
    Verdict.IMPOSSIBLE: 7,
    Verdict.STUCK: 8,
    Verdict.IN_PROCESS: 9,
}
NO_VERDICT = Word("none", 0)


def reason_word(reason: Reason) -> Word:
    return Word(reason.value, REASON_NUMBERS[reason])


def verdict_word(verdict: Verdict | None) -> Word:
    return Word(verdict.value, VERDICT_NUMBERS[verdict]) if verdict else NO_VERDICT
