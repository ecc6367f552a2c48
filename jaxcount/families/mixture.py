"""A finite mixture. Each component has its own coefficients, and a constant weight.

The first component's predictors have the base's names, and the others' end in 2, 3, ... Each "weight" is the
log odds of its component against the first.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from ..xla.special import exp, logaddexp, saturate
from . import rowwise
from .contract import At, Family, Guess, Predictor, Sketch
from .derivatives import inner

_SPARE = "The data show no sign of component {}: its weight is 0. The results are those of the model without it."


@dataclass(frozen=True)
class Mixture(Family):
    base: Family
    components: int = 2
    marginal = False

    def __post_init__(self) -> None:
        def own(p: Predictor, number: int) -> Predictor:
            told = p.when_vanished and f"In component {number}, {p.when_vanished}"
            p = replace(p, when_vanished=told, stands_for="")
            return p if number == 1 else replace(p, name=f"{p.name}{number}", like=p.name)

        numbers = range(1, self.components + 1)
        # No weight is small enough to vanish beside a component that fits some row very badly, except this one.
        weights = [Predictor(f"weight{n}", vanishes_at=-1e30, when_vanished=_SPARE.format(n)) for n in numbers[1:]]
        object.__setattr__(self, "predictors", (*(own(p, n) for p in self.base.predictors for n in numbers), *weights))

    def names(self, component: int) -> list[str]:
        """Of one component's predictors, counting from 0."""
        return [f"{p.name}{component + 1 if component else ''}" for p in self.base.predictors]

    def by_weight(self) -> dict[str, list[str]]:
        return {f"weight{k + 1}": self.names(k) for k in range(1, self.components)}

    def _each(self, at: At) -> list[dict[str, Any]]:
        return [
            {**at, **{a: at[b] for a, b in zip(self.names(0), self.names(k), strict=True)}}
            for k in range(self.components)
        ]

    def _log_odds(self, at: At) -> list[Any]:
        return [0 * at["weight2"], *(at[f"weight{number}"] for number in range(2, self.components + 1))]

    def log_weights(self, at: At) -> list[Array]:
        total = reduce(logaddexp, odds := self._log_odds(at))
        return [own - total for own in odds]

    def joint(self, y: Array, at: At) -> list[Array]:
        """Each component's share of the kernel."""
        each = self.base.log_prob if self.base.count_term_reads else self.base.kernel
        # One component may run off on rows that another explains.
        tame = ({**own, "count": saturate(saturate(own["count"], 1), -1)} for own in self._each(at))
        return [weight + inner(self.base, each, y, own) for weight, own in zip(self.log_weights(at), tame, strict=True)]

    def kernel(self, y: Array, at: At) -> Array:
        return reduce(logaddexp, self.joint(y, at))

    def count_term(self, y: Array, at: At) -> Array:
        return jnp.zeros_like(y) if self.base.count_term_reads else self.base.count_term(y, at)

    def moments(self, at: At) -> tuple[Array, Array]:
        weights = exp(jnp.stack(self.log_weights(at)))
        each = [self.base.moments({**own, "count": saturate(own["count"], 1)}) for own in self._each(at)]
        means, variances = map(jnp.stack, zip(*each, strict=True))
        mean = (weights * means).sum(axis=0)
        return mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0)

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        weights = softmax(self._log_odds(at), axis=0)[..., None]
        return (weights * [self.base.cdf(y, own) for own in self._each(at)]).sum(axis=0)

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        chosen = (rng.random(len(at["count"])) > softmax(self._log_odds(at), axis=0).cumsum(axis=0)[:-1]).sum(axis=0)
        draws = np.zeros(len(chosen), np.int64)
        for component, own in enumerate(self._each(at)):
            draws[chosen == component] = self.base.sample(rng, rowwise.take(own, chosen == component))
        return draws

    def guess(self, sketch: Sketch) -> Guess:
        return self.base.guess(sketch)
