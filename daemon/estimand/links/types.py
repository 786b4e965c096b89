"""What passes between a link and the service, whatever the protocol."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from estimand.engine.types import Sample


@dataclass(frozen=True)
class LabMessage:
    """A lab result as it arrives; the receiver supplies the times that it lacks."""

    tag: str
    value: float
    sampled: float | None = None
    reported: float | None = None


class Receiver(Protocol):
    """What a link hands its samples and lab results to."""

    def take_samples(self, samples: list[Sample]) -> None:
        """Returns at once."""

    async def take_lab(self, message: LabMessage) -> None:
        """Returns once the result is on disk, however long that takes; only then may it be acknowledged."""


@dataclass(frozen=True)
class Probe:
    """One row of `estimand check`: a tag or an output."""

    name: str
    address: str
    type: str = ""
    value: float | str | None = None
    stamp: float | None = None
    access: str = ""
    problem: str = ""


class Listing(NamedTuple):
    """What `estimand check --browse` found."""

    rows: list[Probe]
    complete: bool
