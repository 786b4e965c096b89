"""Members blended by their recent errors, with a calibrated interval and a guard against bad labs."""

import math
import struct
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array
from estimand.models.member import SURPRISE_LIMIT, BasisOutput, KalmanState, Member, TimeSinceLab

COVERAGE = 0.9
NORMAL_QUANTILE = 1.6448536269514722
DISCOUNT = 0.97  # of a member's past squared errors, for each lab
SHARPNESS = 2  # a member's weight falls with this power of its mean squared error
CALIBRATION_STEP = 0.08  # a lab outside the interval widens it by nine times what one inside narrows it
SUSPECT = 6.0  # standard deviations, beyond which a lab waits for the next one to confirm it


class ScanFeatures(NamedTuple):
    """All that a lab result needs to know of the scan at which it was sampled."""

    time: float
    batch: float
    """Any number that is the same throughout a batch and differs between batches; 0 for a continuous unit."""
    age: float
    row: Array
    totals: Array
    """The rate members' summed bases, end to end."""
    doubtful: bool = False
    """Its inputs may be wrong, and then so is what a lab teaches."""

    def pack(self) -> bytes:
        time, batch, age, row, totals, doubtful = self
        return struct.pack("5d", time, batch, age, doubtful, len(row)) + row.tobytes() + totals.tobytes()

    @classmethod
    def unpack(cls, packed: bytes) -> "ScanFeatures":
        flat = np.frombuffer(packed)
        time, batch, age, doubtful, width = flat[:5].tolist()
        return cls(time, batch, age, flat[5 : 5 + int(width)], flat[5 + int(width) :], bool(doubtful))


@dataclass(frozen=True, eq=False)
class HeldOutlier:
    moment: ScanFeatures
    value: float
    surprise: float


@dataclass(frozen=True, eq=False)
class EnsembleState:
    """What the labs so far have taught."""

    time: float
    batch: float
    tracks: tuple[KalmanState, ...]
    errors: Array
    """Each member's discounted mean squared error, every lab scored before it was used."""
    stretch: float
    """The factor that makes the members' standard deviation give an honest interval."""
    suspect: HeldOutlier | None = None
    fallback: "EnsembleState | None" = None
    """The belief from before a jump, or before surprises at doubtful inputs, until a sound lab decides between them."""


class Forecast(NamedTuple):
    value: float
    deviation: float
    uncorrected: float


class UpdateResult(NamedTuple):
    belief: EnsembleState
    forecast: Forecast
    """Made without the lab."""
    confirmed: bool
    """It bore out the suspect before it."""
    undone_after: float
    """It showed that the labs after this time were wrong; infinite where it did not."""


@dataclass(frozen=True, eq=False)
class Ensemble:
    members: tuple[Member, ...]
    priors: Array
    usual_wait: float
    """How old the last lab's sample usually gets before the next is known."""
    unaided_errors: Array
    """The members' errors without labs; these and `unaided_stretch` take over as the last lab ages."""
    unaided_stretch: float
    restarts: bool
    """Whether the residual belongs to one batch."""
    least_deviation: float = 1e-6
    """From the labs' rounding. A run of equal results must not shrink the interval to nothing."""

    @cached_property
    def _totals(self) -> list[tuple[Member, slice]]:
        ends = accumulate((member.offsets[-1] if member.rate_span else 0 for member in self.members), initial=0)
        return [(member, slice(*span)) for member, span in zip(self.members, pairwise(ends), strict=True)]

    def no_totals(self) -> Array:
        return np.zeros(self._totals[-1][1].stop)

    def add_rates(self, totals: Array, row: Array, age: float, elapsed: float) -> Array:
        if not len(totals):
            return totals
        rates = [one.expand(row, age)[0] * (elapsed / one.rate_span) for one in self.members if one.rate_span]
        return totals + np.concatenate(rates)

    def views(self, moment: ScanFeatures) -> list[BasisOutput]:
        row, age, totals = moment.row, moment.age, moment.totals
        return [member.view(row, age, totals[span]) for member, span in self._totals]

    def lapse(self, belief: EnsembleState, moment: ScanFeatures) -> TimeSinceLab:
        if self.restarts and moment.batch != belief.batch:
            return TimeSinceLab(moment.age, True)
        return TimeSinceLab(abs(moment.time - belief.time), False)

    def shares(self, belief: EnsembleState, since_lab: float) -> tuple[list[float], float]:
        """The members' weights, and the stretch of the interval."""
        unaided = min(max((since_lab / self.usual_wait - 1) / 4, 0.0), 1.0)
        stretch = belief.stretch + unaided * (self.unaided_stretch - belief.stretch)
        if len(self.members) == 1:
            return [1.0], stretch
        each = zip(self.priors.tolist(), belief.errors.tolist(), self.unaided_errors.tolist(), strict=True)
        weights = [prior / (now + unaided * (alone - now) + 1e-30) ** SHARPNESS for prior, now, alone in each]
        total = sum(weights)
        return [weight / total for weight in weights], stretch

    def forecast(self, belief: EnsembleState, moment: ScanFeatures) -> Forecast:
        return self.weigh(belief, moment, self.views(moment))[0]

    def weigh(
        self, belief: EnsembleState, moment: ScanFeatures, views: list[BasisOutput]
    ) -> tuple[Forecast, list[float]]:
        """The blend, and each member's own value."""
        lapse = self.lapse(belief, moment)
        shares, stretch = self.shares(belief, lapse.elapsed)
        means, value, uncorrected, square = [], 0.0, 0.0, 0.0
        for member, track, view, share in zip(self.members, belief.tracks, views, shares, strict=True):
            mean, own = member.forecast(track, view, lapse)
            means.append(mean)
            value += share * mean
            uncorrected += share * view.uncorrected
            square += share * (own + (mean - means[0]) ** 2)
        variance = square - (value - means[0]) ** 2  # the members' own, and their disagreement
        return Forecast(value, max(stretch * math.sqrt(variance), self.least_deviation), uncorrected), means

    def fold(self, belief: EnsembleState, moment: ScanFeatures, value: float) -> UpdateResult:
        """Take a lab result, or hold it back as the belief's suspect."""
        views, undone_after = self.views(moment), math.inf
        forecast, means = self.weigh(belief, moment, views)
        given = forecast
        if (fallback := belief.fallback) and not moment.doubtful:
            earlier, its_means = self.weigh(fallback, moment, views)
            miss = abs(value - earlier.value)
            if miss < SURPRISE_LIMIT * earlier.deviation and miss < abs(value - given.value) / 2:
                belief, forecast, means, undone_after = fallback, earlier, its_means, fallback.time
        before, error = belief, value - forecast.value
        surprise, held, corrects = abs(error) / forecast.deviation, belief.suspect, self.members[0].corrects
        # A jump is real when the next lab is nearer to the suspect's error than to none.
        confirmed = corrects and held is not None and 0.5 < error / held.surprise < 2
        if held and confirmed:
            belief = self._update(belief, held.moment, self.views(held.moment), held.value, jump=True)
        if surprise > SUSPECT and not confirmed:
            belief = replace(belief, suspect=HeldOutlier(moment, value, error))
        else:
            belief = self._update(belief, moment, views, value, jump=False)
            squares = (value - np.array(means)) ** 2
            capped = np.minimum(squares, SURPRISE_LIMIT**2 * np.maximum(belief.errors, forecast.deviation**2))
            belief = replace(belief, errors=belief.errors + corrects * (1 - DISCOUNT) * (capped - belief.errors))
            if confirmed or (corrects and moment.doubtful and surprise > SURPRISE_LIMIT):
                belief = replace(belief, fallback=before.fallback or replace(before, suspect=None))
            elif not moment.doubtful:
                belief = replace(belief, fallback=None)
        stretch = belief.stretch * math.exp(CALIBRATION_STEP * ((surprise > NORMAL_QUANTILE) - (1 - COVERAGE)))
        return UpdateResult(replace(belief, stretch=max(stretch, 0.05)), given, confirmed, undone_after)

    def _update(
        self, belief: EnsembleState, moment: ScanFeatures, views: list[BasisOutput], value: float, *, jump: bool
    ) -> EnsembleState:
        lapse = self.lapse(belief, moment)
        parts = zip(self.members, belief.tracks, views, strict=True)
        tracks = tuple(member.fold(track, view, lapse, value, belief.stretch, jump) for member, track, view in parts)
        return replace(belief, time=moment.time, batch=moment.batch, tracks=tracks, suspect=None)
