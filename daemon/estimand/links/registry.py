"""From a config to a link."""

from estimand.config.root import Config
from estimand.errors import InputError
from estimand.links.link import Link
from estimand.links.secrets import check_credential_names
from estimand.links.spec import link_spec


def make_link(config: Config, name: str, *, dry_run: bool = False) -> Link:
    """Touches no network. A dry run writes nothing to the plant, and leaves the daemon's session and labs alone."""
    spec = link_spec(config, name)
    try:
        check_credential_names(config.connections.values())
        # A site that speaks one protocol does not pay for loading the other.
        if spec.connection.protocol == "opcua":
            from estimand.links.opcua.link import OpcUaLink

            return OpcUaLink(spec, dry_run)
        from estimand.links.mqtt.link import MqttLink

        return MqttLink(spec, dry_run)
    except InputError as error:
        raise InputError(f"connection '{name}': {error}") from None
