"""Tests that compare likelihoods."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ..core.status import FailureReason, Status
from ..errors import MAX_REPLICATES, FitWarning, InputError, unknown, whole_number
from ..results.fitted import FittedModel
from ..results.tidy import Columns
from .nesting import absorbed_divisions, need_same_rows, nesting
from .ratios import MOST_SIMULATED, TIE, chi2_tail, ratio_and_df, ratio_of, ratio_test, replicated, simulated_totals
from .refit import refit, with_nominal, without_penalty
from .rows import Rows, in_pieces, long_table

# The proportional odds test is liberal unless the rarest level has about this many rows for each of its coefficients.
_ROWS_EACH, _BARTLETT_REPLICATES = 20, 40
# A bootstrap is not drawn if any replicate has less than this chance of mattering, given so many rows a parameter.
_MISSED, _ROWS_FOR_BOUND = 1e-3, 10


def need_likelihood(fitted: FittedModel) -> None:
    options = fitted.data.model.options
    if options.scale or options.sampling or options.cov in ("cluster", "hac"):
        raise InputError(
            "This needs a likelihood of independent rows, which a quasi-Poisson fit, sampling weights, clusters "
            "and hac errors do not have. Wald tests, as in term_tests(), remain valid."
        )


def need_trusted_family(fitted: FittedModel) -> None:
    """For a test of terms. One of the family itself has no need of that."""
    need_likelihood(fitted)
    if fitted.data.model.cov == "sandwich" and fitted.data.model.small_sample:
        raise InputError(
            "A likelihood ratio of terms trusts the family, which sandwich errors do not. Use term_tests(), whose Wald "
            "tests remain valid."
        )


@np.errstate(all="ignore")
def _out_of_reach(null: FittedModel, alternative: FittedModel, replicates: int) -> np.ndarray:
    """A ratio that no replicate can be expected to reach.

    Against one alternative, a ratio x has a chance below exp(-x / 2). Each added parameter is allowed to multiply the
    alternatives by the number of rows, and by the number of counts that a row could well have had.
    """
    rows, k = null.estimates.n_obs, alternative.estimates.k
    choices = (k - null.estimates.k) * (np.log(rows) - null.estimates.loglik / rows)
    return np.where(rows >= _ROWS_FOR_BOUND * k, 2 * (choices + np.log(replicates / _MISSED)), np.inf)


def _bootstrap_p(
    null: FittedModel, alternative: FittedModel, observed: np.ndarray, replicates: int, seed: int | None
) -> np.ndarray:
    replicates = whole_number(replicates, "replicates", 1, MAX_REPLICATES)
    certain = observed > _out_of_reach(null, alternative, replicates)
    beyond, usable = np.zeros(len(null)), 1.0 * replicates * certain
    # Every replicate would reach a ratio of 0.
    drawn = np.flatnonzero((observed > 0) & ~certain)
    for own, pair in replicated([null.take(drawn), alternative.take(drawn)], replicates, seed):
        fits, ratio = drawn[own], ratio_of(*pair)
        beyond += np.bincount(fits, ratio >= observed[fits] - TIE, len(null))
        usable += np.bincount(fits, ~np.isnan(ratio), len(null))
    return np.where(np.isnan(observed), np.nan, (1 + beyond) / (1 + usable))


def likelihood_ratio(
    null: FittedModel, alternative: FittedModel, method: str | None, replicates: int, seed: int | None
) -> Columns:
    if method not in (None, "bootstrap"):
        raise unknown("method", method, ["bootstrap"])
    for fitted in (null, alternative):
        need_likelihood(fitted)
    need_same_rows(null, alternative)
    if null.layout.firth or alternative.layout.firth:
        shared = null.layout.firth == alternative.layout.firth and null.layout.family == alternative.layout.family
        # Only terms can be tested under a common penalty.
        null, alternative = (null, alternative) if shared and not method else without_penalty(null, alternative)
    if absorbed_divisions(null) != absorbed_divisions(alternative):
        raise InputError("A likelihood ratio needs the same absorbed levels in both models, and these differ.")
    names = null.data.model.family, alternative.data.model.family
    if (vanishing := nesting(null, alternative)) is None:
        if nesting(alternative, null) is not None:
            raise InputError("The second model is nested in the first. Give the smaller one first.")
        own_family = null.layout.family.fingerprint or alternative.layout.family.fingerprint
        caveat = ", as far as can be told of your own family" if own_family else ""
        raise InputError(
            f"This {names[0]} model is not nested in this {names[1]} model{caveat}, so a likelihood ratio test does "
            "not apply. Compare them by AIC or with vuong_test."
        )
    statistic, df = ratio_of(null, alternative), alternative.estimates.k - null.estimates.k
    if len(unlike := np.flatnonzero((alternative.estimates.nodes == 1) & (null.estimates.nodes > 1))):
        # Otherwise the error of Laplace's approximation would count as evidence.
        (alike,) = refit(replace(null.data.take(unlike), model=replace(null.data.model, quadrature=1)))
        statistic[unlike] = ratio_of(alike, alternative.take(unlike))
    p_value = chi2_tail(statistic, df)
    reference: Any = "chi-square"
    if null.layout.family == alternative.layout.family and not vanishing:
        need_trusted_family(alternative)
        test = ratio_test(null, alternative)
        statistic = test["statistic"] if alternative.layout.firth else statistic
        p_value, reference = test["p_value"], test["method"]
    # The mixture holds for one constant on its boundary. Slopes of a vanishing part mean nothing under the null.
    mixed = alternative.layout.family.components > 1
    if method or len(vanishing) > 1 or vanishing & set(alternative.layout.designs) or (vanishing and mixed):
        p_value, reference = _bootstrap_p(null, alternative, statistic, replicates, seed), "parametric bootstrap"
    elif vanishing:
        fewer = np.where(df > 1, chi2_tail(statistic, df - 1), statistic == 0)
        p_value, reference = (p_value + fewer) / 2, "half-and-half chi-square mixture"
    return {"fit": np.arange(len(null)), "statistic": statistic, "df": df, "p_value": p_value, "method": reference}


def vuong(a: FittedModel, b: FittedModel, correction: str | None) -> Columns:
    if correction not in (None, "aic", "bic"):
        raise unknown("correction", correction, ["aic", "bic"])
    for fitted in (a, b):
        need_likelihood(fitted)
    if a.data.levels or b.data.levels:
        raise InputError(
            "Vuong's test needs independent rows, and random or absorbed effects tie them. Compare by AIC or lr_test."
        )
    if (a.layout.family.link == "identity") != (b.layout.family.link == "identity"):
        raise InputError("A least-squares fit has a density, which cannot be compared with probabilities.")
    need_same_rows(a, b)
    if nesting(a, b) is not None or nesting(b, a) is not None:
        message = (
            "These models are nested, so Vuong's statistic is not normal and its p-value is unreliable. Use lr_test."
        )
        warnings.warn(message, FitWarning, stacklevel=4)

    def columns(fits: np.ndarray) -> Columns:
        rows = Rows(a.take(fits))
        gap, n = rows.log_prob() - Rows(b.take(fits)).log_prob(), rows.total(1.0)
        spread = np.sqrt(rows.total((gap - rows.mean(gap)[rows.owners]) ** 2) / (n - 1))
        penalty = {None: 0, "aic": 1, "bic": np.log(n) / 2}[correction] * (a.estimates.k - b.estimates.k)[fits]
        # Two fits that agree on every row leave only rounding to divide by.
        statistic = (rows.total(gap) - penalty) / (np.sqrt(n) * np.where(spread > 1e-6, spread, np.nan))
        return {"statistic": statistic, "df": np.nan, "p_value": 2 * special.ndtr(-np.abs(statistic))}

    return in_pieces(a, columns)


def term_columns(fitted: FittedModel, part: str) -> dict[str, np.ndarray]:
    """Each term's columns in a part's design. With arrays, each column that is not constant is a term."""
    if fitted.data.source is None:
        varies = np.ptp(fitted.data.batch.columns[part].values, axis=0) > 0
        owners = np.where(varies, fitted.data.names[part], "1")
    else:
        owners = np.array(fitted.data.source.designs[part].coding.terms[fitted.layout.family.implied_ones(part) :])
    return {str(term): owners == term for term in dict.fromkeys(owners) if term != "1"}


def _nominal_ratios(fitted: FittedModel, freed: list[np.ndarray]) -> np.ndarray:
    """The likelihood ratios and degrees of freedom for freeing each set of columns: (2, sets, fits)."""
    found = []
    for larger in refit(*(with_nominal(fitted.data, own) for own in freed)):
        # As in R's nominal_test, curves that cross still give a likelihood ratio.
        status = np.where(larger.estimates.failure == FailureReason.CROSSED, Status.CONVERGED, larger.estimates.status)
        found.append(ratio_and_df(fitted, FittedModel(larger.data, larger.estimates._replace(status=status))))
    return np.swapaxes(found, 0, 1)


def _rarest_level(fitted: FittedModel) -> np.ndarray:
    rows = Rows(fitted)
    counts = rows.total(rows.y[:, None] == rows.at["levels"])
    return counts.min(axis=1, where=counts > 0, initial=np.inf)


@np.errstate(all="ignore")
def proportional_odds(fitted: FittedModel) -> Columns:
    """A row for all the terms at once, named "all", and one for each term."""
    if not fitted.layout.ordinal:
        raise InputError(f"The proportional odds test is for an ordinal fit, not {fitted.data.model.family}.")
    need_likelihood(fitted)
    if not (terms := term_columns(fitted, "count")):
        raise InputError("The model has no covariates, so its odds are proportional by construction.")
    terms = {term: own for term, own in terms.items() if own[fitted.layout.nominal :].any()}
    if not terms:
        raise InputError("Every term already has a slope for each threshold.")
    freed = {"all": np.any(list(terms.values()), axis=0)} | terms
    statistic, df = _nominal_ratios(fitted, sets := list(freed.values()))
    p_value, few = chi2_tail(statistic, df), _rarest_level(fitted) < _ROWS_EACH * (1 + freed["all"].sum())
    if fitted.data.model.small_sample and len(few := np.flatnonzero(few & (fitted.estimates.n_obs <= MOST_SIMULATED))):
        # Bartlett's correction: the ratio is scaled by its simulated mean, whose own error makes the reference F.
        ratios = partial(_nominal_ratios, freed=sets)
        total, total_df = simulated_totals([fitted.take(few)], ratios, _BARTLETT_REPLICATES, (len(sets),))
        scaled = statistic[:, few] / df[:, few] / (total / total_df)
        p_value[:, few] = special.fdtrc(np.where(df[:, few] > 0, df[:, few], np.nan), total_df, scaled)
    tests = zip(freed, statistic, df, p_value, strict=True)
    return long_table(
        [dict(zip(("term", "statistic", "df", "p_value"), own, strict=True)) for own in tests], len(fitted)
    )
