"""The geometric distribution: variance mu + mu^2. It is NB2 with alpha = 1.

A count is the successes before the first failure, at odds of mu.
"""

from dataclasses import dataclass

import numpy as np
from jax import Array

from .contract import At, Family
from .negbin import NegBin
from .special import log_sigmoids


def _as_nb2(at: At) -> At:
    return {"dispersion": 0.0, **at}


@dataclass(frozen=True)
class Geometric(Family):
    def kernel(self, y: Array, at: At) -> Array:
        success, failure = log_sigmoids(at["count"])
        return y * success + failure

    def moments(self, at: At) -> tuple[Array, Array]:
        return NegBin().moments(_as_nb2(at))

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        return NegBin().cdf(y, _as_nb2(at))

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        return NegBin().sample(rng, _as_nb2(at))
