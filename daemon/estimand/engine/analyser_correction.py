"""The correction of a sensor that has an analyser, with or without a lab beside it.

The analyser's sound results correct the ensemble as a lab's would, once the offset that the fit found is added. They
come in order and are never revised, so only a few are kept.

Labs come hours later. They stay out of the ensemble, and move only the analyser's offset, which is added to the
ensemble's forecast. So a late, revised or withdrawn lab costs a pass over a list of numbers. A lab that was drawn while
the analyser gave nothing stands in for it, and corrects the ensemble itself.
"""

import math
from bisect import bisect_left
from dataclasses import replace
from functools import cached_property

import numpy as np

from estimand.config.connections import Tag
from estimand.config.root import Config
from estimand.engine import analyser_offset
from estimand.engine.analyser_checks import AnalyserChecks, Condition, Observation
from estimand.engine.analyser_offset import Jump
from estimand.engine.analyser_signal import AnalyserSignal, Cycle
from estimand.engine.correction import LabCorrector, closed_count, same_scan, stuck_marks
from estimand.engine.correction_state import FAULTS, AnalyserState, LabOutcome, OffsetState, PairedLab, Verdict
from estimand.engine.lab_checks import MAX_SCORED_LABS, LabChecks
from estimand.engine.lab_matching import MatchedLab
from estimand.engine.model import AnalyserModel, Model, Offset
from estimand.engine.types import LabResult, Reason
from estimand.models.ensemble_update import SURPRISING
from estimand.models.per_scan import PerScan
from estimand.models.scan_features import ScanFeatures

MAX_KEPT_RESULTS = 2 * MAX_SCORED_LABS + 4  # with their features
MAX_PAIRING_RESULTS = 5000  # as a few numbers each, for labs that are still to come
MAX_JUMPS = 20
OWN_MOVE = 1 / 3  # of a held lab's error; an analyser that has left the model by so much may be the one at fault
ALREADY_CHECKED = Tag.model_construct(range=(-math.inf, math.inf), frozen_after=math.inf)


class AnalyserCorrector(LabCorrector):
    """Applies an analyser's results to one model's ensemble, and lab results to the analyser's offset."""

    max_entries = MAX_KEPT_RESULTS

    def __init__(self, sensor: str, config: Config, model: Model, analyser: AnalyserModel) -> None:
        settings, tag = config.sensors[sensor], config.tag(analyser.tag)
        super().__init__(sensor, model, LabChecks(model, settings, ALREADY_CHECKED))
        self.signal = AnalyserSignal(model, analyser, settings.signals.columns.index(analyser.tag))
        self._analyser = analyser
        self._range_checks = LabChecks(replace(model, lab_limits=analyser.limits), settings, tag)
        assert settings.analyser
        self._health_checks = AnalyserChecks(model, analyser, tag, settings.analyser.calibration)
        self._corrects = model.ensemble.members[0].corrects
        self._fitted_offset, offset = 0.0, None
        if learnt := analyser.offset:
            self._lab_checks = LabChecks(replace(model, lab_limits=learnt.lab_limits), settings, config.tag(model.lab))
            self._fitted_offset = learnt.initial.level / model.scale.std
            offset = OffsetState(learnt.initial.time, learnt.initial, (), learnt.initial, np.zeros((0, 4)))
        self.state = replace(self.state, analyser=AnalyserState(offset=offset))

    @property
    def own(self) -> AnalyserState:
        assert self.state.analyser
        return self.state.analyser

    # What the estimate needs

    def offset(self, time: PerScan) -> tuple[float, PerScan]:
        """What the labs since the fit add to the ensemble's forecast and to its variance, standardised."""
        state = self.own.offset
        return self._standardised(state.current, time, state.jumps) if state else (0.0, 0.0)

    def trouble(self, batch_key: float) -> Reason:
        reasons, own, learnt = [super().trouble(batch_key)], self.own, self._analyser.offset
        labs_take_over = learnt is not None and learnt.lab_overdue < math.inf
        if self._corrects and (own.health.condition is Condition.JUMPED or not labs_take_over):
            reasons.append(own.health.condition.reason)
        if own.offset:
            if len(own.offset.labs) > 1 and all(entry.verdict in FAULTS for entry in own.offset.labs[-2:]):
                reasons.append(Reason.LAB_FAULTY)
            if own.offset.current.outlier and own.health.condition is Condition.OK and not self._outvoted(own.offset):
                reasons.append(Reason.LAB_DISAGREES)
        return min(reasons, key=lambda reason: reason.code)

    def _outvoted(self, state: OffsetState) -> bool:
        """Whether the analyser has kept to the model since the lab before the held one, so that it is two to one."""
        labs = [entry for entry in state.labs if entry.verdict in (Verdict.USED, Verdict.HELD)][-2:]
        if [entry.verdict for entry in labs] != [Verdict.USED, Verdict.HELD]:
            return False
        times, residuals, cycle = state.results[:, 0], state.results[:, 1:2], self._analyser.cycle
        before, after = (analyser_offset.interpolated(times, residuals, one.lab.sampled, cycle) for one in labs)
        if before is None or after is None:
            return False
        return (before[0] - after[0]) * self._model.scale.std / state.current.outlier < OWN_MOVE

    def last_lab_time(self) -> float | None:
        """The sample time of the last sound lab; None without a lab."""
        if not (state := self.own.offset):
            return None
        sound = (entry.lab.sampled for entry in reversed(state.labs) if entry.verdict not in FAULTS)
        return next(sound, state.horizon)

    def last_result(self) -> LabResult | None:
        return next((one.lab for one in reversed(self.state.entries) if one.lab.tag == self._analyser.tag), None)

    def needs_features(self, lab: LabResult) -> bool:
        state = self.own.offset
        return state is not None and lab.sampled > state.horizon and lab.value is not None

    def shift(self, step: float) -> None:
        """The clock has been stepped. What was dated by it while it was ahead must not keep later results out."""
        self.signal.shift(step)
        state, own = self.state, self.own
        if step < 0:
            current = replace(state.current, time=state.current.time + step, outlier=None, fallback=None)
            state = replace(state, horizon=current.time, at_horizon=current, entries=(), current=current)
            state = replace(state, evidence_at_horizon=state.evidence)
            if own.offset:
                results = own.offset.results
                own = own._replace(offset=replace(own.offset, results=results[results[:, 0] <= current.time]))
        health = own.health._replace(jumped_at=own.health.jumped_at + step)
        own = own._replace(health=health, cycle_at=own.cycle_at + step, result_at=own.result_at + step)
        self.state = replace(state, analyser=own)

    # The analyser's results

    def take(self, cycle: Cycle) -> list[LabOutcome]:
        """A cycle from before the last one taken changes nothing, so a model can run over the same scans again."""
        result, own = cycle.result, self.own
        # Results from a gap come after the empty cycles that the sensor saw meanwhile.
        is_result = cycle.is_new and cycle.features is not None
        last_taken = own.result_at if is_result else own.cycle_at
        if result.reported <= last_taken or result.sampled <= self._model.initial_state.time:
            return []
        self._set(
            cycle_at=max(result.reported, own.cycle_at), result_at=result.reported if is_result else own.result_at
        )
        outcomes = self._take_value(cycle, cycle.features) if cycle.features else []
        labs = own.offset.labs if own.offset else ()
        if any(entry.verdict is None for entry in labs) or any(one.lab.tag != result.tag for one in outcomes):
            return [one for one in outcomes if one.lab.tag == result.tag] + self._settle()
        return outcomes

    def _take_value(self, cycle: Cycle, features: ScanFeatures) -> list[LabOutcome]:
        model, checks, result, before = self._model, self._health_checks, cycle.result, self.own.health

        def unused(verdict: Verdict, expected: tuple[float, float, float] | None = None) -> list[LabOutcome]:
            return [LabOutcome(self._sensor, model.id, result, verdict, expected)]

        if result.value is None or not self._range_checks.possible(result.value):
            self._set(health=checks.lost(before))
            return unused(Verdict.IMPOSSIBLE) if cycle.is_new else []
        value, std, uncorrected, _ = model.ensemble.forecast(self.state.current, features)
        level = model.scale.transform(result.value) + self._fitted_offset
        seen = Observation(result.sampled, level, float(value), float(std), float(uncorrected))
        expected = self._interval(value - self._fitted_offset, std)
        if not self._range_checks.believable(result.value, expected[0], surprising=seen.z_score > SURPRISING):
            self._set(health=checks.lost(before))
            return unused(Verdict.IMPOSSIBLE, expected) if cycle.is_new else []

        if cycle.is_new:
            is_new_grade = features.grade is not None and features.grade not in self.state.current.grades
            health = checks.changed(before, seen, may_leap=is_new_grade or not self._corrects)
        else:
            health = checks.repeated(before, seen)
        self._set(health=health)
        if health.used is not seen:
            if health.condition is Condition.STUCK and before.condition is not Condition.STUCK:
                return unused(Verdict.STUCK, expected)
            return unused(Verdict.HELD, expected) if cycle.is_new and health.condition is Condition.JUMPED else []

        self._set(result_at=result.reported)
        outcomes = super().apply([MatchedLab(result, features)])
        if state := self.own.offset:
            if before.held_levels and seen.z_score > SURPRISING:
                jump = Jump(before.jumped_at, (seen.level - seen.expected) * model.scale.std)
                state = replace(state, jumps=(*state.jumps, jump)[-MAX_JUMPS:])
            if not self.state.current.outlier:
                row = [seen.time, seen.level - seen.uncorrected, seen.expected - seen.uncorrected, seen.std]
                state = replace(state, results=np.vstack([state.results[1 - MAX_PAIRING_RESULTS :], row]))
            self._set(offset=state)
        return outcomes

    def _shift_and_noise(self, lab: LabResult) -> tuple[float, float]:
        state, learnt = self.own.offset, self._analyser.offset
        if lab.tag == self._analyser.tag or not (state and learnt):
            return self._fitted_offset, 0.0
        return -self.offset(lab.sampled)[0], self._extra_lab_noise

    # The labs

    def apply(self, results: list[MatchedLab]) -> list[LabOutcome]:
        """Taking a lab again changes nothing, unless its scan has other features by now."""
        state, learnt = self.own.offset, self._analyser.offset
        if not (state and learnt):
            return []
        labs = list(state.labs)
        outcomes: dict[float, LabOutcome] = {}
        for lab, features in results:
            at = bisect_left(labs, lab.sampled, key=lambda entry: entry.lab.sampled)
            if at < len(labs) and (known := labs[at]).lab.sampled == lab.sampled:
                is_repeat = known.lab.value == lab.value and known.verdict is not Verdict.IMPOSSIBLE
                if is_repeat and (features is None or same_scan(features, known.features)):
                    outcomes |= {lab.sampled: self._outcome(known)} if known.verdict else {}
                    continue
                self._withdraw_stand_in(labs.pop(at).lab)
                features = features or known.features
            if lab.sampled <= state.horizon:
                refusal = Verdict.FITTED if lab.sampled <= learnt.initial.time else Verdict.TOO_LATE
            elif lab.value is None:
                refusal = Verdict.WITHDRAWN
            elif features is None:
                refusal = Verdict.NO_INPUTS if self._lab_checks.possible(lab.value) else Verdict.IMPOSSIBLE
            else:
                labs.insert(at, PairedLab(lab, features))
                outcomes.pop(lab.sampled, None)
                continue
            outcomes[lab.sampled] = LabOutcome(self._sensor, self._model.id, lab, refusal)
        self._set(offset=replace(state, labs=tuple(labs)))
        return list((outcomes | {outcome.lab.sampled: outcome for outcome in self._settle()}).values())

    def _settle(self) -> list[LabOutcome]:
        """Pair the labs for which the analyser has had its say, and find the offset from all since the horizon."""
        state, learnt = self.own.offset, self._analyser.offset
        assert state
        assert learnt
        labs = [self._paired(entry, state) if entry.verdict is None else entry for entry in state.labs]
        marks = stuck_marks(labs, self._lab_checks, cut_off=state.horizon > learnt.initial.time)
        offsets, held = [state.at_horizon], None
        for at, stuck in enumerate(marks):
            labs[at], offset = self._applied(labs[at], offsets[-1], state, stuck=stuck)
            if offset.outlier and offset is not offsets[-1]:
                held = at
            elif held is not None and not offset.outlier:
                if analyser_offset.confirms(offsets[-1], offset.level):
                    labs[held] = replace(labs[held], verdict=Verdict.USED)
                held = None
            offsets.append(offset)
        labs = self._with_verdicts_of_stand_ins(labs)
        outcomes = [self._outcome(new) for old, new in zip(state.labs, labs, strict=True) if new.verdict != old.verdict]
        closed = closed_count(labs)
        horizon = labs[closed - 1].lab.sampled if closed else state.horizon
        results = state.results[state.results[:, 0].searchsorted(horizon - 2 * self._analyser.cycle) :]
        self._set(offset=OffsetState(horizon, offsets[closed], tuple(labs[closed:]), offsets[-1], results, state.jumps))
        return outcomes

    def _paired(self, entry: PairedLab, state: OffsetState) -> PairedLab:
        """With what the analyser and the model said of its sample time, unless a result for that is still to come."""
        analyser, own, sampled, results = self._analyser, self.own, entry.lab.sampled, state.results
        has_passed = (len(results) and results[-1, 0] >= sampled) or own.cycle_at - analyser.lookback >= sampled
        if not has_passed and own.health.condition not in (Condition.STUCK, Condition.LOST):
            return entry
        value, std, uncorrected, _ = self._model.ensemble.forecast(self.state.current, entry.features)
        if near := analyser_offset.interpolated(results[:, 0], results[:, 1:], sampled, analyser.cycle):
            return replace(entry, analysed=uncorrected + near[0], forecast=(uncorrected + near[1], near[2]))
        return replace(entry, forecast=(float(value), float(std)))

    def _applied(
        self, entry: PairedLab, offset: Offset, state: OffsetState, *, stuck: bool
    ) -> tuple[PairedLab, Offset]:
        """The lab with its verdict, and the offset after it."""
        lab, scale, learnt = entry.lab, self._model.scale, self._analyser.offset
        assert learnt
        assert lab.value is not None
        if entry.forecast is None:
            return entry, offset
        if not self._lab_checks.possible(lab.value):
            return replace(entry, verdict=Verdict.IMPOSSIBLE), offset
        shift, variance = self._standardised(offset, lab.sampled, state.jumps)
        value, std = entry.forecast[0] + shift, math.sqrt(entry.forecast[1] ** 2 + variance)
        level, expected = scale.transform(lab.value), self._interval(value, std)
        verdict = entry.verdict
        if not self._lab_checks.believable(lab.value, expected[0], surprising=abs(level - value) > SURPRISING * std):
            verdict = Verdict.IMPOSSIBLE
        elif stuck:
            verdict = Verdict.STUCK
        elif entry.analysed is not None:
            difference = (level - entry.analysed + self._fitted_offset) * scale.std
            if self._corrects:
                offset = analyser_offset.updated(learnt, offset, lab.sampled, difference, state.jumps)
            verdict = Verdict.HELD if offset.outlier else Verdict.USED
        elif verdict is None or verdict in FAULTS:
            offset = offset._replace(outlier=0.0)
            super().apply([MatchedLab(lab, entry.features)])
            verdict = Verdict.TOO_LATE  # unless the ensemble has taken it
        if verdict in FAULTS:
            self._withdraw_stand_in(lab)
        return replace(entry, verdict=verdict, expected=expected), offset

    def _with_verdicts_of_stand_ins(self, labs: list[PairedLab]) -> list[PairedLab]:
        verdicts = {entry.lab: entry.verdict for entry in self.state.entries}
        return [replace(entry, verdict=verdicts[entry.lab]) if entry.lab in verdicts else entry for entry in labs]

    def _withdraw_stand_in(self, lab: LabResult) -> None:
        if any(entry.lab == lab for entry in self.state.entries):
            super().apply([MatchedLab(lab._replace(value=None), None)])

    def _standardised(self, offset: Offset, time: PerScan, jumps: tuple[Jump, ...]) -> tuple[float, PerScan]:
        learnt, std = self._analyser.offset, self._model.scale.std
        assert learnt
        variance = analyser_offset.variance_at(learnt, offset, time, jumps) / std**2 if self._corrects else 0.0
        return offset.level / std - self._fitted_offset, variance + self._extra_lab_noise

    @cached_property
    def _extra_lab_noise(self) -> float:
        """The variance by which a lab is noisier than the analyser, whose own noise the ensemble allows for."""
        assert self._analyser.offset
        members = self._model.ensemble.members
        of_analyser = min(member.residual.noise * member.residual_scales.min() ** 2 for member in members)
        return max(float(self._analyser.offset.noise / self._model.scale.std**2 - 2 * of_analyser), 0.0)

    def _set(self, **fields: object) -> None:
        self.state = replace(self.state, analyser=self.own._replace(**fields))  # type: ignore[arg-type]
