"""A model's trial in shadow. `models`, `promote --if-better` and `fit --renew` all go by it, so they agree."""

import math
from functools import cached_property

from estimand.engine.correction_state import LabOutcome
from estimand.engine.model import Model
from estimand.engine.online_scores import MIN_COMPARED, Comparison, compare
from estimand.offline import shadow_checks
from estimand.store.model_audit import ModelAudit
from estimand.store.reader import StateReader
from estimand.words import counted

MIN_IMPROVEMENT = 0.05  # of the live model's error
MAX_TRIAL_LABS = 80  # for which a shadow that leads, but not yet beyond chance, keeps its place
MIN_TRIAL_BATCHES = 2  # the labs of one batch share its luck
FULL_TRAINING = 0.9  # of the live model's span of training, or of what the record keeps


class ShadowTrial:
    """One model against the live one, on the results that neither was fitted on."""

    def __init__(self, reader: StateReader, sensor: str, model: Model, live: Model, audit: ModelAudit) -> None:
        self.model = model
        self._reader = reader
        self._sensor = sensor
        self._live = live
        self._audit = audit
        after = max(_end_of_training(model), _end_of_training(live))
        self._own, self._of_live = (_scored(reader, sensor, one, after) for one in (model, live))
        self.comparison: Comparison | None = compare(self._own, self._of_live, after)

    @property
    def new_results(self) -> int:
        """Since both trainings ended, whichever model scored them."""
        return max(len(self._own), len(self._of_live))

    @property
    def error_ratio(self) -> float:
        """Its error over the live model's."""
        if not self.comparison or not self.comparison.errors[1]:
            return math.inf
        return self.comparison.errors[0] / self.comparison.errors[1]

    @property
    def is_better(self) -> bool:
        """By its error alone."""
        return bool(self.comparison and self.comparison.clear and self.error_ratio < 1)

    @property
    def has_won(self) -> bool:
        return self.is_better and not self._too_brief and not self.objection

    @property
    def is_open(self) -> bool:
        """Whether it needs more results to be judged. One that cannot run must not hold its place for ever."""
        if not self.comparison or self.comparison.labs < MIN_COMPARED:
            return self.new_results < 2 * MIN_COMPARED
        undecided = self._too_brief or (not self.is_better and self.new_results < MAX_TRIAL_LABS)
        return undecided and not self.objection

    @cached_property
    def lost_knowledge(self) -> str:
        return shadow_checks.lost_knowledge(self.model, self._live)

    @cached_property
    def objection(self) -> str:
        """Why it should not go live unattended, even if its lower error is no chance."""
        reader, sensor, model = self._reader, self._sensor, self.model
        if self._audit.was_live(model.id):
            return "it has been live before"
        if model.id not in self._audit.untried():
            return "a newer model has been live"
        if not self.comparison or self.error_ratio > 1 - MIN_IMPROVEMENT:
            return f"its error is not at least {MIN_IMPROVEMENT:.0%} lower"
        if self.lost_knowledge and self._audit.is_renewal(model.id) and self._has_short_training:
            return f"the record is short, and {self.lost_knowledge}; give `fit --renew` the first export too"
        if model.incompatibility(reader.config.sensors[sensor]):
            return "it does not suit this config"
        return (
            shadow_checks.missed_labs(self._own, self._of_live)
            or shadow_checks.dishonest_interval(self.comparison)
            or shadow_checks.broken_gains(reader, sensor, model)
            or shadow_checks.seldom_good(reader, sensor, model)
        )

    def verdict(self) -> list[str]:
        """In sentences."""
        name, comparison = self.model.id, self.comparison
        if not comparison or comparison.labs < MIN_COMPARED:
            shared = counted(comparison.labs if comparison else 0, "new result")
            first = f"{name}: too few labs to tell. It shares {shared} with the live model, "
            first += f"and a verdict needs {MIN_COMPARED}."
        elif not comparison.clear:
            first = f"{name}: no clear difference from the live model on {comparison.labs} labs; it could be chance."
        else:
            verdict, difference = ("better", "lower") if self.is_better else ("worse", "higher")
            if math.isfinite(self.error_ratio):
                difference = f"{abs(self.error_ratio - 1):.0%} {difference}"
            first = f"{name} is {verdict} than the live model: its error is {difference}."
        sentences = [first]
        if self.is_better and not self.has_won:
            sentences.append(f"`--if-better` leaves it, since {self.objection or 'it has seen too few batches'}.")
        if self.lost_knowledge and self.lost_knowledge not in sentences[-1]:
            sentences.append(f"Unlike the live model's, {self.lost_knowledge}.")
        return sentences

    @property
    def _too_brief(self) -> bool:
        return self.comparison is not None and self.comparison.span < MIN_TRIAL_BATCHES * self.model.longest_batch

    @property
    def _has_short_training(self) -> bool:
        """What has not come again in so long a time is taken to be obsolete."""
        own, of_live = (one.trained_until - one.trained_from for one in (self.model, self._live))
        return own < FULL_TRAINING * min(of_live, self._reader.config.record.keep)


def _scored(reader: StateReader, sensor: str, model: Model, after: float) -> list[LabOutcome]:
    if reader.config.sensors[sensor].lab:
        outcomes = reader.state.verdicts.outcomes(sensor, model.id, after)
    else:
        outcomes = reader.state.analyser_results.outcomes(sensor, model.id)
    return [outcome for outcome in outcomes if outcome.expected and outcome.lab.sampled > after]


def _end_of_training(model: Model) -> float:
    return float(model.fitted_labs.max(initial=model.trained_until))
