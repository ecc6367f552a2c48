"""Some fits' rows in order of cluster and time."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
lazy from scipy import sparse

from ..runtime.batch import Batch, Column
from .rows import Grouped, Rows, grouped, incidence


def _in_order(batch: Batch) -> Batch:
    keys = [batch.owners, *(batch.stacked(name) for name in ("cluster", "time") if name in batch.columns)]
    tied, ordered = np.ones(len(keys[0]) - 1, bool), True
    for gaps in map(np.diff, keys):
        ordered, tied = ordered and not (tied & (gaps < 0)).any(), tied & (gaps == 0)
    if ordered:
        return batch
    order, start = np.lexsort(keys[::-1]), np.cumsum(batch.size) - batch.size
    return replace(batch, columns={name: Column(batch.stacked(name)[order], start) for name in batch.columns})


class Series(Rows):
    """Each fit must have a row that counts. Without clusters, a fit is one series."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(Grouped(_in_order(grouped(batch).batch), {}))
        self.begins = np.zeros(len(self.y), bool)
        if "cluster" in batch.columns:
            self.begins[1:] = np.diff(self.batch.stacked("cluster")) != 0
        self.begins[self.start] = True
        self.first = np.flatnonzero(self.begins)
        self.lengths = np.diff(self.first, append=len(self.y))

    @cached_property
    def codes(self) -> np.ndarray:
        return np.cumsum(self.begins) - 1

    @cached_property
    def _incidence(self) -> sparse.csr_array:
        return incidence(self.codes, len(self.first)).tocsr()

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each series."""
        return self._incidence @ values

    def gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps of time since each row's last, which is infinite for a series' first; and each fit's median."""
        gaps = np.where(self.begins, np.inf, np.diff(self.batch.stacked("time"), prepend=0))
        if not ((gaps != 1) & ~self.begins).any():
            return gaps, np.ones(len(self.size))
        real = pd.Series(np.where(self.begins | (gaps == 0), np.nan, gaps))
        return gaps, real.groupby(self.batch.owners).quantile(interpolation="lower").fillna(1).to_numpy()
