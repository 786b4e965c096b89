"""HistoryRead against two servers, which page in different ways."""

import time

import numpy as np
import pytest

from estimand.history.series import Series
from estimand.links.history import NoHistoryError, in_windows
from estimand.links.opcua.lab_history import Write, dated_results
from estimand.store.lab_sources import LabMemory, LabMessage
from tests.support.links import Recorder, link_to, running, until
from tests.support.opcua import KINDS, OpcUaServer, node

PAST = 1_700_000_000
NOW = round(time.time())
DENSE = [(PAST + second, second / 4) for second in range(2500)]
STORED = {
    "DENSE": DENSE,
    "SPARSE": [(PAST - 40 * 86400, 1.0), (PAST + 100, 2.0), (PAST + 30 * 86400, 3.0)],
    "FAULTY": [(PAST, 1.0), (PAST + 1, 2.0, "BadSensorFailure"), (PAST + 2, 3.0, "Uncertain"), (PAST + 3, 4.0)],
    "EMPTY": [],
    "BATCH": [(PAST, "B1"), (PAST + 5, ""), (PAST + 9, "B2")],
    "LAB": [(NOW - 9000 + 2000 * k, 10.0 + k) for k in range(4)],
    "LAB_ARRAY": [(PAST + 600 * k, [float(k), result]) for k, result in enumerate([5.0, 5.0, 6.0, 6.0, 6.0, 7.0, 7.0])],
    "DRAWN": [(NOW - 8990 + 2000 * k, NOW - 9600 + 2000 * k) for k in range(4)],
}
TAGS = {tag: {"node": node(tag)} for tag in [*STORED, "PLAIN", "ABSENT"] if tag != "DRAWN"}
TAGS["LAB"]["sampled_node"] = node("DRAWN")
TAGS["LAB_ARRAY"]["index"] = 1


@pytest.fixture(scope="module", params=KINDS)
def server(request, tmp_path_factory):
    nodes = dict.fromkeys([*STORED, "PLAIN"], ("Double", 13.0))
    nodes |= {"BATCH": ("String", ""), "DRAWN": ("DateTime", STORED["DRAWN"][-1][1])}
    nodes["LAB_ARRAY"] = ("Double[]", [6.0, 7.0])
    with OpcUaServer(tmp_path_factory.mktemp("history"), nodes, kind=request.param) as server:
        for name, samples in STORED.items():
            server.keep_history(name, page=70)
            server.store(name, samples)
        yield server


@pytest.fixture
def link(server, tmp_path):
    return link_to(tmp_path, {"url": server.url, "security": "none"}, TAGS)


async def read(link, tag, start, end, page_size=1000):
    async with link.read_history(page_size) as reader:
        parts = [series async for series in reader.samples(tag, start, end)]
    pairs = [pair for part in parts for pair in zip(part.times.tolist(), part.values.tolist(), strict=True)]
    return [(stamp, None if value != value else value) for stamp, value in pairs]


@pytest.mark.parametrize("page_size", [7, 70, 100, 2500, 10_000])
async def test_every_value_comes_once_whatever_the_page_size(link, page_size):
    assert await read(link, "DENSE", PAST + 10, PAST + 2400, page_size) == DENSE[10:2401]


async def test_the_value_in_force_at_the_start_comes_first(link):
    assert await read(link, "SPARSE", PAST, PAST + 60 * 86400) == [(PAST, 1), (PAST + 100, 2), (PAST + 30 * 86400, 3)]
    assert await read(link, "SPARSE", PAST + 200, PAST + 300) == [(PAST + 200, 2)]


async def test_an_empty_range_gives_nothing(link):
    assert await read(link, "EMPTY", PAST, PAST + 86400) == []
    assert await read(link, "DENSE", PAST - 86400, PAST - 1) == []


async def test_a_value_that_is_not_good_is_a_bad_sample(link):
    assert await read(link, "FAULTY", PAST, PAST + 9) == [(PAST, 1), (PAST + 1, None), (PAST + 2, None), (PAST + 3, 4)]


async def test_browsing_leaves_out_the_settings_of_a_nodes_history(link):
    names = [row.name for row in (await link.browse(0, None)).rows]
    assert names
    assert not [name for name in names if "HA Configuration" in name]


async def test_a_batch_id_is_text(link):
    assert await read(link, "BATCH", PAST, PAST + 9) == STORED["BATCH"]


@pytest.mark.parametrize("tag", ["PLAIN", "ABSENT"])
async def test_a_node_without_history_is_named(link, tag):
    with pytest.raises(NoHistoryError, match=f"s={tag}"):
        await read(link, tag, PAST, PAST + 9)


async def test_the_link_knows_which_tags_have_history(link):
    async with running(link):
        assert link.tags_with_history == TAGS.keys() - {"PLAIN", "ABSENT"}


async def test_results_that_were_overwritten_in_an_outage_come_from_the_history(link, monkeypatch):
    results = [LabMessage("LAB", 10.0 + k, NOW - 9600 + 2000 * k) for k in range(4)]

    async def memory(_):
        return LabMemory({"LAB": results[0]}, heard_until=NOW - 9003)

    monkeypatch.setattr(Recorder, "lab_memory", memory)
    async with running(link) as recorder:
        await until(lambda: len(recorder.labs) == 3)
    assert sorted(lab._replace(reported=None) for lab in recorder.labs) == results[1:]


@pytest.mark.parametrize("start", [PAST - 100, PAST + 100], ids=["before the history begins", "within it"])
async def test_a_result_in_an_array_counts_once_however_often_its_neighbours_change(link, start):
    async with link.read_history(1000) as reader:
        results = await reader.lab_results("LAB_ARRAY", start, NOW)
    assert [(result.value, result.reported) for result in results] == [(6, PAST + 1200), (7, PAST + 3000)]


@pytest.mark.parametrize(
    ("values", "sample_times", "expected"),
    [
        ([(0, 1.0), (3600, 2.0)], [(5, -100), (3605, 3500)], [(1.0, -100), (2.0, 3500)]),
        ([(5, 1.0), (3605, 2.0)], [(0, -100), (3600, 3500)], [(1.0, -100), (2.0, 3500)]),
        ([(0, 1.0)], [(0, -100), (3600, 3500)], [(1.0, -100), (1.0, 3500)]),
        ([(0, 91.0), (1500, 19.0)], [(0, -100)], [(19.0, -100)]),
        ([(0, 1.0), (60, 0.0), (3600, 2.0), (5000, 0.0)], [(0, -100), (3600, 3500)], [(1.0, -100), (2.0, 3500)]),
        ([(0, 1.0), (60, 1.0), (120, 1.0)], [(0, -100), (60, -100), (120, -100)], [(1.0, -100)]),
    ],
    ids=["value first", "time first", "equal results", "revised", "cleared", "stored again and again"],
)
def test_values_pair_with_their_sample_times(values, sample_times, expected):
    results = dated_results("LAB", [Write(*one) for one in values], [Write(*one) for one in sample_times])
    assert [(result.value, result.sampled) for result in results] == expected


@pytest.mark.parametrize("seed", range(5))
async def test_windows_are_in_order_and_hold_at_most_a_page_of_each_tag(seed):
    rng = np.random.default_rng(seed)
    past = {
        tag: np.sort(rng.choice(5000, count, replace=False)) for tag, count in zip("ABC", (900, 30, 0), strict=True)
    }

    async def pages(times):
        for start in range(0, len(times), 50):
            yield Series(times[start : start + 50], -times[start : start + 50])

    seen, start = {tag: [] for tag in past}, -1
    async for end, window in in_windows({tag: pages(times) for tag, times in past.items()}):
        for tag, series in window.items():
            assert len(series) <= 50
            assert ((start < series.times) & (series.times <= end)).all()
            seen[tag] += (-series.values).tolist()
        start = end
    assert seen == {tag: times.tolist() for tag, times in past.items()}
