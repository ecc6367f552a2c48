"""Sums of products over a fit's rows, such as X'WX.

XLA keeps a floating-point sum in order, which rules out SIMD. The way round is to keep several partial sums side by
side, in lanes. A reduction with several outputs fills several sums' lanes from one reading of the rows.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .fusion import NARROW, plain_tile

# Partial sums side by side, and the rows of a symmetric matrix that are summed together.
_LANES, _STRIP, _WIDE_STRIP = 16, 4, 24
# For a reduction into lanes: its sums, and the rows that each lane gets. With more of either, LLVM does not vectorise.
_LANES_AT_ONCE, _DEPTH = 5, 8
# A matrix with more sums than this is summed in strips, so that its code does not grow.
_WRITTEN_OUT = 36


@dataclass(frozen=True)
class Products:
    """The matrix of ``value * left[i] * right[j]``, to be summed over rows. None is a row of ones."""

    value: Array
    left: Array | None = None
    right: Array | None = None
    # Of a symmetric one: a range of columns of which no row has two, so that their square is diagonal.
    exclusive: range = range(0)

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


def _summed_by_few(rows: list[Array]) -> Iterator[Array]:
    for group in np.array_split(np.arange(len(rows)), -(-len(rows) // _LANES_AT_ONCE)):
        some = [rows[place] for place in group]
        yield from lax.reduce(some, [0.0] * len(some), lambda a, b: list(map(operator.add, a, b, strict=True)), [0])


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


@jax.jit
def _lanes(value: Array, left: Array | None, right: Array | None) -> Array:
    """Partial sums: (i, j, lanes). A GPU needs only one."""
    if left is not None and right is not None and len(left) * len(right) > NARROW**2:
        return ((value * left) @ right.T)[..., None]
    lanes = len(value) if plain_tile.value else _LANES

    def part(rows: slice) -> Array:
        own = value[None, None, rows] if left is None else value[rows] * left[:, None, rows]
        return own if right is None else own * right[:, rows]

    total = reduce(jnp.add, (part(slice(low, low + lanes)) for low in range(0, len(value), lanes)))
    return total.sum(axis=-1, keepdims=True) if plain_tile.value else total


def _in_lanes(own: Products) -> Any:
    """The entries of a small matrix, or else strips of it. Those of a symmetric one start at its diagonal."""
    if not plain_tile.value and 2 < own.distinct <= _WRITTEN_OUT:
        entries = _written_out(own)
        rows = [row.reshape(_DEPTH, -1) for row in entries.values()]
        return dict(zip(entries, _summed_by_few(rows), strict=True))
    if own.left is None or not own.symmetric or plain_tile.value:
        return [_lanes(own.value, own.left, own.right)]
    if (size := len(own.left)) <= NARROW:
        return [_lanes(own.value, own.left[low : low + _STRIP], own.left[low:]) for low in range(0, size, _STRIP)]
    step = max(_WIDE_STRIP, -(-size // 48) * 8)
    return [((own.value * own.left[low : low + step]) @ own.left[low:].T)[..., None] for low in range(0, size, step)]


def _pieces(own: Products) -> list[Products]:
    """With exclusive columns: the others' square, the products of both kinds, and the diagonal."""
    if not own.exclusive or own.left is None:
        return [own]
    low, high = own.exclusive.start, own.exclusive.stop
    levels, others = own.left[low:high], jnp.concatenate([own.left[:low], own.left[high:]])
    return [Products(own.value, others, others), Products(own.value, others, levels), Products(own.value, levels**2)]


def _joined(pieces: list[Array], exclusive: range) -> Array:
    if not exclusive:
        return pieces[0]
    (square, cross, diagonal), low = pieces, exclusive.start
    levels = jnp.where(np.eye(len(exclusive), dtype=bool), diagonal, 0.0)
    return jnp.block(
        [
            [square[:low, :low], cross[:low], square[:low, low:]],
            [cross[:low].T, levels, cross[low:].T],
            [square[low:, :low], cross[low:], square[low:, low:]],
        ]
    )


def _matrix(total: Any, shape: tuple[int, int]) -> Array:
    if isinstance(total, dict):
        entries = [total[place if place in total else place[::-1]] for place in np.ndindex(shape)]
        return jnp.stack(entries).reshape(*shape, -1).sum(axis=-1)
    strips = [jnp.pad(lanes.sum(axis=-1), ((0, 0), (shape[1] - lanes.shape[1], 0))) for lanes in total]
    matrix = jnp.concatenate(strips)
    return jnp.where(np.tri(shape[0], dtype=bool), matrix.T, matrix) if len(strips) > 1 else matrix


def times(matrix: Array, design: Array) -> Array:
    """``matrix @ design``, written out if the design is narrow, so that it vectorises along the rows."""
    if len(design) > NARROW:
        return matrix @ design
    return reduce(jnp.add, (matrix[:, j, None] * design[j] for j in range(len(design))))


def quadratic_forms(matrix: Array, design: Array) -> Array:
    """x' matrix x, for each row's x."""
    moved = times(matrix, design) * design
    return moved.sum(axis=0) if len(moved) > NARROW else reduce(jnp.add, moved)


def add_up(products: Callable[[Array], Any], tiles: Array) -> Any:
    """A tree of matrices: the totals of a tree of ``Products`` over tile numbers 0, 1, ..."""
    forms: list[Any] = []

    def of_tile(index: Array) -> list[Any]:
        wanted, tree = jax.tree.flatten(products(index))
        pieces = list(map(_pieces, wanted))
        forms[:] = tree, [[piece.shape for piece in own] for own in pieces], [own.exclusive for own in wanted]
        return [list(map(_in_lanes, own)) for own in pieces]

    traced = jax.jit(of_tile, inline=True)
    zeros = jax.tree.map(jnp.zeros_like, traced.eval_shape(tiles))
    totals = lax.fori_loop(0, tiles, lambda i, sums: jax.tree.map(jnp.add, sums, traced(i)), zeros)
    tree, shapes, exclusive = forms
    matrices = (list(map(_matrix, *own, strict=True)) for own in zip(totals, shapes, strict=True))
    return jax.tree.unflatten(tree, map(_joined, matrices, exclusive, strict=True))
