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
    # How far the mean moves when each site is left out.
    moves: np.ndarray
    # Cochran's statistic.
    q: float
    converged: bool


def _weighted(estimates: Array, maps: Array, covariances: Array, present: Array) -> tuple[Array, Array, Array, Array]:
    """For NumPy and JAX alike: the mean, each site's precision and pull on it, and the weighted sum of squares."""
    xp = estimates.__array_namespace__()
    weights = xp.linalg.inv(covariances) * present[:, None, None]
    precisions = maps.mT @ weights @ maps
    mean = xp.linalg.solve(precisions.sum(axis=0), xp.einsum("sij,sik,sk->j", maps, weights, estimates))
    weighted = xp.einsum("sij,sj->si", weights, residuals := estimates - maps @ mean)
    return mean, precisions, xp.einsum("sij,si->sj", maps, weighted), (residuals * weighted).sum()


@jax.jit
@jax.value_and_grad
def _deviance(root: Array, estimates: Array, maps: Array, present: Array) -> Array:
    """Of estimates whose own covariances are the identity."""
    spread = maps @ jnp.tril(root.reshape(maps.shape[1:]))
    _, precisions, _, squares = _weighted(
        estimates, maps, total := jnp.eye(maps.shape[1]) + spread @ spread.mT, present
    )
    return squares + present @ jnp.linalg.slogdet(total)[1] + jnp.linalg.slogdet(precisions.sum(axis=0))[1]


def combine(estimates: np.ndarray, covariances: np.ndarray, maps: np.ndarray) -> Pooled:
    """Of two or more sites, each of which estimates its map times its true values."""
    (sites, size), ones = estimates.shape, np.ones(len(estimates))
    mean, precisions, _, q = _weighted(estimates, maps, covariances, ones)
    # The search is in coordinates where a usual site has errors of 1.
    unit, whiten = (
        np.linalg.cholesky(np.linalg.inv(precisions.mean(axis=0))),
        np.linalg.inv(np.linalg.cholesky(covariances)),
    )
    # The sites are padded to a power of two, so that few numbers of them compile.
    places = np.arange(1 << max((sites - 1).bit_length(), 4))
    given = np.einsum("sij,sj->si", whiten, estimates - maps @ mean), whiten @ maps @ unit
    data = *(own[places % sites] for own in given), 1.0 * (places < sites)
    start = np.eye(size) * np.sqrt(max(q / (sites - 1) / size - 1, 0.25))
    with own_settings(), jax.default_device(host()):
        found = optimize.minimize(
            lambda root: jax.device_get(_deviance(root, *data)), start.ravel(), jac=True, options={"gtol": 1e-6}
        )
    root = unit @ np.tril(found.x.reshape(size, size))
    mean, precisions, pulls, _ = _weighted(estimates, maps, covariances + maps @ root @ root.T @ maps.mT, ones)
    total = precisions.sum(axis=0)
    moves = (np.linalg.pinv(total - precisions, hermitian=True) @ pulls[..., None])[..., 0]
    settled = found.jac @ found.hess_inv @ found.jac < 1e-4
    return Pooled(mean, np.linalg.inv(total), root @ root.T, moves, float(q), bool(settled))
