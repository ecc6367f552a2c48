"""The engine's input: many fits of one model, as spans of shared columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..core.blocks import Constant, Linear, linear_combination
from ..core.layout import Layout
from ..errors import InputError
from .computed import Computed

NO_ROWS = "This needs the rows that were fitted, and a saved model has none. Give new rows, or fit it again."
PIECE = 1 << 18


class Column(NamedTuple):
    """Fit f reads ``values[start[f]:][:size[f]]``. Fits may share rows. A design has a second axis."""

    values: Any  # an array, or ``Computed``
    start: np.ndarray

    def trimmed(self, size: np.ndarray) -> Column:
        """Without the rows that no fit reads. Shared rows stay shared, unless they lie far apart."""
        first, end = self.start.min(), (self.start + size).max()
        if end - first <= size.sum():
            return Column(self.values[first:end], self.start - first)
        return Column(self.values[span_rows(self.start, size)], np.cumsum(size) - size)


class _NoRows(dict[str, Column]):
    def __missing__(self, name: str) -> Column:
        raise InputError(NO_ROWS)


class UncheckedError(Exception):
    """A batch that was not checked has a design that needs it."""


@dataclass(frozen=True)
class Batch:
    """Rows with a NaN outcome or a weight of 0 are left out. All else is finite.

    ``columns`` holds "y", a design under the name of each predictor that has one, the family's row
    data, and optionally "weights", offsets, "time", and integer codes: "cluster" and each factor's.
    An ordinal layout counts a first
    column of ones that its design leaves out, and has 0 thresholds: the engine finds them.
    """

    layout: Layout
    size: np.ndarray
    columns: dict[str, Column]
    # By design: [j, i] is true if column j depending on column i means that a reference level is absent.
    margins: dict[str, np.ndarray] = field(default_factory=dict)
    # If not, the designs may hold NaN or worse. The engine's first pass sees that, and saves the caller one.
    checked: bool = True
    # (fits, contrasts, coefficients). The estimates' df, widening and limits are then those of the contrasts.
    contrasts: np.ndarray | None = None
    # The columns may be the caller's own memory.
    borrowed: bool = False

    def __post_init__(self) -> None:
        if not self.columns:
            object.__setattr__(self, "columns", _NoRows())

    def __len__(self) -> int:
        return len(self.size)

    def take(self, fits: Any) -> Batch:
        columns = {name: Column(column.values, column.start[fits]) for name, column in self.columns.items()}
        contrasts = None if self.contrasts is None else self.contrasts[fits]
        return replace(self, size=self.size[fits], columns=columns, contrasts=contrasts)

    def trimmed(self) -> Batch:
        return replace(self, columns={name: column.trimmed(self.size) for name, column in self.columns.items()})

    def computed(self) -> Batch:
        """With arrays for all its columns."""
        lazy = {name: own.trimmed(self.size) for name, own in self.columns.items() if isinstance(own.values, Computed)}
        return replace(self, columns=self.columns | lazy) if lazy else self

    def stacked(self, name: str) -> np.ndarray:
        """All the fits' rows of a column, one fit after another."""
        values, start = self.columns[name]
        if np.array_equal(start[1:], (start + self.size)[:-1]):
            return values[start[0] : start[-1] + self.size[-1]]
        return values[span_rows(start, self.size)]

    def stacked_weights(self) -> np.ndarray:
        """Stacked weights, with 0 on the rows that do not count."""
        present = ~np.isnan(self.stacked("y"))
        return present * (self.stacked("weights") if "weights" in self.columns else 1.0)

    def highest(self, values: np.ndarray) -> np.ndarray:
        """Each fit's largest stacked value, among the rows that count."""
        values = np.where(self.stacked_weights() > 0, values, -np.inf)
        return np.maximum.reduceat(values, np.cumsum(self.size) - self.size)

    @property
    def owners(self) -> np.ndarray:
        """The fit of each stacked row."""
        return np.repeat(np.arange(len(self)), self.size)

    def predictors(self, theta: np.ndarray, offsets: bool = True) -> dict[str, np.ndarray]:
        """The linear predictors and row data of the stacked rows, from each fit's coefficients."""
        at = {name: self.stacked(name) for name in self.layout.family.row_data}
        for block in self.layout.blocks:
            name, coefficients = block.name, theta[:, block.span].T
            if isinstance(block, Linear):
                # An ordinal design's column of ones is left out, because its thresholds are reported instead.
                columns = self.stacked(name).T
                slopes = (np.repeat(slope, self.size) for slope in coefficients[block.width - len(columns) :])
                at[name] = linear_combination(slopes, columns) if len(columns) else np.zeros(self.size.sum())
            elif isinstance(block, Constant):
                at[name] = np.repeat(coefficients[0], self.size)
            for offset in self.layout.offsets(name, self.columns) if offsets else ():
                at[name] += self.stacked(offset)
        return at

    def without_random(self) -> Batch:
        gone = {name for term in self.layout.random for name in (term.name, term.factor)}
        columns = {name: column for name, column in self.columns.items() if name not in gone}
        return replace(self, layout=self.layout.without_random(), columns=columns)

    def without_penalty(self) -> Batch:
        return replace(self, layout=replace(self.layout, firth=False))

    def with_stacked(self, **columns: np.ndarray) -> Batch:
        start = np.cumsum(self.size) - self.size
        return replace(self, columns=self.columns | {name: Column(values, start) for name, values in columns.items()})


def stacked_batches(batches: list[Batch]) -> Batch:
    """The fits of all, with their rows one after another."""
    if len(batches) == 1:
        return batches[0]
    whole = replace(batches[0], size=np.concatenate([batch.size for batch in batches]))
    if whole.contrasts is not None:
        whole = replace(whole, contrasts=np.concatenate([batch.contrasts for batch in batches]))
    return whole.with_stacked(
        **{name: np.concatenate([own.stacked(name) for own in batches]) for name in whole.columns}
    )


def pieces(sizes: np.ndarray, most: int = PIECE) -> Iterator[np.ndarray]:
    """Runs of fits with about this many rows in all."""
    bins = (np.cumsum(sizes) - sizes) // most
    yield from np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(bins)) + 1)


def span_rows(start: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The row numbers of all the spans, one after another."""
    return np.repeat(start - (np.cumsum(size) - size), size) + np.arange(size.sum())


def places_within(size: np.ndarray) -> np.ndarray:
    """Each stacked row's place in its own span."""
    return span_rows(np.zeros_like(size), size)
