"""How an object that an earlier format stored becomes one of the present format, as it is read.

A migration takes the object as a dict under its stored names, and gives the same for the next format. The objects
inside it are migrated after it, each by its own type. Files are never rewritten, so a model's id and checksum stand.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

FORMAT = 2

Stored = dict[str, Any]
ReadArray = Callable[[Any], np.ndarray]


def migrate(type_name: str, stored: Stored, version: int, read_array: ReadArray) -> Stored:
    for step in range(version, FORMAT):
        if migration := MIGRATIONS[step].get(type_name):
            stored = migration(stored, read_array)
    return stored


def _model_with_kind(model: Stored, _: ReadArray) -> Stored:
    if model["final"]:
        return model | {"kind": "batch_final"}
    return model | {"kind": "batch_running" if model["longest_batch"] else "continuous"}


def _history_from_ring(filters: Stored, read_array: ReadArray) -> Stored:
    """The lagged inputs were a ring buffer, whose newest row was at `head`."""
    return filters | {"history": np.roll(read_array(filters["ring"]), -1 - filters["head"], axis=0)}


def _inputs_in_pipeline(runner: Stored, _: ReadArray) -> Stored:
    return runner | {"trail": runner["trail"] | {"inputs": runner["inputs"]}}


MIGRATIONS: dict[int, dict[str, Callable[[Stored, ReadArray], Stored]]] = {
    1: {"Model": _model_with_kind, "FeatureState": _history_from_ring, "RunState": _inputs_in_pipeline},
}
"""By the format that they read, and then by the stored name of the type."""
