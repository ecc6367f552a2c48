"""Autodiff of a row's log-probability by its few linear predictors."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..xla.fusion import for_numpy, in_groups
from ..xla.internals import pruned
from .contract import At, Family
from .order import limited, order_asked, to_order


class RowTerms(NamedTuple):
    """Per row: a value, a term for each predictor, and a term for each pair in their order."""

    value: Array
    first: dict[str, Array]
    second: dict[tuple[str, str], Array]


def pairs(names: list[str]) -> list[tuple[str, str]]:
    return [(a, b) for i, a in enumerate(names) for b in names[i:]]


def _partials(function: Callable[[At], Any], at: At, names: list[str]) -> tuple[Any, dict[str, Any]]:
    """A function's value and its derivative along each name, all from one evaluation."""
    moving = {name: at[name] for name in names}
    value, linear = jax.linearize(lambda moving: function({**at, **moving}), moving)

    def along(name: str) -> Any:
        # Differentiating the linear map again lets JAX drop the terms that are known to be zero.
        return jax.jvp(lambda one: linear({**moving, name: one}), (moving[name],), (jnp.ones_like(moving[name]),))[1]

    return value, {name: along(name) for name in names}


def derivatives(function: Callable[[At], Array], at: At, names: list[str], order: int = 2) -> RowTerms:
    """Forward-mode derivatives of a row-wise function by the named entries of ``at``.

    The result holds those up to the second. With a higher ``order`` it can be differentiated further.
    """
    with to_order(order):
        if order == 1:
            return RowTerms(*_partials(function, at, names), {})
        (value, first), along = _partials(lambda at: pruned(partial(_partials, function, at, names)), at, names)
    return RowTerms(value, first, {(a, b): along[a][1][b] for a, b in pairs(names)})


def mean_and_slope(family: Family, at: At) -> tuple[Array, Array, Array]:
    """The mean, its derivative by the count predictor, and the variance."""
    (mean, variance), along = _partials(family.moments, at, ["count"])
    return mean, along["count"][0], variance


def staged(function: Callable[[At], Array], at: At, names: list[str]) -> Array:
    """``function(at)``, as one step of a longer calculation that may be differentiated.

    For Newton's method it is differentiated on its own and replaced by its Taylor polynomial of the second order.
    Otherwise XLA would repeat its work for each derivative of the whole.
    """
    if order_asked() != 2 or len(names) < 2 or for_numpy.value:
        return function(at)
    still = lax.stop_gradient(dict(at))
    value, first, second = in_groups(derivatives(function, still, names))
    move = limited({name: at[name] - still[name] for name in names}, 2)
    for name, slope in first.items():
        value += slope * move[name]
    for (a, b), bend in second.items():
        value += bend * (move[a] * move[b]) / (2 if a == b else 1)
    return value


def inner(family: Family, function: Callable[[Array, At], Array], y: Array, at: At) -> Array:
    """``function(y, at)`` of a family that another one wraps."""
    return staged(partial(function, y), at, [predictor.name for predictor in family.predictors])
