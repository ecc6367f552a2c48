"""The rows of some fits on the host, each with its level of every factor."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jax import Array
lazy from scipy import sparse

from ..core import likelihood, tiles
from ..families import rowwise
from ..families.contract import At, Family
from ..families.derivatives import RowTerms, derivatives
from ..families.ordinal import FAR
from ..runtime.batch import Batch, Column
from ..runtime.records import take


class Grouped(NamedTuple):
    """A batch in which every row counts, and each fit numbers its levels from 0."""

    batch: Batch
    # By factor: how many levels each fit has.
    levels: dict[str, np.ndarray]

    def take(self, fits: Any) -> Grouped:
        return Grouped(self.batch.take(fits), {factor: count[fits] for factor, count in self.levels.items()})


def repeated(batch: Batch, times: np.ndarray) -> Batch:
    size = np.bincount(batch.owners, times, len(batch)).astype(np.int64)
    start = np.cumsum(size) - size
    columns = {name: Column(batch.stacked(name).repeat(times, axis=0), start) for name in batch.columns}
    return replace(batch, size=size, columns=columns)


def _with_thresholds(batch: Batch) -> Batch:
    """The numbers of the two around each row. A series of choices becomes a row for each."""
    thresholds: Any = batch.layout.thresholds
    stage = np.zeros(())
    if thresholds.stages > 1:
        times = np.minimum(batch.stacked("y") + 1, thresholds.stages).astype(int)
        batch, stage = repeated(batch, times), np.arange(times.sum()) - np.repeat(np.cumsum(times) - times, times)
    return batch.with_stacked(**thresholds.around({"y": batch.stacked("y"), "weights": batch.stacked_weights()}, stage))


def grouped(batch: Batch) -> Grouped:
    if not (counted := batch.stacked_weights() > 0).all():
        batch = repeated(batch, counted)
    return numbered(_with_thresholds(batch) if batch.layout.ordinal else batch)


def numbered(batch: Batch) -> Grouped:
    """In the order that the levels first appear."""
    owners, levels = batch.owners, {}
    for factor in (*batch.layout.factors, *batch.layout.absorbed):
        codes = batch.stacked(factor)
        stride = int(codes.max(initial=0)) + 1
        numbers, keys = pd.factorize(owners * stride + codes)
        levels[factor] = count = np.bincount(keys // stride, minlength=len(batch))
        batch = batch.with_stacked(**{factor: numbers - np.repeat(np.cumsum(count) - count, batch.size)})
    return Grouped(batch, levels)


def incidence(codes: np.ndarray, levels: int) -> sparse.csc_array:
    """(levels, rows), to sum rows by their codes. Its data can be set to their weights."""
    index = np.arange(len(codes) + 1, dtype=np.int32)
    return sparse.csc_array((np.ones(len(codes)), codes.astype(np.int32), index), (levels, len(codes)))


def _weighted_terms(static: tuple[Family, tuple[str, ...], bool], y: Array, weights: Array, at: At) -> RowTerms:
    family, names, whole = static
    return tiles.weigh(weights, derivatives(partial(family.log_prob if whole else family.kernel, y), at, list(names)))


class Rows:
    """One fit after another. Rows are on the last axis."""

    def __init__(self, grouped: Grouped) -> None:
        self.batch, self.levels = grouped
        self.layout, self.size = self.batch.layout, self.batch.size
        self.start = np.cumsum(self.size) - self.size
        self.y, self.weights = self.batch.stacked("y").astype(float), self.batch.stacked_weights()
        self.dimensions = self.layout.dimensions
        # The predictors that random effects move, and all of the family's.
        self.moved = tuple(name for name in self.layout.row_blocks if name in {own.part for own in self.dimensions})
        self.names = tuple(name for name in self.layout.row_blocks if name not in {own.name for own in self.dimensions})

    @cached_property
    def level(self) -> dict[str, np.ndarray]:
        """By factor: each row's level, numbered across the fits."""
        firsts = {factor: np.cumsum(count) - count for factor, count in self.levels.items()}
        return {factor: self.batch.stacked(factor) + first.repeat(self.size) for factor, first in firsts.items()}

    @cached_property
    def jacobians(self) -> dict[str, np.ndarray]:
        """Of each predictor and loading by its block's coefficients: (width, rows)."""
        wanted = (*self.layout.designs, *(term.name for term in self.layout.random))
        tile = {name: np.ascontiguousarray(self.batch.stacked(name).T, float) for name in wanted}
        tile |= {name: self.batch.stacked(name) for name in ("lower", "upper") if self.layout.ordinal}
        found: dict[str, Any] = likelihood.jacobians(self.layout, tile | {"y": self.y})
        return {name: np.ones((1, len(self.y))) if own is None else own for name, own in found.items()}

    @cached_property
    def _given(self) -> dict[str, np.ndarray]:
        given = {name: self.batch.stacked(name) for name in self.layout.family.row_data}
        return given | ({"log_y": np.log(np.maximum(self.y, 1))} if self.layout.family.link == "log" else {})

    def predictors(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """With every effect at 0, and the loadings."""
        at, layout = {}, self.layout
        for name, block in layout.row_blocks.items():
            at[name] = np.einsum("pr,pr->r", theta[:, block.span].T.repeat(self.size, axis=1), self.jacobians[name])
            for offset in layout.offsets(name, self.batch.columns):
                at[name] += self.batch.stacked(offset)
        if layout.ordinal:
            at["lower"][self.batch.stacked("lower") < 0] = -FAR
            at["upper"][self.batch.stacked("upper") >= layout.cuts] = FAR
        return at

    def moved_by(self, at: Mapping[str, np.ndarray], effects: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """The predictors, given each dimension's value on each row."""
        at = dict(at)
        for dimension, u in zip(self.dimensions, effects, strict=True):
            at[dimension.part] = at[dimension.part] + at[dimension.name] * u
        return at

    def terms(self, at: Mapping[str, np.ndarray], names: tuple[str, ...], whole: bool = False) -> RowTerms:
        """Each row's weighted kernel, or ``whole`` log-probability, and its derivatives, with pairs both ways round."""
        own = self._given | {name: at[name] for name in self.names}
        found = rowwise.on_rows(_weighted_terms, (self.layout.family, names, whole), self.y, self.weights, own)
        return found._replace(second=found.second | {(b, a): term for (a, b), term in found.second.items()})

    def only(self, some: np.ndarray) -> Rows:
        """Enough of these rows for their ``terms``."""
        found = copy(self)
        found.y, found.weights, found._given = take((self.y, self.weights, self._given), some)
        return found

    def total(self, values: np.ndarray) -> np.ndarray:
        """Each fit's sums, with the fits on the first axis."""
        return np.moveaxis(np.add.reduceat(values, self.start, axis=-1), -1, 0)

    def products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Each fit's ``left @ right.T``."""
        if (self.size == self.size[0]).all():
            left, right = (own.reshape(len(own), len(self.size), -1).swapaxes(0, 1) for own in (left, right))
            return left @ right.mT
        return np.stack([left[:, span] @ right[:, span].T for span in self._spans])

    @cached_property
    def _spans(self) -> list[slice]:
        return list(map(slice, self.start.tolist(), (self.start + self.size).tolist(), strict=True))

    def times(self, columns: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Each row of ``columns`` times its fit's coefficients. Here and below, rows are on the first axis."""
        return np.concatenate([columns[span] @ own for span, own in zip(self._spans, theta, strict=True)])

    def squares(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each fit's X'WX."""
        return self.products(columns.T * weights, columns.T)

    def sums_of_squares(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Its diagonal."""
        squares = columns * columns
        return np.stack([weights[span] @ squares[span] for span in self._spans])
