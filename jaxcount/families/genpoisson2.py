"""The generalized Poisson GP-2: variance mu (1 + alpha mu)^2. It is GP-1 with delta = alpha mu / (1 + alpha mu).

The dispersion predictor is log(1 + alpha), so that alpha can be negative.
"""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..xla.special import exp, expm1, log1p, saturate
from .contract import COUNT, At, Family, Guess, Predictor, Sketch, SpecialCase
from .genpoisson import GenPoisson
from .poisson import Poisson


def _stretch(at: At) -> Array:
    return expm1(at["dispersion"]) * exp(saturate(at["count"], 1, end=100.0))


@dataclass(frozen=True)
class GenPoisson2(Family):
    title = "generalized Poisson (GP-2)"
    contains = (SpecialCase(Poisson(), on_boundary=False),)
    predictors = (COUNT, Predictor("dispersion", term="alpha", natural=np.expm1, stops=(math.log(3 / 4), 0.0)))
    settles = 1
    bound = "alpha is at its lower bound, max(-1 / 4, -1 / (2 max(mu)))"

    def kernel(self, y: Array, at: At) -> Array:
        # As the mean grows without end, the probabilities settle.
        at = {**at, "count": saturate(at["count"], 1, end=100.0)}
        return GenPoisson().kernel(y, {**at, "dispersion": 2 * log1p(_stretch(at))})

    def count_term(self, y: Array, at: At) -> Array:
        return GenPoisson().count_term(y, at)

    def slack(self, at: At) -> tuple[Array, ...]:
        """GP-1's bound, in these terms."""
        return 1 + 2 * _stretch(at), 1 + 4 * expm1(at["dispersion"])

    def moments(self, at: At) -> tuple[Array, Array]:
        mu = exp(at["count"])
        return mu, mu * (1 + _stretch(at)) ** 2

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        stretch = np.expm1(at["dispersion"]) * np.exp(at["count"])
        return GenPoisson().sample(rng, {**at, "dispersion": 2 * np.log1p(stretch)})

    def guess(self, sketch: Sketch) -> Guess:
        return {"dispersion": jnp.log1p(jnp.expm1(GenPoisson().guess(sketch)["dispersion"] / 2) / sketch.mean)}
