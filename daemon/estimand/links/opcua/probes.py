"""What `estimand check` sees of the nodes that the config names."""

from dataclasses import replace
from typing import NamedTuple

from asyncua import ua

from estimand.config.files import Files
from estimand.config.protocols.opcua import NodePart
from estimand.links.opcua.codes import WRITE_FAILED, Word
from estimand.links.opcua.labs import sample_time
from estimand.links.opcua.node_types import as_node_type, node_types
from estimand.links.opcua.sensor_writer import GOOD, NO_DEVIATION, NUMBERS
from estimand.links.opcua.session import OpcUaSession, good_value, unix_time
from estimand.links.opcua.spec import OpcUaSpec
from estimand.links.opcua.structures import Structures
from estimand.links.opcua.subscriptions import Changes, Subscriptions
from estimand.links.opcua.values import select
from estimand.links.types import Probe
from estimand.links.values import as_batch_id, as_number, as_result

READ, WRITE = 1, 2
ACCESS = {0: "none", READ: "read", WRITE: "write", READ | WRITE: "read, write"}
COUNTERS = ("heartbeat", "lab_count")
WRITTEN_ROLES: dict[str, float | Word] = {
    **dict.fromkeys(("output", *NUMBERS, *COUNTERS), 0),
    **dict.fromkeys(("reason", "lab_verdict"), WRITE_FAILED),
    "status": GOOD,
    "deviation": NO_DEVIATION,
}
"""Each with something that its node must be able to hold."""


class Use(NamedTuple):
    """What the config does with a node."""

    name: str
    part: NodePart
    role: str
    files: Files = Files()


class NodeState(NamedTuple):
    """What a variable is, and what it holds now."""

    type: ua.VariantType
    data: ua.DataValue
    value: object
    """Decoded."""
    access: int

    def row(self, name: str, part: NodePart, value: object, problem: str = "") -> Probe:
        type_name = "Structure" if self.type == ua.VariantType.ExtensionObject else self.type.name
        shown = value if value is None or isinstance(value, (float, int)) else str(value)
        stamp = unix_time(self.data.SourceTimestamp)
        return Probe(name, str(part), type_name, shown, stamp, ACCESS[self.access], problem)


async def inspect(session: OpcUaSession, nodes: list[str]) -> dict[str, NodeState | str]:
    """Each node's state, or why it has none."""
    types = await node_types(session, nodes)
    held = await session.read(nodes)
    values = await Structures(session).decode_latest(list(zip(nodes, map(good_value, held), strict=True)))
    levels = map(good_value, await session.read(nodes, ua.AttributeIds.UserAccessLevel))
    states: dict[str, NodeState | str] = {}
    for node, data, value, level in zip(nodes, held, values, levels, strict=True):
        access = level & (READ | WRITE) if isinstance(level, int) else READ | WRITE
        node_type = types[node]
        states[node] = node_type if isinstance(node_type, str) else NodeState(node_type, data, value, access)
    return states


async def probe(session: OpcUaSession, spec: OpcUaSpec) -> list[Probe]:
    read = [
        Use(source.tag, source.address.parts[0], "text" if source.is_text else "number", source.files)
        for source in spec.inputs
    ]
    for source in spec.labs:
        value, *sampled = source.address.parts
        read.append(Use(source.tag, value, "lab", source.files))
        read += [Use(f"{source.tag} sampled", part, "time", source.files) for part in sampled]
    uses = sorted(read, key=lambda use: use.name)
    for sensor, outputs in spec.outputs.items():
        for output in outputs:
            own_role = "output" if output.field == "value" else output.field
            nodes = {own_role: output.node, "status": output.status_node, "heartbeat": output.heartbeat_node}
            uses += [Use(f"{sensor} {role}", NodePart(node), role) for role, node in nodes.items() if node]
    states = await inspect(session, list(dict.fromkeys(use.part.node for use in uses)))
    refusals = await _try_monitoring(session, spec, sorted({use.part.node for use in read}))
    rows = []
    for use in uses:
        state = states[use.part.node]
        row = Probe(use.name, str(use.part), problem=state) if isinstance(state, str) else _judge(use, state, spec)
        rows.append(replace(row, problem=row.problem or refusals.get(use.part.node, "")))
    return rows


async def _try_monitoring(session: OpcUaSession, spec: OpcUaSpec, nodes: list[str]) -> dict[str, str]:
    """A node that can be read may yet find no room in a subscription. Returns why, for each that is refused."""

    async def ignore(_: Changes) -> None:
        """The values are read instead."""

    subscriptions = Subscriptions(session, spec.connection.publish_interval, ignore)
    refusals = await subscriptions.monitor(dict(enumerate(nodes)), every_write=False)
    return {nodes[handle]: session.explain(nodes[handle], status) for handle, status in refusals.items()}


def _judge(use: Use, state: NodeState, spec: OpcUaSpec) -> Probe:
    if use.role in WRITTEN_ROLES:
        row = state.row(use.name, use.part, state.value, _write_problem(use.role, state))
        return replace(row, note=_heartbeat_note(state)) if use.role == "heartbeat" else row
    try:
        value = select(state.value, use.part)
    except ValueError as error:
        return state.row(use.name, use.part, None, str(error))
    return state.row(use.name, use.part, value, _read_problem(use, value, state, spec))


def _heartbeat_note(state: NodeState) -> str:
    if not state.access & READ:
        return "this login may not read it, so it cannot show another daemon that writes these outputs"
    if state.type == ua.VariantType.Boolean:
        return "for a standby, an integer is better: two daemons that both toggle a Boolean may take long to notice"
    return ""


def _write_problem(role: str, state: NodeState) -> str:
    if not state.access & WRITE:
        return "this login may not write to it"
    if isinstance(state.value, list):
        return "it is an array, not a number"
    try:
        as_node_type(WRITTEN_ROLES[role], state.type, counter=role in COUNTERS)
    except ValueError as error:
        return f"it {error}"
    return ""


def _read_problem(use: Use, value: object, state: NodeState, spec: OpcUaSpec) -> str:
    role, files, status = use.role, use.files, state.data.StatusCode
    if not state.access & READ:
        return "this login may not read it"
    if role in ("lab", "time") and value in (None, ""):
        return ""  # no result yet
    if status is not None and not status.is_good():
        return f"its status is {status.name}"
    if role == "time":
        try:
            sample_time(value, spec, files.date_order)
        except ValueError as error:
            return str(error)
        return ""
    if role == "text":
        return "it holds no batch id" if as_batch_id(value) is None else ""
    number = as_result(value, files.below_limit, files.decimal) if role == "lab" else as_number(value, files.decimal)
    return "it holds no number" if number is None else ""
