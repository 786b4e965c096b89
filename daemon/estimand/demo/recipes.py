"""What one penicillin batch is given: its charge, its set-points and its disturbances. Ages are in hours."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from estimand.models.basis import Array

Profile = float | Callable[[Array], Array]
"""A constant, or a function from batch ages to values."""

WANDER = {"aeration": 0.3, "agitator_power": 1.0, "feed": 0.005, "feed_temperature": 0.5}
WANDER_HOURS = 20
NOISE = {"oxygen": 0.002, "co2": 0.06}
KINETIC_SPREAD = 0.06
CUT_FROM, CUT_UNTIL, CUT_TO = 150, 250, 0.6  # h, h, and the share of the feed that is left


@dataclass(frozen=True)
class Recipe:
    """The defaults are the nominal batch. `dataclasses.replace(recipe, feed=...)` is the same batch, fed otherwise."""

    glucose: float = 15.0  # g/L
    volume: float = 100.0  # L
    co2: float = 0.5  # mmol/L
    ph: float = 5.0
    aeration: Profile = 8.6  # L/h
    agitator_power: Profile = 30.0  # W
    feed: Profile = 0.0426  # L/h, once the glucose of the charge is spent
    feed_temperature: Profile = 296.0  # K
    growth: float = 1.0
    """A factor on the highest growth rate. Like `production`, no instrument shows it."""
    production: float = 1.0
    seed: int | None = None
    """Of the inputs' wander and the instruments' noise; None gives neither."""

    def inputs(self, ages: Array) -> Array:
        """One row for each input in WANDER, one column for each age."""
        rows = []
        for stream, (name, amplitude) in enumerate(WANDER.items()):
            planned = _planned(getattr(self, name), ages)
            if not (np.isfinite(planned) & (planned >= 0)).all():
                raise ValueError(f"{name} must be finite and not negative")
            rows.append(np.where(planned > 0, np.maximum(planned + amplitude * self._wander(stream, ages), 0), 0))
        return np.array(rows)

    def noise(self, name: str, count: int) -> Array:
        if self.seed is None:
            return np.zeros(count)
        stream = len(WANDER) + list(NOISE).index(name)
        return np.random.default_rng([self.seed, stream]).normal(0, NOISE[name], count)

    def _wander(self, stream: int, ages: Array) -> Array:
        if self.seed is None:
            return np.zeros_like(ages)
        hourly = np.random.default_rng([self.seed, stream]).choice([-1.0, 1.0], int(ages[-1]) + 2 * WANDER_HOURS)
        for _ in range(2):
            hourly = np.convolve(hourly, np.full(WANDER_HOURS, 1 / WANDER_HOURS), "valid")
        return np.asarray(np.interp(ages, np.arange(len(hourly)), hourly))


def draw_recipe(number: int, seed: int = 0, *, vary_kinetics: bool = True) -> Recipe:
    """Batch `number` of a plant, with the usual spread from batch to batch."""
    rng = np.random.default_rng([seed, number])
    spread = KINETIC_SPREAD if vary_kinetics else 0.0
    growth, production = 1 + spread * rng.standard_normal(2).clip(-3, 3)
    return Recipe(
        glucose=rng.uniform(15, 17),
        volume=rng.uniform(101, 103),
        co2=rng.uniform(0.5, 1),
        ph=rng.uniform(4.95, 5.05),
        aeration=rng.uniform(8, 9),
        agitator_power=rng.uniform(29, 31),
        feed=rng.uniform(0.039, 0.045),
        feed_temperature=rng.uniform(295, 298),
        growth=float(growth),
        production=float(production),
        seed=int(rng.integers(2**63)),
    )


def with_feed_cut(recipe: Recipe) -> Recipe:
    """The same batch, with a feed line that is partly blocked for a while."""

    def feed(ages: Array) -> Array:
        return _planned(recipe.feed, ages) * np.where((ages >= CUT_FROM) & (ages < CUT_UNTIL), CUT_TO, 1.0)

    return replace(recipe, feed=feed)


def _planned(profile: Profile, ages: Array) -> Array:
    return np.broadcast_to(profile(ages) if callable(profile) else profile, ages.shape)
