"""Which family? Fit the candidates to the same rows, then rank, test and recommend."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from ..analysis import checks, ranking
from ..analysis.nesting import nesting
from ..errors import InputError
from ..families.names import SHORT_NAMES
from ..families.names import families as all_families
from ..inputs.combinations import suits
from ..inputs.formula import parse
from ..inputs.from_table import TableInput
from ..inputs.model import Model, by_family
from ..inputs.model_data import ModelData
from ..inputs.names import listed
from ..reports import comparison_page, pages, recommendation
from ..results import summary
from ..runtime.batch import Column
from . import hypotheses
from .fits import Fits
from .fitting import fit_all

CANDIDATES = ("poisson", "negbin", "genpoisson", "zip", "zinb", "hurdle_poisson", "hurdle_negbin")


class Comparison:
    """Candidate families fitted to the same rows. ``fits`` holds them all.

    ``best`` is the winner's ``Fit``, amended as by ``Fits.best`` if the data reject a constant part of it.
    """

    def __init__(self, fits: Fits, criterion: str) -> None:
        self.fits, self.criterion, self._ranks = fits, criterion, fits.rank(criterion)
        chosen = ranking.winners(fits, self._ranks)
        self._winner, self.best = fits[int(chosen.argmax())], fits._amended(chosen)[0]

    @cached_property
    def _table(self) -> pd.DataFrame:
        goodness = self.fits._table(checks.misfit, False).drop(columns=["model", "pearson_chi2", "deviance"])
        return pd.concat([self._ranks, goodness], axis=1).sort_values("rank", kind="stable").reset_index(drop=True)

    @cached_property
    def _baselines(self) -> pd.DataFrame:
        return self.fits._from_rows(checks.against_baseline)

    def table(self) -> pd.DataFrame:
        """A row per family, best first. "ols" and "quasipoisson" come last, and have no rank."""
        return self._table.merge(self._baselines, on="model")

    def coefficients(self, *, exponentiate: bool = False) -> pd.DataFrame:
        """Estimates, errors and p-values side by side. "changes" marks terms whose verdict at 5% differs by family."""
        tidy = self.fits.tidy(exponentiate=exponentiate)
        wide = tidy.set_index(["part", "term", "model"])[["estimate", "std_error", "p_value"]].unstack(sort=False)
        columns = [(model, name) for model in self.fits.keys.model for name in ("estimate", "std_error", "p_value")]
        wide = wide.swaplevel(axis=1)[columns]
        wide["changes", ""] = wide.index.isin(list(recommendation.verdicts(tidy)))
        return wide.loc[[key for part in tidy.part.unique() for key in wide.index if key[0] == part]]

    def tests(self, *, replicates: int = 199, seed: int | None = 0) -> pd.DataFrame:
        """Score tests of the Poisson fit, likelihood ratios of nested families, and Vuong tests of the best one.

        A family is tested against the next larger ones, and the best against each that it is not nested with.
        """
        fits = {fit.family: fit for fit, rank in zip(self.fits, self._ranks["rank"], strict=True) if rank > 0}
        found = []
        mixed = bool(self.best.model.bars or self.best.model.absorb)
        if "poisson" in fits and not mixed:
            found.append(("dean", "poisson", "overdispersion", hypotheses.dispersion_test(fits["poisson"])))
            found.append(
                ("van_den_broek", "poisson", "zero inflation", hypotheses.zero_inflation_test(fits["poisson"]))
            )
        if self.best.model.options.cov not in ("cluster", "hac"):
            within = {
                (a, b) for a in fits for b in fits if a != b and nesting(fits[a]._fitted, fits[b]._fitted) is not None
            }
            for a, b in ((a, b) for a in fits for b in fits if (a, b) in within):
                if not any((a, between) in within and (between, b) in within for between in fits):
                    test = hypotheses.lr_test(fits[a], fits[b], replicates=replicates, seed=seed)
                    found.append(("likelihood_ratio", a, b, test))
            best = self.best.family
            others = [name for name in fits if name != best and not {(best, name), (name, best)} & within]
            for other in () if mixed else others:
                found.append(("vuong", best, other, hypotheses.vuong_test(self._winner, fits[other], self.criterion)))
        rows = [(*names, test.statistic, test.df, test.p_value, str(test)) for *names, test in found]
        return pd.DataFrame(rows, columns=["test", "model", "against", "statistic", "df", "p_value", "sentence"])

    @cached_property
    def _advice(self) -> recommendation.Advice:
        self.fits._refuse_changed()
        tidy = self.fits.tidy()
        tidy = pd.concat([tidy[tidy.model != self.best.keys.model[0]], self.best.tidy()])
        return recommendation.advise(self._ranking, tidy)

    @property
    def _ranking(self) -> recommendation.Ranking:
        fitted = {name: fit._fitted for name, fit in zip(self.fits.keys.model, self.fits, strict=True)}
        return recommendation.Ranking(fitted, self._ranks, self.criterion, self.best._fitted)

    def _findings(self) -> comparison_page.Findings:
        ranked, designs = self._ranked(), self.best._fitted.data.source.designs  # type: ignore[union-attr]
        interpreted = self.adequate and any(design.coding.variables for design in designs.values())
        return comparison_page.Findings(
            candidates=self._table,
            coefficients=self.coefficients(),
            tests=self.tests(replicates=99),
            ratios=self.best.tidy(exponentiate=True),
            effects=self.best.marginal_effects() if interpreted else None,
            histogram=self.fits.select(model=[name for name in ranked if name in (*ranked[:2], "poisson")]).plot(),
            differences=self.plot("difference"),
        )

    @property
    def adequate(self) -> bool:
        """Whether even the best family describes the counts."""
        return self._advice.adequate

    @property
    def recommendation(self) -> str:
        return summary.Text(" ".join([self._advice.headline, *self._advice.reasons]))

    def plot(self, kind: str = "poch", **options: Any) -> Figure:
        """``Fits.plot`` of the best families, up to 12."""
        return self.fits.select(model=self._ranked()[:12]).plot(kind, **options)

    def _ranked(self) -> list[str]:
        """The names of the families that could be ranked, best first."""
        return list(self._ranks.dropna(subset="rank").sort_values("rank").model) or [self.best.family]

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page: the conclusion, ratios in words, pictures, tables and methods."""
        advice, findings = self._advice, self._findings() if self._table["rank"].notna().any() else None
        pages.save(comparison_page.page(self._ranking, advice, findings), path)

    def _brief(self) -> pd.DataFrame:
        gap, weight = f"delta_{self.criterion}", f"{self.criterion}_weight"
        return self._table[
            ["model", "status", "k", "loglik", self.criterion, gap, weight, "dispersion", "expected_zeros"]
        ]

    def summary(self) -> str:
        advice = [textwrap.fill(text, summary.WIDTH) for text in (self._advice.headline, *self._advice.reasons)]
        size = f"n = {self.best.n_obs:,}, with {self._table.observed_zeros[0]:,.0f} zeros"
        table = self._brief().to_string(index=False, na_rep="", float_format="{:.2f}".format)
        return summary.Text("\n".join([*advice, "", size, table]))

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return pages.heading(self._advice.headline, 4) + pages.items(self._advice.reasons) + pages.table(self._brief())


def _on_common_rows(jobs: list[ModelData]) -> list[ModelData]:
    """A row that any model must drop is dropped from all."""
    gaps = np.any([np.isnan(model_data.batch.stacked("y")) for model_data in jobs], axis=0)

    def masked(model_data: ModelData) -> ModelData:
        y = Column(np.where(gaps, np.nan, model_data.batch.stacked("y")), np.zeros(1, int))
        return replace(
            model_data,
            batch=replace(model_data.batch, columns=model_data.batch.columns | {"y": y}),
            dropped=gaps.sum(keepdims=True),
        )

    return list(map(masked, jobs))


def candidates(
    formula: str | Model, families: str | Sequence[str] | None, options: Mapping[str, Any]
) -> dict[str, Model]:
    names = listed(families, "families")
    trials = options.get("trials", getattr(formula, "trials", None)) is not None
    trials |= parse(formula.formula if isinstance(formula, Model) else formula, ()).trials is not None
    if families is None:
        names = [*CANDIDATES, *("binomial", "betabinomial") * trials]
    elif names == ["all"]:
        short = {full: name for name, full in SHORT_NAMES.items()}
        known = {short.get(name, name): family for name, family in all_families().items() if name != "quasipoisson"}
        names = [name for name, family in known.items() if family.counts and (trials or not family.row_data)]
    if families is None or listed(families, "families") == ["all"]:
        given = (formula.arguments() if isinstance(formula, Model) else {}) | dict(options)
        names = [name for name in names if suits(name, given)]
    return by_family(formula, names, options)


def _suits_outcome(model: Model, zeros: bool) -> bool:
    return not (model.distribution.smallest_count if zeros else model.distribution.zero_link)


def compare(
    formula: str | Model,
    data: Any,
    *,
    families: str | Sequence[str] | None = None,
    criterion: str = "aic",
    **options: Any,
) -> Comparison:
    """Fit the candidate families to the same rows, and say which to use.

    Args:
        families: By default poisson, negbin, genpoisson, zip, zinb and both hurdles, and with ``trials`` the
            binomial and beta-binomial. "all" is every distribution of counts that suits the outcome. "ols" and
            "quasipoisson" are shown but not ranked. "ordinal" is ranked if you name it. ``family=`` means the same.
        criterion: "aic" or "bic".
        options: Those of ``Model``. Each goes to the families that have it.
    """
    if {"by", "outcomes"} & set(options):
        raise InputError("compare takes one group and outcome. For many, use fit_many(...).rank() and .best().")
    if families is not None and "family" in options:
        raise InputError("Give families= or family=, not both.")
    families = options.pop("family", families)
    if options.get("sampling_weights"):
        raise InputError("Sampling weights leave no likelihood to rank by. Compare without them, then fit with them.")
    if options.get("correlation") or getattr(formula, "correlation", None):
        raise InputError("GEE has no likelihood to rank by. Compare with cluster= alone, then add correlation=.")
    models, table = candidates(formula, families, options), TableInput(data, (), None)
    if listed(families, "families") == ["all"]:
        widest = [table.data_for(models[name]) for name in ("poisson", "zinb") if name in models]
        zeros = (_on_common_rows(widest)[0].batch.stacked("y") == 0).any()
        models = {name: model for name, model in models.items() if _suits_outcome(model, zeros)}
    fitted_models = fit_all(_on_common_rows([table.data_for(model) for model in models.values()]), progress=False)
    fits = Fits(
        pd.DataFrame({"model": list(models)}),
        [(fitted, np.array([place])) for place, fitted in enumerate(fitted_models)],
    )
    return Comparison(fits, criterion)
