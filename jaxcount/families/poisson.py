"""The Poisson distribution: log f = y log(mu) - mu - log(y!), with log(mu) the count predictor."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import pdtr

from ..xla.special import HALF_LOG_2PI, at_least_one, exp, exp_and_expm1, log, stirling_error
from .contract import At, Family


def saturated(y: Array) -> Array:
    """The Poisson log-probability of y at a mean of y.

    Families add to this a kernel that is small near the mean. The textbook form instead subtracts
    terms of size y log(y), and loses six digits of the log-likelihood at counts of 1e9.
    """
    safe = at_least_one(y)
    return jnp.where(y > 0, -HALF_LOG_2PI - 0.5 * log(safe) - stirling_error(safe), 0.0)


def log_count(y: Array, at: At) -> Array:
    return at["log_y"] if "log_y" in at else log(at_least_one(y))


@dataclass(frozen=True)
class Poisson(Family):
    title = "Poisson"

    def kernel(self, y: Array, at: At) -> Array:
        log_fold = at["count"] - log_count(y, at)
        fold, excess = exp_and_expm1(log_fold)
        return jnp.where(y > 0, y * (log_fold - excess), -fold)

    def count_term(self, y: Array, at: At) -> Array:
        return saturated(y)

    def moments(self, at: At) -> tuple[Array, Array]:
        mu = exp(at["count"])
        return mu, mu

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        return np.where(y < 0, 0, pdtr(y, np.exp(at["count"])[:, None]))

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        return rng.poisson(np.exp(at["count"]), len(at["count"]))
