"""Before the fit: set aside the levels that have no events, and take the level means off the design."""

from typing import NamedTuple

import numpy as np

from ...runtime.batch import Batch
from ..rows import Grouped, Rows, numbered, repeated
from .indicators import Indicators

# A column that keeps less than this share of its size is explained by the levels. The fit of them must be finer.
_EXPLAINED, _TOLERANCE = 1e-9, 1e-12


class Prepared(NamedTuple):
    """For some fits. One with no events keeps no rows."""

    grouped: Grouped
    # For each fit: the intercepts, the levels set aside, and the rows in those.
    counts: np.ndarray
    # For each fit and column: whether it held only 0 and 1.
    indicator: np.ndarray
    # For each fit: whether the first column is an intercept, which the levels replace.
    intercept: np.ndarray


def with_events(batch: Batch) -> tuple[Grouped, np.ndarray, np.ndarray]:
    """Also the levels and the rows that each fit loses. Those rows are zeros, which say nothing of any slope."""
    if not (counted := batch.stacked_weights() > 0).all():
        batch = repeated(batch, counted)
    rows = Rows(whole := numbered(batch))
    kept = np.all([(np.bincount(codes, rows.y) > 0)[codes] for codes in rows.level.values()], axis=0)
    if kept.all():
        return whole, np.zeros(len(batch)), np.zeros(len(batch))
    left = numbered(repeated(whole.batch, kept))
    levels = sum(whole.levels.values()) - sum(left.levels.values())
    return left, levels, np.bincount(batch.owners, ~kept * rows.weights, len(batch))


def prepared(batch: Batch) -> Prepared:
    """Every fit must have an event."""
    grouped, *aside = with_events(batch)
    indicators = Indicators(rows := Rows(grouped))
    design = np.array(rows.batch.stacked("count"), float, order="C")
    size, indicator = rows.sums_of_squares(design, rows.weights), rows.total((design * design != design).T) == 0
    intercept = rows.total(design[:, 0] != 1) == 0
    indicators.remove(design, rows.weights, _TOLERANCE)
    design *= (rows.sums_of_squares(design, rows.weights) > _EXPLAINED**2 * size).repeat(rows.size, axis=0)
    offset = np.zeros((len(rows.y), 1))
    if "offset" in batch.columns:
        offset[:, 0] = rows.batch.stacked("offset")
        indicators.remove(offset, rows.weights, 1.0)
    batch = rows.batch.with_stacked(count=design, offset=offset[:, 0])
    return Prepared(grouped._replace(batch=batch), np.column_stack([indicators.rank(), *aside]), indicator, intercept)
