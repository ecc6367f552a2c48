"""Whether the error of a fit's integral is large enough to matter."""

import numpy as np

from ...core.layout import Layout
from .laplace import Influence
from .maximize import AGREEMENT

# In standard errors: the most that Laplace's approximation may have moved an estimate.
_MOST_SHIFT = 0.25
# About how fast the approximation's error grows with the log of an SD, as a multiple of itself.
_GROWTH = 1.5


def doubtful(
    layout: Layout, theta: np.ndarray, covariance: np.ndarray, influence: Influence, nodes: np.ndarray
) -> np.ndarray:
    """An error in the log-likelihood moves a maximum by its slope times the variance."""
    j = layout.diagonals
    relative_error = np.nan_to_num(np.sqrt(covariance[:, j, j]) / np.abs(theta[:, j]), posinf=0)
    shift = _GROWTH * np.abs(influence.error) * relative_error
    return np.where(nodes == 1, ~(shift < _MOST_SHIFT).all(axis=1), influence.error[:, 0] > AGREEMENT)
