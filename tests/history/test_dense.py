"""A history that is far denser than its scans waits in a temporary file, and is thinned."""

import tempfile
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from estimand.config.root import Config
from estimand.errors import InputError
from estimand.history import spool
from estimand.history.reading import read_history, read_tags
from estimand.history.series import Series
from estimand.history.summary import summarise
from estimand.history.thinning import scan_intervals, thinned
from estimand.offline.from_history import HistoryScanner
from estimand.offline.tag_limits import limits_from_samples

START = 1_700_000_000
SECONDS = np.arange(12_000)


@pytest.fixture(autouse=True)
def everything_goes_to_disk(monkeypatch):
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 0)


def config_of(inputs, everies=("1min",), batch=None, **top):
    sensors = {f"s{every}": {"inputs": inputs, "lab": "LAB", "every": every, "batch": batch} for every in everies}
    return Config.model_validate({"timezone": "UTC", "sensors": sensors} | top)


def rows(seconds=SECONDS, **columns):
    return pd.DataFrame({"time": pd.to_datetime(START + seconds, unit="s")} | (columns or {"A": seconds / 8}))


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def assert_same_scans(config, part, whole):
    for name, settings in config.sensors.items():
        limits = limits_from_samples(whole, settings.tags, settings.batch)
        ours, theirs = (HistoryScanner(name, config, one, limits).running_scans().table for one in (part, whole))
        assert len(theirs) > 50
        np.testing.assert_equal(vars(ours), vars(theirs))


def assert_thinned_alike(paths, config):
    part = read_history(paths, config)
    whole = read_tags(paths, config.zone, config.files, tags=config.process_tags, text_tags=config.text_tags).history
    assert all(len(part[tag]) < len(whole[tag]) / 10 for tag in scan_intervals(config))
    assert summarise(part) == summarise(whole)
    assert_same_scans(config, part, whole)


@pytest.mark.parametrize("seed", range(10))
def test_the_scans_of_a_thinned_history_are_those_of_the_whole(seed):
    random, config = np.random.default_rng(seed), config_of(["A", "B"], ("45s", "1min"))
    # The outages are about as long as the silence at which scans pause.
    outages = zip(random.uniform(2000, 58_000, 6), random.uniform(450, 750, 6), strict=True)
    seconds = np.arange(60_000.0)
    for start, length in outages:
        seconds = seconds[(seconds < start) | (seconds > start + length)]
    whole = {}
    for tag, jitter in ("A", 0), ("B", 0.9):
        values = np.where(random.random(len(seconds)) < 0.02, np.nan, random.normal(size=len(seconds)))
        whole[tag] = Series((START + seconds + jitter * random.random(len(seconds))).round(3), values)
    part = {tag: thinned(series, scan_intervals(config)[tag]) for tag, series in whole.items()}
    assert all(len(series) < 5000 for series in part.values())
    assert_same_scans(config, part, whole)


@pytest.mark.parametrize("rests", [0, 3, 12, 30, 100])
def test_a_fit_learns_the_same_time_for_which_a_sample_holds(rests):
    steps = np.ones(40_000)
    steps[np.linspace(100, 39_000, rests, dtype=int)] = 400
    whole, tag = Series(START + steps.cumsum(), steps), config_of(["A"]).tag("A")
    ours, theirs = (limits_from_samples({"A": one}, ["A"])["A"] for one in (thinned(whole, [60]), whole))
    assert ours.stale_limit(tag, 60) == theirs.stale_limit(tag, 60)


def test_files_may_overlap_and_run_either_way(save):
    assert_thinned_alike(save(csv(rows(SECONDS[:8000])), csv(rows(SECONDS[:5000:-1]))), config_of(["A"]))


def test_values_that_clash_are_refused_though_no_scan_sees_them(save):
    with pytest.raises(InputError, match=r"2\.csv, line 2: 'A' is 9.0 at .*, but 1.25 in .*1\.csv, line 12;"):
        read_history(save(csv(rows()), csv(rows(SECONDS[10:11], A=9))), config_of(["A"]))


def test_the_last_row_still_decides_the_dates_and_the_decimal_mark(save):
    text = csv(rows(SECONDS - 5 * 86400, A="1,234"), sep=";", date_format="%m/%d/%Y %H:%M:%S")
    with pytest.raises(InputError, match="no date in the file tells"):
        read_history(save(text), config_of(["A"]))
    series = read_history(save(text + "11/13/2023 00:00:00;1,234,567\n"), config_of(["A"]))["A"]
    assert (series.times[0], set(series.values)) == (START - 5 * 86400, {1234, 1234567})


def test_the_order_of_rows_still_places_a_repeated_hour(save):
    times = pd.date_range("2023-10-28 21:00Z", periods=40_000, freq="s")
    text = csv(pd.DataFrame({"time": times.tz_convert("Europe/Berlin").tz_localize(None), "A": range(len(times))}))
    series = read_history(save(text), config_of(["A"], timezone="Europe/Berlin"))["A"]
    assert len(series) < 2000
    assert (series.times - times[0].timestamp() == series.values).all()


def test_a_long_table_keeps_its_sample_points_units_and_qualities(save):
    quality, unit = np.where(SECONDS % 70, "Good", "Bad"), np.where(SECONDS < 11_000, "mg/L", "ug/L")
    tanks = [rows(Tank=tank, tag="A", value=SECONDS + len(tank), unit=unit, quality=quality) for tank in ("X", "YY")]
    assert_thinned_alike(save(csv(pd.concat(tanks).sort_values("time"))), config_of(["X/A", "YY/A"]))


def test_batch_tags_keep_every_sample(save):
    paths = save(csv(rows(A=SECONDS / 8, LOT=1 + (SECONDS + 900) // 2017, AGE=(SECONDS + 900) % 2017)))
    config = config_of(["A"], batch={"id": "LOT", "age": "AGE", "age_unit": "1s"})
    assert_thinned_alike(paths, config)
    assert [len(read_history(paths, config)[tag]) for tag in ("LOT", "AGE")] == [len(SECONDS)] * 2


def test_the_summary_ends_where_the_history_is_cut(save):
    history = read_history(save(csv(rows())), config_of(["A"]), until=START + 11_007.5)
    summary = summarise(history)["A"]
    assert (summary.samples, summary.step, summary.last) == (11_008, 1, START + 11_007)
    assert history["A"].times[-1] == summary.last


def test_memory_stays_far_below_that_of_the_samples():
    tags, seconds = [f"T{number}" for number in range(60)], np.arange(24_000)
    frame = rows(seconds, **dict.fromkeys(tags, seconds / 8))
    tracemalloc.start()
    try:
        read_history([frame], config_of(tags))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * len(tags) * len(seconds)


def test_only_a_dense_history_needs_a_temporary_folder(save, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    paths = save(csv(rows()))
    assert len(read_history(paths, config_of(["A"], ["5s"]))["A"]) == len(SECONDS)
    with pytest.raises(InputError, match=r"cannot write a temporary file .* TMPDIR"):
        read_history(paths, config_of(["A"]))
