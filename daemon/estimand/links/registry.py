"""From a config to a link."""

from estimand.config.root import Config
from estimand.errors import InputError
from estimand.links.link import Link
from estimand.links.secrets import check_credential_names
from estimand.links.spec import wiring


def make_link(config: Config, name: str, *, dry_run: bool = False) -> Link:
    """Touches no network. A dry run writes nothing to the plant, and leaves the daemon's session and labs alone."""
    wired = wiring(config, name)
    try:
        check_credential_names(config.connections.values())
        # A site that speaks one protocol does not pay for loading the other.
        if wired.connection.protocol == "opcua":
            from estimand.links.opcua.link import OpcUaLink

            return OpcUaLink(wired, dry_run)
        from estimand.links.mqtt.link import MqttLink

        return MqttLink(wired, dry_run)
    except InputError as error:
        raise InputError(f"connection '{name}': {error}") from None
