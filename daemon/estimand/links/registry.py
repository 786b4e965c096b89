"""From a config to a link, by way of the list of protocols in `config/protocols/registry.py`."""

from pkgutil import resolve_name

from estimand.config.protocols.registry import protocol_of
from estimand.config.root import Config
from estimand.errors import InputError
from estimand.links.link import Link
from estimand.links.secrets import check_credential_names
from estimand.links.spec import link_spec


def make_link(config: Config, name: str, *, dry_run: bool = False) -> Link:
    """Touches no network. A dry run writes nothing to the plant, and leaves the daemon's session and labs alone."""
    link_class: type[Link] = resolve_name(protocol_of(config.connections[name]).link)
    try:
        check_credential_names(config.connections.values())
        return link_class(link_spec(config, name), dry_run)
    except InputError as error:
        raise InputError(f"connection '{name}': {error}") from None
