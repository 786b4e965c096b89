"""Whether the curve bears on the quality at all, and what a new curve may gain.

Both use additive Gaussian processes, with one RBF a slice, over one stretch of the curve. A yield with an
optimum or a cliff has next to no linear correlation, so a linear test would miss it.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats
from scipy.fft import dct, idct
from scipy.linalg import null_space
from scipy.special import log_ndtr, softmax

from estimand.advice.curve.phases import standardised
from estimand.advice.power import with_noise
from estimand.models.basis import Array, Indices

LENGTH = 1.5  # of the RBF, in standard deviations of its slice
SIGNAL_TO_NOISE = np.geomspace(0.1, 300, 12)
ELSEWHERE = 0.3  # the share of a model's signal that is spread over the whole curve
SHUFFLES = 1999
CONFIDENCE = 0.9
TRIALS = 1000  # made-up qualities, to find the test's power


class Gain(NamedTuple):
    """An expected change, and its interval at CONFIDENCE."""

    expected: float
    lower: float
    upper: float


def _rbf(apart: Array) -> Array:
    return np.exp(-0.5 * (apart / LENGTH) ** 2)


def _spans(slices: int, phases: Sequence[slice]) -> list[slice]:
    """Each phase, the whole, and overlapping halves and quarters: an effect need not keep to a phase."""
    shares = [(start / 8, (start + width) / 8) for width in (8, 4, 2) for start in range(0, 9 - width, width // 2)]
    ends = {(int(start * slices), math.ceil(end * slices)) for start, end in shares}
    return [slice(*span) for span in sorted(ends | {(phase.start, phase.stop) for phase in phases})]


def _shuffles(y: Array) -> Indices:
    """Orders of the batches that keep the spectrum of `y`.

    Real qualities and curves both come in spells. Against plain shuffles, their chance overlap would pass for a link.
    """
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (SHUFFLES, len(y)))
    alike = idct(signs * dct(standardised(stats.rankdata(y)), norm="ortho"), norm="ortho")
    return np.asarray(np.argsort(y)[alike.argsort(axis=1).argsort(axis=1)])


class _Model(NamedTuple):
    """A kernel in its eigenbasis, for each signal-to-noise ratio."""

    shares: Array
    """Of the signal, by slice."""
    basis: Array
    scales: Array

    def log_odds(self, columns: Array) -> Array:
        """[ratio, column], against mere noise, with the scale integrated out."""
        turned = (self.basis.T @ columns) ** 2
        left = (1 / self.scales) @ turned / np.maximum(turned.sum(axis=0), 1e-300)
        return np.asarray(-0.5 * (len(turned) * np.log(left.clip(1e-300)) + np.log(self.scales).sum(axis=1)[:, None]))


class CurveEvidence:
    """Tests the link between past curves and their qualities, and forecasts the gain of a new curve."""

    def __init__(self, z: Array, phases: Sequence[slice], nuisance: Array) -> None:
        """`z` holds the standardised curves. What the columns of `nuisance` explain is not credited to the curve."""
        self._z, self._free, self._spans = z, null_space(nuisance.T), _spans(z.shape[1], phases)

    def residual(self, y: Array) -> Array:
        return np.asarray(self._free @ (self._free.T @ y))

    def p_value(self, *views: Array) -> float:
        """How often shuffled qualities are explained as well as the real ones, in the best of these views of them."""
        order = np.vstack([np.arange(len(self._z)), _shuffles(views[0])])
        shuffled = [self.residual((y / np.linalg.norm(y))[order].T) for y in views]
        best = self._statistics(shuffled)
        return float(np.mean(best >= best[0] - 1e-9))

    def power(self, max_p_value: float, random: np.random.Generator) -> float:
        """The test's chance of finding a quality that follows the curve's mean over one of the stretches."""
        effects = np.column_stack([self._z[:, span].mean(axis=1) for span in self._spans if self._z[:, span].any()])
        linked = with_noise(random.choice(effects, TRIALS, axis=1) * random.choice([-1, 1], TRIALS), random)
        columns = self.residual(np.hstack([linked, random.standard_normal(linked.shape)]))
        with_link, without = np.split(self._statistics([columns / np.linalg.norm(columns, axis=0)]), 2)
        return float(np.mean(with_link > np.quantile(without, 1 - max_p_value)))

    def _statistics(self, views: Sequence[Array]) -> Array:
        """For each column of qualities, how well the best stretch explains it, in the best view."""
        best = np.full(views[0].shape[1], -np.inf)
        for span in self._spans:
            model, straying = self._model(span, 0.0), standardised(np.mean(self._z[:, span] ** 2, axis=1))
            for columns in views:
                # A recipe is usually near an optimum, so a fit in which straying from it pays is less credible.
                best = np.maximum(best, model.log_odds(columns).max(axis=0) + log_ndtr(-straying @ columns))
        return best

    def gain(self, y: Array, change: Array) -> Gain:
        """Of a standardised change to the mean curve: a mixture of Student's t, each model weighted by its odds."""
        freedom, by_slice = self._free.shape[1], _rbf(self._z - change) - _rbf(self._z)
        odds, means, variances = [], [], []
        for model in self._broad_models:
            cross, turned = by_slice @ model.shares @ model.basis, y @ model.basis
            unknown = model.shares @ (2 - 2 * _rbf(change)) - SIGNAL_TO_NOISE * (cross**2 / model.scales).sum(axis=1)
            noise = (turned**2 / model.scales).sum(axis=1) / freedom
            odds.append(model.log_odds(y[:, None])[:, 0])
            means.append(SIGNAL_TO_NOISE * (cross * turned / model.scales).sum(axis=1))
            variances.append(noise * SIGNAL_TO_NOISE * unknown.clip(0))
        return _mixture(softmax(np.ravel(odds)), np.ravel(means), np.sqrt(np.ravel(variances)), freedom)

    @cached_property
    def _broad_models(self) -> list[_Model]:
        """A change outside the stretch that matters most is not known to be harmless."""
        return [self._model(span, ELSEWHERE) for span in self._spans]

    def _model(self, span: slice, elsewhere: float) -> _Model:
        shares = np.full(self._z.shape[1], elsewhere / self._z.shape[1])
        shares[span] += (1 - elsewhere) / (span.stop - span.start)
        kernel = sum(share * _rbf(z[:, None] - z) for share, z in zip(shares, self._z.T, strict=True) if share)
        values, vectors = np.linalg.eigh(self._free.T @ kernel @ self._free)
        return _Model(shares, self._free @ vectors, 1 + np.outer(SIGNAL_TO_NOISE, values.clip(0)))


def _mixture(weights: Array, means: Array, scales: Array, freedom: int) -> Gain:
    reach = float(np.max(np.abs(means) + 10 * scales))
    if not reach:
        return Gain(0.0, 0.0, 0.0)

    def excess(gain: float, share: float) -> float:
        return float(weights @ stats.t.cdf((gain - means / reach) / np.maximum(scales / reach, 1e-9), freedom)) - share

    lower, upper = (reach * optimize.brentq(excess, -2, 2, ((1 + side * CONFIDENCE) / 2,)) for side in (-1, 1))
    return Gain(float(weights @ means), lower, upper)
