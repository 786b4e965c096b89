"""InfluxDB exports a point's quality as a row of its own, which cannot be applied to the value's row."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from estimand.errors import InputError
from estimand.history.cells import Cells, Integers, TagNames, groups
from estimand.history.headings import QUALITY
from estimand.history.notes import Origin, quoted
from estimand.history.quality import QualityCodes, QualityColumn

PIVOT = 'pivot(rowKey: ["_time"], columnKey: ["_field"], valueColumn: "_value")'
_NO_CODE = re.compile(r"\s*-?\d+[.,]\d*[1-9]\d*\s*|.*\(0x0\)\s*")  # a measurement, and Telegraf's text for good
_BAD_WORD = re.compile(r"\s*(?:bad|uncertain)", re.IGNORECASE)


def refuse_bad_quality_rows(
    fields: Cells, values: Cells, lines: Integers, origin: Origin, names: TagNames, also_good: Collection[str]
) -> None:
    """Qualities that are all good do no harm, and one that the config reads as a tag is a measurement."""
    codes, field_names = pd.factorize(fields)
    for code, rows in groups(codes):
        name = field_names[code].strip()
        if not (found := QUALITY.fullmatch(name)) or names.ends_wanted(name):
            continue
        bad = QualityCodes(origin, QualityColumn(-1, found["word"]), also_good).bad(values[rows], lines[rows])
        may_be_tag = found["tag"] or found["word"].lower() in ("status", "q")
        for row in rows[np.flatnonzero(bad)]:
            if _BAD_WORD.match(values[row]) if may_be_tag else not _NO_CODE.fullmatch(values[row]):
                raise InputError(
                    f"{origin.at(lines[row])}: the field {name!r} is {quoted(values[row])} in a row of its own, so it "
                    f"cannot mark its value as bad; export one row a point, by ending the query with |> {PIVOT}. "
                    "If the code means good, list it under 'files.good_quality' in the config"
                )
