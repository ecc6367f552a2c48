"""The result tables of one fitted model. Each has a column "fit" with the fit's place in it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import special

from ..core.status import Status
from ..engine.estimates import LIMIT_LEVELS, PROFILE_LEVEL, CoefStatus
from ..errors import InputError, unknown
from ..families.ordinal import Ordinal
from .fitted import FittedModel
from .messages import STATUS_NAMES, messages
from .terms import terms

Columns = dict[str, Any]
ABSORBED = ("n_absorbed", "n_levels_aside", "n_rows_aside")
_PROFILE_COLUMNS = ("profile_statistic", "profile_low", "profile_high")
_TEXT = pd.StringDtype("pyarrow", np.nan)


def text(values: Sequence[str], codes: np.ndarray) -> Any:
    return pd.arrays.ArrowStringArray(pa.array(values, pa.large_string()).take(codes), dtype=_TEXT)


def joined(tables: Sequence[Columns]) -> Columns:
    """One table after another. A single value fills its table's rows, and so does NaN for a column that is absent."""

    def column(name: str) -> Any:
        parts = [(own.get(name, np.nan), len(own["fit"])) for own in tables]
        # Through pandas, small tables take longer to join than to work out.
        if all(isinstance(part, pd.arrays.ArrowStringArray) for part, _ in parts):
            return pd.arrays.ArrowStringArray._concat_same_type([part for part, _ in parts])
        if all(isinstance(part, np.ndarray | float) and np.asarray(part).dtype.kind in "if" for part, _ in parts):
            return np.concatenate([np.broadcast_to(part, rows) for part, rows in parts])
        return pd.concat([pd.Series(getattr(part, "array", part), range(rows)) for part, rows in parts]).array

    return {name: column(name) for name in dict.fromkeys(name for own in tables for name in own)}


def standard_errors(fitted: FittedModel) -> np.ndarray:
    return np.sqrt(np.maximum(np.einsum("fii->fi", fitted.estimates.covariance), 0)) * np.abs(fitted.estimates.jacobian)


def checked_level(level: float) -> float:
    if level is None or isinstance(level, str) or np.ndim(level) or not 0 < level < 1:
        raise InputError(f"level must be one number between 0 and 1, such as 0.95, not {level!r}.")
    return level


def critical_value(level: float, df: Any) -> np.ndarray:
    """Student's quantile, which is the normal's where ``df`` is infinite."""
    if np.size(df) and (df == np.ravel(df)[0]).all():
        return np.broadcast_to(special.stdtrit(np.ravel(df)[0], 0.5 + checked_level(level) / 2), np.shape(df))
    codes, distinct = pd.factorize(np.ravel(df), use_na_sentinel=False)
    return special.stdtrit(distinct, 0.5 + checked_level(level) / 2)[codes].reshape(np.shape(df))


@np.errstate(all="ignore")
def _two_sided(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    if np.isinf(df).all():
        return 2 * special.ndtr(-np.abs(statistic))
    # Student's own tail would take a tenth as long as the fit. Hill's (1970) normal deviate gives it to 7 digits here.
    half = np.minimum(df, 1e100) - 0.5
    y, b = half * np.log1p(statistic**2 / (half + 0.5)), 48 * half**2
    deviate = (((((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y**2 + 100 + b) + y + 3) / b + 1) * np.sqrt(y)
    tail, exact = special.ndtr(-deviate), (df < 100) | (y > 0.5 * half)
    tail[exact] = special.stdtr(df[exact], -np.abs(statistic[exact]))
    return 2 * tail


@np.errstate(all="ignore")
def wald(estimate: np.ndarray, error: np.ndarray, df: np.ndarray, level: float, widening: Any = 1.0) -> Columns:
    statistic, margin = estimate / (error * widening), critical_value(level, df) * (error * widening)
    return {
        "estimate": estimate,
        "std_error": error,
        "statistic": statistic,
        "df": np.where(np.isnan(error), np.nan, df),
        "p_value": _two_sided(statistic, df),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
    }


def _limit_at(ends: np.ndarray, level: float) -> np.ndarray:
    """A limit is convex in the log of -log(1 - level) and concave in that itself, so above 80% these err outwards."""
    known, wanted = -np.log1p(-LIMIT_LEVELS), -np.log1p(-level)
    if level in LIMIT_LEVELS:
        return ends[:, LIMIT_LEVELS.searchsorted(level)]
    if level < LIMIT_LEVELS[-1]:
        known, wanted = np.log(known), np.log(wanted)
    above = np.clip(known.searchsorted(wanted), 1, len(known) - 1)
    share = (wanted - known[above - 1]) / (known[above] - known[above - 1])
    low, high = ends.T[above - 1 : above + 1]
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(high), high, low + share * (high - low))


def one_sided(table: Columns, rows: np.ndarray, statistic: np.ndarray, end: np.ndarray, df: np.ndarray) -> Columns:
    """Fill in the test and interval of rows whose estimates are infinite."""
    estimate = table["estimate"][rows]
    table["statistic"][rows], table["df"][rows], table["p_value"][rows] = statistic, df, _two_sided(statistic, df)
    table["conf_low"][rows], table["conf_high"][rows] = np.minimum(estimate, end), np.maximum(estimate, end)
    return table


def with_limits(table: Columns, rows: np.ndarray, limits: np.ndarray, df: np.ndarray, level: float) -> Columns:
    tested = ~np.isnan(limits[:, 0])
    return one_sided(table, rows[tested], limits[tested, 0], _limit_at(limits[tested, 1:], level), df[tested])


def listed(fitted: FittedModel) -> tuple[np.ndarray, np.ndarray]:
    """The fit and the coefficient behind each row of the tidy table."""
    shown = fitted.estimates.state != CoefStatus.UNLISTED
    # A degenerate fit still has its rows, all NaN, so that it cannot vanish from the table.
    shown[fitted.estimates.status == Status.DEGENERATE] = always_listed(fitted)
    shown[~shown.any(axis=1), 0] = True
    return np.nonzero(shown)


def always_listed(fitted: FittedModel) -> np.ndarray:
    layout = fitted.layout
    shown = layout.by_coefficient(lambda block: not block.predictor.nuisance and block is not layout.thresholds)
    shown[: layout.per_threshold] = not layout.ordinal
    shown[0] &= not (layout.absorbed and fitted.data.names["count"][0] == "Intercept")
    return shown


def part_measure(fitted: FittedModel, part: str) -> str:
    """What the exponential of a part's predictor is. It is "" where the exponential means nothing."""
    family = fitted.layout.family
    if part in (*family.mean_parts, "nominal"):
        if not family.on_scale:
            return ""
        return (
            family.curve.measure
            if isinstance(family, Ordinal)
            else {"log": "rate", "logit": "odds"}.get(family.link, "")
        )
    if part == "zero" and family.zero_link:
        return family.zero_link.measure
    if part.startswith("weight") and family.components > 1:
        return "odds"
    on_log_scale = [p.name for p in family.predictors if p.natural is not None and p.name in fitted.layout.designs]
    return "dispersion" if part in on_log_scale else ""


def measures(fitted: FittedModel) -> list[str]:
    parts, names, _ = terms(fitted)
    kinds = [part_measure(fitted, part) for part in parts]
    return [
        kind and (kind if name == "Intercept" else f"{kind} ratio") for kind, name in zip(kinds, names, strict=False)
    ]


def entries(values: np.ndarray, count: int) -> np.ndarray:
    """Those of an optional field of the estimates, one after another. They are NaN if no fit has the field."""
    return np.moveaxis(values, -1, 0) if values.size else np.full((count, len(values)), np.nan)


def _penalised(fitted: FittedModel, fit: np.ndarray, j: np.ndarray) -> Columns:
    if not (fitted.layout.firth and fitted.data.model.small_sample):
        return {}
    found = fitted.estimates.profile[fit, j] if fitted.estimates.profile.size else np.zeros((len(fit), 0))
    return dict(zip(_PROFILE_COLUMNS, entries(found, 3), strict=True))


def bare(fitted: FittedModel) -> Columns:
    """The coefficients, with all that their tests and intervals are worked out from."""
    estimates, (parts, names, codes), (fit, j), layout = fitted.estimates, terms(fitted), listed(fitted), fitted.layout
    positive = layout.by_coefficient(lambda block: block.transform is np.exp) | layout.is_random
    cells = fit * layout.size + j
    params, limits = estimates.params.take(cells), np.empty(len(fit), object)
    for row in np.flatnonzero(np.isinf(params)) if estimates.limits.size else ():
        limits[row] = estimates.limits[fit[row], j[row]]
    return {
        "fit": fit,
        "part": text(parts, j),
        "term": text(names, codes.take(cells)),
        "estimate": params,
        "std_error": standard_errors(fitted).take(cells),
        "df": estimates.df.take(cells),
        "widening": estimates.widening.take(cells),
        "limits": limits,
        "log_interval": positive[j],
        **_penalised(fitted, fit, j),
        "status": text(STATUS_NAMES, estimates.status[fit]),
    }


def measure_column(fitted: FittedModel) -> Any:
    return text([kind or "coefficient" for kind in measures(fitted)], listed(fitted)[1])


def variance_of_group_mean(sd: np.ndarray, error: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The effects' variance plus the rows' share. Its estimate is a multiple of a chi-square, so its error gives it."""
    return sd * error * np.sqrt(2 * groups)


def _bound_intervals(table: Columns, columns: Columns, rows: np.ndarray, level: float) -> None:
    """For random effects' SDs and correlations. A correlation's is on Fisher's scale."""
    estimate, error, df, widening = (columns[name][rows] for name in ("estimate", "std_error", "df", "widening"))
    is_sd = np.asarray(pd.Index(columns["term"][rows]).str.startswith("sd("))
    margin, groups = critical_value(level, df) * widening * error / (1 - estimate**2), df * widening**2
    total = variance_of_group_mean(estimate, error, groups)
    for name, side in (("conf_low", -1), ("conf_high", 1)):
        variance = estimate**2 + total * (groups / special.chdtri(df, 0.5 + side * level / 2) - 1)
        # Many coefficients can bias an SD by more than its error, and its interval still holds it.
        variance = np.minimum(variance, estimate**2) if side < 0 else variance
        sd = np.where(np.isinf(df), table[name][rows], np.sqrt(np.maximum(variance, 0)))
        table[name][rows] = np.where(is_sd, sd, np.tanh(np.arctanh(estimate) + side * margin))


@np.errstate(all="ignore")
def _by_profile(table: Columns, columns: Columns, level: float) -> None:
    """At other levels, the log of an end's distance over Wald's is taken to grow in step with the critical value."""
    rows = np.flatnonzero(np.isfinite(columns[_PROFILE_COLUMNS[0]]))
    statistic, *ends = (columns[name][rows] for name in _PROFILE_COLUMNS)
    estimate, error, df, widening = (columns[name][rows] for name in ("estimate", "std_error", "df", "widening"))
    known, wanted = critical_value(PROFILE_LEVEL, df), critical_value(level, df)
    table["statistic"][rows], table["p_value"][rows] = statistic, _two_sided(statistic, df)
    for name, end in zip(("conf_low", "conf_high"), ends, strict=True):
        stretch = np.abs(end - estimate) / (known * error * widening)
        table[name][rows] = estimate + (end - estimate) * wanted / known * stretch ** np.minimum(wanted / known - 1, 1)


def inference(columns: Columns, level: float) -> Columns:
    """The tidy table from the ``bare`` one."""
    table = wald(columns["estimate"], columns["std_error"], columns["df"], level, columns["widening"])
    infinite = np.flatnonzero(np.isinf(columns["estimate"]))
    if len(rows := infinite[pd.notna(columns["limits"][infinite])]):
        table = with_limits(table, rows, np.stack(columns["limits"][rows]), columns["df"][rows], level)
    if _PROFILE_COLUMNS[0] in columns:
        _by_profile(table, columns, level)
    # A positive parameter: its interval is on the log scale, and 0 is no null for a Wald test.
    rows = np.flatnonzero(columns["log_interval"])
    estimate = table["estimate"][rows]
    with np.errstate(all="ignore"):
        # A dispersion is itself biased, by about the square of the widening.
        fold = np.exp((table["conf_high"][rows] - estimate) / estimate) * columns["widening"][rows] ** 2
        table["conf_low"][rows], table["conf_high"][rows] = estimate / fold, estimate * fold
        if len(rows) and len(random := rows[pd.Index(columns["part"][rows]).isin(("random", "zero_random"))]):
            _bound_intervals(table, columns, random, level)
    table["statistic"][rows] = table["p_value"][rows] = np.nan
    labels = {name: columns[name] for name in ("fit", "replicate", "model", "part", "term") if name in columns}
    return labels | table | {"status": columns.get("status")}


def coefficients(fitted: FittedModel, level: float) -> Columns:
    return inference(bare(fitted), level)


def as_ratios(table: Columns, measure: Any) -> Columns:
    rows = np.asarray(measure != "coefficient")
    with np.errstate(over="ignore"):
        ratios = {
            name: np.where(rows, np.exp(table[name]), table[name]) for name in ("estimate", "conf_low", "conf_high")
        }
    return table | ratios | {"measure": measure}


def coefficients_named(term: str, known: Sequence[str]) -> list[str]:
    """A coefficient itself, or else those of the factor with this name."""
    level = re.compile(rf"({re.escape(term)}|C\({re.escape(term)}(,.*)?\))\[[^\]]*\]")
    return [term] if term in known else list(filter(level.fullmatch, known))


def _one_coefficient(term: str, known: Sequence[str]) -> str:
    if not (found := coefficients_named(term, known)):
        raise unknown("term", term, known)
    if len(found) > 1:
        raise InputError(f"The factor {term!r} has several coefficients. Choose one of: {', '.join(found[:30])}.")
    return found[0]


def one_term(table: pd.DataFrame, part: str | None, term: str | None) -> pd.DataFrame:
    """The rows of one coefficient. It need not be named if it is the only slope."""
    slopes = table.term[(table.part == (part or "count")) & (table.term != "Intercept")].unique()
    if term is None and len(slopes) != 1:
        raise InputError(f"Say which term to draw. Choose from: {', '.join(table.term.unique())}.")
    rows = table[table.term == (_one_coefficient(str(term), table.term.unique().tolist()) if term else slopes[0])]
    if part not in (None, *rows.part):
        raise unknown(f"part of {term}", part, rows.part.unique())
    return rows[rows.part == (part or rows.part.min())]


def criteria(fitted: FittedModel) -> Columns:
    estimates, options = fitted.estimates, fitted.data.model.options
    loglik = estimates.loglik if options.has_likelihood else np.full(len(fitted), np.nan)
    deviance = np.where(estimates.status == Status.NOT_CONVERGED, np.nan, -2 * loglik)
    bic = deviance + estimates.k * np.log(np.maximum(estimates.n_obs, 1))
    return {"loglik": loglik, "aic": deviance + 2 * estimates.k, "bic": bic}


def scores(fitted: FittedModel) -> Columns:
    estimates = fitted.estimates
    return {
        "fit": np.arange(len(fitted)),
        "status": text(STATUS_NAMES, estimates.status),
        "n_obs": estimates.n_obs.astype(np.int64),
        "k": np.nan_to_num(estimates.k).astype(np.int64),
        **criteria(fitted),
    }


def overview(fitted: FittedModel) -> Columns:
    estimates, found = fitted.estimates, scores(fitted)
    return {
        **dict.fromkeys(("fit", "status", "message", "n_obs", "n_dropped")),
        **found,
        "message": text(*messages(fitted)),
        "n_dropped": fitted.data.dropped,
        "family": text([fitted.data.model.family], np.zeros(len(fitted), int)),
        "scale": estimates.scale,
        "df_residual": np.where(np.isnan(estimates.df_residual), estimates.n_obs - estimates.k, estimates.df_residual),
        "n_clusters": estimates.clusters,
        "second_loglik": estimates.runner_up,
        "evaluations": estimates.evaluations,
        **({"quadrature": estimates.nodes} if fitted.layout.random else {}),
        **(dict(zip(ABSORBED, entries(estimates.absorbed, 3), strict=True)) if fitted.layout.absorbed else {}),
        **({"correlation": entries(estimates.correlation, 2)[0]} if fitted.data.model.correlation else {}),
        **({"lags": entries(estimates.lags, 1)[0]} if fitted.data.model.cov == "hac" else {}),
    }


# A key with one of these names would be overwritten.
RESULT_COLUMNS = {
    *("part", "term", "estimate", "std_error", "statistic", "p_value", "p_adjusted", "conf_low", "conf_high"),
    *("status", "measure", "message", "n_obs", "n_dropped", "k", "loglik", "aic", "bic", "family", "scale"),
    *("df", "df_residual", "n_clusters", "second_loglik", "evaluations", "n_tests", "n_untested", "quadrature"),
}
