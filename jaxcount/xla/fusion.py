"""Steer how XLA fuses a CPU's loops. None of this changes a value."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# While a kernel is traced for a GPU, the rows in its tiles. What steers a CPU's compiler is then left out.
gpu_tile = jax.make_user_context(0)
# The axis along which a GPU's tasks lie.
TASKS = "tasks"
# Above this many columns, a design is handled as a matrix and not column by column.
NARROW = 20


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


def together(values: Any) -> Any:
    """A tree of arrays of one shape, computed in one loop that later work does not join.

    XLA on CPU gives each output its own loop and repeats the shared work, except for the outputs of
    one reduction. This one merely picks the last of two copies.
    """
    if gpu_tile.value:
        return values
    leaves, tree = jax.tree.flatten(values)
    pairs = [jnp.broadcast_to(leaf[..., None], (*leaf.shape, 2)) for leaf in leaves]
    return jax.tree.unflatten(tree, lax.reduce(pairs, [0.0] * len(pairs), lambda _, last: last, [leaves[0].ndim]))


def in_groups(values: Any) -> Any:
    """``together``, a few arrays at a time. LLVM does not vectorise a loop with many more."""
    leaves, tree = jax.tree.flatten(values)
    leaves, size = jnp.broadcast_arrays(*leaves), 6 if len(leaves) <= 6 else 4
    return jax.tree.unflatten(
        tree, [one for low in range(0, len(leaves), size) for one in together(leaves[low : low + size])]
    )
