"""Weighted least squares on the indicators of some factors' levels, for many fits at once.

The factor with the most levels is solved exactly, by its means. The others are then found by conjugate gradients.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..rows import Rows

_MOST_ITERATIONS = 10_000
# So many rows for each level nearly always link them all, which saves a look at the rest.
_LINKING_ROWS = 10


class Projection(NamedTuple):
    # By factor: (levels, columns).
    effects: dict[str, np.ndarray]
    # For each fit.
    converged: np.ndarray


def _incidence(codes: np.ndarray, levels: int) -> sparse.csc_array:
    """(levels, rows). Its data can be set to the rows' weights."""
    index = np.arange(len(codes) + 1, dtype=np.int32)
    return sparse.csc_array((np.ones(len(codes)), codes.astype(np.int32), index), (levels, len(codes)))


class Indicators:
    def __init__(self, rows: Rows) -> None:
        self.rows, self.codes = rows, rows.level
        self.sizes = {factor: int(count.sum()) for factor, count in rows.levels.items()}
        self.first, *self.others = sorted(self.sizes, key=lambda factor: -self.sizes[factor])
        self.owners = {factor: np.arange(len(count)).repeat(count) for factor, count in rows.levels.items()}

    def sums(self, factor: str, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes[factor], values, self.sizes[factor])

    @cached_property
    def _matrices(self) -> dict[str, sparse.csc_array]:
        return {factor: _incidence(codes, self.sizes[factor]) for factor, codes in self.codes.items()}

    @cached_property
    def _crossings(self) -> dict[tuple[str, str], sparse.coo_array]:
        """For each pair of factors, an entry for each row. Its data too are set to the weights."""
        order, index = [self.first, *self.others], {name: own.indices for name, own in self._matrices.items()}
        return {
            (a, b): sparse.coo_array((self.rows.weights, (index[a], index[b])), (self.sizes[a], self.sizes[b]))
            for place, a in enumerate(order)
            for b in order[place + 1 :]
        }

    def remove(self, columns: np.ndarray, weights: np.ndarray, tolerance: float | np.ndarray) -> Projection:
        """Take off ``columns``, which is (rows, columns), all that the levels explain. The tolerance is relative."""
        for matrix in (*self._matrices.values(), *self._crossings.values()):
            matrix.data = weights
        totals = {factor: np.maximum(self.sums(factor, weights), 1e-300)[:, None] for factor in self.sizes}
        effects = {self.first: self._matrices[self.first] @ columns / totals[self.first]}
        converged = np.ones(len(self.rows.size), bool)
        if self.others:
            size = self.rows.sums_of_squares(columns, weights)
            found, converged = self._of_others(columns, effects[self.first], totals, size * np.square(tolerance))
            effects = found | {self.first: effects[self.first] - self._through_first(found) / totals[self.first]}
        for factor, own in effects.items():
            columns -= own.take(self.codes[factor], axis=0)
        return Projection(effects, converged)

    def _through_first(self, effects: dict[str, np.ndarray]) -> np.ndarray:
        return sum(self._crossings[self.first, factor] @ own for factor, own in effects.items())

    def _of_others(
        self, columns: np.ndarray, means: np.ndarray, totals: dict[str, np.ndarray], target: np.ndarray
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """On the equations that are left once the first factor is solved for. Each fit and column has its own steps."""
        ends, fits = np.cumsum([self.sizes[factor] for factor in self.others])[:-1], len(self.rows.size)
        back = {pair: matrix.T for pair, matrix in self._crossings.items()}
        owners, diagonal = (np.concatenate([own[name] for name in self.others]) for own in (self.owners, totals))
        by_fit = _incidence(owners, fits)

        def apart(stacked: np.ndarray) -> dict[str, np.ndarray]:
            return dict(zip(self.others, np.split(stacked, ends), strict=True))

        def times(stacked: np.ndarray) -> np.ndarray:
            effects, found = apart(stacked), apart(product := diagonal * stacked)
            effects[self.first] = -self._through_first(effects) / totals[self.first]
            for (a, b), matrix in self._crossings.items():
                found[b] += back[a, b] @ effects[a]
                if a != self.first:
                    found[a] += matrix @ effects[b]
            return product

        residual = np.concatenate([self._matrices[b] @ columns - back[self.first, b] @ means for b in self.others])
        solution, direction = np.zeros_like(residual), residual / diagonal
        left = by_fit @ (residual * direction)
        for _ in range(_MOST_ITERATIONS):
            if not (going := left > target).any():
                break
            bend = by_fit @ (direction * (moved := times(direction)))
            step = np.where(going & (bend > 0), left / bend, 0)[owners]
            solution += step * direction
            residual -= step * moved
            before, left = left, np.where(bend > 0, by_fit @ (residual**2 / diagonal), 0)
            direction = residual / diagonal + np.where(going, left / before, 0)[owners] * direction
        return apart(solution), ~(left > target).any(axis=1)

    def _linked_sets(self, a: str, b: str) -> np.ndarray:
        """For each fit: the sets of two factors' levels that share no row."""
        size, owners = self.sizes[a] + self.sizes[b], np.r_[self.owners[a], self.owners[b]]
        for rows in (slice(_LINKING_ROWS * size), slice(None)):
            ends = self.codes[a][rows], self.codes[b][rows] + self.sizes[a]
            count, labels = connected_components(sparse.coo_array((np.ones(len(ends[0]), bool), ends), (size, size)))
            if count == len(self.rows.size) or len(ends[0]) == len(self.rows.y):
                break
        return np.bincount(owners[np.unique(labels, return_index=True)[1]], minlength=len(self.rows.size))

    def rank(self) -> np.ndarray:
        """Each fit's intercepts that are not redundant. Past two factors, only redundancy between pairs is seen."""
        order = list(self.sizes)
        spare = (np.max([self._linked_sets(a, b) for a in order[:k]], axis=0) for k, b in enumerate(order) if k)
        return sum(self.rows.levels.values()) - sum(spare)
