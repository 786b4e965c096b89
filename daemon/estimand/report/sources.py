"""What a report was made from."""

from typing import NamedTuple


class CheckedSource(NamedTuple):
    """A config, a table of data, or the daemon's record, with its checksum."""

    name: str
    sha256: str
    """Empty for what cannot be read twice, such as a pipe."""


CheckedSources = dict[str, list[CheckedSource]]
"""By their role."""
