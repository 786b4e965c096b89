"""The lab count in a node changes only with a result, whichever daemon wrote it before."""

from contextlib import asynccontextmanager

import pytest

from estimand.engine.lab_tally import LabTally
from estimand.links.opcua import link as opcua_link
from estimand.service.roles import Roles
from tests.support.links import estimate, link_to, running, until
from tests.support.opcua import OpcUaServer, node

NODES = {"PV": ("Double", 0), "Q": ("Int16", 0), "LABS": ("Int16", 0)}
OUTPUTS = [{"node": node("PV"), "status_node": node("Q")}, {"node": node("LABS"), "field": "lab_count"}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with OpcUaServer(tmp_path_factory.mktemp("opcua"), NODES) as one:
        yield one


@pytest.fixture
def start(server, tmp_path, monkeypatch):
    """Runs a new link on the same state folder, as a restart or a reload does. The node holds 40 at first."""
    monkeypatch.setattr(opcua_link, "MAINTENANCE_SECONDS", 0.02)
    server.set("LABS", 40)

    @asynccontextmanager
    async def run(saw_rival=False):
        link = link_to(tmp_path, {"url": server.url, "security": "none"}, {}, outputs=OUTPUTS)
        roles = Roles(lambda *_: None, dry_run=False)
        roles.set_links([link])
        if saw_rival:
            link.destination.on_rival()

        async def shown_for(count):
            await until(lambda: roles.tick() or link.is_writing)
            link.write(estimate(1.0), LabTally(count))
            await link.drain()
            return server.get("LABS")

        async with running(link):
            yield shown_for

    return run


def kept(folder):
    return "".join(path.read_text() for path in folder.rglob("lab-counts/*.json"))


@pytest.mark.parametrize("own", [3, 70])
async def test_the_count_goes_on_after_a_takeover_and_a_restart(start, tmp_path, own):
    async with start(saw_rival=True) as shown_for:
        assert [await shown_for(own), await shown_for(own + 1)] == [40, 41]
        await until(lambda: str(40 - own) in kept(tmp_path))
    async with start() as shown_for:
        assert await shown_for(own + 1) == 41
    async with start() as shown_for:  # a result that came meanwhile must show
        assert await shown_for(own + 2) == 42


async def test_a_standby_that_later_starts_alone_goes_on_from_the_node(start, tmp_path):
    async with start(saw_rival=True):
        await until(lambda: kept(tmp_path))
    async with start() as shown_for:
        assert [await shown_for(70), await shown_for(71)] == [40, 41]


async def test_a_daemon_that_has_missed_results_does_not_set_the_count_back(start):
    async with start() as shown_for:
        assert [await shown_for(35), await shown_for(36)] == [40, 41]


async def test_a_result_that_a_lone_daemon_had_not_written_yet_shows_after_its_restart(start):
    async with start() as shown_for:
        assert await shown_for(41) == 41


async def test_a_damaged_file_stops_no_output(start, tmp_path):
    async with start(saw_rival=True):
        await until(lambda: kept(tmp_path))
    next(tmp_path.rglob("lab-counts/*.json")).write_text("{")
    async with start() as shown_for:
        assert await shown_for(70) == 40
