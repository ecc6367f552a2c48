"""Split the information at a maximum into directions that the data determine and ones that they do not.

A maximum at infinity, of whatever kind, leaves directions with no information. A coefficient that
moves along one of them has no finite estimate. The others have the limiting model's covariance,
which is the inverse of the information on the remaining directions.
"""

from typing import NamedTuple

import numpy as np

from ..core.newton import NOISE, NewtonResult
from .problem import diagonal

# The solver stops a direction at NOISE, so this leaves a margin.
FLAT = 100 * NOISE
# A direction within this factor of flat is spoilt if other directions give it this many times the usual rounding.
_NEARLY_FLAT, _SPOILT = 1e3, 1e3


class NullSpace(NamedTuple):
    covariance: np.ndarray
    # Columns of unit length in the metric, or of zeros.
    directions: np.ndarray
    dimension: np.ndarray
    # The part of the coefficients that lies along them.
    recession_direction: np.ndarray
    # The inverse of the metric, which gives each coefficient's natural scale.
    reach: np.ndarray
    saddle: np.ndarray
    # Rounding in a well-determined direction has spoilt a poorly determined one.
    ill_conditioned: np.ndarray


def null_space(result: NewtonResult, metric: np.ndarray, free: np.ndarray) -> NullSpace:
    """By the generalized eigenvalues of the information against its rounding noise. Those under 1 are null.

    ``metric`` is (fits, parameters, parameters), and ``free`` is (fits, parameters).
    """
    information, theta, weight = result.information, result.theta, result.rounding_scale[:, None]
    both, eye = free[:, :, None] & free[:, None, :], np.eye(free.shape[1])
    metric, own = np.where(both, metric, eye), np.abs(diagonal(information)) * free
    noise = FLAT * (own[..., None] * eye + weight[..., None] * metric)
    unit = diagonal(noise) ** -0.5
    whiten = np.linalg.inv(np.linalg.cholesky(noise * unit[..., None] * unit[:, None])) * unit[:, None]
    signal = np.where(both, information, noise / FLAT)
    values, vectors = np.linalg.eigh(whiten @ signal @ whiten.mT)
    vectors = whiten.mT @ vectors * free[..., None]
    is_flat = np.abs(values) < 1
    covariance = (vectors * np.where(values >= 1, 1 / values, 0)[:, None]) @ vectors.mT
    length = np.einsum("fia,fia->fa", vectors, metric @ vectors)
    flat = vectors * is_flat[:, None]
    recession_direction = (flat @ (flat.mT @ (noise @ np.where(free, theta, 0)[..., None])))[..., 0]
    rounding = np.einsum("fia,fi->fa", vectors**2, own) / (weight * length)
    return NullSpace(
        covariance,
        np.where(is_flat[:, None], vectors / np.sqrt(length)[:, None], 0),
        (is_flat & vectors.any(axis=1)).sum(axis=1),
        recession_direction,
        np.linalg.inv(metric) * both,
        values[:, 0] <= -1,
        ((values < _NEARLY_FLAT) & (rounding > _SPOILT)).any(axis=1),
    )
