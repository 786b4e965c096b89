"""The rows that run `fit` and `replay`."""

import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

from joblib import cpu_count

from tests.benchmarks.figures import Figure
from tests.benchmarks.live import scratch
from tests.benchmarks.plant import TRAINING, command, export

YEAR = 365 * 1440  # scans
LAB_EVERY = 240
RELEASE = "705a540"  # 0.1.0


@cache
def fit_and_replay(work, scans, source=None):
    """Their costs, and the share of the scans that have a row with a value."""
    folder, now = scratch(work), time.time()
    # In a process of its own, since a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        exported = partial(pool.submit, export, folder, "auto", 60, scans, kinds=1, lab_every=LAB_EVERY)
        fit = command("fit", *exported(end=now - 60 * scans).result(), source=source)
        replay = command("replay", *exported(end=now, run=1).result(), "--out", folder / "out", source=source)
    with (folder / "out").open() as rows:
        return fit, replay, (sum(",bad," not in row for row in rows) - 1) / scans


def year(work):
    """A year of one-minute data with a lab result every four hours, through the command line with `auto`"""
    release = scratch(work)
    archive = subprocess.run(["git", "archive", RELEASE, "daemon"], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    *ours, share = fit_and_replay(work, YEAR)
    *theirs, _ = fit_and_replay(work, YEAR, release / "daemon")
    figures = [Figure("replay: scans written with a value", 100 * share, "%", least=99.9)]
    for name, own, old, least in zip(("fit", "replay of the next year"), ours, theirs, (3, 8), strict=True):
        figures += [
            Figure(f"{name}: elapsed", own.elapsed, "s"),
            Figure(f"{name}: CPU", own.cpu, "s"),
            Figure(f"{name}: peak memory", own.megabytes, "MB"),
            Figure(f"{name}: times faster than 0.1.0", old.elapsed / own.elapsed, least=least),
            Figure(f"{name}: CPU of 0.1.0 over ours", old.cpu / own.cpu),
            Figure(f"{name}: peak memory over that of 0.1.0", own.megabytes / old.megabytes, most=1),
        ]
    return figures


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
