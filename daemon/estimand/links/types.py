"""What passes between a link and the service, whatever the protocol."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from estimand.engine.types import Sample
from estimand.store.lab_sources import LabMemory, LabMessage
from estimand.store.ledger import Repeats
from estimand.store.polled_labs import PolledLab


class LabDelivery(NamedTuple):
    """A lab message, and what its link knows of how it came. The receiver supplies the times that it lacks."""

    source_key: str
    message: LabMessage
    arrived_at: float
    """By the monotonic clock."""
    repeats: Repeats = Repeats.NEVER
    outage_start: float | None = None
    """Where it has waited through an outage, when that began, by the config's clock."""
    followers: int = 0
    """How many more results of its tag have arrived."""
    is_result: bool = True
    """If not, the value is only to be remembered."""
    is_cancelled: bool = False
    """Its lab has taken it back. The value is NaN if the message has none."""


class Receiver(Protocol):
    """What a link hands its samples and lab results to."""

    def take_samples(self, samples: list[Sample]) -> None:
        """Returns at once."""

    async def lab_memory(self) -> LabMemory:
        """What this connection had heard before the link started."""

    async def take_lab(self, delivery: LabDelivery) -> None:
        """Returns once the result is on disk, however long that takes; only then may it be acknowledged."""

    @property
    def state_file(self) -> Path:
        """The state.db into which the results go, for a child process to compare a source with."""

    async def take_polled_labs(self, labs: list[PolledLab]) -> None:
        """Returns once they are on disk, however long that takes."""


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
    keys: Mapping[str, object] = field(default_factory=dict)
    """In a listing: the config's keys for a tag that reads this row, less `connection`. Empty if no tag can."""
    note: str = ""
    """What else is worth knowing, such as where the quality and the stamp were found."""


class Listing(NamedTuple):
    """What `estimand check --browse` found."""

    rows: list[Probe]
    complete: bool
