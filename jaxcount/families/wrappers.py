"""Truncation, inflation and hurdles, on any base distribution.

The zero predictor always models the probability of a zero, which for a hurdle is the opposite sign
to ``pscl::hurdle``.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..xla.special import NEARER_END, exp, expm1, log1mexp, logaddexp, reciprocal, saturate
from . import rowwise
from .contract import At, Family, Guess, Predictor, Sketch
from .derivatives import inner
from .geometric import Geometric
from .links import LOGIT, NO_EVENT, Link

_INHERITED = (
    *("row_data", "count_term_reads", "link", "bound", "when_stuck"),
    *("uncharted", "in_bursts", "on_scale", "fingerprint"),
)


@dataclass(frozen=True)
class _Wrapper(Family):
    base: Family
    marginal = False

    def __post_init__(self) -> None:
        for name in _INHERITED:
            object.__setattr__(self, name, getattr(self.base, name))
        object.__setattr__(self, "predictors", self._predictors())
        runs_off = int(self.link == "logit") if self.inflated else -self.in_bursts
        object.__setattr__(self, "settles", self.base.settles or runs_off)

    def _predictors(self) -> tuple[Predictor, ...]:
        return self.base.predictors

    @property
    def from_one(self) -> bool:
        return type(self.base) is Geometric and not self.inflated

    def count_term(self, y: Array, at: At) -> Array:
        return self.base.count_term(y, at)

    def slack(self, at: At) -> tuple[Array, ...]:
        return self.base.slack(at)

    def _guess_base(self, sketch: Sketch, mean: Array) -> Guess:
        return {**self.base.guess(sketch._replace(mean=mean)), "count": jnp.log(mean / sketch.mean)}


@dataclass(frozen=True)
class Truncated(_Wrapper):
    """P(y) = f(y) / (1 - f(0)) for y > 0. The count predictor is the log mean before truncation."""

    smallest_count = 1

    def _log_zero(self, at: At) -> Array:
        zero = jnp.zeros_like(at["count"])
        return inner(self.base, self.base.kernel, zero, {**at, "log_y": zero} if "log_y" in at else at)

    def kernel(self, y: Array, at: At) -> Array:
        if self.from_one:
            return jnp.where(y > 0, self.base.kernel(y - 1, at), -jnp.inf)
        at = {**at, "count": saturate(at["count"], -1, (y < 2) | self.in_bursts, NEARER_END)}
        return jnp.where(y > 0, inner(self.base, self.base.kernel, y, at) - log1mexp(self._log_zero(at)), -jnp.inf)

    def moments(self, at: At) -> tuple[Array, Array]:
        at = {**at, "count": saturate(at["count"], -1, end=NEARER_END)}
        mean, variance = self.base.moments(at)
        scale = reciprocal(-expm1(self._log_zero(at)))
        mean, variance = jnp.maximum(mean * scale, 1), (variance + mean**2 * (1 - scale)) * scale
        # Where a count is nearly sure to be 1, only rounding is left. No count with that mean varies less than this.
        variance, sure = jnp.maximum(variance, (mean - 1) * (2 - mean).clip(0)), at.get("trials", 0) == 1
        return jnp.where(sure, 1.0, mean), jnp.where(sure, 0.0, variance)

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        positive = -np.expm1(rowwise.log_prob(self.base, np.zeros(len(y)), at))[:, None]
        found = 1 - (1 - self.base.cdf(y, at)) / np.maximum(positive, 1e-300)
        # Where nearly everything was zeros, the subtraction has no digits left.
        if len(faint := np.flatnonzero(positive < 1e-6)):
            found[faint] = super().cdf(y[faint], rowwise.take(at, faint))
        return np.where(y < 1, 0, found)

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        draws = self.base.sample(rng, at)
        for _ in range(8):
            if not len(again := np.flatnonzero(draws == 0)):
                break
            draws[again] = self.base.sample(rng, rowwise.take(at, again))
        # What is left is mostly rows with a tiny mean, where walking up the distribution is quick.
        if len(waiting := np.flatnonzero(draws == 0)):
            draws[waiting] = super().sample(rng, rowwise.take(at, waiting))
        return draws

    def guess(self, sketch: Sketch) -> Guess:
        if self.from_one:
            return self._guess_base(sketch, jnp.maximum(sketch.mean - 1, 0.05))
        # Overdispersion raises the factorial ratio above the mean, so lean below it.
        lean = 0.8 if len(self.base.predictors) > 1 else 1.0
        return self._guess_base(sketch, jnp.clip(lean * sketch.factorial_ratio, 0.05, lean**0.5 * sketch.mean))


@dataclass(frozen=True)
class TwoPart(_Wrapper):
    """A zero with probability pi, and otherwise a draw from ``rest``."""

    zero_link: Link = LOGIT

    @property
    def rest(self) -> Family:
        return self.base

    def moments(self, at: At) -> tuple[Array, Array]:
        mean, variance = self.rest.moments({**at, "count": jnp.minimum(at["count"], 250.0)})
        zero, rest = map(exp, self.zero_link.log_probs(at["zero"]))
        return rest * mean, rest * (variance + zero * mean**2)

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        zero = self.zero_link.probability(at["zero"])[:, None]
        return np.where(y < 0, 0, zero + (1 - zero) * self.rest.cdf(y, at))

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        zero = self.zero_link.probability(at["zero"])
        counted, draws = np.flatnonzero(rng.random(len(zero)) >= zero), np.zeros(len(zero), np.int64)
        draws[counted] = self.rest.sample(rng, rowwise.take(at, counted))
        return draws


def inflation(link: Link) -> Predictor:
    return Predictor(
        "zero",
        vanishes_at=link.vanishes_at,
        when_vanished="The inflation probability is 0: there are no more zeros than the count part expects.",
        stands_for="inflation",
    )


def inflate(link: Link, y: Array, at: At, log_prob: Array) -> Array:
    log_zero, log_rest = link.log_probs(at["zero"])
    return jnp.where(y > 0, log_rest + log_prob, logaddexp(log_zero, log_rest + log_prob))


@dataclass(frozen=True)
class Inflated(TwoPart):
    """P(0) = pi + (1 - pi) f(0), and P(y) = (1 - pi) f(y) for y > 0."""

    inflated = True

    def _predictors(self) -> tuple[Predictor, ...]:
        count, *others = self.base.predictors
        return count, inflation(self.zero_link), *others

    def kernel(self, y: Array, at: At) -> Array:
        counted = inner(self.base, self.base.kernel, y, {**at, "count": saturate(at["count"], 1, y == 0)})
        return inflate(self.zero_link, y, at, counted)

    def guess(self, sketch: Sketch) -> Guess:
        latent = jnp.clip(sketch.factorial_ratio, sketch.mean, sketch.mean / (1 - sketch.zero_share))
        # A base with its own dispersion accounts for some of the zeros itself.
        share = 0.7 if len(self.base.predictors) > 1 else 1.0
        pi = jnp.clip(share * (1 - sketch.mean / latent), 0.05, 0.95)
        return {**self._guess_base(sketch, sketch.mean / (1 - pi)), "zero": self.zero_link.near(pi)}


@dataclass(frozen=True)
class Hurdle(TwoPart):
    """P(0) = pi, and P(y) = (1 - pi) f(y) / (1 - f(0)) for y > 0."""

    @property
    def rest(self) -> Family:
        return Truncated(self.base)

    def _predictors(self) -> tuple[Predictor, ...]:
        count, *others = (replace(predictor, positives_only=True) for predictor in self.base.predictors)
        return count, Predictor("zero", takes_offset=self.zero_link == NO_EVENT), *others

    def kernel(self, y: Array, at: At) -> Array:
        log_zero, log_rest = self.zero_link.log_probs(at["zero"])
        return jnp.where(y > 0, log_rest + self.rest.kernel(y, at), log_zero)

    def guess(self, sketch: Sketch) -> Guess:
        zero = self.zero_link.near(jnp.clip(sketch.zero_share, 1e-3, 1 - 1e-3))
        return {**self.rest.guess(sketch), "zero": zero - self.predictors[1].takes_offset * sketch.log_exposure}
