"""One step of iterative learning: the Δu with the least ‖e − GΔu‖² + λ‖Δu‖² + ΔuᵀDΔu, within the limits."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from estimand.advice.learning import swarm
from estimand.advice.learning.gain import MIN_BATCHES, Response, identify, spreads
from estimand.advice.learning.limits import StepLimits
from estimand.advice.learning.trust import TrustRegion, review, rms
from estimand.models.basis import Array

EFFORT = 0.02  # λ, over the square of the greatest gain
MAX_STEP = 0.5  # of the range of the past batches
MAX_FAILURES = 2  # failed moves with no success between; then it holds
FAR = 100.0  # spreads; where the search for the limit of reach ends if the bounds are open

Action = Literal["move", "on target", "no effect", "stuck", "go back"]
Obstacle = Literal["limits", "data", "failures"]


@dataclass(frozen=True, eq=False)
class LearningStep:
    """The inputs for the next batch, and why they are so."""

    action: Action
    inputs: Array
    """Tags × slices."""
    expected: Array
    """The outputs that the model expects of them."""
    response: Response
    allowed: StepLimits
    """The limits of this step, with those that the data set."""
    kept: list[int]
    """The batches that the model rests on. The step is from the last of them."""
    obstacle: Obstacle | None = None
    """What keeps the target out of reach."""
    least_error: float = 0.0
    """The error that the model expects to be left in the end."""


def next_step(
    inputs: Array, outputs: Array, target: Array, limits: StepLimits, now: StepLimits, explore: float
) -> LearningStep:
    """`limits` hold for every batch and `now` for the next alone. Both are tightened, and leave room for a curve."""
    region = review(inputs, outputs, target)
    kept, response = _model(inputs, outputs, region)
    if response.odds < 1 and len(kept) < len(inputs):  # with no sign of an effect, the failed forecasts were chance
        region = TrustRegion(list(range(len(inputs))), 0, np.full_like(region.radius, np.inf), 0)
        kept, response = _model(inputs, outputs, region)
    failed, last, inputs = kept[-1] < len(inputs) - 1, inputs[kept[-1]], inputs[kept]
    error, stay = target - response.level, now.repair(last)
    low, high = inputs.min(axis=0), inputs.max(axis=0)
    beyond, longest = explore * (high - low), np.minimum(MAX_STEP * (high - low), region.radius[:, None])
    low, high = np.maximum(low - beyond, last - longest), np.minimum(high + beyond, last + longest)
    # Where the user's limits force a move, they overrule those of the data.
    allowed = now.within(np.minimum(low, stay), np.maximum(high, stay)).tightened()

    def step(action: Action, curves: Array) -> LearningStep:
        expected = response.level + response.gain @ (curves - last).ravel()
        return LearningStep(action, curves, expected, response, allowed, kept)

    if failed:
        return step("go back", stay)
    if region.recent_failures >= (MAX_FAILURES if response.shown else 1) and rms(error) > response.scatter:
        return replace(step("stuck", stay), obstacle="failures", least_error=rms(error))
    if not response.shown:
        return step("no effect", stay)
    if rms(error) <= response.level_error:
        return step("on target", stay)

    problem = _Problem(response, error, last, np.repeat(spreads(inputs), last.shape[1]))
    moved = step("move", problem.solve(allowed, stay))
    if rms(target - moved.expected) > 0.99 * rms(target - step("stuck", stay).expected):
        moved = step("stuck" if rms(error) > response.scatter else "on target", stay)
    enough = max(response.scatter, 0.1 * rms(error))
    if rms(target - moved.expected) > enough:
        everywhere = StepLimits(np.full_like(last, -np.inf), np.full_like(last, np.inf), np.full(len(last), np.inf))
        least, unbound = problem.least_error(limits), problem.least_error(everywhere)
        if least > enough:
            return replace(moved, obstacle="limits" if unbound < 0.8 * least else "data", least_error=least)
    return moved


def _model(inputs: Array, outputs: Array, region: TrustRegion) -> tuple[list[int], Response]:
    """Moves on trial have failed too if they undo the evidence that led to them."""
    response = identify(inputs[region.kept], outputs[region.kept])
    earlier = region.kept[: len(region.kept) - region.on_trial]
    if not response.shown and region.on_trial and len(earlier) >= MIN_BATCHES:
        before = identify(inputs[earlier], outputs[earlier])
        if before.shown:
            return earlier, before
    return region.kept, response


@dataclass(frozen=True, eq=False)
class _Problem:
    response: Response
    error: Array
    last: Array
    scale: Array

    def solve(self, limits: StepLimits, start: Array, caution: float = 1.0) -> Array:
        """The swarm searches in units of each tag's spread, about the last batch."""
        gain, shape = self.response.gain * self.scale, self.last.shape
        error_matrix = self.response.error_matrix * np.outer(self.scale, self.scale)
        penalty = caution * (error_matrix + EFFORT * np.linalg.norm(gain, 2) ** 2 * np.eye(len(self.scale)))
        matrix, goal = np.vstack([gain, np.linalg.cholesky(penalty).T]), np.append(self.error, np.zeros(len(penalty)))

        def moves(curves: Array) -> Array:
            return np.asarray((curves - self.last).reshape(*curves.shape[:-2], -1) / self.scale)

        def curves(moves: Array) -> Array:
            return limits.repair(self.last + (moves * self.scale).reshape(*moves.shape[:-1], *shape))

        box = moves(limits.low), moves(limits.high)
        return curves(swarm.least_squares(matrix, goal, moves(start), box, lambda some: moves(curves(some))))

    def least_error(self, limits: StepLimits) -> float:
        """After many steps: with hardly any caution, but still not in directions that the data never took."""
        start, far = limits.repair(self.last), FAR * self.scale.reshape(self.last.shape)
        best = self.solve(limits.within(start - far, start + far).tightened(), start, caution=0.01)
        return rms(self.error - self.response.gain @ (best - self.last).ravel())
