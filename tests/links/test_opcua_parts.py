"""Elements of arrays and members of structures."""

import struct
from types import SimpleNamespace

import pytest
from asyncua import ua

from estimand.config.protocols.opcua import NodePart
from estimand.links.opcua import labs
from estimand.links.opcua.structures import Structures
from estimand.links.opcua.values import select, single_values
from tests.support.links import link_to, running, until
from tests.support.opcua import KINDS, OpcUaServer, node

NOON = 1_700_000_000
LOOP = {"Name": "LocalizedText", "Auto": "Boolean", "Pv": "Float", "Note": "String?", "Sp": "Double?"}
OVEN = {"Lot": "String", "Cycle": "Duration", "Main": "Loop", "Zones": "Loop[]", "Trend": "Int16[]", "Either": "Either"}


def loop(pv, **more):
    return {"Name": "TIC", "Auto": True, "Pv": pv} | more


def oven(pv):
    zones = [loop(1), loop(pv, Sp=8)]
    return {"Lot": "K7", "Cycle": 250, "Main": loop(3, Note="x"), "Zones": zones, "Trend": [4, 5], "Either": {"B": 6}}


@pytest.fixture(scope="module", params=KINDS)
def server(request, tmp_path_factory):
    with OpcUaServer(tmp_path_factory.mktemp("parts"), {}, kind=request.param, limit=3) as server:
        server.define("Loop", LOOP, "StructureWithOptionalFields")
        server.define("Either", {"A": "String", "B": "Int32"}, "Union")
        server.define("Oven", OVEN)
        server.add("Oven", "Oven", oven(2))
        server.add("Loops", "Loop[]", [loop(10), loop(11)])
        server.add("Trays", "Double[]", [20, 21, 22])
        server.add("Grid", "Int32[]", [[30, 31, 32], [33, 34, 35]])
        server.add("Lot", "LocalizedText", "K25-031")
        yield server


def link_for(folder, server, tags):
    connection = {"url": server.url, "security": "none", "publish_interval": "50ms"}
    return link_to(folder, connection, {tag: keys | {"node": node(keys["node"])} for tag, keys in tags.items()})


async def test_the_daemon_and_check_read_each_kind_of_part(server, tmp_path):
    cases = {
        "ELEMENT": ({"node": "Trays", "index": 0}, 20),
        "CELL": ({"node": "Grid", "index": [1, 0]}, 33),
        "ALIAS": ({"node": "Oven", "member": "Cycle"}, 250),
        "NESTED": ({"node": "Oven", "member": "Main.Pv"}, 3),
        "BRACKETS": ({"node": "Oven", "member": "Zones[1].Pv"}, 2),
        "OPTIONAL": ({"node": "Oven", "member": "Zones.1.Sp"}, 8),
        "LEFT_OUT": ({"node": "Oven", "member": "Main.Sp"}, None),
        "UNION": ({"node": "Oven", "member": "Either.B"}, 6),
        "INNER": ({"node": "Oven", "member": "Trend", "index": 1}, 5),
        "OUTER": ({"node": "Loops", "member": "Pv", "index": 1}, 11),
        "BATCH": ({"node": "Lot"}, "K25-031"),
    }
    link = link_for(tmp_path, server, {tag: keys for tag, (keys, _) in cases.items()})
    right = {tag: value for tag, (_, value) in cases.items()}
    async with running(link) as seen:
        await until(lambda: len(seen.samples) >= len(cases))
        assert {sample.tag: sample.value for sample in seen.samples} == right
        server.set("Oven", oven(2.5))
        await seen.sees("BRACKETS", 2.5)
        server.set("Oven", oven(2), status="BadSensorFailure")
        await seen.sees("BRACKETS", None)
        server.set("Oven", oven(2))
        await seen.sees("BRACKETS", 2)
    assert (link.health.missing, link.health.connects) == ({}, 1)
    rows = await link.probe(0)
    assert {row.name: row.value for row in rows} == right
    assert [row.name for row in rows if row.problem] == ["LEFT_OUT"]


async def test_keys_that_do_not_fit_say_what_to_write(server, tmp_path):
    cases = [
        ({"node": "Trays"}, "it is an array; add `index: N`, with N from 0 to 2"),
        ({"node": "Trays", "index": 3}, "it has no element 3; write a position from 0 to 2"),
        ({"node": "Grid", "index": 1}, "as in `index: [1, 0]`"),
        (
            {"node": "Oven"},
            "it is a structure of Lot, Cycle, Main, Zones, Trend, Either; write one, as in `member: Lot`",
        ),
        ({"node": "Oven", "member": "Main"}, "as in `member: Main.Name`"),
        ({"node": "Oven", "member": "Main.PV"}, "'Main' has no member 'PV'; did you mean 'Pv'?"),
        ({"node": "Lot", "index": 0}, "it is no array; remove `index`"),
        ({"node": "Lot", "member": "Text"}, "it is no structure; remove `member`"),
    ]
    link = link_for(tmp_path, server, {f"T{number}": keys for number, (keys, _) in enumerate(cases)})
    async with running(link) as seen:
        await until(lambda: len(link.health.missing) == len(cases))
    assert {sample.value for sample in seen.samples} == {None}
    for row, (_, advice) in zip(await link.probe(0), cases, strict=True):
        assert row.problem.endswith(advice)
        assert link.health.missing[row.name].endswith(advice)


async def test_an_element_is_missing_only_while_the_array_is_too_short(server, tmp_path):
    server.add("Growing", "Double[]", [1])
    async with running(link := link_for(tmp_path, server, {"A": {"node": "Growing", "index": 1}})) as seen:
        await until(lambda: link.health.missing)
        server.set("Growing", [1, 2])
        await seen.sees("A", 2)
    assert not link.health.missing


async def test_the_keys_of_each_browsed_row_read_its_value(server, tmp_path):
    rows = (await link_for(tmp_path, server, {}).browse(0, None)).rows
    listed = {row.name: row.value for row in rows}
    assert {"Oven.Zones[1].Pv": 2, "Loops[1].Pv": 11, "Grid[1][2]": 35, "Lot": "K25-031"}.items() <= listed.items()
    tags = {f"T{number:03}": dict(row.keys) for number, row in enumerate(rows)}
    probed = await link_to(tmp_path, {"url": server.url, "security": "none"}, tags).probe(0)
    assert [row.value for row in probed] == [row.value for row in rows]


async def test_labs_share_a_node_without_repeating_each_other(server, tmp_path, monkeypatch):
    monkeypatch.setattr(labs, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(labs, "MIN_REWRITE_SECONDS", 0)
    server.define("Assay", {"Value": "String", "Drawn": "Double"})
    server.add("Assay", "Assay", {"Value": "<0.2", "Drawn": NOON})
    server.add("Results", "Double[]", [1, 2])
    tags = {f"LAB{index}": {"node": "Results", "index": index} for index in (0, 1)}
    tags["LAB"] = {"node": "Assay", "member": "Value", "sampled_member": "Drawn"}
    async with running(link := link_for(tmp_path, server, tags)) as seen:
        await until(lambda: seen.labs)
        server.set("Results", [1, 3])
        await until(lambda: seen.labs[1:])
        server.set("Assay", {"Value": "0,45", "Drawn": NOON + 60})
        await until(lambda: seen.labs[2:])
    assert [lab[:3] for lab in seen.labs] == [("LAB", 0.1, NOON), ("LAB1", 3, None), ("LAB", 0.45, NOON + 60)]
    assert not any(row.problem for row in await link.probe(0))


@pytest.mark.parametrize("server", ["asyncua"], indirect=True)
async def test_a_changed_definition_gives_no_wrong_value(server, tmp_path):
    server.define("Pair", {"A": "Double", "B": "Double"})
    server.add("Pair", "Pair", {"A": 1, "B": -1})
    tags = {"A": {"node": "Pair", "member": "A"}, "OTHER": {"node": "Trays", "index": 0}}
    async with running(link := link_for(tmp_path, server, tags)) as seen:
        await seen.sees("A", 1)
        server.define("Pair", {"B": "Double", "A": "Double"})
        server.set("Pair", {"A": 2, "B": -2})
        await seen.sees("A", 2)
    assert (seen.values("A"), seen.values("OTHER"), link.health.missing) == ([1, None, 2], [20], {})


class Catalogue:
    """Stands for a session with a server that has one node, of the first of these types."""

    def __init__(self, *definitions):
        self.definitions = {ua.NodeId(number, 2): each for number, each in enumerate(definitions, 1)}

    async def read(self, nodes, _attribute):
        return [ua.DataValue(ua.Variant(ua.NodeId(1, 2))) for _ in nodes]

    async def read_ids(self, node_ids, attribute):
        is_wanted = attribute == ua.AttributeIds.DataTypeDefinition
        return [ua.DataValue(ua.Variant(self.definitions.get(each) if is_wanted else None)) for each in node_ids]

    async def in_chunks(self, _limit, nodes, _service):
        return [SimpleNamespace(References=[], StatusCode=ua.StatusCode()) for _ in nodes]


async def decoded(body, *definitions):
    value = ua.ExtensionObject(ua.NodeId(100, 2), body)
    return (await Structures(Catalogue(*definitions)).decode_latest([("n", value)]))[0]


def definition(members, rank=-1, encoding=100, **more):
    fields = [ua.StructureField(Name=name, DataType=ua.NodeId(*kind), ValueRank=rank) for name, kind in members.items()]
    return ua.StructureDefinition(DefaultEncodingId=ua.NodeId(encoding, 2), Fields=fields, **more)


BYTE, RANGE, ITSELF = (3, 0), (ua.ObjectIds.Range, 0), (1, 2)


async def test_two_servers_may_use_the_same_ids_and_any_names():
    names = ["a.b", 'x"; import os', "class", "v[0]"]
    for order in names, names[::-1]:
        value = await decoded(bytes([1, 2, 3, 4]), definition(dict.fromkeys(order, BYTE)))
        assert [select(value, NodePart("n", member=name)) for name in order] == [1, 2, 3, 4]
        assert [select(value, part) for part, _ in single_values(value)] == [1, 2, 3, 4]


async def test_matrices_standard_structures_and_inherited_members():
    matrix = struct.pack("<3i6B", 2, 2, 3, *range(6))
    assert await decoded(matrix, definition({"M": BYTE}, rank=2)) == {"M": [[0, 1, 2], [3, 4, 5]]}
    assert await decoded(struct.pack("<2d", 1, 2), definition({"R": RANGE})) == {"R": {"Low": 1, "High": 2}}
    for own in {"B": BYTE}, {"A": BYTE, "B": BYTE}:
        derived, base = definition(own, BaseDataType=ua.NodeId(2, 2)), definition({"A": BYTE}, encoding=101)
        assert await decoded(bytes([1, 2]), derived, base) == {"A": 1, "B": 2}


@pytest.mark.parametrize(
    ("body", "definitions", "why"),
    [
        pytest.param(b"\1", [], "does not give", id="no definition"),
        pytest.param(b"", [definition({"A": BYTE})], "does not fit", id="too short"),
        pytest.param(b"\1\2", [definition({"A": BYTE})], "does not fit", id="too long"),
        pytest.param(b"\1", [definition({"A": ITSELF})], "does not fit", id="endless"),
        pytest.param(b"\xff\xff\xff\x7f", [definition({"A": BYTE}, rank=1)], "does not fit", id="huge array"),
    ],
)
async def test_a_structure_that_cannot_be_decoded_gives_no_value(body, definitions, why):
    with pytest.raises(ValueError, match=why):
        select(await decoded(body, *definitions), NodePart("n", member="A"))
