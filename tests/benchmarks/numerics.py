"""The rows that time models in this process, on one BLAS thread."""

import time
from itertools import count

import numpy as np
from fastrvm import RVR
from sklearn.datasets import make_friedman1, make_friedman2, make_friedman3
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from estimand.config.root import Config
from estimand.demo.penicillin import ferment
from estimand.demo.recipes import draw_recipe
from estimand.engine.sensor import Sensor
from estimand.estimators.base import folds
from estimand.estimators.rvm import FOLDS, GAMMAS, RVM
from tests.benchmarks.figures import Figure
from tests.benchmarks.plant import fitted, inputs_of, settings_of, simulate

ROWS = 4000
DRAWS = 3  # of each data set; between draws, fastrvm's error on Friedman 1 varies by 7%


def scaled(x, y, groups=None):
    """The first ROWS rows are for the fit, and the others for the test."""
    x = x[:, x[:ROWS].std(axis=0) > 1e-9]
    x = (x - x[:ROWS].mean(axis=0)) / x[:ROWS].std(axis=0)
    return x[:ROWS], y[:ROWS], x[ROWS:], y[ROWS:], None if groups is None else groups[:ROWS]


def unit(draw):
    return scaled(*(values[::60] for values in simulate(draw, 90 * ROWS)))


def penicillin(draw):
    """Twenty batches for the fit, and ten others for the test."""
    log = ferment([draw_recipe(30 * draw + number, vary_kinetics=False) for number in range(30)])
    kept = np.linspace(0, len(log.ages) - 1, ROWS // 20).round().astype(int)
    x = np.stack([log[name][:, kept].ravel() for name in log.columns if name != "penicillin"], axis=-1)
    return scaled(x, log["penicillin"][:, kept].ravel(), np.repeat(np.arange(30), len(kept)))


DATA_SETS = {
    "Friedman 1": lambda draw: scaled(*make_friedman1(2 * ROWS, 10, noise=1, random_state=draw)),
    "Friedman 2": lambda draw: scaled(*make_friedman2(2 * ROWS, noise=125, random_state=draw)),
    "Friedman 3": lambda draw: scaled(*make_friedman3(2 * ROWS, noise=0.1, random_state=draw)),
    "simulated unit": unit,
    "penicillin": penicillin,
}


def timed(job, *arguments):
    """Its result, and its seconds of CPU."""
    start = time.process_time()
    return job(*arguments), time.process_time() - start


def microseconds(job, rows):
    """The least of five rounds."""
    return 1e6 * min(timed(lambda: [job(row) for row in rows])[1] for _ in range(5)) / len(rows)


def scanning(model):
    """A function that gives a row of samples to a sensor, and scans it."""
    sensor = Sensor("s0", Config.model_validate({"sensors": {"s0": settings_of("s0", "auto", 1)}}), model)
    tags, clock = inputs_of("s0"), count(model.trained_until + 1)

    def scan(row):
        now = next(clock)
        for tag, value in zip(tags, row, strict=True):
            sensor.scanner.sinks[tag].take(value, now)
        assert sensor.scan(now).estimate.value is not None

    return scan


def estimate(work):
    """One estimate with its interval, from models fitted on the same 2,000 rows"""
    x, y, test, *_ = unit(0)
    x, y, rows = x[:2000], y[:2000], test[:500]
    whole = {model: fitted(work, model)[0] for model in ("rvm", "auto")}
    with threadpool_limits(1):
        ours = RVM().fit(x, y)
        kernel = ConstantKernel() * RBF(3.0) + WhiteKernel(0.1)
        peers = {
            "fastrvm": RVR(gamma=max(GAMMAS) / x.shape[1], fit_intercept=True).fit(x, y),
            "scikit-learn's GPR": GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True).fit(x, y),
        }

        def predict(row):
            mean, variance = ours.predictor_.predict(row)
            return mean, np.sqrt(variance)

        own = microseconds(predict, rows)
        figures = [Figure(f"the exported predictor, {ours.predictor_.basis.size} columns", own, "µs")]
        for name, peer in peers.items():
            theirs = microseconds(lambda row, peer=peer: peer.predict(row, return_std=True), rows[:, None])
            figures += [Figure(name, theirs, "µs"), Figure(f"{name} over the predictor", theirs / own, least=10)]
        samples = simulate(0, 2000, run=1)[0].tolist()
        for name, model in whole.items():
            figures.append(Figure(f"a whole engine scan, `{name}`", microseconds(scanning(model), samples), "µs"))
    return figures


def peer_with_search(x, y, groups):
    """fastrvm, with the candidates for γ, the folds and the score by which ours chooses."""
    grid, splits = {"gamma": np.array(GAMMAS) / x.shape[1]}, list(folds(len(x), groups, FOLDS))
    return GridSearchCV(RVR(fit_intercept=True), grid, scoring=summed_squares, cv=splits).fit(x, y)


def summed_squares(model, x, y):
    """With a wide kernel, fastrvm may keep no vector at all, and then cannot predict."""
    return -np.sum(((model.predict(x) if len(model.relevance_) else model.intercept_) - y) ** 2)


def trial(x, y, test, truth, groups):
    """The error and the seconds of our fit, and then of fastrvm's."""
    for fit in (RVM().fit, peer_with_search):
        model, cost = timed(fit, x, y, groups)
        yield from (np.sqrt(np.mean((model.predict(test) - truth) ** 2)), cost)


def rvm_fit(work):
    """An RVM fit on 4,000 rows beside fastrvm, each with the same search for γ"""
    figures = []
    for name, draw in DATA_SETS.items():
        with threadpool_limits(1):
            error, own, their_error, theirs = np.mean([list(trial(*draw(seed))) for seed in range(DRAWS)], axis=0)
        figures += [
            Figure(f"{name}: fastrvm's CPU over ours, {theirs:.2f} s over {own:.2f}", theirs / own, least=5),
            Figure(f"{name}: our RMSE over fastrvm's, {error:.4g} over {their_error:.4g}", error / their_error, most=1),
        ]
    return figures
