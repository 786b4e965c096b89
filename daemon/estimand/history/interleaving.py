"""Tells from the data whether a column under an unknown heading keeps several series apart.

Two sample points take turns, each at its own level, or are sampled together. Two analysts take turns too, but at one
level; and two grades have their own levels, but each lasts for many rows. A lab file may be too short to show turns,
or have a point that is seldom sampled. There, results that lie far apart decide.
"""

import numpy as np

from estimand.history.cells import Floats, Integers
from estimand.history.labels import Label, Role
from estimand.history.qualifiers import is_answer
from estimand.history.tag_rows import TagRows
from estimand.notation.quality import is_verdict

MIN_ROWS = 6
MIN_TURNS = 0.25  # the share of rows whose label differs from that of the row before
MIN_TURNS_OF_A_DETAIL = 0.8
MIN_SHARED_TIMES = 0.25  # of the rows
MAX_ROUND_SHARE = 1 / 6  # of the time between rows, were they evenly spread
MIN_JUMP = 4.0  # from one label to another, in steps within a label
MIN_RELATIVE_JUMP = 0.2  # of the larger of two results; replicates agree better
MAX_ROUND_SECONDS = 900.0  # between the samples of one round, in a file that is too short to show it
MAX_ROUND_ROWS = 12
MIN_LONE_ROWS = 2
VERDICTS = ("pass", "passed", "in spec", "oos", "preliminary", "provisional")


def keeps_apart(parts: list[TagRows], label: Label, *, labs: bool) -> bool:
    codes, texts = _codes(parts, label.key)
    if len(texts) < 2 or parts[0].values.dtype == object:
        return False
    times = np.concatenate([part.times for part in parts])
    may_be_place = labs and label.role is Role.UNKNOWN
    if not may_be_place and np.count_nonzero(np.diff(codes)) < MIN_TURNS * len(codes) and (np.diff(times) > 0).all():
        return False  # the usual case, which needs no sorting
    values = np.concatenate([part.values for part in parts])
    rows = np.flatnonzero(np.isfinite(values))
    if not len(rows):
        return False  # a column of text, read as a tag
    rows = rows[np.argsort(times[rows], kind="stable")]
    codes, times, values = codes[rows], times[rows], values[rows]
    if 2 * len(texts) > len(rows) + 2 and not (may_be_place and len(rows) <= MAX_ROUND_ROWS):
        return False  # a text for each row, such as a sample's id
    words = [text for text in texts if text and not text.isdigit()]
    if words and 2 * sum(is_verdict(text) or is_answer(text) or text in VERDICTS for text in words) >= len(words):
        return False

    turns = np.diff(codes) != 0
    # The samples of one round may be stamped minutes apart.
    steps = _steps_within(codes, times)
    round_size = len(rows) / np.bincount(codes).max(initial=1)
    in_rounds = len(steps) and label.role is not Role.DETAIL
    together = np.median(steps) / round_size * MAX_ROUND_SHARE if in_rounds else 0
    if (
        may_be_place
        and "" not in texts
        and _far_apart(codes, times, values, together if in_rounds else MAX_ROUND_SECONDS)
    ):
        return True
    shared = turns & (np.diff(times) <= together) & (np.diff(values) != 0)
    # A lab's replicates share their times too, and are numbered or lettered.
    may_be_replicates = labs and (label.role is Role.DETAIL or all(len(text) < 2 for text in texts))
    may_be_replicates |= 2 * len(texts) > len(rows) + 2 and not all(map(str.isalpha, texts))
    if not may_be_replicates and shared.sum() >= max(MIN_SHARED_TIMES * len(rows), min(MIN_ROWS, len(rows) // 2), 1):
        return True
    if turns.sum() < 2 * len(texts):
        return False  # the labels do not come back, as with a sample's replicates
    if len(rows) < MIN_ROWS or turns.mean() < (MIN_TURNS_OF_A_DETAIL if label.role is Role.DETAIL else MIN_TURNS):
        return False
    return label.role in (Role.PLACE, Role.NAME) or _levels_differ(codes, values)


def _levels_differ(codes: Integers, values: Floats) -> bool:
    across = np.abs(np.diff(values))[np.diff(codes) != 0]
    within = _steps_within(codes, values)
    # Where nothing moves within a label, the label only spells out the value, as a state's name does its number.
    return bool(within.any() and np.median(across) > MIN_JUMP * within.mean())


def _far_apart(codes: Integers, times: Floats, values: Floats, together: float) -> bool:
    """Whether the label usually changes with a jump that one stream cannot make: at once, or for a single row."""
    turns, jumps, within = np.diff(codes) != 0, np.abs(np.diff(values)), _steps_within(codes, values)
    larger = np.maximum(np.abs(values[1:]), np.abs(values[:-1]))
    is_far = turns & (jumps > MIN_RELATIVE_JUMP * larger) & (jumps > MIN_JUMP * (within.mean() if len(within) else 0))
    is_sudden = np.diff(times) <= together
    is_lone = is_far[:-1] & is_far[1:] & (codes[:-2] == codes[2:])
    if is_lone.sum() >= MIN_LONE_ROWS:
        is_sudden |= np.append(is_lone, False) | np.append(False, is_lone)
    return bool(2 * (is_far & is_sudden).sum() >= turns.sum())


def _steps_within(codes: Integers, numbers: Floats) -> Floats:
    """From each row to the next with the same label."""
    by_label = np.argsort(codes, kind="stable")
    return np.asarray(np.abs(np.diff(numbers[by_label]))[np.diff(codes[by_label]) == 0])


def _codes(parts: list[TagRows], key: str) -> tuple[Integers, list[str]]:
    """A number for each row's label, alike in all files, and the labels that occur."""
    numbers = {"": 0}
    tables: dict[int, Integers] = {}
    codes = []
    for part in parts:
        texts, own = part.label(key) or ([""], np.zeros(len(part.times), np.int16))
        if id(texts) not in tables or len(texts) == 1:
            tables[id(texts)] = np.array(
                [numbers.setdefault(text.casefold(), len(numbers)) for text in texts], np.int32
            )
        codes.append(tables[id(texts)][own])
    joined = np.concatenate(codes)
    return joined, [text for text, count in zip(numbers, np.bincount(joined), strict=False) if count]
