"""One fit's rows from arrays that JAX may be tracing. Shapes and types are checked at once, and values as they run."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..errors import MAX_COUNT, MAX_ORDINAL_LEVELS, MAX_TRIALS, MAX_VALUE, InputError, is_whole
from ..families.contract import Family
from .checks import design_size
from .from_arrays import DESIGN_ARGUMENTS, numeric

# Columns by name. A design is (columns, rows), and the others are (rows,).
Rows = dict[str, Array]


def _doubles(values: Any, name: str) -> Array:
    traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values))
    array = jnp.asarray(values) if traced else np.asanyarray(values)
    if jnp.issubdtype(array.dtype, jnp.inexact) and array.dtype != np.float64:
        raise InputError(
            f"{name} is {array.dtype}, and pure.fit needs 64-bit floats: 32 bits cannot tell a maximum from a point "
            "near it. Make the array in 64 bits, or convert it with .astype('float64')."
        )
    return jnp.asarray(array if traced else numeric(array, name), float)


def columns_of(arrays: Mapping[str, Any], family: Family) -> Rows:
    if not jax.enable_x64.value:
        raise InputError(
            "pure.fit needs 64-bit floats, and JAX is making 32-bit ones. Call "
            "jax.config.update('jax_enable_x64', True) before you make any array."
        )
    rows = {name: _doubles(values, DESIGN_ARGUMENTS.get(name, name)) for name, values in arrays.items()}
    if rows["y"].ndim != 1 or not (n := len(rows["y"])):
        raise InputError(f"y must have shape (rows,), not {rows['y'].shape}. For many fits, use jax.vmap.")
    for name, values in rows.items():
        if name in DESIGN_ARGUMENTS:
            if values.ndim != 2 or len(values) != n or not values.shape[1] + family.implied_ones(name):
                raise InputError(f"{DESIGN_ARGUMENTS[name]} has shape {values.shape}, but y needs ({n}, p).")
            design_size(n, values.shape[1], DESIGN_ARGUMENTS[name])
            rows[name] = values.T
        elif values.shape in ((), (n,)):
            rows[name] = jnp.broadcast_to(values, n)
        else:
            raise InputError(f"{name} has shape {values.shape}, but y needs ({n},), or one number.")
    return rows


def levels_among(y: Any, levels: int | None) -> int:
    """How many an ordinal outcome has, which sets the shape of the result."""
    if levels is None:
        if isinstance(y, jax.core.Tracer):
            raise InputError("Under jit or vmap, give the number of the ordinal outcome's levels as levels=.")
        values = np.asarray(y, float)
        levels = max(len(np.unique(values[~np.isnan(values)])), 2)
    if not is_whole(levels, 2, MAX_ORDINAL_LEVELS):
        raise InputError(f"An ordinal outcome has from 2 to {MAX_ORDINAL_LEVELS} levels, not {levels!r}.")
    return int(levels)


def _outside(values: Array, low: Any, high: Any) -> Array:
    return (values < low) | (values > high) | (jnp.floor(values) < values)


def usable(family: Family, given: Rows) -> tuple[Rows, Array]:
    """The rows, with harmless values and a weight of 0 in those that have a gap; and whether any value is impossible.

    The column "present" is 1 on the rows without a gap.
    """
    given = {"weights": jnp.ones_like(given["y"])} | given
    gap = jnp.any(jnp.isnan(jnp.vstack(list(given.values()))), axis=0)
    wrong = [jnp.abs(values) > MAX_VALUE for values in given.values()] + [given["weights"] < 0]
    if family.counts:
        wrong.append(_outside(given["y"], family.smallest_count, given.get("trials", MAX_COUNT)))
    if "trials" in given:
        wrong.append(_outside(given["trials"], 1, MAX_TRIALS))
    invalid = jnp.any(jnp.vstack(wrong))
    left_out = gap | invalid
    rows = {name: jnp.where(left_out, float(name in ("y", "trials")), values) for name, values in given.items()}
    return rows | {"present": jnp.where(left_out, 0.0, 1.0)}, invalid


def ranked(rows: Rows, levels: int) -> tuple[Rows, Array, Array]:
    """An ordinal fit's rows as the likelihood takes them, the weight of each level, and whether there are more."""
    y, counted = lax.stop_gradient(rows["y"]), rows["weights"] > 0
    values = jnp.unique(jnp.where(counted, y, jnp.inf), size=levels + 1, fill_value=jnp.inf)
    at_level = y == values[:levels, None]
    ordinal = {
        "y": jnp.argmax(at_level, axis=0).astype(float),
        "count": jnp.vstack([jnp.ones_like(y), rows["count"]]),
        "present": rows["present"] * at_level.any(axis=0),
    }
    return rows | ordinal, jnp.sum(at_level * rows["weights"], axis=1), jnp.isfinite(values[-1])
