"""Before the fit: set aside the levels that have no events, and take the level means off the design."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...families.rowwise import SMALL_PIECE
from ...runtime.batch import Batch
from ...runtime.workers import side_by_side
from ..rows import Grouped, Rows
from .blocks import by_size
from .indicators import Indicators, rank

# A column that keeps less than this share of its size is explained by the levels. The fit of them must be finer.
_EXPLAINED, _TOLERANCE = 1e-9, 1e-12


class Prepared(NamedTuple):
    grouped: Grouped
    # For each fit: the intercepts, the levels set aside, and the rows in those.
    counts: np.ndarray
    # For each fit and column: whether it held only 0 and 1.
    indicator: np.ndarray
    # For each fit: whether the first column is an intercept, which the levels replace.
    intercept: np.ndarray


def _renumbered(batch: Batch, factor: str, weights: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's level among its fit's that have events, or -1; how many those are; and how many have none."""
    stride = int(batch.stacked(factor).max()) + 1
    keys, distinct = batch.owners * stride + batch.stacked(factor), None
    if len(batch) * stride > 2 * len(keys):
        keys, distinct = pd.factorize(keys)
    eventful = np.bincount(keys, events) > 0
    owners = (np.arange(len(eventful)) if distinct is None else distinct) // stride
    count, seen = (np.bincount(owners[own], minlength=len(batch)) for own in (eventful, np.bincount(keys, weights) > 0))
    return (
        np.where(eventful, np.cumsum(eventful) - 1 - (np.cumsum(count) - count)[owners], -1)[keys],
        count,
        seen - count,
    )


def with_events(batch: Batch) -> tuple[Grouped, np.ndarray, np.ndarray]:
    """Also the levels and the rows that each fit loses. Those rows are zeros, which say nothing of any slope."""
    weights, factors = batch.stacked_weights(), batch.layout.absorbed
    events = np.where(weights > 0, batch.stacked("y"), 0.0)
    found = side_by_side(lambda factor: _renumbered(batch, factor, weights, events), factors)
    codes, levels, empty = (dict(zip(factors, own, strict=True)) for own in zip(*found, strict=True))
    kept, start = (
        np.all([own >= 0 for own in codes.values()], axis=0) & (weights > 0),
        np.cumsum(batch.size) - batch.size,
    )
    order, batch = np.flatnonzero(kept), batch.with_stacked(**codes)
    if large := len(batch) == 1 and len(order) > SMALL_PIECE:
        # One sort of packed keys is several times quicker than a stable one of the codes.
        order = np.sort(codes[by_size(levels)[0]][order] << 32 | order) & 0xFFFFFFFF

    def taken(name: str) -> np.ndarray:
        return batch.stacked(name).T.take(order, axis=-1).T

    columns = dict(zip(batch.columns, (side_by_side if large else map)(taken, [*batch.columns]), strict=True))
    left = replace(batch, size=np.add.reduceat(kept, start, dtype=np.int64)).with_stacked(**columns)
    return Grouped(left, levels), sum(empty.values()), np.add.reduceat(~kept * weights, start)


def centred_offset(indicators: Indicators, offset: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """About each level of the first factor, so that its exponential is in range."""
    indicators.remove(column := offset[:, None].copy(), weights, np.inf)
    return column[:, 0]


def prepared(batch: Batch) -> Prepared:
    """Every fit must have an event."""
    grouped, *aside = with_events(batch)
    indicators, rows, design = Indicators(grouped), Rows(grouped), grouped.batch.stacked("count")
    indicator = np.column_stack([rows.total(own * own != own) == 0 for own in design.T])
    intercept = rows.total(design[:, 0] != 1) == 0
    columns = np.array(design[:, int(intercept.all()) :], float, order="C")
    size = indicators.sums_of_squares(columns, rows.weights)
    indicators.remove(columns, rows.weights, _TOLERANCE**2 * size)
    if (explained := indicators.sums_of_squares(columns, rows.weights) <= _EXPLAINED**2 * size).any():
        columns[explained.repeat(rows.size, axis=0)] = 0
    design, offset = np.zeros(design.shape[::-1]), np.zeros(len(design))
    design[int(intercept.all()) :] = columns.T
    if "offset" in batch.columns:
        offset = centred_offset(indicators, rows.batch.stacked("offset"), rows.weights)
    grouped = grouped._replace(batch=rows.batch.with_stacked(count=design.T, offset=offset))
    return Prepared(grouped, np.column_stack([rank(rows.level, rows.levels), *aside]), indicator, intercept)
