"""Find a sensor's phases in its history: their usual order and durations."""

from collections import defaultdict

import numpy as np

from estimand.engine.alignment import text_of
from estimand.engine.scan_table import ScanTable, runs
from estimand.errors import InputError
from estimand.models.phases import Phases

MAX_PHASES = 40


def fit_phases(name: str, tag: str, scans: ScanTable, interval: float) -> Phases:
    """`scans` are those of the running batches."""
    durations: dict[str, list[float]] = defaultdict(list)
    middles: dict[str, list[float]] = defaultdict(list)
    batches = scans.batch_rows()
    for number, batch in enumerate(batches):
        ages_by_phase, own = defaultdict(list), scans[batch]
        for rows in runs(own.texts):
            if phase := text_of(own.texts[rows.start], tag):
                ages_by_phase[phase].append(own.ages[rows])
        for phase, spells in ages_by_phase.items():
            # The history may end in the middle of its last batch's last phase.
            is_cut_off = number == len(batches) - 1 and spells[-1][-1] == own.ages[-1]
            if not (is_cut_off and phase in durations):
                durations[phase].append(sum(float(np.ptp(ages)) + interval for ages in spells))
                # By the middle, since the tag may still show the last batch's last phase at a batch's first scan.
                middles[phase].append(float(np.median(np.concatenate(spells))))
        if len(durations) > MAX_PHASES:
            raise InputError(
                f"{name}: {tag} has more than {MAX_PHASES} values within the batches, which is the most phases that a "
                "sensor can have; give the tag of the operation or unit procedure above these steps"
            )
    if len(durations) < 2:
        raise InputError(f"{name}: {tag} never changes within the batches, so it tells no phases; check 'phase'")
    names = sorted(durations, key=lambda phase: float(np.median(middles[phase])))
    usual, longest = (np.array([summary(durations[phase]) for phase in names]) for summary in (np.median, np.max))
    return Phases(tag, tuple(names), usual, longest)
