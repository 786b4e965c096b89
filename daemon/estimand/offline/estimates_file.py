"""Estimates as the rows of estimates.csv, in a file or a DataFrame."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, part in enumerate(_in_parts(estimates)):
            columns = _columns(part)
            if not number:
                writer.writerow(columns)
            bad = columns["mode"] == 0
            for name in ("value", "lower", "upper", "mode", "uncorrected"):
                columns[name] = np.where(bad, "", columns[name].astype(object))
            columns["deviation"] = np.where(np.isnan(columns["deviation"]), "", columns["deviation"].astype(object))
            for name in ("batch", "suspects", "deviating"):
                safe = {text: as_cell(text) for text in set(columns[name].tolist())}
                columns[name] = np.array([safe[text] for text in columns[name].tolist()], dtype=object)
            columns["time"] = iso_times(columns["time"])
            writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))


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
