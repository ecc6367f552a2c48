"""One row's distribution with its random effects integrated out.

All the effects on a predictor add up to one normal variable, whose SD the row has under ``spread_name``. Those of the
count part and the zero part are independent.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from scipy.special import roots_hermitenorm

from ..xla.settings import namespace
from ..xla.special import exp
from . import rowwise
from .contract import At, Family
from .links import PROBIT

_INHERITED = (
    *("predictors", "row_data", "count_term_reads", "link", "marginal", "on_scale", "fingerprint"),
    *("smallest_count", "bound", "zero_link", "inflated"),
)
# For what changes slowly with the effect, such as a mean. They serve SDs up to about 4.
_HERMITE_NODES = 40
# For the probability of one count, which may be a narrow peak; and how far they reach, in SDs.
_GRADED_NODES, _REACH = 64, 7.5


def spread_name(part: str) -> str:
    return f"{part} sd"


def normal_rule(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite nodes and weights for the mean over a standard normal."""
    nodes, weights = roots_hermitenorm(points)
    return nodes, weights / weights.sum()


def _mean_over(part: str, function: Callable[[At], Any], at: At) -> Any:
    def add(total: Any, node: tuple[Array, Array]) -> tuple[Any, None]:
        values = function({**at, part: at[part] + node[0] * at[spread_name(part)]})
        return jax.tree.map(lambda sofar, own: sofar + node[1] * own, total, values), None

    return lax.scan(add, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, at)), normal_rule(_HERMITE_NODES))[0]


@dataclass(frozen=True)
class Averaged(Family):
    base: Family

    def __post_init__(self) -> None:
        for name in _INHERITED:
            object.__setattr__(self, name, getattr(self.base, name))

    def _one_zero(self, at: At) -> At:
        """Every probability is linear in that of a zero, so one predictor gives the mean of them all."""
        if spread_name("zero") not in at or (link := self.zero_link) is None:
            return at
        share = _mean_over("zero", lambda at: exp(link.log_probs(at["zero"])[0]), at)
        moved = (at[spread_name("zero")] > 0) & (share > 0) & (share < 1 - 1e-15)
        inverse = ndtri if link == PROBIT else link.near
        return {**at, "zero": jnp.where(moved, inverse(jnp.where(moved, share, 0.5)), at["zero"])}

    def average(self, function: Callable[[At], Any], at: At) -> Any:
        """Of anything that is linear in the row's distribution."""
        return _mean_over("count", function, self._one_zero(at))

    def _graded(self, y: Any, at: At, number: Any) -> tuple[Any, Any]:
        """The count predictor and the weight at one node. They crowd where the effect makes ``y`` likely."""
        xp, sd, near = namespace(y), at[spread_name("count")], namespace(y).maximum(y, 0) + 0.5
        best, information = xp.log(near), near * self.counts
        if self.link == "logit":
            failures = xp.maximum(at["trials"] - y, 0) + 0.5
            best, information = xp.log(near / failures), 1 / (1 / near + 1 / failures)
        width = (1 + sd**2 * information) ** -0.5
        centre = (best - at["count"]) * sd * information * width**2
        ends = xp.minimum(-_REACH, centre - _REACH * width), xp.maximum(_REACH, centre + _REACH * width)
        low, high = (xp.arcsinh((end - centre) / width) for end in ends)
        t = low + (high - low) * number / (_GRADED_NODES - 1)
        u = centre + width * xp.sinh(t)
        step = width * xp.cosh(t) * (high - low) / (_GRADED_NODES - 1)
        return at["count"] + sd * u, xp.log(step / np.sqrt(2 * np.pi)) - u * u / 2

    def kernel(self, y: Array, at: At) -> Array:
        at = self._one_zero(at)

        def add(number: Array, total: Array) -> Array:
            count, log_weight = self._graded(y, at, number)
            term = log_weight + self.base.kernel(y, {**at, "count": count})
            return jnp.where(jnp.isnan(term), total, jnp.logaddexp(total, term))

        return lax.fori_loop(0, _GRADED_NODES, add, jnp.full(y.shape, -jnp.inf))

    def count_term(self, y: Array, at: At) -> Array:
        return self.base.count_term(y, at)

    def slack(self, at: At) -> tuple[Array, ...]:
        return self.base.slack(at)

    def moments(self, at: At) -> tuple[Array, Array]:
        centre = lax.stop_gradient(self.base.moments(at)[0])

        def about_centre(at: At) -> tuple[Array, Array]:
            mean, variance = self.base.moments(at)
            return mean - centre, variance + (mean - centre) ** 2

        gap, square = self.average(about_centre, at)
        return centre + gap, square - gap**2

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        at = rowwise.on_rows(Averaged._one_zero, self, dict(at))
        at, flat = rowwise.take(at, np.arange(len(y)).repeat(y.shape[1])), y.ravel()
        total, weights = np.zeros((2, len(flat)))
        for number in range(_GRADED_NODES):
            count, log_weight = self._graded(np.nan_to_num(flat), at, number)
            total += np.exp(log_weight) * self.base.cdf(flat[:, None], {**at, "count": count})[:, 0]
            weights += np.exp(log_weight)
        return (total / weights).reshape(y.shape)
