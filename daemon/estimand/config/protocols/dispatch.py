"""Reads each connection, tag and output into the class of its protocol.

A connection's keys name its protocol, and a tag or an output has the protocol of its connection. Each entry is read
twice. The first reading, by a section with the keys of all protocols, finds misspelt keys and wrong values even where
the protocol is not known; editors get the schema of that section. The second is by the protocol's own class.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, create_model

from estimand.config.connections import Connection, Output, Tag
from estimand.config.fields import ConfigError, Section
from estimand.config.protocols.registry import PROTOCOLS, protocol_of

TAG_KEYS = [key for key in Tag.model_fields if key != "address"]
SHAREABLE_KEYS = {"field"}  # tags of any protocol may inherit these from a YAML anchor, with no effect


def _all_keys(name: str, classes: Iterable[type[Section]], leave_out: str = "") -> type[Section]:
    """A section with the keys of all these classes. It requires only those that each of them requires."""
    all_fields = [section.model_fields for section in classes]
    merged: dict[str, Any] = {}
    for fields in all_fields:
        for key, field in fields.items():
            if key in merged or key == leave_out:
                continue
            if field.is_required() and not all(key in other and other[key].is_required() for other in all_fields):
                merged[key] = (field.rebuild_annotation() | None, Field(None, description=field.description))
            else:
                merged[key] = (field.annotation, field)
    # Its fields have their descriptions already, and pydantic would search every module for its source.
    return create_model(name, __base__=Section, __cls_kwargs__={"use_attribute_docstrings": False}, **merged)


ALL_CONNECTION_KEYS = _all_keys("Connection", (protocol.connection for protocol in PROTOCOLS))
ALL_TAG_KEYS = _all_keys("Tag", [Tag, *(protocol.address for protocol in PROTOCOLS)], leave_out="address")
ALL_OUTPUT_KEYS = _all_keys("Output", (protocol.output for protocol in PROTOCOLS if protocol.output))
ALL_KEYS: dict[type, type[Section]] = {
    Connection: ALL_CONNECTION_KEYS,
    Tag: ALL_TAG_KEYS,
    Output: ALL_OUTPUT_KEYS,
}


def _keys_in_use(entry: object, all_keys: type[Section], info: ValidationInfo) -> dict[str, object]:
    """The first reading. Keys that are empty or at their default are left out, so any protocol allows those."""
    section = all_keys.model_validate(entry, context=info.context)
    assert isinstance(entry, Mapping)
    fields = all_keys.model_fields
    return {key: value for key, value in entry.items() if getattr(section, key) != fields[key].default}


def _read_connection(entry: object, info: ValidationInfo) -> Connection:
    if isinstance(entry, Connection):
        return entry
    keys = _keys_in_use(entry, ALL_CONNECTION_KEYS, info)
    # No message here repeats the URL, which may hold a password.
    if "@" in str(keys.get("url")):
        message = "a URL shows in logs, so it cannot hold a login; use 'username' and 'password_file'"
        raise ConfigError(message, "url")
    kinds = [protocol.connection for protocol in PROTOCOLS]
    kind = next((kind for kind in kinds if kind.accepts(keys)), None)
    if kind is None:
        if "url" not in keys:
            raise ConfigError("add the key 'url', or 'folder' for a folder of lab exports")
        *examples, last = (kind.example for kind in kinds if kind.example)
        raise ConfigError(f"write {', '.join(examples)} or {last}", "url")
    if "url" in keys and "folder" in keys:
        raise ConfigError("give 'url' or 'folder', not both", "folder")
    for key in keys:
        if key not in kind.model_fields:
            owners = [other.label for other in kinds if key in other.model_fields]
            raise ConfigError(f"this applies only to {' and '.join(owners)}", key)
    return kind.model_validate(keys, context=info.context)


def _read_tag(entry: object, info: ValidationInfo) -> Tag:
    if isinstance(entry, Tag):
        return entry
    keys = _keys_in_use(entry, ALL_TAG_KEYS, info)
    address_keys = {key: keys.pop(key) for key in list(keys) if key not in TAG_KEYS}
    name = keys.get("connection")
    if name is None and address_keys.keys() - SHAREABLE_KEYS:
        raise ConfigError("add 'connection' to say which server has it")
    # `Config` reports a connection that does not exist, once all the rest is sound.
    if connection := info.data.get("connections", {}).get(name):
        kind = protocol_of(connection).address
        for key in SHAREABLE_KEYS - kind.model_fields.keys():
            address_keys.pop(key, None)
        keys["address"] = _read_address(address_keys, kind, str(name), connection, info)
    return Tag.model_validate(keys, context=info.context)


def _read_output(entry: object, info: ValidationInfo) -> Section:
    if isinstance(entry, Output):
        return entry
    keys = _keys_in_use(entry, ALL_OUTPUT_KEYS, info)
    name = str(keys["connection"])
    # An output lies within a sensor, so `Config` hands the connections down in the context.
    connection = (info.context or {}).get("connections", {}).get(name)
    if connection is None:
        return Output(connection=name)
    kind = protocol_of(connection).output
    if kind is None:
        raise ConfigError(f"'{name}' is {connection.location}, which is only read; choose another", "connection")
    return _read_address(keys, kind, name, connection, info)


def _read_address(
    keys: Mapping[str, object], kind: type[Section], name: str, connection: Connection, info: ValidationInfo
) -> Section:
    """A tag's address or an output, in the protocol of the connection `name`."""
    fields = kind.model_fields
    missing = [key for key, field in fields.items() if field.is_required() and key not in keys]
    foreign = [key for key in keys if key not in fields]
    cause = f"'{name}' is {connection.location}"
    if missing and foreign:
        raise ConfigError(f"{cause}, so give '{missing[0]}', not '{foreign[0]}'")
    if missing:
        raise ConfigError(f"{cause}, so give '{missing[0]}'")
    if foreign:
        raise ConfigError(f"{cause}, which takes no '{foreign[0]}'; remove it", foreign[0])
    return kind.model_validate(keys, context=info.context)


AnyConnection = Annotated[
    SerializeAsAny[Connection], BeforeValidator(_read_connection, json_schema_input_type=ALL_CONNECTION_KEYS)
]
AnyTag = Annotated[Tag, BeforeValidator(_read_tag, json_schema_input_type=ALL_TAG_KEYS)]
AnyOutput = Annotated[SerializeAsAny[Output], BeforeValidator(_read_output, json_schema_input_type=ALL_OUTPUT_KEYS)]
