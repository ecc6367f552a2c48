"""Tests that compare likelihoods or groups of coefficients."""

import warnings

import numpy as np
from scipy import special

from ..engine.estimates import State, Status, Void
from ..errors import FitWarning, InputError, unknown
from ..tables.job import Run
from ..tables.tidy import Columns
from .nesting import need_same_rows, nesting
from .refit import refit, with_columns, with_nominal, without_columns
from .resample import copies, draw, one_row_each
from .rows import Rows, in_pieces, long_table

# A likelihood ratio below this is a tie, as at a boundary.
_TIE = 1e-6


def need_likelihood(run: Run) -> None:
    options = run.job.model.options
    if options.scale or options.sampling or options.cov == "cluster":
        raise InputError(
            "This needs a likelihood of independent rows, which a quasi-Poisson fit, sampling weights and clusters "
            "do not have. Wald tests, as in term_tests(), remain valid."
        )


def _ratio(null: Run, alternative: Run) -> np.ndarray:
    usable = np.maximum(null.estimates.status, alternative.estimates.status) < Status.NOT_CONVERGED
    ratio = 2 * (alternative.estimates.loglik - null.estimates.loglik)
    return np.where(usable, np.where(ratio < _TIE, 0, ratio), np.nan)


def chi2_tail(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    """With no degrees of freedom there is nothing to test."""
    return special.chdtrc(np.where(df > 0, df, np.nan), statistic)


def _bootstrap_p(null: Run, alternative: Run, observed: np.ndarray, replicates: int, seed: int | None) -> np.ndarray:
    beyond, usable = np.zeros(len(null)), np.zeros(len(null))
    null, larger = Run(one_row_each(null.job), null.estimates), one_row_each(alternative.job)
    for fits, streams in copies(null, replicates, seed):
        y = draw(Rows(null.take(fits)), streams)
        ratio = _ratio(*refit(*(with_columns(job.take(fits), y=y) for job in (null.job, larger))))
        beyond += np.bincount(fits, ratio >= observed[fits] - _TIE, len(null))
        usable += np.bincount(fits, ~np.isnan(ratio), len(null))
    return np.where(np.isnan(observed), np.nan, (1 + beyond) / (1 + usable))


def likelihood_ratio(null: Run, alternative: Run, method: str | None, replicates: int, seed: int | None) -> Columns:
    if method not in (None, "bootstrap"):
        raise unknown("method", method, ["bootstrap"])
    for run in (null, alternative):
        need_likelihood(run)
    need_same_rows(null, alternative)
    names = null.job.model.family, alternative.job.model.family
    if (vanishing := nesting(null, alternative)) is None:
        if nesting(alternative, null) is not None:
            raise InputError("The second model is nested in the first. Give the smaller one first.")
        doubt = ", as far as can be told of your own family" * any(
            r.layout.family.fingerprint for r in (null, alternative)
        )
        raise InputError(
            f"This {names[0]} model is not nested in this {names[1]} model{doubt}, so a likelihood ratio test does "
            "not apply. Compare them by AIC or with vuong_test."
        )
    statistic, df = _ratio(null, alternative), alternative.estimates.k - null.estimates.k
    p_value, reference = chi2_tail(statistic, df), "chi-square"
    # The mixture holds for one constant on its boundary. Slopes of a vanishing part mean nothing under the null.
    mixed = alternative.layout.family.components > 1
    if method or len(vanishing) > 1 or vanishing & set(alternative.layout.designs) or (vanishing and mixed):
        p_value, reference = _bootstrap_p(null, alternative, statistic, replicates, seed), "parametric bootstrap"
    elif vanishing:
        fewer = np.where(df > 1, chi2_tail(statistic, df - 1), statistic == 0)
        p_value, reference = (p_value + fewer) / 2, "half-and-half chi-square mixture"
    return {"fit": np.arange(len(null)), "statistic": statistic, "df": df, "p_value": p_value, "method": reference}


def vuong(a: Run, b: Run, correction: str | None) -> Columns:
    if correction not in (None, "aic", "bic"):
        raise unknown("correction", correction, ["aic", "bic"])
    for run in (a, b):
        need_likelihood(run)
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


def _term_columns(run: Run, part: str) -> dict[str, np.ndarray]:
    """Each term's columns in a part's design. With arrays, each column that is not constant is a term."""
    if run.job.source is None:
        varies = np.ptp(run.job.batch.columns[part].values, axis=0) > 0
        owners = np.where(varies, run.job.names[part], "1")
    else:
        owners = np.array(run.job.source.designs[part].coding.terms[run.layout.family.implied_ones(part) :])
    return {str(term): owners == term for term in dict.fromkeys(owners) if term != "1"}


def _places(run: Run, part: str, chosen: np.ndarray) -> np.ndarray:
    """The coefficients of some columns, in every component of a mixture and at every threshold."""
    layout, columns = run.layout, np.flatnonzero(chosen)
    ends = [layout.spans[name].stop for name in layout.family.sharing(part)]
    places = [end - len(chosen) + columns for end in ends]
    if part == "count" and layout.nominal:
        firsts = range(layout.spans["threshold"].start + 1, layout.size, layout.block)
        places += [first + columns[columns < layout.nominal] for first in firsts]
    return np.concatenate(places)


def _wald(run: Run, places: np.ndarray) -> Columns:
    estimates = run.estimates
    state, errors = estimates.state[:, places], np.sqrt(estimates.covariance[:, places, places])
    used = np.isfinite(estimates.slope[:, places] * errors) & (errors > 0)
    with np.errstate(all="ignore"):
        z = np.where(used, estimates.theta[:, places] / errors, 0)
        correlation = estimates.covariance[:, places[:, None], places] / errors[:, None] / errors[..., None]
    correlation = np.where(used[:, None] & used[..., None], correlation, np.eye(len(places)))
    values, vectors = np.linalg.eigh(correlation)
    # Too few clusters leave the covariance singular, and an infinite coefficient has no Wald test.
    sound = (
        (values[:, 0] > 1e-13) & used.any(axis=1) & (used | np.isin(state, (State.ALIASED, State.UNLISTED))).all(axis=1)
    )
    df = used.sum(axis=1)
    statistic = (np.einsum("fi,fij->fj", z, vectors) ** 2 / np.where(sound[:, None], values, np.nan)).sum(axis=1)
    as_f = special.fdtrc(np.maximum(df, 1), estimates.df, statistic / np.maximum(df, 1))
    return {
        "statistic": statistic,
        "df": df,
        "p_value": np.where(np.isnan(estimates.df), chi2_tail(statistic, df), as_f),
    }


def term_tests(run: Run, method: str) -> Columns:
    if method not in ("wald", "lr"):
        raise unknown("method", method, ["wald", "lr"])
    if method == "lr":
        need_likelihood(run)
    found = []
    for part in (p.name for p in run.layout.family.predictors if p.name in run.layout.designs and not p.like):
        for term, chosen in _term_columns(run, part).items():
            if method == "wald":
                test = _wald(run, _places(run, part, chosen))
            else:
                (smaller,) = refit(without_columns(run.job, part, chosen))
                statistic, df = _ratio(smaller, run), run.estimates.k - smaller.estimates.k
                test = {"statistic": statistic, "df": df, "p_value": chi2_tail(statistic, df)}
            found.append({"part": part, "term": term, **test})
    return long_table(found, len(run))


def proportional_odds(run: Run) -> Columns:
    """A row for all the terms at once, named "all", and one for each term."""
    if not run.layout.ordinal:
        raise InputError(f"The proportional odds test is for an ordinal fit, not {run.job.model.family}.")
    need_likelihood(run)
    if not (terms := _term_columns(run, "count")):
        raise InputError("The model has no covariates, so its odds are proportional by construction.")
    terms = {term: own for term, own in terms.items() if own[run.layout.nominal :].any()}
    if not terms:
        raise InputError("Every term already has a slope for each threshold.")
    freed = {"all": np.any(list(terms.values()), axis=0)} | terms
    found = []
    for term, larger in zip(freed, refit(*(with_nominal(run.job, own) for own in freed.values())), strict=True):
        # As in R's nominal_test, curves that cross still give a likelihood ratio.
        status = np.where(larger.estimates.void == Void.CROSSED, Status.CONVERGED, larger.estimates.status)
        statistic, df = (
            _ratio(run, Run(larger.job, larger.estimates._replace(status=status))),
            larger.estimates.k - run.estimates.k,
        )
        found.append({"term": term, "statistic": statistic, "df": df, "p_value": chi2_tail(statistic, df)})
    return long_table(found, len(run))
