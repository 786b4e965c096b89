"""History in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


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


History = dict[str, Series]
