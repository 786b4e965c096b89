"""Which plant and which machine a backup is of."""

import socket
import time

from estimand.config.root import Config
from estimand.store.backup_file import Manifest
from estimand.words import listed, printable


def manifest_of(config: Config) -> Manifest:
    """Without the live models."""
    sensors: dict[str, dict[str, str]] = {}
    servers = set()
    for name, settings in config.sensors.items():
        sensors[name] = {}
        for tag in (*settings.tags, settings.result_tag):
            source = config.source_of(tag)
            address = config.tag(tag).address
            sensors[name][tag] = address.model_dump_json(exclude_defaults=True) if source and address else ""
            servers.add(source.removesuffix(sensors[name][tag]).strip())
    return Manifest(
        time=time.time(),
        host=socket.gethostname(),
        state=str(config.state.resolve()),
        servers=sorted(servers - {""}),
        sensors=sensors,
        lab_tags={name: settings.result_tag for name, settings in config.sensors.items()},
    )


def same_place(ours: Manifest, theirs: Manifest) -> bool:
    """Whether the backup is of this very state folder, and not of a partner's or a former machine's."""
    return (ours.host, ours.state) == (theirs.host, theirs.state)


def other_servers(ours: Manifest, theirs: Manifest) -> bool:
    """No proof of another plant, since two machines may know one server by different names."""
    return bool(ours.servers and theirs.servers) and set(ours.servers).isdisjoint(theirs.servers)


def why_foreign(ours: Manifest, theirs: Manifest) -> str | None:
    """A config changes over the years, so it need only agree with the backup's for the most part."""
    common = [name for name in ours.sensors if name in theirs.sensors]
    if not common:
        return f"it has the sensors {printable(listed(list(theirs.sensors)))}, and the config has none of them"
    if all(ours.lab_tags[name] != theirs.lab_tags.get(name) for name in common):
        return f"its {common[0]} estimates {printable(theirs.lab_tags.get(common[0], 'nothing'))}"
    here = {tag: address for name in common for tag, address in ours.sensors[name].items()}
    there = {tag: address for name in common for tag, address in theirs.sensors[name].items()}
    if (here.keys() & there.keys()) <= set(ours.lab_tags.values()):
        return f"its {common[0]} has none of the config's inputs"
    wired = [tag for tag in here if here[tag] and there.get(tag)]
    moved = [tag for tag in wired if here[tag] != there[tag]]
    if len(moved) > len(wired) / 2:
        return f"it read {listed(moved)} from other topics or nodes than the config does"
    return None
