"""Re-simulate the operating-curve advice on the penicillin plant. Exits with 1 where a target is missed.

python tests/benchmarks/curve.py [FIRST_SEED]
"""

import sys
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[2]))

from estimand.advice.curve.advising import analyse_curve
from estimand.advice.curve.proposal import CurveOutcome
from tests.support.feeding import Plant, as_past, settings, simulate, yields

SEEDS, FIRST_SEED = 20, 1000  # the guard's constants were chosen on seeds below 100
TARGETS = {False: 3.0, True: 1.5}  # the least mean gain in %, by whether the kinetics vary
REPEATS = {False: 8, True: 32}  # new batches for each curve
WORST, MIN_UNCHANGED = -1.0, 18
VARIANTS = {"default": {}, "equal total feed": {"total": "fixed"}, "the paper's step": {"step": "paper"}}


def misses(hidden, first_seed):
    plants = [Plant(seed, hidden) for seed in range(first_seed, first_seed + SEEDS)]
    runs = list(zip(plants, *simulate(plants), strict=True))
    proposals = [
        [analyse_curve(settings(**more), as_past(logs, titres)).proposal for _, logs, titres in runs]
        for more in VARIANTS.values()
    ]
    curves = [[one.old for one in proposals[0]], *([one.new for one in variant] for variant in proposals)]
    trials = [trial for variant in curves for trial in zip(plants, variant, strict=True)]
    old, *news = yields(trials, REPEATS[hidden]).reshape(-1, SEEDS)

    print(f"\n{'With' if hidden else 'Without'} hidden kinetic variation")
    for name, variant, new in zip(VARIANTS, proposals, news, strict=True):
        gains, feed = 100 * (new / old - 1), np.mean([100 * (one.new.sum() / one.old.sum() - 1) for one in variant])
        stated = [(one.gain, true) for one, true in zip(variant, new - old, strict=True) if one.gain]
        held, below = sum(g.lower <= true <= g.upper for g, true in stated), sum(true < g.lower for g, true in stated)
        print(
            f"  {name:17} mean {gains.mean():+.2f}%, worst {gains.min():+.2f}%, feed {feed:+.1f}%; "
            f"{len(stated)} changes, {held} inside their interval, {below} below it"
        )
    shuffled = [as_past(logs, np.random.default_rng(plant.seed).permutation(titres)) for plant, logs, titres in runs]
    unchanged = sum(analyse_curve(settings(), past).proposal.outcome is not CurveOutcome.CHANGE for past in shuffled)
    print(f"  shuffled qualities: no change for {unchanged} of {SEEDS} seeds")

    gains = 100 * (news[0] / old - 1)
    met = {
        f"a mean gain of {TARGETS[hidden]}%": gains.mean() >= TARGETS[hidden],
        f"no seed below {WORST}%": gains.min() >= WORST,
        f"no change for {MIN_UNCHANGED} shuffled seeds": unchanged >= MIN_UNCHANGED,
    }
    missed = [target for target, reached in met.items() if not reached]
    for target in missed:
        print(f"  MISSED: {target}")
    return missed


if __name__ == "__main__":
    first = int(sys.argv[1]) if len(sys.argv) > 1 else FIRST_SEED
    with threadpool_limits(1):
        sys.exit(bool(misses(False, first) + misses(True, first)))
