"""The learning loop on small plants. Each is judged by running its advice."""

import numpy as np
import pytest

from estimand.advice.learning.limits import StepLimits
from estimand.advice.learning.step import next_step
from estimand.advice.learning.trust import rms

WEIGHTS = np.linspace(0, 1, 6)
LAG = np.tril(0.7 ** np.abs(np.subtract.outer(np.arange(4), np.arange(4))))


class Loop:
    """`plant` takes one input's slices and the batch's number. Past batches vary by 1 about 0."""

    def __init__(self, plant, target, slices=6, seed=0, noise=0.1, past=25, bound=np.inf, together=False):
        self.plant, self.target, self.noise = plant, np.atleast_1d(target).astype(float), noise
        self.random, self.inputs, self.outputs = np.random.default_rng(seed), [], []
        self.limits = StepLimits(np.full((1, slices), -bound), np.full((1, slices), bound), np.array([np.inf]))
        for _ in range(past):
            self.run(self.random.normal(size=(1, 1 if together else slices)) * np.ones(slices))

    def run(self, inputs):
        true = np.atleast_1d(self.plant(inputs[0], len(self.inputs)))
        self.inputs.append(inputs)
        self.outputs.append(true + self.random.normal(0, self.noise, len(true)))
        return rms(true - self.target)

    def advise(self, explore=0.25):
        tables = np.array(self.inputs), np.array(self.outputs), self.target
        return next_step(*tables, self.limits, self.limits, explore)

    def follow(self, batches, explore=0.25):
        return np.array([self.run(self.advise(explore).inputs) for _ in range(batches)])


def linear(u, _):
    return WEIGHTS @ u


@pytest.mark.parametrize("seed", range(3))
def test_a_final_quality_reaches_its_target_and_noise_does_not_carry_it_off(seed):
    loop = Loop(linear, 5, seed=seed, noise=0.5)
    errors = loop.follow(50)
    assert rms(errors[5:]) < 0.5
    assert np.ptp(loop.inputs[35:], axis=0).max() < 1.5


@pytest.mark.parametrize("seed", range(3))
def test_it_keeps_up_with_a_drift_that_the_inputs_mirror(seed):
    """Over these batches a plain regression sees the inputs fall while the quality stays."""
    loop = Loop(lambda u, batch: WEIGHTS @ u + 0.15 * max(batch - 30, 0), 2, seed=seed)
    assert loop.follow(50)[5:].max() < 1
    assert loop.advise().response.gain[0] @ np.ones(6) == pytest.approx(WEIGHTS.sum(), rel=0.2)


@pytest.mark.parametrize("upset", ["lasting", "one lab"])
def test_it_recovers_from_an_upset_during_a_move(upset):
    def plant(u, batch):
        return WEIGHTS @ u - 4 * (batch >= 25 if upset == "lasting" else batch == 25)

    assert Loop(plant, 5).follow(15)[-3:].max() < 0.3


@pytest.mark.parametrize("drifting", [False, True])
def test_inputs_without_effect_are_left_alone(drifting):
    actions = []
    for seed in range(40):
        walk = np.random.default_rng(100 + seed).normal(size=25).cumsum() * drifting
        loop = Loop(lambda _, batch, walk=walk: walk[batch], 5, seed=seed, noise=1)
        step = loop.advise()
        actions.append(step.action == "no effect" and np.array_equal(step.inputs, loop.inputs[-1]))
    assert sum(actions) >= 39


@pytest.mark.parametrize("level", [0.0, 3.0])
def test_constant_inputs_or_outputs_show_no_effect(level):
    loop = Loop(linear, 5)
    varied, loop.inputs = loop.inputs, [np.full((1, 6), level)] * 25
    assert loop.advise().action == "no effect"
    loop.inputs, loop.outputs = varied, [np.array([level])] * 25
    assert loop.advise().action == "no effect"


@pytest.mark.parametrize("explore", [0, 0.25])
def test_a_far_target_is_approached_within_the_past_range(explore):
    loop = Loop(linear, 500)
    low, high = np.min(loop.inputs, axis=0), np.max(loop.inputs, axis=0)
    loop.follow(1, explore)
    assert np.all(np.abs(loop.inputs[-1] - loop.inputs[-2]) <= (high - low) / 2 + 1e-9)
    assert np.all(loop.inputs[-1] <= high + explore * (high - low) + 1e-9)
    loop.follow(3, explore)
    assert np.any(loop.inputs[-1] > high + 1e-9) == bool(explore)


def test_a_distant_target_does_not_drive_the_slices_that_have_no_effect():
    still = []
    for seed in range(10):
        loop = Loop(lambda u, _: u[-2:].sum(), 50, seed=seed)
        move = np.abs(loop.advise().inputs - loop.inputs[-1])[0]
        assert move[-2:].min() > 0.3
        still += list(move[:-2] < 0.4 * move[-2:].max())
    assert np.mean(still) >= 0.9


def test_slices_that_always_moved_together_are_not_moved_apart():
    loop = Loop(lambda u, _: LAG @ u, [4, 2, 0, -2], slices=4, together=True)
    step = loop.advise()
    assert np.ptp(step.inputs) < 0.05
    assert step.obstacle == "data"


def test_a_target_beyond_the_bounds_is_called_out_of_reach_from_the_start():
    loop = Loop(linear, 20, bound=3.0)
    assert loop.advise().obstacle == "limits"
    assert loop.advise().least_error == pytest.approx(20 - 3 * WEIGHTS.sum(), rel=0.05)
    assert loop.follow(6)[-1] == pytest.approx(20 - 3 * WEIGHTS.sum(), rel=0.02)
    assert loop.advise().action == "stuck"
    assert Loop(linear, 8, bound=3.0).advise().obstacle is None


@pytest.mark.parametrize("seed", range(4))
def test_it_does_not_run_past_a_peak(seed):
    """The quality starts at 0 and is at most 4."""
    loop = Loop(lambda u, _: 2 * u.mean() - u.mean() ** 2 / 4, 8, slices=2, seed=seed)
    errors = loop.follow(20)
    assert errors.max() < 8
    assert errors[-5:].max() < 4.5
    assert loop.advise().obstacle == "failures"


def test_a_trajectory_is_learnt_without_noise_too():
    assert Loop(lambda u, _: LAG @ u, [2, 4, 6, 8], slices=4, noise=0, past=10).follow(8)[-1] < 0.02
