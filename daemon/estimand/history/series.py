"""History in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from estimand.engine.types import Sample


@dataclass(frozen=True)
class Series:
    """One tag's samples, at strictly rising times."""

    times: NDArray[np.float64]
    values: NDArray[Any]
    """Floats, with NaN for a bad sample; for a batch id, objects: `batch_id` text, with None for a bad sample."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Series":
        return Series(self.times[rows], self.values[rows])

    def samples(self, tag: str) -> Iterator[Sample]:
        for time, value in zip(self.times.tolist(), self.values.tolist(), strict=True):
            yield Sample(tag, value if value == value else None, time)


History = dict[str, Series]
