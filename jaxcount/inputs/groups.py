"""Put a table's rows in order of their groups."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError, unknown
from ..runtime.batch import span_rows
from ..runtime.workers import side_by_side, slices
from .factors import run_starts
from .names import as_label
from .table import Table


class Groups(NamedTuple):
    keys: pd.DataFrame
    size: np.ndarray
    # The table's row at each place, or None if the rows are in order already.
    order: np.ndarray | None

    @property
    def start(self) -> np.ndarray:
        return np.cumsum(self.size) - self.size

    def of_rows(self, rows: int) -> np.ndarray:
        """The group of each of the table's rows, and -1 for none."""
        found = np.full(rows, -1)
        found[slice(None) if self.order is None else self.order] = np.repeat(np.arange(len(self.size)), self.size)
        return found

    def arrange(self, values: np.ndarray) -> np.ndarray:
        if self.order is None:
            return values
        order, columns = self.order, np.atleast_2d(values.T)
        found = np.empty((len(columns), len(order)), values.dtype)
        side_by_side(
            lambda rows: [
                own.take(order[rows], out=to[rows], mode="clip") for own, to in zip(columns, found, strict=True)
            ],
            slices(len(order)),
        )
        return found.T if values.ndim > 1 else found[0]


def group(frame: Table, by: Sequence[str]) -> Groups:
    """Rows with a missing key are in no group."""
    if not by:
        return Groups(pd.DataFrame(index=range(1)), np.array([frame.rows]), None)
    starts = [run_starts(frame.raw(name)) for name in by]
    if all(own is not None for own in starts):
        # A message about a label needs the row's true number, so a refusal is left to the long way.
        with suppress(InputError):
            return _of_runs(frame, by, np.unique(np.concatenate(starts)))
    return _of_rows(frame, by)


def _of_runs(frame: Table, by: Sequence[str], start: np.ndarray) -> Groups:
    runs = _of_rows(Table({name: frame.raw(name).array.take(start) for name in by}), by)
    size = np.diff(start, append=frame.rows)
    order = None if runs.order is None else span_rows(start[runs.order], size[runs.order])
    return Groups(runs.keys, np.add.reduceat(runs.arrange(size), runs.start), order)


def combined_codes(labels: Sequence[tuple[np.ndarray, pd.Index]]) -> np.ndarray:
    """A code for each combination of several columns' ``Table.labels``, in order, and -1 where any is missing."""
    codes = labels[0][0]
    for more, values in labels[1:]:
        present = (codes >= 0) & (more >= 0)
        codes = np.where(present, codes * len(values) + more, -1)
        codes[present] = pd.factorize(codes[present], sort=True)[0]
    return codes


def _of_rows(frame: Table, by: Sequence[str]) -> Groups:
    labels = [frame.labels(name) for name in by]
    codes = combined_codes(labels)
    ungrouped, *size = np.bincount(codes + 1)
    order = None
    if ungrouped or (codes[1:] < codes[:-1]).any():
        # NumPy sorts 16-bit keys in linear time.
        order = np.argsort(codes.astype(np.int16) if len(size) < 2**15 else codes, kind="stable")[ungrouped:]
    groups = Groups(pd.DataFrame(), np.array(size, int), order)
    first = groups.start if order is None else order[groups.start]
    keys = {name: values.take(own[first]) for name, (own, values) in zip(by, labels, strict=True)}
    return groups._replace(keys=pd.DataFrame(keys))


def spans_of(frame: Table, keys: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An order of the rows, and where in it each key's rows start and how many they are."""
    groups = group(frame, list(keys))
    if lacking := frame.rows - groups.size.sum():
        raise InputError(f"{lacking:,} of the new rows have no value for {' or '.join(keys)}, so no fit is theirs.")

    def spelt(table: pd.DataFrame) -> pd.Index:
        """A file may make 7 a number where the fitted table had 7.0 or text."""
        return pd.Index(list(zip(*(map(as_label, own) for _, own in table.items()), strict=True)), tupleize_cols=False)

    theirs, ours = spelt(groups.keys), spelt(keys)
    if len(odd := theirs.difference(ours)):
        raise unknown(" and ".join(map(str, keys)), ", ".join(odd[0]), map(", ".join, ours.unique()))
    place, order = theirs.get_indexer(ours), np.arange(frame.rows) if groups.order is None else groups.order
    return order, groups.start[place], np.where(place >= 0, groups.size[place], 0)
