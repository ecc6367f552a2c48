"""Fits of several models, told apart by a table of keys."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from . import tidy
from .fitted import FittedModel


def keyed_table(keys: pd.DataFrame, parts: Iterable[tuple[tidy.Columns, np.ndarray]]) -> pd.DataFrame:
    """Join fitted models' columns, given the places of each fitted model's fits among the rows of ``keys``."""
    pieces = [columns | {"fit": places[columns["fit"]]} for columns, places in parts]
    table = pieces[0] if len(pieces) == 1 else tidy.joined(pieces)
    if (np.diff(table["fit"]) < 0).any():
        order = np.argsort(table["fit"], kind="stable")
        table = {name: values.take(order) if np.ndim(values) else values for name, values in table.items()}
    place = table.pop("fit")
    if clash := [name for name in keys.columns if name in table]:
        raise InputError(f"The key {clash[0]!r} has the name of a column of this table. Rename it in the data.")
    # Some are the estimates themselves, which editing the table must not change.
    table = {name: values.copy() if isinstance(values, np.ndarray) else values for name, values in table.items()}
    return pd.DataFrame({name: own.array.take(place) for name, own in keys.items()} | table, copy=False)


def rivals(keys: pd.DataFrame) -> np.ndarray:
    """A number for each fit, which it shares with those that differ from it only in their model."""
    names = [name for name in keys if name != "model"]
    return keys.groupby(names, sort=False).ngroup().to_numpy() if names else np.zeros(len(keys), int)


def one_model_each(keys: pd.DataFrame) -> bool:
    """Whether the models differ, but no two are rivals, as after ``best()``. The model is then no key of its own."""
    return "model" in keys and keys.model.nunique() > 1 and not keys.drop(columns="model").duplicated().any()


def varying(keys: pd.DataFrame, arrays: bool) -> list[str]:
    """The keys that it takes to tell the fits apart."""
    names = [name for name in keys if keys[name].nunique(dropna=False) > 1]
    if arrays and "outcome" in names:
        names = [name for name in names if name != "fit"]
    if one_model_each(keys) and len(names) > 1:
        names.remove("model")
    return names


class KeyedFits:
    """Each fitted model comes with the places of its fits among the rows of ``keys``."""

    def __init__(self, keys: pd.DataFrame, fitted_models: Sequence[tuple[FittedModel, np.ndarray]]) -> None:
        # As they were fitted, with a screen in one piece. That serves whatever needs only the estimates.
        self._keys, self._batches = keys, [(fitted, places) for fitted, places in fitted_models if len(places)]

    @cached_property
    def _fitted_models(self) -> list[tuple[FittedModel, np.ndarray]]:
        return [(own, places[fits]) for fitted, places in self._batches for own, fits in fitted.by_candidate()]

    @property
    def keys(self) -> pd.DataFrame:
        """A row for each fit. It is a copy, because sorting it would relabel them."""
        return self._keys.copy(deep=False)

    @property
    def _apart(self) -> list[str]:
        return list(dict.fromkeys(name for fitted, _ in self._batches for name in fitted.data.apart))

    @property
    def _not_groups(self) -> set[str]:
        """The keys that are not ``by`` columns. With arrays, an outcome is only its fit's name."""
        tables = all(fitted.data.source for fitted, _ in self._batches)
        return {"model", *["outcome"] * tables, *self._apart}

    def _table(self, columns: Callable[..., tidy.Columns], *arguments: Any) -> pd.DataFrame:
        return keyed_table(self.keys, ((columns(fitted, *arguments), places) for fitted, places in self._fitted_models))

    def _one_by_one(self) -> Iterator[tuple[int, FittedModel]]:
        """Each fit on its own with its place, in the order of the keys."""
        fits = [(place, fitted, fit) for fitted, places in self._fitted_models for fit, place in enumerate(places)]
        return ((place, fitted.take([fit])) for place, fitted, fit in sorted(fits, key=lambda entry: entry[0]))
