"""The errors by grade, beside what the model has for each."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from estimand.engine.model import Model
from estimand.offline.scorecard import Scorecard
from estimand.report.page import NOTHING, number

MIN_LABS_FOR_A_BIAS = 5
SIGNIFICANT = 3.0  # standard errors of the mean


class GradeRow(NamedTuple):
    """NaN where no lab was scored."""

    name: str
    fitted_labs: int
    offset: str
    scored_labs: int
    mean_error: float
    """Lab less estimate."""
    standard_error: float
    """Of that mean."""
    rmse: float
    own_gains: Mapping[str, float]

    @property
    def is_biased(self) -> bool:
        return self.scored_labs >= MIN_LABS_FOR_A_BIAS and abs(self.mean_error) > SIGNIFICANT * self.standard_error


def grade_rows(model: Model, card: Scorecard, own_gains: Mapping[str, Mapping[str, float]]) -> list[GradeRow]:
    """The fitted grades, and then those that only the labs have. Empty for a model without grades."""
    fitted = model.ensemble.grades
    if not fitted or card.grades is None:
        return []
    counts = dict(zip(fitted.names, fitted.lab_counts, strict=True))
    offsets = {
        name: f"× {number(np.exp(offset), 4)}" if model.scale.log else number(offset)
        for name, offset in zip(fitted.names, fitted.effects[:, 0] * model.scale.std, strict=True)
    }
    rows = []
    for name in dict.fromkeys([*fitted.names, *card.grades]):
        errors = (card.lab - card.value)[card.grades == name]
        count = len(errors)
        rows.append(
            GradeRow(
                name=name,
                fitted_labs=counts.get(name, 0),
                offset=offsets.get(name, NOTHING),
                scored_labs=count,
                mean_error=errors.mean() if count else np.nan,
                standard_error=errors.std(ddof=1) / count**0.5 if count > 1 else np.nan,
                rmse=np.sqrt(np.mean(errors**2)) if count else np.nan,
                own_gains=own_gains.get(name, {}),
            )
        )
    return rows
