"""Columns that mark a result as beyond a limit, or as rejected."""

import re

import numpy as np
import pandas as pd

from estimand.history.cells import Cells, Integers, Mask
from estimand.history.detection_limits import QUALIFIER, split_sign
from estimand.history.headings import BELOW_LIMIT, DETECTED
from estimand.history.notes import Notes, Origin, quoted
from estimand.notation.numbers import is_number
from estimand.notation.quality import is_bad, is_good, is_rejected, quality_code

_LIMIT = r" ?(?:[lu]?lo[dqr]|m?dl|rl|pql|bg|nwg)?"
_BELOW = re.compile(rf"(?:[<＜]=?|≤){_LIMIT}|lt|less than", re.IGNORECASE)
_ABOVE = re.compile(rf"(?:[>＞]=?|≥){_LIMIT}|gt|greater than", re.IGNORECASE)
_NOT_DETECTED = re.compile(r"uj?|le|n\.?d\.?|bdl|blq|bql|not detected", re.IGNORECASE)
_YES = ("1", "true", "t", "yes", "y", "x", "ja", "oui")
_NO = ("0", "false", "f", "no", "n", "nein", "non")
REJECTED = "!"  # in place of a sign


def is_sign(cell: str) -> bool:
    return bool(_BELOW.fullmatch(cell) or _ABOVE.fullmatch(cell))


def states_limit(cell: str) -> bool:
    """Whether a printed result is such as <0.1, <LOQ or ND."""
    sign, number = split_sign(cell)
    return bool(sign and is_number(number)) or is_sign(cell.strip()) or bool(_NOT_DETECTED.fullmatch(cell.strip()))


def is_answer(cell: str) -> bool:
    return quality_code(cell) in _YES + _NO


def signs(heading: str, cells: Cells, lines: Integers, origin: Origin, notes: Notes) -> Cells:
    """For each row: "<", ">", REJECTED or nothing."""
    codes, texts = pd.factorize(cells)
    found = [_sign(heading, text.strip()) for text in texts]
    if unknown := [code for code, sign in enumerate(found) if sign is None]:
        note = f"the column {heading!r} has a code such as {quoted(texts[unknown[0]])}, which is not known; ignored"
        notes.add(origin, note, lines[np.isin(codes, unknown)].tolist())
    return np.array([sign or "" for sign in found], dtype=object)[codes]


def _sign(heading: str, cell: str) -> str | None:
    if is_answer(cell) and (BELOW_LIMIT.fullmatch(heading) or DETECTED.fullmatch(heading)):
        return "<" if (quality_code(cell) in _YES) == bool(BELOW_LIMIT.fullmatch(heading)) else ""
    if _BELOW.fullmatch(cell) or _NOT_DETECTED.fullmatch(cell):
        return "<"
    if _ABOVE.fullmatch(cell):
        return ">"
    if is_rejected(cell) or (cell == "R" and QUALIFIER.fullmatch(heading)) or cell.lower() in ("bad", "error"):
        return REJECTED
    return "" if cell.lower() in ("", "=", "eq") or is_good(cell) or (is_bad(cell) and cell[0] in "-nN") else None


def rejected_rows(heading: str, cells: Cells) -> Mask:
    """Under a heading such as Rejected the cells say yes or no; under any other they have the word."""
    codes, texts = pd.factorize(cells)
    asks = is_rejected(heading)
    return np.array([is_rejected(text) or (asks and quality_code(text) in _YES) for text in texts], dtype=bool)[codes]
