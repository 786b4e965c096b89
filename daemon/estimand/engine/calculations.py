"""A sensor's formulas at one scan, or over a block of scans.

A formula with a lost operand or no finite result is a lost sample. So every step turns what is not finite into NaN,
and a comparison passes NaN on. True is 1 and false is 0, and any number but 0 counts as true.
"""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import pairwise

import numpy as np

from estimand.config.formula import Expression, Operation, TagName, Text
from estimand.config.sensors import SensorConfig
from estimand.config.signals import Signals
from estimand.engine.input_checks import HealthCodes, InputHealth
from estimand.engine.types import ABSURD, text_key
from estimand.models.basis import Array
from estimand.models.per_scan import PerScan

Texts = tuple[tuple[str, str], ...]
"""Each text tag that has been heard, with its last good text."""

ARITHMETIC: dict[str, Callable[..., PerScan]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "negative": np.negative,
    "positive": np.positive,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
    "and": lambda *values: reduce(np.logical_and, values),
    "or": lambda *values: reduce(np.logical_or, values),
    "not": np.logical_not,
}
COMPARISONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


def evaluate(tree: Expression, numbers: Mapping[str, PerScan], texts: Mapping[str, str | None] = {}) -> PerScan:
    """`texts` has every text tag, and the same text at all scans. Such a tag's number only says whether it is lost."""
    with np.errstate(all="ignore"):
        return _evaluate(tree, numbers, texts)


def _evaluate(tree: Expression, numbers: Mapping[str, PerScan], texts: Mapping[str, str | None]) -> PerScan:
    if isinstance(tree, TagName):
        return numbers[tree.name]
    if not isinstance(tree, Operation):
        return 0.0 if isinstance(tree, Text) else tree
    operands = [_evaluate(operand, numbers, texts) for operand in tree.operands]
    if tree.name in ARITHMETIC:
        result = ARITHMETIC[tree.name](*operands)
    elif any(isinstance(operand, TagName) and operand.name in texts for operand in tree.operands):
        left, right = (_text_of(operand, texts) for operand in tree.operands)
        result = (left == right) == (tree.name == "==")
    else:
        steps = zip(tree.name.split(), pairwise(operands), strict=True)
        result = reduce(np.logical_and, [COMPARISONS[name](*pair) for name, pair in steps])
    # 0 times infinity or NaN is NaN, and 0 times any other number is 0.
    return result + sum(0.0 * value for value in (result, *operands))


def _text_of(operand: Expression, texts: Mapping[str, str | None]) -> str | None:
    if isinstance(operand, TagName):
        text = texts.get(operand.name)
        return None if text is None else text_key(text)
    assert not isinstance(operand, Operation)
    return text_key(operand.text if isinstance(operand, Text) else operand)


class Calculations:
    """Adds the calculated columns to the measured ones."""

    def __init__(self, settings: SensorConfig) -> None:
        self._signals = settings.signals
        self._ranges = settings.calculated_ranges
        self._operands = {name: formula.names for name, formula in self._signals.formulas.items()}

    def extend(self, values: Array, health: HealthCodes, texts: Texts) -> tuple[Array, HealthCodes]:
        """A calculated column is as healthy as the worst of its operands."""
        measured = self._signals.measured
        numbers, codes = dict(zip(measured, values.T, strict=True)), dict(zip(measured, health.T, strict=True))
        by_tag: dict[str, str | None] = dict.fromkeys(self._signals.texts) | dict(texts)
        sound = np.zeros(values.shape[:-1], np.uint8)
        for name, formula in self._signals.formulas.items():
            result = evaluate(formula.tree, numbers, by_tag) + sound
            code = reduce(np.maximum, [codes[operand] for operand in self._operands[name]], sound)
            low, high = self._ranges.get(name, (-ABSURD, ABSURD))
            own_fault = np.where(np.isnan(result), InputHealth.BAD, InputHealth.OUT_OF_RANGE)
            usable = (low <= result) & (result <= high)
            codes[name] = np.where(usable | (code >= InputHealth.BAD), code, own_fault)
            numbers[name] = np.where(usable, result, math.nan)
        return np.array(list(numbers.values()), float).T.copy(), np.array(list(codes.values()), np.uint8).T.copy()


def slopes(signals: Signals, column: str, values: Array, texts: Texts, name: str, step: float) -> PerScan:
    """By how much a calculated column moves for each unit of the column `name`. `values` has every column."""
    by_tag: dict[str, str | None] = dict.fromkeys(signals.texts) | dict(texts)
    moved = []
    for side in (1, -1):
        numbers = dict(zip(signals.columns, values.T, strict=True))
        numbers[name] = numbers[name] + side * step
        for other in signals.behind(column):
            if other != name and other in signals.formulas:
                numbers[other] = evaluate(signals.formulas[other].tree, numbers, by_tag)
        moved.append(numbers[column])
    return (moved[0] - moved[1]) / (2 * step)
