"""What `estimand check` sees of an OPC UA server."""

import time

from asyncua import ua

from estimand.errors import InputError
from estimand.links.opcua.labs import sample_time
from estimand.links.opcua.outputs import QUALITY, as_kind, node_kinds
from estimand.links.opcua.session import Session, chunks, content, seconds
from estimand.links.opcua.spec import OpcUaSpec
from estimand.links.types import Listing, Probe
from estimand.links.values import as_batch_id, as_number

MAX_NODES = 20_000
MAX_BROWSE = 30.0
READ, WRITE = 1, 2
ACCESS = {0: "none", READ: "read", WRITE: "write", READ | WRITE: "read, write"}
WRITTEN = {"output", "status", "heartbeat"}


async def probe(session: Session, spec: OpcUaSpec) -> list[Probe]:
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


async def _inspect(session: Session, uses: list[tuple[str, str, str]], spec: OpcUaSpec | None) -> list[Probe]:
    """`uses` has a name, a node and a role for each row."""
    nodes = [node for _, node, _ in uses]
    kinds, values = await node_kinds(session, nodes), await session.read(nodes)
    levels = await session.read(nodes, ua.AttributeIds.UserAccessLevel)
    rows = []
    for (name, node, role), data, level in zip(uses, values, map(content, levels), strict=True):
        kind = kinds[node]
        if isinstance(kind, str):
            rows.append(Probe(name, node, problem=kind))
            continue
        access = level & (READ | WRITE) if isinstance(level, int) else READ | WRITE
        if role in WRITTEN:
            problem = _write_problem(role, kind, data, access)
        else:
            problem = _read_problem(role, data, access, spec) if spec else ""
        value = content(data)
        shown = value if value is None or isinstance(value, (float, int)) else str(value)
        rows.append(Probe(name, node, kind.name, shown, seconds(data.SourceTimestamp), ACCESS[access], problem))
    return rows


def _write_problem(role: str, kind: ua.VariantType, data: ua.DataValue, access: int) -> str:
    if not access & WRITE:
        return "this login may not write to it"
    if isinstance(content(data), list):
        return "it is an array, not a number"
    try:
        as_kind(max(QUALITY.values()) if role == "status" else 0, kind, counter=role == "heartbeat")
    except ValueError as error:
        return f"it {error}"
    return ""


def _read_problem(role: str, data: ua.DataValue, access: int, spec: OpcUaSpec) -> str:
    value = content(data)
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


async def browse(session: Session, under: str | None) -> Listing:
    """The variables below a node, breadth first."""
    start = under or f"i={ua.ObjectIds.ObjectsFolder}"
    try:
        (found,) = await session.read([start], ua.AttributeIds.NodeClass)
    except ua.uaerrors.UaStringParsingError:
        raise InputError(f"'{start}' is not a node id; if it is a topic, add --connection NAME") from None
    if content(found) is None:
        raise InputError(session.why(start, found.StatusCode or ua.StatusCode()))
    deadline = time.monotonic() + MAX_BROWSE
    seen = {start, f"i={ua.ObjectIds.Server}"}
    level, variables, complete = [("", start)], [], True
    while level and complete:
        parents, level = level, []
        for chunk in chunks(parents, 20):
            complete = len(seen) < MAX_NODES and time.monotonic() < deadline
            if not complete:
                break
            families = await _children(session, [node for _, node in chunk], deadline)
            for (path, _), children in zip(chunk, families, strict=True):
                for child in children:
                    node, name = _spell(session, child.NodeId), f"{path}{child.BrowseName.Name}"
                    if node in seen or child.NodeId.NamespaceIndex == 0:
                        continue
                    if len(seen) >= MAX_NODES:
                        complete = False
                        break
                    seen.add(node)
                    level.append((f"{name}/", node))
                    if child.NodeClass == ua.NodeClass.Variable:
                        variables.append((name, node, ""))
    return Listing(await _inspect(session, sorted(variables), None), complete)


async def _children(session: Session, nodes: list[str], deadline: float) -> list[list[ua.ReferenceDescription]]:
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
    families = []
    for result in await session.services.browse(ua.BrowseParameters(NodesToBrowse=wanted)):
        children = list(result.References or ())
        while result.ContinuationPoint and len(children) < MAX_NODES and time.monotonic() < deadline:
            (result,) = await session.services.browse_next(ua.BrowseNextParameters(False, [result.ContinuationPoint]))
            children += result.References or ()
        families.append(children)
    return families


def _spell(session: Session, node_id: ua.NodeId) -> str:
    """With the namespace's name, which outlasts its index."""
    index = node_id.NamespaceIndex
    identifier = ua.NodeId(node_id.Identifier).to_string()
    if 0 < index < len(session.namespaces):
        return f"nsu={session.namespaces[index].replace(';', '%3B')};{identifier}"
    return f"ns={index};{identifier}" if index else identifier
