"""Columns of quality codes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimand.errors import InputError
from estimand.history.cells import Cells, Integers, Mask
from estimand.history.notes import Notes, Origin, quoted
from estimand.notation.quality import ANSWERS, is_bad, is_good, is_pending, is_rejected, quality_code

MIN_GOOD_SHARE = 0.8  # of a confidence, or of the time in which a tag was good
FAULT_LETTERS = frozenset("DESU")  # FactoryTalk View: disabled, error, stale, uninitialised. Good is a blank.


@dataclass(frozen=True)
class QualityColumn:
    """A column that judges values."""

    index: int
    word: str
    """In its heading."""
    full_scale: int | None = None
    """100 or 1, where its numbers are a share and no codes."""


def percentage_scale(cells: Iterable[str], *, needs_full: bool = False) -> int | None:
    """The full scale, if the cells can be a confidence. Historians write 0 or -1 where they have no value."""
    shares = [share for cell in set(cells) if (share := _share(cell)) is not None]
    best = max(shares, default=0)
    if best > 100 or min(shares, default=0) < -1 or (needs_full and best != 100):
        return None
    if best <= 0 or best >= 100 * MIN_GOOD_SHARE:
        return 100
    return 1 if MIN_GOOD_SHARE <= best <= 1 else None


def _share(cell: str) -> float | None:
    found = re.fullmatch(r"\s*(-?\d+(?:[.,]\d+)?)\s*%?\s*", cell)
    return float(found[1].replace(",", ".")) if found else None


class QualityCodes:
    """Reads a sheet's quality columns of one kind. A code that is not known to be good is bad."""

    def __init__(self, origin: Origin, column: QualityColumn, also_good: Iterable[str]) -> None:
        self._origin = origin
        self._full_scale = column.full_scale
        good, self._bad = ANSWERS.get(re.sub(r"[\W_]", "", column.word.lower()), ((), ()))
        self._good = {*good, *map(quality_code, also_good)}
        self._saw_good = False
        self._blank_is_good = column.word == "sts"
        self._unknown: dict[str, int] = {}

    def bad(self, cells: Cells, lines: Integers) -> Mask:
        codes, texts = pd.factorize(cells)
        bad = np.zeros(len(texts), bool)
        for index, code in enumerate(map(quality_code, texts)):
            if self._full_scale and code not in self._good and (share := _share(code)) is not None:
                bad[index] = not MIN_GOOD_SHARE <= share / self._full_scale <= 1 and not is_good(code)
                self._saw_good = True
            elif code in self._good or is_good(code):
                self._saw_good = True
            elif code:
                bad[index] = True
                is_known = code in self._bad or is_bad(code) or is_rejected(code) or is_pending(code)
                if not is_known and len(self._unknown) < 10:
                    self._unknown.setdefault(texts[index], lines[(codes == index).argmax()])
            else:
                self._blank_is_good = True
        return bad[codes]

    def report_unknown(self, notes: Notes) -> None:
        for text, line in self._unknown.items():
            fix = "list the codes that mean good under 'files.good_quality' in the config"
            if not self._saw_good and not (self._blank_is_good and text.strip() in FAULT_LETTERS):
                raise InputError(f"{self._origin.at(line)}: the quality {quoted(text)} could be good or bad; {fix}")
            notes.add(self._origin, f"the quality {quoted(text)} is taken as bad; if it is not, {fix}", [line])
