"""The outputs beside the value, on real servers."""

import asyncio
import re
from pathlib import Path

import pytest

from estimand.engine.correction_state import Verdict
from estimand.engine.lab_tally import LabTally
from estimand.engine.types import Estimate, Reason, Status
from estimand.links.opcua.codes import NO_VERDICT, REASON_NUMBERS, VERDICT_NUMBERS, WRITE_FAILED
from tests.links.test_opcua import add, link_for
from tests.support.links import estimate, running
from tests.support.opcua import KINDS, OpcUaServer, node

TYPES = dict.fromkeys(["value", "lower", "upper", "uncorrected", "correction"], "Double")
TYPES |= {"reason": "SByte", "lab_count": "Byte", "lab_verdict": "Int16"}
BLANK = {"String": "", "Boolean": False}
SENSOR = estimate(1.0).sensor


@pytest.fixture(scope="module", params=KINDS)
def server(request, tmp_path_factory):
    """It takes only three nodes in a request, so an estimate never arrives in one piece."""
    with OpcUaServer(tmp_path_factory.mktemp("opcua"), {}, kind=request.param, limit=3) as server:
        yield server


class Outputs:
    def __init__(self, server, folder, **kinds):
        self.server = server
        kinds = TYPES | kinds
        self.names = {field: add(server, kind, BLANK.get(kind, 0)) for field, kind in kinds.items()}
        # In reverse, so that the order of the config cannot be what puts the value first.
        config = [{"node": node(name), "field": field} for field, name in reversed(self.names.items())]
        self.names["status"] = add(server, "Int16", 0)
        config[-1]["status_node"] = node(self.names["status"])
        self.link = link_for(folder, server, {}, outputs=config)

    async def send(self, value, reason=Reason.OK, used=0, verdict=None, deviation=None):
        numbers = (value, value - 1, value + 2) if value else ()
        uncorrected = value and value - 0.5
        sent = Estimate(0.0, SENSOR, reason, *numbers, uncorrected=uncorrected, deviation=deviation)
        self.link.write(sent, LabTally(used, verdict))
        await self.link.drain()

    def shown(self, *fields):
        return [self.server.get(self.names[field]) for field in fields or self.names]

    def history(self):
        """Each state that a reader could have seen."""
        fields, now = {name: field for field, name in self.names.items()}, dict.fromkeys(self.names, 0)
        for name, value in self.server.writes():
            if name in fields:
                now[fields[name]] = value
                yield dict(now)


async def test_each_field_reaches_its_node_in_a_safe_order(server, tmp_path):
    outputs = Outputs(server, tmp_path)
    async with running(outputs.link):
        await outputs.send(10)
        assert outputs.shown() == [10, 9, 12, 9.5, 0.5, 1, 0, 0, 192]
        await outputs.send(20, used=1, verdict=Verdict.USED)
        await outputs.send(30, Reason.LAB_DISAGREES, 1, Verdict.HELD)
        assert outputs.shown() == [30, 29, 32, 29.5, 0.5, 23, 1, 2, 64]
        await outputs.send(None, Reason.NOT_RUNNING, 2, Verdict.USED)
        assert outputs.shown() == [30, 29, 32, 29.5, 0.5, 105, 1, 1, 0]
        await outputs.send(40, used=2, verdict=Verdict.USED)
        await outputs.send(40, used=258, verdict=Verdict.USED)
        assert outputs.shown() == [40, 39, 42, 39.5, 0.5, 1, 2, 1, 192]
    states = list(outputs.history())
    for state in states:
        levels = [state["value"], state["lower"] + 1, state["upper"] - 2, state["uncorrected"] + 0.5]
        assert state["lab_count"] == 0 or min(levels) >= 20 * state["lab_count"]
        if state["status"] == 192:
            assert 30 not in levels
            assert state["reason"] == 1
            assert state["value"] < 40 or state["lab_count"] == 2


async def test_a_server_that_is_one_scan_late_still_gets_each_value_with_its_status(server, tmp_path):
    value, status = add(server, "Double", 0), add(server, "Int16", 0)
    link = link_for(tmp_path, server, {}, outputs=[{"node": node(value), "status_node": node(status)}])
    async with running(link):
        await link.drain()
        for number in (1.0, 3.0):
            link.write(estimate(number))
            await asyncio.sleep(0)  # the first is on its way, and cannot have been answered
            link.write(estimate(number + 1))
            await link.drain()
    writes = [written for name, written in server.writes() if name in (value, status)]
    assert writes[writes.index(1) :] == [1, 192, 2, 192, 3, 192, 4, 192]


@pytest.mark.parametrize(("kind", "usual", "alarm"), [("Float", 0.25, 1.25), ("Int16", 1, 2)])
async def test_no_old_alarm_or_all_clear_stands_in_the_deviation_node(server, tmp_path, kind, usual, alarm):
    outputs = Outputs(server, tmp_path, deviation=kind)
    steps = [(10, 0.25, usual), (10, None, -1), (10, 1.25, alarm), (None, None, -1), (10, 0.25, usual)]
    async with running(outputs.link):
        for value, deviation, shown in steps:
            await outputs.send(value, Reason.OK if value else Reason.NO_BATCH, deviation=deviation)
            assert outputs.shown("deviation", "status") == [shown, 192 if value else 0]


async def test_check_refuses_a_deviation_node_that_cannot_say_none(server, tmp_path):
    rows = await Outputs(server, tmp_path, deviation="UInt16").link.probe(0)
    assert [row.name for row in rows if row.problem] == [f"{SENSOR} deviation"]


async def test_a_string_node_gets_the_word(server, tmp_path):
    outputs = Outputs(server, tmp_path, reason="String", lab_verdict="String")
    async with running(outputs.link):
        await outputs.send(10, Reason.WARMING_UP)
        assert outputs.shown("reason", "lab_verdict", "status") == ["warming_up", "none", 64]
        await outputs.send(10, verdict=Verdict.TOO_LATE)
        assert outputs.shown("reason", "lab_verdict", "status") == ["ok", "too_late", 192]


@pytest.mark.parametrize("field", ["value", "upper", "reason", "lab_count"])
async def test_a_node_that_fails_makes_the_status_bad_until_it_is_current(server, tmp_path, field):
    outputs = Outputs(server, tmp_path)
    async with running(outputs.link):
        await outputs.send(10)
        server.remove(outputs.names[field])
        await outputs.send(20, used=1)
        assert outputs.shown("status") == [0]
        assert field == "reason" or outputs.shown("reason") == [WRITE_FAILED.number]
        assert field != "value" or outputs.shown("lab_count") == [0]
        assert outputs.names[field] in outputs.link.health.refused[SENSOR]
        server.add(outputs.names[field], TYPES[field], 0)
        await outputs.send(30, used=1)
        assert outputs.shown() == [30, 29, 32, 29.5, 0.5, 1, 1, 0, 192]
        assert not outputs.link.health.refused


async def test_check_probes_each_node_for_what_it_will_get(server, tmp_path):
    outputs = Outputs(server, tmp_path, reason="String", lower="String", lab_count="Boolean", lab_verdict="Boolean")
    problems = {row.name.removeprefix(f"{SENSOR} "): row.problem for row in await outputs.link.probe(0)}
    assert set(problems) == {*TYPES, "output", "status"} - {"value"}
    assert {name: problem for name, problem in problems.items() if problem} == {
        "lower": "it is of type String, not a number",
        "lab_verdict": "it is of type Boolean, not a number",
    }


def test_each_word_has_a_number_of_its_own_in_the_range_of_its_status():
    ranges = {Status.GOOD: [1], Status.UNCERTAIN: range(10, 100), Status.BAD: range(100, WRITE_FAILED.number)}
    assert all(REASON_NUMBERS[reason] in ranges[reason.status] for reason in Reason)
    assert len(set(REASON_NUMBERS.values())) == len(Reason)
    assert len({VERDICT_NUMBERS[verdict] for verdict in Verdict} - {0}) == len(Verdict)


def test_the_numbers_are_the_documented_ones():
    page = (Path(__file__).parents[2] / "docs" / "control.md").read_text()
    documented = {word: int(number) for number, word in re.findall(r"(\d+) `(\w+)`", page.partition("## Codes")[2])}
    assert documented == REASON_NUMBERS | VERDICT_NUMBERS | dict([WRITE_FAILED, NO_VERDICT])
