"""What `estimand check --browse` finds on an OPC UA server."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from asyncua import ua

from estimand.config.protocols.opcua import NodePart
from estimand.errors import InputError
from estimand.links.opcua.probes import NodeState, inspect
from estimand.links.opcua.references import references
from estimand.links.opcua.session import OpcUaSession, chunks, good_value
from estimand.links.opcua.values import MAX_LISTED_ELEMENTS, single_values
from estimand.links.types import Listing, Probe

MAX_NODES = 20_000
MAX_ROWS = 100_000
MAX_BROWSE_SECONDS = 30.0
HISTORY_SETTINGS = ua.NodeId.from_string(f"i={ua.ObjectIds.HasHistoricalConfiguration}")  # ten rows for each node
NODES_PER_STEP = 20  # the limits above are looked at between steps


async def browse(session: OpcUaSession, under: str | None) -> Listing:
    """A row for each single value in the variables at and below a node."""
    start = under or f"i={ua.ObjectIds.ObjectsFolder}"
    try:
        (found,) = await session.read([start], ua.AttributeIds.NodeClass)
    except ua.uaerrors.UaStringParsingError:
        raise InputError(f"'{start}' is not a node id; if it is a topic, add --connection NAME") from None
    if good_value(found) is None:
        raise InputError(session.explain(start, found.StatusCode or ua.StatusCode()))
    names, unlisted, complete = await _variables_below(session, start)
    if good_value(found) == ua.NodeClass.Variable:
        name = good_value(*await session.read([start], ua.AttributeIds.BrowseName))
        names[start] = name.Name if isinstance(name, ua.QualifiedName) else start
    states = await inspect(session, sorted(names, key=names.__getitem__))
    rows = list(islice((row for node, state in states.items() for row in _rows(names[node], node, state)), MAX_ROWS))
    return Listing(unlisted + rows, complete and len(rows) < MAX_ROWS)


async def _variables_below(session: OpcUaSession, start: str) -> tuple[dict[str, str], list[Probe], bool]:
    """Each variable's path, a row for each node that the server would not list, and whether the search finished."""
    deadline = time.monotonic() + MAX_BROWSE_SECONDS
    visited = {start, f"i={ua.ObjectIds.Server}"}
    level = [("", start)]
    variables: dict[str, str] = {}
    unlisted: list[Probe] = []
    while level:
        parents, level = level, []
        for step in chunks(parents, NODES_PER_STEP):
            node_ids = [session.node_id(node) or ua.NodeId() for _, node in step]
            results = await references(
                session, node_ids, ua.ObjectIds.HierarchicalReferences, ua.BrowseDirection.Forward, deadline
            )
            for (path, parent), result in zip(step, results, strict=True):
                if not result.StatusCode.is_good():
                    why = f"the server does not list all that is below it ({result.StatusCode.name})"
                    unlisted.append(Probe(path or "/", parent, note=why))
                for child in filter(_is_of_the_plant, result.References):
                    node, name = _node_name(session, child.NodeId), f"{path}{child.BrowseName.Name}"
                    if node in visited:
                        continue
                    if len(visited) >= MAX_NODES:
                        return variables, unlisted, False
                    visited.add(node)
                    level.append((f"{name}/", node))
                    if child.NodeClass == ua.NodeClass.Variable:
                        variables[node] = name
            if time.monotonic() > deadline:
                return variables, unlisted, False
    return variables, unlisted, True


def _is_of_the_plant(child: ua.ReferenceDescription) -> bool:
    if child.ReferenceTypeId == HISTORY_SETTINGS:
        return False
    return child.NodeId.NamespaceIndex != 0 and child.NodeClass in (ua.NodeClass.Object, ua.NodeClass.Variable)


def _rows(name: str, node: str, state: NodeState | str) -> Iterator[Probe]:
    if isinstance(state, str):
        yield Probe(name, node, note=state)
        return
    for place, value in list(single_values(state.value)) or [(NodePart(node), ValueError("it is an empty array"))]:
        part = place._replace(node=node)
        label = name + "".join(f"[{index}]" for index in part.indices) + (f".{part.member}" if part.member else "")
        if isinstance(value, ValueError):
            yield replace(state.row(label, part, None), note=str(value))
            continue
        index = part.indices[0] if len(part.indices) == 1 else list(part.indices)
        keys = (
            {"node": node}
            | ({"index": index} if part.indices else {})
            | ({"member": part.member} if part.member else {})
        )
        is_cut = f"[{MAX_LISTED_ELEMENTS - 1}]" in label
        note = f"only an array's first {MAX_LISTED_ELEMENTS} elements are listed" if is_cut else ""
        yield replace(state.row(label, part, value), keys=keys, note=note)


def _node_name(session: OpcUaSession, node_id: ua.NodeId) -> str:
    """As the config writes it: with the namespace's URI, which outlasts its index."""
    index = node_id.NamespaceIndex
    identifier = ua.NodeId(node_id.Identifier).to_string()
    if 0 < index < len(session.namespaces):
        return f"nsu={session.namespaces[index].replace(';', '%3B')};{identifier}"
    return f"ns={index};{identifier}" if index else identifier
