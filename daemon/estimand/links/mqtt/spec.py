"""A link's part of the config, in the classes of MQTT."""

from estimand.config.protocols.mqtt import MqttAddress, MqttConnection, MqttOutput
from estimand.links.spec import LinkSpec, TagSource

MqttSpec = LinkSpec[MqttConnection, MqttAddress, MqttOutput]
MqttSource = TagSource[MqttAddress]
