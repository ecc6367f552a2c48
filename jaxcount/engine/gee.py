"""Generalized estimating equations (Liang and Zeger, 1986), from the fit that takes the rows as independent.

Pearson residuals and the design, both whitened by the working correlation, make each step one of least squares. The
correlation is estimated as geepack does it, from every pair in a cluster. A dispersion stays at its first estimate.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from ..families import rowwise
from ..families.contract import At, Family
from ..families.derivatives import mean_and_slope
from ..runtime.batch import Batch
from .series import Series

# In standard errors: a step that ends the search.
_SMALL_STEP, _MOST_STEPS = 1e-5, 100
# The share that a correlation may take of the way to where its matrix is singular: upwards, and downwards.
_HIGHEST, _LOWEST = 0.999, 0.95
# Pairs further apart than so many rows say next to nothing of an autoregression.
_FURTHEST_PAIR, _CORRELATION_STEPS = 32, 4
# Keeps the directions that have no information still. The others have about 1.
_RIDGE = 1e-10


class Gee(NamedTuple):
    theta: np.ndarray
    bread: np.ndarray
    finished: np.ndarray
    # The estimate, and 1 if it is held at its limit.
    correlation: np.ndarray
    # Each fit's clusters, and the rows of each of those.
    clusters: np.ndarray
    lengths: np.ndarray
    # The whitened design and residuals, and then the scores of any dispersion, with the rows on the last axis.
    rows: np.ndarray


def _pearson(family: Family, y: Array, at: At) -> tuple[Array, Array]:
    mean, slope, variance = mean_and_slope(family, at)
    unit = jnp.where(variance > 0, lax.rsqrt(variance), 0)
    return slope * unit, (y - mean) * unit


class _Exchangeable:
    def __init__(self, series: Series) -> None:
        self.series, self.owners = series, series.batch.owners[series.first]
        self.pairs = np.bincount(self.owners, series.lengths * (series.lengths - 1.0))
        self.least = -_LOWEST / np.maximum(
            np.maximum.reduceat(series.lengths, series.first.searchsorted(series.start)) - 1, 1
        )

    def estimate(self, residuals: np.ndarray, scale: np.ndarray) -> np.ndarray:
        squares = np.bincount(self.owners, self.series.sums(residuals) ** 2)
        return np.where(self.pairs > 0, (squares / scale - self.series.size) / self.pairs, 0)

    def whitened(self, rows: np.ndarray, correlation: np.ndarray) -> np.ndarray:
        lengths, own = self.series.lengths, correlation[self.owners]
        share = (1 - np.sqrt((1 - own) / (1 + (lengths - 1) * own))) / lengths
        stretch = ((1 - correlation) ** -0.5).repeat(self.series.size)
        for row in rows:
            row -= (self.series.sums(row) * share).take(self.series.codes)
            row *= stretch
        return rows

    def reported(self, correlation: np.ndarray) -> np.ndarray:
        return correlation


class _Autoregressive:
    """Its correlation is that across each fit's usual gap."""

    def __init__(self, series: Series) -> None:
        self.series, (gaps, self.usual), owners = series, series.gaps(), series.batch.owners
        self.gaps = np.where(series.begins, 1, gaps / self.usual[owners])
        self._uneven = np.flatnonzero(self.gaps != 1)
        place = np.arange(len(gaps)) - series.first.repeat(series.lengths)
        later = [np.flatnonzero(place >= back) for back in range(1, min(series.lengths.max(), _FURTHEST_PAIR + 1))]
        self.later = np.concatenate([place[:0], *later])
        self.earlier = self.later - np.arange(1, len(later) + 1).repeat(list(map(len, later)))
        time = series.batch.stacked("time")
        # Pairs of a fit that are equally far apart are summed first.
        codes, distances = pd.factorize(time[self.later] - time[self.earlier])
        self.cell, keys = pd.factorize(codes * len(series.size) + owners[self.later])
        self.owners, self.pairs = keys % len(series.size), np.bincount(self.cell)
        self.distance = distances[keys // len(series.size)] / self.usual[self.owners]
        # A negative correlation has only whole powers.
        self.least = np.where(series.total(self.gaps != self.gaps.round()) > 0, 1e-6, -_HIGHEST)
        self._last = np.full(len(series.size), 0.3)

    def estimate(self, residuals: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Least squares of the pairs' products on the powers, by Gauss and Newton's steps from the last estimate."""
        products = np.bincount(self.cell, residuals[self.later] * residuals[self.earlier]) / scale[self.owners]
        for _ in range(_CORRELATION_STEPS):
            own = self._last[self.owners]
            slope = self.distance * own ** (self.distance - 1)
            pull = np.bincount(self.owners, slope * (products - self.pairs * own**self.distance), len(scale))
            step = np.nan_to_num(pull / np.bincount(self.owners, self.pairs * slope**2, len(scale)), nan=-1)
            self._last = (self._last + step.clip(-0.2, 0.2)).clip(self.least, _HIGHEST)
        return np.where(np.bincount(self.owners, minlength=len(scale)) > 0, self._last, 0)

    def whitened(self, rows: np.ndarray, correlation: np.ndarray) -> np.ndarray:
        links = correlation.repeat(self.series.size) * ~self.series.begins
        links[self._uneven] **= self.gaps[self._uneven]
        rows[:, 1:] -= links[1:] * rows[:, :-1]
        return np.multiply(rows, 1 / np.sqrt(1 - links**2), out=rows)

    def reported(self, correlation: np.ndarray) -> np.ndarray:
        """Across one step of time."""
        return np.sign(correlation) * np.abs(correlation) ** (1 / self.usual)


def solve(batch: Batch, kind: str, theta: np.ndarray, root: np.ndarray, metric: np.ndarray) -> Gee:
    """``root`` is that of the first fit's covariance of the count part. No step leaves its range."""
    series, span, theta = Series(batch), batch.layout.spans["count"], theta.copy()
    working = (_Exchangeable if kind == "exchangeable" else _Autoregressive)(series)
    design, at = series.jacobians["count"], series.predictors(theta)
    others = [name for name in series.names if name != "count"]
    scores = series.terms(at, tuple(others), whole=True).first.values() if others else ()
    at |= {name: series.batch.stacked(name) for name in batch.layout.family.row_data}
    rows, finished = np.empty((len(design) + 1, len(series.y))), np.zeros(len(theta), bool)
    correlation, last = np.zeros(len(theta)), np.zeros(theta[:, span].shape)
    damping = np.ones(len(theta))
    for _ in range(_MOST_STEPS):
        slope, rows[-1] = rowwise.on_rows(_pearson, batch.layout.family, series.y, at)
        np.multiply(design, slope, out=rows[:-1])
        scale = np.maximum(series.total(rows[-1] ** 2) / series.size, 1e-20)
        correlation = np.nan_to_num(working.estimate(rows[-1], scale)).clip(working.least, _HIGHEST)
        # One fit's overflow must not reach its neighbour's first row.
        rows[:, ~np.isfinite(rows[-1] * slope)] = 0
        sums = series.products(working.whitened(rows, correlation), rows)
        inverse = np.linalg.inv(root.mT @ sums[:, :-1, :-1] @ root + _RIDGE * np.eye(len(design)))
        bread, score = root @ inverse @ root.mT, sums[:, :-1, -1]
        step = np.einsum("fij,fj->fi", bread, score)
        finished |= np.einsum("fi,fi->f", step, score) < _SMALL_STEP**2 * scale
        if finished.all():
            break
        # Steps that go to and fro are halved, and none moves the predictor by more than 1.
        squares, turn = (np.einsum("fi,fij,fj->f", step, metric, other) for other in (step, last))
        damping = np.where(turn < -0.5 * np.einsum("fi,fij,fj->f", last, metric, last), damping / 2, damping)
        last = np.nan_to_num(step * (~finished * damping / np.maximum(np.sqrt(squares), 1))[:, None])
        theta[:, span] += last
        at["count"] += series.times(design.T, last)
    held = (correlation == _HIGHEST) | ((correlation == working.least) & (correlation < 0))
    found = np.column_stack([working.reported(correlation), held])
    clusters = series.total(1 * series.begins)
    return Gee(theta, bread, finished, found, clusters, series.lengths, np.vstack([rows, *scores]))
