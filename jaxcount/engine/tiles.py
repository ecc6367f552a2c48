"""Sums over one fit's rows, a fixed-size tile at a time.

The number of tiles is a run-time value, so groups of any size share one compiled program, and a fit
adds up in the same order whichever batch it is in.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..families.special import gpu_tile, in_groups

# The largest tile, which suits a matrix product.
TILE = 256
# XLA keeps floating-point sums in order, which rules out SIMD. So each sum is this many, side by side.
LANES = 16
# Measured: above this many columns, a matrix product is faster than the lanes.
NARROW = 20
_STRIP = 4

Tile = dict[str, Array]


def length(data: Mapping[str, Array]) -> int:
    """The rows in a tile. A short one wastes less on the many climbs that a small fit with zero covariates needs."""
    if gpu_tile.value:
        return gpu_tile.value
    if any(len(values) > NARROW for values in data.values() if values.ndim > 1):
        return TILE
    return 64 if "zero" in data else 128


def load(data: Mapping[str, Array], task: Mapping[str, Any], index: Array, rows: int = 0) -> Tile:
    """One tile of each column. Rows that do not count get harmless values and a weight of 0."""
    rows = rows or length(data)
    tile = {
        name: lax.dynamic_slice_in_dim(
            values, task["start"][name] + index * rows, rows, -1, allow_negative_indices=False
        )
        for name, values in data.items()
    }
    present = (jnp.arange(rows) < task["size"] - index * rows) & (tile["y"] == tile["y"])
    return {
        **tile,
        "y": jnp.where(present, tile["y"], 1.0),
        "weights": jnp.where(present, tile.get("weights", 1.0), 0.0),
    }


def apart(index: Array, compute: Callable[[], Any]) -> Any:
    """``compute()``, written to memory before anything uses it.

    XLA would otherwise fuse slices and scalars into the long loops that follow, and then fail to
    vectorise them. It fuses across an optimization barrier but not across a branch, even one that
    is always taken.
    """
    if gpu_tile.value:
        return compute()
    traced = jax.jit(compute, inline=True)
    return lax.cond(index >= 0, traced, lambda: jax.tree.map(jnp.zeros_like, traced.eval_shape()))


def tally(totals: Array, bins: Array, weights: Array) -> Array:
    """Add each weight to its bin. A loop, because a scatter cannot be part of a single CPU kernel."""
    whole = bins.astype(jnp.uint32)

    def add(row: Array, totals: Array) -> Array:
        place = lax.dynamic_index_in_dim(whole, row, keepdims=False)
        more = lax.dynamic_index_in_dim(totals, place) + lax.dynamic_index_in_dim(weights, row)
        return lax.dynamic_update_index_in_dim(totals, more, place, 0)

    return lax.fori_loop(jnp.uint32(0), jnp.uint32(len(bins)), add, totals)


def weigh(weights: Array, values: Any) -> Any:
    """Weighted copies of per-row values. A row that does not count gives 0, even from NaN."""
    values = jax.tree.map(lambda leaf: jnp.where(weights > 0, weights * leaf, 0.0), values)
    # Either way they are made in one loop, which the sums do not join.
    return lax.optimization_barrier(values) if gpu_tile.value else in_groups(values)


@jax.jit
def cross(value: Array, left: Array | None = None, right: Array | None = None) -> Array:
    """Partial sums of ``value * left[i] * right[j]`` over rows: (i, j, lanes). None is a row of ones."""
    if left is not None and right is not None and len(left) * len(right) > NARROW**2:
        return ((value * left) @ right.T)[..., None]
    total, lanes = None, len(value) if gpu_tile.value else LANES
    for start in range(0, len(value), lanes):
        part = lax.slice_in_dim(value, start, start + lanes)[None, None]
        if left is not None:
            part = part * lax.slice_in_dim(left, start, start + lanes, axis=1)[:, None]
        if right is not None:
            part = part * lax.slice_in_dim(right, start, start + lanes, axis=1)[None]
        total = part if total is None else total + part
    return jnp.sum(jnp.asarray(total), -1, keepdims=True) if gpu_tile.value else jnp.asarray(total)


class Strips(NamedTuple):
    """The upper triangle of a symmetric matrix, a few rows at a time."""

    rows: list[Array]

    def whole(self) -> Array:
        size = self.rows[0].shape[1]
        upper = jnp.concatenate([jnp.pad(strip, ((0, 0), (size - strip.shape[1], 0))) for strip in self.rows])
        return jnp.where(np.tri(size, dtype=bool), upper.T, upper)


def square(value: Array, design: Array | None) -> Array | Strips:
    """``cross(value, design, design)``, without most of the half that repeats."""
    if design is None or gpu_tile.value or not _STRIP < len(design) <= NARROW:
        return cross(value, design, design)
    return Strips([cross(value, design[low : low + _STRIP], design[low:]) for low in range(0, len(design), _STRIP)])


def add_up(partial_sums: Callable[[Array], Any], tiles: Array) -> Any:
    """Total a tree of ``cross`` results over tile numbers 0, 1, ..., and then over lanes."""
    traced = jax.jit(partial_sums, inline=True)
    zeros = jax.tree.map(jnp.zeros_like, traced.eval_shape(tiles))
    totals = lax.fori_loop(jnp.zeros_like(tiles), tiles, lambda i, sums: jax.tree.map(jnp.add, sums, traced(i)), zeros)
    totals = jax.tree.map(lambda lanes: lanes.sum(axis=-1), totals)
    return jax.tree.map(
        lambda total: total.whole() if isinstance(total, Strips) else total,
        totals,
        is_leaf=lambda total: isinstance(total, Strips),
    )


def count(size: Array, rows: int) -> Array:
    return lax.div(size + (rows - 1), jnp.asarray(rows, size.dtype))


def in_fit(data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    """How many tiles ``load`` takes to cover a fit's rows."""
    return count(task["size"], length(data))
