"""The geometric distribution: variance mu + mu^2. It is NB2 with alpha = 1."""

from dataclasses import dataclass

import numpy as np
from jax import Array

from .contract import At, Family
from .negbin import NegBin


def _as_nb2(at: At) -> At:
    return {"dispersion": 0.0, **at}


@dataclass(frozen=True)
class Geometric(Family):
    def kernel(self, y: Array, at: At) -> Array:
        return NegBin().kernel(y, _as_nb2(at))

    def count_term(self, y: Array, at: At) -> Array:
        return NegBin().count_term(y, _as_nb2(at))

    def moments(self, at: At) -> tuple[Array, Array]:
        return NegBin().moments(_as_nb2(at))

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        return NegBin().cdf(y, _as_nb2(at))

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        return NegBin().sample(rng, _as_nb2(at))
