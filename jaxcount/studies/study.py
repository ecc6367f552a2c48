"""A study's results."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from ..errors import FitWarning, InputError, unknown
from ..inputs.names import as_label
from ..reports import pages
from ..results import summary, tidy
from ..results.keyed import keyed_table
from ..results.messages import STATUS_NAMES
from . import manifest, methods, summaries
from .block import stored_inference
from .manifest import Entry, Manifest
from .measures import DIFFERENCES, MEASURES
from .recipe import Recipe
from .scenarios import keys_of
from .store import Folder, Store
lazy from ..plots import grid


def _one_term(table: pd.DataFrame, part: str | None, term: str | None) -> pd.DataFrame:
    """A method's rows may have no part."""
    return tidy.one_term(table.replace({"part": {"": "count"}}), part, term)


def _columns(frame: pd.DataFrame) -> tidy.Columns:
    return {name: values.array if values.dtype == "str" else values.to_numpy() for name, values in frame.items()}


class Study:
    """The results of ``sweep``. Summaries stream from a checkpoint, so they need little memory.

    Every method takes values of the grid, such as ``n=100``, to keep only those scenarios.
    """

    def __init__(self, described: Manifest, store: Store, recipe: Recipe | None = None) -> None:
        self._manifest, self._store, self._recipe = described, store, recipe

    def __getstate__(self) -> dict[str, Any]:
        """The results travel between processes. The functions, which are often lambdas, cannot."""
        return self.__dict__ | {"_recipe": None}

    @property
    def scenarios(self) -> pd.DataFrame:
        """A row per scenario, with the replicates asked for and those that are not finished."""
        entries = self._manifest.entries
        return keys_of([entry.scenario for entry in entries]).assign(
            replicates=[entry.replicates for entry in entries], n_unfinished=list(map(self._unfinished, entries))
        )

    @property
    def complete(self) -> bool:
        return not any(map(self._unfinished, self._manifest.entries))

    def _unfinished(self, entry: Entry) -> int:
        return sum(map(len, self._store.missing(entry.name, range(entry.replicates))))

    def _entries(self, values: dict[str, Any]) -> list[Entry]:
        entries = self._manifest.entries
        for name, value in values.items():
            if name not in entries[0].scenario.values:
                raise unknown("option or name of the grid", name, entries[0].scenario.values)
            if not any(entry.scenario.has({name: value}) for entry in entries):
                raise unknown(name, value, dict.fromkeys(entry.scenario.values[name] for entry in entries))
        if not (chosen := [entry for entry in entries if entry.scenario.has(values)]):
            raise InputError(f"No scenario matches {values}.")
        return chosen

    def _table(self, values: dict[str, Any], tables: Callable[[Entry], Iterator[pd.DataFrame]]) -> pd.DataFrame:
        within = {name: as_label(values[name]) for name in self._manifest.within if name in values}
        entries = self._entries({name: own for name, own in values.items() if name not in within})
        parts = [
            (dict(table.items()) | {"fit": np.zeros(len(table), int)}, np.array([place]))
            for place, entry in enumerate(entries)
            for table in tables(entry)
            if len(table)
        ]
        if not parts:
            raise InputError("No replicate of these scenarios has finished yet.")
        if unfinished := sum(map(self._unfinished, entries)):
            message = f"{unfinished:,} replicates have not finished, and these results are of the others only."
            warnings.warn(message, FitWarning, stacklevel=4)
        found = keyed_table(keys_of([entry.scenario for entry in entries]), parts)
        for name, label in within.items():
            if not (found[name] == label).any():
                raise unknown(name, label, found[name].unique())
            found = found[found[name] == label].reset_index(drop=True)
        return found

    def _rows(self, kind: str, values: dict[str, Any], finish: Callable[[pd.DataFrame], Any]) -> pd.DataFrame:
        def tables(entry: Entry) -> Iterator[pd.DataFrame]:
            for table in self._store.windows(entry.name, range(entry.replicates), kind):
                frame = table.to_pandas()
                yield finish(frame.astype(dict.fromkeys(frame.select_dtypes("category"), "str")))

        return self._table(values, tables)

    def _summary(self, rows: Callable[..., list[summaries.Row]], values: dict[str, Any], *more: Any) -> pd.DataFrame:
        return self._table(values, lambda entry: iter([pd.DataFrame(rows(self._store, entry, self._manifest, *more))]))

    def tidy(self, *, level: float = 0.95, exponentiate: bool = False, **scenario: Any) -> pd.DataFrame:
        """A row per replicate, model and coefficient, with its test and interval."""

        def finish(frame: pd.DataFrame) -> pd.DataFrame:
            columns = _columns(frame)
            table = {name: columns[name] for name in ("replicate", "model", *self._manifest.within)}
            table |= stored_inference(columns, level)
            return pd.DataFrame(tidy.as_ratios(table, columns["measure"]) if exponentiate else table)

        return self._rows("tidy", scenario, finish)

    def estimates(self, *, level: float = 0.95, **scenario: Any) -> pd.DataFrame:
        """A row per replicate, method and term. The method's name is in the column "model"."""
        if not self._manifest.methods:
            raise InputError("This study has no methods=. Its models' estimates are in tidy().")
        return self._rows("methods", scenario, lambda frame: pd.DataFrame(methods.inference(_columns(frame), level)))

    def glance(self, **scenario: Any) -> pd.DataFrame:
        """A row per replicate and model, with its status, information criteria and prediction error."""
        return self._rows("glance", scenario, lambda frame: frame.drop(columns="checksum"))

    def _need_tests(self) -> None:
        if not self._manifest.tests:
            raise InputError("This study ran no tests. Give sweep some: tests={'name': lambda fits: ...}.")

    def p_values(self, **scenario: Any) -> pd.DataFrame:
        """A row per replicate and test."""
        self._need_tests()
        return self._rows("tests", scenario, lambda frame: frame)

    def performance(self, *, level: float = 0.95, against: str | None = None, **scenario: Any) -> pd.DataFrame:
        """A row per scenario, model and coefficient: bias, errors, coverage and rejection rate, with their ``_mcse``.

        Rejection rates and coverage are shares of all the replicates, and medians count infinite estimates. Means
        are over the ``n_used`` replicates with a finite estimate, such as an alpha of 0. Methods come after the models.
        ``against`` names one of either, and adds each row's paired differences from it.
        """
        if against not in (None, *(known := [*self._manifest.models, *self._manifest.methods])):
            raise unknown("model or method", against, known)
        return self._summary(summaries.performance, scenario, level, against)

    def models(self, **scenario: Any) -> pd.DataFrame:
        """A row per scenario and model: median AIC and BIC, how often each chooses it, and its prediction error."""
        return self._summary(summaries.models, scenario)

    def tests(self, *, level: float = 0.95, **scenario: Any) -> pd.DataFrame:
        """A row per scenario and test: how often it rejects at 1 - level, which is its size or its power."""
        self._need_tests()
        return self._summary(summaries.tests, scenario, tidy.checked_level(level))

    def data(self, replicate: int, **scenario: Any) -> pd.DataFrame:
        """One replicate's rows, drawn again: ``study.data(17, n=100, alpha=0.5)``. Replicates count from 0."""
        if self._recipe is None:
            raise InputError("This copy of the study has no generator. Call sweep again with its checkpoint.")
        entry, *others = self._entries(scenario)
        if others:
            raise InputError(f"{len(others) + 1} scenarios match. Name one, such as {entry.scenario}.")
        if replicate not in range(entry.replicates):
            raise InputError(f"Replicates run from 0 to {entry.replicates - 1:,}, so there is no {replicate!r}.")
        return pd.DataFrame(self._recipe.columns(entry.scenario, range(int(replicate), int(replicate) + 1)).columns)

    def plot(
        self,
        measure: str,
        *,
        term: str | None = None,
        part: str | None = None,
        x: str | None = None,
        layout: str = "lines",
        level: float = 0.95,
        against: str | None = None,
        **scenario: Any,
    ) -> Figure:
        """A measure across the grid, with a line for each model or test and a panel for each value of the other names.

        It is a column of ``performance()`` for the ``term``, a column of ``models()``, or "tests". The ``layout`` may
        instead be "lollipop" or "nested_loop". The measure "zip" shows every replicate's interval.
        """
        names = [*self._manifest.entries[0].scenario.values, *self._manifest.within]
        if measure == "zip":
            return grid.zipper(self._intervals(names, part, term, level, scenario), names, level)
        if layout not in ("lines", "lollipop", "nested_loop"):
            raise unknown("layout", layout, ("lines", "lollipop", "nested_loop"))
        lines, reference = "model", {"bias": 0, "median_bias": 0, "coverage": level, "rejection_rate": 1 - level}
        reference |= dict.fromkeys(["relative_se_error", *DIFFERENCES], 0)
        if measure == "tests":
            table, lines, measure = self.tests(level=level, **scenario), "test", "rejection_rate"
            table["test"] = (table.test + " " + table.part + " " + table.term).str.strip()
        elif measure in summaries.MODEL_MEASURES:
            table = self.models(**scenario)
        elif measure in (*MEASURES, *DIFFERENCES):
            table = _one_term(self.performance(level=level, against=against, **scenario), part, term)
        else:
            raise unknown("measure", measure, [*MEASURES, *DIFFERENCES, *summaries.MODEL_MEASURES, "tests", "zip"])
        if measure not in table or table[measure].isna().all():
            raise InputError(
                f"This study has no {measure}. It needs a truth, against=, holdout=True or two rankable models."
            )
        label = measure.replace("_", " ").capitalize() + (
            f" of {table.term.iloc[0]}" if lines == "model" and "term" in table else ""
        )
        if layout == "lines":
            return grid.across(table, names, x, lines, measure, label, reference.get(measure))
        return getattr(grid, layout)(table, names, lines, measure, label, reference.get(measure))

    def _intervals(
        self, names: list[str], part: str | None, term: str | None, level: float, scenario: dict[str, Any]
    ) -> pd.DataFrame:
        """Each replicate's, beside its truth."""
        keys = [*names, "model", "part", "term"]
        truths = _one_term(self.performance(level=level, **scenario), part, term).dropna(subset="truth")
        if truths.empty:
            raise InputError("A zip plot needs the truth of its term.")
        tables = [self.tidy(level=level, **scenario)]
        tables += [self.estimates(level=level, **scenario)] if self._manifest.methods else []
        return pd.concat(tables).replace({"part": {"": "count"}}).merge(truths[[*keys, "truth"]], on=keys)

    def status_counts(self) -> pd.DataFrame:
        """The number of fits of each model in each status."""
        counts: dict[str, Counter[str]] = {model: Counter() for model in self._manifest.models}
        for entry in self._manifest.entries:
            for (model, *_), row in summaries.statuses(self._store, entry, self._manifest).items():
                counts[model].update(row)
        return pd.DataFrame(
            {status: [own[f"n_{status}"] for own in counts.values()] for status in STATUS_NAMES}, [*counts]
        )

    def summary(self) -> str:
        counts, scenarios = self.status_counts(), self.scenarios
        sizes = " to ".join(dict.fromkeys(f"{size:,}" for size in scenarios.replicates.agg(["min", "max"])))
        line = (
            f"{counts.to_numpy().sum():,} fits ({len(scenarios):,} scenario x {sizes} replicate x {len(counts)} model)"
        )
        if unfinished := scenarios.n_unfinished.sum():
            line += f"; {unfinished:,} replicates have not finished"
        return summary.Text(f"{line}\n\n{counts.to_string()}")

    def _repr_html_(self) -> str:
        return pages.paragraphs(self.summary().split("\n")[0]) + pages.table(
            self.status_counts().reset_index(names="model")
        )

    def __repr__(self) -> str:
        return str(self.summary())


def open_study(folder: str | os.PathLike[str]) -> Study:
    """Everything in a checkpoint folder. It needs neither the script nor the generator, and changes nothing."""
    path = Path(folder).expanduser().absolute()
    return Study(manifest.read(path), Folder(path))
