"""A final quality's held-out forecasts at each stage: what the assays add, and how the interval narrows."""

from typing import NamedTuple

import numpy as np

from estimand.models.assays import AssayModel
from estimand.models.ensemble import NORMAL_QUANTILE
from estimand.training.assay_fit import MIN_BATCHES, batch_assays, fit_assays
from estimand.training.build_model import ModelBuilder
from estimand.training.cross_validation import CrossValidation, CVResult, HeldOutForecasts
from estimand.training.selection import Blend
from estimand.words import counted


class Stages(NamedTuple):
    """What was found."""

    assays: AssayModel | None
    held_out: HeldOutForecasts
    """At the final results' own scans, with the assays."""
    narrowing: list[tuple[float, float, float]]
    """At each of several batch ages, the held-out RMSE and half the interval's width."""
    notes: list[str]


def fit_stages(builder: ModelBuilder, validation: CrossValidation, results: list[CVResult], blend: Blend) -> Stages:
    stages, held, data = builder.targets.features.stages, validation.held, builder.data
    ages = np.array([0.0, *(np.array(stages.boundaries) + stages.overlaps)])
    # A stage reads only slices that no longer change, so a batch's last row serves for any age.
    by_age = [validation.blend(results, blend.ensemble.priors, age) for age in ages.tolist()]
    by_age = [one._replace(value=one.value + held.known, std=one.std * blend.state.interval_scale) for one in by_age]
    held_out, model, notes = blend.held_out._replace(value=blend.held_out.value + held.known), None, []
    if batches := batch_assays(data, held, builder.scale):
        fitted = fit_assays(batches, held.y + held.known, ages, np.array([one.value for one in by_age]))
        by_age = [fitted.held_out(one, np.full(len(held), age)) for one, age in zip(by_age, ages, strict=True)]
        held_out, model = fitted.held_out(held_out, held.ages), fitted.model
        notes.append(f"{counted(len(data.assays), 'in-process assay')} served as predictors, and are not scored")
    elif data.assays:
        assays = counted(len(data.assays), "in-process assay")
        notes.append(f"{assays} had no effect: to learn from them takes at least {MIN_BATCHES} batches with some")

    narrowing = []
    for age, (value, std, _, _) in zip(ages.tolist(), by_age, strict=True):
        width = builder.in_lab_units(value + NORMAL_QUANTILE * std) - builder.in_lab_units(
            value - NORMAL_QUANTILE * std
        )
        narrowing.append((age, builder.rmse(held, value - held.known), float(width.mean()) / 2))
    return Stages(model, held_out._replace(value=held_out.value - held.known), narrowing, notes)
