"""What the engine needs to know about a family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..xla.internals import portable
from . import sums
from .links import Link

# Linear predictors and per-row data such as trials, by name; one value a row. While fitting it also has
# "log_y", the log of the row's count or 0 for a zero, because taking it again would double a Poisson's time.
At = Mapping[str, Any]
Guess = dict[str, ArrayLike]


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
    takes_offset: bool = False
    # It has the design of this other predictor, as a mixture's later components do.
    like: str | None = None
    # For a fit's message: what it means that it has vanished, and what the model is then without.
    when_vanished: str = ""
    stands_for: str = ""
    # For a start: from its value without random effects and their variance, to its value beside them.
    beside_effects: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = field(default=None, repr=False)


COUNT = Predictor("count", takes_offset=True)
# The cut points of an ordinal model. A row sees the two around its level, as "lower" and "upper".
THRESHOLD = Predictor("threshold")


class SpecialCase(NamedTuple):
    family: Family
    # It is reached only as the dispersion vanishes, which changes a likelihood ratio's reference distribution.
    on_boundary: bool


@portable
class Sketch(NamedTuple):
    """Rough moments of one fit's outcome, for starting values."""

    mean: Any
    zero_share: Any
    # E[y(y - 1)] / E[y] net of covariates. Inflation and truncation leave it unchanged.
    factorial_ratio: Any
    residual_sd: Any
    log_exposure: Any


class Family(ABC):
    """A distribution for one row. Only ``kernel`` is required. Equal instances share compiled code.

    The log-probability is ``kernel + count_term``. The split is only for speed: ``count_term`` holds
    what does not involve the mean, so it can be evaluated once per distinct count.
    """

    # What reports call it, if not by its name.
    title: ClassVar[str] = ""
    # The families that are special cases of this one.
    contains: ClassVar[tuple[SpecialCase, ...]] = ()
    predictors: tuple[Predictor, ...] = (COUNT,)
    # Per-row data that ``at`` must also hold.
    row_data: tuple[str, ...] = ()
    # The predictors that ``count_term`` reads.
    count_term_reads: tuple[str, ...] = ()
    link: Literal["log", "logit", "identity", "cumulative"] = "log"
    # The mean is exp(count), so that its coefficients are ratios of means.
    marginal: bool = True
    # Before any wrapper, exp(count) is the mean or the odds, so that its exponentials are ratios of those.
    on_scale: bool = True
    # Of a user's definition, to tell when stored results came from another.
    fingerprint: str = ""
    smallest_count: int = 0
    # If ``slack`` restricts the parameters: what a fit's message says of that bound.
    bound: str = ""
    # What a fit's message adds when no maximum was reached.
    when_stuck: str = ""
    zero_link: Link | None = None
    # Whether zeros have two explanations, which can give the likelihood several maxima.
    inflated: bool = False
    # Whether its maxima are unknown ground, so that every fit gets several starts.
    uncharted: bool = False
    # 1 or -1 if positive counts keep a chance as the count predictor runs off that way, so that steep slopes can win.
    settles: int = 0
    # Whether a tiny mean is rare bursts of any size, so that the positive counts keep a distribution as it vanishes.
    in_bursts: bool = False
    # Whether each row needs a sum over all counts, which then does not depend on its own count.
    normalised_by_sum: bool = False
    components: int = 1
    # Of ordered levels: whether a row is a series of choices to stop or go on.
    sequential: bool = False

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))

    @property
    def counts(self) -> bool:
        """Whether the outcome is a count."""
        return self.link in ("log", "logit")

    @property
    def mean_parts(self) -> list[str]:
        return self.sharing("count")

    @property
    def from_one(self) -> bool:
        """Whether exp(count) is the mean of the positive counts, less one."""
        return False

    def sharing(self, part: str) -> list[str]:
        """The predictors that have this part's design, itself included."""
        return [p.name for p in self.predictors if part in (p.name, p.like)]

    def by_weight(self) -> dict[str, list[str]]:
        """Each weight of a mixture, and the predictors that mean nothing once it has vanished."""
        return {}

    def implied_ones(self, part: str) -> int:
        """1 if the part has a first column of ones that a batch leaves out, as an ordinal design does."""
        return int(part == "count" and THRESHOLD in self.predictors)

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

    def moments(self, at: At) -> tuple[Array, Array]:
        """The mean and variance of the outcome.

        Here and below, the default sums over counts. That is slow, and gives NaN past ``MAX_SUMMED_COUNT``.
        """
        return sums.moments(self, at)

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        """One draw a row, in NumPy, which is faster than ``jax.random`` and exact for large means."""
        return sums.draw(self, rng, at)

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        """P(Y <= y) for y of shape (rows, points), in NumPy."""
        return sums.cumulative(self, y, at)

    def guess(self, sketch: Sketch) -> Guess:
        """Starting values of the predictors (default 0), in JAX. The count's is added to a least-squares start."""
        return {}
