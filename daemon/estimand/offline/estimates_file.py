"""Estimates as the rows of estimates.csv, in a file or a DataFrame."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic_core import to_json

from estimand.engine.types import REASONS
from estimand.models.basis import Array
from estimand.offline.estimate_table import EstimateTable
from estimand.times import MICROSECONDS
from estimand.words import as_cell

ROWS_AT_ONCE = 20_000
REASON_NAMES = np.array([reason.value for reason in REASONS], dtype=object)
STATUS_NAMES = np.array([reason.status.value for reason in REASONS], dtype=object)

Columns = dict[str, NDArray[Any]]


def estimates_frame(estimates: Mapping[str, EstimateTable]) -> pd.DataFrame:
    """All sensors' rows in the order of time. A bad estimate has NaN for its numbers, and no mode."""
    columns = _columns(estimates)
    frame = pd.DataFrame(columns).astype(
        dict.fromkeys(("sensor", "status", "reason", "batch", "suspects", "deviating"), "str")
    )
    frame["time"] = frame["time"].dt.tz_localize("UTC")
    frame["mode"] = frame["mode"].astype("Int64").mask(columns["mode"] == 0)
    return frame


def write_estimates(path: Path, estimates: Mapping[str, EstimateTable]) -> None:
    """The cells are made a column at a time. A CSV writer, which takes them one by one, is five times slower."""
    with path.open("w", newline="", encoding="utf-8") as file:
        for number, part in enumerate(_in_parts(estimates)):
            columns = _columns(part)
            if not number:
                file.write(",".join(columns) + "\n")
            cells = [_cells(name, column) for name, column in columns.items()]
            file.write("\n".join([*map(",".join, zip(*cells, strict=True)), ""]))


def _cells(name: str, column: NDArray[Any]) -> list[str]:
    if name == "time":
        return list(iso_times(column).tolist())
    values = column.tolist()
    if column.dtype.kind == "f" and values:
        # The same digits as `repr` gives, many times sooner.
        return to_json(values)[1:-1].decode().replace("NaN", "").split(",")
    by_value = {value: _quoted(as_cell(str(value or ""))) for value in set(values)}
    return list(map(by_value.__getitem__, values))


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if any(mark in text for mark in ',"\r\n') else text


def _in_parts(estimates: Mapping[str, EstimateTable]) -> Iterator[dict[str, EstimateTable]]:
    """Stretches of time, so that the text of a long replay is never in memory at once."""
    busiest = max(estimates.values(), key=len).times
    rows = max(ROWS_AT_ONCE // len(estimates), 100)
    start = -np.inf
    for end in [*busiest[rows::rows].tolist(), np.inf]:
        yield {name: table[slice(*table.times.searchsorted([start, end]))] for name, table in estimates.items()}
        start = end


def _columns(estimates: Mapping[str, EstimateTable]) -> Columns:
    """Those of `Estimate.published`."""
    table = EstimateTable.concatenate(list(estimates.values()))
    sensors = np.repeat(np.array(list(estimates), dtype=object), [len(one) for one in estimates.values()])
    order = table.times.argsort(kind="stable")
    table = table[order]
    return {
        "time": datetimes(table.times),
        "sensor": sensors[order],
        "value": table.value,
        "lower": table.lower,
        "upper": table.upper,
        "status": STATUS_NAMES[table.reasons],
        "reason": REASON_NAMES[table.reasons],
        "mode": table.modes,
        "batch": table.batch_ids,
        "suspects": np.array(list(map("; ".join, table.suspects.tolist())), dtype=object),
        "uncorrected": table.uncorrected,
        "deviation": table.deviation,
        "deviating": np.array(list(map("; ".join, table.deviating.tolist())), dtype=object),
    }


def datetimes(times: Array) -> NDArray[np.datetime64]:
    return np.round(times * MICROSECONDS).astype(np.int64).astype("datetime64[us]")


def iso_times(times: NDArray[np.datetime64]) -> NDArray[Any]:
    """As `format_time` writes them: with microseconds only where there are any."""
    texts = np.datetime_as_string(times, "s", "UTC")
    fractional = times != times.astype("datetime64[s]")
    return np.where(fractional, np.datetime_as_string(times, "us", "UTC"), texts) if fractional.any() else texts
