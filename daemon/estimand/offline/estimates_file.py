"""estimates.csv"""

import csv
from collections.abc import Iterable
from pathlib import Path

from estimand.engine.types import Estimate, Reason

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_estimates(path: Path, estimates: Iterable[Estimate]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(Estimate(0.0, "", Reason.OK).published())
        for estimate in estimates:
            texts = {"batch": as_text(estimate.batch), "suspects": as_text("; ".join(estimate.suspects))}
            rows.writerow((estimate.published() | texts).values())


def as_text(cell: str) -> str:
    """A spreadsheet must not run a batch id or a tag name as a formula."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell
