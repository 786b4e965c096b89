"""What a batch's in-process assays add to the forecast of its final quality.

Each assay counts by its departure from the usual course of the assays. The forecast from the inputs is corrected by a
regression on the last departure, its slope, the mean departure, and that forecast itself. The coefficients depend on
the age of the last assay and on the batch's age now, since the inputs go on telling more while no assay comes. All
values are in the standardised units of the final results.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array
from estimand.models.per_scan import PerScan, plain


class AssaySummary(NamedTuple):
    """A batch's assays so far."""

    age: float
    """Of the last one that counts."""
    predictors: Array
    """The last departure, its slope and the mean departure, each over the usual spread at that age."""
    doubtful: bool
    """The latest is unlike any in training, in its level or in its step from the one before."""


@dataclass(frozen=True, eq=False)
class AssayCourse:
    """The usual course of the assays over a batch."""

    ages: Array
    usual: Array
    spread: Array
    gap: float
    """The usual difference in age between two assays."""
    max_departure: float
    max_step: float
    """These two are in spreads."""

    def departures(self, ages: Array, levels: Array) -> tuple[Array, Array]:
        """Also gives the spread at each."""
        return levels - np.interp(ages, self.ages, self.usual), np.interp(ages, self.ages, self.spread)

    def summarise(self, ages: Array, levels: Array) -> AssaySummary:
        """Of one assay or more, in their order. One that leaps is held until the next is near it."""
        departures, spreads = self.departures(ages, levels)
        z = (departures / spreads).tolist()
        counted: list[int] = []
        held = None
        for at, own in enumerate(z):
            if abs(own - z[counted[-1]]) <= self.max_step if counted else abs(own) <= self.max_departure:
                counted.append(at)
            elif held is not None and abs(own - z[held]) <= self.max_step:
                counted += [held, at]
            else:
                held = at
                continue
            held = None
        if not counted:
            return AssaySummary(-np.inf, np.zeros(3), doubtful=True)
        last, before = counted[-1], counted[-2:][0]
        slope = (departures[last] - departures[before]) * self.gap / max(ages[last] - ages[before], self.gap / 2)
        predictors = np.array([departures[last], slope, departures[counted].mean()]) / spreads[last]
        return AssaySummary(float(ages[last]), predictors, held is not None or abs(z[last]) > self.max_departure)


@dataclass(frozen=True, eq=False)
class AssayModel:
    """The regression, on a grid of the last assay's age and the batch's."""

    course: AssayCourse
    assay_ages: Array
    batch_ages: Array
    table: Array
    """For each pair: the three predictors' coefficients, the forecast's, and the share of its error that is left."""

    def corrected(self, assays: AssaySummary, age: PerScan, value: PerScan, std: PerScan) -> tuple[PerScan, PerScan]:
        """From the forecast without assays, and its standard deviation."""
        if assays.age == -np.inf:
            return value, std
        shares = [np.interp(assays.age, self.assay_ages, one) for one in np.eye(len(self.assay_ages))]
        by_age = np.tensordot(shares, self.table, 1)
        columns = by_age[:, :3].dot(assays.predictors), by_age[:, 3], by_age[:, 4]
        shift, of_forecast, error_left = (plain(np.interp(age, self.batch_ages, column)) for column in columns)
        return value + shift + of_forecast * value, std * error_left
