"""What a config needs to run live: an address for each tag, and a place of its own for all that is written."""

from collections.abc import Iterator

from estimand.config.connections import LabAddress
from estimand.config.fields import ConfigError, Place
from estimand.config.protocols.mqtt import MqttConnection, MqttOutput, beat_topic
from estimand.config.protocols.opcua import OpcUaOutput
from estimand.config.root import Config
from estimand.config.sensors import FORMULA_KEYS
from estimand.errors import suggestion

MAX_TAGS_NAMED = 20
HEARTBEAT = "a heartbeat"


def check_wiring(config: Config) -> None:
    connected = {name for name, tag in config.tags.items() if tag.connection}
    for name in config.sensors:
        _check_tags_are_connected(config, name, connected)
        _check_fields_have_values(config, name)
    owners = {
        (tag.connection, address): f"the tag '{name}'"
        for name, tag in config.tags.items()
        if tag.address
        for address in tag.address.addresses
    }
    for connection, address, owner, place in _written(config):
        earlier_owner = owners.get((connection, address))
        shared_heartbeat = earlier_owner == owner == HEARTBEAT
        if earlier_owner and not shared_heartbeat:
            message = f"'{address}' already belongs to {earlier_owner}; give each a place of its own"
            raise ConfigError(message, *place)
        owners[connection, address] = owner


def arbitration_note(config: Config, name: str) -> str:
    """What `check` says of a connection whose outputs cannot show whether another daemon writes them."""
    outputs = [output for sensor in config.sensors.values() for output in sensor.outputs]
    arbitrating = {output.connection for output in outputs if output.heartbeat_addresses}
    arbitrating |= {other for other, connection in config.connections.items() if connection.status_addresses}
    own = [output for output in outputs if output.connection == name]
    if not own or name in arbitrating:
        return ""
    advice = "give the connection a 'status_topic'" if isinstance(own[0], MqttOutput) else "add a 'heartbeat_node'"
    if others := sorted(arbitrating & {*(output.connection for output in outputs), *_read_from(config)}):
        risk = f"a daemon that loses '{others[0]}' would write them beside its standby"
    else:
        risk = "a second daemon would write them too"
    return f"its outputs give nothing to arbitrate by, so {risk}; for a hot standby, {advice}"


def _read_from(config: Config) -> set[str | None]:
    return {config.tag(name).connection for name in (*config.process_tags, *config.lab_tags)}


def _check_tags_are_connected(config: Config, name: str, connected: set[str]) -> None:
    sensor = config.sensors[name]
    needed: dict[Place, str] = {("lab",): sensor.lab} if sensor.lab else {}
    places: dict[str, Place] = {tag: ("inputs", index) for index, tag in enumerate(sensor.inputs)}
    places |= {column: (key,) for key, column in FORMULA_KEYS.items()} | {sensor.grade or "": ("grade",)}
    if sensor.phase:
        places[sensor.phase] = ("batch", "phase")
    if sensor.analyser:
        places[sensor.analyser.tag] = ("analyser", "tag")
    signals = sensor.signals
    for column, place in places.items():
        behind = [column] if column in signals.measured else signals.behind(column)
        needed |= {(*place, tag): tag for tag in behind if tag not in signals.formulas and tag not in config.sensors}
    needed |= {("batch", index): tag for index, tag in enumerate(sensor.batch.tags if sensor.batch else ())}
    for place, tag in needed.items():
        if place != ("lab",) and isinstance(config.tag(tag).address, LabAddress):
            message = f"'{tag}' comes from '{config.tag(tag).connection}', which gives only lab results"
            raise ConfigError(
                f"{message}; read an input, an analyser or a batch tag over OPC UA or MQTT", "sensors", name, *place
            )
        if tag in connected:
            continue
        message = f"'{tag}' needs an entry with its connection under 'tags'"
        unused = sorted(connected - {*config.process_tags, *config.lab_tags})
        others = [other for other in dict.fromkeys(needed.values()) if other not in connected and other != tag]
        if unused:
            message += f"; {suggestion(tag, unused)}"
        elif others:
            message += f"; also missing: {', '.join(others[:MAX_TAGS_NAMED])}"
            if len(others) > MAX_TAGS_NAMED:
                message += ", ..."
        raise ConfigError(message, "sensors", name, *place)
    if sensor.lab and (lab_address := config.tag(sensor.lab).address) and lab_address.unfit_for_labs:
        raise ConfigError(lab_address.unfit_for_labs, "tags", sensor.lab)


def _check_fields_have_values(config: Config, name: str) -> None:
    sensor = config.sensors[name]
    for index, output in enumerate(sensor.outputs):
        if isinstance(output, OpcUaOutput) and output.field == "deviation" and not sensor.batch:
            message = "only a batch has a deviation; add 'batch' to the sensor, or remove this output"
            raise ConfigError(message, "sensors", name, "outputs", index, "field")


def _written(config: Config) -> Iterator[tuple[str, str, str, Place]]:
    """The connection, the address, whose it is, and where the config says so."""
    for name, connection in config.connections.items():
        for key, address in connection.status_addresses.items():
            yield name, address, "the status of the connection", ("connections", name, key)
            if isinstance(connection, MqttConnection):
                yield name, beat_topic(address), "the beats beneath the status topic", ("connections", name, key)
    for name, sensor in config.sensors.items():
        for index, output in enumerate(sensor.outputs):
            place = ("sensors", name, "outputs", index)
            for address in output.addresses:
                yield output.connection, address, f"an output of '{name}'", place
            for address in output.heartbeat_addresses:
                yield output.connection, address, HEARTBEAT, place
