"""The list of protocols. To add one, write its config classes here and its link in `links`, and add an entry."""

from dataclasses import dataclass

from estimand.config.connections import Connection, LabAddress, Output, TagAddress
from estimand.config.protocols.folder import FolderConnection
from estimand.config.protocols.mqtt import MqttAddress, MqttConnection, MqttOutput, MqttTlsConnection
from estimand.config.protocols.opcua import OpcUaAddress, OpcUaConnection, OpcUaOutput
from estimand.config.protocols.sql import SqlAddress, SqlConnection


@dataclass(frozen=True)
class ProtocolEntry:
    """The classes of one kind of connection."""

    connection: type[Connection]
    address: type[TagAddress]
    output: type[Output] | None
    """None for a protocol that only reads."""
    link: str
    """MODULE:CLASS. It is imported on first use, so a site loads only the libraries of its own protocols."""


PROTOCOLS = (
    ProtocolEntry(OpcUaConnection, OpcUaAddress, OpcUaOutput, "estimand.links.opcua.link:OpcUaLink"),
    ProtocolEntry(MqttTlsConnection, MqttAddress, MqttOutput, "estimand.links.mqtt.link:MqttLink"),
    ProtocolEntry(MqttConnection, MqttAddress, MqttOutput, "estimand.links.mqtt.link:MqttLink"),
    ProtocolEntry(SqlConnection, SqlAddress, None, "estimand.links.sql.link:SqlLink"),
    ProtocolEntry(FolderConnection, LabAddress, None, "estimand.links.folder.link:FolderLink"),
)


def protocol_of(connection: Connection) -> ProtocolEntry:
    return next(protocol for protocol in PROTOCOLS if type(connection) is protocol.connection)
