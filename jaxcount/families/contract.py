"""What the engine needs to know about a family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from . import rowwise

# Linear predictors and per-row data such as trials, by name; one value a row. While fitting it also has
# "log_y", the log of the row's count or 0 for a zero, because taking it again would double a Poisson's time.
At = Mapping[str, Any]
Guess = dict[str, np.ndarray]


@dataclass(frozen=True)
class Predictor:
    """One linear predictor. Its name is the ``part`` of its coefficients."""

    name: str
    # Without a formula the predictor is one number, reported as ``term`` = ``natural(number)``.
    term: str = "Intercept"
    natural: Callable[[np.ndarray], np.ndarray] | None = None
    # If minus infinity leaves a simpler model: a value at which that model holds to rounding.
    vanishes_at: float | None = None
    # Exact values at which the family's bound can hold a constant predictor.
    stops: tuple[float, ...] = ()
    # Zeros say nothing about it, as in a hurdle's count part.
    positives_only: bool = False
    # Counted in k but not listed, like the error variance of least squares.
    nuisance: bool = False

    @property
    def positive(self) -> bool:
        return self.natural is np.exp


COUNT = Predictor("count")
# The cut points of an ordinal model. A row sees the two around its level, as "lower" and "upper".
THRESHOLD = Predictor("threshold")


class Sketch(NamedTuple):
    """Rough moments of each fit's outcome, for starting values."""

    mean: np.ndarray
    zero_share: np.ndarray
    # E[y(y - 1)] / E[y] net of covariates. Inflation and truncation leave it unchanged.
    factorial_ratio: np.ndarray
    residual_sd: np.ndarray


class Family(ABC):
    """A distribution for one row. Instances are frozen and hashable: they key compiled code.

    The log-probability is ``kernel + count_term``. The split is only for speed: ``count_term`` holds
    what does not involve the mean, so it can be evaluated once per distinct count.
    """

    predictors: tuple[Predictor, ...] = (COUNT,)
    # Per-row data that ``at`` must also hold.
    row_data: tuple[str, ...] = ()
    # The predictors that ``count_term`` reads.
    count_term_reads: tuple[str, ...] = ()
    link: Literal["log", "identity", "cumulative"] = "log"
    smallest_count: int = 0
    # Whether ``slack`` restricts the parameters.
    bounded: bool = False
    # Whether zeros have two explanations, which can give the likelihood several maxima.
    inflated: bool = False

    @abstractmethod
    def kernel(self, y: Array, at: At) -> Array:
        """The terms of the log-probability that involve the mean."""

    def count_term(self, y: Array, at: At) -> Array:
        """The other terms. They are 0 at y = 0."""
        return jnp.zeros_like(y)

    def log_prob(self, y: Array, at: At) -> Array:
        return self.kernel(y, at) + self.count_term(y, at)

    def slack(self, at: At) -> tuple[Array, ...]:
        """Quantities that must not be negative on any row."""
        return ()

    @abstractmethod
    def moments(self, at: At) -> tuple[Array, Array]:
        """The mean and variance of the outcome."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        """One draw a row, in NumPy, which is faster than ``jax.random`` and exact for large means."""

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        """P(Y <= y) for y of shape (rows, points), in NumPy. Override it where a closed form beats the sum."""
        return rowwise.summed_probability(self, y, at)

    def guess(self, sketch: Sketch) -> Guess:
        """Starting values of the predictors (default 0). The count's is added to a least-squares start."""
        return {}
