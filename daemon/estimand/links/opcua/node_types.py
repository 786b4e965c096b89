"""The types of the nodes that are written, and the numbers that each can hold."""

import math

from asyncua import ua

from estimand.links.opcua.codes import Word
from estimand.links.opcua.session import OpcUaSession, good_value

NodeType = ua.VariantType
TYPE_RANGES: dict[NodeType, tuple[float, float]] = {
    NodeType.SByte: (-(2**7), 2**7 - 1),
    NodeType.Byte: (0, 2**8 - 1),
    NodeType.Int16: (-(2**15), 2**15 - 1),
    NodeType.UInt16: (0, 2**16 - 1),
    NodeType.Int32: (-(2**31), 2**31 - 1),
    NodeType.UInt32: (0, 2**32 - 1),
    NodeType.Int64: (-(2**63), 2**63 - 1),
    NodeType.UInt64: (0, 2**64 - 1),
    NodeType.Float: (-3.4028234e38, 3.4028234e38),
    NodeType.Double: (-1.7976931348623157e308, 1.7976931348623157e308),
}


def counter_modulus(node_type: NodeType) -> int | None:
    """Where a count wraps round; None if the type holds no count. Beyond these, floats no longer count by one."""
    special = {NodeType.Boolean: 2, NodeType.Float: 2**24, NodeType.Double: 2**53}
    return special.get(node_type) or (int(TYPE_RANGES[node_type][1]) + 1 if node_type in TYPE_RANGES else None)


def as_node_type(
    value: float | Word, node_type: NodeType, counter: bool = False, round_up: bool = False
) -> float | str:
    """Raises ValueError if the node cannot hold it. A counter wraps round instead."""
    if isinstance(value, Word):
        return value.text if node_type == NodeType.String else as_node_type(value.number, node_type)
    if counter and node_type == NodeType.Boolean:
        return value % 2 == 1
    if (span := TYPE_RANGES.get(node_type)) is None:
        raise ValueError(f"is of type {node_type.name}, not a number")
    low, high = span
    if counter:
        value %= counter_modulus(node_type) or 1
    if not (math.isfinite(value) and low <= value <= high):
        raise ValueError(f"is of type {node_type.name}, which cannot hold the value")
    return float(value) if isinstance(high, float) else math.ceil(value) if round_up else round(value)


async def node_types(session: OpcUaSession, nodes: list[str]) -> dict[str, NodeType | str]:
    """Each node's type, or why it has none."""
    types: dict[str, NodeType | str] = {}
    for node, data_type in zip(nodes, await session.read(nodes, ua.AttributeIds.DataType), strict=True):
        type_id = good_value(data_type)
        if not isinstance(type_id, ua.NodeId):
            types[node] = session.explain(node, data_type.StatusCode or ua.StatusCode())
        elif type_id.NamespaceIndex == 0 and type_id.Identifier in range(NodeType.Boolean, NodeType.ExtensionObject):
            types[node] = NodeType(int(str(type_id.Identifier)))
    # A derived or abstract type goes by what the node holds. No other value is read, for its device may be slow.
    others = [node for node in nodes if node not in types]
    for node, data in zip(others, await session.read(others), strict=True):
        types[node] = (data.Value and data.Value.VariantType) or NodeType.Double
    return types
