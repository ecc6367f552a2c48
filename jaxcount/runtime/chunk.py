"""Some fits' rows on the device, in buffers whose shapes do not depend on the data."""

import threading
import weakref
from collections.abc import Hashable, Mapping
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from ..xla.tiers import may_translate, note_compiled
from . import buffers, kernels
from .batch import Batch
from .dummies import exclusive_columns
from .plan import Plan
from .records import take
from .small import SmallRows

# A call is cut short at about this many multiplications per evaluation, so that it can be interrupted.
_WORK_PER_CALL = 1e8
_FOR_THE_HOST = ("cluster", "time", "absorbed")


def chunk_rows(batch: Batch, plan: Plan) -> int:
    """The rows in a chunk: fewer for wide designs, so that memory stays level."""
    if not plan.tile:
        # Buffers this small are kept for the next chunk.
        columns = sum(block.width for block in batch.layout.blocks if block.name in batch.layout.designs)
        return plan.rows >> (columns.bit_length() - 2 if columns >= 8 else 0)
    # These rows are copied several times before or after they go to a GPU.
    copied = batch.layout.ordinal or "cluster" in batch.columns
    return plan.rows >> max(0, batch.layout.size.bit_length() - 4) + 2 * copied


def chunk_fits(batch: Batch, plan: Plan) -> int:
    # The thresholds are not known when a batch is cut up, so allow for many.
    size = batch.layout.size + 16 * batch.layout.nominal
    return max(1, plan.slots >> max(0, 2 * size.bit_length() - (8 if plan.tile else 7)))


class Chunk:
    def __init__(self, batch: Batch, plan: Plan, cancelled: threading.Event) -> None:
        self.batch, self.cancelled = batch, cancelled
        self.plan = plan = plan.suited(batch.size.sum()).shaped(batch.size.max())
        capacity = chunk_rows(batch, plan)
        while capacity < batch.size.sum():
            capacity *= 4
        # Shared rows are copied once.
        wanted = (name for name in batch.columns if not name.startswith(_FOR_THE_HOST))
        columns = {name: batch.columns[name].trimmed(batch.size) for name in wanted}
        self._start = {name: column.start for name, column in columns.items()}
        self._columns, self._capacity = {name: column.values for name, column in columns.items()}, capacity
        # A kernel sees only the slopes beside absorbed effects, so it shares their programs.
        self.layout = replace(batch.layout, absorbed=())
        self._logs = not plan.tile and batch.layout.family.link == "log"
        if self._logs:
            self._start["log_y"] = self._start["y"]
        if not may_translate():
            # Threads may share a large chunk, and each would otherwise copy it.
            _ = self._data

    @cached_property
    def _data(self) -> dict[str, Any]:
        if self.plan.tile:
            return buffers.sent(self._columns, self._capacity, self.plan.tile, self.plan.device)
        data = {name: buffers.packed(values, self._capacity) for name, values in self._columns.items()}
        if self._logs:
            data["log_y"] = buffers.logs(self._columns["y"], data["y"])
        weakref.finalize(self, buffers.release, list(data.values()))
        return data

    @cached_property
    def _exclusive(self) -> range:
        if self.plan.tile or self.layout.random:
            return range(0)
        return exclusive_columns(self._data["count"][:, : len(self._columns["count"])])

    @cached_property
    def _small(self) -> SmallRows:
        logs = {"log_y": np.log(np.fmax(self._columns["y"], 1.0))} if self._logs else {}
        return SmallRows(self.layout, self._columns | logs, self.batch.size.max())

    def suited(self, fits: np.ndarray) -> tuple[Chunk, np.ndarray]:
        """The chunk that should work on these fits, and their places in it. A GPU leaves a few to the CPU."""
        if (plan := self.plan.suited(self.batch.size[fits].sum())) is self.plan:
            return self, fits
        own, places = np.unique(fits, return_inverse=True)
        return Chunk(self.batch.take(own), plan, self.cancelled), places

    def run(
        self,
        kernel: kernels.Kernel,
        static: Hashable,
        fits: np.ndarray,
        tasks: Mapping[str, Any],
        self_contained: bool = True,
        slots: int = 0,
        padded: bool = True,
    ) -> Any:
        """One result for each task, which works on the rows of its entry in ``fits``.

        A kernel that is called often on a few tasks does better with fewer ``slots``. One that ``Padding`` does not
        suit is not ``padded``.
        """
        chunk, places = self.suited(fits)
        if chunk is not self:
            return chunk.run(kernel, static, places, tasks, self_contained, slots, padded)
        start = {name: self._start[name][fits] for name in self._start}
        tasks = {**tasks, "start": start, "size": self.batch.size[fits]}
        key = kernel, static, *self._start, self.plan.tile
        if self_contained and not self.plan.tile and may_translate(key):
            if self.cancelled.is_set():
                raise CancelledError
            if (found := self._small.run(key, kernel, static, tasks, padded)) is not None:
                return found
        note_compiled(key)
        if self._exclusive:
            static = kernels.with_layout(static, replace(self.layout, exclusive=self._exclusive))
        step = slots = min(slots or self.plan.slots, chunk_fits(self.batch, self.plan))
        if not self.plan.tile:
            work = (self.batch.size.max() + self.layout.size) * self.layout.size**2
            step = int(np.clip(_WORK_PER_CALL // work, 1, slots))
        results = []
        for low in range(0, len(fits), step):
            if self.cancelled.is_set():
                raise CancelledError
            piece = take(tasks, slice(low, low + step))
            results.append(kernels.call(self.plan, kernel, static, self._data, piece, slots, self_contained))
        return results[0] if len(results) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *results)
