"""Fit each final quality on two thirds of the batches, and replay the rest.

python tests/shared/final_quality.py FOLDER     with NAME-history.csv and NAME-labs.csv
"""

import sys
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from estimand.config.root import Config
from estimand.history.reading import read_history, read_labs
from estimand.offline.replay import ReplaySpec, replay_history
from estimand.training.fit import fit_sensor
from estimand.training.fit_all import until
from estimand.training.prepare import prepare


def columns(path):
    return path.read_text().partition("\n")[0].strip().split(",")[2:]


def score(history_file, lab_file, quality):
    sensor = {"inputs": columns(history_file), "lab": quality, "every": "1min", "batch": {"id": "BATCH"}}
    config = Config.model_validate({"sensors": {"q": sensor}})
    history, labs = read_history([history_file], config), read_labs([lab_file], config).labs
    end = labs[len(labs) * 2 // 3].reported
    data = prepare("q", config, *until(history, labs, end), lambda *_: None)
    fit = fit_sensor(config.sensors["q"], data, lambda *_: None)
    card = replay_history(config, {"q": ReplaySpec(fit.model, fit.baselines, end)}, history, labs)["q"].scorecard
    baselines = {"mean": np.full(len(card), data.values.mean()), "last lab": card.last_lab, "linear": card.linear}
    ratios = ", ".join(f"{name} {card.rmse(card.value) / card.rmse(values):.2f}" for name, values in baselines.items())
    narrowing = fit.narrowing[-1][2] / fit.narrowing[0][2]
    return (
        f"{len(card)} labs; RMSE over {ratios}; coverage {card.coverage:.2f}; last interval over first {narrowing:.2f}"
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        for labs in sorted(Path(sys.argv[1]).glob("*-labs.csv")):
            for quality in columns(labs):
                history = labs.with_name(labs.name.replace("-labs", "-history"))
                print(f"{labs.stem.removesuffix('-labs')} {quality}: {score(history, labs, quality)}", flush=True)
