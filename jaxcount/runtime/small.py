"""Run a kernel on a small job's rows as NumPy, which needs no compiling."""

from collections.abc import Hashable, Mapping
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from ..core.layout import Layout
from ..xla.tiers import in_numpy, translated
from ..xla.translate import Translated
from .batch import Batch
from .cache import kept
from .kernels import Kernel, program_name, with_layout
from .padding import Padding
from .programs import Programs

_SHORT_TILE, _LONG_TILE = 256, 1024
# A job is small up to so many long tiles, with one more for each fit, and up to so many coefficients.
_MOST_TILES, _MOST_COEFFICIENTS = 128, 100
_programs, _padding = Programs(), lru_cache(Padding)


def is_small(batch: Batch) -> bool:
    # A small job is one chunk, on one core, and several mixtures' searches are too long for that.
    if batch.layout.family.components > 1 and len(batch) > 1:
        return False
    return (2 + batch.size // _LONG_TILE).sum() <= _MOST_TILES and batch.layout.size <= _MOST_COEFFICIENTS


def _buffer(values: np.ndarray, width: int) -> np.ndarray:
    buffer = np.zeros((*[width] * (values.ndim - 1), len(values) + _LONG_TILE))
    buffer[tuple(map(slice, values.T.shape))] = values.T
    return buffer


class SmallRows:
    """A chunk's columns, as they are and with padded designs."""

    def __init__(self, layout: Layout, columns: Mapping[str, np.ndarray], longest: int) -> None:
        self._layout, self._columns = layout, columns
        self._tile = _SHORT_TILE if longest <= _SHORT_TILE else _LONG_TILE
        self._buffers: dict[bool, dict[str, np.ndarray]] = {}

    def _data(self, padding: Padding | None) -> dict[str, np.ndarray]:
        if bool(padding) not in self._buffers:
            self._buffers[bool(padding)] = {
                name: _buffer(values, padding.columns(name, values.shape[-1]) if padding else values.shape[-1])
                for name, values in self._columns.items()
            }
        return self._buffers[bool(padding)]

    def _program(
        self, kernel: Kernel, static: Hashable, data: Mapping[str, np.ndarray], task: Any
    ) -> Translated | None:
        # The rows are only sliced, so any length will do.
        columns = {name: jax.ShapeDtypeStruct((*own.shape[:-1], 2 * _LONG_TILE), float) for name, own in data.items()}
        leaves, tree = jax.tree.flatten((columns, task))
        key = kernel, static, self._tile, tree, tuple((own.shape, own.dtype.name) for own in leaves)
        make = partial(translated, partial(kernel, static), self._tile, columns, task)
        return _programs.get(len(data["count"]), key, lambda: [kept(program_name(*key), make)])[0]

    def run(self, key: Hashable, kernel: Kernel, static: Any, tasks: Mapping[str, Any], padded: bool) -> Any | None:
        """As ``Chunk.run``, or None if the kernel is now worth compiling."""
        padding = _padding(self._layout) if padded else None
        if padding:
            static, tasks = with_layout(static, padding.layout), padding.tasks(tasks)
        data, (leaves, tree) = self._data(padding), jax.tree.flatten(dict(tasks))
        calls = [(data, jax.tree.unflatten(tree, own)) for own in zip(*leaves, strict=True)]
        if (found := in_numpy(key, lambda: self._program(kernel, static, *calls[0]), calls)) is None:
            return None
        results = jax.tree.map(lambda *own: np.array(own), *found)
        return padding.results(results) if padding else results
