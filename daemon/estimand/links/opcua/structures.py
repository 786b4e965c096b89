"""Decodes a server's structures into dictionaries, by the definitions that the server gives.

A structure travels as bare bytes, under the id of its encoding. The members' names, types and order are in the
DataTypeDefinition attribute of its data type (Part 3), and Part 6 says how they are laid out.

asyncua can generate classes from these definitions. But it compiles the server's names as Python, and registers the
classes for the whole process, where two servers' ids collide and a changed type keeps its old layout. So the
definitions stay data here, and belong to one session. asyncua still decodes the built-in types.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import Primitives, struct_from_binary, unpack_uatype

from estimand.links.opcua.references import references
from estimand.links.opcua.session import OpcUaSession, chunks, good_value

MAX_NESTING_DEPTH = 32
MAX_DATA_TYPES = 5000
BUILT_IN_TYPES = {ua.NodeId.from_string(f"i={kind.value}"): kind for kind in ua.VariantType if kind.value} | {
    ua.NodeId.from_string(f"i={ua.ObjectIds.Number}"): ua.VariantType.Variant,
    ua.NodeId.from_string(f"i={ua.ObjectIds.Integer}"): ua.VariantType.Variant,
    ua.NodeId.from_string(f"i={ua.ObjectIds.UInteger}"): ua.VariantType.Variant,
    ua.NodeId.from_string(f"i={ua.ObjectIds.Enumeration}"): ua.VariantType.Int32,
}
STANDARD_STRUCTURES = {
    structure.data_type: structure  # type: ignore[attr-defined]
    for encoding, structure in ua.extension_objects_by_typeid.items()
    if encoding.NamespaceIndex == 0
}
UNIONS = {ua.StructureType.Union, ua.StructureType.UnionWithSubtypedValues}
WITH_SUBTYPES = {ua.StructureType.StructureWithSubtypedValues, ua.StructureType.UnionWithSubtypedValues}
OWN_NODE_ADVICE = "give the member's own node, if `estimand check --browse` lists one"
OUTDATED = ValueError("the server has changed the definition of a structure, which is being read again")
"""In place of a value that may have been sent by the old definition or by the new."""


def _may_hold_structures(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and _may_hold_structures(value[0])
    return isinstance(value, (ua.ExtensionObject, ua.Variant, ua.DataValue))


class Structures:
    """The data types that one session has met."""

    def __init__(self, session: OpcUaSession) -> None:
        self._session = session
        self._definitions: dict[ua.NodeId, ua.StructureDefinition] = {}
        self._supertypes: dict[ua.NodeId, ua.NodeId] = {}
        """Of the types that are no structures, such as an enumeration or a PLC's WORD."""
        self._abstract: set[ua.NodeId] = set()
        self._types_by_encoding: dict[ua.NodeId, ua.NodeId] = {}
        self._met_encodings: set[ua.NodeId] = set()
        """Those that `decode` has come across."""

    async def load(self, values: Sequence[tuple[str, object]]) -> None:
        """Read the definitions of these nodes' data types, and of any other type in the value given with each."""
        nodes = list({node for node, _ in values})
        declared = map(good_value, await self._session.read(nodes, ua.AttributeIds.DataType))
        await self._load_types(data_type for data_type in declared if isinstance(data_type, ua.NodeId))
        asked: set[ua.NodeId] = set()
        for _ in range(MAX_NESTING_DEPTH):
            self._decode_all(values)
            if not (encodings := self._met_encodings - self._types_by_encoding.keys() - asked):
                break
            asked |= encodings
            data_types = await self._parents(list(encodings), ua.ObjectIds.HasEncoding)
            await self._load_types(data_types.values())
            self._types_by_encoding |= {
                encoding: data_type for encoding, data_type in data_types.items() if data_type in self._definitions
            }

    async def decode_latest(self, values: Sequence[tuple[str, object]]) -> list[object]:
        """Decode what these nodes have just sent, and make sure that the definitions still hold.

        A PLC download can swap two members and leave the ids and the length as they were. Only the definition shows it.
        """
        decoded = self._decode_all(values)
        if not self._met_encodings:
            return decoded
        if await self._read_definitions(list(self._definitions)) != self._definitions:
            for known in self._definitions, self._supertypes, self._abstract, self._types_by_encoding:
                known.clear()
            return [OUTDATED if _may_hold_structures(value) else self.decode(value) for _, value in values]
        if self._met_encodings <= self._types_by_encoding.keys():
            return decoded
        await self.load([(node, value) for node, value in values if _may_hold_structures(value)])
        return self._decode_all(values)

    def _decode_all(self, values: Sequence[tuple[str, object]]) -> list[object]:
        self._met_encodings.clear()
        return [self.decode(value) for _, value in values]

    def decode(self, value: object, depth: int = 0) -> object:
        """The value with a dictionary for each structure in it, or a ValueError for one that cannot be decoded."""
        if depth > MAX_NESTING_DEPTH:
            return ValueError(f"it is nested more than {MAX_NESTING_DEPTH} deep")
        match value:
            case float() | int() | str() | None:
                return value
            case ua.ExtensionObject():
                return self._decode_body(value, depth)
            case ua.Variant():
                return self.decode(value.Value, depth + 1)
            case ua.DataValue():
                return self.decode(good_value(value), depth + 1)
            case ua.LocalizedText():
                return value.Text or ""
            case ua.StatusCode():
                return value.value
            case ua.NodeId() | ua.QualifiedName():
                return value.to_string()
            case [float() | int(), *_]:
                return value
            case list():
                return [self.decode(element, depth + 1) for element in value]
            case _ if dataclasses.is_dataclass(value):  # a standard structure, such as Range
                names = (field.name for field in dataclasses.fields(value))
                return {name: self.decode(getattr(value, name), depth + 1) for name in names}
        return value

    def _decode_body(self, value: ua.ExtensionObject, depth: int) -> object:
        if value.TypeId.is_null():
            return None
        self._met_encodings.add(value.TypeId)
        if (data_type := self._types_by_encoding.get(value.TypeId)) is None:
            return ValueError(f"the server does not give this structure's definition; {OWN_NODE_ADVICE}")
        body = Buffer(value.Body or b"")
        try:
            members = self._read_structure(data_type, body, depth)
            if not len(body):
                return members
        except (ua.UaError, ValueError, TypeError, IndexError):
            pass
        return ValueError(f"this structure does not fit the definition that the server gives; {OWN_NODE_ADVICE}")

    def _read_structure(self, data_type: ua.NodeId, body: Buffer, depth: int) -> dict[str, object]:
        """A member that is left out is None."""
        kind, fields = self._definitions[data_type].StructureType, self._fields(data_type)
        if depth > MAX_NESTING_DEPTH or not fields:  # so each member takes up bytes, and they bound the work
            raise ValueError
        present = fields
        if kind in UNIONS:
            switch = Primitives.UInt32.unpack(body)
            present = [fields[switch - 1]] if switch else []
        elif kind == ua.StructureType.StructureWithOptionalFields:
            mask = Primitives.UInt32.unpack(body)
            bits = (mask >> bit & 1 for bit in range(len(fields)))
            present = [field for field in fields if not field.IsOptional or next(bits)]
        members: dict[str, object] = dict.fromkeys(field.Name or "" for field in fields)
        for field in present:
            allows_subtypes = kind in WITH_SUBTYPES and bool(field.IsOptional)
            members[field.Name or ""] = self._read_member(field, allows_subtypes, body, depth + 1)
        return members

    def _fields(self, data_type: ua.NodeId) -> list[ua.StructureField]:
        """A definition should begin with the fields that it inherits, but some servers leave them out."""
        definition = self._definitions[data_type]
        fields = list(definition.Fields or ())
        for _ in range(MAX_NESTING_DEPTH):
            if definition.BaseDataType not in self._definitions:
                break
            definition = self._definitions[definition.BaseDataType]
            names = {field.Name for field in fields}
            fields = [field for field in definition.Fields or () if field.Name not in names] + fields
        return fields

    def _read_member(self, field: ua.StructureField, allows_subtypes: bool, body: Buffer, depth: int) -> object:
        if field.ValueRank < 0:
            return self._read_scalar(field.DataType, allows_subtypes, body, depth)
        # An array begins with its length, and a matrix with the array of its dimensions.
        length = Primitives.Int32.unpack(body)
        if length <= 0:
            return []
        if field.ValueRank > 1 and length > MAX_NESTING_DEPTH:
            raise ValueError
        dimensions = [Primitives.Int32.unpack(body) for _ in range(length)] if field.ValueRank > 1 else [length]
        if min(dimensions) <= 0:
            return []
        count = math.prod(dimensions)
        if count > len(body):
            raise ValueError
        elements = [self._read_scalar(field.DataType, allows_subtypes, body, depth) for _ in range(count)]
        for size in reversed(dimensions[1:]):
            elements = list(chunks(elements, size))
        return elements

    def _read_scalar(self, data_type: ua.NodeId, allows_subtypes: bool, body: Buffer, depth: int) -> object:
        for _ in range(MAX_NESTING_DEPTH):
            if data_type not in self._supertypes:
                break
            data_type = self._supertypes[data_type]
        if built_in := BUILT_IN_TYPES.get(data_type):
            return self.decode(unpack_uatype(built_in, body), depth)
        if allows_subtypes or data_type in self._abstract:  # the value says which type it is
            return self.decode(unpack_uatype(ua.VariantType.ExtensionObject, body), depth)
        if data_type in self._definitions:
            return self._read_structure(data_type, body, depth)
        if data_type in STANDARD_STRUCTURES:
            return self.decode(struct_from_binary(STANDARD_STRUCTURES[data_type], body), depth)
        raise ValueError

    async def _load_types(self, data_types: Iterable[ua.NodeId]) -> None:
        """These types, and all that they are made of."""
        wanted = set(data_types)
        seen = {ua.NodeId(), *BUILT_IN_TYPES, *STANDARD_STRUCTURES, *self._definitions, *self._supertypes}
        while (new := list(wanted - seen)) and len(seen) < MAX_DATA_TYPES:
            seen.update(new)
            definitions = await self._read_definitions(new)
            supertypes = await self._parents([each for each in new if each not in definitions], ua.ObjectIds.HasSubtype)
            are_abstract = map(good_value, await self._session.read_ids(new, ua.AttributeIds.IsAbstract))
            self._abstract.update(each for each, is_abstract in zip(new, are_abstract, strict=True) if is_abstract)
            self._definitions |= definitions
            self._supertypes |= supertypes
            wanted = set(supertypes.values())
            for data_type, definition in definitions.items():
                self._types_by_encoding[definition.DefaultEncodingId] = data_type
                wanted |= {definition.BaseDataType, *(field.DataType for field in definition.Fields or ())}

    async def _read_definitions(self, data_types: list[ua.NodeId]) -> dict[ua.NodeId, ua.StructureDefinition]:
        found = map(good_value, await self._session.read_ids(data_types, ua.AttributeIds.DataTypeDefinition))
        return {
            data_type: definition
            for data_type, definition in zip(data_types, found, strict=True)
            if isinstance(definition, ua.StructureDefinition)
        }

    async def _parents(self, nodes: list[ua.NodeId], reference_type: int) -> dict[ua.NodeId, ua.NodeId]:
        results = await references(self._session, nodes, reference_type, ua.BrowseDirection.Inverse)
        targets = {
            node: result.References[0].NodeId for node, result in zip(nodes, results, strict=True) if result.References
        }
        return {node: ua.NodeId(target.Identifier, target.NamespaceIndex) for node, target in targets.items()}
