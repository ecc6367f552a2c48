"""Many fits."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..analysis import checks
from ..errors import InputError, unknown
from ..tables import summary, tidy
from ..tables.job import Run
from ..tables.messages import STATUS_NAMES
from . import pages, ranking
from .common import Results
from .fit import Fit


class Fits(Results):
    """Many fitted models. ``keys`` has a row for each."""

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Fit]:
        return (self[place] for place in range(len(self)))

    @cached_property
    def _index(self) -> np.ndarray:
        """Each fit's run, and its place in that run."""
        index = np.zeros((len(self), 2), int)
        for number, (_, places) in enumerate(self._runs):
            index[places, 0], index[places, 1] = number, np.arange(len(places))
        return index

    def __getitem__(self, place: int) -> Fit:
        number, fit = self._index[place]
        return Fit(self._runs[number][0].take([fit]), self.keys.iloc[[place]].reset_index(drop=True))

    def _subset(self, chosen: np.ndarray) -> "Fits":
        renumbered = np.cumsum(chosen) - 1
        runs = [(run.take(chosen[places]), renumbered[places[chosen[places]]]) for run, places in self._runs]
        return Fits(self.keys[chosen].reset_index(drop=True), runs)

    def _matching(self, keys: dict[str, Any]) -> np.ndarray:
        chosen = np.ones(len(self), bool)
        for name, wanted in keys.items():
            if name not in self.keys:
                raise unknown("key", name, self.keys.columns)
            values = wanted if isinstance(wanted, list) else [wanted]
            matches = [(self.keys[name] == value).to_numpy(bool) for value in values]
            for value, match in zip(values, matches, strict=True):
                if not match.any():
                    raise unknown(name, value, self.keys[name].unique())
            chosen &= np.any(matches, axis=0)
        if not chosen.any():
            raise InputError(f"No fit matches {keys}.")
        return chosen

    def get(self, **keys: Any) -> Fit:
        """The one fit with these keys: ``fits.get(site="Tampa", model="zinb")``."""
        if (chosen := self._matching(keys)).sum() > 1:
            raise InputError(f"{chosen.sum()} fits match {keys}. Name one by its keys: {', '.join(self.keys.columns)}.")
        return self[int(chosen.argmax())]

    def select(self, **keys: Any) -> "Fits":
        """The fits with these keys, each one value or a list: ``fits.select(model=["zip", "zinb"])``."""
        return self._subset(self._matching(keys))

    def rank(self, criterion: str = "aic") -> pd.DataFrame:
        """The models of each group and outcome side by side: AIC and BIC, their differences and weights."""
        return ranking.rank(self, criterion)

    def best(self, criterion: str = "aic") -> "Fits":
        """The best model of each group and outcome, by "aic" or "bic". Where none can be ranked, the first."""
        return self._subset(ranking.winners(self, criterion))

    def residuals(self, kind: str = "pearson", *, seed: int | None = 0) -> pd.DataFrame:
        """``Fit.residuals`` as a table, with each row's position in the data."""
        return self._table(checks.residual_table, kind, seed)

    def _gather(self, values: Callable[[Run], np.ndarray]) -> np.ndarray:
        pieces = [values(run) for run, _ in self._runs]
        if len({piece.shape[1:] for piece in pieces}) > 1 or (pieces[0].ndim > 1 and len(pieces) > 1):
            raise InputError("These fits have different models, so their coefficients form no array. Use tidy().")
        return np.concatenate(pieces)[np.argsort(np.concatenate([places for _, places in self._runs]))]

    def _by_coefficient(self, values: Callable[[Run], np.ndarray]) -> np.ndarray:
        return self._gather(lambda run: values(run)[:, np.unique(tidy.listed(run)[1])])

    @property
    def params(self) -> np.ndarray:
        """(fits, coefficients), in the order of ``tidy()``. Thresholds that a fit lacks are NaN."""
        return self._by_coefficient(lambda run: run.estimates.params)

    @property
    def std_errors(self) -> np.ndarray:
        return self._by_coefficient(tidy.standard_errors)

    @property
    def loglik(self) -> np.ndarray:
        return self._gather(lambda run: tidy.criteria(run)["loglik"])

    @property
    def status(self) -> np.ndarray:
        return np.array(STATUS_NAMES)[self._gather(lambda run: run.estimates.status)]

    def status_counts(self) -> dict[str, int]:
        counts = np.bincount(np.concatenate([run.estimates.status for run, _ in self._runs]))
        return {name: int(count) for name, count in zip(STATUS_NAMES, counts, strict=False) if count}

    def summary(self) -> str:
        """The count in each status, by model where there are several."""
        sizes = " x ".join(f"{self.keys[name].nunique():,} {name}" for name in self.keys if name != "fit")
        counts = ", ".join(f"{count:,} {name}" for name, count in self.status_counts().items())
        lines = [f"{len(self):,} fit{'s' * (len(self) != 1)}{f' ({sizes})' if sizes else ''}: {counts}"]
        if "model" in self.keys and self.keys["model"].nunique() > 1:
            table = pd.crosstab(self.keys["model"], self.status).rename_axis(index=None, columns=None)
            lines += ["", table.loc[self.keys["model"].unique(), list(self.status_counts())].to_string()]
        return summary.Text("\n".join(lines))

    def _repr_html_(self) -> str:
        first = self._subset(np.arange(len(self)) < 10).glance()[[*self.keys, "status", "n_obs", "aic", "message"]]
        return pages.paragraphs(self.summary().split("\n")[0]) + pages.table(first)

    def __repr__(self) -> str:
        return str(self.summary())
