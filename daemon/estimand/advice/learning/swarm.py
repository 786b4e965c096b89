"""A particle swarm for least squares within a box, or any part of it into which a point can be repaired."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from estimand.models.basis import Array

PARTICLES = 60
INERTIA, ACCELERATION = 0.7298, 1.49618  # Clerc and Kennedy's constriction
ITERATIONS_PER_ROUND, MAX_ROUNDS = 20, 400  # the axes are found anew for each round
MAX_STALLED_ROUNDS, MIN_PROGRESS = 14, 1e-4  # it ends when so many rounds lower the cost by less than this share
ON_BOUND = 1e-9


def least_squares(
    matrix: Array, goal: Array, start: Array, box: tuple[Array, Array], repair: Callable[[Array], Array], seed: int = 0
) -> Array:
    """The x with the least ‖matrix·x − goal‖ among the rows that `repair` gives; never worse than `start`.

    The matrix has independent columns, and the box is finite, with sides of the order of one.
    """
    random = np.random.default_rng(seed)
    curvature, (low, high), shape = matrix.T @ matrix, box, (PARTICLES, len(start))

    def cost(points: Array) -> Array:
        return np.asarray(((points @ matrix.T - goal) ** 2).sum(axis=1))

    high = np.maximum(high, low)  # rounding may cross the sides where the limits leave no room
    positions = repair(random.uniform(low, high, shape))
    positions[0] = start
    velocities, best, least = np.zeros(shape), positions.copy(), cost(positions)
    best_costs: list[float] = []
    for round_number in range(MAX_ROUNDS):
        best_costs.append(least.min())
        if _has_stalled(best_costs, MAX_STALLED_ROUNDS):
            break
        stalled = _has_stalled(best_costs, MAX_STALLED_ROUNDS // 2)
        leader = best[least.argmin()]
        above, below = leader > low + ON_BOUND, leader < high - ON_BOUND
        free = above & below
        if round_number % 2:  # every other round may lift the leader off the bounds from which the cost falls away
            slope = (matrix @ leader - goal) @ matrix
            free |= np.where(slope > 0, above, below)
        axes, lengths = _principal_axes(curvature, free)
        for _ in range(ITERATIONS_PER_ROUND):
            leader = best[least.argmin()]
            own, shared = (best - positions) @ axes, (leader - positions) @ axes
            pull = ACCELERATION * (random.random(shape) * own + random.random(shape) * shared)
            # A swarm that has closed up would stop short, so now and then a particle is kicked along one axis.
            size = random.normal(size=(PARTICLES, 1)) * 10 ** random.uniform(-3, 0, (PARTICLES, 1))
            kick = (random.random(shape) < 0.3 / len(start)) * lengths * size * np.sqrt(least.min())
            velocities = INERTIA * velocities + (pull + kick) @ axes.T
            if stalled:  # a bound turns a particle out of the valley, so every other one now stops where it meets one
                room = np.where(velocities > 0, high - positions, positions - low)[::2]
                overshoot = np.abs(velocities[::2]) / np.where(room > ON_BOUND, room, np.inf)
                velocities[::2] /= overshoot.max(axis=1, initial=1.0, keepdims=True)
            moved = repair(positions + velocities)
            velocities, positions, costs = moved - positions, moved, cost(moved)
            better = costs < least
            best[better], least[better] = positions[better], costs[better]
    return np.asarray(best[least.argmin()])


def _has_stalled(best_costs: list[float], rounds: int) -> bool:
    return len(best_costs) > rounds and best_costs[-1] >= (1 - MIN_PROGRESS) * best_costs[-1 - rounds]


def _principal_axes(curvature: Array, free: NDArray[np.bool_]) -> tuple[Array, Array]:
    """The cost's principal axes among the free coordinates, and the length along each that adds one to the cost.

    Random weights drawn by coordinate would throw particles against the sides of a narrow valley.
    """
    axes, steepness = np.eye(len(free)), curvature.diagonal().copy()
    steepness[free], axes[np.ix_(free, free)] = np.linalg.eigh(curvature[np.ix_(free, free)])
    return axes, 1 / np.sqrt(np.maximum(steepness, 1e-14 * steepness.max()))
