"""Compare the power that `advise` states with how often its tests find an effect in simulated batches.

python tests/benchmarks/advice_power.py
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimand.advice.curve import proposal
from estimand.advice.curve.limits import CurveLimits
from estimand.advice.learning import gain

COUNTS, TRIALS, HISTORIES = (10, 15, 20, 30, 50), 200, 9
HALVES = [slice(0, 10), slice(10, 20)]


class Method(NamedTuple):
    power: Callable
    finds: Callable


def curves(count, rng):
    """Twenty slices that join six random knots."""
    return np.array([np.interp(np.linspace(0, 5, 20), range(6), row) for row in rng.standard_normal((count, 6))])


def half_explained(effect, rng):
    return effect / effect.std() + rng.standard_normal(len(effect))


def curve_finds(count, rng):
    """The quality follows the curve's mean over a random stretch."""
    past, width = curves(count, rng), rng.integers(4, 16)
    start = rng.integers(21 - width)
    quality = half_explained(past[:, start : start + width].mean(axis=1), rng)
    found = proposal.propose(past, quality, rng.normal(100, 1, count), HALVES, CurveLimits())
    return found.p_value <= proposal.MAX_P_VALUE


def learning_finds(count, rng):
    inputs = rng.standard_normal((count, 1, 5))
    return gain.identify(inputs, half_explained(inputs[:, 0] @ rng.random(5), rng)[:, None]).shown


METHODS = {
    "curve": Method(lambda count, rng: proposal.power_of_test(curves(count, rng), HALVES), curve_finds),
    "learning": Method(lambda count, rng: gain.power_of_test(rng.standard_normal((count, 1, 5)), 1), learning_finds),
}


def found_share(method, count, trials, rng):
    return np.mean([method.finds(count, rng) for _ in range(trials)])


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for name, method in METHODS.items():
        for count in COUNTS:
            stated = [method.power(count, rng) for _ in range(HISTORIES)]
            chance, needed = np.median([(one.chance, one.needed) for one in stated], axis=0)
            found = found_share(method, count, TRIALS, rng)
            print(f"{name}, {count} batches: stated {chance:.0%}, found {found:.0%}; {needed:.0f} said to do")
