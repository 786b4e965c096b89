"""The baseline of a site that has an inferential already: its `base` formula with the usual bias update."""

from dataclasses import replace

import numpy as np

from estimand.engine.model import Model
from estimand.models.basis import Array
from estimand.models.mode_map import ModeMap
from estimand.training.build_model import ModelBuilder
from estimand.training.candidates import BATCH_BIAS_GAIN, BIAS_GAIN
from estimand.training.cross_validation import CrossValidation, Split
from estimand.training.filter_fit import CorrectionSpec
from estimand.training.regression_members import Regression
from estimand.training.scan_interval import at_interval
from estimand.training.selection import blend


def base_baseline(builder: ModelBuilder, splits: list[Split]) -> tuple[Model, Array] | tuple[None, None]:
    """Also gives its estimates of the held-out labs, in their units. It knows nothing of the grades."""
    base, labs = builder.targets.base, builder.labs.whole()
    if base is None:
        return None, None
    of_base = base(labs.grid.rows[labs.grid_rows])
    validation = CrossValidation(replace(labs, y=labs.y - of_base, known=of_base), splits)
    correction = CorrectionSpec("bias", BATCH_BIAS_GAIN if labs.resets_per_batch else BIAS_GAIN)
    candidate = Regression("the base formula with a bias update", np.array([-1]), ModeMap(), None, correction)
    fitted = blend(validation, [validation.run(candidate)], [candidate.build(validation.data)])
    model, _ = builder.model(replace(fitted, ensemble=replace(fitted.ensemble, base=base)), ModeMap())
    held_out = builder.in_lab_units(fitted.held_out.value + validation.held.known)
    return at_interval(model, builder.settings.every), held_out
