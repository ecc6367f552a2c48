"""The negative binomial, NB1: variance mu (1 + alpha). It is NB2 with alpha / mu for its alpha."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..xla.special import NEARER_END, exp, saturate
from .contract import COUNT, At, Family, Guess, Sketch, SpecialCase
from .negbin import ALPHA, NegBin
from .poisson import Poisson


def _as_nb2(at: At) -> At:
    return {"count": at["count"], "dispersion": at["dispersion"] - at["count"]}


@dataclass(frozen=True)
class NegBin1(Family):
    title = "linear negative binomial"
    contains = (SpecialCase(Poisson(), on_boundary=True),)
    predictors = (COUNT, ALPHA)
    in_bursts = True

    def kernel(self, y: Array, at: At) -> Array:
        return NegBin().log_prob(y, _as_nb2({**at, "count": saturate(at["count"], -1, y == 0, NEARER_END)}))

    def moments(self, at: At) -> tuple[Array, Array]:
        mu = exp(at["count"])
        return mu, mu * (1 + exp(at["dispersion"]))

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        return NegBin().cdf(y, _as_nb2(at))

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        return NegBin().sample(rng, _as_nb2(at))

    def guess(self, sketch: Sketch) -> Guess:
        return {"dispersion": jnp.log(jnp.maximum(sketch.factorial_ratio - sketch.mean, 0.2))}
