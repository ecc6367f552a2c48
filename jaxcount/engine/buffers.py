"""Copy columns into buffers whose shapes do not depend on the data. Rows go on the last axis."""

import math
import threading
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..families.rowwise import own_settings
from .tiles import TILE

# Buffers are kept for the next chunk, because the page faults of fresh memory cost as much as a Poisson fit.
_SPARE_BYTES = 128 << 20
# Values in one transfer to a GPU, at most. Each is copied to pinned memory while the last is on its way.
_PIECE = 1 << 21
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


def packed(values: np.ndarray, capacity: int) -> np.ndarray:
    """For a CPU, which reads the buffer where it lies."""
    # Untouched memory costs nothing. The odd length keeps a design's columns off the same cache sets.
    buffer = _buffer((*values.shape[1:], capacity + TILE + 40))
    # In pieces, so that a transposition reads from cache.
    for low in range(0, len(values), 1 << 14):
        piece = values[low : low + (1 << 14)]
        buffer[..., low : low + len(piece)] = piece.T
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


@partial(jax.jit, static_argnums=3, donate_argnums=0)
def _placed(buffer: Array, piece: Array, low: int, turn: bool) -> Array:
    return lax.dynamic_update_slice_in_dim(buffer, (piece.T if turn else piece).astype(float), low, -1)


def sent(values: np.ndarray, capacity: int, device: Any) -> Array:
    """For a GPU, which is sent the values as they lie, and converts and transposes them itself."""
    step = min(capacity, _PIECE >> (math.prod(values.shape[1:]) - 1).bit_length())
    turn = values.strides[0] > values.strides[-1]
    with own_settings():
        buffer = jnp.zeros((*values.shape[1:], capacity + step), device=device)
        for low in range(0, len(values), step):
            # A last piece overlaps the one before it, because padding it would be one more copy.
            piece = values[(low := max(0, min(low, len(values) - step))) :][:step]
            if len(piece) < step:
                piece, short = np.zeros_like(piece, shape=(step, *piece.shape[1:])), piece
                piece[: len(short)] = short
            buffer = _placed(buffer, piece if turn else piece.T, low, turn)
    return buffer
