"""A column's values that are made when they are read, so that a huge batch holds a chunk's worth at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Computed:
    """Blocks of equal length, one after another. It is read like an array, by a slice or by row numbers."""

    # Given some blocks and a slice of each one's rows, those rows one after another.
    make: Callable[[np.ndarray, slice], np.ndarray]
    blocks: int
    length: int
    # The shape of a row.
    row: tuple[int, ...] = ()

    def __len__(self) -> int:
        return self.blocks * self.length

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if not isinstance(rows, slice):
            block, within = np.divmod(rows, self.length)
            wanted, place = np.unique(block, return_inverse=True)
            return self.make(wanted, slice(0, self.length))[place * self.length + within]
        start, stop, _ = rows.indices(len(self))
        wanted, skipped = np.arange(start // self.length, -(-stop // self.length)), start % self.length
        if len(wanted) == 1:
            return self.make(wanted, slice(skipped, skipped + stop - start))
        return self.make(wanted, slice(0, self.length))[skipped : skipped + stop - start]
