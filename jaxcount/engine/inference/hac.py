"""Newey and West's errors, with Bartlett's weights, for rows that are correlated in time.

In a short series they are far too small: the weights cut the correlation off, and the fit has taken up much of it.
So, as Bell and McCaffrey do for clusters, their mean and degrees of freedom are worked out under a working model.
That is a first-order autoregression, whose correlation is corrected for the same bias.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import lapack

from ..series import Series

# The default reach, in usual gaps between rows: this multiple of the root of the rows, and no more than that.
_REACH, _MOST_REACH = 0.6, 100
_MOST_CORRELATION, _ROUNDS = 0.95, 3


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

    def __init__(self, times: _Times, design: np.ndarray, correlation: np.ndarray) -> None:
        self.times, self.design = times, design
        self.links = times.each(correlation) ** (times.gaps / times.usual)
        band = np.stack([np.ones(len(self.links)), np.append(-self.links[1:], 0)])
        backward = lapack.dtbtrs(band, design.T, "L", "T", "U")[0]
        smooth = lapack.dtbtrs(band, backward * (1 - self.links**2)[:, None], "L", "N", "U")[0].T
        self.covariance = times.products(design, smooth)
        self._half = smooth - times.by_fit(self.covariance, design) / 2

    def between(self, back: int, correlation: np.ndarray | float) -> np.ndarray:
        """Of each residual from the ``back``-th on with the one so many before it, given their errors' correlation."""
        now, then = slice(back, None), slice(len(self.links) - back)
        crossed = np.einsum("ir,ir->r", self.design[:, now], self._half[:, then])
        return correlation - crossed - np.einsum("ir,ir->r", self._half[:, now], self.design[:, then])


def _working(times: _Times, design: np.ndarray, residuals: np.ndarray) -> _Working:
    """With the correlation that would give, on average, the one that the residuals have."""
    linked = np.isfinite(times.gaps)
    share = times.total(1.0 * linked) / times.size

    def ratio(neighbouring: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.nan_to_num(times.total(np.append(0, neighbouring) * linked) / times.total(own) / share)

    # A ratio's mean is below the ratio of the means.
    seen = ratio(residuals[1:] * residuals[:-1], residuals**2) * (1 + 2 / times.size)
    working = _Working(times, design, correlation := seen.clip(0, _MOST_CORRELATION))
    for _ in range(_ROUNDS):
        expected = ratio(working.between(1, working.links[1:]), working.between(0, 1.0))
        working = _Working(times, design, correlation := (correlation + seen - expected).clip(0, _MOST_CORRELATION))
    return working


def _freedom(working: _Working, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each contrast's degrees of freedom and widening. They are in the coordinates of the orthonormal design."""
    times, pulls = working.times, working.times.by_fit(contrasts, working.design)
    mean, variance = pulls**2 * working.between(0, 1.0), pulls**4
    correlation = np.ones(len(working.links))
    for back, weights in times.neighbours():
        correlation = correlation[1:] * working.links[1 : len(correlation)]
        pairs = pulls[:, back:] * pulls[:, :-back] * weights[back:]
        mean[:, back:] += pairs * (2 * working.between(back, correlation))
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
    # With a zero part or thresholds, a row's observed weight says more of its own outcome than of its variance.
    erratic = layout.family.zero_link or layout.ordinal or layout.family.components > 1
    root, span = np.ones(len(weights)) if erratic else np.sqrt(np.abs(weights)), layout.spans["count"]
    design = series.jacobians["count"][:, times.rows] * root
    gram = times.products(design, design)
    unit = np.maximum(gram.diagonal(0, 1, 2), 1e-300)[..., None] ** -0.5
    values, vectors = np.linalg.eigh(gram * unit * unit.mT)
    basis = unit * vectors * np.where(values > 1e-10, values**-0.5, 0)[:, None]
    working = _working(times, times.by_fit(basis.mT, design), score / (root + 1e-150))
    df, widening = _freedom(working, np.concatenate([contrasts[..., span] @ basis, basis], axis=1))
    # What involves another part takes the worst of the count coefficients'.
    count = contrasts.shape[1]
    elsewhere = np.delete(contrasts, np.arange(layout.size)[span], axis=2).any(axis=2) | np.isnan(df[:, :count])
    df = np.where(elsewhere, np.fmin.reduce(df, axis=1, keepdims=True), df[:, :count])
    widening = np.where(elsewhere, np.fmax.reduce(widening, axis=1, keepdims=True), widening[:, :count])
    return Hac(half + half.mT, times.lags, df, np.nan_to_num(widening, nan=1))
