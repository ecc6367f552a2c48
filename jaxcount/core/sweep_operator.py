"""Invert a small symmetric matrix by the sweep operator, which can skip or mend a pivot on the way."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..xla.fusion import NARROW, apart, for_numpy, plain_tile


class Swept(NamedTuple):
    solution: Array
    inverse: Array  # zero in the rows and columns that were skipped
    pivots: Array


# Above so many unknowns, the matrix is brought up to date once for a panel of pivots.
_MANY, _PANEL = 40, 16


def _at(values: Array, j: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(values, j, axis, keepdims=False, allow_negative_indices=False)


def solve_by_sweeping(matrix: Array, vector: Array, inverse_pivot: Callable[[Array, Array], Array]) -> Swept:
    """Solve ``matrix @ solution = vector`` in column order.

    ``inverse_pivot(pivots, residuals)`` maps the current diagonal and right-hand side to what each
    pivot's reciprocal should be taken as. Zero holds that unknown at 0.
    """
    size = len(vector)
    index = jnp.arange(size)

    def eliminated(j: Array, row: Callable[[], Array], vector: Array, pivots: Array) -> tuple[Array, ...]:
        """The column and scale of the outer product that pivot j takes off the matrix, and the new vectors."""

        def read() -> tuple[Array, Array, Array]:
            return (own := row()), _at(inverse_pivot(own, vector), j), _at(vector, j)

        (own, scale, residual), here = apart(j, read) if size > NARROW else read(), index == j
        # With -1 in the pivot's place, one outer product also writes the pivot's row and column.
        column = jnp.where(here, -1.0, own)
        return column, scale, jnp.where(here, 0.0, vector) - column * (scale * residual), jnp.where(here, own, pivots)

    def pivot_on(j: Array, state: Swept) -> Swept:
        vector, matrix, pivots = state
        (column, scale, vector, pivots), here = eliminated(j, lambda: _at(matrix, j), vector, pivots), index == j
        return Swept(vector, jnp.where(here | here[:, None], 0.0, matrix) - column[:, None] * (scale * column), pivots)

    def on_panel(panel: Array, state: Swept) -> Swept:
        (vector, matrix, pivots), low = state, panel * _PANEL

        def deferred(j: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            columns, scales, vector, pivots = state

            def row() -> Array:
                return (
                    jnp.where((index >= low) & (index < j), 0.0, _at(matrix, j))
                    - (scales * _at(columns, j, 1)) @ columns
                )

            (column, scale, vector, pivots), here = eliminated(j, row, vector, pivots), jnp.arange(_PANEL) == j - low
            columns = jnp.where(here[:, None], column, jnp.where(index == j, 0.0, columns))
            return columns, jnp.where(here, scale, scales), vector, pivots

        start = jnp.zeros((_PANEL, size)), jnp.zeros(_PANEL), vector, pivots
        columns, scales, vector, pivots = lax.fori_loop(low, jnp.minimum(low + _PANEL, size), deferred, start)
        done = (index >= low) & (index < low + _PANEL)
        return Swept(vector, jnp.where(done | done[:, None], 0.0, matrix) - (columns.T * scales) @ columns, pivots)

    def unless_empty(j: Array, state: Swept) -> Swept:
        return lax.cond(used[j], pivot_on, lambda _, state: state, j, state)

    steps, step = (-(-size // _PANEL), on_panel) if size > _MANY and not plain_tile.value else (size, pivot_on)
    if for_numpy.value:
        # Its programs have padded designs, whose columns of zeros change nothing.
        used, step = (matrix != 0).any(axis=0) | (vector != 0), unless_empty
    solution, swept, pivots = lax.fori_loop(0, steps, step, Swept(vector, matrix, jnp.zeros(size)))
    return Swept(solution, -swept, pivots)
