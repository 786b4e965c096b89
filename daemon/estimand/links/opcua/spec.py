"""A link's part of the config, in the classes of OPC UA."""

from estimand.config.protocols.opcua import OpcUaAddress, OpcUaConnection, OpcUaOutput
from estimand.links.spec import LinkSpec, TagSource

OpcUaSpec = LinkSpec[OpcUaConnection, OpcUaAddress, OpcUaOutput]
OpcUaSource = TagSource[OpcUaAddress]
