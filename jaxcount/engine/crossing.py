"""An ordinal fit's thresholds on each row, whose curves can cross where slopes differ by threshold."""

from typing import Any, cast

import numpy as np

from ..core.layout import Layout
from ..families.ordinal import Ordinal
from ..runtime.batch import Batch


def row_thresholds(batch: Batch, theta: np.ndarray) -> np.ndarray:
    """Each stacked row's thresholds, from reported coefficients: (rows, cuts)."""
    layout = batch.layout
    blocks = theta[:, layout.spans["threshold"].start :].reshape(len(batch), -1, layout.per_threshold)
    cuts = np.repeat(blocks[..., 0], batch.size, axis=0)
    for j in range(layout.nominal):
        column = batch.stacked("count")[:, j - layout.widths[0] + 1, None]
        cuts -= np.repeat(blocks[..., j + 1], batch.size, axis=0) * column
    return cuts


def crossing(layout: Layout, cuts: np.ndarray, count: np.ndarray) -> Any:
    """The rows on which the cumulative curves cross, which makes a probability negative."""
    return (np.diff(cast(Ordinal, layout.family).curve.probability(cuts - count[:, None])) < -1e-6).any(axis=1)


def crossed(batch: Batch, theta: np.ndarray) -> np.ndarray:
    """The fits that have such a row."""
    if batch.layout.stages > 1:
        return np.zeros(len(batch), bool)
    rows = crossing(batch.layout, row_thresholds(batch, theta), batch.predictors(theta)["count"])
    return np.bincount(batch.owners, rows * batch.stacked_weights(), len(batch)) > 0
