"""Numbers as they are written, with either decimal mark."""

import re
from dataclasses import dataclass
from functools import lru_cache

from estimand.notation.shapes import PLAIN, shape_of

MARKS = {"point": ".", "comma": ","}
TRUTHS = {"true": 1.0, "false": 0.0}
MAX_CELL_LENGTH = 400

# These match shapes, in which every digit is a 9.
_SIGNED = re.compile(
    r"\s*(?:[+-]?(?P<plain>[9.,' ]*9[.,]?(?:e[+-]?9+)?)|(?P<minus>\([9.,' ]+\)|[9.,' ]*9-))\s*%?\s*", re.I | re.ASCII
)
_DECIMAL = re.compile(r"9*(?P<decimal>[.,])?9*(?:e[+-]?9+)?", re.I)
_GROUPED = re.compile(r"9{1,3}(?P<group>[.,' ])999(?:(?P=group)999)*(?:(?!(?P=group))(?P<decimal>[.,])9*)?")


@dataclass(frozen=True)
class NumberForm:
    """How a number is written: its decimal mark and the mark between its thousands, each possibly empty."""

    decimal: str
    group: str
    negated: bool
    """By brackets or a trailing minus."""
    ambiguous: bool
    """The mark may as well group thousands, as in 1.234."""

    def to_plain(self) -> dict[int, str | None]:
        """The table for `str.translate` that leaves what float() reads, less the sign if `negated`."""
        dropped = self.group + ("%()-" if self.negated else "%")
        return str.maketrans({self.decimal or "%": "."} | dict.fromkeys(dropped))


@lru_cache(maxsize=4096)
def number_form(shape: str) -> NumberForm | None:
    if len(shape) > MAX_CELL_LENGTH or not (signed := _SIGNED.fullmatch(shape)):
        return None
    body = signed["plain"] or signed["minus"].strip("()-")
    decimal, grouped = _DECIMAL.fullmatch(body), _GROUPED.fullmatch(body)
    if "9" not in body or not (match := decimal or grouped):
        return None
    group = match.groupdict().get("group", "")
    return NumberForm(match["decimal"] or "", group, bool(signed["minus"]), bool(decimal and grouped))


def is_number(cell: str) -> bool:
    return number_form(shape_of(cell)) is not None


def read_number(text: str, decimal_mark: str | None) -> float | None:
    """One number, when no others help. One such as 1,234 needs `decimal_mark`."""
    if not (form := number_form(shape_of(text))):
        return TRUTHS.get(text.strip().lower())
    number = float(text.translate(PLAIN).translate(form.to_plain()))
    if form.ambiguous and abs(number) >= 1 and form.decimal != decimal_mark:
        if decimal_mark is None:
            return None
        number = float(round(number * 1000))
    return -number if form.negated else number
