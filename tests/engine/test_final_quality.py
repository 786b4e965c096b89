"""A final quality whose lab also reports in-process assays."""

import numpy as np
import pytest

from estimand.engine.correction_state import Verdict
from tests.support.analysers import replayed
from tests.support.batches import FINAL, fermenter, final_fit
from tests.support.units import MINUTE, START, Unit, fit

CYCLE, FIRST_LATER = 64, 21


def at_age(age):
    """That scan of each later batch."""
    return np.arange(FIRST_LATER, 30) * CYCLE + 4 + age


def is_final(lab):
    return round((lab.sampled - START) / MINUTE) % CYCLE == CYCLE - 1


def rms(table, unit, age):
    return float(np.sqrt(np.mean((table.value - unit.truth)[at_age(age)] ** 2)))


def test_assays_are_predictors_and_only_the_last_result_is_final():
    unit, fitted = fermenter(), final_fit()
    assert all(map(is_final, fitted.data.labs))
    table, reasons, outcomes = replayed(unit, FINAL, fitted.model)
    verdicts = {one.lab: one.verdict for one in outcomes if one.lab.sampled > unit.split}
    assert verdicts == {lab: Verdict.USED if is_final(lab) else Verdict.IN_PROCESS for lab in verdicts}
    assert rms(table, unit, 40) < 0.5 < 1.5 < rms(table, unit, 2)
    width = table.upper - table.lower
    assert width[at_age(40)].mean() < width[at_age(2)].mean() / 3
    assert np.mean(((table.lower < unit.truth) & (unit.truth < table.upper))[at_age(40)]) > 0.7
    assert np.mean(reasons[at_age(40)] == "ok") > 0.7


def test_a_model_that_never_saw_assays_does_not_take_them_for_final_results():
    unit = fermenter()
    finals = Unit(unit.history, list(filter(is_final, unit.labs)), unit.truth)
    model = fit(finals, FINAL).model
    with_assays, without = (replayed(one, FINAL, model)[0] for one in (unit, finals))
    np.testing.assert_allclose(with_assays.value[at_age(30)], without.value[at_age(30)], atol=1e-9)


def test_final_results_that_are_drawn_early_in_the_next_batch_go_to_the_one_before():
    unit = fermenter()
    late = [lab._replace(sampled=lab.sampled + 8 * MINUTE, reported=lab.sampled + 9 * MINUTE) for lab in unit.labs]
    labs = [moved for moved, lab in zip(late, unit.labs, strict=True) if is_final(lab)]
    data = fit(Unit(unit.history, labs, unit.truth), FINAL).data
    assert not data.assays
    np.testing.assert_allclose(data.values, unit.truth[::CYCLE][: len(data.labs)], atol=0.5)


def test_a_typo_in_an_assay_is_held_and_its_revision_is_as_if_it_had_never_been():
    unit, model = fermenter(), final_fit().model
    sound, row = replayed(unit, FINAL, model)[0], at_age(35)[4]
    (lab,) = [one for one in unit.labs if one.sampled == unit.times[row]]
    others = [one for one in unit.labs if one is not lab]
    labs = [*others, lab._replace(value=lab.value * 10), lab._replace(reported=lab.reported + 3 * MINUTE)]
    table, reasons, _ = replayed(unit, FINAL, model, labs)
    assert reasons[row + 3] == "lab_disagrees"
    assert abs(table.value[row + 3] - unit.truth[row]) < 1.5
    np.testing.assert_allclose(table.value[row + 5 :], sound.value[row + 5 :], atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_reports_does_not_matter_in_the_end(seed):
    unit, model, random = fermenter(), final_fit().model, np.random.default_rng(seed)
    known = [lab for lab in unit.labs if lab.sampled < unit.times[26 * CYCLE]]
    late = [lab._replace(reported=lab.reported + MINUTE * random.integers(150)) for lab in known]
    in_order, shuffled = (replayed(unit, FINAL, model, labs)[0] for labs in (known, late))
    np.testing.assert_allclose(shuffled.value[-CYCLE:], in_order.value[-CYCLE:], atol=1e-9)
