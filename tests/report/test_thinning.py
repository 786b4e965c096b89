import numpy as np
import pytest

from estimand.report.thinning import COLUMNS, Curve, periods, thinned

YEAR = 60.0 * np.arange(525_600)


def curve(times, value):
    return Curve(times, value, value - 1, value + 1)


def test_a_year_of_scans_keeps_its_peaks_and_its_widest_interval():
    whole = curve(YEAR, np.random.default_rng(0).normal(size=len(YEAR)))
    whole.value[[1234, 400_001]] = 50, -40
    whole.upper[77_777] = 90
    thin = thinned(whole, 60)
    assert len(thin.times) <= 2 * COLUMNS
    assert (np.diff(thin.times) >= 0).all()
    assert (thin.times[thin.value.argmax()], thin.value.max()) == (YEAR[1234], 50)
    assert (thin.times[thin.value.argmin()], thin.value.min()) == (YEAR[400_001], -40)
    assert (thin.lower.min(), thin.upper.max()) == (whole.lower.min(), 90)


@pytest.mark.parametrize("scans", [100, 100_000])
@pytest.mark.parametrize("lost", ["bad", "missing"])
def test_no_line_crosses_an_outage(scans, lost):
    times = YEAR[:scans]
    out = (times > 0.4 * times[-1]) & (times < 0.6 * times[-1])
    whole = curve(times, np.where(out, np.nan, 1.0)) if lost == "bad" else curve(times[~out], np.ones((~out).sum()))
    thin = thinned(whole, 60)
    drawn = np.isfinite(thin.value[1:] + thin.value[:-1])
    assert np.diff(thin.times)[drawn].max() < 0.02 * times[-1]


def test_a_short_gap_breaks_the_line_but_countless_gaps_add_no_points():
    assert np.isnan(thinned(curve(YEAR, np.where(YEAR == 6000, np.nan, 1.0)), 60).value).sum() == 1
    assert len(thinned(curve(YEAR, np.where(YEAR % 180, 1.0, np.nan)), 60).times) == 2 * COLUMNS


def test_no_estimate_at_all_thins_to_nothing():
    assert not len(thinned(curve(YEAR, np.full(len(YEAR), np.nan)), 60).times)


def test_one_bad_scan_in_a_year_shows_and_a_flickering_status_stays_small():
    assert periods(YEAR, YEAR == 6000, 60).tolist() == [[6000, 6060]]
    assert periods(YEAR, YEAR % 120 == 0, 60).tolist() == [[0, YEAR[-1]]]
