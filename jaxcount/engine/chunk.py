"""Some fits' rows on the device, in buffers whose shapes do not depend on the data."""

import math
import threading
import weakref
from collections.abc import Hashable, Mapping
from concurrent.futures import CancelledError
from typing import Any

import jax
import numpy as np

from . import device
from .batch import Batch, Column
from .tiles import NARROW, TILE, length

# A call is cut short at about this many multiplications per evaluation, so that it can be interrupted.
_WORK_PER_CALL = 1e8
# Buffers are kept for the next chunk, because the page faults of fresh memory cost as much as a Poisson fit.
_SPARE_BYTES = 128 << 20
_LOGS = np.log(np.maximum(np.arange(4096.0), 1))
_spare: list[np.ndarray] = []
_spare_lock = threading.RLock()


def chunk_rows(batch: Batch, plan: device.Plan) -> int:
    """The rows in a chunk: fewer for wide designs, so that memory stays level."""
    return plan.rows >> max(0, batch.layout.size.bit_length() - 4)


def chunk_fits(batch: Batch, plan: device.Plan) -> int:
    # The thresholds are not known when a batch is cut up, so allow for many.
    size = batch.layout.size + 16 * batch.layout.nominal
    return max(1, plan.slots >> max(0, 2 * (size.bit_length() - 4)))


def _buffer(shape: tuple[int, ...]) -> np.ndarray:
    with _spare_lock:
        for place, buffer in enumerate(_spare):
            if buffer.shape == shape:
                return _spare.pop(place)
    # JAX shares an array's memory only if it is aligned.
    memory = np.empty(math.prod(shape) + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def _release(buffers: list[np.ndarray]) -> None:
    with _spare_lock:
        _spare.extend(buffers)
        while sum(buffer.nbytes for buffer in _spare) > _SPARE_BYTES:
            del _spare[0]


def _pack(column: Column, size: np.ndarray, capacity: int) -> Column:
    """Copy the fits' rows into a buffer with rows on the last axis. Shared rows are copied once."""
    values, start = column.trimmed(size)
    # Untouched memory costs nothing. The odd length keeps a design's columns off the same cache sets.
    buffer = _buffer((*values.shape[1:], capacity + TILE + 40))
    # In pieces, so that a transposition reads from cache.
    for low in range(0, len(values), 1 << 14):
        piece = values[low : low + (1 << 14)]
        buffer[..., low : low + len(piece)] = piece.T
    buffer[..., len(values) : len(values) + TILE] = 0
    return Column(buffer, start)


def _logs(counts: Column, buffer: Column, size: np.ndarray) -> Column:
    """The logs of packed counts, looked up where they are small. A zero gets 0."""
    y, logs = counts.trimmed(size).values, _buffer(buffer.values.shape)
    if np.fmax.reduce(y, initial=0) < len(_LOGS):
        # NaN becomes some integer, and any finite value will do for a gap.
        _LOGS.take(y.astype(np.intp, copy=False), out=logs[: len(y)], mode="clip")
    else:
        np.log(np.fmax(y, 1.0), out=logs[: len(y)])
    logs[len(y) : len(y) + TILE] = 0
    return Column(logs, buffer.start)


class Chunk:
    def __init__(self, batch: Batch, plan: device.Plan, cancelled: threading.Event) -> None:
        self.batch, self.layout, self.plan, self.cancelled = batch, batch.layout, plan, cancelled
        capacity = chunk_rows(batch, plan)
        while capacity < batch.size.sum():
            capacity *= 4
        packed = {
            name: _pack(column, batch.size, capacity) for name, column in batch.columns.items() if name != "cluster"
        }
        if batch.layout.family.link == "log":
            packed["log_y"] = _logs(batch.columns["y"], packed["y"], batch.size)
        weakref.finalize(self, _release, [column.values for column in packed.values()])
        self._start = {name: column.start for name, column in packed.items()}
        self._data = {name: device.put(plan, column.values) for name, column in packed.items()}
        self.tile = length(self._data)

    def run(
        self,
        kernel: device.Kernel,
        static: Hashable,
        fits: np.ndarray,
        tasks: Mapping[str, Any],
        columns: Mapping[str, str] | None = None,
        small: bool = True,
    ) -> Any:
        """One result for each task, which works on the rows of its entry in ``fits``.

        ``columns`` maps the names that the kernel sees to the batch's. The default is all of them.
        """
        columns = columns or {name: name for name in self._data}
        small = small and max(self.layout.widths) <= NARROW
        data = {seen: self._data[name] for seen, name in columns.items() if name in self._data}
        start = {seen: self._start[columns[seen]][fits] for seen in data}
        tasks = {**tasks, "start": start, "size": self.batch.size[fits]}
        step = slots = chunk_fits(self.batch, self.plan)
        if self.plan.width == 1:
            work = (self.batch.size.max() + self.layout.size) * self.layout.size**2
            step = int(np.clip(_WORK_PER_CALL // work, 1, slots))
        results = []
        for low in range(0, len(fits), step):
            if self.cancelled.is_set():
                raise CancelledError
            piece = jax.tree.map(lambda values, low=low: values[low : low + step], tasks)
            results.append(device.call(self.plan, kernel, static, data, piece, slots, small))
        return results[0] if len(results) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *results)
