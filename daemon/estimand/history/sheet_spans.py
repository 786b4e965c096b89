"""The time that each sheet with dates covers, for an export with one file or sheet a batch."""

from itertools import pairwise

import numpy as np

from estimand.errors import InputError
from estimand.history.batch_dating import short_names
from estimand.history.notes import Origin
from estimand.history.tag_rows import TagRows
from estimand.history.timeline import PlacedBatch
from estimand.history.undated import spelt_as_id


class SheetSpans:
    """Gathers the first and last time of each sheet, and the step between its rows."""

    def __init__(self) -> None:
        self._spans: dict[Origin, tuple[float, float, float]] = {}

    def add(self, parts: list[TagRows]) -> None:
        for part in parts:
            times = np.unique(part.times)
            first, last, step = self._spans.get(part.origin, (np.inf, -np.inf, np.inf))
            own_step = float(np.median(np.diff(times))) if len(times) > 1 else np.inf
            self._spans[part.origin] = min(first, times.item(0)), max(last, times.item(-1)), min(step, own_step)

    def batches(self, names: dict[Origin, str], *, strict: bool) -> list[PlacedBatch]:
        """In the order of time. Sheets that overlap are an error if `strict`."""
        origins = [origin for origin in names if origin in self._spans and np.isfinite(self._spans[origin][2])]
        origins.sort(key=lambda origin: self._spans[origin])
        for earlier, later in pairwise(origins):
            if strict and self._spans[later][0] <= self._spans[earlier][1]:
                raise InputError(
                    f"{later}: it begins before {earlier} ends, so the two cannot be batches of one unit; "
                    "give each unit its own files, or give the elapsed time in place of dates"
                )
        ids = short_names([names[origin] for origin in origins])
        return [PlacedBatch(spelt_as_id(name), *self._spans[origin]) for name, origin in zip(ids, origins, strict=True)]
