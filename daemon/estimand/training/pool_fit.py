"""Fit one model to a pool's units, and give each unit its own copy.

The units' offsets are fitted first, as a random effect beside the shared model, and taken off their labs. An ordinary
fit on all the labs follows. A unit's copy then has its own tag names, its offset in the lab's scale, and a doubt about
that offset in its Kalman filters, which its later labs resolve.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from estimand.config.root import Config
from estimand.config.sensors import SensorConfig
from estimand.engine.input_checks import TagLimits
from estimand.engine.model import Model
from estimand.engine.types import LabResult
from estimand.errors import TooLittleDataError
from estimand.estimators.gpr import MAX_LIKELIHOOD_ROWS
from estimand.estimators.marginal_likelihood import Fixed
from estimand.history.series import History
from estimand.models.basis import Array
from estimand.offline.scorecard import Baselines, Scorecard
from estimand.offline.tag_limits import limits_from_labs
from estimand.progress import Progress
from estimand.training.data import ExcludedLab, TrainingData
from estimand.training.data_checks import check_labs
from estimand.training.dataset import with_imputed_inputs
from estimand.training.fit import Fit, fit_sensor, training_domain
from estimand.training.pool_data import Unit, pooled, prepare_units
from estimand.training.screening import quick_process
from estimand.training.targets import find_targets
from estimand.training.workers import Workers
from estimand.words import counted, listed, number

USUAL_OFFSET = 0.01  # a variance, over that of the labs
NEW_UNIT_DOUBT = 4.0  # times the variance of the known units' offsets


def fit_pool(
    pool: str, config: Config, history: History, labs: list[LabResult], progress: Progress, jobs: int
) -> dict[str, Fit]:
    """For each of its sensors."""
    names = config.pool(pool)
    units = prepare_units(config, names, history, labs, progress)
    if not units:
        raise TooLittleDataError(
            f"the pool {pool}: none of {listed(names)} has a lab result within its history; export more"
        )
    first, data = units[0], pooled(units)
    check_labs(f"the pool {pool}", first.settings, data)
    offsets, variances = _offsets(units, data, Workers(jobs, progress))
    log, owners = first.settings.scale == "log", np.repeat(offsets, [len(unit.data.labs) for unit in units])
    levelled = [
        lab._replace(value=value)
        for lab, value in zip(data.labs, _plus(data.values, -owners, log).tolist(), strict=True)
    ]
    fit = fit_sensor(first.settings, replace(data, labs=levelled), progress, jobs)
    fit = replace(fit, model=replace(fit.model, lab_limits=limits_from_labs(_used_values(fit, data), log=log)))

    copies = _Copies(pool, units, offsets, variances, fit)
    fits = {unit.name: copies.of_unit(place) for place, unit in enumerate(units)}
    return {name: fits.get(name) or copies.of_new_unit(config.sensors[name]) for name in names}


def _offsets(units: list[Unit], data: TrainingData, workers: Workers) -> tuple[Array, Array]:
    """From their mean, in the lab's units or as logarithms; and their variances."""
    if len(units) < 2:
        return np.zeros(1), np.zeros(1)
    targets = find_targets(units[0].settings, data, with_imputed_inputs(data.scans, training_domain(data)), workers)
    labs = targets.labs.sample(MAX_LIKELIHOOD_ROWS)
    of_labs = np.repeat(np.eye(len(units)), [len(unit.data.labs) for unit in units], axis=0)[labs.numbers]
    best = min(targets.costs, key=targets.costs.__getitem__)
    likelihood = quick_process(labs, best, [Fixed(of_labs @ of_labs.T, USUAL_OFFSET)], steps=50)
    prior, whitened, std = math.exp(likelihood.parameters[-1][0]), likelihood.whiten(of_labs), targets.scale.std
    centring = np.eye(len(units)) - 1 / len(units)
    offsets = centring @ (prior * likelihood.dual_weights() @ of_labs)
    covariance = centring @ (prior * np.eye(len(units)) - prior**2 * whitened.T @ whitened) @ centring
    return offsets * std, np.abs(covariance.diagonal()) * std**2


def _used_values(fit: Fit, data: TrainingData) -> Array:
    dropped = {one.lab.sampled for one in fit.excluded}
    return np.array([lab.value for lab in data.labs if lab.sampled not in dropped])


def _plus(values: Array, offset: Array | float, log: bool) -> Array:
    return np.asarray(values * np.exp(offset) if log else values + offset)


@dataclass(frozen=True, eq=False)
class _Copies:
    """The pool's fit, as each sensor's own."""

    pool: str
    units: list[Unit]
    offsets: Array
    variances: Array
    fit: Fit

    def of_unit(self, place: int) -> Fit:
        fit, unit, offset = self.fit, self.units[place], self.offsets.item(place)
        data, own_labs = unit.data, {lab.sampled + unit.shift: lab for lab in unit.data.labs}
        dropped = [
            ExcludedLab(own_labs[one.lab.sampled], one.why) for one in fit.excluded if self._is_own(one, own_labs)
        ]
        last_scan = data.scans.times.item(data.lab_rows[-1])
        fitted = data.seen_times(last_scan)
        doubt = self.variances.item(place) / fit.model.scale.std**2

        def copy(model: Model) -> Model:
            model = self._renamed(model, unit.settings, offset, doubt, last_scan)
            model = replace(model, trained_from=data.first_time, trained_until=data.last_time)
            return replace(model, tag_limits=data.tag_limits, fitted_labs=fitted)

        start, count = sum(len(one.data.scans) for one in self.units[:place]), len(data.scans)
        judged = [one for one in fit.batches if start <= one.rows.start < start + count]
        size = f"{math.expm1(offset):+.1%}" if fit.model.scale.log else f"{offset:+.3g}"
        return replace(
            self._with_models(copy, unit.settings),
            data=data,
            scorecard=self._scorecard(own_labs, offset),
            excluded=sorted(data.excluded + dropped, key=lambda one: one.lab.sampled),
            notes=[f"{self._of_pool()}; this unit's offset is {size}", *data.notes, *fit.notes],
            batches=[one._replace(rows=slice(one.rows.start - start, one.rows.stop - start)) for one in judged],
        )

    def of_new_unit(self, settings: SensorConfig) -> Fit:
        """Its `data` are those of the first unit."""
        first = self.units[0]
        end = max(unit.data.last_time for unit in self.units)

        def copy(model: Model) -> Model:
            model = self._renamed(model, settings, 0.0, self._doubt_of_new_unit(), end)
            limits = _paired_limits(first.settings, settings, first.data.tag_limits)
            return replace(model, tag_limits=limits, fitted_labs=np.zeros(0), trained_until=end, new_unit=True)

        note = (
            "this unit has no lab result within a history of its own, so it is uncertain until one bears the model out"
        )
        return replace(
            self._with_models(copy, settings),
            data=first.data,
            scorecard=self._scorecard({}, 0.0),
            excluded=[],
            notes=[self._of_pool(), note],
            batches=[],
        )

    def _is_own(self, excluded: ExcludedLab, own_labs: dict[float, LabResult]) -> bool:
        """Whether the pool's fit has dropped it, and it is one of these."""
        return excluded not in self.fit.data.excluded and excluded.lab.sampled in own_labs

    def _doubt_of_new_unit(self) -> float:
        """The variance of its offset, standardised."""
        model = self.fit.model
        return NEW_UNIT_DOUBT * float(np.mean((self.offsets / model.scale.std) ** 2)) + model.ensemble.level_variance

    def _of_pool(self) -> str:
        data, card = self.fit.data, self.fit.scorecard
        batches = f" from {counted(len(np.unique(data.lab_batches)), 'batch')}" if data.kind.batched else ""
        return (
            f"the model is that of the pool {self.pool}, fitted on {len(data.labs)} labs{batches} of "
            f"{listed([unit.name for unit in self.units])}. Over all of them the RMSE is "
            f"{number(card.rmse(card.value), 3)}, and {card.holding} gives {number(card.rmse(card.last_lab), 3)}"
        )

    def _with_models(self, copy: Callable[[Model], Model], settings: SensorConfig) -> Fit:
        fit, names = self.fit, dict(zip(self.fit.model.inputs, settings.model_inputs, strict=True))
        linear, last_lab, base = fit.baselines.linear, fit.baselines.last_lab, fit.baselines.base
        spare = fit.spare_inputs and fit.spare_inputs._replace(tags=tuple(names[tag] for tag in fit.spare_inputs.tags))
        return replace(
            fit,
            model=copy(fit.model),
            baselines=Baselines(copy(linear), copy(last_lab), base and copy(base)),
            ranking={names[tag]: rank for tag, rank in fit.ranking.items()},
            slopes={names[tag]: slope for tag, slope in fit.slopes.items()},
            spare_inputs=spare,
        )

    def _renamed(self, model: Model, settings: SensorConfig, offset: float, doubt: float, time: float) -> Model:
        """`time` is that from which its labs are new."""
        ensemble, state = model.ensemble, model.initial_state
        pairs = zip(ensemble.members, state.kalman_states, strict=True)
        states = tuple(member.for_another_unit(own, doubt) for member, own in pairs)
        return replace(
            model,
            inputs=settings.model_inputs,
            lab=settings.result_tag,
            formulas=settings.signals.formulas_behind(*settings.model_inputs),
            scale=replace(model.scale, mean=model.scale.mean + offset),
            ensemble=replace(ensemble, grades=ensemble.grades and replace(ensemble.grades, tag=str(settings.grade))),
            phases=model.phases and replace(model.phases, tag=str(settings.phase)),
            initial_state=replace(
                state, time=time, batch_key=-1.0 if model.kind.batched else 0.0, kalman_states=states
            ),
        )

    def _scorecard(self, own_labs: dict[float, LabResult], offset: float) -> Scorecard:
        card, log = self.fit.scorecard, self.fit.model.scale.log
        rows, columns = np.isin(card.sampled, list(own_labs)), {}
        for name in (field.name for field in fields(card)):
            if isinstance(column := getattr(card, name), np.ndarray):
                columns[name] = column[rows] if name == "grades" else _plus(column[rows], offset, log)
        columns["sampled"] = np.array([own_labs[time].sampled for time in card.sampled[rows].tolist()])
        return replace(card, **columns)  # type: ignore[arg-type]


def _paired_limits(known: SensorConfig, new: SensorConfig, limits: dict[str, TagLimits]) -> dict[str, TagLimits]:
    """A known unit's, for the tags that have the same roles in the new one."""
    pairs = list(zip(known.inputs, new.inputs, strict=True))
    for old, own in list(pairs):
        if old in known.signals.formulas and own in new.signals.formulas:
            pairs += zip(known.signals.formulas[old].names, new.signals.formulas[own].names, strict=False)
    roles = [(known.grade, new.grade), (known.phase, new.phase)]
    if known.batch and new.batch:
        roles += [(known.batch.id, new.batch.id), (known.batch.age, new.batch.age)]
    return {own: limits[old] for old, own in (*pairs, *roles) if own and old in limits}
