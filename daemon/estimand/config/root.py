"""A whole config file, and the checks that span its sections."""

import re
from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationInfo, field_validator, model_validator

from estimand.config.advice import AdviceConfig
from estimand.config.advice_learning import LearningAdvice
from estimand.config.connections import ServerConnection, Tag
from estimand.config.fields import ConfigError, File, Name, Place, PositiveDuration, Section
from estimand.config.files import Files
from estimand.config.for_each import ForEach
from estimand.config.formula_checks import resolve_formulas
from estimand.config.pools import check_pools
from estimand.config.protocols.dispatch import AnyConnection, AnyTag
from estimand.config.sensors import SensorConfig
from estimand.errors import suggestion
from estimand.times import parse_period

DEFAULT_TAG = Tag()
NO_SUMMER_TIME = {"EST": "America/New_York, or Etc/GMT+5 for EST", "MST": "America/Denver, or America/Phoenix for MST"}


def _folder_safe(name: str) -> str:
    if not re.fullmatch(r"\w[\w.\- ]{0,79}", name):
        raise ValueError("a sensor's name has up to 80 letters, digits, spaces, '_', '-' or '.', and no sign first")
    return name


def _read_sensor(entry: object, info: ValidationInfo) -> SensorConfig:
    """Its outputs are read in the protocols of their connections."""
    context = {**(info.context or {}), "connections": info.data.get("connections", {})}
    return SensorConfig.model_validate(entry, context=context)


SensorName = Annotated[str, AfterValidator(_folder_safe)]


def _fold_case_and_spaces(name: str) -> str:
    return " ".join(name.casefold().split())


class MetricsConfig(Section):
    """The `metrics` section."""

    listen: str = "127.0.0.1:9477"
    """HOST:PORT for /metrics, /healthy and /ready."""

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)

    @field_validator("listen")
    @classmethod
    def _host_and_port(cls, listen: str) -> str:
        match = re.fullmatch(r"\S+:(\d{1,5})", listen)
        if not match or int(match[1]) > 65535:
            raise ValueError("write HOST:PORT, such as 127.0.0.1:9477")
        return listen


class Retention(Section):
    """The `record` section."""

    keep: PositiveDuration = 365 * 86400.0
    """How long scans stay in the record."""
    max_size: ByteSize = ByteSize(10 * 10**9)
    """Beyond this size, such as 500MB or 20GB, the oldest scans go sooner."""

    @field_validator("max_size")
    @classmethod
    def _room_for_labs(cls, size: ByteSize) -> ByteSize:
        if size < 10**6:
            raise ValueError("a lab result needs the scan at its sample time, so allow at least 1MB")
        return size


class Config(ForEach):
    """A whole config, checked."""

    timezone: str | None = None
    """The zone of stamps that have no offset, such as Europe/Berlin."""
    state: File = Path("state")
    """The folder for models and the record; by default state/NAME beside NAME.yaml."""
    clock: Literal["wall", "data"] = "wall"
    """Scan by this machine's clock, or by the samples' stamps."""
    metrics: MetricsConfig = MetricsConfig()
    """Where Prometheus finds the daemon."""
    record: Retention = Retention()
    """How much the daemon keeps."""
    files: Files = Files()
    """What history and lab files leave open."""
    connections: dict[Name, AnyConnection] = Field(default_factory=dict)
    """The OPC UA servers, MQTT brokers, databases and folders, by a name of your choice."""
    tags: dict[Name, AnyTag] = Field(default_factory=dict)
    """Where each input and lab is in the plant, and what is known of it."""
    sensors: dict[SensorName, Annotated[SensorConfig, BeforeValidator(_read_sensor)]] = Field(default_factory=dict)
    """The qualities to estimate, by a name of your choice."""
    advice: dict[Name, AdviceConfig] = Field(default_factory=dict)
    """What `estimand advise` works out for the next batch, by a name of your choice."""

    @property
    def zone(self) -> ZoneInfo | None:
        return ZoneInfo(self.timezone) if self.timezone else None

    @property
    def process_tags(self) -> list[str]:
        """What the scans read from the plant, not from another sensor."""
        return list({tag: None for sensor in self.sensors.values() for tag in sensor.tags if tag not in self.sensors})

    @property
    def optional_tags(self) -> set[str]:
        """The process tags that a fit can do without, since `best_inputs` or a pool need not have them."""
        alone = (one for one in self.sensors.values() if not one.pool)
        least = (one.with_inputs({*one.inputs} - {*one.optional_inputs}) for one in alone)
        return set(self.process_tags).difference(*(one.tags for one in least))

    @property
    def lab_tags(self) -> list[str]:
        return list({sensor.lab: None for sensor in self.sensors.values() if sensor.lab})

    @property
    def text_tags(self) -> set[str]:
        """Batch ids, grades, and what a formula compares with text: names, not numbers."""
        ids = {sensor.batch.id for sensor in self.sensors.values() if sensor.batch and sensor.batch.id}
        return ids.union(*(sensor.signals.texts for sensor in self.sensors.values()))

    def tag(self, name: str) -> Tag:
        return self.tags.get(name, DEFAULT_TAG)

    def source_of(self, name: str) -> str:
        """Where a tag is read, as text that changes only with the instrument behind it."""
        tag = self.tag(name)
        if not tag.connection or not tag.address:
            return ""
        connection = self.connections[tag.connection]
        server = connection.host if isinstance(connection, ServerConnection) else connection.location
        return f"{server} {tag.address.model_dump_json(exclude_defaults=True)}"

    def only(self, names: list[str]) -> Self:
        """With these sensors alone, so that the files need not hold the others' tags."""
        return self.model_copy(update={"sensors": {name: each for name, each in self.sensors.items() if name in names}})

    def with_inputs(self, name: str, chosen: Collection[str]) -> Self:
        """As if that sensor named only the inputs that `best_inputs` has chosen."""
        return self.model_copy(update={"sensors": self.sensors | {name: self.sensors[name].with_inputs(chosen)}})

    def for_fitting(self) -> Self:
        """The limits on the correction say nothing of the process, so an export need not hold their tags."""
        return self.without_keys(["correct_when", "max_correction", "max_step"], list(self.sensors))

    def without_keys(self, keys: list[str], names: list[str]) -> Self:
        """With those keys of those sensors unset."""
        changed = {name: self.sensors[name].model_copy(update=dict.fromkeys(keys)) for name in names}
        return self.model_copy(update={"sensors": self.sensors | changed})

    def upstream(self, name: str) -> list[str]:
        return [tag for tag in self.sensors[name].signals.measured if tag in self.sensors]

    def all_upstream(self, name: str) -> list[str]:
        """The sensors that feed this one, however indirectly."""
        found = dict.fromkeys(self.upstream(name))
        for other in reversed(self.scan_order()) if found else ():
            if other in found:
                found |= dict.fromkeys(self.upstream(other))
        return list(found)

    def with_upstream(self, names: list[str]) -> Self:
        """With only these sensors and those that feed them."""
        return self.only([each for name in names for each in (name, *self.all_upstream(name))])

    def pool(self, pool: str) -> list[str]:
        return [name for name, sensor in self.sensors.items() if sensor.pool == pool]

    def with_pools(self, names: list[str]) -> list[str]:
        """These sensors, and all that share a pool with one."""
        pools = {self.sensors[name].pool for name in names} - {None}
        return [name for name, sensor in self.sensors.items() if name in names or sensor.pool in pools]

    def scan_order(self) -> list[str]:
        """The sensors, each after those that feed it."""
        return list(TopologicalSorter({name: self.upstream(name) for name in self.sensors}).static_order())

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name in NO_SUMMER_TIME:
            raise ValueError(f"'{name}' has no summer time; write the place, such as {NO_SUMMER_TIME[name]} all year")
        try:
            return name and ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            # The nearest abbreviation or offset to a wrong one is hours away.
            places = sorted(zone for zone in available_timezones() if "/" in zone and not zone.startswith("Etc/"))
            hint = suggestion(str(name), places)
            if not hint.endswith("?") or re.fullmatch(r"(?i)[a-z]{1,4}|.*\d.*", str(name)):
                hint = "write UTC, or Area/City such as Europe/Berlin or America/Chicago"
            raise ValueError(f"unknown zone; {hint}") from None

    @model_validator(mode="after")
    def _names_resolve(self, info: ValidationInfo) -> Self:
        if not self.sensors and not self.advice and not (info.context or {}).get("draft"):
            given = "sensors" in self.model_fields_set
            raise ConfigError("add at least one sensor" if given else "add the key 'sensors'", "sensors")
        resolve_formulas(self.tags, self.sensors)
        self._check_tags()
        self._check_sensors()
        check_pools(self.sensors)
        for name, entry in self.advice.items():
            if isinstance(entry, LearningAdvice):
                entry.check_schedule(self.advice, "advice", name)
        self._check_no_cycle()
        return self

    def _check_tags(self) -> None:
        sources = [entry.source for entry in self.advice.values() if entry.source]
        used = {*self.process_tags, *self.lab_tags}
        used.update(name for sensor in self.sensors.values() for name in sensor.signals.formulas)
        for source in sources:
            used.update(source.process_tags, source.labs)
        by_folded_name = {_fold_case_and_spaces(name): name for name in used if name not in self.tags or self.for_each}
        for name, tag in self.tags.items():
            # Files match a tag in any case, so a fit would go ahead without this entry's settings.
            meant = by_folded_name.get(_fold_case_and_spaces(name))
            if name not in used and meant:
                raise ConfigError(f"the sensors spell it '{meant}'; use the same case and spaces", "tags", name)
            # Under for_each, such an entry is an override that has missed its copy.
            if name not in used and self.for_each and not tag.connection:
                raise ConfigError(f"nothing uses this tag; {suggestion(name, sorted(used))}", "tags", name)
            if name in self.sensors and any(name in sensor.signals.columns for sensor in self.sensors.values()):
                raise ConfigError(f"the input '{name}' is both a tag and a sensor; rename one", "tags", name)
            if tag.connection:
                self._check_connection_exists(tag.connection, "tags", name)

    def _check_sensors(self) -> None:
        batch_ids = self.text_tags
        for name, sensor in self.sensors.items():
            self._check_batch_tags(sensor, batch_ids, "sensors", name)
            for index, output in enumerate(sensor.outputs):
                self._check_connection_exists(output.connection, "sensors", name, "outputs", index)
            for index, period in enumerate(sensor.leave_out):
                self._check_period(period, "sensors", name, "leave_out", index)

    def _check_no_cycle(self) -> None:
        try:
            self.scan_order()
        except CycleError as error:
            cycle = error.args[1]
            message = f"sensors feed each other in a cycle ({' -> '.join(cycle)}); remove one of these inputs"
            raise ConfigError(message, "sensors", cycle[0], "inputs") from None

    def _check_batch_tags(self, sensor: SensorConfig, batch_ids: set[str], *place: str | int) -> None:
        numeric: dict[Place, str | None] = {("inputs", index): tag for index, tag in enumerate(sensor.inputs)}
        if sensor.analyser:
            numeric["analyser", "tag"] = tag = sensor.analyser.tag
            if tag in self.sensors:
                raise ConfigError(f"'{tag}' is both an analyser and a sensor; rename one", *place, "analyser", "tag")
        if sensor.batch:
            numeric["batch", "age"] = sensor.batch.age
            for tag in sensor.batch.tags:
                if tag in self.sensors:
                    raise ConfigError(f"'{tag}' is both a batch tag and a sensor; rename one", *place, "batch")
        for key, name in numeric.items():
            if name in batch_ids:
                message = f"'{name}' is a batch id, a grade or other text; give a tag that holds a number"
                raise ConfigError(message, *place, *key)

    def _check_connection_exists(self, name: str, *place: str | int) -> None:
        if name not in self.connections:
            raise ConfigError(f"no connection '{name}'; {suggestion(name, self.connections)}", *place, "connection")

    def _check_period(self, period: tuple[str, str], *place: str | int) -> None:
        try:
            start, end = parse_period(*period, self.zone)
        except ValueError as error:
            raise ConfigError(str(error), *place) from None
        if start >= end:
            raise ConfigError("write [from, to], with the earlier time first", *place)
