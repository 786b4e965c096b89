"""What past batches show of how the inputs move the outputs.

The model is y = G u + level + noise, and the level may drift from batch to batch. Once advice is followed, the inputs
move against that drift, and a plain regression would see their effect vanish or turn round. So both sides are first
reduced to their innovations: what a Kalman filter of the level could not foresee.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import logsumexp

from estimand.advice.power import Power, assess, with_noise
from estimand.estimators.pls import PLS
from estimand.models.basis import Array, Indices

MIN_BATCHES = 8
DRIFTS = (0.0, 0.1, 1.0, 30.0)  # the level's variance from batch to batch, over that of the noise
MIN_DRIFT = 0.25  # in following the level, so that the last batch always counts for about 40% or more
MEMORIES = (1, 2, 4)  # slices of input that an output may depend on, besides all before it
STRENGTHS = np.logspace(-1, 6, 15)  # the effect's variance over that of the noise
MIN_ODDS, MIN_OWN_ODDS = 50.0, 3.0  # for an effect at all, and then on one output
MIN_ERROR_SHARE = 0.003  # of an output's variance: a plant is not linear, even where its data are free of noise
CLEAR, NO_WORSE = 2.5, 1.1  # standard errors of a slope; the factor in held-out error that dropping the rest may cost
TRIALS, MIN_TRIALS = 400, 20  # made-up outputs, to find the test's power; the least for each slice of a trajectory
UNMOVED_VARIANCE = 1e-6  # the variance of a direction in which the inputs never moved


@dataclass(frozen=True, eq=False)
class Response:
    """The linear model of how the inputs move the outputs."""

    gain: Array
    """Outputs × inputs, the inputs' slices laid end to end."""
    error_matrix: Array
    """Δuᵀ·error_matrix·Δu is the squared miss to expect of gain·Δu. It is vast for a move unlike any in the past."""
    level: Array
    """The outputs to expect if the last batch's inputs were run again."""
    level_error: float
    scatter: float
    """Of an output about its forecast. This and `level_error` are root mean squares."""
    odds: float
    """The Bayes factor of an effect against none."""
    components: int
    """The most in any output's PLS model."""

    @property
    def shown(self) -> bool:
        return bool(self.gain.any())


def identify(inputs: Array, outputs: Array) -> Response:
    """`inputs` is batches × tags × slices, oldest first. `outputs` has a column a slice, or one for the batch's end."""
    count, tags, slices = inputs.shape
    x, scale = inputs.reshape(count, -1), np.repeat(spreads(inputs), slices)
    z = (x - x[-1]) / scale
    windows = _windows(tags, slices, outputs.shape[1])
    memory, drift, log_odds = _structure(z, outputs, windows)
    # A mean of Bayes factors is one too, however the outputs' noise is related.
    odds = float(np.exp(min(logsumexp(log_odds) - np.log(len(log_odds)), 100.0)))

    moves, innovations = _kalman_filter(z, drift)[0], _kalman_filter(outputs, drift)[0]
    gain, error_matrix = np.zeros((outputs.shape[1], x.shape[1])), np.zeros((x.shape[1], x.shape[1]))
    noise, components = (innovations**2).mean(axis=0), 0
    for output in np.flatnonzero((log_odds >= np.log(MIN_OWN_ODDS)) & (odds >= MIN_ODDS)):
        window = windows[memory][output]
        seen, least = moves[:, window], MIN_ERROR_SHARE * noise[output]
        gain[output, window], noise[output], used = _clear_slopes(seen, innovations[:, output])
        information = seen.T @ seen + UNMOVED_VARIANCE * count * np.eye(len(window))
        error_matrix[np.ix_(window, window)] += max(noise[output], least) * np.linalg.inv(information)
        components = max(components, used)

    level = _kalman_filter(outputs - z @ gain.T, max(drift, MIN_DRIFT))[1]
    variance = float(noise.mean() * _kalman_filter(outputs, drift)[2][-1])
    level_variance = variance * (1 - 1 / _kalman_filter(outputs, max(drift, MIN_DRIFT))[2][-1]) / (1 + drift)
    return Response(
        gain / scale, error_matrix / np.outer(scale, scale), level, level_variance**0.5, variance**0.5, odds, components
    )


def power_of_test(inputs: Array, columns: int) -> Power:
    """For so many outputs. A made-up final quality follows all the slices, and a trajectory each its own."""
    _, tags, slices = inputs.shape
    windows, trials = _windows(tags, slices, columns), max(TRIALS // columns, MIN_TRIALS)

    def chance(scaled: Array, random: np.random.Generator) -> float:
        z = scaled.reshape(len(scaled), -1)
        effects = [z[:, window] @ random.standard_normal((len(window), trials)) for window in windows[0]]
        log_odds = _evidence(z, with_noise(np.stack(effects, axis=1), random), windows)[1]
        return float(np.mean(logsumexp(log_odds, axis=0, b=1 / columns) >= np.log(MIN_ODDS)))

    return assess(inputs / spreads(inputs)[:, None], chance)


def spreads(inputs: Array) -> Array:
    """Each tag's spread from batch to batch; 1 where it has none."""
    spread = np.sqrt(inputs.var(axis=0).mean(axis=1))
    return np.where(spread > 1e-9 * np.abs(inputs).max(axis=(0, 2)), spread, 1.0)


def _windows(tags: int, slices: int, columns: int) -> list[list[Indices]]:
    """By memory, shortest first, and by output."""
    memories = [memory for memory in MEMORIES if memory < slices and columns > 1] + [slices]
    return [[_window(tags, slices, end, memory) for end in range(slices - columns, slices)] for memory in memories]


def _window(tags: int, slices: int, end: int, memory: int) -> Indices:
    """The columns that can have moved the output of slice `end`: none that come later."""
    return np.arange(tags * slices).reshape(tags, slices)[:, max(end + 1 - memory, 0) : end + 1].ravel()


def _kalman_filter(series: Array, drift: float) -> tuple[Array, Array, Array]:
    """For a level in each column: the innovations scaled to the noise, the last level, the innovations' variances."""
    level, level_variance = series[0], 1.0
    innovations, variances = np.empty_like(series[1:]), np.empty(len(series) - 1)
    for index, row in enumerate(series[1:]):
        variances[index] = variance = level_variance + drift + 1
        innovations[index] = (row - level) / variance**0.5
        level_variance = 1 - 1 / variance
        level = level + level_variance * (row - level)
    return innovations, level, variances


def _structure(z: Array, outputs: Array, windows: list[list[Indices]]) -> tuple[int, float, Array]:
    """The likeliest memory's index and drift, and each output's log Bayes factor for an effect."""
    with_effect, log_odds = _evidence(z, outputs[:, :, None], windows)
    fits = with_effect[..., 0].sum(axis=2)
    # Slices that always moved together fit any memory. The longest claims least, so a shorter one must win clearly.
    memory = int(np.flatnonzero(fits.max(axis=1) >= fits.max() - max(3, outputs.shape[1]))[-1])
    return memory, DRIFTS[fits[memory].argmax()], log_odds[:, 0]


def _evidence(z: Array, outputs: Array, windows: list[list[Indices]]) -> tuple[Array, Array]:
    """For outputs[batch, output, trial]: the log likelihoods by memory and drift, and the log Bayes factors.

    Unlike a p-value, that factor keeps its meaning when the test is run again after every batch.
    """
    without = np.zeros((len(DRIFTS), *outputs.shape[1:]))
    with_effect = np.zeros((len(windows), *without.shape))
    for index, drift in enumerate(DRIFTS):
        moves, (innovations, _, variances) = _kalman_filter(z, drift)[0], _kalman_filter(outputs, drift)
        totals = (innovations**2).sum(axis=0) + 1e-18 * (outputs**2).sum(axis=0) + 1e-300
        without[index] = -(len(moves) * np.log(totals) + np.log(variances).sum()) / 2
        for memory, output in product(range(len(windows)), range(outputs.shape[1])):
            window = windows[memory][output]
            axes, singular, _ = np.linalg.svd(moves[:, window], full_matrices=False)
            signal = np.outer(STRENGTHS, singular**2 / len(window))
            explained = signal / (1 + signal) @ (axes.T @ innovations[:, output]) ** 2 / totals[output]
            complexity = np.log1p(signal).sum(axis=1, keepdims=True)
            factors = -(len(moves) * np.log(np.maximum(1 - explained, 1e-15)) + complexity) / 2
            mean_factor = logsumexp(factors, axis=0, b=1 / len(STRENGTHS))
            with_effect[memory, index, output] = without[index, output] + mean_factor
    log_odds = logsumexp(with_effect, axis=(0, 1), b=1 / (len(windows) * len(DRIFTS))) - without.max(axis=0)
    return with_effect, log_odds


def _clear_slopes(moves: Array, innovations: Array) -> tuple[Array, float, int]:
    """Without the slopes that may be noise: a distant target would drive those slices to their limits too."""
    whole = _, noise, _ = _slopes(moves, innovations)
    # Judged by ridge regression, under which slices that move together share their evidence.
    information = moves.T @ moves
    ridge = max(noise / (innovations @ innovations), 1e-3 / len(moves)) * information.trace()
    weights = np.linalg.solve(information + ridge * np.eye(len(information)), moves.T)
    clear = np.abs(weights @ innovations) > CLEAR * np.sqrt(noise * (weights**2).sum(axis=1))
    if clear.all() or not clear.any():
        return whole
    fewer = _slopes(moves * clear, innovations)
    return fewer if fewer[1] <= NO_WORSE * noise else whole


def _slopes(moves: Array, innovations: Array) -> tuple[Array, float, int]:
    """By PLS: the slopes, the held-out squared error and the number of components."""
    # Innovations have no mean to fit. Each row's mirror image makes it zero, and is held out with that row.
    mirror = np.array([[1.0], [-1.0]])
    model = PLS().fit(np.kron(mirror, moves), (mirror * innovations).ravel(), np.tile(np.arange(len(moves)), 2))
    fitted = model.predictor_
    return (
        fitted.basis.scaling.inverse_std * (fitted.basis.linear @ fitted.weights[1:]),
        fitted.noise,
        model.components_,
    )
