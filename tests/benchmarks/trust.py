"""The shares of wrong and good scans, and of needless alarms, that docs/figures.md gives.

.venv/bin/python -m tests.benchmarks.trust
"""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from tests.support.misbehaving_plant import INPUT_FAULTS, LAB_FAULTS, Outcome, run

PLANTS, SEEDS = range(10, 14), range(8)  # not those of the test


def main():
    outcome = Outcome(*map(np.concatenate, zip(*(run(plant, seed) for plant in PLANTS for seed in SEEDS), strict=True)))
    kinds = pd.Series(outcome.faults).str.split(" + ", regex=False)
    groups = {kind: kinds.map(lambda names, kind=kind: kind in names).to_numpy() for kind in INPUT_FAULTS + LAB_FAULTS}
    groups |= {"any fault": outcome.faults != "", "calm": outcome.calm, "all": np.ones(len(kinds), bool)}
    for name, rows in groups.items():
        print(f"{name:17}{rows.sum():7} scans; good {outcome.good[rows].mean():6.1%}", end="; ")
        print(f"wrong and good {outcome.wrong[rows].mean():6.2%}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
