"""The message by which a daemon shows itself to others on its status topic."""

import hashlib
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import BaseModel, Field

MAX_SAMPLED_OUTPUTS = 32
MAX_BEAT_BYTES = 4096

Word = Annotated[str, Field(max_length=64)]
State = Literal["listening", "standby", "active", "resigning", "stopped"]


class Outputs(BaseModel, frozen=True):
    """All that a daemon writes, in a few hundred bytes however large the site."""

    digest: Word
    """Of the addresses without their servers, which two hosts may know by different names."""
    sample: frozenset[Word]
    """The lowest of the addresses' hashes. Two sets that have much in common share some of these."""

    @classmethod
    def of(cls, outputs: Collection[tuple[str, str]]) -> "Outputs":
        """Each is a server and an address there."""
        hashes = sorted(short_hash(f"{server} {address}") for server, address in outputs)
        digest = short_hash("\n".join(sorted(address for _, address in outputs)))
        return cls(digest=digest, sample=frozenset(hashes[:MAX_SAMPLED_OUTPUTS]))

    def overlap(self, other: "Outputs") -> bool:
        return not self.sample.isdisjoint(other.sample)


class Beat(BaseModel, frozen=True):
    """It is sent each second, and never retained."""

    id: Word
    """New with each start."""
    host: Word
    client: Word
    """A hash of its client id."""
    state: State
    term: int
    """One more than that of any writer that it had heard when it began to write."""
    since: Annotated[float, Field(allow_inf_nan=False)]
    """When it began to write, in Unix seconds."""
    sent_at: float
    """By a clock that means something only to the sender."""
    outputs: Outputs

    @property
    def claim(self) -> tuple[int, float, str]:
        """Of two writers the greater goes on: one that took over from the other, or else the first."""
        return self.term, -self.since, self.id


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
