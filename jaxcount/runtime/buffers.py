"""Copy columns into buffers whose shapes do not depend on the data. Rows go on the last axis."""

import math
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core.tiles import TILE
from ..xla.settings import own_settings

# Buffers are kept for the next chunk, because the page faults of fresh memory cost as much as a Poisson fit.
_SPARE_BYTES = 128 << 20
# JAX copies the pieces of a column to pinned memory side by side, which is five times as fast as one at a time.
_PIECES = 8
_sending: dict[Any, threading.Lock] = {}
# Rows that are transposed at a time.
_BLOCK = 4096
_LOGS = np.log(np.maximum(np.arange(4096.0), 1))
_spare: list[np.ndarray] = []
_spare_lock = threading.RLock()


def _buffer(shape: tuple[int, ...]) -> np.ndarray:
    with _spare_lock:
        for place, buffer in enumerate(_spare):
            if buffer.shape == shape:
                return _spare.pop(place)
    # JAX shares an array's memory only if it is aligned.
    memory = np.empty(math.prod(shape) + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def release(buffers: list[np.ndarray]) -> None:
    with _spare_lock:
        _spare.extend(buffers)
        while sum(buffer.nbytes for buffer in _spare) > _SPARE_BYTES:
            del _spare[0]


def _by_row(values: np.ndarray) -> bool:
    return values.strides[0] > values.strides[-1]


def turn(values: np.ndarray, into: np.ndarray) -> None:
    """Copy rows to the last axis."""
    blocks = len(values) // _BLOCK * _by_row(values)
    if whole := blocks * _BLOCK:
        # A transposition goes in blocks, so that it reads from cache. An assignment would not keep to them.
        target = into[:, :whole].reshape(len(into), blocks, _BLOCK).swapaxes(0, 1)
        np.positive(values[:whole].reshape(blocks, _BLOCK, len(into)).mT, out=target)
    into[..., whole : len(values)] = values[whole:].T


def packed(values: np.ndarray, capacity: int) -> np.ndarray:
    """For a CPU, which reads the buffer where it lies."""
    # Untouched memory costs nothing. The odd length keeps a design's columns off the same cache sets.
    buffer = _buffer((*values.shape[1:], capacity + TILE + 40))
    turn(values, buffer)
    buffer[..., len(values) : len(values) + TILE] = 0
    return buffer


def logs(y: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The logs of counts, looked up where they are small. A zero gets 0."""
    buffer = _buffer(like.shape)
    if np.fmax.reduce(y, initial=0) < len(_LOGS):
        # NaN becomes some integer, and any finite value will do for a gap.
        _LOGS.take(y.astype(np.intp, copy=False), out=buffer[: len(y)], mode="clip")
    else:
        np.log(np.fmax(y, 1.0), out=buffer[: len(y)])
    buffer[len(y) : len(y) + TILE] = 0
    return buffer


def arrived(values: Any, device: Any) -> Any:
    """On a GPU. Its whole queue would stand still behind a program whose arguments were still on their way."""
    return jax.block_until_ready(jax.device_put(values, device))


@partial(jax.jit, static_argnums=(2, 3))
def _assembled(pieces: list[Array], lows: Array, rows: int, by_row: bool) -> Array:
    buffer = jnp.zeros((*(pieces[0].shape[1:] if by_row else pieces[0].shape[:-1]), rows))
    for piece, low in zip(pieces, lows, strict=True):
        buffer = lax.dynamic_update_slice_in_dim(buffer, (piece.T if by_row else piece).astype(float), low, -1)
    return buffer


def _sent(values: np.ndarray, capacity: int, tile: int, device: Any) -> Array:
    step, by_row = capacity // _PIECES, _by_row(values)
    if len(values) < step:
        values, short = np.zeros_like(values, shape=(step, *values.shape[1:])), values
        values[: len(short)] = short
    # The last piece overlaps the one before it, because padding it would be one more copy.
    lows = np.minimum(np.arange(0, capacity, step), len(values) - step)
    pieces = [values[low : low + step] for low in np.unique(lows)]
    pieces, lows = arrived(([piece if by_row else piece.T for piece in pieces], lows), device)
    return _assembled(pieces + pieces[-1:] * (_PIECES - len(pieces)), lows, capacity + tile, by_row)


def sent(columns: Mapping[str, np.ndarray], capacity: int, tile: int, device: Any) -> dict[str, Array]:
    """For a GPU, which is sent the values as they lie, and converts and transposes them itself."""
    # One chunk at a time, so that the first can be fitted while the second travels.
    with _sending.setdefault(device, threading.Lock()), own_settings():
        return {name: _sent(values, capacity, tile, device) for name, values in columns.items()}
