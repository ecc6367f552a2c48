"""Models of ordered levels, over those that a fit observes. A positive slope means higher levels, as in R's ``clm``."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..xla.special import exp
from .contract import COUNT, THRESHOLD, At, Family, Guess, Sketch
from .derivatives import staged
from .links import LOGIT, Link
from .wrappers import inflate, inflation

# Stands for an infinite threshold, below the first level and above the last, without making NaN.
FAR = 1e30


@dataclass(frozen=True)
class Ordinal(Family):
    """P(Y <= j) = F(threshold_j - x'b).

    While fitting, y is a level's rank and a row sees the thresholds "lower" and "upper". Afterwards y is
    the outcome itself and a row has its fit's whole scale: "levels", padded with NaN, and "cuts" from -FAR to FAR.
    """

    title = "proportional odds"
    curve: Link = LOGIT
    predictors = (COUNT, THRESHOLD)
    link, marginal = "cumulative", False

    def kernel(self, y: Array, at: At) -> Array:
        if "levels" in at:
            return jnp.where(at["levels"] == y[:, None], self._by_level(at), -jnp.inf).max(axis=1)
        return self._of_rank(y, at)

    def _of_rank(self, rank: Array, at: At) -> Array:
        gaps = {side: at[side] - at["count"] for side in ("lower", "upper")}
        return staged(lambda gaps: self.curve.log_between(**gaps), gaps, list(gaps))

    def _by_level(self, at: At) -> Array:
        around = {name: values[:, None] for name, values in at.items() if values.ndim == 1}
        around |= {"lower": at["cuts"][:, :-1], "upper": at["cuts"][:, 1:]}
        return self._of_rank(jnp.arange(at["levels"].shape[1]), around)

    def _below(self, at: At) -> np.ndarray:
        """The distribution function at each cut."""
        return self.curve.probability(at["cuts"] - at["count"][:, None])

    def probabilities(self, at: At) -> Array:
        """Of each level, to absolute accuracy, which costs a third of what their logs do."""
        return jnp.diff(exp(self.curve.log_probs(at["cuts"] - at["count"][:, None])[0]), axis=1)

    def moments(self, at: At) -> tuple[Array, Array]:
        levels, probability = jnp.nan_to_num(at["levels"]), self.probabilities(at)
        mean = (probability * levels).sum(axis=1)
        return mean, (probability * (levels - mean[:, None]) ** 2).sum(axis=1)

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        return np.take_along_axis(self._below(at), (at["levels"][:, None] <= y[..., None]).sum(axis=2), axis=1)

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        level = (rng.random((len(at["count"]), 1)) >= self._below(at)[:, 1:]).sum(axis=1)
        return at["levels"][np.arange(len(level)), level]


@dataclass(frozen=True)
class ContinuationRatio(Ordinal):
    """P(Y = j | Y >= j) = F(threshold_j - x'b). While fitting, a row is a series of choices to stop or go on."""

    title = "continuation ratio"
    sequential = True

    def _by_level(self, at: At) -> Array:
        stop, go_on = self.curve.log_probs(at["cuts"] - at["count"][:, None])
        return stop[:, 1:] + go_on[:, :-1].cumsum(axis=1)

    def probabilities(self, at: At) -> Array:
        return exp(self._by_level(at))

    def _below(self, at: At) -> np.ndarray:
        return 1 - (1 - super()._below(at)).cumprod(axis=1)


@dataclass(frozen=True)
class InflatedOrdinal(Ordinal):
    """The lowest level with probability pi, and otherwise a draw from the cumulative model."""

    zero_link: Link = LOGIT
    inflated = True
    settles = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "predictors", (COUNT, inflation(self.zero_link), THRESHOLD))

    def _of_rank(self, rank: Array, at: At) -> Array:
        return inflate(self.zero_link, rank, at, super()._of_rank(rank, at))

    def probabilities(self, at: At) -> Array:
        zero, rest = map(exp, self.zero_link.log_probs(at["zero"]))
        found = rest[:, None] * super().probabilities(at)
        return jnp.concatenate([found[:, :1] + zero[:, None], found[:, 1:]], axis=1)

    def _below(self, at: At) -> np.ndarray:
        zero, below = self.zero_link.probability(at["zero"])[:, None], super()._below(at)
        below[:, 1:] += zero * (1 - below[:, 1:])
        return below

    def guess(self, sketch: Sketch) -> Guess:
        return {"zero": self.zero_link.near(0.4 * sketch.zero_share)}
