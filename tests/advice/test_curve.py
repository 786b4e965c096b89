import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.signal import lfilter
from sklearn.decomposition import PCA

from estimand.advice.curve import evidence
from estimand.advice.curve.advising import analyse_curve
from estimand.advice.curve.limits import CurveLimits
from estimand.advice.curve.phases import find_phases, standardised, weighted_loadings
from estimand.advice.curve.proposal import CurveOutcome, propose
from estimand.advice.curve.step import fused_step
from estimand.errors import InputError
from tests.support.feeding import Plant, as_past, settings, simulate, yields

HALVES, EVEN, FREE = [slice(0, 6), slice(6, 12)], np.ones(50), CurveLimits()


@pytest.fixture
def few_shuffles(monkeypatch):
    monkeypatch.setattr(evidence, "SHUFFLES", 199)


def smooth(knots):
    return 10 + np.array([np.interp(np.linspace(0, 4, 12), range(5), row) for row in knots])


def batches(seed):
    """The merit rises with the curve's end and falls with its start."""
    rng = np.random.default_rng(seed)
    curves = smooth(rng.standard_normal((50, 5)))
    return curves, truth(curves) + 0.3 * rng.standard_normal(50)


def truth(curves):
    return curves[..., 8:].mean(axis=-1) - 0.7 * curves[..., :3].mean(axis=-1)


def test_weighted_loadings_match_pca():
    x = np.random.default_rng(0).standard_normal((30, 2, 4)).cumsum(axis=2)
    pca = PCA().fit(standardised(x[:, 1]))
    expected = pca.components_.T * pca.explained_variance_ratio_ @ pca.components_
    np.testing.assert_allclose(weighted_loadings(x)[1], expected)


def test_a_cluster_that_returns_is_a_new_phase_and_a_jump_is_absorbed():
    x = np.random.default_rng(0).standard_normal((50, 40, 3))
    assert find_phases(x) == [slice(0, 40)]
    signs = np.repeat([1, -1, 1, -1, 1], [12, 15, 6, 1, 6])
    x[:, :, 1] = signs * x[:, :, 0] + 0.3 * x[:, :, 1]
    assert find_phases(x) == find_phases(x * [1e6, -1, 1e-6]) == [slice(0, 12), slice(12, 27), slice(27, 40)]


def test_the_step_follows_the_papers_equations():
    curves, objective = batches(0)
    cosines, explained = [], []
    for phase in HALVES:
        z = standardised(curves[:, phase])
        *slices, quality = PCA(2).fit(np.column_stack([z, standardised(objective)])).components_.T
        cosines += [one @ quality / np.hypot(*one) / np.hypot(*quality) for one in slices]
        scores = PCA(np.linalg.matrix_rank(z, 1e-8)).fit_transform(z).T
        explained.append(np.corrcoef(sum(b * np.corrcoef(b, objective)[0, 1] for b in scores), objective)[0, 1] ** 2)
    step, weights = fused_step(curves, objective, HALVES), np.divide(explained, sum(explained))
    np.testing.assert_allclose(step.cp2, explained)
    np.testing.assert_allclose(step.change, 2 * weights.repeat(6) * curves.std(axis=0, ddof=1) * cosines)
    paper = propose(curves, objective, EVEN, HALVES, FREE, guarded=False)
    np.testing.assert_allclose(paper.new, curves.mean(axis=0) + step.change)


@pytest.mark.usefixtures("few_shuffles")
def test_the_guarded_step_gains_within_the_data_and_its_interval():
    held = 0
    for seed in range(10):
        curves, objective = batches(seed)
        curves = curves.clip(max=10.2) if seed == 0 else curves
        found = propose(curves, objective, EVEN, HALVES, FREE)
        gain = truth(found.new) - truth(found.old)
        assert gain > 0.15
        assert (np.abs(found.new - found.old) <= curves.std(axis=0, ddof=1) + 1e-12).all()
        assert (found.new <= curves.max(axis=0)).all()
        assert found.gain.upper - found.gain.lower < 1
        held += found.gain.lower <= gain <= found.gain.upper
    assert held >= 8


@pytest.mark.usefixtures("few_shuffles")
@pytest.mark.parametrize("cause", ["nothing", "spells", "drift", "length"])
def test_what_the_curve_did_not_cause_gives_no_change(cause):
    changes = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        draws = lfilter([1], [1, -0.8 * (cause == "spells")], rng.standard_normal((80, 6)), axis=0)[30:]
        lengths = 100 + rng.standard_normal(50)
        draws += {"drift": np.arange(50) / 10, "length": 2 * lengths}.get(cause, EVEN)[:, None]
        found = propose(smooth(draws[:, :5]), draws[:, 5], lengths, HALVES, FREE)
        changes += (found.new != found.old).any()
    assert changes <= 4


def test_batches_that_are_all_alike_give_no_change():
    curves, objective = batches(0)
    assert (
        propose(0 * curves + 0.1, objective, EVEN, HALVES, CurveLimits(0, 0.1, 1, True)).outcome
        is CurveOutcome.SAME_CURVES
    )
    assert propose(curves, 0 * objective + 0.1, EVEN, HALVES, FREE).outcome is CurveOutcome.SAME_QUALITY


@pytest.mark.usefixtures("few_shuffles")
@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_any_limits_are_kept_in_any_units(seed, guarded):
    (curves, objective), rng = batches(seed), np.random.default_rng(seed)
    scale, mean = 10.0 ** rng.integers(-6, 7), curves.mean()
    curves[:, seed] = mean
    low, high, step = scale * (np.array([mean, mean, 0]) + [-1, 1, 0.5] * rng.uniform(0.02, 0.6, 3))
    found = propose(
        scale * curves, objective / scale, EVEN, HALVES, CurveLimits(low, high, step, seed % 2), guarded=guarded
    )
    assert low <= found.new.min() < found.new.max() <= high
    assert np.abs(np.diff(found.new)).max() <= step * (1 + 1e-6)
    assert not seed % 2 or found.new.sum() == pytest.approx(found.old.sum(), rel=1e-8)


def test_the_limited_curve_is_the_nearest():
    wanted, start, open_end = np.random.default_rng(0).standard_normal(20), np.zeros(20), np.full(20, np.inf)
    found = CurveLimits(-0.5, 0.7, 0.3, True).nearest(wanted, start, -open_end, open_end)
    # At a projection, no allowed curve lies further in the direction of the wanted one.
    steps = np.diff(np.eye(20), axis=0)
    best = linprog(found - wanted, np.vstack([steps, -steps]), [0.3] * 38, [[1] * 20], [0], (-0.5, 0.7))
    assert best.fun == pytest.approx((found - wanted) @ found, abs=1e-5)


def test_a_total_that_the_bounds_cannot_hold_is_refused():
    with pytest.raises(InputError, match="widen the bounds"):
        CurveLimits(0, 1, fixed_total=True).allowed(np.array([1.0, 2.0]))


def test_the_advice_raises_the_simulated_yield():
    """tests/benchmarks/curve.py is the full run."""
    plants = [Plant(seed, hidden=False) for seed in range(4)]
    found = [analyse_curve(settings(), as_past(*run)) for run in zip(*simulate(plants), strict=True)]
    curves = [one.proposal.old for one in found] + [one.proposal.new for one in found]
    old, new = yields(zip(2 * plants, curves, strict=True), 4).reshape(2, -1)
    assert np.mean(new / old) > 1.025
    assert np.min(new / old) > 0.99
    assert [one.phases[0] for one in found] == [slice(0, 5)] * 4, "the feed starts in the fifth slice"
