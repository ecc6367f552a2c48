"""One fit's rows, a fixed-size tile at a time.

The number of tiles is a run-time value, so groups of any size share one compiled program, and a fit
adds up in the same order whichever batch it is in.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..xla.fusion import NARROW, in_groups, plain_tile

# The largest tile.
TILE = 256

Tile = dict[str, Array]


def length(data: Mapping[str, Array]) -> int:
    """The rows in a tile. A short one wastes less on the many starts that a small fit with zero covariates needs."""
    if plain_tile.value:
        return plain_tile.value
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


def tally(totals: Array, bins: Array, weights: Array) -> Array:
    """Add each weight to its bin. A loop, because a scatter cannot be part of a single CPU kernel."""
    # Adding 2**52 leaves an integer in the low bits, which is quicker than a conversion.
    places = lax.bitcast_convert_type(bins + 2.0**52, jnp.uint64)

    def add(totals: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        # The bins are a power of two, so this mask is all the check that a place needs.
        place = row[0] & (len(totals) - 1)
        return lax.dynamic_update_index_in_dim(totals, lax.dynamic_index_in_dim(totals, place) + row[1], place, 0), None

    return lax.scan(add, totals, (places, weights), unroll=4)[0]


def weigh(weights: Array, values: Any) -> Any:
    """Weighted copies of per-row values. A row that does not count gives 0, even from NaN."""
    values = jax.tree.map(lambda leaf: jnp.where(weights > 0, weights * leaf, 0.0), values)
    # Either way they are made in one loop, which the sums do not join.
    return lax.optimization_barrier(values) if plain_tile.value else in_groups(values)


def count(size: Any, rows: int) -> Any:
    """A plain number if the size is one, so that a loop over the tiles can be differentiated in reverse."""
    if isinstance(size, int):
        return -(-size // rows)
    return lax.div(size + (rows - 1), jnp.asarray(rows, size.dtype))


def in_fit(data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    """How many tiles ``load`` takes to cover a fit's rows."""
    return count(task["size"], length(data))
