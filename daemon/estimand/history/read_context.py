"""What the readers of one export's sheets and tables share."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import TypeVar

from estimand.config.files import Files
from estimand.history.cells import Floats, TagNames
from estimand.history.notes import Notes, Origin
from estimand.history.spool import Held, Spool, in_memory
from estimand.history.thinning import is_dense
from estimand.history.timeline import Timeline

T = TypeVar("T")


@dataclass
class ReadContext:
    """What to read, and what the reading has found out so far."""

    names: TagNames
    settings: Files
    zone: tzinfo | None
    text_tags: Collection[str] = ()
    labs: bool = False
    notes: Notes = field(default_factory=Notes)
    saw_empty_long_table: bool = False
    """A long table without rows names no tags, so it may stand for any."""
    unread_rows: Collection[tuple[Origin, int]] = ()
    """Those of these lines that hold data are passed over. A title or a header never is."""
    declared: set[str] = field(default_factory=set)
    """The wanted tags that the sources name, with or without values."""
    spool: Spool | None = None
    every: float = 0.0
    """Rows that are far denser than this scan interval go to the spool."""
    timeline: Timeline | None = None
    """With one, batches need no dates."""
    sheet_names: dict[Origin, str] = field(default_factory=dict)
    """Of the sheets with dates: the title, or else the name of the file."""

    def holder(self, times: Floats, tags: int = 1) -> Callable[[T], Held[T]]:
        """What keeps rows with these times until they are needed."""
        return self.spool.put if self.spool and is_dense(times, self.every, tags) else in_memory

    def is_text(self, tag: str) -> bool:
        """Whether it holds batch ids. For R1/Batch, a file has the tag Batch."""
        if self.names.wanted(tag):
            return tag in self.text_tags
        return any(f"/{name}".casefold().endswith(f"/{tag}".casefold()) for name in self.text_tags)
