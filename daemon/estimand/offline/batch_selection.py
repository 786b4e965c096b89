"""Which batches, scans and inputs a report draws over the band. Their numbers are bounded, however long the past."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from estimand.config.signals import BASE
from estimand.engine.model import Model
from estimand.models.basis import Array, Indices, evenly
from estimand.offline.batch_table import BatchRow

MAX_GRADES = 4
MAX_NAMED, MAX_ALARMED, MAX_QUIET = 8, 30, 60  # batches of one grade
MAX_POINTS = 300  # of a batch
MAX_TAGS = 8
MIN_TAGS, MIN_TAGS_WITH_GRADES = 5, 3

ReadInputs = Callable[[Indices, list[str]], Array]
"""Gives scans × tags, for rising rows of the scans that have an estimate."""


class Trajectory(NamedTuple):
    """One batch at some of its scans."""

    batch: BatchRow
    ages: Array
    deviation: Array
    values: Array
    """Scans × the tags of its `BandView`."""


class BandView(NamedTuple):
    """What is drawn over one grade's band."""

    grade: str
    tags: list[str]
    trajectories: list[Trajectory]
    """Those with an alarm come first, the greatest deviation leading."""
    batch_count: int
    """Of that grade, drawn or not."""


def band_views(model: Model, batches: Sequence[BatchRow], ages: Array, read: ReadInputs) -> list[BandView]:
    """For the grades with the most alarms, and then with the most batches. `read` is called once."""
    by_grade = defaultdict(list)
    for batch in batches:
        by_grade[batch.grade].append(batch)
    ranked = sorted(by_grade.values(), key=lambda own: (-sum(bool(one.alarm) for one in own), -len(own)))
    chosen = [_chosen_batches(own) for own in ranked[:MAX_GRADES]]
    tags = [_chosen_tags(model, own, MIN_TAGS if len(chosen) == 1 else MIN_TAGS_WITH_GRADES) for own in chosen]
    all_tags = list(dict.fromkeys(chain.from_iterable(tags)))
    if not all_tags:
        return []
    all_rows = np.unique(np.concatenate([one.rows.start + _chosen_scans(one) for own in chosen for one in own]))
    values = read(all_rows, all_tags)

    def trajectory(batch: BatchRow, own_tags: list[str]) -> Trajectory:
        scans = _chosen_scans(batch)
        rows, columns = batch.rows.start + scans, [all_tags.index(tag) for tag in own_tags]
        return Trajectory(batch, ages[rows], batch.deviation[scans], values[all_rows.searchsorted(rows)][:, columns])

    return [
        BandView(own[0].grade, own_tags, [trajectory(one, own_tags) for one in own], len(by_grade[own[0].grade]))
        for own, own_tags in zip(chosen, tags, strict=True)
    ]


def worst_first(batches: Sequence[BatchRow]) -> list[BatchRow]:
    """Those with an alarm."""
    return sorted((one for one in batches if one.alarm), key=lambda one: -one.max_deviation)


def _chosen_batches(batches: Sequence[BatchRow]) -> list[BatchRow]:
    quiet = [one for one in batches if not one.alarm]
    return worst_first(batches)[:MAX_ALARMED] + [quiet[at] for at in evenly(len(quiet), MAX_QUIET)]


def _chosen_scans(batch: BatchRow) -> Indices:
    """Evenly spread, and with the first alarm and the greatest deviation, however brief those were."""
    deviation = np.nan_to_num(batch.deviation)
    return np.union1d(evenly(len(deviation), MAX_POINTS), [(deviation > 1).argmax(), deviation.argmax()])


def _chosen_tags(model: Model, batches: Sequence[BatchRow], least: int) -> list[str]:
    """Each named batch's worst tag, then the other tags behind alarms, then those with the most influence."""
    alarms = [one.alarm.tags + one.later_tags[:1] for one in batches if one.alarm]
    leading = [tag for tags in alarms[:MAX_NAMED] for tag in tags[:1]]
    others = [tag for tag, _ in Counter(chain.from_iterable(alarms)).most_common()]
    behind_alarms = list(dict.fromkeys(leading + others))[:MAX_TAGS]
    by_influence = [model.inputs[at] for at in np.argsort(-model.sensitivities, kind="stable")]
    tags = dict.fromkeys(behind_alarms + [tag for tag in by_influence if tag != BASE])
    return list(tags)[: max(len(behind_alarms), least)]
