"""Columns of cells, and the names in them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from python_calamine import CellError

from estimand.notation.shapes import NINES, PLAIN
from estimand.words import from_cell

Cells = NDArray[np.object_]
"""Text; an empty cell is the empty text."""
ColumnData = NDArray[Any]
"""Either Cells, or numbers that are parsed already, with NaN for an empty cell."""
Mask = NDArray[np.bool_]
Integers = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float64]


def groups(codes: Integers) -> Iterator[tuple[int, Integers]]:
    """Each code that occurs, with its rows in order."""
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else ():
        yield int(codes[rows[0]]), rows


def by_shape(cells: Cells) -> Iterator[tuple[str, Integers, Cells]]:
    """Each shape with its rows and their text. A million cells have a few shapes, so patterns run on those."""
    text = "\0".join(cells.tolist())
    if not text.isascii():
        text = text.translate(PLAIN)
        cells = np.array(text.split("\0"), dtype=object)
    codes, shapes = pd.factorize(np.array(text.translate(NINES).split("\0")[: len(cells)], dtype=object))
    for code, rows in groups(codes):
        yield shapes[code], rows, cells[rows]


def filled(column: ColumnData) -> Mask:
    if column.dtype != object:
        return np.asarray(~np.isnan(column))
    return np.array([bool(cell.strip()) for cell in column], dtype=bool)


def cell_text(cell: object, *, verbatim: bool = False) -> str:
    """A cell of a workbook or a DataFrame, as a text file would have it.

    A stored 1.234 is beyond doubt, so it is written 1.2340, which cannot be read as 1234. A name needs it `verbatim`.
    """
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    match cell:
        case str():
            return cell.replace("\0", " ")
        case float() | np.floating() | Decimal():
            text = "" if cell != cell else repr(float(cell)).removesuffix(".0")
            return text if verbatim else re.sub(r"(\.\d{3})$", r"\g<1>0", text)
        case bytes() | bytearray():
            return cell.decode(errors="replace").replace("\0", " ")
        case CellError():
            return cell.value
        case datetime() | time():
            return cell.isoformat()
        case timedelta() if timedelta() <= cell < timedelta(days=1):
            return str(timedelta(seconds=cell.total_seconds()))
    return str(cell).replace("\0", " ")


def as_text(column: ColumnData, *, verbatim: bool = False) -> Cells:
    if column.dtype == object:
        return column
    codes, numbers = pd.factorize(column, use_na_sentinel=False)
    return np.array([cell_text(number, verbatim=verbatim) for number in numbers.tolist()], dtype=object)[codes]


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", from_cell(name)).replace("\ufeff", "").split())


class TagNames:
    """Gives the one spelling of a tag that files write with stray spaces or in another letter case."""

    def __init__(self, wanted: Iterable[str] | None) -> None:
        self.takes_all = wanted is None
        self.exact = {tidy(tag): tag for tag in wanted or ()}
        self.seen: dict[str, None] = {}
        self._folded: dict[str, str | None] = {}
        for name, tag in self.exact.items():
            self._folded[name.casefold()] = None if name.casefold() in self._folded else tag
        # In POINT/ANALYTE, a file names the two in different places.
        pieces = [name.casefold().split("/") for name in self.exact]
        self._last_parts = {"/".join(own[first:]) for own in pieces for first in range(len(own))}
        self._parts = {
            "/".join(own[:end])
            for own in (name.split("/") for name in self._last_parts)
            for end in range(1, len(own) + 1)
        }
        self._spellings: dict[str, str] = {}

    def ends_wanted(self, name: str) -> bool:
        """Whether it is a wanted name, or the ANALYTE of one."""
        return tidy(name).casefold() in self._last_parts

    def wanted(self, name: str) -> str | None:
        return None if self.takes_all else self.exact.get(tidy(name)) or self._folded.get(tidy(name).casefold())

    def take(self, name: str, header: Iterable[str] = ()) -> str | None:
        """The tag to file `name` under, if any. Spellings that share a header are different tags."""
        name = tidy(name)
        if not name:
            return None
        self.seen[name] = None
        has_twin = any(other != name and other.casefold() == name.casefold() for other in header)
        if self.takes_all:
            return name if has_twin else self._folded.setdefault(name.casefold(), name)
        if has_twin:
            return self.exact.get(name)
        if (tag := self.wanted(name)) or name.casefold() not in self._parts or name.casefold() in self._folded:
            return tag
        return self._spellings.setdefault(name.casefold(), name)
