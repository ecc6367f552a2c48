"""The geometric distribution: variance mu + mu^2. It is NB2 with alpha = 1.

A count is the successes before the first failure, at odds of mu.
"""

from dataclasses import dataclass

import numpy as np
from jax import Array
from scipy.special import log_expit

from ..xla.special import exp, log_sigmoids
from .contract import At, Family


@dataclass(frozen=True)
class Geometric(Family):
    def kernel(self, y: Array, at: At) -> Array:
        success, failure = log_sigmoids(at["count"])
        return y * success + failure

    def moments(self, at: At) -> tuple[Array, Array]:
        mu = exp(at["count"])
        return mu, mu * (1 + mu)

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        return np.where(y < 0, 0, -np.expm1((y + 1) * log_expit(at["count"])[:, None]))

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        return rng.poisson(np.exp(at["count"]) * rng.gamma(1.0, 1.0, len(at["count"])))
