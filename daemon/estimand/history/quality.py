"""What historians write about a value: quality codes beside it, or status text in its place."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from estimand.errors import InputError
from estimand.history.cells import Cells, Integers, Mask
from estimand.history.notes import Notes, Origin, quoted

# 192 to 219 are the good codes of OPC DA. A bare 0 is bad there and good in OPC UA, so it is neither here.
_GOOD = re.compile(r"good.*|gut|ok|valid|normal|approved|authori[sz]ed|released|final|completed?|19[2-9]|2[01]\d|0xc0")
_BAD = re.compile(
    r"(?:bad|uncertain)(?:[\W_]?[a-z][a-z\W_]*)?|#[a-z/0]+[!?]|#n/[av]|#+|\[-\d+\].*|\?+|\*+|-+|nan|null|n/a|-?inf"
    r"|invalid|error|questionable|rejected|cancell?ed|(?:calc |comm )?fail(?:ed|ure)?|i/o timeout|shutdown|intf shut"
    r"|no (?:data|sample|result)|scan off|pt created|configure|not connect(?:ed)?|out of serv(?:ice)?"
    r"|(?:over|under) range"
)
# Headings that ask a question, and the answers that mean good.
_YES, _NO = ("1", "true", "yes"), ("0", "false", "no")
_ANSWERS: dict[str, tuple[tuple[str, ...], ...]] = {
    "validity": (_YES, _NO),
    "valid": (_YES, _NO),
    "isgood": (_YES, _NO),
    "questionable": (_NO, _YES),
}


def _code(cell: str) -> str:
    return re.sub(r"(?<=\d)[.,]0+$", "", cell.strip().lower())


def is_bad(cell: str) -> bool:
    return bool(_BAD.fullmatch(_code(cell)))


def is_verdict(cell: str) -> bool:
    return is_bad(cell) or bool(_GOOD.fullmatch(_code(cell)))


class QualityCodes:
    """Reads a sheet's quality columns of one kind. A code that is not known to be good is bad."""

    def __init__(self, origin: Origin, word: str, also_good: Iterable[str]) -> None:
        self._origin = origin
        good, self._bad = _ANSWERS.get(re.sub(r"[\W_]", "", word.lower()), ((), ()))
        self._good = {*good, *map(_code, also_good)}
        self._saw_good = False
        self._unknown: dict[str, int] = {}

    def bad(self, cells: Cells, lines: Integers) -> Mask:
        codes, texts = pd.factorize(cells)
        bad = np.zeros(len(texts), bool)
        for index, code in enumerate(map(_code, texts)):
            if code in self._good or _GOOD.fullmatch(code):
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
