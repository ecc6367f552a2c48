"""How a maximum moves with its rows, by the implicit function theorem (Blondel and others, 2022).

The gradient is 0 at the maximum whatever the rows, so d theta = covariance @ (the change of the gradient at fixed
theta). Nothing is differentiated through Newton's loop.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..families.order import HIGHEST_ORDER
from ..xla.fusion import plain_tile
from ..xla.settings import own_rules
from .layout import Layout
from .likelihood import log_likelihood
from .objective import Point

# Columns by name, with the rows on the last axis.
Columns = Mapping[str, Array]


class Maximum(NamedTuple):
    theta: Array
    # With zeros for the coefficients that are held.
    covariance: Array
    loglik: Array


@contextmanager
def as_one_tile(data: Columns) -> Iterator[dict[str, Any]]:
    """Trace a fit of all the rows at once, which ``vmap`` can batch and ``grad`` can reverse. It gives the task."""
    rows = len(data["y"])
    with own_rules(), plain_tile(rows):
        yield {"start": dict.fromkeys(data, 0), "size": rows}


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable(layout: Layout, maximum: Maximum, moving: Columns, fixed: Columns) -> Maximum:
    """The maximum that was found for these columns, with its derivatives by the ``moving`` ones."""
    return maximum


@differentiable.defjvp
def _rule(layout: Layout, primals: tuple[Maximum, Columns, Columns], tangents: Any) -> tuple[Maximum, Maximum]:
    # By way of itself, so that this rule can be differentiated in turn.
    theta, covariance, _ = maximum = differentiable(layout, *primals)
    (_, moving, fixed), (_, change, _) = primals, tangents
    with as_one_tile({**moving, **fixed}) as task:

        def evaluate(theta: Array, moving: Columns) -> Point:
            return log_likelihood(layout, {**moving, **fixed}, task, jnp.zeros(()), HIGHEST_ORDER)(theta)

        _, linear = jax.linearize(evaluate, theta, moving)
        shift = covariance @ linear(jnp.zeros_like(theta), change).gradient
        total = linear(shift, change)
        return maximum, Maximum(shift, -covariance @ total.information @ covariance, total.value)
