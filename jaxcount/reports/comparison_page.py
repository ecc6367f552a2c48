"""A comparison as one self-contained page."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import __version__
from ..families.names import in_words
from ..results.fitted import FittedModel
from ..results.summary import how_inferred, p_clause
from ..results.tidy import part_measure
from . import pages
from .recommendation import Advice, Ranking

_MOST_SIDE_BY_SIDE = 9
_COLUMNS = {
    "model": "Model",
    "status": "Status",
    "k": "Parameters",
    "loglik": "Log-likelihood",
    "aic": "AIC",
    "delta_aic": "AIC above best",
    "bic": "BIC",
    "delta_bic": "BIC above best",
    "dispersion": "Pearson dispersion",
    "expected_zeros": "Expected zeros",
}


class Findings(NamedTuple):
    """What a page shows if any family could be ranked."""

    candidates: pd.DataFrame
    coefficients: pd.DataFrame
    tests: pd.DataFrame
    # Of the best model: its exponentiated coefficients, and its marginal effects if it is recommended and has any.
    ratios: pd.DataFrame
    effects: pd.DataFrame | None
    histogram: pages.Picture
    differences: pages.Picture


def _ratios(row: Any) -> list[str]:
    """An estimate and its interval, to two decimals or as many as show the interval's width."""
    digits = int(np.clip(1 - np.floor(np.log10(max(2 * (row.conf_high - row.conf_low), 1e-12))), 2, 12))
    values = row.estimate, row.conf_low, row.conf_high
    return [f"{value:.{digits}f}" if 0.01 <= value < 1e4 else f"{value:.2g}" for value in values]


def _subject(fitted: FittedModel, part: str, column: str) -> tuple[str, str]:
    """How a sentence about a coefficient starts, and what it is compared with."""
    design = fitted.data.source.designs[part]  # type: ignore[union-attr]
    terms, term = design.coding.spec.formula, design.coding.terms[design.coding.names.index(column)]
    partners = {f.expr for t in terms if term in [f.expr for f in t.factors] for f in t.factors} - {term}
    where = f", at the reference level or zero of {' and '.join(sorted(partners))}" if partners else ""
    if term in design.levels and (match := re.fullmatch(rf"{re.escape(term)}\[T\.(.*)\]", column, re.DOTALL)):
        named = set(design.coding.names)
        reference = next(level for level in design.levels[term].categories if f"{term}[T.{level}]" not in named)
        return f"Where {term} is {match[1]}", f" that for {reference}{where}"
    if column in design.coding.variables and all(
        term not in str(t) or term in [f.expr for f in t.factors] for t in terms
    ):
        values = fitted.data.source.frame.values(column)  # type: ignore[union-attr]
        if np.isin(values[~np.isnan(values)], (0, 1)).all():
            return f"Where {column} is 1", f" that for 0{where}"
        return f"For each extra unit of {column}", f" as high{where}"
    return "", ""


def _one_sided(row: Any) -> str:
    ratio, side, limit = ("0", "most", row.conf_high) if row.estimate < 1 else ("infinite", "least", row.conf_low)
    bound = f"it is at {side} {limit:.3g} with 95% confidence" if 0 < limit < np.inf else "the data set no limit to it"
    return f"The estimated ratio for {row.term} is {ratio}, and {bound} ({p_clause(row.p_value)})."


def _ratio_sentences(fitted: FittedModel, part: str, quantity: str, ratios: pd.DataFrame) -> list[str]:
    found = []
    for row in ratios[(ratios.part == part) & (ratios.term != "Intercept")].itertuples():
        subject, against = _subject(fitted, part, row.term)
        if np.isnan(row.conf_low):
            found.append(f"{row.term} has no interval: see the fit's message above.")
            continue
        if np.isnan(row.std_error):
            found.append(_one_sided(row))
            continue
        ratio, low, high = _ratios(row)
        evidence = f"(95% interval {low} to {high}; {p_clause(row.p_value)})"
        if subject:
            found.append(f"{subject}, {quantity} {ratio} times{against} {evidence}.")
        else:
            found.append(f"The term {row.term} has a ratio of {ratio} {evidence}; it acts together with others.")
    return found


def _effects(fitted: FittedModel, ratios: pd.DataFrame, effects: pd.DataFrame | None) -> str:
    family, outcome = fitted.layout.family, fitted.data.outcomes[0]
    rate = f"the rate of {outcome} is" if fitted.data.model.exposure else f"the expected {outcome} count is"
    if family.link == "logit":
        rate = f"the odds of {outcome} in each trial are"
    headings, quantities = {"count": "", "zero": ""}, dict.fromkeys(family.mean_parts, rate)
    if family.components > 1:
        headings = {part: f"Within component {number}" for number, part in enumerate(family.mean_parts, 1)}
    if not family.on_scale:
        quantities = {}
    if family.link == "cumulative":
        higher = f"going beyond any level of {outcome} once reached" if family.sequential else f"a higher {outcome}"
        quantities = {"count": f"the odds of {higher} are"} if part_measure(fitted, "count") else {}
    if family.zero_link:
        inflated = family.inflated
        headings["count"] = (
            "Among those who could have a count above zero" if inflated else "The size of counts above zero"
        )
        headings["zero"] = "Belonging to the group that is always zero" if inflated else "Having a count of zero"
        if not inflated and family.link == "log" and quantities:
            quantities["count"] = "the underlying rate is"
        if family.zero_link.name == "logit" and "zero" in fitted.layout.designs:
            quantities["zero"] = "the odds are"
    page = ""
    for part, quantity in quantities.items():
        if sentences := _ratio_sentences(fitted, part, quantity, ratios):
            page += (pages.heading(headings[part], 3) if headings[part] else "") + pages.items(sentences)
    if effects is None:
        return pages.paragraphs("The model has no covariates.")
    effects = effects[["term", "estimate", "conf_low", "conf_high", "p_value"]]
    return (
        pages.paragraphs("Each ratio holds the other variables fixed. A ratio of 1 means no association.")
        + page
        + pages.heading(f"The overall change in the average {outcome}", 3)
        + pages.paragraphs(
            "Per unit, or against the reference level; averaged over the population that the rows came from, and "
            "over all parts of the model."
        )
        + pages.table(effects.set_axis(["Variable", "Change", "95% low", "95% high", "p"], axis=1))
    )


def _side_by_side(wide: pd.DataFrame, models: pd.Series) -> pd.DataFrame:
    def cell(row: Any) -> str:
        return (
            ""
            if np.isnan(row.std_error) and np.isnan(row.p_value)
            else f"{row.estimate:.3g}{'*' if row.p_value < 0.05 else ''}"
            + (f"\n({row.std_error:.2g})" if np.isfinite(row.std_error) else "")
        )

    cells = {model: wide[model].apply(cell, axis=1) for model in models[:_MOST_SIDE_BY_SIDE]}
    table = pd.DataFrame(cells | {"Verdict differs": wide["changes"].map({True: "yes", False: ""})})
    return table.rename_axis(["Part", "Term"]).reset_index()


def _methods(ranking: Ranking) -> list[str]:
    best, names = ranking.best, ", ".join(map(in_words, ranking.candidates))
    models = [fitted.data.model for fitted in ranking.candidates.values()]
    options = ("zero", "zero_link", "dispersion", "exposure", "offset", "weights", "cluster", "trials")
    given = {name: getattr(model, name) for model in models for name in options if getattr(model, name)}
    settings = "".join(f"; {name.replace('_', ' ')}: {value}" for name, value in given.items())
    amended = f" {best.data.amendment} This was a likelihood ratio test." if best.data.amendment else ""
    return [
        f"We fitted these models by maximum likelihood to the same {best.estimates.n_obs[0]:,.0f} observations "
        f"({best.data.dropped[0]:,} rows had missing values and were left out): {names}. The formula was "
        f"{max((model.formula for model in models), key=len)}{settings}.",
        f"Models were ranked by {ranking.criterion.upper()}, and the best was checked by a chi-square test of "
        f"observed against expected counts.{amended} {how_inferred(best.data.model)} They are those of the chosen "
        "model. Nested models were compared by likelihood ratio, with a chi-square mixture or "
        "a parametric bootstrap at a boundary, and others by Vuong's two-sided test.",
        f"Software: jaxcount {__version__}.",
    ]


def _candidates(table: pd.DataFrame) -> str:
    guide = f"Lower AIC and BIC are better, and a dispersion near 1. There are {table.observed_zeros[0]:,.0f} zeros."
    return pages.paragraphs(guide) + pages.table(table[list(_COLUMNS)].rename(columns=_COLUMNS))


def _pictures(findings: Findings) -> str:
    histogram = "How often each count was observed and expected. A good model's markers sit on the dots."
    gaps = "Observed minus expected share of each count. A good model stays near 0."
    return pages.figure(findings.histogram, histogram) + pages.figure(findings.differences, gaps)


def page(ranking: Ranking, advice: Advice, findings: Findings | None) -> str:
    best, sections = ranking.best, {}
    if findings is not None:
        if advice.adequate:
            heading = f"What the {in_words(best.data.model.family)} model says"
            sections[heading] = _effects(best, findings.ratios, findings.effects)
        sections["How well the models match the counts"] = _pictures(findings)
        sections["All the candidates"] = _candidates(findings.candidates)
        if advice.adequate:
            guide = "On the scale of the linear predictor, with standard errors. A star marks p < 0.05."
            table = _side_by_side(findings.coefficients, findings.candidates.model)
            sections["Coefficients under each model"] = pages.paragraphs(guide) + pages.table(table)
        if len(findings.tests):
            sections["Tests"] = pages.items(list(findings.tests.sentence))
    sections["Methods"] = pages.paragraphs(*_methods(ranking))
    conclusion = pages.heading(advice.headline) + pages.items(advice.reasons)
    return pages.document(f"Count models for {best.data.outcomes[0]}", conclusion, advice.adequate, sections)
