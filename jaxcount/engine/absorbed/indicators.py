"""Weighted least squares on the indicators of some factors' levels, for many fits at once.

The factor with the most levels is solved exactly, by its means. The others are then found by conjugate gradients.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...runtime.workers import side_by_side
from ..rows import Grouped, incidence
from .blocks import Block, blocks, by_size

# Without rounding, one iteration for each level would do.
_ITERATIONS_EACH, _MOST_ITERATIONS = 2, 10_000
# So many rows for each level nearly always link them all, which saves a look at the rest.
_LINKING_ROWS = 10


class Projection(NamedTuple):
    # By factor: (levels, columns).
    effects: dict[str, np.ndarray]
    # For each fit.
    converged: np.ndarray


class Indicators:
    def __init__(self, grouped: Grouped) -> None:
        self.levels, self.blocks, self.fits = grouped.levels, blocks(grouped), len(grouped.batch)
        self.first, *self.others = by_size(self.levels)
        self.owners = {factor: np.arange(self.fits).repeat(count) for factor, count in self.levels.items()}

    def each[Value](self, function: Callable[[Block], Value]) -> list[Value]:
        return side_by_side(function, self.blocks)

    def total(self, function: Callable[[Block], np.ndarray]) -> np.ndarray:
        first, *rest = self.each(function)
        return sum(rest, first)

    def sums(self, factor: str, values: Callable[[Block], np.ndarray]) -> np.ndarray:
        found = self.each(lambda block: block.sums(factor, values(block)))
        return np.concatenate(found) if factor == self.first else sum(found)

    def sums_of_squares(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.total(lambda block: block.rows.sums_of_squares(columns[block.span], weights[block.span]))

    def remove(self, columns: np.ndarray, weights: np.ndarray, target: Any) -> Projection:
        """Take off ``columns``, which is (rows, columns), what the levels explain.

        Each fit's and column's ``target`` is about the weighted sum of squares that may be left of that.
        """
        self.each(lambda block: block.weigh(weights[block.span]))
        means = dict(zip(self.blocks, self.each(lambda block: block.means(columns[block.span])), strict=True))
        found = self._of_others(columns, means, target) if self.others else Projection({}, np.ones(self.fits, bool))

        def take_off(block: Block) -> np.ndarray:
            own = means[block] - block.means_of(found.effects) if self.others else means[block]
            for factor, effects in (found.effects | {self.first: own}).items():
                columns[block.span] -= effects.take(block.codes[factor], axis=0)
            return own

        return found._replace(effects=found.effects | {self.first: np.concatenate(self.each(take_off))})

    def _of_others(self, columns: np.ndarray, means: dict[Block, np.ndarray], target: Any) -> Projection:
        """On the equations that are left once the first factor is solved for. Each fit and column has its own steps."""
        ends, first = np.cumsum([len(self.owners[factor]) for factor in self.others])[:-1], self.first
        owners = np.concatenate([self.owners[factor] for factor in self.others])
        by_fit = incidence(owners, self.fits)

        def stacked(sums: Callable[[Block, str], np.ndarray]) -> np.ndarray:
            return self.total(lambda block: np.concatenate([sums(block, factor) for factor in self.others]))

        def apart(values: np.ndarray) -> dict[str, np.ndarray]:
            return dict(zip(self.others, np.split(values, ends), strict=True))

        def crossed(effects: dict[str, np.ndarray]) -> np.ndarray:
            def of_block(block: Block) -> np.ndarray:
                every = effects | {first: -block.means_of(effects)}
                return np.concatenate([block.crossed(factor, every) for factor in self.others])

            return self.total(of_block)

        diagonal = np.maximum(stacked(lambda block, own: block.sums(own, block.weights)), 1e-300)[:, None]
        residual = stacked(
            lambda block, own: block.matrices[own] @ columns[block.span] - block.crossed(own, {first: means[block]})
        )
        solution, direction = np.zeros_like(residual), residual / diagonal
        left = by_fit @ (residual * direction)
        for _ in range(min(_ITERATIONS_EACH * (np.bincount(owners).max() + 2), _MOST_ITERATIONS)):
            if not (going := left > target).any():
                break
            moved = diagonal * direction + crossed(apart(direction))
            bend = by_fit @ (direction * moved)
            step = np.where(going & (bend > 0), left / bend, 0)[owners]
            solution += step * direction
            residual -= step * moved
            before, left = left, np.where(bend > 0, by_fit @ (residual**2 / diagonal), 0)
            direction = residual / diagonal + np.where(going, left / before, 0)[owners] * direction
        return Projection(apart(solution), ~(left > target).any(axis=1))


def rank(codes: dict[str, np.ndarray], levels: dict[str, np.ndarray]) -> np.ndarray:
    """Each fit's intercepts that are not redundant. Past two factors, only redundancy between pairs is seen.

    The ``codes`` are numbered across the fits.
    """

    def linked_sets(a: str, b: str) -> np.ndarray:
        """Two levels of the smaller factor are linked if they share one of the larger."""
        (many, few), fits = by_size({a: levels[a], b: levels[b]}), len(levels[a])
        size, partner = levels[few].sum(), np.zeros(levels[many].sum(), int)
        partner[codes[many]] = codes[few]
        for step in (max(len(codes[a]) // (_LINKING_ROWS * size), 1), 1):
            ends = partner[codes[many][::step]], codes[few][::step]
            count, labels = connected_components(sparse.coo_array((np.ones(len(ends[0]), bool), ends), (size, size)))
            if count == fits or step == 1:
                break
        return np.bincount(np.arange(fits).repeat(levels[few])[np.unique(labels, return_index=True)[1]])

    order = list(levels)
    spare = (np.max([linked_sets(a, b) for a in order[:place]], axis=0) for place, b in enumerate(order) if place)
    return sum(levels.values()) - sum(spare)
