"""Columns of numbers, whose decimal mark the whole sheet decides."""

from dataclasses import dataclass

import numpy as np

from estimand.engine.types import ABSURD
from estimand.errors import InputError
from estimand.history.cells import Cells, ColumnData, Floats, Integers, Mask, by_shape
from estimand.history.notes import Origin, quoted
from estimand.notation.numbers import MARKS, TRUTHS, NumberForm, number_form
from estimand.notation.shapes import shape_of


@dataclass(frozen=True)
class Numbers:
    """A column's values, before the sheet's decimal mark is known."""

    values: Floats
    """NaN where the cell is no usable number."""
    ambiguous_marks: Integers
    """The character code of a mark that may group thousands, else 0. `values` takes it for a decimal mark."""

    def __getitem__(self, rows: Integers | slice) -> "Numbers":
        return Numbers(self.values[rows], self.ambiguous_marks[rows])


class Notation:
    """Gathers what a sheet's numbers show of the point and the comma, to resolve those that do not show it."""

    def __init__(self, origin: Origin, separator: str | None) -> None:
        self._origin = origin
        self._separator = separator
        self._decimal: set[str] = set()
        self._grouping: set[str] = set()
        self._first_ambiguous: dict[str, tuple[int, str]] = {}

    def observe(self, cells: list[str]) -> None:
        """Learn from cells that may not be read, so that a tag does not depend on which others are wanted."""
        for cell in cells:
            if (form := number_form(shape_of(cell))) and (not form.ambiguous or cell.strip("+- ").startswith("0")):
                self._decimal.add(form.decimal)
                self._grouping.add(form.group)

    def is_decimal(self, mark: str) -> bool:
        """Whether the cells so far make this a decimal mark, whatever the config says."""
        if mark in self._grouping:
            return False
        return mark in self._decimal or (mark == "." and self._point_by_default())

    def certain_decimal_mark(self) -> str | None:
        return next(filter(self.is_decimal, MARKS.values()), None)

    def read(self, column: ColumnData, lines: Integers) -> tuple[Numbers, Mask]:
        """The numbers, and which cells are not empty."""
        if column.dtype == object:
            numbers, filled = self._read_text(column, lines)
        else:
            numbers = Numbers(column.astype(np.float64), np.zeros(len(column), np.int8))
            filled = ~np.isnan(numbers.values)
        numbers.values[np.abs(numbers.values) >= ABSURD] = np.nan
        return numbers, filled

    def _read_text(self, cells: Cells, lines: Integers) -> tuple[Numbers, Mask]:
        numbers = Numbers(np.full(len(cells), np.nan), np.zeros(len(cells), np.int8))
        filled = np.ones(len(cells), bool)
        for shape, rows, alike in by_shape(cells):
            if not (form := number_form(shape)):
                numbers.values[rows] = TRUTHS.get(shape.strip().lower(), np.nan)
                filled[rows] = bool(shape.strip())
                continue
            numbers.values[rows] = values = _floats(alike, shape, form)
            ambiguous_rows = rows[np.abs(values) >= 1] if form.ambiguous else rows[:0]
            if len(ambiguous_rows):
                numbers.ambiguous_marks[ambiguous_rows] = ord(form.decimal)
                self._first_ambiguous.setdefault(form.decimal, (lines[ambiguous_rows[0]], cells[ambiguous_rows[0]]))
            if len(ambiguous_rows) < len(rows):
                self._decimal.add(form.decimal)
                self._grouping.add(form.group)
        return numbers, filled

    def resolve(self, numbers: Numbers, setting: str | None) -> Floats:
        for mark in self._first_ambiguous:
            ambiguous_rows = numbers.ambiguous_marks == ord(mark)
            if ambiguous_rows.any() and self._groups_thousands(mark, setting):
                numbers.values[ambiguous_rows] = (numbers.values[ambiguous_rows] * 1000).round()
        return numbers.values

    def _point_by_default(self) -> bool:
        return self._separator == "," and "," not in self._decimal

    def _groups_thousands(self, mark: str, setting: str | None) -> bool:
        # That the other mark is a decimal one proves nothing: it may be one cell typed by another hand.
        if (mark in self._decimal) != (mark in self._grouping):
            return mark in self._grouping
        if mark == "." and self._point_by_default():
            return False
        if setting:
            return mark != MARKS[setting]
        line, text = self._first_ambiguous[mark]
        raise InputError(
            f"{self._origin.at(line)}: the '{mark}' in {quoted(text)} could mark decimals or thousands, and no "
            "number in the file tells; set 'files.decimal' in the config to the decimal mark, point or comma"
        )


def _floats(cells: Cells, shape: str, form: NumberForm) -> Floats:
    """Through Python's float(), so that a value from a file equals the same text from a link."""
    if form.negated or form.group or form.decimal == "," or "%" in shape:
        cells = np.array("\0".join(cells.tolist()).translate(form.to_plain()).split("\0"), dtype=object)
    return -cells.astype(float) if form.negated else cells.astype(float)
