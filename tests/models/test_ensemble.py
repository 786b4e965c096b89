"""The blend's weights. The rest of the ensemble is tested through the engine."""

from dataclasses import replace

import numpy as np
import pytest

from estimand.models.arma import Arma
from estimand.models.basis import Basis, Scaling
from estimand.models.ensemble import Ensemble, EnsembleState
from estimand.models.ensemble_update import take_lab
from estimand.models.member import Member
from estimand.models.mode_map import ModeMap
from estimand.models.scan_features import ScanFeatures

BASIS = Basis(Scaling(np.zeros(1), np.ones(1)), np.eye(1), np.zeros(1), np.zeros((0, 1)))


def blend_of(errors, errors_without_labs=None):
    """Its members say 1, 2, 3 and so on, times the input."""
    members = tuple(
        Member("", np.arange(1), ModeMap(), (BASIS,), np.array([0.0, at + 1]), np.ones(1), Arma((), 1.0))
        for at in range(len(errors))
    )
    ensemble = Ensemble(members, np.ones(len(errors)), 10.0, np.array(errors_without_labs or errors), 1.0, False)
    return ensemble, EnsembleState(0.0, 0.0, tuple(one.blank_state() for one in members), np.array(errors), 1.0)


def scan_at(time, x=1.0):
    return ScanFeatures(time, 0.0, 0.0, np.array([x, 0.0]), np.zeros(0))


def test_the_manuals_example_of_the_weights():
    ensemble, state = blend_of([share**-0.5 for share in (0.98, 0.015, 0.005)])
    assert ensemble.weights_and_scale(state, 0.0)[0] == pytest.approx([0.98 / 0.99, 0.01 / 0.99, 0.0])
    assert replace(ensemble, min_weight=0.0).weights_and_scale(state, 0.0)[0] == pytest.approx([0.98, 0.015, 0.005])


def test_a_member_fades_out_without_a_step_and_a_scan_that_leaves_it_out_equals_a_block():
    ensemble, state = blend_of([1.0, 1.0], [1.0, 12.0])
    times = np.linspace(1, 60, 600)
    scans = [ensemble.forecast(state, scan_at(time)) for time in times.tolist()]
    assert [len(scans[at].member_values) for at in (0, -1)] == [2, 1]
    values = [one.value for one in scans]
    assert (values[0], values[-1]) == (1.5, 1.0)
    assert np.abs(np.diff(values)).max() < 0.02

    rows = np.tile([1.0, 0.0], (600, 1))
    block = ensemble.forecast(state, ScanFeatures(times, 0.0, np.zeros(600), rows, rows[:, :0]))
    assert block.value == pytest.approx(values)
    assert block.std == pytest.approx([one.std for one in scans])


def test_a_member_without_weight_comes_back_when_the_labs_favour_it():
    ensemble, state = blend_of([0.1, 2.0])
    assert ensemble.forecast(state, scan_at(1.0)).value == 1.0
    for time, x in enumerate(np.random.default_rng(0).normal(size=150).tolist(), start=1):
        state = take_lab(ensemble, state, scan_at(float(time), x), 2 * x).state
    assert ensemble.forecast(state, scan_at(151.0)).value == 2.0
