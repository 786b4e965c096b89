"""Columns of quality codes."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from estimand.errors import InputError
from estimand.history.cells import Cells, Integers, Mask
from estimand.history.notes import Notes, Origin, quoted
from estimand.notation.quality import ANSWERS, is_bad, is_good, quality_code


class QualityCodes:
    """Reads a sheet's quality columns of one kind. A code that is not known to be good is bad."""

    def __init__(self, origin: Origin, word: str, also_good: Iterable[str]) -> None:
        self._origin = origin
        good, self._bad = ANSWERS.get(re.sub(r"[\W_]", "", word.lower()), ((), ()))
        self._good = {*good, *map(quality_code, also_good)}
        self._saw_good = False
        self._unknown: dict[str, int] = {}

    def bad(self, cells: Cells, lines: Integers) -> Mask:
        codes, texts = pd.factorize(cells)
        bad = np.zeros(len(texts), bool)
        for index, code in enumerate(map(quality_code, texts)):
            if code in self._good or is_good(code):
                self._saw_good = True
            elif code:
                bad[index] = True
                if code not in self._bad and not is_bad(code) and len(self._unknown) < 10:
                    self._unknown.setdefault(texts[index], lines[(codes == index).argmax()])
        return bad[codes]

    def report_unknown(self, notes: Notes) -> None:
        for text, line in self._unknown.items():
            fix = "list the codes that mean good under 'files.good_quality' in the config"
            if not self._saw_good:
                raise InputError(f"{self._origin.at(line)}: the quality {quoted(text)} could be good or bad; {fix}")
            notes.add(self._origin, f"the quality {quoted(text)} is taken as bad; if it is not, {fix}", [line])
