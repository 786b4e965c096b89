import numpy as np

from estimand.engine import online_scores
from estimand.engine.correction_state import LabOutcome, Verdict
from estimand.engine.online_scores import compare
from estimand.engine.types import LabResult
from tests.benchmarks.promotion_odds import first_wins


def outcomes(errors, held=()):
    return [
        LabOutcome(
            "s", "m", LabResult("L", at, at, 0.0), Verdict.HELD if at in held else Verdict.USED, (e, e - 1, e + 1)
        )
        for at, e in enumerate(errors)
    ]


def test_only_results_after_both_fits_count_and_a_miss_of_one_model_stays_in():
    duel = compare(outcomes([0, 0, 9, 3, 4], held=[2, 3]), outcomes([5, 5, 9, 1], held=[2]), after=1)
    assert duel[:4] == (1, (3, 1), (0, 1), False)


def test_equal_models_seldom_differ_and_a_much_better_one_mostly_does():
    random = np.random.default_rng(0)

    def share_clear(ratio, labs):
        pairs = (random.normal(size=(2, labs)) for _ in range(400))
        return np.mean([compare(outcomes(ratio * one), outcomes(other), -1).clear for one, other in pairs])

    assert share_clear(1, 20) < 0.08
    assert share_clear(0.5, 60) > 0.9
    assert share_clear(0.01, 19) == 0


def test_asking_again_and_again_seldom_makes_an_equal_model_the_winner():
    assert np.isfinite(first_wins(1.0, correlation=0.5, labs=80, runs=400)).mean() < 0.08


def test_the_test_moves_on_in_steps_and_later_results_can_still_undo_a_win():
    assert sorted({online_scores.tested_count(count) for count in range(250)}) == [0, 20, 30, 40, 60, 80, 120, 160, 240]
    live = outcomes([1.0] * 29)
    assert compare(outcomes([0.5] * 29), live, -1).clear
    assert not compare(outcomes([0.5] * 20 + [3.0] * 9), live, -1).clear
