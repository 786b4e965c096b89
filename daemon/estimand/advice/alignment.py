"""Past batches aligned by phase: the usual sequence of phases, and slices that each lie within one of them.

A sensor aligns scan by scan (`engine/alignment.py`), without knowing how long the running phase will last. Advice sees
finished batches, so it can stretch a phase to its real length, and tell the recipe's second visit from a rework.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from estimand.advice.batches import ExcludedBatch, PastBatch
from estimand.advice.phase_runs import PhaseRun
from estimand.errors import InputError
from estimand.models.basis import Array
from estimand.words import listed

MAX_PHASES = 100
REGULAR_SHARE = 0.9  # of the batches; a phase that so many run is part of the recipe, and one without it is abnormal
MIN_ADVISED_SHARE = 0.5  # of the batches; a rarer phase, such as a hold, gets no advice
MAX_NAMED_PHASES = 5

Visit = tuple[str, int]
"""A phase's name, and which of the recipe's visits to it this is, from 1."""


@dataclass(frozen=True, eq=False)
class PhaseGrid:
    """The slices of a usual batch, in which each phase has its median length."""

    names: list[str]
    phases: list[slice]
    """The slices of each."""
    edges: Array
    """The usual batch's ages between the slices."""

    def within(self, phase: slice) -> Array:
        """The edges of a phase's slices, as times since it began."""
        return np.asarray(self.edges[phase.start : phase.stop + 1] - self.edges[phase.start])

    def columns(self) -> list[dict[str, float | str]]:
        """For each slice, its place as the CSV gives it."""
        return [
            {"phase": name, "phase_start_s": start, "phase_end_s": end}
            for name, phase in zip(self.names, self.phases, strict=True)
            for start, end in pairwise(self.within(phase).tolist())
        ]


@dataclass(frozen=True, eq=False)
class AlignedBatches:
    """The batches that follow the recipe, oldest first, and the time that each spent in each phase."""

    batches: list[PastBatch]
    order: list[Visit]
    regular: set[str]
    """The phases that nearly all batches run."""
    left_out: list[ExcludedBatch]
    rare: list[str]
    """The phases that get no advice."""

    @property
    def names(self) -> list[str]:
        return [_name(visit) for visit in self.order]

    @cached_property
    def stays(self) -> list[list[list[PhaseRun]]]:
        """[batch][phase]; several runs where it was interrupted, and none where it was skipped."""
        last_visits, stays = dict(sorted(self.order)), []
        for batch in self.batches:
            # A return that the recipe does not have, such as a rework, goes on from where the phase stopped.
            joined: dict[Visit, list[PhaseRun]] = defaultdict(list)
            for (name, count), stay in _visits(batch.phases, self.regular).items():
                joined[name, min(count, last_visits.get(name, 1))] += stay
            stays.append([joined[visit] for visit in self.order])
        return stays

    @property
    def lengths(self) -> Array:
        """[batch, phase]; zero where skipped."""
        return np.array([[sum(run.end - run.start for run in stay) for stay in own] for own in self.stays], float)

    def grid(self, slices: int, every: float) -> PhaseGrid:
        """The phases share the slices by their lengths. Each has at least one, and at most one a scan."""
        usual = np.array([np.median(column[column > 0]) for column in self.lengths.T])
        counts = np.ones(len(usual), int)
        for _ in range(slices - len(usual)):
            widths = np.where(usual / (counts + 1) >= 0.999 * every, usual / counts, 0)
            counts[widths.argmax()] += widths.any()
        phases = [slice(*ends) for ends in pairwise([0, *counts.cumsum().tolist()])]
        return PhaseGrid(self.names, phases, np.append(0.0, np.repeat(usual / counts, counts).cumsum()))

    def means(self, tag: str, grid: PhaseGrid, *, stretch: bool) -> Array:
        """[batch, slice]; NaN where a batch skipped the phase or had left it. `stretch` fits the slices to it."""
        table = np.full((len(self.batches), len(grid.edges) - 1), np.nan)
        for row, batch, own in zip(table, self.batches, self.stays, strict=True):
            for phase, stay in zip(grid.phases, own, strict=True):
                if stay:
                    joined, edges = _joined(batch, tag, stay), grid.within(phase)
                    edges = edges * joined.length / edges[-1] if stretch else np.minimum(edges, joined.length)
                    reached = int(np.sum(edges[:-1] < joined.length * (1 - 1e-9)))
                    row[phase][:reached] = joined.means(tag, edges[: reached + 1])
        return table

    def notes(self) -> list[str]:
        notes, skipped = [], (self.lengths == 0).sum(axis=0).tolist()
        if optional := [f"{name} in {count}" for name, count in zip(self.names, skipped, strict=True) if count]:
            named = listed(optional, MAX_NAMED_PHASES)
            notes.append(f"Skipped in some batches, and advised from the others: {named}.")
        if self.rare:
            named = listed(self.rare, MAX_NAMED_PHASES)
            notes.append(f"Under half of the batches ran {named}; that time is cut out and has no advice.")
        return notes


def align(batches: Sequence[PastBatch], phase_tag: str) -> AlignedBatches:
    """Of one batch or more."""
    counts = Counter(name for batch in batches for name in {run.name for run in batch.phases})
    regular = {name for name, count in counts.items() if count >= REGULAR_SHARE * len(batches)}
    visits = [_visits(batch.phases, regular) for batch in batches]
    seen = Counter(visit for own in visits for visit in own)
    needed = {visit for visit, count in seen.items() if count >= REGULAR_SHARE * len(batches)}
    advised = needed | {(name, 1) for name, count in counts.items() if count >= MIN_ADVISED_SHARE * len(batches)}
    if not advised:
        raise InputError(f"no value of {phase_tag} is in half of the batches; give the tag that names the phase")
    if len(advised) > MAX_PHASES:
        raise InputError(f"{phase_tag} gives a batch over {MAX_PHASES} phases; give the tag that names the phase")

    order, kept, left_out = _in_order(sorted(advised), visits), [], []
    for batch, own in zip(batches, visits, strict=True):
        if missing := [visit for visit in order if visit in needed and visit not in own]:
            left_out.append(ExcludedBatch(batch.id, f"it lacks the phase {_name(missing[0])}, which nearly all run"))
        else:
            kept.append(batch)
    kept_names = {run.name for batch in kept for run in batch.phases}
    rare = sorted(set(counts) - {name for name, _ in advised})
    return AlignedBatches(kept, [visit for visit in order if visit[0] in kept_names], regular, left_out, rare)


def _name(visit: Visit) -> str:
    name, count = visit
    return f"{name} ({count})" if count > 1 else name


def _visits(phases: Sequence[PhaseRun], regular: set[str]) -> dict[Visit, list[PhaseRun]]:
    """A phase is visited anew only after another regular one; after a hold, the same visit goes on."""
    visits: dict[Visit, list[PhaseRun]] = defaultdict(list)
    counts, current = Counter[str](), None
    for run in phases:
        if run.name in regular and run.name != current:
            counts[run.name] += 1
            current = run.name
        visits[run.name, counts[run.name] or 1].append(run)
    return dict(visits)


def _in_order(advised: list[Visit], visits: list[dict[Visit, list[PhaseRun]]]) -> list[Visit]:
    """By how many of the others usually begin before each. Ages would mislead, as they vary so much."""
    starts = np.array([[own[visit][0].start if visit in own else np.nan for visit in advised] for own in visits])
    later = (starts[:, :, None] > starts[:, None, :]).sum(axis=0)
    return [advised[index] for index in np.argsort((later > later.T).sum(axis=1), kind="stable")]


def _joined(batch: PastBatch, tag: str, stay: list[PhaseRun]) -> PastBatch:
    """These runs end to end, as a batch whose age is the time within the phase."""
    ages, values, elapsed = [], [], 0.0
    for run in stay:
        rows = slice(*batch.ages.searchsorted([run.start, run.end]))
        ages.append(batch.ages[rows] - run.start + elapsed)
        values.append(batch.values[tag][rows])
        elapsed += run.end - run.start
    return PastBatch(batch.id, np.concatenate(ages), elapsed, {tag: np.concatenate(values)}, {})
