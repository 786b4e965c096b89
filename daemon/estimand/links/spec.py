"""The part of a config that one link depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic
from zoneinfo import ZoneInfo

from typing_extensions import TypeVar

from estimand.config.connections import Connection, Output, TagAddress
from estimand.config.files import Files
from estimand.config.root import Config

# Each link sees the config classes of its own protocol; the service sees their base classes.
ConnectionT = TypeVar("ConnectionT", bound=Connection, default=Connection, covariant=True)
AddressT = TypeVar("AddressT", bound=TagAddress, default=TagAddress, covariant=True)
OutputT = TypeVar("OutputT", bound=Output, default=Output, covariant=True)


@dataclass(frozen=True, slots=True)
class TagSource(Generic[AddressT]):
    """Where a tag comes from, and how to read its value."""

    tag: str
    address: AddressT
    is_text: bool = False
    """True for a batch id."""
    below_limit: str = "half"
    """How to take a lab result such as <0.1."""
    files: Files = field(default_factory=Files)
    """What numbers, dates and qualities in text may leave open, live as in files."""


@dataclass(frozen=True)
class LinkSpec(Generic[ConnectionT, AddressT, OutputT]):
    """A link sees nothing else of the config, so it can outlive a reload exactly when this stays equal."""

    name: str
    connection: ConnectionT
    inputs: frozenset[TagSource[AddressT]]
    labs: frozenset[TagSource[AddressT]]
    outputs: Mapping[str, tuple[OutputT, ...]]
    """By sensor."""
    state: Path
    zone: ZoneInfo | None
    data_clock: bool
    files: Files


def link_spec(config: Config, name: str) -> LinkSpec:
    """What the config says of the connection `name`."""
    text_tags = config.text_tags

    def sources(tag_names: list[str]) -> frozenset[TagSource]:
        tags = {tag_name: config.tag(tag_name) for tag_name in tag_names}
        return frozenset(
            TagSource(tag_name, tag.address, tag_name in text_tags, config.files.below_limit, config.files)
            for tag_name, tag in tags.items()
            if tag.connection == name and tag.address
        )

    outputs = {
        sensor: tuple(output for output in settings.outputs if output.connection == name)
        for sensor, settings in config.sensors.items()
    }
    return LinkSpec(
        name=name,
        connection=config.connections[name],
        inputs=sources(config.process_tags),
        labs=sources(config.lab_tags),
        outputs={sensor: its_outputs for sensor, its_outputs in outputs.items() if its_outputs},
        state=config.state,
        zone=config.zone,
        data_clock=config.clock == "data",
        files=config.files,
    )
