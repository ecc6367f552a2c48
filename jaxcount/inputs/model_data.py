"""One model with the rows of all its fits: what the engine gets, and the names to read its answer by."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError
from ..runtime.batch import NO_ROWS, Batch, Column, span_rows
from .checks import design_size, enough_trials
from .design import Design
from .model import Model
from .table import COPIED_ROWS, Table
from .timeline import Step

# The key of a study's fits.
REPLICATE = "replicate"


@dataclass(frozen=True)
class Source:
    """The table behind a formula's fits."""

    # None for a saved model.
    table: Table | None
    designs: dict[str, Design]
    # The table's row at each place in the batch's columns, or None if they agree.
    order: np.ndarray | None

    @property
    def frame(self) -> Table:
        if self.table is None:
            raise InputError(NO_ROWS)
        return self.table


class Screen(NamedTuple):
    """The fits have different columns in one place of the design, which goes by the name of the first."""

    names: list[str]
    # For each fit: its column, and its place among that column's fits.
    candidate: np.ndarray
    place: np.ndarray
    # The ordinary data of one column's fits, which all but the tables of estimates need.
    alone: Callable[[str], ModelData]


@dataclass(frozen=True)
class ModelData:
    model: Model
    batch: Batch
    # The column names of each part that has a design.
    names: Mapping[str, tuple[str, ...]]
    dropped: np.ndarray
    outcomes: np.ndarray  # each fit's outcome name
    source: Source | None = None
    # The names of an ordinal outcome's levels, where it came as ordered text.
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # A saved model has no rows, and keeps each fit's ``Support`` instead.
    supports: np.ndarray | None = None
    # Each fit's group, if the groups have their own knots.
    groups: np.ndarray | None = None
    # For its fits' messages, if jaxcount chose this model in place of the one asked for: why.
    amendment: str = ""
    # For each grouping or absorbed factor, the labels that its codes stand for: a column for each of those behind it.
    levels: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    # What one step of time is, if the model has a time.
    step: Step | None = None
    # The keys of a study's replicates or a screen's predictors. Their fits are not groups, and are never pooled.
    apart: tuple[str, ...] = ()
    screen: Screen | None = None

    def take(self, fits: Any) -> ModelData:
        each = {name: getattr(self, name) for name in ("dropped", "outcomes", "supports", "groups")}
        chosen = {name: values[fits] for name, values in each.items() if values is not None}
        screen = self.screen and self.screen._replace(
            candidate=self.screen.candidate[fits], place=self.screen.place[fits]
        )
        return replace(self, batch=self.batch.take(fits), screen=screen, **chosen)

    @property
    def cluster_column(self) -> str:
        """The batch's column of the units that are independent, if it has one: the factor with the fewest levels."""
        if self.model.cluster:
            return "cluster"
        return min(self.levels, key=lambda factor: len(self.levels[factor]), default="cluster")

    def table_rows(self) -> np.ndarray:
        """The source table's row for each stacked row."""
        places = span_rows(self.batch.columns["count"].start, self.batch.size)
        return places if self.source is None or self.source.order is None else self.source.order[places]


def make_batch(
    model: Model, size: np.ndarray, columns: dict[str, Column], margins: dict[str, np.ndarray], nominal: int
) -> Batch:
    family = model.distribution
    widths = {name: column.values.shape[1] for name, column in columns.items() if column.values.ndim > 1}
    layout = model.layout(widths, nominal)
    if empty := [part for part in layout.designs if layout.spans[part].start == layout.spans[part].stop]:
        raise InputError(f"The {empty[0]} part has no columns. Give it an intercept or a covariate.")
    if "trials" in columns:
        enough_trials(columns["trials"].values, family)
    design_size(int(size.max()), layout.size, "The model")
    # A change to borrowed rows is noticed by their plain likelihood, which some models have not.
    plain = not (layout.random or layout.absorbed or model.correlation)
    if not (borrowed := plain and any(len(own.values) > COPIED_ROWS for own in columns.values())):
        columns = {name: column._replace(values=copy(column.values)) for name, column in columns.items()}
    return Batch(layout, size, columns, margins, borrowed=borrowed)
