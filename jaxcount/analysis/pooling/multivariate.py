"""Multivariate random-effects meta-analysis, by restricted maximum likelihood (Gasparrini and others, 2012)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy import optimize

from ...xla.settings import host, own_settings


class Pooled(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    # Of the sites' true values.
    between: np.ndarray
    # Each site's precision, and how far the mean moves when that site is left out.
    weights: np.ndarray
    moves: np.ndarray
    # Cochran's statistic.
    q: float
    converged: bool


def _weighted(estimates: Array, covariances: Array, present: Array) -> tuple[Array, Array, Array]:
    """For NumPy and JAX alike: the precisions, their mean, and the weighted sum of squares about it."""
    xp = estimates.__array_namespace__()
    weights = xp.linalg.inv(covariances) * present[:, None, None]
    mean = xp.linalg.solve(weights.sum(axis=0), xp.einsum("sij,sj->i", weights, estimates))
    return weights, mean, xp.einsum("si,sij,sj->", estimates - mean, weights, estimates - mean)


@jax.jit
@jax.value_and_grad
def _deviance(root: Array, estimates: Array, covariances: Array, present: Array) -> Array:
    root = jnp.tril(root.reshape(covariances.shape[1:]))
    weights, _, squares = _weighted(estimates, total := covariances + root @ root.T, present)
    return squares + present @ jnp.linalg.slogdet(total)[1] + jnp.linalg.slogdet(weights.sum(axis=0))[1]


def combine(estimates: np.ndarray, covariances: np.ndarray) -> Pooled:
    """Of two or more sites: (sites, values), and (sites, values, values)."""
    (sites, size), ones = estimates.shape, np.ones(len(estimates))
    weights, mean, q = _weighted(estimates, covariances, ones)
    # The search is in coordinates where a usual site has errors of 1.
    unit = np.linalg.cholesky(np.linalg.inv(weights.mean(axis=0)))
    whiten = np.linalg.inv(unit)
    # The sites are padded to a power of two, so that few numbers of them compile.
    places = np.arange(1 << max((sites - 1).bit_length(), 4))
    given = (estimates - mean) @ whiten.T, whiten @ covariances @ whiten.T
    data = *(own[places % sites] for own in given), 1.0 * (places < sites)
    start = np.eye(size) * np.sqrt(max(q / (sites - 1) / size - 1, 0.25))
    with own_settings(), jax.default_device(host()):
        found = optimize.minimize(
            lambda root: jax.device_get(_deviance(root, *data)), start.ravel(), jac=True, options={"gtol": 1e-6}
        )
    root = unit @ np.tril(found.x.reshape(size, size))
    weights, mean, _ = _weighted(estimates, covariances + root @ root.T, ones)
    total = weights.sum(axis=0)
    moves = np.linalg.solve(total - weights, weights @ (estimates - mean)[..., None])[..., 0]
    settled = found.jac @ found.hess_inv @ found.jac < 1e-4
    return Pooled(mean, np.linalg.inv(total), root @ root.T, weights, moves, float(q), bool(settled))
