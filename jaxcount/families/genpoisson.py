"""Consul's generalized Poisson, GP-1: variance mu / (1 - delta)^2, below the mean for delta < 0.

f = theta (theta + delta y)^(y - 1) exp(-theta - delta y) / y!, with theta = mu (1 - delta), and
f = 0 where theta + delta y <= 0. The dispersion predictor is log(variance / mean), as in glmmTMB;
statsmodels reports delta / (1 - delta).
"""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..xla.settings import namespace
from ..xla.special import at_least_one, exp, exp_and_expm1, log, log_excess, reciprocal
from . import rowwise
from .contract import COUNT, At, Family, Guess, Predictor, Sketch, SpecialCase
from .poisson import Poisson, saturated


def _delta(log_variance_ratio: Any) -> Any:
    return 0.0 - namespace(log_variance_ratio).expm1(-log_variance_ratio / 2)


DELTA = Predictor("dispersion", term="delta", natural=_delta, stops=(math.log(1 / 4), 0.0))


@dataclass(frozen=True)
class GenPoisson(Family):
    title = "generalized Poisson"
    contains = (SpecialCase(Poisson(), on_boundary=False),)
    predictors = (COUNT, DELTA)
    in_bursts = True
    bound = "delta is at its lower bound, max(-1, -min(theta) / 4)"

    def kernel(self, y: Array, at: At) -> Array:
        one_less_delta, minus_delta = exp_and_expm1(-0.5 * at["dispersion"])
        mu = exp(at["count"])
        rate, surplus = mu * one_less_delta - minus_delta * y, one_less_delta * (mu - y)
        per_count = reciprocal(at_least_one(y))
        log_fold = log_excess(jnp.where(y > 1, rate * per_count, 1.0), jnp.where(y > 1, surplus * per_count, 0.0))
        positive = at["count"] - 0.5 * at["dispersion"] + (y - 1) * log_fold
        return jnp.where(y > 0, jnp.where(rate > 0, positive, -jnp.inf), 0.0) - surplus

    def count_term(self, y: Array, at: At) -> Array:
        return saturated(y) - log(at_least_one(y))

    def slack(self, at: At) -> tuple[Array, ...]:
        """delta >= max(-1, -theta / 4). Beyond that the probabilities sum to well over 1."""
        one_less_delta, minus_delta = exp_and_expm1(-0.5 * at["dispersion"])
        return 1 - minus_delta, 0.25 * exp(at["count"]) * one_less_delta - minus_delta

    def moments(self, at: At) -> tuple[Array, Array]:
        return exp(at["count"]), exp(at["count"] + at["dispersion"])

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        delta = _delta(at["dispersion"])
        # For delta >= 0 it is the total size of a branching process.
        born = total = rng.poisson(np.exp(at["count"]) * (1 - delta))
        alive = np.arange(len(total))
        while (going := (born > 0) & (delta[alive] > 0)).any():
            alive = alive[going]
            born = rng.poisson(born[going] * delta[alive])
            total[alive] += born
        if len(under := np.flatnonzero(delta < 0)):
            total[under] = self._sample_underdispersed(rng, rowwise.take(at, under))
        return total

    def _sample_underdispersed(self, rng: np.random.Generator, at: At) -> np.ndarray:
        """Rejection from a Poisson of the same mean: the ratio of the two is log-concave and peaks near it."""

        def log_odds(y: np.ndarray, at: At) -> np.ndarray:
            return rowwise.log_prob(self, y, at) - rowwise.log_prob(Poisson(), y, at)

        mu = np.exp(at["count"])
        peak = np.max([log_odds(np.maximum(np.floor(mu) + step, 0), at) for step in range(-2, 4)], axis=0)
        draws, waiting = np.zeros(len(mu), dtype=np.int64), np.arange(len(mu))
        while len(waiting):
            draws[waiting] = rng.poisson(mu[waiting])
            shortfall = peak[waiting] - log_odds(draws[waiting], rowwise.take(at, waiting))
            waiting = waiting[rng.exponential(size=len(waiting)) < shortfall]
        return draws

    def guess(self, sketch: Sketch) -> Guess:
        return {"dispersion": jnp.log1p(jnp.maximum(sketch.factorial_ratio - sketch.mean, 0.05))}
