"""One fit, and many."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, unknown
from ..tables import predict, summary, tidy
from ..tables.job import Run
from ..tables.messages import STATUS_NAMES, messages
from ..tables.model import Model
from ..tables.terms import terms


class _Results:
    """Runs, each with the places of its fits among the rows of ``keys``."""

    def __init__(self, keys: pd.DataFrame, runs: Sequence[tuple[Run, np.ndarray]]) -> None:
        self.keys, self._runs = keys, [(run, places) for run, places in runs if len(places)]

    def _table(self, columns: Callable[[Run], tidy.Columns]) -> pd.DataFrame:
        """Each run's table, in the order of the fits and led by their keys."""
        owners, pieces = [], []
        for run, places in self._runs:
            found = columns(run)
            owners.append(places[found.pop("fit")])
            pieces.append(pd.DataFrame(found, copy=False))
        place, table = np.concatenate(owners), pieces[0] if len(pieces) == 1 else pd.concat(pieces, ignore_index=True)
        if (place[1:] < place[:-1]).any():
            order = np.argsort(place, kind="stable")
            place, table = place[order], table.take(order).reset_index(drop=True)
        if clash := [name for name in self.keys if name in table]:
            raise InputError(f"The key {clash[0]!r} has the name of a column of this table. Rename it in the data.")
        return pd.concat([self.keys.take(place).reset_index(drop=True), table], axis=1) if self.keys.shape[1] else table

    def tidy(self, *, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """A row per coefficient, with its error, test, interval and the fit's status.

        With ``exponentiate``, estimates and intervals on a log or logit scale become ratios, and the
        column "measure" says of what. Standard errors stay on the scale of the coefficients.
        """

        def columns(run: Run) -> tidy.Columns:
            table = tidy.coefficients(run, level)
            return tidy.exponentiated(run, table) if exponentiate else table

        return self._table(columns)

    def glance(self) -> pd.DataFrame:
        """A row per fit, with its status, message, size and information criteria."""
        return self._table(tidy.overview)


class Fit(_Results):
    """One fitted model."""

    def __init__(self, run: Run, keys: pd.DataFrame | None = None) -> None:
        super().__init__(pd.DataFrame(index=range(1)) if keys is None else keys, [(run, np.zeros(1, int))])
        self._run = run

    @property
    def model(self) -> Model:
        return self._run.job.model

    @property
    def status(self) -> str:
        return STATUS_NAMES[self._run.estimates.status[0]]

    @property
    def message(self) -> str:
        return messages(self._run)[0][0]

    @property
    def loglik(self) -> float:
        return float(tidy.criteria(self._run)["loglik"][0])

    @property
    def aic(self) -> float:
        return float(tidy.criteria(self._run)["aic"][0])

    @property
    def bic(self) -> float:
        return float(tidy.criteria(self._run)["bic"][0])

    @property
    def n_obs(self) -> int:
        """The number of rows used, or the sum of their frequency weights."""
        return int(self._run.estimates.n_obs[0])

    @property
    def k(self) -> int:
        """The number of parameters, less the aliased."""
        return int(np.nan_to_num(self._run.estimates.k[0]))

    def vcov(self) -> pd.DataFrame:
        """The covariance of the rows of ``tidy()``, indexed by part and term."""
        (parts, names, codes), j = terms(self._run), tidy.listed(self._run)[1]
        index = pd.MultiIndex.from_tuples([(parts[i], names[codes[0, i]]) for i in j], names=["part", "term"])
        return pd.DataFrame(self._run.estimates.covariance[0][np.ix_(j, j)], index, index)

    def predict(self, new: Any = None, kind: str = "mean") -> np.ndarray:
        """One value for each new row, or for each row that the fit used.

        ``kind`` is "mean" or "variance" of the outcome, "prob_zero" or "prob_positive", "count_mean"
        (before inflation or truncation), "zero_part" (its probability) or "linear" (the count predictor).
        New rows bring their own exposure. A row with a missing value gives NaN.
        """
        return predict.predict(self._run, new, kind)

    def summary(self, *, level: float = 0.95) -> str:
        return summary.describe(self._run, self.glance().iloc[0], self.tidy(level=level), level, [])

    def __repr__(self) -> str:
        return str(self.summary())


class Fits(_Results):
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

    def get(self, **keys: Any) -> Fit:
        """The one fit with these keys: ``fits.get(site="Tampa", model="zinb")``."""
        chosen = np.ones(len(self), bool)
        for name, value in keys.items():
            if name not in self.keys:
                raise unknown("key", name, self.keys.columns)
            if not (matches := (self.keys[name] == value).to_numpy(bool)).any():
                raise unknown(name, value, self.keys[name].unique())
            chosen &= matches
        if chosen.sum() != 1:
            raise InputError(f"{chosen.sum()} fits match {keys}. Name one by its keys: {', '.join(self.keys.columns)}.")
        return self[int(chosen.argmax())]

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

    def __repr__(self) -> str:
        return str(self.summary())
