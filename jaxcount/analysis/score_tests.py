"""Tests of a Poisson fit that need no larger model."""

import numpy as np
from scipy import special

from ..errors import InputError, unknown
from ..results.fitted import FittedModel
from ..results.tidy import Columns
from .checks import pearson_dispersion
from .rows import Rows, on_own_rows


def _need_poisson(fitted: FittedModel, test: str) -> None:
    if fitted.data.model.family not in ("poisson", "quasipoisson"):
        raise InputError(
            f"The {test} test is for a Poisson fit, not {fitted.data.model.family}. Use lr_test for others."
        )
    if fitted.data.model.sampling_weights is not None:
        raise InputError(f"The {test} test is not valid with sampling weights.")
    if fitted.layout.random:
        raise InputError(f"The {test} test is not valid with random effects. Use lr_test against negbin or zip.")

    if fitted.layout.absorbed:
        raise InputError(f"The {test} test is not valid with absorbed effects. See goodness_of_fit()'s dispersion.")


def dispersion(fitted: FittedModel, method: str, form: str) -> Columns:
    """One-sided, against a variance of mu + alpha mu^2 (nb2) or mu (1 + alpha) (nb1)."""
    for name, value, known in (("method", method, ("dean", "cameron_trivedi")), ("form", form, ("nb2", "nb1"))):
        if value not in known:
            raise unknown(name, value, known)
    _need_poisson(fitted, "dispersion")

    def columns(rows: Rows) -> Columns:
        mu = np.exp(rows.at["count"])
        # Separated rows are fitted exactly, and say nothing about the variance.
        live = (mu > 1e-9) | (rows.y > 0)
        excess, shape = np.where(live, ((rows.y - mu) ** 2 - rows.y) / mu, 0), live * (mu if form == "nb2" else 1.0)
        size = rows.total(shape**2)
        alpha = rows.total(excess * shape) / size
        variance = (
            2 if method == "dean" else rows.total((excess - alpha[rows.owners] * shape) ** 2) / (rows.total(live) - 1)
        )
        statistic = np.where(rows.usable, alpha * np.sqrt(size / variance), np.nan)
        return {"statistic": statistic, "df": np.nan, "p_value": special.ndtr(-statistic), "alpha": alpha}

    return on_own_rows(fitted, columns)


def _explained(rows: Rows, mu: np.ndarray) -> np.ndarray:
    """mu'X (X'WX)^-1 X'mu. With an intercept it is the total count."""
    found = rows.total(mu)
    for fit in np.flatnonzero(rows.usable & (np.abs(found / rows.total(rows.y) - 1) > 1e-9)):
        own = (rows.owners == fit) & (rows.weights > 0)
        root = np.sqrt((rows.weights * mu)[own])
        design = rows.batch.stacked("count")[own] * root[:, None]
        found[fit] = root @ design @ np.linalg.lstsq(design, root)[0]
    return found


def zero_inflation(fitted: FittedModel) -> Columns:
    """Van den Broek's score test, with each row's own fitted mean."""
    _need_poisson(fitted, "zero-inflation")

    def columns(rows: Rows) -> Columns:
        mu, top = np.exp(rows.at["count"]), np.zeros(len(rows.fitted))
        # exp(mu) overflows for large means, so everything is scaled by the largest.
        np.fmax.at(top, rows.owners, mu * (rows.weights > 0))
        shift, n = top[rows.owners], rows.total(1.0)
        score = rows.total(np.where(rows.y == 0, np.exp(mu - shift / 2), 0)) - n * np.exp(-top / 2)
        variance = rows.total(np.exp(mu - shift)) - (n + _explained(rows, mu)) * np.exp(-top)
        statistic = np.where(rows.usable, score**2 / variance, np.nan)
        zeros = {"observed_zeros": rows.total(rows.y == 0), "expected_zeros": rows.total(np.exp(-mu))}
        return {"statistic": statistic, "df": 1, "p_value": special.chdtrc(1, statistic), **zeros}

    return on_own_rows(fitted, columns)


def overdispersion_note(fitted: FittedModel) -> list[str]:
    """What a Poisson summary must say if its errors cannot be trusted."""
    if (
        fitted.data.model.family != "poisson"
        or fitted.data.model.options.cov != "model"
        or fitted.data.supports is not None
    ):
        return []
    with np.errstate(all="ignore"):
        statistic, ratio = (own[0] for own in pearson_dispersion(Rows(fitted, random="fitted")))
    if not ratio > 1.1:
        return []
    if fitted.layout.absorbed:
        note = (
            f"The data vary {ratio:.1f} times as much as Poisson counts would, so these errors may be too small. Fit "
            "family='quasipoisson', or use cluster=."
        )
        return [note] * bool(special.chdtrc(statistic / ratio, statistic) < 0.01)
    if fitted.layout.random:
        # The fitted effects take up some of the scatter, so this errs towards silence.
        note = "The data are overdispersed, even given the random effects. The errors may be too small. Fit negbin."
        return [note] * bool(special.chdtrc(statistic / ratio, statistic) < 0.01)
    if not min(dispersion(fitted, "dean", form)["p_value"][0] for form in ("nb2", "nb1")) < 0.01:
        return []
    return [
        f"The data are overdispersed: they vary {ratio:.1f} times as much as Poisson counts would. These standard "
        f"errors are too small by a factor of about {ratio**0.5:.1f}, and the p-values are too low. Fit "
        "family='negbin', or use cov='sandwich'."
    ]
