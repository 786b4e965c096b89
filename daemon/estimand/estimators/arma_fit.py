"""Fit an ARMA model to errors at uneven times, and choose its order by the F test.

Inside, time is in typical gaps between labs and the errors have a mean square of one. The parameters are the
noise's log variance and, for each component, its log variance and log τ; an oscillation adds log period and phase.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.optimize import minimize
from scipy.special import fdtrc

from estimand.models.arma import Arma, Component
from estimand.models.basis import Array, Indices

MAX_POINTS = 1000  # the newest
MAX_PAIRS = 50_000  # a series with more pairs is cut into blocks that count as independent
SIGNIFICANCE = 0.01  # strict, because each test is of the best among several periods and forms
POINTS_A_PARAMETER = 5
OUTLIER, MAX_OUTLIERS = 4.5, 0.05  # robust standard deviations of the leave-one-out residual; share of the points
# A weak prior on the logs of the variances and of τ. A handful of labs would otherwise claim to have no noise.
USUAL_VARIANCE, USUAL_TAU, PRIOR_WIDTH = math.log(0.5), math.log(5.0), 3.0
PERIODS = (2.05, 2.5, 3.0, 4.0, 6.0, 10.0, 25.0)

Part = tuple[float, ...]


@dataclass(frozen=True)
class _Parameters:
    noise: float
    parts: tuple[Part, ...]

    @property
    def vector(self) -> Array:
        return np.concatenate([[self.noise], *self.parts])

    @property
    def order(self) -> int:
        return sum(map(len, self.parts)) // 2

    def at(self, vector: Array) -> "_Parameters":
        values = iter(vector.tolist())
        return _Parameters(next(values), tuple(tuple(next(values) for _ in part) for part in self.parts))


def fit_arma(times: ArrayLike, errors: ArrayLike, groups: ArrayLike | None = None, max_order: int = 6) -> Arma:
    """The most likely zero-mean process, in the units of `times` and `errors`. NaN is a missing lab.

    The state restarts in each group. `max_order` limits the autoregressive order, which is the size of the state.
    """
    t, y = np.asarray(times, dtype=np.float64), np.asarray(errors, dtype=np.float64)
    labels = np.zeros(len(t), np.intp) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
    rows = np.flatnonzero(np.isfinite(t) & np.isfinite(y))
    rows = rows[np.argsort(t[rows], kind="stable")]
    # Cut by whole groups, since the times may be ages that restart in each.
    newest = np.full(len(t), -np.inf)
    np.maximum.at(newest, labels[rows], t[rows])
    rows = rows[np.lexsort((labels[rows], newest[labels[rows]]))][-MAX_POINTS:]
    if not len(rows):
        raise ValueError("an ARMA model needs at least one error")

    spare = math.ceil(MAX_OUTLIERS * len(rows)) if len(rows) >= 10 else 0
    for _ in range(4):  # a gross outlier hides lesser ones
        series = _Series(t[rows], y[rows], labels[rows])
        model = series.optimise(_Parameters(USUAL_VARIANCE, ((USUAL_VARIANCE, USUAL_TAU),)))
        outliers = series.outliers(model)[:spare]
        if not len(outliers):
            break
        rows, spare = np.delete(rows, outliers), spare - len(outliers)

    while richer := [series.optimise(start) for start in _extensions(series, model, max_order)]:
        chances = [series.f_test(model, candidate) for candidate in richer]
        if min(chances) > SIGNIFICANCE:
            break
        model = richer[int(np.argmin(chances))]
    return series.in_units(model)


def _extensions(series: "_Series", model: _Parameters, max_order: int) -> Iterator[_Parameters]:
    """Starts of a higher order: an exponential turned into an oscillation, or one more of either."""

    def room(orders: int) -> bool:
        parameters = len(model.vector) + 2 * orders
        return model.order + orders <= max_order and POINTS_A_PARAMETER * parameters <= series.count

    def with_oscillation(others: tuple[Part, ...], variance: float, noise: float) -> _Parameters:
        shapes = [(tau, period) for period in PERIODS for tau in (1.0, 4.0)]
        shapes.append((5 * cycle, cycle))
        starts = [
            _Parameters(noise, (*others, (variance, math.log(tau), math.log(period), 0.0))) for tau, period in shapes
        ]
        return min(starts, key=series.log_squares)

    log_variance, cycle = min(series.log_squares(model), 0.0), series.strongest_period(model)
    if room(1):
        for place, part in enumerate(model.parts):
            if len(part) == 2:
                others = model.parts[:place] + model.parts[place + 1 :]
                yield with_oscillation(others, max(part[0], log_variance), log_variance - 2)
                break
        shortest = min(part[1] for part in model.parts)
        taus = (shortest - 2, shortest + 3)
        yield min(
            (_Parameters(model.noise, (*model.parts, (log_variance - 1.5, tau))) for tau in taus),
            key=series.log_squares,
        )
    if room(2):
        yield with_oscillation(model.parts, log_variance - 1, model.noise - 1)


class _Series:
    """Errors in order of group and time, in equal blocks, and their Gaussian likelihood."""

    def __init__(self, times: Array, errors: Array, groups: Indices) -> None:
        gaps = np.diff(times)[(np.diff(groups) == 0) & (np.diff(times) > 0)]
        self.gap = float(np.median(gaps)) if len(gaps) else 1.0
        self.scale = max(float(np.sqrt(np.mean(errors**2))), 1e-100)
        self.count, self.times = len(times), (times - times.min()) / self.gap
        blocks = math.ceil(self.count**2 / MAX_PAIRS)
        padding = (0, -self.count % blocks)
        self.y = np.pad(errors / self.scale, padding).reshape(blocks, -1)
        t, group = (np.pad(values, padding).reshape(blocks, -1) for values in (self.times, groups + 1))
        self.real = group > 0
        related = (group[:, :, None] == group[:, None]) & self.real[:, None]
        # Labs on a schedule share few lags, so the covariance is worked out once for each. Slot 0 is unrelated pairs.
        self.lags, slots = np.unique(np.abs(t[:, :, None] - t[:, None])[related].round(6), return_inverse=True)
        self.slots = np.zeros(related.shape, np.intp)
        self.slots[related] = slots + 1

    def _covariance(self, model: _Parameters) -> tuple[Array, list[Array]]:
        """At each lag, without the noise; and its derivative by each component's parameters."""
        total, slopes = np.zeros(len(self.lags)), []
        for part in model.parts:
            u = self.lags * math.exp(-part[1])
            envelope = np.exp(part[0] - np.minimum(u, 50.0))
            if len(part) == 2:
                value = envelope
                slopes += [value, value * u]
            else:
                omega = 2 * math.pi * math.exp(-part[2])
                angle, sine_gain = omega * self.lags, math.exp(-part[1]) / omega
                cos, sin, sine = envelope * np.cos(angle), envelope * np.sin(angle), part[3] * sine_gain
                value = cos + sine * sin
                slopes += [value, value * u - sine * sin, angle * (sin - sine * cos) + sine * sin, sine_gain * sin]
            total += value
        return total, slopes

    def _whiten(self, covariance: Array, noise: float) -> tuple[Array, Array, float]:
        """Each block's inverse Cholesky factor, the scaled one-step errors, and the log determinant."""
        factors = np.append(0.0, covariance)[self.slots]
        diagonal = np.arange(factors.shape[1])
        factors[:, diagonal, diagonal] += np.where(self.real, math.exp(noise), 1.0)
        for block in factors:
            block[:] = dtrtri(dpotrf(block, lower=True)[0], lower=True)[0]
        return factors, np.vecdot(factors, self.y[:, None]), -2 * float(np.log(factors[:, diagonal, diagonal]).sum())

    def log_squares(self, model: _Parameters) -> float:
        """The log of the mean squared one-step error, each weighted for the gap that it spans."""
        _, innovations, log_determinant = self._whiten(self._covariance(model)[0], model.noise)
        return math.log(max(float(np.sum(innovations**2)), 1e-100) / self.count) + log_determinant / self.count

    def cost(self, model: _Parameters) -> tuple[float, Array]:
        """The negative log likelihood, less a constant, and its gradient."""
        covariance, slopes = self._covariance(model)
        factors, innovations, log_determinant = self._whiten(covariance, model.noise)
        solved = innovations[:, None] @ factors
        pull = factors.mT @ factors - solved.mT * solved
        by_lag = np.bincount(self.slots.ravel(), pull.ravel())[1:]
        by_noise = math.exp(model.noise) * pull.diagonal(axis1=1, axis2=2)[self.real].sum()
        gradient = np.array([by_noise, *(slope @ by_lag for slope in slopes)])
        return (float(np.sum(innovations**2)) + log_determinant) / 2, gradient / 2

    def optimise(self, start: _Parameters) -> _Parameters:
        # Rows of: lower bound, upper bound, the prior's mean, its precision. Labs cannot show a shorter τ or period.
        longest, precision = math.log(10 * self.times.max() + 100), PRIOR_WIDTH**-2
        variance = (math.log(1e-7), math.log(100), USUAL_VARIANCE, precision)
        limits = [variance, (math.log(0.5), longest, USUAL_TAU, precision), (math.log(2), longest, 0, 0), (-1, 1, 0, 0)]
        table = np.array([variance, *(row for part in start.parts for row in limits[: len(part)])])

        def objective(vector: Array) -> tuple[float, Array]:
            cost, gradient = self.cost(start.at(vector))
            away = vector - table[:, 2]
            return (cost + table[:, 3] @ away**2 / 2) / self.count, (gradient + table[:, 3] * away) / self.count

        vector = np.clip(start.vector, table[:, 0], table[:, 1])
        options = {"maxfun": 120, "ftol": 1e-7}
        return start.at(minimize(objective, vector, jac=True, bounds=table[:, :2], options=options).x)

    def f_test(self, simple: _Parameters, rich: _Parameters) -> float:
        """The chance of so great a fall in the residual sum of squares if the simple model is right."""
        added, left = len(rich.vector) - len(simple.vector), self.count - len(rich.vector)
        fall = max(math.expm1(self.log_squares(simple) - self.log_squares(rich)), 0.0)
        return float(fdtrc(added, left, fall * left / added))

    def outliers(self, model: _Parameters) -> Indices:
        """The worst first. A spike's neighbours look wrong too, so only the worst of a run counts."""
        factors, innovations, _ = self._whiten(self._covariance(model)[0], model.noise)
        size = np.abs((innovations[:, None] @ factors)[:, 0] / np.linalg.norm(factors, axis=1))[self.real]
        beside = np.pad(size, 1)
        found = np.flatnonzero((size > OUTLIER * 1.4826 * np.median(size)) & (size >= np.fmax(beside[:-2], beside[2:])))
        return found[np.argsort(-size[found])]

    def strongest_period(self, model: _Parameters) -> float:
        """The peak of the one-step errors' periodogram; a sharp cycle falls between the fixed starts."""
        innovations = self._whiten(self._covariance(model)[0], model.noise)[1]
        frequencies = np.linspace(0, 0.5, 2 * self.y.shape[1] + 1)[1:]
        waves = np.exp(2j * np.pi * self.times[:, None] * frequencies) * innovations[self.real][:, None]
        power = np.abs(np.add.reduceat(waves, np.arange(0, self.count, self.y.shape[1]))) ** 2
        return float(1 / frequencies[power.sum(axis=0).argmax()])

    def in_units(self, model: _Parameters) -> Arma:
        components = []
        for part in model.parts:
            variance, tau = math.exp(part[0]) * self.scale**2, math.exp(part[1]) * self.gap
            if len(part) == 2:
                components.append(Component("exponential", variance, tau))
            else:
                components.append(Component("oscillation", variance, tau, math.exp(part[2]) * self.gap, part[3]))
        return Arma(tuple(components), math.exp(model.noise) * self.scale**2)
