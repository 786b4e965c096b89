"""What every entry under `advice` has, whatever its method."""

from pathlib import Path
from typing import NamedTuple

from estimand.config.fields import Section
from estimand.config.sensors import Batch


class AdviceSource(NamedTuple):
    """What a method needs to know of each past batch."""

    tags: tuple[str, ...]
    batch: Batch
    every: float
    labs: tuple[str, ...] = ()
    """The tags of the final qualities."""

    @property
    def process_tags(self) -> list[str]:
        return list(dict.fromkeys([*self.tags, *self.batch.tags, *filter(None, [self.batch.phase])]))


class AdviceEntry(Section):
    """An entry under `advice`."""

    @property
    def source(self) -> AdviceSource | None:
        """None for a method that needs no history."""
        return None

    @property
    def files(self) -> list[Path]:
        """Those that the entry itself names, which no output may replace."""
        return []
