"""The negative binomial, NB2: variance mu + alpha mu^2. Alpha is SAS's k and 1 / theta in R.

With r = 1 / alpha,
log f = lgamma(y + r) - lgamma(r) - log(y!) + y log(alpha mu) - (y + r) log(1 + alpha mu).
It is arranged here so that nothing cancels as alpha goes to 0 or as y grows.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..xla.special import (
    at_least_one,
    beta_tail,
    exp,
    log1p,
    log_excess,
    log_ratio,
    of_one,
    polynomial,
    reciprocal,
    stirling_error,
)
from .contract import COUNT, At, Family, Guess, Predictor, Sketch, SpecialCase
from .geometric import Geometric
from .poisson import Poisson, saturated


def _beside_effects(log_alpha: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Without the effects, alpha takes up their variance too."""
    alpha = np.exp(log_alpha)
    return np.log(np.maximum((1 + alpha) * np.exp(-variance) - 1, alpha / 4))


ALPHA = Predictor(
    "dispersion",
    term="alpha",
    natural=np.exp,
    vanishes_at=-70.0,
    when_vanished="alpha is 0: the counts vary no more than Poisson counts do.",
    stands_for="overdispersion",
    beside_effects=_beside_effects,
)


@of_one
def _log1p_over_x(x: Array) -> Array:
    return polynomial(x, [1, -1 / 2, 1 / 3, -1 / 4, 1 / 5, -1 / 6])


@dataclass(frozen=True)
class NegBin(Family):
    title = "negative binomial"
    contains = (SpecialCase(Poisson(), on_boundary=True), SpecialCase(Geometric(), on_boundary=False))
    predictors = (COUNT, ALPHA)
    count_term_reads = ("dispersion",)

    def kernel(self, y: Array, at: At) -> Array:
        mu, alpha = exp(at["count"]), exp(at["dispersion"])
        shrink = reciprocal(1 + alpha * mu)
        score = (y - mu) * shrink
        ratio, excess = (1 + alpha * y) * shrink, alpha * score
        near_poisson = jnp.abs(excess) < 1e-3
        from_size = jnp.where(
            near_poisson,
            score * _log1p_over_x(jnp.where(near_poisson, excess, 0.0)),
            reciprocal(alpha) * log_ratio(ratio, excess),
        )
        per_count = reciprocal(at_least_one(y))
        from_count = y * log_excess(ratio * mu * per_count, -score * per_count)
        return from_size + jnp.where(y > 0, from_count, 0.0)

    def count_term(self, y: Array, at: At) -> Array:
        alpha = exp(at["dispersion"])
        size = reciprocal(alpha)
        gammas = stirling_error(y + size) - stirling_error(size) - 0.5 * log1p(alpha * y)
        return saturated(y) + jnp.where(y > 0, gammas, 0.0)

    def moments(self, at: At) -> tuple[Array, Array]:
        mu = exp(at["count"])
        return mu, mu * (1 + exp(at["dispersion"]) * mu)

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        # Below this alpha the distribution is Poisson to rounding, and the beta function loses its way.
        log_alpha = np.maximum(at["dispersion"], -25 - np.maximum(at["count"], 0))[:, None]
        return np.where(y < 0, 0, beta_tail(y + 1, np.exp(-log_alpha), log_alpha + at["count"][:, None]))

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        alpha = np.exp(at["dispersion"])
        return rng.poisson(np.exp(at["count"]) * rng.gamma(1 / alpha, alpha, len(at["count"])))

    def guess(self, sketch: Sketch) -> Guess:
        return {"dispersion": jnp.log(jnp.clip(sketch.factorial_ratio / sketch.mean - 1, 0.1, 10))}
