import numpy as np
import pytest

from estimand.offline.scorecard import Scorecard
from estimand.report.summary import of_scores


def card_of(*labs):
    lab = np.array(labs, dtype=float)
    return Scorecard(np.arange(len(lab)), lab, lab + 1, lab, lab + 2, lab + 3, lab + 2)


def test_relative_errors_leave_out_zeros_and_gaps():
    assert card_of(10, -4, 0, 1).relative_errors(np.array([11, -2, 5, np.nan])) == pytest.approx((0.3, 0.5))
    assert np.isnan(card_of(0, 0).relative_errors(np.ones(2))).all()


def test_one_lab_is_not_plural():
    assert "on 1 lab," in " ".join(of_scores(card_of(5)))


@pytest.mark.parametrize("labs", [[5], [0.1, 0.1, 0.1], [0, 0]])
def test_labs_that_do_not_vary_have_no_r2(labs):
    assert np.isnan(card_of(*labs).r2)
    sentence = of_scores(card_of(*labs))[2]
    assert sentence.startswith("The 90% interval held 100% of the labs")
    assert "nan" not in sentence


def test_r2_is_the_share_of_the_variance_that_is_explained():
    assert of_scores(card_of(8, 12))[2].startswith("R² 0.7500; the 90% interval")
