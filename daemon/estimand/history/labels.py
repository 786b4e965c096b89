"""Labels: the text beside a value that may say which series it belongs to, such as its sample point or its unit."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd

from estimand.history.cells import ColumnData, Integers, as_text, tidy
from estimand.history.headings import PLACE
from estimand.history.notes import Origin
from estimand.notation.quality import is_bad

MAX_LABELS = 1000  # different ones in a column; with more, it numbers the rows or is a measurement


class Role(Enum):
    """What a label's heading says of it."""

    PLACE = auto()
    """A sample point or a vessel."""
    NAME = auto()
    """A second part of the name, as a component is of a test."""
    UNIT = auto()
    DETAIL = auto()
    """Such as the analyst or a comment."""
    UNKNOWN = auto()


@dataclass(frozen=True)
class Label:
    """A column of labels."""

    index: int
    heading: str
    role: Role
    after_name: bool = False
    """Whether it stands to the right of the column of tags."""
    is_tag: bool = False
    """Whether the column is read as a tag too."""

    @property
    def key(self) -> str:
        """The same for the same column of another file."""
        return "the unit" if self.role is Role.UNIT else self.heading.casefold()


class LabelCodes:
    """Numbers the texts of one column, so that each row keeps only a small code. Code 0 is an empty cell."""

    def __init__(self, origin: Origin, label: Label) -> None:
        self.origin = origin
        self.label = label
        self.texts = [""]
        self.too_many = False
        self._codes = {"": 0}

    def read(self, column: ColumnData) -> Integers:
        """All 0 once there are too many texts."""
        none = np.broadcast_to(np.int16(0), len(column))
        if self.too_many:
            return none
        codes, cells = pd.factorize(column, use_na_sentinel=False)
        texts = as_text(cells[: MAX_LABELS + 1], verbatim=True)
        numbers = np.array([self._code(text) for text in texts], np.int16)
        self.too_many = len(cells) > MAX_LABELS or len(self.texts) > MAX_LABELS
        return none if self.too_many else numbers[codes]

    def _code(self, cell: str) -> int:
        if (known := self._codes.get(cell.casefold())) is not None:
            return known
        text = "" if is_bad(cell) else tidy(cell)
        code = self._codes.setdefault(text.casefold(), len(self.texts))
        if code == len(self.texts):
            self.texts.append(text)
        return code


def title_label(origin: Origin, titles: list[str]) -> LabelCodes | None:
    """The title of one of several tables, as the label of all its rows. It may be such as "Sample point: Tank 2"."""
    for title in reversed(titles):
        words = title.replace(":", " ").split()
        for count in range(len(words) - 1, 0, -1):
            if PLACE.fullmatch(" ".join(words[:count])):
                # In "Tank 2", the word belongs to the name.
                name = " ".join(words[count:] if ":" in title or not words[count].isdigit() else words)
                return _one_label(origin, Label(-1, "title", Role.PLACE), name)
    return _one_label(origin, Label(-1, "title", Role.UNKNOWN, is_tag=True), titles[-1].strip("[]")) if titles else None


def _one_label(origin: Origin, label: Label, text: str) -> LabelCodes:
    codes = LabelCodes(origin, label)
    codes.texts.append(text)
    return codes


def compact(codes: Integers) -> Integers:
    """Codes that are all the same take no memory, as with a tag's unit in a long table."""
    return np.broadcast_to(np.int16(codes[0]), len(codes)) if len(codes) and (codes == codes[0]).all() else codes
