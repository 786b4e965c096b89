"""How often a shadow has won by so many labs, if asked all along: python -m tests.benchmarks.promotion_odds"""

import numpy as np
from scipy.signal import lfilter

from estimand.engine.correction_state import LabOutcome, Verdict
from estimand.engine.online_scores import compare
from estimand.engine.types import LabResult
from estimand.offline.shadow_trial import MIN_IMPROVEMENT

CASES = [(1.2, 0.0), (1.0, 0.0), (1.0, 0.5), (1.0, 0.8), (0.8, 0.0), (0.5, 0.0), (0.3, 0.0)]


def first_wins(ratio, correlation, labs, runs):
    """For each run, the count of labs at which the shadow won; infinite if it never did. Errors are normal.

    `ratio` is its error over the live model's, and `correlation` is between one lab's error and the next.
    """
    random, results = np.random.default_rng(0), [LabResult("L", at, at, 0.0) for at in range(labs)]

    def first_win():
        errors = lfilter([1], [1, -correlation], random.normal(size=(2, labs))) * [[ratio], [1]]
        shadow, live = (
            [LabOutcome("s", "m", lab, Verdict.USED, (e, e - 1, e + 1)) for lab, e in zip(results, row, strict=True)]
            for row in errors.tolist()
        )
        for count in range(20, labs + 1, 10):
            duel = compare(shadow[:count], live[:count], -1)
            if duel.clear and duel.errors[0] <= (1 - MIN_IMPROVEMENT) * duel.errors[1]:
                return count
        return np.inf

    return np.array([first_win() for _ in range(runs)])


if __name__ == "__main__":
    for case in CASES:
        wins = first_wins(*case, labs=160, runs=1000)
        print(*case, *(f"{count} labs: {np.mean(wins <= count):.1%}" for count in (20, 40, 80, 160)), sep="  ")
