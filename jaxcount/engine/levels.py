"""Find each ordinal fit's own levels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import MAX_ORDINAL_LEVELS, InputError
from .batch import Batch


class Levels(NamedTuple):
    values: np.ndarray  # (fits, levels), padded with NaN
    weights: np.ndarray  # padded with 0


def _padded(thresholds: int) -> int:
    """A few sizes only, because each compiles."""
    return 4 * max(1, -(-thresholds // 4)) if thresholds <= 16 else 1 << (thresholds - 1).bit_length()


def recode(batch: Batch) -> tuple[Batch, Levels]:
    """The batch with each outcome replaced by its rank among the values that its fit observes.

    The design gains a column of ones, so that aliasing with the thresholds is ordinary aliasing.
    """
    weights = batch.stacked_weights()
    used = weights > 0
    owners = batch.owners[used]
    codes, values = pd.factorize(batch.stacked("y")[used], sort=True)
    cells, keys = pd.factorize(owners * len(values) + codes, sort=True)
    fit, code = np.divmod(keys, max(len(values), 1))
    rank = np.arange(len(keys)) - np.searchsorted(fit, fit)
    most = int(rank.max(initial=0)) + 1
    if most > MAX_ORDINAL_LEVELS:
        raise InputError(
            f"The ordinal outcome has {most} distinct values in one fit, and the limit is {MAX_ORDINAL_LEVELS}. "
            "Group them into fewer categories, or use a count family."
        )
    thresholds = _padded(most - 1)
    levels = Levels(np.full((len(batch), thresholds + 1), np.nan), np.zeros((len(batch), thresholds + 1)))
    levels.values[fit, rank] = values[code]
    levels.weights[fit, rank] = np.bincount(cells, weights[used])
    y = np.full(len(used), np.nan)
    y[used] = rank[cells]
    design = np.ones((batch.layout.widths[0], len(y)))
    design[1:] = batch.stacked("count").T
    layout = replace(batch.layout, widths=(len(design), thresholds))
    return replace(batch.with_stacked(y=y, count=design.T), layout=layout), levels
