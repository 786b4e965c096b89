"""The keys of OPC UA."""

import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from estimand.config.connections import CertificateConnection, Output, TagAddress
from estimand.config.fields import ConfigError, Duration

NO_NODE = "none"
MAX_MEMBER_LENGTH = 1000


def _node_id(node: str) -> str:
    identifier = r"i=[0-9]{1,10}|s=.+|g=[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|b=[\w+/=]+"
    if not re.fullmatch(rf"(ns=[0-9]{{1,4}};|nsu=[^;]+;)?({identifier})", node):
        raise ValueError("write a node id, such as nsu=urn:plant;s=FIC101.PV; `estimand check --browse` lists them")
    return node


def _node_id_or_none(node: str) -> str:
    return node if node == NO_NODE else _node_id(node)


def _sha256_digits(given: str) -> str:
    digits = re.sub(r"[:\s]", "", given).lower()
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("write the 64 hexadecimal digits of the SHA-256 fingerprint that `estimand check` shows")
    return digits


def _index(given: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(given)
    except ValidationError:
        raise ValueError("write a position counted from 0, such as 2, or [1, 0] for a row and a column") from None


NodeId = Annotated[str, AfterValidator(_node_id)]
OutputField = Literal[
    "value", "lower", "upper", "uncorrected", "correction", "reason", "lab_count", "lab_verdict", "deviation"
]
Fingerprint = Annotated[str, AfterValidator(_sha256_digits)]
Index = Annotated[NonNegativeInt | tuple[NonNegativeInt, ...], WrapValidator(_index)]
Member = Annotated[str, Field(min_length=1, max_length=MAX_MEMBER_LENGTH)]


class NodePart(NamedTuple):
    """A node, or one value in the array or structure that it holds."""

    node: str
    indices: tuple[int, ...] = ()
    member: str = ""
    key_prefix: str = ""
    """What stands before `index` and `member` in the config."""

    @property
    def is_whole(self) -> bool:
        return not (self.indices or self.member)

    def __str__(self) -> str:
        return " ".join(filter(None, [self.node, str(list(self.indices)) if self.indices else "", self.member]))


def _part(node: str, index: Index | None, member: str | None, key_prefix: str = "") -> NodePart:
    return NodePart(node, (index,) if isinstance(index, int) else index or (), member or "", key_prefix)


class OpcUaConnection(CertificateConnection):
    """An OPC UA server."""

    label = "opc.tcp://"
    example = "opc.tcp://HOST:PORT"
    default_port = 4840

    server_fingerprint: Fingerprint | None = None
    """The SHA-256 fingerprint of the OPC UA server's certificate, as `estimand check` shows it."""
    publish_interval: Duration = 1.0
    """How often an OPC UA server sends changes."""

    @model_validator(mode="after")
    def _certificates_need_encryption(self) -> Self:
        if self.security == "none" and (self.server_fingerprint or self.certificate_file):
            raise ConfigError("with 'none' no certificate is used or checked; remove one or the other", "security")
        return self


class OpcUaAddress(TagAddress):
    """The nodes that a tag is read from."""

    node: NodeId
    """The OPC UA node, such as nsu=urn:plant;s=FIC101.PV."""
    index: Index | None = None
    """Where the node holds an array, the element's position, from 0; [row, column] in a matrix."""
    member: Member | None = None
    """Where the node holds a structure, the member's name, such as PV or Zones[2].PV."""
    sampled_node: NodeId | None = None
    """For a lab result, the OPC UA node with the time at which the sample was drawn."""
    sampled_index: Index | None = None
    """Like `index`, for the sample time: in `sampled_node`, or else in `node`."""
    sampled_member: Member | None = None
    """Like `member`, for the sample time: in `sampled_node`, or else in `node`."""

    @property
    def parts(self) -> list[NodePart]:
        """Where the value is, and then the sample time if there is one."""
        value = _part(self.node, self.index, self.member)
        sampled = _part(self.sampled_node or self.node, self.sampled_index, self.sampled_member, "sampled_")
        return [value, sampled] if self.sampled_node or not sampled.is_whole else [value]

    @property
    def addresses(self) -> list[str]:
        return [part.node for part in self.parts]

    @model_validator(mode="after")
    def _parts_differ(self) -> Self:
        value, *sampled = map(str, self.parts)
        if value in sampled:
            raise ConfigError(
                "the result's value and its sample time must be in different places",
                "sampled_node" if self.sampled_node else "node",
            )
        return self


class OpcUaOutput(Output):
    """The nodes that an estimate is written to."""

    node: NodeId
    """Gets the field. The value and its parts are not written while the estimate is bad."""
    field: OutputField = "value"
    """What the OPC UA node gets."""
    status_node: Annotated[str, AfterValidator(_node_id_or_none)] | None = None
    """Gets 192 for good, 64 for uncertain and 0 for bad. An output of the value must name one, or say 'none'."""
    heartbeat_node: NodeId | None = None
    """Counts the daemon's ticks. A daemon that sees it move stands by."""

    @model_validator(mode="before")
    @classmethod
    def _status_is_chosen(cls, keys: dict[str, object]) -> dict[str, object]:
        if keys.get("status_node") is None and keys.get("field", "value") == "value":
            raise ConfigError(
                "add 'status_node': without one, the last value stands as if it were good while the estimate is bad; "
                "to accept that, write 'status_node: none'"
            )
        return keys | {"status_node": None} if keys.get("status_node") == NO_NODE else keys

    @property
    def addresses(self) -> list[str]:
        return [node for node in (self.node, self.status_node) if node]

    @property
    def heartbeat_addresses(self) -> list[str]:
        return [self.heartbeat_node] if self.heartbeat_node else []
