"""Tests and intervals for combinations of coefficients, each with its own degrees of freedom."""

from typing import NamedTuple

import numpy as np

from ..engine.estimates import LIMIT_LEVELS, CoefStatus, Estimates
from ..results.fitted import FittedModel
from .refit import with_contrasts
from .unchanged import refuse_changed

# A prediction or an average effect may take this share of its variance from the model, where no residual can say.
MOST_LOST = 0.5


class Reference(NamedTuple):
    """For each fit and contrast, what ``Estimates`` has for each coefficient."""

    df: np.ndarray
    widening: np.ndarray
    limits: np.ndarray


def variance(weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Of (fits, contrasts, coefficients)."""
    return np.maximum(np.einsum("fki,fki->fk", weights @ covariance, weights), 0)


@np.errstate(all="ignore")
def rests_on_one(estimates: Estimates, weights: np.ndarray, share: float) -> np.ndarray:
    """Whether more than this share of a contrast's variance comes from clusters or rows that have no residual."""
    if not estimates.lost.size:
        return np.zeros(weights.shape[:2], bool)
    return variance(weights, estimates.lost) > share * variance(weights, estimates.working)


@np.errstate(all="ignore")
def without_rows(estimates: Estimates, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Degrees of freedom and widening from the estimates alone. For robust errors the first is a lower bound."""
    # NumPy is slow to reduce a short last axis, so the coefficients go before the rows.
    moved = np.ascontiguousarray((weights != 0).mT)
    # An infinite coefficient's degrees of freedom are those of its own limit.
    finite = moved & (estimates.state != CoefStatus.INFINITE)[..., None]
    deciding = np.where(finite.any(axis=1, keepdims=True), finite, moved)
    df = np.where(deciding, estimates.df[..., None], np.inf).min(axis=1, initial=np.inf)
    widening = np.where(moved, estimates.widening[..., None], 1).max(axis=1, initial=1)
    if estimates.spread.size:
        bound = np.fmax(variance(weights, estimates.working) / variance(weights, estimates.spread), 1)
        df = np.where(np.isfinite(df) & (moved.sum(axis=1) > 1), bound, df)
    return df, widening


def reference(fitted: FittedModel, weights: np.ndarray, infinite: np.ndarray) -> Reference:
    """A lone coefficient has its own. A combination is fitted again if it needs the rows, and there are any."""
    estimates, weights = fitted.estimates, np.nan_to_num(weights, posinf=0, neginf=0)
    df, widening = without_rows(estimates, weights)
    found = Reference(df, widening, np.full((*infinite.shape, 1 + len(LIMIT_LEVELS)), np.nan))
    several, infinite = (weights != 0).sum(axis=2) > 1, infinite & bool(estimates.limits.size)
    if len((cell := np.nonzero(infinite & ~several))[0]):
        j = np.abs(weights[cell]).argmax(axis=1)
        weight, own = weights[(*cell, j)][:, None], estimates.limits[cell[0], j]
        found.limits[cell] = np.hstack([np.sign(weight) * own[:, :1], weight * own[:, 1:]])
    wanted = several & (infinite | bool(estimates.spread.size))
    if fitted.data.supports is None and len(fits := np.flatnonzero(wanted.any(axis=1))):
        refuse_changed(fitted.take(fits))
        again = with_contrasts(fitted.data.take(fits), weights[fits], limits=bool(infinite.any()))
        for target, values in zip(found, (again.df, again.widening, again.limits), strict=True):
            if values.size:
                target[wanted] = values[:, : wanted.shape[1]][wanted[fits]]
    return found
