"""Give designs columns of zeros, so that one program serves every width. Their coefficients are held at 0."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ..core.layout import Layout

# The narrowest. It is past ``NARROW``, so a design is handled as one matrix.
_WIDTH = 24


def _widened(width: int) -> int:
    return _WIDTH << ((width - 1) // _WIDTH).bit_length() if width else 0


class Padding:
    """For kernels whose tasks and results have no axes but of coefficients, and of designs' columns."""

    def __init__(self, layout: Layout) -> None:
        self._widths = {block.name: block.width for block in layout.blocks}
        wider = (_widened(width) if name in layout.designs else width for name, width in self._widths.items())
        self.layout = replace(layout, widths=tuple(wider))
        starts = (self.layout.spans[name].start + np.arange(width) for name, width in self._widths.items())
        self._places = np.concatenate(list(starts))

    def columns(self, name: str, width: int) -> int:
        span = self.layout.spans.get(name)
        return width if span is None else span.stop - span.start

    def _index(self, places: np.ndarray, values: np.ndarray) -> tuple:
        return slice(None), *np.ix_(*[places] * (values.ndim - 1))

    def tasks(self, tasks: Mapping[str, Any]) -> dict[str, Any]:
        def widen(values: np.ndarray) -> np.ndarray:
            wide = np.zeros((len(values), *[self.layout.size] * (values.ndim - 1)), values.dtype)
            wide[self._index(self._places, values)] = values
            return wide

        return {name: own if name == "level_weights" else jax.tree.map(widen, own) for name, own in tasks.items()}

    def results(self, results: Any) -> Any:
        def narrow(path: tuple, values: np.ndarray) -> np.ndarray:
            names, places = jax.tree_util.keystr(path, simple=True, separator=".").split("."), self._places
            if "designs" in names:
                places = np.arange(self._widths[names[names.index("others") + 1] if "others" in names else "count"])
            return np.ascontiguousarray(values[self._index(places, values)]) if values.ndim > 1 else values

        return jax.tree.map_with_path(narrow, results)
