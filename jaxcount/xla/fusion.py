"""Steer how XLA fuses a CPU's loops. None of this changes a value.

XLA does not vectorise a fused loop with very many outputs and inputs, a reduction to several single sums, or a loop
that slices the large buffers. It leaves in pieces a loop whose steps read those buffers side by side, and
TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_VMODULE=thunk_emitter=4 prints which.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# While a kernel is traced for a GPU or for NumPy, the rows in its tiles. What steers a CPU's compiler is then left out.
plain_tile = jax.make_user_context(0)
# While it is traced for NumPy.
for_numpy = jax.make_user_context(False)
# While a kernel is traced for fits that advance together along this axis, as a GPU's do.
in_lockstep = jax.make_user_context(False)
TASKS = "tasks"
# Above this many columns, a design is handled as a matrix and not column by column.
NARROW = 20


def only_if(wanted: Array, compute: Callable[[], Any]) -> Any:
    """``compute()``, or zeros. Fits that advance together all compute it if any of them wants it."""
    if in_lockstep.value:
        wanted = lax.psum(1 * wanted, TASKS) > 0
    traced = jax.jit(compute, inline=True)
    return lax.cond(wanted, traced, lambda: jax.tree.map(jnp.zeros_like, traced.eval_shape()))


def worth_waiting(unfinished: Array, present: Array) -> Array:
    """Whether to go on. Fits that advance together do not wait for the slowest hundredth."""
    return unfinished & (lax.psum(100 * unfinished - present, TASKS) > 0) if in_lockstep.value else unfinished


def apart(index: Array, compute: Callable[[], Any]) -> Any:
    """``compute()``, written to memory before anything uses it.

    XLA would otherwise fuse slices and scalars into the long loops that follow, and then fail to
    vectorise them. It fuses across an optimization barrier but not across a branch, even one that
    is always taken.
    """
    return compute() if plain_tile.value else only_if(index >= 0, compute)


def together(values: Any) -> Any:
    """A tree of arrays of one shape, computed in one loop that later work does not join.

    XLA on CPU gives each output its own loop and repeats the shared work, except for the outputs of
    one reduction. This one merges the bits of two copies, which gives them back in whatever order it is done.
    """
    return values if plain_tile.value else _in_one_reduction(values)


def _either_bits(a: Array, b: Array) -> Array:
    bits = lax.bitcast_convert_type(a, jnp.int64) | lax.bitcast_convert_type(b, jnp.int64)
    return lax.bitcast_convert_type(bits, jnp.float64)


@jax.custom_jvp
def _in_one_reduction(values: Any) -> Any:
    leaves, tree = jax.tree.flatten(values)
    pairs = [jnp.broadcast_to(leaf[..., None], (*leaf.shape, 2)) for leaf in leaves]
    merged = lax.reduce(
        pairs, [0.0] * len(pairs), lambda a, b: list(map(_either_bits, a, b, strict=True)), [leaves[0].ndim]
    )
    return jax.tree.unflatten(tree, merged)


_in_one_reduction.defjvp(lambda primals, tangents: (_in_one_reduction(*primals), tangents[0]))


def in_groups(values: Any) -> Any:
    """``together``, a few arrays at a time. LLVM does not vectorise a loop with many more."""
    leaves, tree = jax.tree.flatten(values)
    leaves, size = list(jnp.broadcast_arrays(*leaves)), 6 if len(leaves) <= 6 else 4
    return jax.tree.unflatten(
        tree, [one for low in range(0, len(leaves), size) for one in together(leaves[low : low + size])]
    )
