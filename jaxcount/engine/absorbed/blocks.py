"""Runs of rows that hold whole levels of the first factor, so that each can be worked on alone, in a core's cache."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from ...families.rowwise import SMALL_PIECE
from ...runtime.batch import Column
from ..rows import Grouped, Rows, incidence

# A block has so many rows for each level of the other factors, because it has sums for all of those.
_ROWS_EACH = 5


def pieces(sizes: np.ndarray) -> list[np.ndarray]:
    """Runs of fits that are worked on together. A fit that is large enough for several blocks is alone."""
    large = sizes > SMALL_PIECE
    new = (np.diff((np.cumsum(sizes) - sizes) // SMALL_PIECE) != 0) | large[1:] | large[:-1]
    return np.split(np.arange(len(sizes)), np.flatnonzero(new) + 1)


def by_size(levels: dict[str, np.ndarray]) -> list[str]:
    """The factors. The first has the most levels, and a large fit's rows must be in order of it."""
    return sorted(levels, key=lambda factor: -levels[factor].sum())


class Block:
    """``span`` is its place among all the rows. It numbers its own levels of the first factor from 0."""

    def __init__(self, grouped: Grouped, span: slice, factors: list[str]) -> None:
        self.rows, self.span, (self.first, *self.others) = Rows(grouped), span, factors
        self.codes, self.sizes = self.rows.level, {name: int(count.sum()) for name, count in grouped.levels.items()}

    def sums(self, factor: str, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes[factor], values, self.sizes[factor])

    @cached_property
    def matrices(self) -> dict[str, sparse.csc_array]:
        return {factor: incidence(codes, self.sizes[factor]) for factor, codes in self.codes.items()}

    @cached_property
    def _crossings(self) -> dict[tuple[str, str], sparse.coo_array]:
        """For each pair of factors, an entry for each row."""
        index, sizes = {name: own.indices for name, own in self.matrices.items()}, self.sizes
        pairs = ((a, b) for a in index for b in index if a != b)
        return {
            (a, b): sparse.coo_array((self.rows.weights, (index[a], index[b])), (sizes[a], sizes[b])) for a, b in pairs
        }

    def weigh(self, weights: np.ndarray) -> None:
        for matrix in (*self.matrices.values(), *self._crossings.values()):
            matrix.data = weights
        self.weights, self._totals = weights, np.maximum(self.sums(self.first, weights), 1e-300)[:, None]

    def means(self, columns: np.ndarray) -> np.ndarray:
        return self.matrices[self.first] @ columns / self._totals

    def means_of(self, effects: dict[str, np.ndarray]) -> np.ndarray:
        """Of what the other factors' effects give each row."""
        return sum(self._crossings[self.first, factor] @ own for factor, own in effects.items()) / self._totals

    def crossed(self, factor: str, effects: dict[str, np.ndarray]) -> np.ndarray:
        """One factor's weighted sums of what the others' effects give each row."""
        return sum(self._crossings[factor, other] @ own for other, own in effects.items() if other != factor)


def blocks(grouped: Grouped) -> list[Block]:
    batch, factors = grouped.batch, by_size(grouped.levels)
    rows, step = (
        int(batch.size.sum()),
        max(SMALL_PIECE, _ROWS_EACH * sum(grouped.levels[own][0] for own in factors[1:])),
    )
    if len(batch) > 1 or rows <= step:
        return [Block(grouped, slice(0, rows), factors)]
    codes, found = batch.stacked(factors[0]), []
    for low, high in pairwise([*np.unique(codes.searchsorted(codes[::step])), rows]):
        columns = {name: Column(own.values, own.start + low) for name, own in batch.columns.items()}
        own = replace(batch, size=np.array([high - low]), columns=columns)
        levels = grouped.levels | {factors[0]: codes[high - 1 : high] - codes[low] + 1}
        own = own.with_stacked(**{factors[0]: codes[low:high] - codes[low]})
        found.append(Block(Grouped(own, levels), slice(low, high), factors))
    return found
