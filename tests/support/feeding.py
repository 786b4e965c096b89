"""Penicillin batches whose feed curves vary, and the yield of any curve on the same plant."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from estimand.advice.batches import Past, PastBatch
from estimand.config.advice_curve import CurveAdvice
from estimand.demo.penicillin import BATCH_HOURS, ferment
from estimand.demo.recipes import draw_recipe

FEED, VARIATION, KNOTS, BATCHES, EVERY, HOUR = 0.042, 0.08, 11, 50, 2.0, 3600.0
INPUTS = ("aeration", "agitator_power", "oxygen", "volume", "co2", "ph", "base", "coolant")
AGES = np.arange(0, BATCH_HOURS, EVERY)


class Plant(NamedTuple):
    seed: int
    hidden: bool
    """Whether growth and production rates vary from batch to batch."""

    def recipe(self, number, feed):
        return replace(draw_recipe(number, self.seed, vary_kinetics=self.hidden), feed=feed)

    def feeds(self):
        knots = FEED * (1 + VARIATION * np.random.default_rng(self.seed).standard_normal((BATCHES, KNOTS)))
        return [partial(np.interp, xp=np.linspace(0, BATCH_HOURS, KNOTS), fp=row) for row in knots]


def simulate(plants):
    """The logs [plant, batch, age, tag], the feed's set-point first, and the final titres [plant, batch]."""
    recipes = [plant.recipe(number, feed) for plant in plants for number, feed in enumerate(plant.feeds(), 1)]
    log = ferment(recipes, every=EVERY)
    tags = [[recipe.feed(AGES + EVERY / 2) for recipe in recipes], *(log[tag][:, :-1] for tag in INPUTS)]
    logs = np.stack(tags, axis=-1).reshape(len(plants), BATCHES, len(AGES), -1)
    return logs, log["penicillin"][:, -1].reshape(len(plants), BATCHES)


def as_past(logs, titres):
    values = [dict(zip(("feed", *INPUTS), log.T, strict=True)) for log in logs]
    return Past(
        [
            PastBatch(str(number), AGES * HOUR, BATCH_HOURS * HOUR, tags, {"titre": titre})
            for number, (tags, titre) in enumerate(zip(values, titres, strict=True), 1)
        ]
    )


def settings(**more):
    entry = {"curve": "feed", "lab": "titre", "goal": "maximise", "inputs": INPUTS, "every": f"{EVERY}h"}
    return CurveAdvice(method="curve", batch={"id": "batch"}, **entry | more)


def yields(trials, repeats):
    """For each (plant, curve), the mean titre of so many new batches; they are the same ones for each curve."""

    def stairs(curve):
        return lambda ages: curve[np.minimum(ages * len(curve) // BATCH_HOURS, len(curve) - 1).astype(int)]

    recipes = [plant.recipe(BATCHES + 1 + one, stairs(curve)) for plant, curve in trials for one in range(repeats)]
    return ferment(recipes, every=BATCH_HOURS)["penicillin"][:, -1].reshape(-1, repeats).mean(axis=1)
