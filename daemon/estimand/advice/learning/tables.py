"""The past batches and the target, cut into the same slices."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from estimand.advice.batches import ExcludedBatch, PastBatch
from estimand.advice.furnace.schedule import plan
from estimand.advice.learning.gain import MIN_BATCHES
from estimand.config.advice_furnace import FurnaceAdvice
from estimand.config.advice_learning import MAX_UNKNOWNS, USUAL_SLICES, LearningAdvice, LearningTarget
from estimand.config.root import Config
from estimand.errors import InputError
from estimand.history.reading import read_tags
from estimand.models.basis import Array
from estimand.times import format_duration

MAX_BATCHES = 500  # the newest
MIN_COVERED_SHARE = 0.9  # the share of a trajectory for which a batch must run
MAX_LENGTH_FACTOR = 1.5  # for a final quality, the factor by which a batch's length may differ from the usual


@dataclass(frozen=True, eq=False)
class LearningTables:
    """The usable batches, oldest first, and the target, as means over each slice."""

    ids: list[str]
    edges: Array
    inputs: Array
    """Batches × tags × slices."""
    outputs: Array
    """Batches × slices, or one column for a final quality."""
    target: Array
    notes: list[str]
    left_out: list[ExcludedBatch]


def tabulate(settings: LearningAdvice, config: Config, batches: list[PastBatch]) -> LearningTables:
    _check_count(len(batches))
    batches, target = batches[-MAX_BATCHES:], settings.target
    usual, notes = float(np.median([batch.length for batch in batches])), list[str]()
    knots, means = _trajectory(target, config, usual, notes)
    if usual < MIN_COVERED_SHARE * knots[-1]:
        lengths = f"{format_duration(knots[-1])}, but the batches {format_duration(usual)}"
        raise InputError(f"the target lasts {lengths}; give a target of their length")
    if usual * MIN_COVERED_SHARE > knots[-1]:
        notes.append(f"The advice ends with the target, at {format_duration(knots[-1])}; the batches run longer.")
    by_charge = target.schedule and not settings.slices
    edges = knots if by_charge else np.linspace(0, knots[-1], (settings.slices or USUAL_SLICES) + 1)
    if len(settings.inputs) * (len(edges) - 1) > MAX_UNKNOWNS:
        raise InputError(f"inputs times slices may be at most {MAX_UNKNOWNS}; lower 'slices'")
    if np.diff(edges).min() < 0.999 * settings.every:
        raise InputError(f"a slice of {format_duration(np.diff(edges).min())} has no scan; lower 'slices' or 'every'")

    shortest, longest = (
        (usual / MAX_LENGTH_FACTOR, usual * MAX_LENGTH_FACTOR)
        if target.lab
        else (MIN_COVERED_SHARE * knots[-1], np.inf)
    )
    used = [batch for batch in batches if shortest <= batch.length <= longest]
    why = f"its length is far from the usual {format_duration(usual)}"
    left_out = [ExcludedBatch(batch.id, why) for batch in batches if not shortest <= batch.length <= longest]
    _check_count(len(used))
    # A final quality belongs to the whole batch, so there the slices stretch with it.
    own = [edges * (batch.length / usual if target.lab else 1) for batch in used]
    inputs = [[batch.means(tag, cuts) for tag in settings.inputs] for batch, cuts in zip(used, own, strict=True)]
    outputs = [[batch.quality[target.lab]] if target.lab else batch.means(target.name, edges) for batch in used]
    wanted = means(edges)[:1] if target.lab else means(edges)
    return LearningTables(
        [batch.id for batch in used], edges, np.array(inputs), np.array(outputs), wanted, notes, left_out
    )


def _check_count(count: int) -> None:
    if count < MIN_BATCHES:
        raise InputError(f"learning needs {MIN_BATCHES} usable batches, and found {count}; export more")


def _trajectory(
    target: LearningTarget, config: Config, usual: float, notes: list[str]
) -> tuple[Array, Callable[[Array], Array]]:
    """The ages at which the target steps or bends, and a function for its mean between any edges."""
    if target.points:
        knots, values = np.array(target.points).T
    elif target.file:
        knots, values = _reference_batch(target, config, notes)
    elif target.schedule:
        furnace = config.advice[target.schedule]
        assert isinstance(furnace, FurnaceAdvice)
        charges = plan(furnace).charges
        knots = np.array([0.0, *(charge.end for charge in charges)])
        values = np.array([getattr(charge, str(target.follow)) for charge in charges])
    else:
        knots, values = np.array([0.0, usual]), np.array([target.value])

    def means(edges: Array) -> Array:
        cuts = np.union1d(knots, edges)
        middles = (cuts[:-1] + cuts[1:]) / 2
        held = knots[:-1].searchsorted(middles, "right") - 1
        heights = np.interp(middles, knots, values) if target.points else values[held]
        return np.asarray(np.add.reduceat(heights * np.diff(cuts), cuts.searchsorted(edges[:-1])) / np.diff(edges))

    return knots, means


def _reference_batch(target: LearningTarget, config: Config, notes: list[str]) -> tuple[Array, Array]:
    """Each sample holds until the next, and the last for the usual gap."""
    assert target.file
    found = read_tags([target.file], config.zone, config.files, tags=[target.name])
    notes += found.notes
    series = found.history.get(target.name)
    if series is None or len(series) < 2 or not np.isfinite(series.values).all():
        raise InputError(f"{target.file}: give two or more values of {target.name}, and no bad ones")
    ages = series.times - series.times[0]
    return np.append(ages, ages[-1] + np.median(np.diff(ages))), series.values
