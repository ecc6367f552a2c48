"""A joint test of each term, given all the terms that do not contain it."""

import numpy as np
from scipy import special

from ..core.status import Status
from ..engine.estimates import CoefStatus
from ..engine.inference.leverage import EXACT
from ..errors import unknown
from ..results.fitted import FittedModel
from ..results.tidy import Columns
from . import contrasts
from .likelihood_tests import need_trusted_family, term_columns
from .ratios import MANY, chi2_tail, ratio_test
from .refit import refit, with_contrasts, without_columns
from .rows import long_table
from .unchanged import refuse_changed


def _containing(fitted: FittedModel, part: str, term: str) -> list[str]:
    """The interactions that have all of a term's factors."""
    if fitted.data.source is None:
        return []
    factors = {str(own): {f.expr for f in own.factors} for own in fitted.data.source.designs[part].coding.spec.formula}
    return [other for other, theirs in factors.items() if theirs > factors[term]]


def _places(fitted: FittedModel, part: str, chosen: np.ndarray) -> np.ndarray:
    """The coefficients of some columns, in every component of a mixture and at every threshold."""
    layout, columns = fitted.layout, np.flatnonzero(chosen)
    ends = [layout.spans[name].stop for name in layout.family.sharing(part)]
    places = [end - len(chosen) + columns for end in ends]
    if part == "count" and layout.nominal:
        firsts = range(layout.spans["threshold"].start + 1, layout.size, layout.per_threshold)
        places += [first + columns[columns < layout.nominal] for first in firsts]
    return np.concatenate(places)


def _hypothesis(fitted: FittedModel, places: np.ndarray, higher: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The term's coefficients as they would be without the ``higher`` ones, as uncorrelated contrasts of variance 1.

    Also which of the contrasts exist in each fit.
    """
    estimates, order = fitted.estimates, np.r_[higher, places]
    working = np.nan_to_num(estimates.model_covariance)
    errors = np.sqrt(np.abs(working[:, order, order]))
    # Without its reference level a factor was fitted against another, which does not change its test.
    used = np.isin(estimates.state[:, order], (CoefStatus.ESTIMATED, CoefStatus.NO_REFERENCE)) & (errors > 0)
    unit = np.where(used, 1 / errors, 0)
    correlation = working[:, order[:, None], order] * unit[:, None] * unit[..., None] + ~used[:, None] * np.eye(
        len(order)
    )
    sound = np.linalg.eigvalsh(correlation)[:, 0] > 1e-13
    root = np.linalg.cholesky(np.where(sound[:, None, None], correlation, np.eye(len(order))))
    weights = np.zeros((len(fitted), len(places), fitted.layout.size))
    weights[..., order] = (np.linalg.inv(root) * unit[:, None])[:, len(higher) :] * sound[:, None, None]
    return weights, used[:, len(higher) :]


@np.errstate(all="ignore")
def _wald(fitted: FittedModel, places: np.ndarray, higher: np.ndarray) -> Columns:
    estimates, (weights, used) = fitted.estimates, _hypothesis(fitted, places, higher)
    count, state = used.sum(axis=1), estimates.state[:, places]
    covariance = weights @ np.nan_to_num(estimates.covariance) @ weights.mT + ~used[:, None] * np.eye(len(places))
    values, vectors = np.linalg.eigh(covariance)
    # Too few clusters leave the covariance singular, and an infinite coefficient has no Wald test.
    sound = (values[:, 0] > 1e-13) & (count > 0) & ~estimates.infinite[:, np.r_[higher, places]].any(axis=1)
    unreported = np.isin(state, (CoefStatus.ALIASED, CoefStatus.UNLISTED, CoefStatus.NO_REFERENCE))
    sound &= (np.isfinite(estimates.jacobian[:, places]) | unreported).all(axis=1)
    sound &= ~contrasts.rests_on_one(estimates, weights, EXACT).any(axis=1)
    z = np.einsum("fki,fi->fk", weights, np.nan_to_num(estimates.theta))
    statistic = (np.einsum("fi,fij->fj", z, vectors) ** 2 / np.where(sound[:, None], values, np.nan)).sum(axis=1)
    df, widening = contrasts.without_rows(estimates, weights)
    df, widening = df.min(axis=1), widening.max(axis=1)
    several = sound & ((weights != 0).any(axis=1).sum(axis=1) > 1) & bool(estimates.spread.size)
    if fitted.data.supports is None and several.any():
        again = with_contrasts(fitted.data.take(several), weights[several], joint=True)
        df[several], widening[several] = again.df[:, 0], again.widening.max(axis=1)
    layout, options = fitted.layout, fitted.data.model.options
    if options.small_sample and options.cov == "model" and layout.family.inflated and not layout.dispersions:
        # Many levels take up some of the excess zeros, as they would of a dispersion, whose widening allows for it.
        widening = np.maximum(widening, np.where(count >= MANY, 1 - count / estimates.n_obs, 1) ** -0.5)
    statistic /= widening**2
    # A covariance that is estimated in every direction makes it Hotelling's T-squared, and not a multiple of F.
    left = df - (count - 1) * bool(estimates.lost.size)
    statistic = np.where(left > 0, statistic * np.where(np.isfinite(df), left / df, 1), np.nan)
    as_f = special.fdtrc(np.maximum(count, 1), left, statistic / np.maximum(count, 1))
    return {
        "statistic": statistic,
        "df": count,
        "df_denominator": np.where(np.isnan(statistic), np.nan, left),
        "p_value": np.where(np.isinf(df), chi2_tail(statistic, count), as_f),
    }


def _ratio(fitted: FittedModel, part: str, chosen: np.ndarray, higher: np.ndarray) -> Columns:
    smaller = without_columns(fitted.data, part, chosen | higher)
    fits = refit(smaller, without_columns(fitted.data, part, higher)) if higher.any() else [*refit(smaller), fitted]
    return {name: values for name, values in ratio_test(*fits).items() if name != "method"}


def _where_separated(fitted: FittedModel, test: Columns, part: str, chosen: np.ndarray, higher: np.ndarray) -> Columns:
    """An infinite coefficient has only a likelihood ratio: its own, or that of refitting without the term."""
    estimates, places = fitted.estimates, _places(fitted, part, chosen | higher)
    infinite = estimates.infinite[:, places].any(axis=1) & (estimates.status == Status.SEPARATED)
    if not (estimates.limits.size and infinite.any()):
        return test

    def put(fits: np.ndarray, found: Columns) -> None:
        for name, values in found.items():
            test[name][fits] = np.nan_to_num(values) if name == "df" else values

    # A group that lacks some levels may be left with one coefficient, as it would be if fitted alone.
    present = estimates.state[:, places] != CoefStatus.ALIASED
    lone = places[present.argmax(axis=1)]
    alone = (present.sum(axis=1) == 1) & np.isin(lone, _places(fitted, part, chosen))
    if len(fits := np.flatnonzero(infinite & alone)):
        root, df = estimates.limits[fits, lone[fits], 0], estimates.df[fits, lone[fits]]
        put(fits, {"statistic": root**2, "df": 1, "df_denominator": df, "p_value": 2 * special.stdtr(df, -abs(root))})
    if len(fits := np.flatnonzero(infinite & ~alone)):
        robust = fitted.data.model.options.cov != "model"
        if robust and not higher.any():
            put(fits, _least_of_coefficients(fitted.take(fits), places))
        elif not robust and fitted.data.supports is None:
            put(fits, _ratio(fitted.take(fits), part, chosen, higher))
    return test


def _least_of_coefficients(fitted: FittedModel, places: np.ndarray) -> Columns:
    """Bonferroni's test from the coefficients' own, where no likelihood ratio of the whole term can be trusted."""
    estimates = fitted.estimates
    error = (
        np.sqrt(estimates.covariance[:, places, places]) * estimates.jacobian[:, places] * estimates.widening[:, places]
    )
    infinite = estimates.state[:, places] == CoefStatus.INFINITE
    statistic = np.where(infinite, estimates.limits[:, places, 0], estimates.theta[:, places] / error)
    least = np.fmin.reduce(2 * special.stdtr(estimates.df[:, places], -np.abs(statistic)), axis=1)
    count = (infinite | (estimates.state[:, places] == CoefStatus.ESTIMATED)).sum(axis=1)
    return {"df": count, "p_value": np.minimum(count * least, 1)}


def term_tests(fitted: FittedModel, method: str) -> Columns:
    if method not in ("wald", "lr"):
        raise unknown("method", method, ["wald", "lr"])
    if method == "lr":
        need_trusted_family(fitted)
    if method == "lr" or fitted.estimates.spread.size or fitted.estimates.limits.size:
        refuse_changed(fitted)
    found = []
    for part in (p.name for p in fitted.layout.family.predictors if p.name in fitted.layout.designs and not p.like):
        columns = term_columns(fitted, part)
        for term, chosen in columns.items():
            higher = np.any(
                [chosen & False, *(columns.get(own, chosen & False) for own in _containing(fitted, part, term))], 0
            )
            if method == "wald":
                test = _wald(fitted, _places(fitted, part, chosen), _places(fitted, part, higher))
                test = _where_separated(fitted, test, part, chosen, higher)
            else:
                test = _ratio(fitted, part, chosen, higher)
            found.append({"part": part, "term": term, **test})
    return long_table(found, len(fitted))
