"""How an object that an earlier format stored becomes one of the present format, as it is read.

A migration takes the object as a dict under its stored names, and gives the same for the next format. The objects
inside it are migrated after it, each by its own type. Files are never rewritten, so a model's id and checksum stand.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

FORMAT = 2

Stored = dict[str, Any]
ReadArray = Callable[[Any], np.ndarray]
Migration = Callable[[Stored, ReadArray], Stored]


def migrate(type_name: str, stored: Stored, version: int, read_array: ReadArray) -> Stored:
    for step in range(version, FORMAT):
        if migration := MIGRATIONS[step].get(type_name):
            stored = migration(stored, read_array)
    return stored


def _adding(**fields: Any) -> Migration:
    """For new fields that start out the same in every object."""
    return lambda stored, _: stored | fields


def _model(model: Stored, _: ReadArray) -> Stored:
    """The training labs are gone, so their limits come from their mean and spread, with room to spare."""
    kind = "batch_final" if model["final"] else "batch_running" if model["longest_batch"] else "continuous"
    mean, std = model["scale"]["centre"], model["scale"]["spread"]
    low, high = mean - 20 * std, mean + 20 * std
    if model["scale"]["log"]:
        low, high = math.exp(low), math.exp(min(high, 700.0))
    elif mean > 5 * std:
        low = max(low, (mean - 3 * std) / 10)
    limits = {"low": low, "high": high, "noise": 0.0, "max_repeats": 5, "never_negative": False}
    empty = {"held_out_errors": np.zeros((0, 2)), "formulas": {}, "analyser": None}
    empty |= {"phases": None, "bands": {}, "assays": None, "new_unit": False}
    return model | {"kind": kind, "lab_limits": limits} | empty


def _lab_window(window: Stored, _: ReadArray) -> Stored:
    return window | {"final_age": window["least_age"], "sure_within": math.inf, "start_level": 0.0, "end_level": 0.0}


def _filters(filters: Stored, read_array: ReadArray) -> Stored:
    """The lagged inputs were a ring buffer, whose newest row was at `head`."""
    return filters | {"history": np.roll(read_array(filters["ring"]), -1 - filters["head"], axis=0)}


def _runner(runner: Stored, _: ReadArray) -> Stored:
    """The last inputs move into the pipeline. Every doubt that it holds is one that no lab has cleared."""
    trail = runner["trail"]
    doubted_at, batch = trail["doubted_at"], trail["taken"]["features"]["serial"]
    unsupported = {"start": doubted_at, "end": doubted_at, "batch_key": batch, "inputs": np.zeros(0)}
    empty = {"applied": None, "analyser": None, "monitor": None}
    return runner | {"trail": trail | {"inputs": runner["inputs"]}, "unsupported": unsupported} | empty


_NO_EVIDENCE = {
    "inputs": [],
    "ages": [],
    "borne_out_at": -math.inf,
    "contradictions": 0,
    "negative_seen": False,
    "grades": [],
}

_NO_PHASE = {
    "batch_key": math.nan,
    "age": 0.0,
    "phase": 0,
    "elapsed": np.zeros(0),
    "running": True,
    "start_unseen": False,
}

MIGRATIONS: dict[int, dict[str, Migration]] = {
    1: {
        "Model": _model,
        "Yardsticks": _adding(base=None),
        "Habits": _adding(noise=0.0, longest_rest=0.0),
        "Domain": _adding(codes=[], unsampled_ages=[], age_tolerance=0.0),
        "Ensemble": _adding(level_variance=0.0, lab_step_variance=1.0, base=None, grades=None, min_weight=0.0),
        "Member": _adding(gain_limits=None),
        "Scaling": _adding(limit=None),
        "TrailState": _adding(
            grade_change={"grade": None, "time": -math.inf, "step": 0.0, "size": 0.0}, phase_clock=_NO_PHASE
        ),
        "LabReach": _lab_window,
        "Schedule": _adding(blend=0.2),
        "Belief": _adding(cusum=0.0, recent_scale=math.inf, grades=[], grade=None, single_lab_grades=[]),
        "CorrectionState": _adding(
            evidence=_NO_EVIDENCE, evidence_at_horizon=_NO_EVIDENCE, analyser=None, assays=[], running_batch=0.0
        ),
        "Lab": _adding(time_error=0.0),
        "Moment": _adding(inputs=np.zeros(0), grade=None, earlier_grade_offset=0.0),
        "SensorState": _adding(
            rests={},
            sources={"configured": {}, "confirmed": {}, "changed_at": math.inf},
            labs={"used": 0, "verdict": None},
            scanned_at=math.inf,
        ),
        "RunState": _runner,
        "FeatureState": _filters,
    },
}
"""By the format that they read, and then by the stored name of the type."""
