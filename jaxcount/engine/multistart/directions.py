"""Directions through a design, in standard deviations, for starts to tilt along."""

import numpy as np

from ...core.design_stats import DesignStats
from ..problem import diagonal

_MOST_AXES = 12


def axes(width: int) -> np.ndarray:
    return np.eye(width)[:_MOST_AXES]


def mixes(count: int, width: int) -> np.ndarray:
    """The same on every call, so that a fit never depends on its batch."""
    return np.random.default_rng(0).normal(size=(count, width))


def per_deviation(found: DesignStats) -> np.ndarray:
    """The reciprocal of each column's standard deviation, and 0 for a constant."""
    spread = diagonal(found.gram) - found.centre**2
    return np.where(spread > 1e-9 * diagonal(found.gram), spread**-0.5, 0)


def standardised(found: DesignStats, mixes: np.ndarray) -> np.ndarray:
    """Predictors with mean 0 and variance 1, each both ways round: (2 * mixes, fits, coefficients)."""
    raw = mixes[:, None] * per_deviation(found)
    mean = np.einsum("dfi,fi->df", raw, found.centre)
    size = np.sqrt(np.einsum("dfi,fij,dfj->df", raw, found.gram, raw) - mean**2)
    unit = np.nan_to_num((raw - mean[..., None] * found.fits["ones"]) / size[..., None])
    return np.stack([unit, -unit], axis=1).reshape(2 * len(mixes), *found.centre.shape)
