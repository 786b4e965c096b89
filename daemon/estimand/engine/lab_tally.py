"""What a controller is told of the lab results: how many were used, and what became of the last."""

from collections.abc import Sequence
from typing import NamedTuple

from estimand.engine.correction_state import CorrectionState, LabOutcome, Verdict

COUNTED = (Verdict.USED, Verdict.IN_PROCESS)


class LabTally(NamedTuple):
    """It belongs to the sensor, and so goes on from one live model to the next."""

    used: int = 0
    verdict: Verdict | None = None

    def after(self, outcomes: Sequence[LabOutcome], before: CorrectionState) -> "LabTally":
        """With one scan's outcomes. A result that comes again is not counted again, but a revised one is."""
        earlier = (*before.entries, *before.labs) if before.analyser else (*before.entries, *before.assays)
        counted = {(entry.lab.sampled, entry.lab.value) for entry in earlier if entry.verdict in COUNTED}
        new = sum(one.verdict in COUNTED and (one.lab.sampled, one.lab.value) not in counted for one in outcomes)
        latest = max(outcomes, key=lambda outcome: (outcome.lab.reported, outcome.lab.sampled))
        return LabTally(self.used + new, latest.verdict)


NO_LABS = LabTally()
