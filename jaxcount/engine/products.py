"""Sums of products over a fit's rows, such as X'WX.

On a CPU, XLA vectorises a reduction that has several outputs, and keeps its running sums in registers. So the sums
are taken about as many at a time as there are registers.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..families.special import gpu_tile
from .tiles import NARROW, apart

# Sums in one reduction, and the side of a square block of them.
_AT_ONCE, _SIDE = 10, 3
# A matrix with more sums than this loops over blocks. That is a fifth slower, but its code does not grow.
_WRITTEN_OUT = 36


@dataclass(frozen=True)
class Products:
    """The matrix of ``value * left[i] * right[j]``, to be summed over rows. None is a row of ones."""

    value: Array
    left: Array | None = None
    right: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return 1 if self.left is None else len(self.left), 1 if self.right is None else len(self.right)

    @property
    def symmetric(self) -> bool:
        return self.left is self.right

    @property
    def distinct(self) -> int:
        rows, columns = self.shape
        return rows * (rows + 1) // 2 if self.symmetric else rows * columns

    def weighted(self) -> Array:
        return self.value[None] if self.left is None else self.value * self.left


def _summed(rows: list[Array]) -> list[Array]:
    # A lone sum would be rewritten as a tree, which does not vectorise.
    padded = rows * 2 if len(rows) == 1 else rows
    return lax.reduce(padded, [0.0] * len(padded), lambda a, b: list(map(operator.add, a, b)), [0])[: len(rows)]


def _written_out(own: Products) -> dict[tuple[int, int], Array]:
    """Every distinct product, by its place."""
    lefts = [own.value] if own.left is None else [own.value * row for row in own.left]
    rights = [None] if own.right is None else list(own.right)
    return {
        (i, j): left if right is None else left * right
        for i, left in enumerate(lefts)
        for j, right in enumerate(rights)
        if j >= i or not own.symmetric
    }


def _in_blocks(own: Products, index: Array) -> Array:
    """The last block each way overlaps the one before it. Those below a symmetric matrix's diagonal are left out."""
    rows, columns = own.shape
    left, right = (own.value[None], own.left) if own.right is None else (apart(index, own.weighted), own.right)
    assert right is not None
    height = min(len(left), _SIDE)
    width = min(len(right), _SIDE**2 // height)

    def some(matrix: Array, number: Array, count: int) -> tuple[Array, list[Array]]:
        # One by one, the rows are read where they lie.
        first = jnp.minimum(number * count, len(matrix) - count)
        return first, [lax.dynamic_index_in_dim(matrix, first + k, keepdims=False) for k in range(count)]

    def strip(down: Array, found: Array) -> Array:
        def block(across: Array, found: Array) -> Array:
            (top, lefts), (side, rights) = some(left, down, height), some(right, across, width)
            sums = jnp.stack(_summed([a * b for a in lefts for b in rights]))
            return lax.dynamic_update_slice(found, sums.reshape(height, width), (top, side))

        return lax.fori_loop(down * own.symmetric, jnp.uint32(-(-len(right) // width)), block, found)

    empty = jnp.zeros((len(left), len(right)))
    return lax.fori_loop(jnp.uint32(0), jnp.uint32(-(-len(left) // height)), strip, empty).reshape(rows, columns)


def _on_gpu(own: Products) -> Array:
    if own.right is None:
        return own.weighted().sum(axis=1, keepdims=True)
    if own.left is not None and len(own.left) * len(own.right) > NARROW**2:
        return own.weighted() @ own.right.T
    return (own.weighted()[:, None] * own.right).sum(axis=2)


def _of_tile(wanted: list[Products], index: Array) -> list[Any]:
    """For each: its matrix, or its entries by their places."""
    if gpu_tile.value:
        return list(map(_on_gpu, wanted))
    small = [_written_out(own) if own.distinct <= _WRITTEN_OUT else {} for own in wanted]
    rows = [row for entries in small for row in entries.values()]
    groups = np.array_split(np.arange(len(rows)), -(-len(rows) // _AT_ONCE)) if rows else []
    sums = (one for group in groups for one in _summed([rows[place] for place in group]))
    return [
        {place: next(sums) for place in entries} or _in_blocks(own, index)
        for own, entries in zip(wanted, small, strict=True)
    ]


def _matrix(total: Any, shape: tuple[int, int], symmetric: bool) -> Array:
    if isinstance(total, dict):
        return jnp.stack([total[place if place in total else place[::-1]] for place in np.ndindex(shape)]).reshape(shape)
    return jnp.where(np.tri(shape[0], dtype=bool), total.T, total) if symmetric and not gpu_tile.value else total


def add_up(products: Callable[[Array], Any], tiles: Array) -> Any:
    """A tree of matrices: the totals of a tree of ``Products`` over tile numbers 0, 1, ..."""
    forms: list[Any] = []

    def of_tile(index: Array) -> list[Any]:
        wanted, tree = jax.tree.flatten(products(index))
        forms[:] = tree, [(own.shape, own.symmetric) for own in wanted]
        return _of_tile(wanted, index)

    traced = jax.jit(of_tile, inline=True)
    zeros = jax.tree.map(jnp.zeros_like, traced.eval_shape(tiles))
    totals = lax.fori_loop(jnp.zeros_like(tiles), tiles, lambda i, sums: jax.tree.map(jnp.add, sums, traced(i)), zeros)
    return jax.tree.unflatten(forms[0], [_matrix(total, *form) for total, form in zip(totals, forms[1], strict=True)])
