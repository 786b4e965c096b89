"""Turn a calibrated blend into a Model, and measure it in the lab's units."""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.config.signals import BASE
from estimand.engine.gains import nudged_slopes
from estimand.engine.model import LabScale, Model
from estimand.models.basis import Array, Indices, evenly
from estimand.models.domain import Domain
from estimand.models.ensemble import Ensemble
from estimand.models.mode_map import ModeMap
from estimand.offline.tag_limits import limits_from_labs
from estimand.training.data import TrainingData
from estimand.training.dataset import Dataset
from estimand.training.selection import Blend
from estimand.training.targets import Targets

OVERDUE = 3.0  # times the longest usual wait for a lab
PROBES = 100  # labs at which the gains are found


@dataclass(frozen=True, eq=False)
class ModelBuilder:
    """What the model and its two baselines have in common."""

    settings: SensorConfig
    data: TrainingData
    targets: Targets
    domain: Domain

    @property
    def labs(self) -> Dataset:
        return self.targets.labs

    @property
    def scale(self) -> LabScale:
        return self.targets.scale

    def with_known_parts(self, blend: Blend) -> Blend:
        """For members that have learnt the labs less the base and the grades' effects."""
        ensemble, state, grades = replace(blend.ensemble, base=self.targets.base), blend.state, self.targets.grades
        if grades:
            states = tuple(
                reduce(member.with_grade, grades.covariances, own)
                for member, own in zip(ensemble.members, state.kalman_states, strict=True)
            )
            last_grade = self.data.grades_at(self.data.lab_rows[self.labs.numbers[-1:]])[0]
            ensemble = replace(ensemble, grades=grades.effects)
            state = replace(state, kalman_states=states, grades=grades.effects.names, grade=last_grade)
            single = tuple(name for name in state.grades if name not in grades.effects.borne_out)
            state = replace(state, single_lab_grades=single)
        return replace(blend, ensemble=ensemble, state=state)

    def model(self, blend: Blend, modes: ModeMap) -> tuple[Model, dict[str, float]]:
        """Also gives the mean change of the estimate for a lasting unit rise of each input."""
        data, spec, signals = self.data, self.targets.spec, self.settings.signals
        ensemble, used = _with_used_features(blend.ensemble)
        members = ensemble.members
        sensitivities, slopes = self._gains(blend)
        used_values = np.delete(data.values, self.targets.dropped)
        model = Model(
            id="",
            kind=data.kind,
            inputs=data.inputs,
            lab=self.settings.result_tag,
            tag_limits=data.tag_limits,
            lab_limits=limits_from_labs(used_values, log=self.scale.log),
            domain=self.domain,
            features=replace(spec, terms=tuple(spec.terms[column] for column in used)),
            scale=self.scale,
            ensemble=ensemble,
            initial_state=blend.state,
            sensitivities=sensitivities,
            usual_error=float(np.median(blend.held_out.std)),
            held_out_errors=np.zeros((0, 2)),
            modes=modes,
            longest_batch=max(float(data.batch_lengths.max()), self.settings.every) if self.settings.batch else 0.0,
            lab_window=data.lab_window,
            lab_overdue=self._overdue() if members[0].corrects and not data.kind.final else math.inf,
            fitted_labs=data.seen_times(blend.state.time),
            analyser=data.analyser,
            phases=data.phases,
            trained_from=data.first_time,
            trained_until=data.last_time,
            formulas=signals.formulas_behind(*data.inputs),
        )
        return model, self._with_base_slopes(dict(zip(data.inputs, slopes.tolist(), strict=True)))

    def _with_base_slopes(self, slopes: dict[str, float]) -> dict[str, float]:
        """An input also moves the estimate through the base."""
        in_units = float(self.data.values.mean()) if self.scale.log else 1.0
        of_base = {tag: in_units * (least + most) / 2 for tag, (least, most) in self.data.base_slopes.items()}
        return {tag: slope + of_base.get(tag, 0.0) for tag, slope in slopes.items() if tag != BASE}

    def in_lab_units(self, levels: Array) -> Array:
        values = self.scale.inverse_transform(levels)
        return np.asarray(np.clip(values, *(self.settings.limits or (None, None))))

    def rmse(self, labs: Dataset, levels: Array) -> float:
        return float(np.sqrt(np.mean((self.in_lab_units(levels + labs.known) - self.data.values[labs.numbers]) ** 2)))

    def _overdue(self) -> float:
        if analyser := self.data.analyser:  # its own silence is judged cycle by cycle
            return analyser.offset.lab_overdue if analyser.offset else math.inf
        labs, batch_keys = self.data.labs, self.data.lab_batches
        waits = np.array([lab.reported for lab in labs[1:]]) - [lab.sampled for lab in labs[:-1]]
        waits = waits[np.diff(batch_keys) == 0]
        usual = float(np.quantile(waits, 0.95)) if len(waits) else math.inf
        return OVERDUE * max(usual, self.labs.gap, 3 * self.settings.every)

    def _gains(self, blend: Blend) -> tuple[Array, Array]:
        grid, spec, labs = self.labs.grid, self.targets.spec, self.labs[evenly(len(self.labs), PROBES)]
        shares, _ = blend.ensemble.weights_and_scale(blend.state, 0.0)
        estimate = partial(blend.ensemble.uncorrected, weights=shares)
        moves = nudged_slopes(blend.ensemble, spec, grid.rows[labs.grid_rows], estimate)
        if base := blend.ensemble.base:
            level = self.data.values[labs.numbers] if base.log else 1.0
            moves[self.data.inputs.index(BASE)] = 1 / (base.lab_std * level)
        moves *= (spec.scaling.inverse_std * self.domain.std)[:, None]
        in_units = self.scale.std * (self.data.values[labs.numbers] if self.scale.log else 1.0)
        return np.sqrt(np.mean(moves**2, axis=1)), np.mean(moves * in_units, axis=1) / self.domain.std


def _with_used_features(ensemble: Ensemble) -> tuple[Ensemble, Indices]:
    """Only the features that it reads are computed live. Also gives their places among the candidates."""
    base, grades = ensemble.base, ensemble.grades
    read = [one.feature_columns for one in ensemble.members] + ([grades.feature_columns] if grades else [])
    used = np.unique(np.concatenate([[0, base.column if base else 0], *read]))
    used = used[used >= 0]

    def places(columns: Indices) -> Indices:
        return np.where(columns < 0, -1, used.searchsorted(columns))

    return replace(
        ensemble,
        members=tuple(replace(one, feature_columns=places(one.feature_columns)) for one in ensemble.members),
        base=replace(base, column=int(used.searchsorted(base.column))) if base else None,
        grades=replace(grades, feature_columns=places(grades.feature_columns)) if grades else None,
    ), used
