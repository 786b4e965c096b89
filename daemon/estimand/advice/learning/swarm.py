"""A particle swarm for least squares within a box, or any part of it into which a point can be repaired."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from estimand.models.basis import Array

PARTICLES = 60
INERTIA, PULL = 0.7298, 1.49618  # Clerc and Kennedy's constriction
FLIGHT, MAX_FLIGHTS = 20, 400  # a flight is so many rounds between two turns of the axes
PATIENCE, PROGRESS = 14, 1e-4  # it ends when so many flights lower the cost by less than this share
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

    places = repair(random.uniform(low, high, shape))
    places[0] = start
    speeds, best, least = np.zeros(shape), places.copy(), cost(places)
    records: list[float] = []
    for flight in range(MAX_FLIGHTS):
        records.append(least.min())
        if len(records) > PATIENCE and records[-1] >= (1 - PROGRESS) * records[-1 - PATIENCE]:
            break
        stalled = len(records) > PATIENCE // 2 and records[-1] >= (1 - PROGRESS) * records[-1 - PATIENCE // 2]
        leader = best[least.argmin()]
        above, below = leader > low + ON_BOUND, leader < high - ON_BOUND
        free = above & below
        if flight % 2:  # every other flight may lift the leader off the bounds from which the cost falls away
            slope = (matrix @ leader - goal) @ matrix
            free |= np.where(slope > 0, above, below)
        axes, lengths = _valley(curvature, free)
        for _ in range(FLIGHT):
            leader = best[least.argmin()]
            own, shared = (best - places) @ axes, (leader - places) @ axes
            pull = PULL * (random.random(shape) * own + random.random(shape) * shared)
            # A swarm that has closed up would stop short, so now and then a particle is kicked along one axis.
            size = random.normal(size=(PARTICLES, 1)) * 10 ** random.uniform(-3, 0, (PARTICLES, 1))
            kick = (random.random(shape) < 0.3 / len(start)) * lengths * size * np.sqrt(least.min())
            speeds = INERTIA * speeds + (pull + kick) @ axes.T
            if stalled:  # a bound turns a particle out of the valley, so every other one now stops where it meets one
                room = np.where(speeds > 0, high - places, places - low)[::2]
                overshoot = np.abs(speeds[::2]) / np.where(room > ON_BOUND, room, np.inf)
                speeds[::2] /= overshoot.max(axis=1, initial=1.0, keepdims=True)
            moved = repair(places + speeds)
            speeds, places, costs = moved - places, moved, cost(moved)
            better = costs < least
            best[better], least[better] = places[better], costs[better]
    return np.asarray(best[least.argmin()])


def _valley(curvature: Array, free: NDArray[np.bool_]) -> tuple[Array, Array]:
    """The cost's principal axes among the free coordinates, and the length along each that adds one to the cost.

    Random weights drawn by coordinate would throw particles against the sides of a narrow valley.
    """
    axes, steepness = np.eye(len(free)), curvature.diagonal().copy()
    steepness[free], axes[np.ix_(free, free)] = np.linalg.eigh(curvature[np.ix_(free, free)])
    return axes, 1 / np.sqrt(np.maximum(steepness, 1e-14 * steepness.max()))
