"""Whether a test that found no effect could have found one, and how many batches it would take.

Each method runs its own test on made-up results that do depend on the past batches' inputs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.covariance import oas

from estimand.models.basis import Array

MIN_POWER = 0.8
COUNTS = (15, 20, 25, 30, 40, 50, 60, 80, 100, 150, 200)
TOO_FEW = "too few batches to tell"


class Power(NamedTuple):
    """A test's chance of finding an effect that explains half of the result's variance."""

    batches: int
    chance: float
    needed: int | None
    """The batches at which the chance reaches MIN_POWER; None if none of COUNTS does."""

    @property
    def too_few(self) -> bool:
        return self.chance < MIN_POWER

    def sentence(self, result: str) -> str:
        percent = 5 * round(20 * self.chance)
        chance = {0: "under 5%", 100: "over 95%"}.get(percent, f"about {percent}%")
        found = (
            f"With {self.batches} batches, the chance of finding an effect that explains half of the variance of "
            f"{result} is {chance}."
        )
        if not self.too_few:
            return f"{found} A weaker one may have been missed."
        if self.needed is None:
            return f"{found} More batches alone are unlikely to do; lower 'slices'."
        return f"{found} About {self.needed} batches would raise it to {MIN_POWER:.0%}; a weaker effect takes more."


def assess(inputs: Array, chance_with: Callable[[Array, np.random.Generator], float]) -> Power:
    """`inputs` has a batch on its first axis. Further batches are drawn like these."""
    random, count = np.random.default_rng(0), len(inputs)
    centred = inputs - inputs.mean(axis=0)
    chance = chance_with(centred, random)
    if chance >= MIN_POWER:
        return Power(count, chance, count)
    for more in (more for more in COUNTS if more > count):
        if chance_with(np.concatenate([centred, _more_like(centred, more - count, random)]), random) >= MIN_POWER:
            return Power(count, chance, more)
    return Power(count, chance, None)


def _more_like(centred: Array, count: int, random: np.random.Generator) -> Array:
    """Few batches span few directions, which would make an effect seem easy to find. So their covariance is shrunk."""
    flat = centred.reshape(len(centred), -1)
    spread = flat.std(axis=0)
    varies = spread > 1e-9 * spread.max()
    shrinkage = oas(flat[:, varies] / spread[varies])[1]
    alike = random.standard_normal((count, len(flat))) @ flat / len(flat) ** 0.5
    apart = spread * random.standard_normal(alike.shape)
    return np.asarray((1 - shrinkage) ** 0.5 * alike + shrinkage**0.5 * apart).reshape(count, *centred.shape[1:])


def with_noise(effects: Array, random: np.random.Generator) -> Array:
    """Results of which these effects explain half the variance, across the first axis."""
    spread = effects.std(axis=0)
    varies = spread > 1e-9 * spread.max()
    return np.asarray(effects / np.where(varies, spread, np.inf) + random.standard_normal(effects.shape))
