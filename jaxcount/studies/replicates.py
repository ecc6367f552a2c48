"""Many replicates' columns as one table."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError
from ..inputs.table import Table
from ..runtime.batch import places_within

_PRIME = np.uint64(0x100000001B3)


class Stack(NamedTuple):
    columns: dict[str, Any]
    sizes: np.ndarray

    def cut(self, first: int, count: int) -> Stack:
        """So many of its replicates."""
        rows = slice(self.sizes[:first].sum(), self.sizes[: first + count].sum())
        return Stack({name: own[rows] for name, own in self.columns.items()}, self.sizes[first : first + count])


def pilot_size(rows: int) -> int:
    """How many replicates of so many rows are drawn to learn factor levels and knots from."""
    return min(200, 20_000 // rows)


def _copied(values: Any) -> Any:
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.CategoricalDtype):
        values = values.array
    return values.copy() if isinstance(values, pd.Categorical) else np.array(values)


def columns_of(table: Any) -> tuple[dict[str, Any], int]:
    """A copy of one replicate's columns, because a function may fill the same arrays again. Also their length."""
    if not isinstance(table, dict | Mapping):
        if table is None or isinstance(table, tuple | np.ndarray):
            raise InputError(f"It returned a {type(table).__name__}. Return a dict of columns: {{'y': y, 'x': x}}.")
        frame = Table(table)
        table = {name: frame.raw(name) for name in frame.names}
    columns = {name: own.copy() if type(own) is np.ndarray else _copied(own) for name, own in table.items()}
    shapes = {values.shape for values in columns.values()}
    if len(shapes - {()}) != 1 or len(shape := max(shapes)) != 1 or not shape[0]:
        found = {name: values.shape for name, values in columns.items()}
        raise InputError(f"The columns must be one-dimensional and of one length above 0, but have the shapes {found}.")
    if () in shapes:
        columns = {name: values if values.shape else np.full(shape, values) for name, values in columns.items()}
    return columns, shape[0]


def _joined(name: str, pieces: list[Any]) -> Any:
    if not isinstance(pieces[0], pd.Categorical):
        return np.concatenate(pieces)
    try:
        return pd.api.types.union_categoricals(
            pieces, sort_categories=not all(pieces[0].categories.equals(piece.categories) for piece in pieces)
        )
    except TypeError:
        raise InputError(f"Give the categorical {name!r} the same categories in every replicate.") from None


def stack(tables: Sequence[tuple[dict[str, Any], int]]) -> Stack:
    first = tables[0][0]
    if odd := [columns for columns, _ in tables if columns.keys() != first.keys()]:
        raise InputError(f"Every replicate needs the same columns, but one has {list(first)} and one {list(odd[0])}.")
    joined = {name: _joined(name, [columns[name] for columns, _ in tables]) for name in first}
    return Stack(joined, np.array([size for _, size in tables]))


def checksums(frame: Table, names: Iterable[str], sizes: np.ndarray) -> np.ndarray:
    """A number for each replicate's data, in single precision because processors differ in the last bit of exp."""
    start = np.cumsum(sizes) - sizes
    place = (2 * places_within(sizes) + 1).astype(np.uint64)
    total = np.zeros(len(sizes), np.uint64)
    for name in sorted(names):
        # Times may be dates.
        if frame.raw(name).dtype.kind in "mM":
            frame.keep_exact(name)
        values = frame.values(name)
        if isinstance(values, pd.Categorical):
            labels = [zlib.crc32(str(level).encode()) for level in values.categories]
            bits = np.array([*labels, 0], np.uint64)[values.codes]
        else:
            with np.errstate(over="ignore"):
                bits = np.where(np.isnan(values), np.inf, values + 0.0).astype(np.float32).view(np.uint32)
        mixed = (bits ^ place) * _PRIME
        total = total * _PRIME + np.add.reduceat(mixed * mixed, start)
    return total.view(np.int64)
