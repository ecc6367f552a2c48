"""Successes out of a row's trials, with the log odds of one as the count predictor.

The beta-binomial's chance varies between rows, as a beta with a + b = 1 / sigma. Its variance is the
binomial's times (1 + n sigma) / (1 + sigma).
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from ..xla.special import (
    NEARER_END,
    at_least_one,
    beta_tail,
    exp,
    log1p,
    log_ratio,
    log_sigmoids,
    polynomial,
    reciprocal,
    saturate,
    stirling_error,
)
from .contract import COUNT, At, Family, Guess, Predictor, Sketch, SpecialCase
from .poisson import saturated

SIGMA = Predictor(
    "dispersion",
    term="sigma",
    natural=np.exp,
    vanishes_at=-70.0,
    when_vanished="sigma is 0: the counts vary no more than binomial counts do.",
    stands_for="overdispersion",
)
# Of (log(1 + x) - x) / x^2.
_LOG1P_SERIES = [-1 / 2, 1 / 3, -1 / 4, 1 / 5, -1 / 6, 1 / 7]


@dataclass(frozen=True)
class Binomial(Family):
    row_data = ("trials",)
    link, marginal = "logit", False

    def kernel(self, y: Array, at: At) -> Array:
        success, failure = log_sigmoids(at["count"])
        return jnp.where(y > at["trials"], -jnp.inf, y * success + (at["trials"] - y) * failure)

    def count_term(self, y: Array, at: At) -> Array:
        trials = at["trials"]
        parts = (y, jnp.maximum(trials - y, 0))
        shares = (k * log_ratio(at_least_one(k) / trials, (at_least_one(k) - trials) / trials) for k in parts)
        return jnp.where(y > 0, saturated(parts[0]) + saturated(parts[1]) - saturated(trials) - sum(shares), 0.0)

    def moments(self, at: At) -> tuple[Array, Array]:
        success, failure = map(exp, log_sigmoids(at["count"]))
        return at["trials"] * success, at["trials"] * success * failure

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        failures = at["trials"][:, None] - y
        return np.where(y < 0, 0, np.where(failures > 0, beta_tail(y + 1, failures, at["count"][:, None]), 1))

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        return rng.binomial(at["trials"].astype(np.int64), expit(at["count"]))


def _log_rising(size: Array, steps: Array) -> Array:
    """log(Gamma(size + steps) / Gamma(size) / size^steps), which tends to 0 as the size grows."""
    x = steps * reciprocal(size)
    log_fold, small = log1p(x), x < 1e-3
    bend = jnp.where(small, steps * x * polynomial(jnp.where(small, x, 0.0), _LOG1P_SERIES), size * log_fold - steps)
    # Across a tiny step the difference would have no digits, and the slope at its middle is enough.
    slope = jax.jvp(stirling_error, (jnp.where(steps > 0, size + steps / 2, 1.0),), (jnp.ones_like(x),))[1]
    gammas = jnp.where(x < 1e-4, steps * slope, stirling_error(size + steps) - stirling_error(size))
    return bend + (steps - 0.5) * log_fold + gammas


@dataclass(frozen=True)
class BetaBinomial(Binomial):
    title = "beta-binomial"
    contains = (SpecialCase(Binomial(), on_boundary=True),)
    predictors = (COUNT, SIGMA)
    in_bursts = True

    def kernel(self, y: Array, at: At) -> Array:
        trials, left = at["trials"], jnp.maximum(at["trials"] - y, 0)
        near = saturate(saturate(at["count"], -1, end=NEARER_END), 1, end=NEARER_END)
        # Further out, every count but the likely one has a chance in proportion to the odds.
        beyond = jnp.where(jnp.where(near < 0, y, left) > 0, jnp.where(near < 0, 1, -1) * (at["count"] - near), 0.0)
        at = {**at, "count": near}
        a, b = (exp(chance - at["dispersion"]) for chance in log_sigmoids(at["count"]))
        # Where a is small, the gammas pair off a apart, not n apart. P(Y > 0) then keeps its digits.
        few = (a < trials) & (a < b) & (left + y == trials)
        plain = jnp.where(few, y * at["count"] - (a + y) * log1p(left * reciprocal(b)), super().kernel(y, at))
        whole = _log_rising(b + jnp.where(few, left, a), y + jnp.where(few, a, left))
        return plain + _log_rising(a, y) + _log_rising(b, jnp.where(few, a, left)) - whole + beyond

    def moments(self, at: At) -> tuple[Array, Array]:
        (mean, variance), sigma = super().moments(at), exp(at["dispersion"])
        return mean, variance * (1 + at["trials"] * sigma) / (1 + sigma)

    cdf = Family.cdf

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        a, b = (np.maximum(expit(side * at["count"]) * np.exp(-at["dispersion"]), 1e-300) for side in (1, -1))
        return rng.binomial(at["trials"].astype(np.int64), rng.beta(a, b))

    def guess(self, sketch: Sketch) -> Guess:
        return {"dispersion": -2.0}
