"""What one fit and many fits have in common: every table here starts with the fits' keys."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from ..analysis import checks, curves, effects, groups, intervals, predictions, site_ratios, term_tests, validation
from ..analysis.pooling.curves import pooled_curve
from ..analysis.unchanged import refuse_changed
from ..errors import InputError, check_options
from ..files import models
from ..inputs.formula import variables
from ..inputs.lags import unlagged
from ..inputs.names import listed
from ..results import tidy
from ..results.adjust import adjusted
from ..results.fitted import FittedModel
from ..results.keyed import KeyedFits, keyed_table, rivals
from ..runtime.workers import side_by_side, slices
lazy from ..plots import ratios
lazy from ..plots.figures import draw


class Results(KeyedFits):
    def _refuse_changed(self, new: Any = None) -> None:
        for fitted, _ in self._fitted_models:
            refuse_changed(fitted, new)

    def _from_rows(self, columns: Callable[..., tidy.Columns], *arguments: Any) -> pd.DataFrame:
        self._refuse_changed()
        return self._table(columns, *arguments)

    def _table_in_slices(self, columns: Callable[[FittedModel], tidy.Columns]) -> pd.DataFrame:
        """For columns that take plain arithmetic on the estimates. A huge batch's are shared among the cores."""
        cuts = [
            (fitted.take(own), places[own])
            for fitted, places in self._batches
            for own in slices(len(fitted), fitted.layout.size)
        ]
        spread: Any = side_by_side if len(cuts) > len(self._batches) else map
        return keyed_table(self.keys, spread(lambda cut: (columns(cut[0]), cut[1]), cuts))

    def _matched(self, new: Any) -> list[tuple[FittedModel, np.ndarray, Any]]:
        """The fitted models that have new rows, with their places and those rows."""
        return [(fitted, places, new) for fitted, places in self._fitted_models]

    def _at(self, new: Any, columns: Callable[..., tidy.Columns], *arguments: Any) -> pd.DataFrame:
        self._refuse_changed(new)
        parts = ((columns(fitted, rows, *arguments), places) for fitted, places, rows in self._matched(new))
        return keyed_table(self.keys, parts)

    @property
    def predictors(self) -> list[str]:
        """The columns that new rows need."""
        if any(fitted.data.source is None for fitted, _ in self._fitted_models):
            raise InputError("These fits came from arrays, which have no named columns.")
        codings = [design.coding for fitted, _ in self._fitted_models for design in fitted.data.source.designs.values()]  # type: ignore[union-attr]
        given = (
            getattr(fitted.data.model, name)
            for fitted, _ in self._fitted_models
            for name in ("exposure", "offset", "trials")
        )
        options = (name for name in given if isinstance(name, str))
        trials = variables(
            (term for fitted, _ in self._fitted_models for term in fitted.data.model.parsed().trials or ()), ()
        )
        models = [fitted.data.model for fitted, _ in self._fitted_models]
        absorbed = (name for model in models for own in model.absorbed.values() for name in own)
        times = (str(name) for model in models if model.lagged for name in (model.time, *model.series))
        return unlagged(
            [*(name for coding in codings for name in coding.variables), *options, *trials, *absorbed, *times]
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the models, without any rows, to a JSON file for ``load``."""
        self._refuse_changed(new=True)
        models.save(path, hasattr(self, "_fitted"), self.keys, self._fitted_models)

    def tidy(
        self,
        *,
        level: float = 0.95,
        exponentiate: bool = False,
        interval: str = "wald",
        bootstrap: str | None = None,
        replicates: int = 2000,
        seed: int | None = 0,
        adjust: str | None = None,
        within: str | Sequence[str] | None = None,
        count_untested: bool = False,
    ) -> pd.DataFrame:
        """A row per coefficient, with its error, test, interval and the fit's status.

        Args:
            exponentiate: Give ratios for log and logit coefficients, and a column "measure" that says
                of what. Standard errors stay on the scale of the coefficients.
            interval: "wald", "profile" or "bootstrap". It changes the interval only.
            bootstrap: "case" (default), "cluster" (the default for a fit with clusters) or "parametric", which
                is the one for random effects.
            adjust: "holm", "bonferroni", "bh" or "by". It adds p_adjusted, n_tests and n_untested.
            within: The columns that define a set of tests. The default is each term across all the fits; but
                terms that only some models have are one set, and so are slopes that would each be alone.
            count_untested: Count a fit that gave no p-value as a test with p = 1, and not as no test.
        """

        def columns(fitted: FittedModel) -> tidy.Columns:
            table = intervals.coefficients(fitted, level, interval, bootstrap, replicates, seed)
            return tidy.as_ratios(table, tidy.measure_column(fitted)) if exponentiate else table

        table = self._table_in_slices(columns) if interval == "wald" else self._from_rows(columns)
        return table if adjust is None else adjusted(table, adjust, within, count_untested, self._apart)

    def glance(self) -> pd.DataFrame:
        """A row per fit, with its status, message, size and information criteria."""
        return keyed_table(self.keys, ((tidy.overview(fitted), places) for fitted, places in self._batches))

    def random_effects(self, *, level: float = 0.95) -> pd.DataFrame:
        """A row per level and term: the most probable effect on the predictor, with its error and interval."""
        return self._table(groups.level_table, level)

    def intraclass_correlation(self) -> pd.DataFrame:
        """A row per grouping factor: its share of the outcome's variance, and the median ratio between two levels."""
        return self._from_rows(groups.intraclass)

    def term_tests(self, *, method: str = "wald") -> pd.DataFrame:
        """A joint "wald" or "lr" test of each term, such as all of a factor's levels.

        Each is tested given all the terms that do not contain it, so no test depends on how a factor is coded.
        """
        return self._table(term_tests.term_tests, method)

    def contrast(
        self,
        of: str | Mapping[str, float],
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        part: str | None = None,
        level: float = 0.95,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """The effect of a variable on one part's predictor: ``contrast("ehr", by="site")``.

        Each level is set against the reference, or a number is raised by 1 about its mean in the fit's rows, at
        each value of the ``by`` variables and at the values in ``at``, which may be the number's own. Other
        variables are averaged over the rows. ``of`` may instead be a dict of weights on coefficients. The default
        ``part`` is the count part, or that of every component of a mixture.
        """
        if not isinstance(of, str | Mapping):
            raise InputError("Give one variable's name, or a dict of weights on coefficients: {'arm': 1, 'age': -1}.")
        if not isinstance(at, Mapping | None):
            raise InputError("at is a dict of each variable's values, such as {'age': [40, 60]}.")
        settings = dict.fromkeys(listed(by, "by")) | dict(at or {})
        tables = (
            (effects.contrast(fitted, of, settings, own, level, exponentiate), places)
            for fitted, places in self._fitted_models
            for own in (fitted.layout.family.mean_parts if part is None else [part])
        )
        return keyed_table(self.keys, tables)

    def curve(
        self,
        x: str,
        *,
        reference: float | None = None,
        at: Any = None,
        lag: int | str | tuple[int, int] | None = None,
        pool: bool | str | Sequence[str] = False,
        part: str = "count",
        level: float = 0.95,
        exponentiate: bool = True,
    ) -> pd.DataFrame:
        """The ratio at each value of a variable against its ``reference``, which is by default its median.

        Args:
            at: The values, if not a grid over each fit's range. A dict also sets variables that interact with it.
            lag: By default the effect is summed over all the lags. "each" gives them one by one, and a number or a
                pair gives one lag, or the sum from a first to a last.
            pool: True combines the groups' curves by multivariate random-effects meta-analysis. Keys may be named.
        """
        question = curves.asked([fitted for fitted, _ in self._fitted_models], x, reference, at, lag, part)
        if pool:
            return pooled_curve(self, question, [] if pool is True else listed(pool, "pool"), level, exponentiate)
        on_grid = at is None or (isinstance(at, Mapping) and at.get(x) is None)
        return self._table(curves.curve, question, level, exponentiate, on_grid)

    def observed_expected(
        self,
        by: Any,
        new: Any = None,
        *,
        level: float = 0.95,
        overdispersion: str | None = "sites",
        adjust: str | None = "bonferroni",
    ) -> pd.DataFrame:
        """A row per site: its observed over its expected count, the limits for a site like the others, and a flag.

        With a random effect for the sites, it also has each one's shrunken ratio.

        Args:
            by: The column of sites, or for a fit from arrays their labels.
            new: Other rows, with their outcomes, to judge by this model.
            overdispersion: "sites" allows for how much rows vary and how much most sites differ, "rows" for the
                first alone, and None gives Poisson or binomial limits.
            adjust: With "bonferroni" the level is for all of a fit's sites at once, with "bh" it is for the false
                discovery rate, and with None for each site.
        """
        return self._at(new, site_ratios.observed_expected, by, level, overdispersion, adjust)

    def marginal_effects(
        self, discrete: bool = True, *, kind: str = "mean", over: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The average change in E[Y], or with kind="prob_positive" in P(Y > 0), per unit of each variable.

        It is taken through the whole formula and every part. With ``discrete``, a factor level or a 0/1
        variable is switched on and off; without, it gets a derivative too. The interval is for the average ``over`` the
        "population" that the rows came from, or with "sample" over these very rows.
        """
        if isinstance(discrete, str | list | tuple):
            raise InputError("marginal_effects takes no names. It has a row for every variable, to choose from.")
        return self._table(effects.marginal_effects, discrete, kind, over, level)

    def predictions(
        self, new: Any = None, kind: str = "mean", *, level: float = 0.95, random: str = "fitted"
    ) -> pd.DataFrame:
        """``predict`` as a table with confidence intervals. kind="outcome" gives the range of a new count."""
        return self._at(new, predictions.with_intervals, kind, level, random)

    def augment(self, *, residuals: str = "pearson", seed: int | None = 0) -> pd.DataFrame:
        """The rows that each fit used, with all their columns and their index, and its ".fitted" and ".residual"."""
        found = self._from_rows(checks.residual_table, residuals, seed, True)
        source = self._batches[0][0].data.source
        added = found[["fitted", "residual"]].add_prefix(".")
        if source is None:
            return found.drop(columns=["fitted", "residual"]).join(added)
        rows = source.frame.rows_at(found.row.to_numpy())
        keys = found[[name for name in self.keys if name in self._not_groups]]
        keys = keys.rename(columns=lambda name: f".{name}" if name in rows else name)
        parts = keys.set_axis(rows.index), rows.drop(columns=added.columns, errors="ignore"), added.set_axis(rows.index)
        return pd.concat(parts, axis=1)

    def distribution(
        self, new: Any = None, *, max_count: int | None = None, pmf: str | None = None, random: str = "fitted"
    ) -> pd.DataFrame:
        """The predicted probability of each count, for each row."""
        return self._at(new, predictions.distribution, max_count, pmf, random)

    def class_probabilities(self, new: Any = None) -> pd.DataFrame:
        """For each row and each component of a mixture: its weight, and its probability given the row's count."""
        return self._at(new, predictions.class_probabilities)

    def expected_frequencies(self, max_count: int | None = None, *, pmf: str | None = None) -> pd.DataFrame:
        """How often each count was observed, and the sum over rows of its probability.

        A quasi-Poisson fit needs a ``pmf`` with its mean: "poisson", or "negbin1" or "genpoisson" with its variance.
        """
        return self._from_rows(checks.frequencies, max_count, pmf)

    def goodness_of_fit(self) -> pd.DataFrame:
        """Pearson dispersion, deviance, zeros, the intercept-only baseline and McFadden's pseudo-R2."""
        return self._from_rows(checks.goodness)

    def autocorrelation(self, lags: int = 10, *, kind: str = "pearson", seed: int | None = 0) -> pd.DataFrame:
        """Of the residuals in order of ``time``, or else of the rows, with the Ljung-Box test up to each lag."""
        return self._from_rows(checks.autocorrelation, lags, kind, seed)

    def cross_validate(self, folds: int = 10, *, seed: int = 0) -> pd.DataFrame:
        """The mean log-probability of rows when they are held out. Higher is better.

        The models of a group and outcome are scored on the same rows, and each has its paired difference from the best.
        """
        self._refuse_changed()
        fitted_models, places = zip(*self._fitted_models, strict=True)
        return self._scored(validation.cross_validate, fitted_models, places, folds, seed)

    def log_score(self, new: Any) -> pd.DataFrame:
        """The mean log-probability of new rows, which hold the outcome too."""
        self._refuse_changed(new)
        return self._scored(validation.log_score, *zip(*self._matched(new), strict=True))

    def _scored(self, scores: Callable[..., Any], fitted_models: Any, places: Any, *arguments: Any) -> pd.DataFrame:
        sets = rivals(self.keys)
        tables = scores(fitted_models, [sets[own] for own in places], *arguments)
        return keyed_table(self.keys, zip(tables, places, strict=True))

    def _plot_of_table(self, kind: str, options: dict[str, Any]) -> Figure:
        check_options(
            Results.curve if kind == "curve" else Results.observed_expected, options, f"option of the {kind} plot"
        )
        if (needed := "x" if kind == "curve" else "by") not in options:
            raise InputError(f"The {kind} plot needs a column, as {needed}=.")
        if kind == "funnel":
            return ratios.funnel(self.observed_expected(**options))
        sites = (
            self.curve(**{name: own for name, own in options.items() if name != "pool"})
            if options.get("pool")
            else None
        )
        return ratios.curve(self.curve(**options), options["x"], options.get("level", 0.95), sites)

    def plot(self, kind: str = "poch", **options: Any) -> Figure:
        """A figure of fits to the same rows: "poch", "difference", "rootogram", "qq", "mean" or "coefficients".

        "caterpillar" shows the random effects. "curve" and "funnel" draw ``curve`` and ``observed_expected``.
        """
        if kind in ("curve", "funnel"):
            return self._plot_of_table(kind, options)
        if kind != "coefficients":
            self._refuse_changed()
        shown = self.keys[[name for name in self.keys if name == "model" or self.keys[name].nunique() > 1]]

        def label(place: int, fitted: FittedModel) -> str:
            return ", ".join(map(str, shown.iloc[place])) or fitted.data.model.family

        labelled = ((label(place, fitted), fitted) for place, fitted in self._one_by_one())
        return draw(kind, len(self.keys), labelled, options)
