"""Find each ordinal fit's own levels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import MAX_COLUMNS, MAX_ORDINAL_LEVELS
from ..runtime.batch import Batch
from ..runtime.buffers import turn


class Levels(NamedTuple):
    values: np.ndarray  # (fits, levels), padded with NaN
    weights: np.ndarray  # padded with 0
    # The fits past a limit, whose rows are left out.
    too_many: np.ndarray


def _padded(thresholds: int) -> int:
    """A few sizes only, because each compiles."""
    return 4 * max(1, -(-thresholds // 4)) if thresholds <= 16 else 1 << (thresholds - 1).bit_length()


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes into a sorted list that holds every value. Small whole numbers are their own codes."""
    if values.min() >= 0 and (top := values.max()) < max(len(values), 1 << 14):
        whole = values.astype(np.int64, copy=False)
        if whole is values or (whole == values).all():
            return whole, np.arange(int(top) + 1)
    return pd.factorize(values, sort=True)


def recode(batch: Batch) -> tuple[Batch, Levels]:
    """The batch with each outcome replaced by its rank among the values that its fit observes.

    The design gains a column of ones, so that aliasing with the thresholds is ordinary aliasing.
    """
    y = batch.stacked("y")
    weights = batch.stacked_weights() if "weights" in batch.columns else None
    unused = np.isnan(y) if weights is None else weights == 0
    gaps = unused.any()
    codes, values = _distinct(np.where(unused, np.nan_to_num(y[unused.argmin()]), y) if gaps else y)
    cells = np.repeat(np.arange(len(batch)) * len(values), batch.size)
    cells, keys = _distinct(np.add(cells, codes, out=cells))
    totals = np.bincount(cells, ~unused if gaps and weights is None else weights, len(keys))
    seen = totals > 0
    fit, code = np.divmod(keys[seen], len(values))
    rank = np.arange(len(fit)) - np.searchsorted(fit, fit)
    count = np.bincount(fit, minlength=len(batch))
    within = [
        n
        for n in np.unique(count[count <= MAX_ORDINAL_LEVELS]).tolist()
        if _padded(n - 1) * batch.layout.per_threshold <= MAX_COLUMNS
    ]
    if (too_many := count > max(within, default=0)).any():
        batch, levels = recode(batch.with_stacked(y=np.where(too_many[batch.owners], np.nan, y)))
        return batch, levels._replace(too_many=too_many)
    thresholds = _padded(int(count.max()) - 1)
    levels = Levels(np.full((len(batch), thresholds + 1), np.nan), np.zeros((len(batch), thresholds + 1)), too_many)
    levels.values[fit, rank], levels.weights[fit, rank] = values[code], totals[seen]
    ranks = np.zeros(len(keys))
    ranks[seen] = rank
    y = ranks.take(cells, mode="clip")
    if gaps:
        y[unused] = np.nan
    design = np.empty((batch.layout.widths[0], len(y)))
    design[0] = 1
    turn(batch.stacked("count"), design[1:])
    layout = replace(batch.layout, widths=(*batch.layout.widths[:-1], thresholds * batch.layout.per_threshold))
    return replace(batch.with_stacked(y=y, count=design.T), layout=layout), levels
