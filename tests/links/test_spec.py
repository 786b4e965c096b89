import re
from pkgutil import resolve_name

import pytest

from estimand.config.loading import load_config
from estimand.config.protocols.registry import PROTOCOLS
from estimand.errors import InputError
from estimand.links.link import WritingLink
from estimand.links.spec import link_spec
from tests.support.links import write_config

BROKER, DCS = {"url": "mqtt://127.0.0.1"}, {"url": "opc.tcp://127.0.0.1", "security": "none"}
TAGS = {"A": {"topic": "a"}, "LAB": {"topic": "lab"}}
METRIC = {"topic": "spBv1.0/g/NDATA/n", "metric": "m"}


def test_a_link_is_rebuilt_only_for_what_concerns_it(tmp_path):
    def spec(connection=BROKER, tags=TAGS, **more):
        return link_spec(load_config(write_config(tmp_path, connection, tags, **more)), "c")

    assert spec() == spec(tags=TAGS | {"A": {"topic": "a", "range": [0, 1]}}, metrics={"listen": "127.0.0.1:1"})
    assert spec() != spec(tags=TAGS | {"A": {"topic": "a", "field": "x"}})
    assert spec() != spec(BROKER | {"client_id": "x"})
    assert spec() != spec(outputs=[{"topic": "out"}])
    assert spec() != spec(timezone="Europe/Berlin")


@pytest.mark.parametrize(
    ("connection", "tags", "output", "message"),
    [
        (DCS, {"A": {"node": "FIC101.PV"}}, None, "write a node id"),
        (DCS, {"LAB": {"node": "i=1", "sampled_node": "i=1"}}, None, "in different places"),
        (DCS, {"A": {"node": "i=1", "index": -1}}, None, "a position counted from 0"),
        (DCS, {"A": {"node": "i=1"}}, {"node": "i=2", "status_node": None}, "add 'status_node'"),
        (
            DCS,
            {"A": {"node": "i=1"}},
            {"node": "i=2", "status_node": "none", "heartbeat_node": "i=1"},
            "'i=1' already belongs to the tag 'A'",
        ),
        (
            DCS,
            {"LAB": {"node": "i=1", "sampled_node": "i=2"}},
            {"node": "i=2", "status_node": "none"},
            "'i=2' already belongs to the tag 'LAB'",
        ),
        (BROKER | {"status_topic": "a"}, TAGS, None, "'a' already belongs to the tag 'A'"),
        (BROKER, {"A": {"topic": "plant/#"}}, None, "without '+' or '#'"),
        (BROKER, {"A": {"topic": METRIC["topic"]}}, None, "add 'metric'"),
        (BROKER, {"A": METRIC | {"topic": "spBv1.0/g/DDATA/n"}}, None, "a metric's topic is"),
        (BROKER, {"LAB": METRIC}, None, "needs a plain topic"),
        (BROKER, {}, {"topic": "spBv1.0/STATE/scada"}, "reserved"),
        (
            BROKER,
            {},
            {"topic": "out", "status_node": "i=1"},
            "which takes no 'status_node'; remove it",
        ),
        (BROKER, {}, {"node": "i=1"}, "outputs: 'c' is mqtt://127.0.0.1, so give 'topic', not 'node'"),
        (BROKER, {}, {"topc": "out"}, "outputs.topc: unknown key; did you mean 'topic'?"),
        (DCS, {"A": {"topic": "a"}}, None, "tags.A: 'c' is opc.tcp://127.0.0.1, so give 'node', not 'topic'"),
        (DCS, {"A": {}}, None, "tags.A: 'c' is opc.tcp://127.0.0.1, so give 'node'"),
        (DCS, {"A": {"connection": None, "node": "i=1"}}, None, "tags.A: add 'connection'"),
        (DCS | {"rebirth": "yes"}, {}, None, "connections.c.rebirth: this applies only to mqtts:// and mqtt://"),
        (BROKER | {"ca_file": "ca.pem"}, {}, None, "connections.c.ca_file: this applies only to mqtts://"),
    ],
)
def test_a_wrong_address_is_explained(tmp_path, connection, tags, output, message):
    wired = TAGS if "mqtt" in connection["url"] else {"A": {"node": "i=8"}, "LAB": {"node": "i=9"}}
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(write_config(tmp_path, connection, wired | tags, outputs=[output] if output else []), live=True)


def test_keys_of_another_protocol_that_have_no_effect_are_allowed(tmp_path):
    plain = load_config(write_config(tmp_path, DCS, {"A": {"node": "i=1"}}))
    tags = {"A": {"node": "i=1", "topic": None, "field": "x"}}
    assert load_config(write_config(tmp_path, DCS | {"rebirth": "no"}, tags)) == plain


def test_a_dump_has_each_protocols_keys_where_the_file_has_them(tmp_path):
    config = load_config(write_config(tmp_path, BROKER | {"client_id": "x"}, TAGS, outputs=[{"topic": "out"}]))
    dump = config.model_dump(exclude_defaults=True)
    assert dump["connections"]["c"] == BROKER | {"client_id": "x"}
    assert dump["tags"]["A"] == {"connection": "c", "topic": "a"}
    assert dump["sensors"]["s"]["outputs"] == ({"connection": "c", "topic": "out"},)


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.connection.label)
def test_a_protocol_has_outputs_exactly_if_its_link_writes(protocol):
    assert issubclass(resolve_name(protocol.link), WritingLink) == (protocol.output is not None)
