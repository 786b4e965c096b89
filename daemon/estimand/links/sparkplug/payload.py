"""Sparkplug B's protobuf payload: the fields that we need, by their numbers in the specification."""

import time
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from estimand.links.values import MAX_UNIX_TIME

MAX_PAYLOAD_BYTES = 4 << 20  # of those whose metrics are decoded
BOOLEAN = 11
SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # bits, by datatype
UNSIGNED_BITS = {5: 8, 6: 16, 7: 32, 8: 64}
GOOD_QUALITY = range(192, 256)  # of the property "Quality"
REBIRTH = b"Node Control/Rebirth"

# Text is declared as bytes: protobuf's back ends differ on what they do with invalid UTF-8.
_SCHEMA = {
    "Header": {"timestamp": (1, "uint64"), "seq": (3, "uint64")},
    "Payload": {"timestamp": (1, "uint64"), "metrics": (2, "Metric*"), "seq": (3, "uint64"), "uuid": (4, "bytes")},
    "Metric": {
        "name": (1, "bytes"),
        "alias": (2, "uint64"),
        "timestamp": (3, "uint64"),
        "datatype": (4, "uint32"),
        "is_historical": (5, "bool"),
        "is_null": (7, "bool"),
        "properties": (9, "PropertySet"),
        "int_value": (10, "uint32"),
        "long_value": (11, "uint64"),
        "float_value": (12, "float"),
        "double_value": (13, "double"),
        "boolean_value": (14, "bool"),
        "string_value": (15, "bytes"),
    },
    "PropertySet": {"keys": (1, "bytes*"), "values": (2, "PropertyValue*")},
    "PropertyValue": {"int_value": (3, "uint32"), "long_value": (4, "uint64")},
}


def _message_classes(*names: str) -> list[Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto")
    for name, fields in _SCHEMA.items():
        described = file.message_type.add(name=name)
        for key, (number, form) in fields.items():
            kind = form.removesuffix("*")
            label = field.LABEL_OPTIONAL if kind == form else field.LABEL_REPEATED
            entry = described.field.add(name=key, number=number, label=label)
            if kind in _SCHEMA:
                entry.type = field.TYPE_MESSAGE
                entry.type_name = f".{kind}"
            else:
                entry.type = getattr(field, f"TYPE_{kind.upper()}")
            if key.endswith("_value"):
                entry.oneof_index = 0
        if "int_value" in fields:
            described.oneof_decl.add(name="value")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


_Header, _Payload = _message_classes("Header", "Payload")


class Metric(NamedTuple):
    """One metric of a message."""

    name: str
    alias: int | None
    datatype: int
    """0 where the message leaves it to the birth."""
    raw: float | str | None
    """None if it is null, of bad quality, or neither a number nor text."""
    stamp: float | None
    historical: bool

    def value(self, datatype: int) -> float | str | None:
        if type(self.raw) is not int:
            return self.raw
        if not datatype:  # before a birth; only an integer whose top bit is set depends on its type
            return None if self.raw.bit_length() in SIGNED_BITS.values() else self.raw
        # Integers travel unsigned, and encoders differ in how far they extend the sign.
        if bits := SIGNED_BITS.get(datatype):
            return (self.raw + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
        return self.raw % (1 << UNSIGNED_BITS[datatype]) if datatype in UNSIGNED_BITS else None


class Payload(NamedTuple):
    """A decoded message."""

    metrics: list[Metric]


def read_header(data: bytes | bytearray) -> tuple[int | None, int]:
    """The sequence number and the time in milliseconds, or None and 0 for what the message lacks."""
    try:
        header = _Header.FromString(bytes(data))
    except message.DecodeError:
        return None, 0
    return header.seq % 256 if header.HasField("seq") else None, header.timestamp


def read_payload(data: bytes | bytearray) -> Payload:
    """Raises ValueError."""
    if len(data) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"the message is larger than {MAX_PAYLOAD_BYTES >> 20} MiB")
    try:
        payload = _Payload.FromString(bytes(data))
    except message.DecodeError:
        raise ValueError("the message is not a Sparkplug B payload") from None
    if payload.uuid == b"SPBV1.0_COMPRESSED":
        raise ValueError("the payload is compressed; turn compression off at the edge node")
    return Payload([_metric(metric, payload.timestamp) for metric in payload.metrics])


def _metric(metric: Any, payload_time: int) -> Metric:
    kind = metric.WhichOneof("value")
    raw = getattr(metric, kind) if kind and not metric.is_null else None
    if metric.HasField("properties"):
        for key, quality in zip(metric.properties.keys, metric.properties.values, strict=False):
            if key == b"Quality" and (quality.int_value or quality.long_value) not in GOOD_QUALITY:
                raw = None
    stamp = (metric.timestamp or payload_time) / 1000
    return Metric(
        metric.name.decode(errors="replace"),
        metric.alias if metric.HasField("alias") else None,
        metric.datatype,
        raw.decode(errors="replace") if isinstance(raw, bytes) else raw,
        stamp if 0 < stamp < MAX_UNIX_TIME else None,
        metric.is_historical,
    )


def rebirth_request() -> bytes:
    payload = _Payload(timestamp=round(1000 * time.time()))
    payload.metrics.add(name=REBIRTH, timestamp=payload.timestamp, datatype=BOOLEAN, boolean_value=True)
    return bytes(payload.SerializeToString())
