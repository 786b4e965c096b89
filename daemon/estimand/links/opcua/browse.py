"""What `estimand check` sees of an OPC UA server."""

import time

from asyncua import ua

from estimand.errors import InputError
from estimand.links.opcua.labs import sample_time
from estimand.links.opcua.outputs import QUALITY, as_node_type, node_types
from estimand.links.opcua.session import OpcUaSession, chunks, good_value, unix_time
from estimand.links.opcua.spec import OpcUaSpec
from estimand.links.types import Listing, Probe
from estimand.links.values import as_batch_id, as_number

MAX_NODES = 20_000
MAX_BROWSE_SECONDS = 30.0
READ, WRITE = 1, 2
ACCESS = {0: "none", READ: "read", WRITE: "write", READ | WRITE: "read, write"}
WRITTEN_ROLES = {"output", "status", "heartbeat"}


async def probe(session: OpcUaSession, spec: OpcUaSpec) -> list[Probe]:
    uses = [(source.tag, source.address.node, "text" if source.is_text else "number") for source in spec.inputs]
    for source in spec.labs:
        uses.append((source.tag, source.address.node, "lab"))
        if source.address.sampled_node:
            uses.append((f"{source.tag} sampled", source.address.sampled_node, "time"))
    uses.sort()
    for sensor, outputs in spec.outputs.items():
        for output in outputs:
            nodes = {"output": output.node, "status": output.status_node, "heartbeat": output.heartbeat_node}
            uses += [(f"{sensor} {role}", node, role) for role, node in nodes.items() if node]
    return await _inspect(session, uses, spec)


async def _inspect(session: OpcUaSession, uses: list[tuple[str, str, str]], spec: OpcUaSpec | None) -> list[Probe]:
    """`uses` has a name, a node and a role for each row."""
    nodes = [node for _, node, _ in uses]
    types = await node_types(session, nodes)
    values = await session.read(nodes)
    levels = await session.read(nodes, ua.AttributeIds.UserAccessLevel)
    rows = []
    for (name, node, role), data, level in zip(uses, values, map(good_value, levels), strict=True):
        node_type = types[node]
        if isinstance(node_type, str):
            rows.append(Probe(name, node, problem=node_type))
            continue
        access = level & (READ | WRITE) if isinstance(level, int) else READ | WRITE
        if role in WRITTEN_ROLES:
            problem = _write_problem(role, node_type, data, access)
        else:
            problem = _read_problem(role, data, access, spec) if spec else ""
        value = good_value(data)
        shown = value if value is None or isinstance(value, (float, int)) else str(value)
        rows.append(Probe(name, node, node_type.name, shown, unix_time(data.SourceTimestamp), ACCESS[access], problem))
    return rows


def _write_problem(role: str, node_type: ua.VariantType, data: ua.DataValue, access: int) -> str:
    if not access & WRITE:
        return "this login may not write to it"
    if isinstance(good_value(data), list):
        return "it is an array, not a number"
    try:
        as_node_type(max(QUALITY.values()) if role == "status" else 0, node_type, counter=role == "heartbeat")
    except ValueError as error:
        return f"it {error}"
    return ""


def _read_problem(role: str, data: ua.DataValue, access: int, spec: OpcUaSpec) -> str:
    value = good_value(data)
    if not access & READ:
        return "this login may not read it"
    if role in ("lab", "time") and value in (None, ""):
        return ""  # no result yet
    if data.StatusCode is not None and not data.StatusCode.is_good():
        return f"its status is {data.StatusCode.name}"
    if role == "time":
        try:
            sample_time(value, spec)
        except ValueError as error:
            return str(error)
    elif (as_batch_id if role == "text" else as_number)(value) is None:
        return f"it holds no {'batch id' if role == 'text' else 'number'}"
    return ""


async def browse(session: OpcUaSession, under: str | None) -> Listing:
    """The variables below a node, breadth first."""
    start = under or f"i={ua.ObjectIds.ObjectsFolder}"
    try:
        (found,) = await session.read([start], ua.AttributeIds.NodeClass)
    except ua.uaerrors.UaStringParsingError:
        raise InputError(f"'{start}' is not a node id; if it is a topic, add --connection NAME") from None
    if good_value(found) is None:
        raise InputError(session.explain(start, found.StatusCode or ua.StatusCode()))
    deadline = time.monotonic() + MAX_BROWSE_SECONDS
    visited = {start, f"i={ua.ObjectIds.Server}"}
    level, variables, complete = [("", start)], [], True
    while level and complete:
        parents, level = level, []
        for chunk in chunks(parents, 20):
            complete = len(visited) < MAX_NODES and time.monotonic() < deadline
            if not complete:
                break
            children_by_parent = await _children(session, [node for _, node in chunk], deadline)
            for (path, _), children in zip(chunk, children_by_parent, strict=True):
                for child in children:
                    node = _node_name(session, child.NodeId)
                    name = f"{path}{child.BrowseName.Name}"
                    if node in visited or child.NodeId.NamespaceIndex == 0:
                        continue
                    if len(visited) >= MAX_NODES:
                        complete = False
                        break
                    visited.add(node)
                    level.append((f"{name}/", node))
                    if child.NodeClass == ua.NodeClass.Variable:
                        variables.append((name, node, ""))
    return Listing(await _inspect(session, sorted(variables), None), complete)


async def _children(session: OpcUaSession, nodes: list[str], deadline: float) -> list[list[ua.ReferenceDescription]]:
    wanted = [
        ua.BrowseDescription(
            NodeId=session.node_id(node) or ua.NodeId(),
            BrowseDirection=ua.BrowseDirection.Forward,
            ReferenceTypeId=ua.NodeId.from_string(f"i={ua.ObjectIds.HierarchicalReferences}"),
            IncludeSubtypes=True,
            NodeClassMask=ua.NodeClass.Object | ua.NodeClass.Variable,
            ResultMask=ua.BrowseResultMask.All,
        )
        for node in nodes
    ]
    children_by_parent = []
    for result in await session.services.browse(ua.BrowseParameters(NodesToBrowse=wanted)):
        children = list(result.References or ())
        while result.ContinuationPoint and len(children) < MAX_NODES and time.monotonic() < deadline:
            (result,) = await session.services.browse_next(ua.BrowseNextParameters(False, [result.ContinuationPoint]))
            children += result.References or ()
        children_by_parent.append(children)
    return children_by_parent


def _node_name(session: OpcUaSession, node_id: ua.NodeId) -> str:
    """As the config writes it: with the namespace's URI, which outlasts its index."""
    index = node_id.NamespaceIndex
    identifier = ua.NodeId(node_id.Identifier).to_string()
    if 0 < index < len(session.namespaces):
        return f"nsu={session.namespaces[index].replace(';', '%3B')};{identifier}"
    return f"ns={index};{identifier}" if index else identifier
