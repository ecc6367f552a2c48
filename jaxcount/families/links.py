"""Links from a predictor to a probability."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from ..xla.settings import namespace
from ..xla.special import exp, log1mexp, log_normal_tails, log_sigmoids, saturate


@dataclass(frozen=True)
class Link:
    name: str
    # From the predictor to log p and log(1 - p).
    log_probs: Callable[[Array], tuple[Array, Array]] = field(compare=False, repr=False)
    # p in NumPy, for samplers, which are called once for each replicate.
    probability: Callable[[np.ndarray], np.ndarray] = field(compare=False, repr=False)
    # Roughly its inverse, for starting values.
    near: Callable[[Any], Any] = field(compare=False, repr=False)
    # Roughly the predictor per unit of logit, which is enough for starting values.
    unit: float
    # What the predictor's exponential is, if it is anything.
    measure: str
    # Where p is 0 to rounding.
    vanishes_at: float

    def log_between(self, lower: Array, upper: Array) -> Array:
        """log(p(upper) - p(lower))."""
        (below_lower, above_lower), (below_upper, above_upper) = self.log_probs(lower), self.log_probs(upper)
        if self.name == "logit":
            # The difference of two logistic curves factorises.
            return below_upper + above_lower + log1mexp(lower - upper)
        # Subtract in the tail where both are small.
        low = lower + upper < 0
        larger = jnp.where(low, below_upper, above_lower)
        return larger + log1mexp(jnp.where(low, below_lower, above_upper) - larger)


def _no_event(x: Array) -> tuple[Array, Array]:
    log_none = -exp(saturate(x, 1))
    return log_none, jnp.where(x < -40, x, log1mexp(log_none))


def _some_event(x: Array) -> tuple[Array, Array]:
    return _no_event(x)[::-1]


def _chance_of_none(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.exp(np.minimum(x, 250)))


def _chance_of_some(x: np.ndarray) -> np.ndarray:
    return -np.expm1(-np.exp(np.minimum(x, 250)))


def _logit(p: Any) -> Any:
    return namespace(p).log(p / (1 - p))


def _near_probit(p: Any) -> Any:
    """Tukey's lambda distribution, which is within 1% of the normal's quantiles from 0.001 to 0.999."""
    return 4.91 * (p**0.14 - (1 - p) ** 0.14)


def _loglog(p: Any) -> Any:
    return namespace(p).log(-namespace(p).log(p))


def _cloglog(p: Any) -> Any:
    return _loglog(1 - p)


LOGIT = Link("logit", log_sigmoids, special.expit, _logit, 1.0, "odds", -60.0)
PROBIT = Link("probit", log_normal_tails, special.ndtr, _near_probit, math.sqrt(3) / math.pi, "", -11.0)
CLOGLOG = Link("cloglog", _some_event, _chance_of_some, _cloglog, 0.65, "", -60.0)
# A hurdle's zero as no event of a Poisson process. The predictor is that process's log mean, and so takes the offset.
NO_EVENT = Link("cloglog", _no_event, _chance_of_none, _loglog, -0.65, "rate", 5.0)
LINKS = {link.name: link for link in (LOGIT, PROBIT, CLOGLOG)}
ZERO_LINKS = {link.name: link for link in (LOGIT, PROBIT, NO_EVENT)}
