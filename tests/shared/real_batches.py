"""False alarms, holds, and fits on six batches, with batches that the project does not ship.

python tests/shared/real_batches.py FOLDER     with coating.csv, dryer-history.csv and latex-history.csv
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from estimand.config.root import Config
from estimand.engine.types import LabResult
from estimand.estimators.band_fit import PastBatch, fit_band, lasting_scores
from estimand.history.series import Series
from estimand.offline.estimate_table import run_models
from estimand.offline.from_history import HistoryScanner
from estimand.training.fit import fit_sensor
from estimand.training.fit_all import until
from estimand.training.prepare import prepare

HOLDS = (0.05, 0.12, 0.25)  # of a batch
AS_LABS = {
    "coating": ["EXHAUST_AIR_TEMP", "DP_DRUM", "TOTAL_SPRAY_USED"],
    "dryer": ["CTankLvl", "D-Temp", "Torque"],
    "latex": ["CONVERSION"],
}
TRAINING, BATCHES, SCANS, LAB_EVERY, LAB_DELAY = 6, 17, 110, 10, 2


def read(folder):
    coating = pd.read_csv(folder / "coating.csv").drop(columns=["PHASE", "Time (min)"])
    found = {"coating": [batch.iloc[:, 1:] for _, batch in coating.groupby("BATCH NUMBER", sort=False)]}
    for name in "dryer", "latex":
        table = pd.read_csv(folder / f"{name}-history.csv").drop(columns="ClockTime", errors="ignore")
        found[name] = [batch.iloc[:, 2:] for _, batch in table[table.BATCH > 0].groupby("BATCH")]
    return found


def alarms(batches):
    """Every other batch makes the band, and the rest try it, as they are and with a hold."""

    def peaks(x):
        return (lasting_scores(band, PastBatch(x, np.arange(len(x), dtype=float))) / band.limits).max(axis=0)

    arrays, random = [batch.to_numpy(float) for batch in batches], np.random.default_rng(0)
    band = fit_band([PastBatch(x, np.arange(len(x), dtype=float)) for x in arrays[::2]]).band
    plain = np.array([peaks(x) for x in arrays[1::2]])
    text = f"of {len(plain)}, {sum(plain[:, :-1].max(axis=1) > 1)} alarm and {sum(plain[:, -1] > 1)} are out of step"
    for share in HOLDS:
        starts = [(x, int(random.uniform(0.2, 0.6) * len(x))) for x in arrays[1::2]]
        held = [np.insert(x, [at] * int(share * len(x)), x[at], axis=0)[: len(x)] for x, at in starts]
        text += f"; a hold of {share:.0%} is seen in {np.mean([peaks(x)[-1] > 1 for x in held]):.0%}"
    return text


def few_batches(batches, quality):
    """The RMSE over that of the mean trajectory shifted by the last assay. A column stands in for the lab."""
    parts = []
    for number, batch in enumerate(batches[:BATCHES], 1):
        thinned = batch.iloc[:: max(len(batch) // SCANS, 1)]
        parts += [thinned.iloc[[0] * 3].assign(batch=0, age=-1), thinned.assign(batch=number, age=range(len(thinned)))]
    table = pd.concat(parts)
    times, truth = 1.704e9 + 60.0 * np.arange(len(table)), table[quality].ffill().to_numpy(float)
    numbers, ages = table.batch.to_numpy(), table.age.to_numpy()
    inputs = [tag for tag in batches[0] if tag != quality]
    history = {tag: Series(times, table[tag].to_numpy(float)) for tag in inputs}
    history["BATCH"] = Series(times, np.where(numbers, numbers.astype(str), "").astype(object))
    rows = np.flatnonzero((ages >= 0) & ((ages + 3 * numbers) % LAB_EVERY == 2))
    labs = [LabResult("Q", times[row], times[row] + 60 * LAB_DELAY, truth[row]) for row in rows]

    end = times[numbers == TRAINING][-1] + 180
    sensor = {"inputs": inputs, "lab": "Q", "every": "1min", "batch": {"id": "BATCH"}}
    config = Config.model_validate({"sensors": {"q": sensor}})
    data = prepare("q", config, *until(history, labs, end), lambda *_: None)
    model = fit_sensor(config.sensors["q"], data, lambda *_: None).model
    run = run_models("q", config, [model], HistoryScanner("q", config, history, model.tag_limits).tables(), labs)[0]

    past = [rows[numbers[rows] == number] for number in range(1, TRAINING + 1)]
    usual = np.mean([np.interp(ages, ages[own], truth[own]) for own in past], axis=0)
    shifted = usual.copy()
    for row in rows:
        later = (np.arange(len(times)) >= row + LAB_DELAY) & (numbers == numbers[row])
        shifted[later] = usual[later] + truth[row] - usual[row]
    tried, value = numbers > TRAINING, np.interp(times, run.estimates.times, run.estimates.value)
    return np.sqrt(np.nanmean((value - truth)[tried] ** 2) / np.mean((shifted - truth)[tried] ** 2))


if __name__ == "__main__":
    with threadpool_limits(1):
        for name, batches in read(Path(sys.argv[1])).items():
            print(f"{name}: {alarms(batches)}")
            print(*(f"  {one}: {few_batches(batches, one):.2f}" for one in AS_LABS[name]), sep="\n", flush=True)
