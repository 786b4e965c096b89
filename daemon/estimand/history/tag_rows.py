"""The rows of a tag as a table gives them, before they are merged into a series."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimand.history.cells import Cells, Floats, Integers, Mask, groups
from estimand.history.labels import LabelCodes
from estimand.history.notes import Origin

# A slice selects without a copy, so the tags of a wide table can share one array of times.
Rows = Integers | slice
ALL_ROWS = slice(None)
Labels = tuple[tuple[LabelCodes, Integers], ...]


class TagRows(NamedTuple):
    """Consecutive rows of one tag."""

    tag: str
    origin: Origin
    lines: Integers
    times: Floats
    values: NDArray[Any]
    cells: Cells | None
    """The values as written; for labs only."""
    reported: Floats | None
    rejected: Mask | None
    """For labs only."""
    labels: Labels

    @property
    def unusable(self) -> Mask:
        """Of numbers: the rows that are bad, or rejected."""
        return np.asarray(np.isnan(self.values) | (False if self.rejected is None else self.rejected))

    def only(self, rows: Rows) -> "TagRows":
        if isinstance(rows, slice):
            return self
        return self._replace(
            lines=self.lines[rows],
            times=self.times[rows],
            values=self.values[rows],
            cells=None if self.cells is None else self.cells[rows],
            reported=None if self.reported is None else self.reported[rows],
            rejected=None if self.rejected is None else self.rejected[rows],
            labels=tuple((column, codes[rows]) for column, codes in self.labels),
        )

    def label(self, key: str) -> tuple[list[str], Integers] | None:
        """A column's texts, and each row's place among them."""
        for column, codes in self.labels:
            if column.label.key == key and not column.too_many:
                return column.texts, codes
        return None


def label_texts(parts: list[TagRows], key: str) -> set[str]:
    """Those that the rows have in one column."""
    texts: set[str] = set()
    for part in parts:
        if (label := part.label(key)) and len(codes := label[1]):
            all_alike = not codes.strides[0]
            texts.update(label[0][code] for code in (codes[:1] if all_alike else np.unique(codes)))
    return texts


def with_label(parts: list[TagRows], key: str) -> dict[str, list[TagRows]]:
    """The rows by their text in one column, in its first spelling. Rows without that column go under ""."""
    found: dict[str, list[TagRows]] = {}
    spellings: dict[str, str] = {}
    for part in parts:
        if not (label := part.label(key)):
            found.setdefault("", []).append(part)
            continue
        texts, codes = label
        for code, rows in groups(codes):
            text = spellings.setdefault(texts[code].casefold(), texts[code])
            found.setdefault(text, []).append(part if len(rows) == len(codes) else part.only(rows))
    return found
