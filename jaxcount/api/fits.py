"""Many fits."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from ..analysis import checks, ranking
from ..analysis.amend import allowing_for_rivals, amended, constant_parts, same_slopes
from ..analysis.pooling.pool import pooled_table
from ..errors import FitWarning, InputError, check_options, unknown
from ..files import models
from ..inputs.groups import spans_of
from ..inputs.model_data import REPLICATE
from ..inputs.names import listed
from ..inputs.table import Table
from ..reports import pages
from ..results import summary, tidy
from ..results.adjust import adjusted
from ..results.fitted import FittedModel
from ..results.keyed import rivals
from ..results.messages import STATUS_NAMES
from ..results.predict import Matched
from . import batch_plots, batch_report
from .fit import Fit
from .results import Results


class Fits(Results):
    """Many fitted models. ``keys`` has a row for each."""

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Fit]:
        return (self[place] for place in range(len(self)))

    @cached_property
    def _index(self) -> np.ndarray:
        """Each fit's fitted model, and its place in that."""
        index = np.zeros((len(self), 2), int)
        for number, (_, places) in enumerate(self._batches):
            index[places, 0], index[places, 1] = number, np.arange(len(places))
        return index

    @overload
    def __getitem__(self, place: int) -> Fit: ...
    @overload
    def __getitem__(self, place: slice | list[int] | np.ndarray | pd.Series) -> Fits: ...

    def __getitem__(self, place: Any) -> Any:
        """One fit by its position, or several by a slice, positions or a mask: ``fits[fits.glance().aic < 100]``."""
        if not isinstance(place, int | np.integer):
            return self._chosen(place)
        number, fit = self._index[place]
        ((fitted, _),) = self._batches[number][0].take([fit]).by_candidate()
        return Fit(fitted, self.keys.iloc[[place]].reset_index(drop=True))

    def _chosen(self, which: Any) -> Fits:
        if isinstance(which, str | tuple) or not (isinstance(which, slice) or np.ndim(which) == 1):
            raise InputError(f"Index fits by position, not with {which!r}. To choose by key, use get() or select().")
        if not isinstance(which, slice) and np.asarray(which).dtype == bool:
            # A mask may come from a table that was sorted.
            which = which.sort_index() if isinstance(which, pd.Series) else which
            if len(which) != len(self):
                raise InputError(f"The mask has {len(which):,} values for {len(self):,} fits.")
        if not len(places := np.arange(len(self))[which]):
            raise InputError("That chooses none of the fits.")
        number, fit = self._index[places].T
        fitted_models = [
            (fitted.take(fit[number == n]), np.flatnonzero(number == n)) for n, (fitted, _) in enumerate(self._batches)
        ]
        return Fits(self.keys.take(places).reset_index(drop=True), fitted_models)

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

    def select(self, **keys: Any) -> Fits:
        """The fits with these keys, each one value or a list: ``fits.select(model=["zip", "zinb"])``."""
        return self._chosen(self._matching(keys))

    def rank(self, criterion: str = "aic") -> pd.DataFrame:
        """The models of each group and outcome side by side: AIC and BIC, their differences and weights."""
        return ranking.rank(self, criterion)

    def best(self, criterion: str = "aic", *, amend: bool = True) -> Fits:
        """The best model of each group and outcome, by "aic" or "bic". Where none can be ranked, the first.

        A winner whose constant dispersion or zero part the data reject gets the count part's terms there, and its
        message says so. In a small sample, the slopes' intervals allow for the models that came close.
        ``amend=False`` keeps the models as they were fitted.
        """
        winners = ranking.winners(self, self.rank(criterion))
        return self._amended(winners) if amend else self._chosen(winners)

    def _amended(self, chosen: np.ndarray) -> Fits:
        winners, groups, fitted_models = self._chosen(chosen), rivals(self.keys), list[tuple[FittedModel, np.ndarray]]()
        winners._refuse_changed()
        for fitted, places in winners._fitted_models:
            others = []
            for rival, theirs in (pair for pair in self._fitted_models if same_slopes(fitted, pair[0])):
                _, here, there = np.intersect1d(groups[chosen][places], groups[theirs], return_indices=True)
                others.append((here, rival.take(there)))
            fitted = allowing_for_rivals(fitted, others) if others else fitted
            if fitted.data.supports is not None and constant_parts(fitted):
                message = (
                    "Saved models have no rows to check a constant dispersion or zero part on. Save best() itself."
                )
                warnings.warn(message, FitWarning, stacklevel=3)
                fitted_models.append((fitted, places))
            else:
                fitted_models += [(own, places[fits]) for own, fits in amended(fitted)]
        return Fits(winners.keys, fitted_models)

    def pool(
        self,
        method: str | None = None,
        *,
        over: str | Sequence[str] | None = None,
        term: str | Sequence[str] | None = None,
        cluster_sites: bool | None = None,
        level: float = 0.95,
        exponentiate: bool = False,
        adjust: str | None = None,
    ) -> pd.DataFrame:
        """Each coefficient's mean over groups like these, with Q, I2 and tau2.

        Args:
            method: "joint" combines the groups' likelihoods, each with its own other coefficients. It is the default
                for ratios of means and of odds, because it stays right where sites are sparse. "random" weights the
                groups' own estimates by inverse variance, and so does "fixed", which assumes one effect.
            over: The keys to pool over, if not all the ``by`` columns.
            term: The coefficients or factors to pool, if not all.
            cluster_sites: False makes the joint fit assume one effect, with errors from the rows or their clusters.
            adjust: As for ``tidy``.
        """
        terms = listed(term, "term")
        table = pooled_table(self, method, listed(over, "over"), terms, cluster_sites, level, exponentiate)
        return table if adjust is None else adjusted(table, adjust, None, False, self._apart)

    @property
    def group_keys(self) -> list[str]:
        """The ``by`` columns."""
        tables = all(fitted.data.source for fitted, _ in self._batches)
        return [name for name in self.keys if name not in self._not_groups and tables]

    def _matched(self, new: Any) -> list[tuple[FittedModel, np.ndarray, Any]]:
        """New rows that name their group go to that group's fits. Others go to every fit."""
        names = self.group_keys + [REPLICATE] * (REPLICATE in self._apart)
        if new is None or not names or not set(self.group_keys or names) <= set((frame := Table(new)).names):
            return super()._matched(new)
        order, start, size = spans_of(frame, self.keys[[name for name in names if name in frame.names]])
        return [
            (fitted.take(some), own[some], Matched(new, order, start[own[some]], size[own[some]]))
            for fitted, own in self._fitted_models
            if (some := size[own] > 0).any()
        ]

    def plot(self, kind: str = "poch", **options: Any) -> Figure:
        """Also, for fits to different rows: "forest", "heatmap" or "overview" of a term, or "poch_grid"."""
        if kind not in batch_plots.KINDS:
            return super().plot(kind, **options)
        check_options(batch_plots.KINDS[kind], options, f"option of the {kind} plot")
        return batch_plots.KINDS[kind](self, **options)

    def report(self, path: str | os.PathLike[str], *, adjust: str = "holm", term: str | None = None) -> None:
        """Write one self-contained HTML page, which starts with the answer for the ``term``.

        By default that is a screen's predictors, or the first contrast of two arms, or else the first slope.
        """
        batch_report.write(self, path, adjust, term)

    def residuals(self, kind: str = "pearson", *, seed: int | None = 0) -> pd.DataFrame:
        """``Fit.residuals`` as a table, with each row's position in the data."""
        return self._from_rows(checks.residual_table, kind, seed)

    def _gather(self, values: Callable[[FittedModel], np.ndarray]) -> np.ndarray:
        pieces = [values(fitted) for fitted, _ in self._batches]
        if len({piece.shape[1:] for piece in pieces}) > 1 or (pieces[0].ndim > 1 and len(pieces) > 1):
            raise InputError("These fits have different models, so their coefficients form no array. Use tidy().")
        return np.concatenate(pieces)[np.argsort(np.concatenate([places for _, places in self._batches]))]

    def _by_coefficient(self, values: Callable[[FittedModel], np.ndarray]) -> np.ndarray:
        return self._gather(lambda fitted: values(fitted)[:, np.unique(tidy.listed(fitted)[1])])

    @property
    def params(self) -> np.ndarray:
        """(fits, coefficients), in the order of ``tidy()``. Thresholds that a fit lacks are NaN."""
        return self._by_coefficient(lambda fitted: fitted.estimates.params)

    @property
    def std_errors(self) -> np.ndarray:
        return self._by_coefficient(tidy.standard_errors)

    @property
    def loglik(self) -> np.ndarray:
        return self._gather(lambda fitted: tidy.criteria(fitted)["loglik"])

    @property
    def status(self) -> np.ndarray:
        return np.array(STATUS_NAMES)[self._gather(lambda fitted: fitted.estimates.status)]

    def status_counts(self) -> dict[str, int]:
        counts = np.bincount(np.concatenate([fitted.estimates.status for fitted, _ in self._batches]))
        return {name: int(count) for name, count in zip(STATUS_NAMES, counts, strict=False) if count}

    def summary(self) -> str:
        """The count in each status, by model where there are several."""
        sizes = " x ".join(f"{self.keys[name].nunique():,} {name}" for name in self.keys if name != "fit")
        counts = ", ".join(f"{count:,} {name}" for name, count in self.status_counts().items())
        number = "1 fit" if len(self) == 1 else f"{len(self):,} fits"
        lines = [f"{number} ({sizes}): {counts}" if sizes else f"{number}: {counts}"]
        if "model" in self.keys and self.keys["model"].nunique() > 1:
            table = pd.crosstab(self.keys["model"], self.status).rename_axis(index=None, columns=None)
            lines += ["", table.loc[self.keys["model"].unique(), list(self.status_counts())].to_string()]
        return summary.Text("\n".join(lines))

    def _repr_html_(self) -> str:
        first = self._chosen(np.arange(len(self)) < 10).glance()[[*self.keys, "status", "n_obs", "aic", "message"]]
        rest = pages.paragraphs(f"glance() has the other {len(self) - len(first):,} too.") * (len(self) > len(first))
        return pages.paragraphs(self.summary().split("\n")[0]) + pages.table(first) + rest

    def __repr__(self) -> str:
        return str(self.summary())


def load(path: str | os.PathLike[str]) -> Fit | Fits:
    """What ``save`` wrote. It has its tables and predicts new rows. Loading runs no code from the file."""
    single, keys, fitted_models = models.load(path)
    return Fit(fitted_models[0][0], keys) if single else Fits(keys, fitted_models)
