"""Newey and West's errors, with Bartlett's weights, for rows that are correlated in time.

In a short series they are far too small: the weights cut the correlation off, and the fit has taken up much of it.
So, as Bell and McCaffrey do for clusters, their mean and degrees of freedom are worked out under a working model.
That is a first-order autoregression plus independent noise, such as a count's own, fitted free of the same bias.
Its correlation is taken near the top of what the data allow, since false findings come from series that hide theirs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import lapack

from ..series import Series

# The default reach, in usual gaps between rows: this multiple of the root of the rows, and no more than that.
_REACH, _MOST_REACH = 0.75, 100
# The autoregression's correlations that are tried, and the least share of the variance that it may have.
_CORRELATIONS, _LEAST_SHARE = 1 - np.geomspace(0.99, 0.005, 64), 0.15
# Its time constant is raised by this many standard errors. Fewer let a change of slope reject too often.
_MARGIN = 3.5
# The residuals' autocorrelations that it is fitted to, and the rounds of correcting them.
_FITTED_LAGS, _ROUNDS = 4, 4


class Hac(NamedTuple):
    meat: np.ndarray
    lags: np.ndarray
    # Of each contrast.
    df: np.ndarray
    widening: np.ndarray


class _Times:
    """Arrays have an entry for each time of each fit on their last axis."""

    def __init__(self, series: Series, lags: int | None) -> None:
        gaps, usual = series.gaps()
        # An ordinal row that is a series of choices has several entries at one time.
        self.rows = np.flatnonzero(gaps > 0)
        self.gaps, self.start = gaps[self.rows], self.rows.searchsorted(series.start)
        self.size = np.diff(self.start, append=len(self.rows))
        reach = np.minimum(np.ceil(_REACH * np.sqrt(self.size)), _MOST_REACH) * usual
        self.lags = np.ceil(reach) if lags is None else np.full(len(usual), float(lags))
        self.usual = self.each(usual)

    def each(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(self.size, axis=-1)

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.start, axis=-1)

    def by_fit(self, matrices: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.hstack(list(map(np.matmul, matrices, np.split(columns, self.start[1:], axis=1), strict=True)))

    def products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        pairs = zip(*(np.split(own, self.start[1:], axis=1) for own in (left, right)), strict=True)
        return np.stack([one @ other.T for one, other in pairs])

    def neighbours(self) -> Iterator[tuple[int, np.ndarray]]:
        """For 1, 2, ... entries back: Bartlett's weight of each entry with that one, which is 0 where there is none."""
        distance, width = np.zeros(len(self.gaps)), self.each(self.lags + 1)
        for back in range(1, len(self.gaps)):
            distance[back - 1 :] += self.gaps[: len(self.gaps) - back + 1]
            if not (weights := np.maximum(1 - distance / width, 0)).any():
                return
            yield back, weights


class _Working:
    """The covariance of the residuals, where the errors are autoregressive. The design is orthonormal in each fit."""

    def __init__(self, times: _Times, design: np.ndarray, correlation: np.ndarray, share: np.ndarray) -> None:
        self.times, self.design, self._share = times, design, times.each(share)
        self.links = times.each(correlation) ** (times.gaps / times.usual)
        band = np.stack([np.ones(len(self.links)), np.append(-self.links[1:], 0)])
        backward = lapack.dtbtrs(band, design.T, "L", "T", "U")[0]
        smooth = lapack.dtbtrs(band, backward * (1 - self.links**2)[:, None], "L", "N", "U")[0].T
        smooth = design + self._share * (smooth - design)
        self.covariance = times.products(design, smooth)
        self._half = smooth - times.by_fit(self.covariance, design) / 2

    def by_lag(self) -> Iterator[np.ndarray]:
        """For 0, 1, ... entries back: that of each residual from there on with the one so many before it."""
        count, correlation = len(self.links), np.ones(len(self.links))
        for back in range(count):
            now, then = slice(back, None), slice(count - back)
            taken = np.einsum("ir,ir->r", self.design[:, now], self._half[:, then])
            taken += np.einsum("ir,ir->r", self._half[:, now], self.design[:, then])
            yield (self._share[now] * correlation if back else 1) - taken
            correlation = correlation[1:] * self.links[1 : count - back]


def _orthonormal(times: _Times, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each fit's basis, and the design in it."""
    gram = times.products(design, design)
    unit = np.maximum(gram.diagonal(0, 1, 2), 1e-300)[..., None] ** -0.5
    values, vectors = np.linalg.eigh(gram * unit * unit.mT)
    basis = unit * vectors * np.where(values > 1e-10, values**-0.5, 0)[:, None]
    return basis, times.by_fit(basis.mT, design)


def _nearest(autocorrelations: np.ndarray, pairs: np.ndarray, least_share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The correlation and share whose autocorrelations are closest to these, which are (lags, fits)."""
    powers = _CORRELATIONS[:, None] ** np.arange(1, len(pairs) + 1)
    pull, size = powers @ (pairs * autocorrelations), powers**2 @ pairs + 1e-300
    shares = (pull / size).clip(least_share, 1)
    best = (shares * (shares * size - 2 * pull)).argmin(axis=0)
    return _CORRELATIONS[best], shares[best, range(len(best))]


def _tempered(times: _Times, design: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Residuals with their tails drawn in: a few large counts would hide the correlation of the rest."""
    typical = times.total(np.abs(residuals)) / times.size + 1e-300
    tempered = np.arcsinh(2 * residuals / times.each(typical))
    return tempered - times.by_fit(times.products(tempered[None], design), design)[0]


def _autoregression(
    times: _Times, design: np.ndarray, residuals: np.ndarray, least_share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The correlation and share that would give, on average, the autocorrelations that the residuals have."""
    count, place = len(residuals), np.arange(len(residuals))
    place -= np.maximum.accumulate(place * np.isinf(times.gaps))
    linked = place >= np.arange(1 + min(_FITTED_LAGS, count - 1))[:, None]
    pairs = times.total(1.0 * linked)

    def autocorrelations(products: Iterator[np.ndarray]) -> np.ndarray:
        padded = [np.pad(own, (count - len(own), 0)) for _, own in zip(linked, products, strict=False)]
        means = times.total(padded * linked) / pairs
        return np.nan_to_num(means[1:] / means[0], posinf=0, neginf=0)

    # A ratio's mean is below the ratio of the means.
    target = seen = autocorrelations(residuals[back:] * residuals[: count - back] for back in range(count)) * (
        1 + 2 / times.size
    )
    for _ in range(_ROUNDS - 1):
        correlation, share = _nearest(target, pairs[1:], least_share)
        working = _Working(times, design, correlation, share)
        target = seen + share * correlation ** np.arange(1, len(linked))[:, None] - autocorrelations(working.by_lag())
    return _nearest(target, pairs[1:], least_share)


def _raised(correlation: np.ndarray, rows: np.ndarray, share: np.ndarray) -> np.ndarray:
    """A time constant is less well known the longer it is, and the more noise there is beside it."""
    constant = -1 / np.log(correlation)
    constant *= 1 + _MARGIN * np.sqrt(2 * constant / (share * rows))
    # One of over a quarter of the series looks like a trend.
    return np.minimum(np.exp(-1 / constant), np.maximum(1 - 4 / rows, 0.95))


def _kept(times: _Times, root: np.ndarray) -> np.ndarray:
    """The share of the residuals' autocorrelation that is left in the scores, when the weights jump from row to row."""
    together = times.total(root * np.roll(root, 1) * np.isfinite(times.gaps))
    return (together / (times.total(root**2) + 1e-300)).clip(0.1, 1)


def _freedom(working: _Working, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each contrast's degrees of freedom and widening. They are in the coordinates of the orthonormal design."""
    times, pulls = working.times, working.times.by_fit(contrasts, working.design)
    covariances = working.by_lag()
    mean, variance = pulls**2 * next(covariances), pulls**4
    for back, weights in times.neighbours():
        pairs = pulls[:, back:] * pulls[:, :-back] * weights[back:]
        mean[:, back:] += pairs * (2 * next(covariances))
        variance[:, back:] += 2 * pairs**2
    true = np.einsum("fki,fki->fk", contrasts @ working.covariance, contrasts)
    df = times.total(pulls**2).T ** 2 / times.total(variance).T
    return df, np.sqrt(np.maximum(true / np.maximum(times.total(mean).T, 1e-12 * true), 1))


def newey_west(series: Series, theta: np.ndarray, lags: int | None, contrasts: np.ndarray | None = None) -> Hac:
    """Only ``contrasts`` that are given get degrees of freedom."""
    times, layout = _Times(series, lags), series.layout
    terms = series.terms(series.predictors(theta), series.names, whole=True)
    # One fit's overflow must not reach its neighbour's first rows.
    terms = jax.tree.map(lambda values: np.where(np.abs(values) < 1e100, values, 0), terms)
    scores = np.zeros((layout.size, len(series.y)))
    for name, block in layout.row_blocks.items():
        scores[block.span] += terms.first[name] * series.jacobians[name]
    scores = np.add.reduceat(scores, times.rows, axis=1)
    earlier = scores / 2
    for back, weights in times.neighbours():
        earlier[:, back:] += weights[back:] * scores[:, :-back]
    half = times.products(scores, earlier)
    if contrasts is None:
        return Hac(half + half.mT, times.lags, *np.zeros((2, len(theta), 0)))

    # The working model is that of the count part.
    score, weights = (
        np.add.reduceat(own, times.rows) for own in (terms.first["count"], terms.second["count", "count"])
    )
    span, root = layout.spans["count"], np.sqrt(np.abs(weights))
    # With a zero part or thresholds, a row's weight says much of its own outcome. Equal weights then show the
    # correlation better, and the observed ones the leverage.
    erratic = layout.family.zero_link or layout.ordinal or layout.family.components > 1
    kept = _kept(times, root) if erratic else np.ones(len(theta))
    roots = [np.ones(len(root))] * bool(erratic) + [root]
    bases = [_orthonormal(times, series.jacobians["count"][:, times.rows] * own) for own in roots]
    residuals = _tempered(times, bases[0][1], score / (roots[0] + 1e-150))
    correlation, share = _autoregression(times, bases[0][1], residuals, _LEAST_SHARE * kept)
    correlation = _raised(correlation, times.size, share)
    found = [
        _freedom(
            _Working(times, design, correlation, own), np.concatenate([contrasts[..., span] @ basis, basis], axis=1)
        )
        for (basis, design), own in zip(bases, (share, np.minimum(share / kept, 1)), strict=False)
    ]
    df, widening = np.fmin(found[0][0], found[-1][0]), np.fmax(found[0][1], found[-1][1])
    # What involves another part takes the worst of the count coefficients'.
    count = contrasts.shape[1]
    elsewhere = np.delete(contrasts, np.arange(layout.size)[span], axis=2).any(axis=2) | np.isnan(df[:, :count])
    df = np.where(elsewhere, np.fmin.reduce(df, axis=1, keepdims=True), df[:, :count])
    widening = np.where(elsewhere, np.fmax.reduce(widening, axis=1, keepdims=True), widening[:, :count])
    return Hac(half + half.mT, times.lags, df, np.nan_to_num(widening, nan=1))
