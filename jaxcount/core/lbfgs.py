"""jaxopt's L-BFGS on the same likelihood, as a way to a starting point for Newton's method."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from ..errors import InputError
from .layout import Layout
from .likelihood import log_likelihood


def solver_class() -> Any:
    """jaxopt is no longer maintained, so it is imported only here."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            from jaxopt import LBFGS
    except ImportError as error:
        raise InputError(f"solver='lbfgs' needs jaxopt, which did not import ({error}): pip install jaxopt") from error
    return LBFGS


def lbfgs(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    start, scales = task["request"].theta, task["request"].scales
    evaluate = log_likelihood(layout, data, task, task["request"].penalty_weight * scales.weight, order=1)
    free = scales.pivots > 0
    # Work in coordinates where the designs are orthonormal, or units would set the pace.
    root = jnp.linalg.cholesky(jnp.where(free & free[:, None], scales.metric, jnp.eye(layout.size)))
    basis = jnp.where(free[:, None], solve_triangular(root.T, jnp.eye(layout.size)), 0.0)

    def loss(move: Array) -> tuple[Array, Array]:
        value, gradient, _ = evaluate(start + basis @ move)
        finite = jnp.isfinite(value + gradient.sum())
        weight = jnp.maximum(scales.weight, 1)
        return jnp.where(finite, -value / weight, jnp.inf), jnp.where(finite, -(gradient @ basis) / weight, 0.0)

    # The default line search prints when it fails.
    solver = solver_class()(loss, value_and_grad=True, tol=1e-7, linesearch="backtracking", implicit_diff=False)
    still = jnp.zeros(layout.size)
    move, state = solver.run(still)
    return start + basis @ jnp.where(state.value <= loss(still)[0], move, still)
