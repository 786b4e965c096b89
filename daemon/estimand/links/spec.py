"""The part of a config that one link depends on."""

from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

from estimand.config.connections import Connection, Output
from estimand.config.root import Config


@dataclass(frozen=True, slots=True)
class TagAddress:
    """Where a tag comes from."""

    tag: str
    address: str
    """The node or topic."""
    key: str
    """The JSON field or Sparkplug metric."""
    text: bool = False
    sampled_node: str | None = None
    below_limit: str = "half"


@dataclass(frozen=True)
class LinkSpec:
    """A link sees nothing else of the config, so it can outlive a reload exactly when this stays equal."""

    name: str
    connection: Connection
    inputs: frozenset[TagAddress]
    labs: frozenset[TagAddress]
    outputs: dict[str, tuple[Output, ...]]
    """By sensor."""
    state: Path
    zone: ZoneInfo | None
    data_clock: bool


def link_spec(config: Config, name: str) -> LinkSpec:
    text, below = config.text_tags, config.files.below_limit

    def sources(names: list[str]) -> frozenset[TagAddress]:
        return frozenset(
            TagAddress(each, str(tag.node or tag.topic), tag.metric or tag.field, each in text, tag.sampled_node, below)
            for each in names
            if (tag := config.tag(each)).connection == name
        )

    outputs = {
        sensor: here
        for sensor, settings in config.sensors.items()
        if (here := tuple(output for output in settings.outputs if output.connection == name))
    }
    inputs, labs = sources(config.process_tags), sources(config.lab_tags)
    return LinkSpec(
        name, config.connections[name], inputs, labs, outputs, config.state, config.zone, config.clock == "data"
    )
