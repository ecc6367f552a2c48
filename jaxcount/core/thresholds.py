"""An ordinal fit's thresholds, inside a kernel and out.

The count design starts with a column of ones, and then the nominal columns, whose slopes differ by threshold.
Those columns carry the first threshold. Each threshold has a block of departures from it, the first held at 0.
"""

from collections.abc import Mapping
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..families.ordinal import FAR, ContinuationRatio
from .layout import Layout

SIDES = ("lower", "upper")


def stages(layout: Layout) -> int:
    """The passes over each tile: a continuation ratio makes one for each threshold."""
    return layout.cuts if isinstance(layout.family, ContinuationRatio) else 1


def around(layout: Layout, tile: Mapping[str, Array], stage: Array) -> dict[str, Array]:
    """The number of the threshold on each side of each row. One that does not exist is infinite."""
    y = tile["y"]
    if stages(layout) == 1:
        return {"lower": y - 1, "upper": y}
    return {
        "lower": jnp.where(y > stage, stage, -1.0),
        "upper": jnp.where(y > stage, 1.0 * layout.cuts, stage),
        "weights": jnp.where(y >= stage, tile["weights"], 0.0),
    }


def columns(layout: Layout, tile: Mapping[str, Array]) -> Array | None:
    """What one threshold's block multiplies. None is a row of ones."""
    return (
        jnp.concatenate([jnp.ones_like(tile["y"])[None], tile["count"][1 : layout.block]]) if layout.nominal else None
    )


def _look_up(table: Array, place: Array) -> Array:
    if len(table) > 10:
        return table.at[place.astype(jnp.int32)].get(mode="clip")
    # A few comparisons vectorise, and a gather does not.
    return reduce(lambda found, k: jnp.where(place >= k, table[k], found), range(1, len(table)), table[0])


def values(layout: Layout, tile: Mapping[str, Array], coefficients: Array) -> dict[str, Array]:
    first, *others = coefficients.reshape(layout.cuts, layout.block).T
    tables = [jnp.pad(first, 1, constant_values=(-FAR, FAR)), *(jnp.pad(other, 1) for other in others)]

    def value(number: Array) -> Array:
        level, *more = (_look_up(table, number + 1) for table in tables)
        return reduce(jnp.add, (slope * tile["count"][j] for j, slope in enumerate(more, 1)), level)

    return {side: value(tile[side]) for side in SIDES}


def designs(layout: Layout, tile: Mapping[str, Array]) -> dict[str, Array]:
    found = {side: 1.0 * (tile[side] == jnp.arange(layout.cuts, dtype=float)[:, None]) for side in SIDES}
    if (own := columns(layout, tile)) is None:
        return found
    return {side: (chosen[:, None] * own).reshape(layout.widths[-1], -1) for side, chosen in found.items()}


def band(layout: Layout, blocks: Array, offset: int) -> Array:
    """A row has one lower and one upper threshold, so their second derivatives lie in a band of blocks."""
    return jnp.tile(blocks, layout.cuts) * np.kron(np.eye(layout.cuts, k=offset), np.ones((layout.block,) * 2))


def slopes(layout: Layout) -> np.ndarray:
    """Which coefficients are a threshold's own slopes."""
    place = np.arange(layout.size) - layout.spans["threshold"].start
    return (place >= 0) & (place % layout.block > 0)


def reporting_basis(layout: Layout, basis: np.ndarray) -> np.ndarray:
    """From departures to each threshold and its own slopes, which have the sign of the other slopes."""
    basis, block, start = basis.copy(), layout.block, layout.spans["threshold"].start
    own, sign = basis[:, :block, :block].copy(), np.r_[1, -np.ones(layout.nominal)][:, None]
    own[..., 0] = np.eye(block)[0]
    for low in range(start, layout.size, block):
        basis[:, low : low + block, low : low + block] = own
        basis[:, low : low + block] = sign * (basis[:, low : low + block] - basis[:, :block])
    basis[:, 1:block] = 0
    return basis
