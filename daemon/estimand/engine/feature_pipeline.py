"""What a model remembers of its past inputs, and how much of that rests on inputs that were in doubt."""

import copy
from dataclasses import dataclass

from estimand.engine.batch_tracking import BatchContext
from estimand.engine.features import FilterBank, FilterState
from estimand.engine.model import Model
from estimand.models.basis import Array
from estimand.models.ensemble import ScanFeatures

FADED = 3  # warm-up times, after which a continuous unit's filters have forgotten a fault
GONE = 0.01  # of the usual error


@dataclass(eq=False)
class Strand:
    features: FilterState
    totals: Array


@dataclass(eq=False)
class PipelineState:
    taken: Strand
    other: Strand | None = None
    """The same past, had each doubtful input been otherwise. Its estimate shows how much the doubt still matters."""
    doubted_at: float = 0.0
    suspects: tuple[str, ...] = ()


class FeaturePipeline:
    def __init__(self, model: Model) -> None:
        self._model, self._features = model, FilterBank(model.features)
        self.state = PipelineState(Strand(FilterState(), model.ensemble.no_totals()))
        self._lag = max(term.lag for term in model.features.terms)
        self._fading = FADED * min(model.features.memory, model.features.settling)

    @property
    def features(self) -> FilterBank:
        self._features.state = self.state.taken.features
        return self._features

    def advance(
        self, time: float, phase: BatchContext, x: Array, otherwise: Array | None, suspects: tuple[str, ...]
    ) -> tuple[ScanFeatures, float]:
        """Also gives by how much earlier doubts could still move the estimate.

        Where the inputs `suspects` are in doubt now, `otherwise` is another likely x.
        """
        state = self.state
        faded = phase.key != state.taken.features.key or (not phase.key and time > state.doubted_at + self._fading)
        if faded:
            state.other, state.suspects = None, ()
        if otherwise is not None:
            state.other, state.doubted_at = state.other or copy.deepcopy(state.taken), time
            state.suspects = tuple(dict.fromkeys(suspects + state.suspects))
        moment = self._follow(state.taken, time, phase, x)
        if state.other is None:
            return moment, 0.0
        other = self._follow(state.other, time, phase, x if otherwise is None else otherwise)
        if otherwise is not None:
            return moment, 0.0
        # By the model as it was fitted, so that a scan's doubt does not depend on the order in which labs came.
        plain, moved = (
            self._model.ensemble.forecast(self._model.initial_state, one).uncorrected for one in (moment, other)
        )
        lingering = abs(moved - plain)
        # Once the fault has come out of every lag, a continuous unit's filters only forget it.
        if not phase.key and time > state.doubted_at + self._lag and lingering < GONE * self._model.usual_error:
            state.other, state.suspects = None, ()
        return moment, lingering

    def shift(self, step: float) -> None:
        self.state.doubted_at += step
        for strand in filter(None, (self.state.taken, self.state.other)):
            strand.features.shift(step)

    def _follow(self, strand: Strand, time: float, phase: BatchContext, x: Array) -> ScanFeatures:
        features, ensemble = self._features, self._model.ensemble
        features.state = strand.features
        row, elapsed, restarted = features.advance(time, x, phase.key, phase.age)
        strand.features = features.state
        strand.totals = ensemble.add_rates(
            ensemble.no_totals() if restarted else strand.totals, row, phase.age, elapsed
        )
        return ScanFeatures(time, phase.key, phase.age, row, strand.totals)
