"""A renewal that meets a fault fails, but only after the other sensors have had their turn."""

import shutil

import pytest

from estimand.api.renewal import renew
from estimand.errors import InputError
from tests.benchmarks.renewal import INPUTS
from tests.service.test_renewal import ALONE, RENEWED, copy, won  # noqa: F401


def test_a_lost_model_fails_the_renewal_after_the_others(copy):  # noqa: F811
    shutil.rmtree(copy.state / "models" / ALONE / copy.first)
    seen = []
    with copy.running(), pytest.raises(InputError, match="cannot read this model"):
        seen.extend(renewal.sensor for renewal in renew(copy.file, sensors=[ALONE, RENEWED]))
    assert seen == [RENEWED]


def test_a_fit_that_fails_on_the_config_fails_the_renewal_after_the_others(copy):  # noqa: F811
    copy.make_it_lose()
    copy.configure(base=f"log(-1 - abs({INPUTS[0]}))")
    seen = []
    with copy.running(), pytest.raises(InputError, match=f"{RENEWED}: the formula .* has a result in only 0%"):
        seen.extend(renewal.sensor for renewal in renew(copy.file, sensors=[RENEWED, ALONE]))
    assert seen == [ALONE]
