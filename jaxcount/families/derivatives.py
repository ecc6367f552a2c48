"""Autodiff of a row's log-probability by its few linear predictors."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..xla.fusion import in_groups
from .contract import At, Family

_differentiating = ContextVar("differentiating", default=False)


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
    """Forward-mode derivatives of a row-wise function with respect to the named entries of ``at``."""
    if order == 1:
        return RowTerms(*_partials(function, at, names), {})
    before = _differentiating.set(True)
    try:
        (value, first), along = _partials(lambda at: _partials(function, at, names), at, names)
    finally:
        _differentiating.reset(before)
    return RowTerms(value, first, {(a, b): along[a][1][b] for a, b in pairs(names)})


def staged(function: Callable[[At], Array], at: At, names: list[str]) -> Array:
    """``function(at)``, as one step of a longer calculation that may be differentiated.

    It is then differentiated on its own and replaced by its Taylor polynomial, which has the same value and two
    derivatives. Otherwise XLA would repeat its work for each derivative of the whole.
    """
    if not _differentiating.get() or len(names) < 2:
        return function(at)
    still = lax.stop_gradient(dict(at))
    value, first, second = in_groups(derivatives(function, still, names))
    move = {name: at[name] - still[name] for name in names}
    bends = (term * (move[a] * move[b]) / (1 + (a == b)) for (a, b), term in second.items())
    return sum(bends, sum((term * move[name] for name, term in first.items()), value))


def inner(family: Family, function: Callable[[Array, At], Array], y: Array, at: At) -> Array:
    """``function(y, at)`` of a family that another one wraps."""
    return staged(partial(function, y), at, [predictor.name for predictor in family.predictors])
