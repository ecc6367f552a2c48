"""Links for the probability of a zero."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr
from scipy.special import expit, ndtr

from .special import log_sigmoids


@dataclass(frozen=True)
class ZeroLink:
    name: str
    # From the predictor to log p and log(1 - p).
    log_probs: Callable[[Array], tuple[Array, Array]]
    # p in NumPy, for samplers, which are called once for each replicate.
    probability: Callable[[np.ndarray], np.ndarray]
    # Roughly the predictor per unit of logit, which is enough for starting values.
    unit: float
    # Where p is 0 to rounding.
    vanishes_at: float

    def near(self, probability: np.ndarray) -> np.ndarray:
        return self.unit * np.log(probability / (1 - probability))


def _probit(x: Array) -> tuple[Array, Array]:
    return log_ndtr(x, series_order=8), log_ndtr(-x, series_order=8)


LOGIT = ZeroLink("logit", log_sigmoids, expit, 1.0, -60.0)
PROBIT = ZeroLink("probit", _probit, ndtr, math.sqrt(3) / math.pi, -11.0)
ZERO_LINKS = {link.name: link for link in (LOGIT, PROBIT)}
