"""Repeat two of the papers' comparisons.

python tests/benchmarks/papers.py            modes and RVM, on 25 + 10 simulated penicillin batches
python tests/benchmarks/papers.py CASES      RBF-WPLS with and without ARMA, on a folder of accuracy cases
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from estimand.config.loading import load_config
from estimand.config.root import Config
from estimand.demo.penicillin import ferment
from estimand.demo.recipes import draw_recipe
from estimand.engine.types import LabResult
from estimand.estimators.idpc import idpc
from estimand.estimators.rvm import RVM
from estimand.estimators.segmentation import least_error_cuts, merge_sparse
from estimand.history.reading import read_history, read_labs
from estimand.history.series import Series
from estimand.offline.replay import ReplaySpec, replay_history
from estimand.training.fit import fit_sensor
from estimand.training.fit_all import until
from estimand.training.prepare import prepare

TRAINING, TESTING, HOUR = 25, 10, 3600.0


def estimates(config, history, labs, end):
    """Fit on what was known by `end`, and replay the rest."""
    ((name, settings),) = config.sensors.items()
    study = prepare(name, config, *until(history, labs, end), lambda *_: None)
    fit = fit_sensor(settings, study, lambda *_: None, jobs=2)
    replayed = replay_history(config, {name: ReplaySpec(fit.model, fit.baselines, end + 1)}, history, labs)[name]
    return pd.Series(replayed.estimates.value, replayed.estimates.times)


def rvm_by_mode(x, y, ages, boundaries):
    """As in the paper: the current values alone, and a hard switch between modes."""
    modes = np.searchsorted(merge_sparse(boundaries, np.tile(ages, TRAINING), 2 * TRAINING), ages, "right")
    predicted = np.zeros((TESTING, len(ages)))
    for mode in np.unique(modes):
        own, width = modes == mode, x.shape[-1]
        batches = np.repeat(np.arange(TRAINING), own.sum())
        rvm = RVM(linear=False).fit(x[:TRAINING, own].reshape(-1, width), y[:TRAINING, own].ravel(), batches)
        predicted[:, own] = rvm.predict(x[TRAINING:, own].reshape(-1, width)).reshape(TESTING, -1)
    return predicted


def auto(x, y, names):
    """The whole product with its defaults; the test batches get no labs."""
    x, y = (np.concatenate([values[:, :1], values], axis=1) for values in (x, y))
    ids = np.array([[""] + [str(batch + 1)] * (x.shape[1] - 1) for batch in range(len(x))], dtype=object).ravel()
    times = HOUR * (1 + np.arange(len(ids)))
    history = {name: Series(times, x[..., column].ravel()) for column, name in enumerate(names)}
    end = float(times[TRAINING * x.shape[1] - 1])
    labs = [
        LabResult("P", t, t, value) for t, value, name in zip(times, y.ravel(), ids, strict=True) if name and t <= end
    ]
    sensor = {"inputs": names, "lab": "P", "every": "1h", "batch": {"id": "BATCH"}}
    config = Config.model_validate({"sensors": {"p": sensor}})
    return (
        estimates(config, history | {"BATCH": Series(times, ids)}, labs, end).dropna().to_numpy().reshape(TESTING, -1)
    )


def compare_modes():
    log = ferment([draw_recipe(number, vary_kinetics=False) for number in range(TRAINING + TESTING)])
    names = [name for name in log.columns if name != "penicillin"]
    x, y, ages = np.stack([log[name] for name in names], axis=-1), log["penicillin"], log.ages
    batches = [(ages, rows) for rows in x[:TRAINING]]
    flat = np.tile(ages, TRAINING), np.concatenate(x[:TRAINING]), np.repeat(np.arange(TRAINING), len(ages))
    partitions = {
        "one RVM": [],
        "density peaks": idpc(batches, improved=False).boundaries,
        "IDPC": idpc(batches).boundaries,
        "least-error cuts": least_error_cuts(*flat, 4),
    }
    predictions = {name: rvm_by_mode(x, y, ages, cuts) for name, cuts in partitions.items()}
    predictions["auto"] = auto(x, y, names)
    truth = y[TRAINING:]
    errors = {name: np.sqrt(np.mean((values - truth) ** 2, axis=1)) for name, values in predictions.items()}
    for name, rmse in errors.items():
        fall, r2 = 1 - rmse.mean() / errors["one RVM"].mean(), np.mean(1 - rmse**2 / truth.var(axis=1))
        cuts = np.round(partitions.get(name, [])).tolist()
        print(f"{name:17} RMSE {rmse.mean():.4f}  R² {r2:.5f}  below one RVM {fall:6.1%}  cuts (h) {cuts}")


def compare_corrections(cases):
    for folder in sorted(path for path in cases.iterdir() if path.is_dir()):
        config = load_config(folder / "plant.yaml")
        ((name, settings),) = config.sensors.items()
        history = read_history([folder / "train-history.csv", folder / "test-history.csv"], config)
        labs = read_labs([folder / "train-labs.csv", folder / "test-labs.csv"], config).labs
        end = max(series.times[-1] for series in read_history([folder / "train-history.csv"], config).values())
        if labs[-1].sampled <= end:
            continue
        table, errors = pd.read_csv(folder / "truth.csv"), []
        truth = table.iloc[:, 1].set_axis([pd.Timestamp(time).timestamp() for time in table.time])
        for correction in ("none", "arma"):
            sensor = settings.model_copy(update={"model": "rbf-wpls", "modes": "none", "correction": correction})
            values = estimates(config.model_copy(update={"sensors": {name: sensor}}), history, labs, end)
            errors.append(np.sqrt(np.mean((values.ffill().reindex(truth.index) - truth) ** 2)))
        print(f"{folder.name:12} without {errors[0]:.4g}  with ARMA {errors[1]:.4g}  {errors[1] / errors[0] - 1:+.0%}")


if __name__ == "__main__":
    with threadpool_limits(1):
        compare_corrections(Path(sys.argv[1])) if sys.argv[1:] else compare_modes()
