"""The past batches and the target, cut into the same slices."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from estimand.advice.alignment import PhaseGrid, align
from estimand.advice.batches import ExcludedBatch, PastBatch
from estimand.advice.blurred_steps import blurred_step_notes
from estimand.advice.furnace.schedule import plan
from estimand.advice.learning.gain import MIN_BATCHES
from estimand.advice.phase_runs import read_phases
from estimand.config.advice_furnace import FurnaceAdvice
from estimand.config.advice_learning import MAX_UNKNOWNS, USUAL_SLICES, LearningAdvice, LearningTarget
from estimand.config.root import Config
from estimand.errors import InputError
from estimand.history.reading import read_tags
from estimand.history.series import Series
from estimand.models.basis import Array
from estimand.times import format_duration

MAX_BATCHES = 500  # the newest
MIN_COVERED_SHARE = 0.9  # the share of a trajectory for which a batch must run
MAX_LENGTH_FACTOR = 1.5  # for a final quality, the factor by which a batch's length may differ from the usual
MAX_PHASED_LENGTH_FACTOR = 2.0  # aligned by phase, only an aborted or a stalled batch is unlike the others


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
    grid: PhaseGrid | None = None
    """Where the batches are aligned by a phase tag."""


def tabulate(settings: LearningAdvice, config: Config, batches: list[PastBatch]) -> LearningTables:
    _check_count(len(batches))
    batches, target = batches[-MAX_BATCHES:], settings.target
    if settings.phase:
        return _by_phase(settings, config, settings.phase, batches)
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
    used, left_out = _of_usual_length(batches, shortest, longest, usual)
    _check_count(len(used))
    # A final quality belongs to the whole batch, so there the slices stretch with it.
    own = [edges * (batch.length / usual if target.lab else 1) for batch in used]
    inputs = [[batch.means(tag, cuts) for tag in settings.inputs] for batch, cuts in zip(used, own, strict=True)]
    outputs = [[batch.quality[target.lab]] if target.lab else batch.means(target.name, edges) for batch in used]
    wanted = means(edges)[:1] if target.lab else means(edges)
    if settings.batch.phase:
        notes.append(f"The target is given by batch age, so the batches are not aligned by {settings.batch.phase}.")
    elif not (target.points or target.schedule):
        notes += blurred_step_notes(used, settings.inputs, settings.every, stretch=bool(target.lab))
    return LearningTables(
        [batch.id for batch in used], edges, np.array(inputs), np.array(outputs), wanted, notes, left_out
    )


def _by_phase(settings: LearningAdvice, config: Config, phase_tag: str, batches: list[PastBatch]) -> LearningTables:
    """The slices stretch with each phase, so that the last batch has a value in all of them."""
    usual, target = float(np.median([batch.length for batch in batches])), settings.target
    shortest, longest = usual / MAX_PHASED_LENGTH_FACTOR, usual * MAX_PHASED_LENGTH_FACTOR
    used, left_out = _of_usual_length(batches, shortest, longest, usual)
    aligned = align(used, phase_tag)
    _check_count(len(aligned.batches))
    grid = aligned.grid(settings.slices or USUAL_SLICES, settings.every)
    if len(settings.inputs) * (len(grid.edges) - 1) > MAX_UNKNOWNS:
        raise InputError(
            f"inputs times slices may be at most {MAX_UNKNOWNS}, and each of the {len(grid.names)} phases takes a "
            "slice; lower 'slices', or name fewer inputs"
        )

    def means(tag: str) -> Array:
        """In a phase that it skipped, a batch repeats the one before, which shows the model no move."""
        return np.asarray(pd.DataFrame(aligned.means(tag, grid, stretch=True)).ffill().bfill())

    inputs = np.stack([means(tag) for tag in settings.inputs], axis=1)
    outputs = np.array([[one.quality[target.lab]] for one in aligned.batches]) if target.lab else means(target.name)
    ids, wanted = [batch.id for batch in aligned.batches], np.full(outputs.shape[1], target.value, float)
    notes = [f"The batches are aligned by {phase_tag}. The times are those of a phase of the usual length."]
    if target.file:
        model = replace(aligned, batches=[_model_batch(target, config, phase_tag, notes)])
        if missing := [name for name, length in zip(model.names, model.lengths[0], strict=True) if not length]:
            raise InputError(f"{target.file}: {phase_tag} is never {missing[0]}; give a batch with every usual phase")
        wanted = model.means(target.name, grid, stretch=True)[0]
    return LearningTables(
        ids, grid.edges, inputs, outputs, wanted, notes + aligned.notes(), left_out + aligned.left_out, grid
    )


def _of_usual_length(
    batches: list[PastBatch], shortest: float, longest: float, usual: float
) -> tuple[list[PastBatch], list[ExcludedBatch]]:
    """Also gives the others, as left out."""
    why = f"its length is far from the usual {format_duration(usual)}"
    used = [batch for batch in batches if shortest <= batch.length <= longest]
    return used, [ExcludedBatch(batch.id, why) for batch in batches if not shortest <= batch.length <= longest]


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
        series, knots = _target_series(target, config, notes)
        values = series.values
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


def _model_batch(target: LearningTarget, config: Config, phase_tag: str, notes: list[str]) -> PastBatch:
    """The target's file with its phases."""
    assert target.file
    series, knots = _target_series(target, config, notes)
    found = read_tags([target.file], config.zone, config.files, tags=[phase_tag], text_tags=[phase_tag]).history
    if not found.get(phase_tag):
        raise InputError(f"{target.file}: add the model batch's {phase_tag}, or remove 'phase'")
    (phases,) = read_phases(found[phase_tag], np.inf, knots[-1] - knots[-2], [(series.times, knots[:-1])])
    return PastBatch("", knots[:-1], knots[-1], {target.name: series.values}, {}, phases.runs)


def _target_series(target: LearningTarget, config: Config, notes: list[str]) -> tuple[Series, Array]:
    """With the ages between which each sample holds: until the next, and the last for the usual gap."""
    assert target.file
    found = read_tags([target.file], config.zone, config.files, tags=[target.name])
    notes += found.notes
    series = found.history.get(target.name)
    if series is None or len(series) < 2 or not np.isfinite(series.values).all():
        raise InputError(f"{target.file}: give two or more values of {target.name}, and no bad ones")
    ages = series.times - series.times[0]
    return series, np.append(ages, ages[-1] + np.median(np.diff(ages)))
