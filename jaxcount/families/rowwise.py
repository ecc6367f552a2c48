"""Call JAX functions from NumPy code, on any number of rows."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from ..xla.settings import host, own_settings
from ..xla.tiers import in_numpy, may_translate, note_compiled, translated
from ..xla.translate import Translated
from .order import to_order

# Two block sizes, so that a new number of rows never compiles again.
_SMALL_BLOCK, LARGE_BLOCK = 1 << 10, 1 << 15
# Fits that start within so many rows leave room for the last of them in one block.
SMALL_PIECE = LARGE_BLOCK * 7 // 8


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    # XLA would interpret the probability of a zero for each row in turn, which takes up to a second and logs an alarm.
    return jax.jit(function, static_argnums=0, compiler_options={"xla_disable_hlo_passes": "constant_folding"})


@lru_cache(1024)
def _translated(function: Callable[..., Any], static: Hashable, tree: Any, shapes: tuple) -> Translated | None:
    examples = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(shape, float) for shape in shapes])
    return translated(partial(function, static), _SMALL_BLOCK, *examples)


def on_rows(function: Callable[..., Any], static: Hashable, *columns: Any) -> Any:
    """``function(static, *columns)`` as NumPy arrays, for a function that treats each row alone."""
    rows = len(jax.tree.leaves(columns)[0])
    block = _SMALL_BLOCK if rows <= 8 * _SMALL_BLOCK else LARGE_BLOCK

    def cut(column: np.ndarray, start: int) -> np.ndarray:
        if start + block <= rows:
            return np.asarray(column[start : start + block], float)
        piece = np.zeros((block, *column.shape[1:]))
        piece[: rows - start] = column[start : start + block]
        return piece

    calls = [jax.tree.map(partial(cut, start=start), columns) for start in range(0, max(rows, 1), block)]
    leaves, tree = jax.tree.flatten(calls[0])
    key, pieces = (function, static, tree, tuple(leaf.shape for leaf in leaves)), None
    if block == _SMALL_BLOCK and may_translate(key):
        pieces = in_numpy(key, partial(_translated, *key), calls)
    if pieces is None:
        note_compiled(key)
        # One pass over some rows is too little work to pay for their trip to a GPU.
        with own_settings(), jax.default_device(host()):
            pieces = [_compiled(function)(static, *own) for own in calls]
    return jax.tree.map(lambda *parts: np.concatenate([np.asarray(part) for part in parts])[:rows], *pieces)


def _values(static: tuple[Any, str], *columns: Any) -> Any:
    family, method = static
    with to_order(0):
        return getattr(family, method)(*columns)


def log_prob(family: Any, y: np.ndarray, at: Any) -> np.ndarray:
    return on_rows(_values, (family, "log_prob"), y, dict(at))


def moments(family: Any, at: Any) -> tuple[np.ndarray, np.ndarray]:
    return on_rows(_values, (family, "moments"), dict(at))


def take(at: Any, rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: values[rows] for name, values in at.items()}
