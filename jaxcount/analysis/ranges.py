"""The range of a new outcome, which allows for the fit being estimated."""

import numpy as np
from scipy import special

from ..families import rowwise, sums
from ..families.contract import At
from ..results.predict import NEGLIGIBLE
from .rows import Rows

# The count predictor's uncertainty is averaged over by Gauss-Hermite quadrature where it is small beside the
# outcome's own spread. Elsewhere the distribution function is nearly a step in it, and needs a fine grid.
_ONE = np.zeros(1), np.ones(1)
_FEW = np.array([-(3**0.5), 0, 3**0.5]), np.array([1, 4, 1]) / 6
_MANY = (_GRID := np.linspace(-4, 4, 41)), special.softmax(-(_GRID**2) / 2)
# Each rule serves up to this ratio of the mean's standard error to the outcome's standard deviation.
_RULES = ((0.02, _ONE), (0.5, _FEW), (np.inf, _MANY))
# In the count predictor. Beyond this the fit says nothing, and a sum over counts would not end.
_FURTHEST = 5.0
_LEAST_TAIL = 1e-7
# Fewer rows would not repay tracing the probabilities.
_MANY_ROWS = 5000


def _multiples(rows: Rows, level: float) -> np.ndarray:
    """How many standard deviations a normal outcome's range would reach. With an estimated variance it is Student's."""
    estimates, layout, tail = rows.fitted.estimates, rows.fitted.layout, 0.5 + level / 2
    df, widening = np.full(len(rows.fitted), np.inf), np.ones(len(rows.fitted))
    if rows.fitted.data.model.small_sample and layout.dispersions:
        df = np.maximum(estimates.n_obs - rows.fitted.mean_coefficients, 1)
        widening = np.sqrt(estimates.n_obs / df)
    elif rows.fitted.data.model.small_sample:
        df = np.nan_to_num(estimates.df_residual, nan=np.inf)
    return (special.stdtrit(df, tail) * widening)[rows.owners]


def _at_nodes(shift: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    return np.outer(shift, nodes).clip(-_FURTHEST, _FURTHEST)


def _shifted(rows: Rows, some: np.ndarray, shifts: np.ndarray) -> At:
    """Each of these rows once for each of its shifts."""
    at = rowwise.take(rows.at, np.repeat(some, shifts.shape[1]))
    return at | {part: at[part] + shifts.ravel() for part in rows.family.mean_parts}


def _small_quantiles(
    rows: Rows, some: np.ndarray, shares: np.ndarray, shifts: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """As ``_quantiles``, from the first few counts' probabilities, which is much quicker. It is NaN beyond them."""
    sizes = np.bincount(rows.owners[some]) * len(weights) if rows.share_count_terms else None
    each = sums.probabilities(rows.family, 0, _shifted(rows, some, shifts), sizes)
    below = (weights @ each.reshape(len(some), len(weights), -1)).cumsum(axis=1)
    ends = np.column_stack([(below < share[:, None]).sum(axis=1) for share in shares.T])
    return np.where(below[:, -1:] >= shares, ends, np.nan)


def _quantiles(
    rows: Rows, some: np.ndarray, shares: np.ndarray, shifts: np.ndarray, weights: np.ndarray, widest: float
) -> np.ndarray:
    """The least outcome at which each row's distribution function, averaged over the shifts, reaches each share.

    It is infinite if it lies beyond ``widest`` times the sum of the outcome's mean and standard deviation.
    """
    family, nodes = rows.family, len(weights)

    def below(which: np.ndarray, y: np.ndarray) -> np.ndarray:
        at = _shifted(rows, some[which], shifts[which])
        return weights @ family.cdf(np.repeat(y, nodes, axis=0), at).reshape(len(y), nodes, -1)

    if rows.fitted.layout.ordinal:
        levels = rows.at["levels"][some]
        reached = below(np.arange(len(some)), levels)[:, None] >= shares[..., None] - 1e-12
        return np.take_along_axis(levels, reached.argmax(axis=2), 1)
    mean, spread = (np.repeat(own[some], 2) for own in (rows.predicted("mean"), np.sqrt(rows.predicted("variance"))))
    furthest, row = np.ceil(widest * np.ceil(mean + spread)), np.arange(len(some)).repeat(2)
    low, high = np.full(len(row), -1.0), np.full(len(row), np.inf)
    # Out from a guess in growing strides, and then by halves.
    trial, stride = _guess(mean, spread, shares.ravel()).clip(0, furthest), np.ceil(spread / 8).clip(1)
    while len(going := np.flatnonzero(_open(low, high, furthest))):
        reached = below(row[going], trial[going, None])[:, 0] >= shares.ravel()[going]
        high[going[reached]], low[going[~reached]] = trial[going[reached]], trial[going[~reached]]
        middle = np.ceil((low + high) / 2)
        trial, stride = (
            np.where(low < 0, np.maximum(high - stride, middle), np.minimum(low + stride, middle)),
            2 * stride,
        )
    return high.reshape(shares.shape)


def _guess(mean: np.ndarray, spread: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Wilson and Hilferty's quantile of a gamma distribution with these moments, as a count."""
    ratio = spread / (3 * (mean + 0.5))
    return np.nan_to_num(np.floor((mean + 0.5) * (1 - ratio**2 + special.ndtri(share) * ratio) ** 3))


def _open(low: np.ndarray, high: np.ndarray, furthest: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(high), low < furthest, high - low > np.maximum(1, 1e-15 * high))


def outcome_range(rows: Rows, level: float, error: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """The low and high ends, from the standard error of each row's mean and its slope by the count predictor."""
    rows.need_distribution()
    mean, spread, multiples = rows.reported("mean"), np.sqrt(rows.predicted("variance")), _multiples(rows, level)
    error = np.nan_to_num(error) * rows.fitted.data.model.small_sample
    if rows.family.link == "identity":
        return mean + np.array([[-1], [1]]) * multiples * np.hypot(spread, error)
    tail = np.maximum(special.ndtr(-multiples), min(_LEAST_TAIL, (1 - level) / 2))
    shares, shift = np.column_stack([tail, 1 - tail]), np.nan_to_num(error / np.abs(slope), posinf=0)
    # Three times as far as Chebyshev's inequality lets a known distribution reach.
    widest = 3 * (2 / (1 - level)) ** 0.5
    ends, waiting = np.full(shares.shape, np.nan), np.isfinite(mean + spread)
    if rows.family.link == "log":
        unknown = waiting & (2 * shift > _FURTHEST)
        ends[unknown], waiting = (rows.family.smallest_count, np.inf), waiting & ~unknown
    small = (mean + multiples * spread < sums.COUNT_BLOCK) & (not rows.fitted.layout.ordinal)
    for most, (nodes, weights) in _RULES:
        served = ~(error > most * spread)
        if len(some := np.flatnonzero(waiting & served & small)) >= _MANY_ROWS:
            ends[some] = _small_quantiles(rows, some, shares[some], _at_nodes(shift[some], nodes), weights)
            waiting[some] = np.isnan(ends[some]).any(axis=1)
        if len(some := np.flatnonzero(waiting & served)):
            ends[some] = _quantiles(rows, some, shares[some], _at_nodes(shift[some], nodes), weights, widest)
            waiting[some] = False
    if rows.fitted.data.model.small_sample:
        # A mean of 0 is a separated fit's limit, and no certainty that the next count is 0.
        ends[(mean < NEGLIGIBLE) & rows.family.counts, 1] = np.nan
    return ends.T
