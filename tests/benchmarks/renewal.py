"""Years of a plant that fouls and changes, through the real daemon and commands: python -m tests.benchmarks.renewal

Two sensors start from the same fit and get the same labs. One is left alone. The other gets `fit --renew` each month
and `promote --if-better` each week. Errors are against the true quality, at every scan.
"""

import argparse
import json
import resource
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
from scipy.signal import lfilter

from estimand.store.model_store import ModelStore
from estimand.store.record import Record
from estimand.store.status import CATCHING_UP
from estimand.times import format_time
from tests.support.daemon import Plant, Site, seconds
from tests.support.mosquitto import Mosquitto
from tests.support.processes import wait_until

START, HOUR = 1_577_836_800, 3600  # the daemon's first scan is in 2020
WEEK, MONTH, EXPORT = 180, 720, 2160  # in scans: a month has 30 days, and a quarter of it passes for a week
LAB_EVERY, LAB_DELAY, LAB_NOISE = 8, 2, 0.2
INPUTS = ["FEED", "TEMP", "REFLUX", "PRESSURE"]
RENEWED, ALONE = "renewed", "alone"


class Events(NamedTuple):
    """In months from the daemon's start."""

    cleaning_every: float = 10
    new_packing: float = 7
    """The unit answers more slowly from here on, and its gains change."""
    noisy_lab: float = 15
    """For a month its errors are five times as large, which the refits then learn from."""
    new_feed: float = 22
    """The feed rate moves up, and the pressure starts to matter."""


class Month(NamedTuple):
    errors: dict[str, float]
    good: float
    memory: float
    sizes: dict[str, float]
    models: int


class Promoted(NamedTuple):
    month: float
    model: str
    error_ratio: float
    """Over the next month, to the model that it replaced."""


def simulate(months, events, seed):
    """A row for each hour, from the first export's start. LAB is what the lab would find."""
    random, hours = np.random.default_rng(seed), np.arange(-EXPORT, months * MONTH + 1)
    month = hours / MONTH

    def lagged(values, lag, dead_time=0):
        kept = np.exp(-1 / lag)
        return lfilter([0] * dead_time + [1 - kept], [1, -kept], values)

    feed, temp, reflux, pressure, unseen = (
        lagged(random.normal(size=len(hours)), lag) * np.sqrt(2 * lag) for lag in (24, 12, 12, 18, 100)
    )
    repacked, new_feed = month >= events.new_packing, month >= events.new_feed
    fouling = (month % events.cleaning_every) / events.cleaning_every
    feed = feed + 1.5 * new_feed
    truth = (
        50
        + 0.8 * lagged(feed, 2)
        + (1.5 - 0.7 * fouling) * np.where(repacked, lagged(temp, 6, 3), lagged(temp, 1))
        - np.where(repacked, 1.4 * lagged(reflux, 5, 2), lagged(reflux, 2))
        + 0.9 * new_feed * lagged(pressure, 3)
        + 1.5 * fouling
        + 0.15 * unseen
    )
    noise = LAB_NOISE * np.where((month >= events.noisy_lab) & (month < events.noisy_lab + 1), 5, 1)
    measured = np.array([100 + 5 * feed, 180 + 3 * temp, 40 + 2 * reflux, 8 + 0.2 * pressure]).T
    measured += random.normal(size=measured.shape) * [0.25, 0.15, 0.1, 0.01]
    plant = pd.DataFrame(measured, hours, INPUTS).assign(
        truth=truth, LAB=truth + noise * random.normal(size=len(hours))
    )
    return plant.round(4).assign(time=[format_time(START + hour * HOUR) for hour in hours.tolist()])


def run(site, *words):
    done = site.command(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def set_up(site, plant, model, keep):
    settings = {"inputs": INPUTS, "lab": "LAB", "every": "1h", "model": model}
    site.config |= {"clock": "data", "record": {"keep": keep}}
    site.config["tags"] = {tag: {"connection": "broker", "topic": "in", "field": tag} for tag in INPUTS}
    site.config["tags"]["LAB"] = {"connection": "broker", "topic": "lab"}
    site.config["sensors"] = {
        name: settings | {"outputs": [{"connection": "broker", "topic": f"out/{name}"}]} for name in (RENEWED, ALONE)
    }
    site.write()
    export, history, labs = plant.loc[:-1], site.file.with_name("history.csv"), site.file.with_name("labs.csv")
    export[["time", *INPUTS]].to_csv(history, index=False)
    results = pd.DataFrame({"sampled": export.time, "reported": export.time.shift(-LAB_DELAY), "LAB": export.LAB})
    results[::LAB_EVERY].to_csv(labs, index=False)
    run(site, "fit", ..., "--history", history, "--labs", labs, "--sensor", RENEWED)
    site.give_model(ALONE, site.state / "models" / RENEWED)


def play(site, peer, plant, hours):
    """Returns once the daemon has stored them all, and the plant has heard them."""
    for hour in hours:
        if hour % LAB_EVERY == LAB_DELAY:
            peer.lab(plant.LAB[hour - LAB_DELAY], START + (hour - LAB_DELAY) * HOUR, START + hour * HOUR)
        peer.publish("in", plant.loc[hour, ["time", *INPUTS]].to_dict())
    end = START + hours[-1] * HOUR

    def has_arrived(name):
        stored, heard = record.at(name), peer.heard(f"out/{name}")
        return stored and heard and min(stored.estimate.time, seconds(json.loads(heard[-1]))) >= end

    with closing(Record(site.state)) as record:
        wait_until(lambda: has_arrived(RENEWED) and has_arrived(ALONE), 120)


def wait_for_shadow(site):
    """At a plant's own pace, a model catches up within a scan."""
    newest = ModelStore(site.loaded(), RENEWED).ids()[-1]
    wait_until(lambda: site.status().models[RENEWED].get(newest, CATCHING_UP) != CATCHING_UP, 120)


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def summarise(site, peer, plant, hours):
    errors, good = {}, 0.0
    for name in ALONE, RENEWED:
        heard = map(json.loads, peer.heard(f"out/{name}")[-2 * MONTH :])
        scans = {hour: one for one in heard if (hour := round((seconds(one) - START) / HOUR)) in hours}
        errors[name] = rms([one["value"] - plant.truth[at] for at, one in scans.items() if one["value"] is not None])
        good = sum(one["status"] == "good" for one in scans.values()) / len(hours)

    def megabytes(pattern):
        return sum(path.stat().st_size for path in site.state.glob(pattern) if path.is_file()) / 1e6

    patterns = {"record": "record.db", "ledger": "state.db", "logs": "*-wal", "models": "models/**/*"}
    sizes = {part: megabytes(pattern) for part, pattern in (patterns | {"reports": "reports/*"}).items()}
    memory = psutil.Process(site.process.pid).memory_info().rss / 1e6
    return Month(errors, good, memory, sizes, len(ModelStore(site.loaded(), RENEWED).ids()))


def error_ratio(site, plant, new, old, hours):
    """The old model goes on in shadow, so the record has both."""
    with closing(Record(site.state)) as record:
        scans = record.scans(RENEWED, START + hours[0] * HOUR, START + hours[-1] * HOUR)
        both = [scan for scan in scans if {new, old} <= scan.model_estimates.keys()]
    truth = plant.truth[[round((scan.estimate.time - START) / HOUR) for scan in both]].to_numpy()
    errors = [rms([scan.model_estimates[model].value for scan in both] - truth) for model in (new, old)]
    return errors[0] / errors[1]


def live_through(site, peer, months, events, *, seed=0, model="pls", keep="365d"):
    """Gives a `Month` for each, and the promotions."""
    plant = simulate(months, events, seed)
    set_up(site, plant, model, keep)
    site.start()
    summaries, promotions, to_judge = [], [], {}
    for end in range(WEEK, months * MONTH + 1, WEEK):
        play(site, peer, plant, range(end - WEEK, end))
        if end - MONTH in to_judge:
            new, old = to_judge.pop(end - MONTH)
            promotions.append(
                Promoted(end / MONTH - 1, new, error_ratio(site, plant, new, old, range(end - MONTH, end)))
            )
        if end % MONTH == 0:
            summaries.append(summarise(site, peer, plant, range(end - MONTH, end)))
        if end + MONTH > months * MONTH:
            continue  # too late to be judged
        old, said = site.model_id(RENEWED), run(site, "promote", ..., RENEWED, "--if-better")
        if site.model_id(RENEWED) != old:
            to_judge[end] = site.model_id(RENEWED), old
        print(f"{end / MONTH:5.2f}", *said.split())
        if end % MONTH == 0:
            print(f"{end / MONTH:5.2f}", run(site, "fit", ..., "--renew", "--sensor", RENEWED).splitlines()[0])
            wait_for_shadow(site)
    return summaries, promotions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=36)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="pls")
    parser.add_argument("--keep", default="365d", help="how long the record keeps a scan")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Mosquitto(Path(name)) as broker, Plant(broker.port) as peer:
        site = NewSite(Path(name) / "site", broker.url)
        try:
            months, promotions = live_through(
                site, peer, options.months, Events(), seed=options.seed, model=options.model, keep=options.keep
            )
        finally:
            site.stop()
    rows = [{**one.errors, "good": one.good, "memory": one.memory, **one.sizes, "kept": one.models} for one in months]
    table = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="month"))
    print(table.round(2).to_string(), pd.DataFrame(promotions).round(2).to_string(index=False), sep="\n\n")
    for name in ALONE, RENEWED:
        years = [round(rms(year), 2) for _, year in table[name].groupby((table.index - 1) // 12)]
        print(f"Error, {name}: {rms(table[name]):.2f}; by year {years}")
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"Good {table.good.mean():.0%} of the time. {(used.ru_utime + used.ru_stime) / 60:.1f} CPU-minutes.")


class NewSite(Site):
    """With no sensor and no model yet."""

    def __init__(self, folder, url):
        super().__init__(folder, folder, url)

    def add_sensor(self, name, model=None):
        pass


if __name__ == "__main__":
    main()
