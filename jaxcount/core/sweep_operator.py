"""Invert a small symmetric matrix by the sweep operator, which can skip or mend a pivot on the way."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..xla.fusion import NARROW, apart, for_numpy


class Swept(NamedTuple):
    solution: Array
    inverse: Array  # zero in the rows and columns that were skipped
    pivots: Array


def solve_by_sweeping(matrix: Array, vector: Array, inverse_pivot: Callable[[Array, Array], Array]) -> Swept:
    """Solve ``matrix @ solution = vector`` in column order.

    ``inverse_pivot(pivots, residuals)`` maps the current diagonal and right-hand side to what each
    pivot's reciprocal should be taken as. Zero holds that unknown at 0.
    """
    size = len(vector)
    index = jnp.arange(size)

    def pivot_on(j: Array, state: Swept) -> Swept:
        vector, matrix, pivots = state
        here = index == j

        def at_pivot(values: Array) -> Array:
            return lax.dynamic_index_in_dim(values, j, keepdims=False, allow_negative_indices=False)

        def read() -> tuple[Array, Array, Array]:
            return (row := at_pivot(matrix)), at_pivot(inverse_pivot(row, vector)), at_pivot(vector)

        row, scale, residual = apart(j, read) if size > NARROW else read()
        # With -1 in the pivot's place, one outer product also writes the pivot's row and column.
        column = jnp.where(here, -1.0, row)
        matrix = jnp.where(here | here[:, None], 0.0, matrix) - column[:, None] * (scale * column)
        return Swept(jnp.where(here, 0.0, vector) - column * (scale * residual), matrix, jnp.where(here, row, pivots))

    def unless_empty(j: Array, state: Swept) -> Swept:
        return lax.cond(used[j], pivot_on, lambda _, state: state, j, state)

    # NumPy's programs have padded designs, whose columns of zeros change nothing.
    used, step = (matrix != 0).any(axis=0) | (vector != 0), unless_empty if for_numpy.value else pivot_on
    solution, swept, pivots = lax.fori_loop(0, size, step, Swept(vector, matrix, jnp.zeros(size)))
    return Swept(solution, -swept, pivots)
