"""What a config needs to run live: an address for each tag, and a place of its own for all that is written."""

from collections.abc import Iterator

from estimand.config.fields import MisplacedError, Place
from estimand.config.root import Config
from estimand.errors import suggestion

MAX_NAMED = 20
HEARTBEAT = "a heartbeat"


def check_wiring(config: Config) -> None:
    wired = {name for name, tag in config.tags.items() if tag.connection}
    for name in config.sensors:
        _check_addresses(config, name, wired)
    owners = {
        (tag.connection, address): f"the tag '{name}'"
        for name, tag in config.tags.items()
        for address in (tag.node, tag.topic, tag.sampled_node)
    }
    for connection, address, owner, place in _written(config):
        taken = owners.get((connection, address))
        if address and taken and not taken == owner == HEARTBEAT:  # sensors may share one
            raise MisplacedError(f"'{address}' already belongs to {taken}; give each a place of its own", *place)
        owners[connection, address] = owner


def _check_addresses(config: Config, name: str, wired: set[str]) -> None:
    sensor = config.sensors[name]
    needs: dict[Place, str] = {("lab",): sensor.lab}
    needs |= {("inputs", index): tag for index, tag in enumerate(sensor.inputs) if tag not in config.sensors}
    needs |= {("batch", index): tag for index, tag in enumerate(sensor.batch.tags if sensor.batch else ())}
    for place, tag in needs.items():
        if tag not in wired:
            message = f"'{tag}' needs an entry with its connection under 'tags'"
            if spare := sorted(wired - {*config.process_tags, *config.lab_tags}):
                message += f"; {suggestion(tag, spare)}"
            elif others := [other for other in needs.values() if other not in wired and other != tag]:
                message += f"; also missing: {', '.join(others[:MAX_NAMED])}{', ...' * (len(others) > MAX_NAMED)}"
            raise MisplacedError(message, "sensors", name, *place)
    if config.tag(sensor.lab).metric:
        message = f"Sparkplug can lose a message, so the lab '{sensor.lab}' needs a plain topic"
        raise MisplacedError(message, "tags", sensor.lab)


def _written(config: Config) -> Iterator[tuple[str, str | None, str, Place]]:
    """The connection, the address, whose it is, and where the config says so."""
    for name, connection in config.connections.items():
        yield name, connection.status_topic, "the status of the connection", ("connections", name, "status_topic")
    for name, sensor in config.sensors.items():
        for index, output in enumerate(sensor.outputs):
            place = ("sensors", name, "outputs", index)
            for address in (output.topic, output.node, output.status_node):
                yield output.connection, address, f"an output of '{name}'", place
            yield output.connection, output.heartbeat_node, HEARTBEAT, place
