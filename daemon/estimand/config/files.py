"""The `files` section: what history and lab files may leave open."""

import codecs
from typing import Literal

from pydantic import field_validator

from estimand.config.fields import Section


class Files(Section):
    """The `files` section."""

    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """How to read 01/02/2024 where no date in the file tells."""
    decimal: Literal["point", "comma"] | None = None
    """How to read 1.234 or 1,234 where no number in the file tells."""
    repeated_hour: Literal["first", "second", "leave-out"] | None = None
    """How to take a time in the hour that repeats when clocks go back, where the order of rows does not tell."""
    duplicates: Literal["first", "last"] | None = None
    """Which to keep where a tag has different values at one time."""
    good_quality: tuple[str, ...] = ()
    """More codes or words that mean good in a quality column."""
    below_limit: Literal["half", "limit", "leave-out"] = "half"
    """How to take a lab result such as <0.1."""
    encoding: str | None = None
    """The encoding of text files that are not Unicode, such as cp1251 or gbk; by default, cp1252."""
    elapsed_unit: Literal["ms", "s", "min", "h", "d"] | None = None
    """The unit of a batch's elapsed time, where its heading names none."""
    batch_per_file: bool = False
    """Each file or sheet with dates is one batch, and its name is the batch's id."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "ascii")
        except LookupError:
            raise ValueError("unknown encoding; write a name such as cp1252, cp1251 or gbk") from None
        return name and codecs.lookup(name).name
