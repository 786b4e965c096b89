"""Choose a few of many columns by least squares: forward selection, and then swaps.

Each column belongs to an input, and the limit is on the inputs. The search lowers n·ln(RSS) plus a price for each
column and each input, which is what the best of so many useless ones would gain by chance. One projection gives the
RSS after every possible addition, removal and swap. scikit-learn's selectors refit for each candidate, and its matching
pursuit never takes a column back, which leaves a decoy in the place of the inputs that it resembles.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array, Indices

RIDGE = 1e-3  # on columns of unit length, so that copies of one input can be solved for
MIN_ROWS_A_COLUMN = 4
MAX_EXTRA_COLUMNS = 20  # beyond one for each input
MAX_MOVES = 200


class Subset(NamedTuple):
    """The columns that a search ended with."""

    columns: list[int]
    cost: float
    """Lower is better; comparable between searches for the same y."""
    residuals: Array


class SubsetSearch:
    """For one y and its candidate columns. There is no intercept, and the errors are taken to be independent."""

    def __init__(self, x: Array, y: Array, owners: Indices) -> None:
        """`owners` numbers each column's input."""
        self._x = x / (np.linalg.norm(x, axis=0) + 1e-12)
        self._y = y
        self._owners = owners
        self._with_y = y @ self._x
        self._products: dict[int, Array] = {}
        inputs = len(np.unique(owners))
        self._input_price = 2 * math.log(inputs)
        self._column_price = 2 + 2 * math.log(len(owners) / inputs)

    def forward(self, among: Indices, count: int, kept: Collection[int] = ()) -> list[int]:
        """So many columns of different inputs, however little they add; first one of each input in `kept`."""
        columns: list[int] = []
        x, residuals, owners = self._x[:, among], self._y, self._owners[among]
        free, lengths, directions = np.ones(len(among), bool), np.ones(len(among)), np.zeros((len(x), 0))
        while len(columns) < count and free.any():
            allowed = free & np.isin(owners, list(kept)) if len(columns) < len(kept) else free
            best = int(np.where(allowed, (residuals @ x) ** 2 / (lengths + RIDGE), -1.0).argmax())
            direction = (x[:, best] - directions @ (x[:, best] @ directions)) / math.sqrt(lengths[best] + RIDGE)
            directions = np.column_stack([directions, direction])
            residuals = residuals - direction * (direction @ residuals)
            lengths = np.maximum(lengths - (direction @ x) ** 2, 0.0)
            free &= owners != owners[best]
            columns.append(int(among[best]))
        return columns

    def improve(self, start: Sequence[int], max_inputs: int, kept: Collection[int] = ()) -> Subset:
        """Make the best move until none lowers the cost. Each input in `kept` keeps a column of `start`."""
        columns = list(start)
        max_columns = min(len(self._y) // MIN_ROWS_A_COLUMN, max_inputs + MAX_EXTRA_COLUMNS)
        for _ in range(MAX_MOVES):
            costs = self._costs(columns, max_inputs, kept)
            if len(columns) >= max_columns:
                costs[-1, :-1] = np.inf
            out, into = np.unravel_index(costs.argmin(), costs.shape)
            if costs[out, into] > costs[-1, -1] - 1e-6:
                break
            columns = [*columns[:out], *columns[out + 1 :], *([int(into)] if into < len(self._owners) else [])]
        return self.scored(columns)

    def extend(self, start: Sequence[int], among: Indices, max_inputs: int) -> list[int]:
        """Add columns of further inputs at the price of the input alone, so with the benefit of the doubt."""
        columns = list(start)
        while True:
            costs = self._costs(columns, max_inputs, ())[-1]
            fresh = among[~np.isin(self._owners[among], self._owners[columns])]
            if not len(fresh) or costs[fresh].min() - self._column_price > costs[-1]:
                return columns
            columns.append(int(fresh[costs[fresh].argmin()]))

    def scored(self, columns: list[int]) -> Subset:
        x = self._x[:, columns]
        weights = np.linalg.solve(x.T @ x + RIDGE * np.eye(len(columns)), self._with_y[columns])
        squares = self._y @ self._y - weights @ self._with_y[columns]
        cost = self._cost(squares, len(columns), len(set(self._owners[columns])))
        return Subset(columns, float(cost), self._y - x @ weights)

    def _cost(self, squares: Array, columns: Array | int, inputs: Array | int) -> Array:
        price = self._column_price * columns + self._input_price * inputs
        return np.asarray(len(self._y) * np.log(np.maximum(squares, 1e-300)) + price)

    def _costs(self, columns: list[int], max_inputs: int, kept: Collection[int]) -> Array:
        """After each move: the row is the column that goes, and the column the one that comes. The last is none."""
        for column in set(columns) - self._products.keys():
            self._products[column] = self._x[:, column] @ self._x
        products = np.array([self._products[column] for column in columns]).reshape(-1, len(self._owners))
        inverse = np.linalg.inv(products[:, columns] + RIDGE * np.eye(len(columns)))
        weights, projections = inverse @ self._with_y[columns], inverse @ products

        # What each removal gives back: to y's residual, and to each candidate's.
        sizes = np.sqrt(inverse.diagonal())
        of_y = np.append(weights / sizes, 0.0)[:, None]
        of_x = np.pad(projections / sizes[:, None], ((0, 1), (0, 0)))
        with_residual = self._with_y - weights @ products + of_y * of_x
        lengths = 1 + RIDGE - (products * projections).sum(axis=0) + of_x**2
        gains = np.pad(with_residual**2 / np.maximum(lengths, RIDGE), ((0, 0), (0, 1)))
        squares = self._y @ self._y - weights @ self._with_y[columns] + of_y**2 - gains

        owners = self._owners[columns]
        counts = np.bincount(owners, minlength=self._owners.max() + 1)
        leaves = np.append(counts[owners] == 1, False)[:, None]
        same_input = np.append(owners, -1)[:, None] == np.append(self._owners, -2)
        leaves = leaves & ~same_input
        inputs = np.count_nonzero(counts) - leaves + np.append(counts[self._owners] == 0, False)
        after = np.full(squares.shape, len(columns))
        after[:-1] -= 1
        after[:, :-1] += 1
        costs = self._cost(squares, after, inputs)
        costs[(inputs > max_inputs) | (leaves & np.append(np.isin(owners, list(kept)), False)[:, None])] = np.inf
        costs[:, columns] = np.inf
        return costs
