"""The rows that run `fit` and `replay`."""

import time
from functools import cache

from joblib import cpu_count

from tests.benchmarks.figures import Figure
from tests.benchmarks.live import scratch
from tests.benchmarks.plant import TRAINING, command, export

YEAR = 365 * 1440  # scans
LAB_EVERY = 240
MAX_SECONDS = 120


@cache
def fit_and_replay(work, scans):
    """Their costs, and the share of the scans that have a row with a value."""
    folder, now = scratch(work), time.time()
    options = {"kinds": 1, "lab_every": LAB_EVERY}
    fit = command("fit", *export(folder, "auto", 60, scans, end=now - 60 * scans, **options))
    replay = command("replay", *export(folder, "auto", 60, scans, end=now, run=1, **options), "--out", folder / "out")
    with (folder / "out").open() as rows:
        return fit, replay, sum(",bad," not in row for row in list(rows)[1:]) / scans


def year(work):
    """A year of one-minute data with a lab result every four hours, through the command line with `auto`"""
    fit, replay, share = fit_and_replay(work, YEAR)
    return [
        Figure("fit: CPU", fit.cpu, "s", most=MAX_SECONDS),
        Figure("fit: elapsed", fit.elapsed, "s"),
        Figure("replay of the next year: CPU", replay.cpu, "s", most=MAX_SECONDS),
        Figure("replay: scans written with a value", 100 * share, "%", least=99.9),
    ]


def history(work):
    """Ten times the history"""
    short, long = fit_and_replay(work, YEAR // 10), fit_and_replay(work, YEAR)
    return [
        Figure("fit: CPU, a year over a tenth of one", long[0].cpu / short[0].cpu, most=12),
        Figure("replay: CPU, a year over a tenth of one", long[1].cpu / short[1].cpu, most=12),
    ]


def parallel(work):
    """Fitting eight `auto` sensors in one command"""
    cost = command("fit", *export(scratch(work), "auto", 60, TRAINING, kinds=8))
    return [
        Figure("CPU a sensor", cost.cpu / 8, "s"),
        Figure(f"cores kept busy, of {cpu_count()}", cost.cpu / cost.elapsed, least=0.75 * min(cpu_count(), 2)),
    ]
