"""Proportional odds: logit P(Y <= j) = threshold_j - x'b, over the levels that a fit observes.

The signs are those of R's ``MASS::polr`` and ``ordinal::clm``.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from .contract import COUNT, THRESHOLD, At, Family
from .special import log1mexp, log_sigmoids

# Stands for an infinite threshold, below the first level and above the last, without making NaN.
FAR = 1e30


@dataclass(frozen=True)
class Ordinal(Family):
    """While fitting, y is a level's rank and a row sees the thresholds "lower" and "upper".

    Afterwards y is the outcome itself and a row has its fit's whole scale: "levels", padded with NaN,
    and "cuts" from -FAR to FAR.
    """

    predictors = (COUNT, THRESHOLD)
    link = "cumulative"

    def kernel(self, y: Array, at: At) -> Array:
        if "levels" in at:
            return jnp.where(at["levels"] == y[:, None], self._by_level(at), -jnp.inf).max(axis=1)
        # The difference of two logistic curves factorises, which avoids subtracting them.
        below_upper = log_sigmoids(at["upper"] - at["count"])[0]
        above_lower = log_sigmoids(at["lower"] - at["count"])[1]
        return below_upper + above_lower + log1mexp(at["lower"] - at["upper"])

    def _by_level(self, at: At) -> Array:
        around = {"count": at["count"][:, None], "lower": at["cuts"][:, :-1], "upper": at["cuts"][:, 1:]}
        return jnp.where(jnp.isnan(at["levels"]), -jnp.inf, self.kernel(at["levels"], around))

    def moments(self, at: At) -> tuple[Array, Array]:
        levels, probability = jnp.nan_to_num(at["levels"]), jnp.exp(self._by_level(at))
        mean = (probability * levels).sum(axis=1)
        return mean, (probability * (levels - mean[:, None]) ** 2).sum(axis=1)

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        passed = (at["levels"][:, None] <= y[..., None]).sum(axis=2)
        return expit(np.take_along_axis(at["cuts"], passed, axis=1) - at["count"][:, None])

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        level = (rng.logistic(at["count"], size=len(at["count"]))[:, None] > at["cuts"][:, 1:]).sum(axis=1)
        return at["levels"][np.arange(len(level)), level]
