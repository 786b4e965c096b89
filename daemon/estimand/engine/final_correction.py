"""The correction of a sensor for a batch's final quality.

`final_choice.py` says which result is a batch's final one. That is known only once the batch has ended, and a result
that is reported later may still take its place. Only final results correct the ensemble. The others are in-process
assays: they are kept apart, and correct the forecast for their own batch alone.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from estimand.engine.batch_tracking import BatchContext
from estimand.engine.correction import LabCorrector
from estimand.engine.correction_state import AppliedLab, LabOutcome, Verdict
from estimand.engine.final_choice import BatchResult, choose_final
from estimand.engine.lab_checks import LabChecks
from estimand.engine.lab_matching import MatchedLab
from estimand.engine.model import Model
from estimand.engine.types import Reason
from estimand.models.assays import AssaySummary
from estimand.models.per_scan import PerScan
from estimand.models.scan_features import ScanFeatures

MAX_ASSAYS = 300  # that are kept, over all batches


class FinalCorrector(LabCorrector):
    """Sorts lab results into final ones and assays, whatever the order in which they come."""

    def __init__(self, sensor: str, model: Model, checks: LabChecks) -> None:
        super().__init__(sensor, model, checks)
        self._summarised: tuple[tuple[AppliedLab, ...], float, AssaySummary | None] = (), 0.0, None
        """The assays and the batch that `_summary` last saw, and its answer."""

    def follow(self, batch: BatchContext) -> list[LabOutcome]:
        """See a scan's batch. One that has ended gets its final result."""
        is_known = batch.key or batch.reason is Reason.NO_BATCH
        if batch.key == self.state.running_batch or not is_known:
            return []
        self.state = replace(self.state, running_batch=batch.key)
        return self.apply([])

    def apply(self, results: list[MatchedLab]) -> list[LabOutcome]:
        state = self.state
        known = {entry.lab.sampled: entry for entry in (*state.assays, *state.entries)}
        outcomes: dict[float, LabOutcome] = {}
        for lab, features in results:
            earlier = known.pop(lab.sampled, None)
            features = features or (earlier.features if earlier else None)
            refusal = self._refusal(lab, features)
            if refusal:
                outcomes[lab.sampled] = LabOutcome(self._sensor, self._model.id, lab, refusal)
            elif features:
                known[lab.sampled] = AppliedLab(lab, features)
                outcomes.pop(lab.sampled, None)

        in_order = [known[sampled] for sampled in sorted(known) if sampled > state.horizon]
        finals = self._finals(in_order)
        dropped = [entry.lab._replace(value=None) for entry in state.entries if entry.lab.sampled not in finals]
        new = [entry for entry in finals.values() if entry.verdict in (None, Verdict.IN_PROCESS)]
        changes = [MatchedLab(lab, None) for lab in dropped] + [MatchedLab(one.lab, one.features) for one in new]
        outcomes |= {one.lab.sampled: one for one in super().apply(changes) if one.lab.value is not None}

        assays = []
        for entry in (one for one in in_order if one.lab.sampled not in finals):
            verdict = Verdict.IN_PROCESS if self._is_possible(entry) else Verdict.IMPOSSIBLE
            assays.append(AppliedLab(entry.lab, entry.features, verdict))
            if verdict is not entry.verdict:
                outcomes[entry.lab.sampled] = self._outcome(assays[-1])
        self.state = replace(self.state, assays=tuple(assays[-MAX_ASSAYS:]))
        return list(outcomes.values())

    def trouble(self, batch_key: float) -> Reason:
        reason, summary = super().trouble(batch_key), self._summary(batch_key)
        if summary and summary.doubtful and reason is not Reason.LAB_FAULTY:
            return Reason.LAB_DISAGREES
        return reason

    def with_assays(self, features: ScanFeatures, value: PerScan, std: PerScan) -> tuple[PerScan, PerScan]:
        """From the ensemble's forecast and its standard deviation."""
        model, summary = self._model.assays, self._summary(features.batch_key)
        return model.corrected(summary, features.age, value, std) if model and summary else (value, std)

    def _finals(self, in_order: list[AppliedLab]) -> dict[float, AppliedLab]:
        """By their sample times."""
        batches: dict[float, list[AppliedLab]] = defaultdict(list)
        for entry in in_order:
            batches[entry.features.batch_key].append(entry)
        batches.pop(self.state.running_batch, None)
        finals = {}
        for entries in batches.values():
            place = choose_final(self._model.lab_window, list(map(_as_result, entries))).final
            if place is not None:
                finals[entries[place].lab.sampled] = entries[place]
        return finals

    def _is_possible(self, entry: AppliedLab) -> bool:
        return entry.lab.value is not None and self._checks.possible_assay(entry.lab.value)

    def _summary(self, batch_key: float) -> AssaySummary | None:
        model, assays = self._model, self.state.assays
        if model.assays and (self._summarised[0] is not assays or self._summarised[1] != batch_key):
            rows = [
                (entry.features.age, model.scale.transform(entry.lab.value))
                for entry in assays
                if entry.features.batch_key == batch_key and entry.verdict is Verdict.IN_PROCESS
                if entry.lab.value is not None
            ]
            self._summarised = assays, batch_key, model.assays.course.summarise(*np.array(rows).T) if rows else None
        return self._summarised[2]


def _as_result(entry: AppliedLab) -> BatchResult:
    assert entry.lab.value is not None
    return BatchResult(float(entry.features.age), float(entry.lab.sampled - entry.features.time), entry.lab.value)
