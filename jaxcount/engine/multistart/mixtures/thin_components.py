"""Starts for a mixture's component that holds only a few of the positive rows.

Such a component does best with a steep mean that passes through as many of those rows as it has coefficients,
and stays near 0 on the zeros. Every choice of rows is a maximum of its own, so the choice is searched directly.
"""

from typing import NamedTuple, cast

import numpy as np
from scipy.special import logsumexp, softmax

from ....families import rowwise
from ....families.mixture import Mixture
from ....runtime.batch import Batch
from ...problem import Problem
from ..directions import mixes

# Random walks, their turns at each coefficient, and how many of their ends become starts.
_WALKS, _SWEEPS, _STARTS = 192, 4, 32
# The noise in a walk's choices, against what a good row is worth.
_HEAT = 0.2
# A component is thin up to this many positive rows for each coefficient.
_FEW = 5
# Of a fit with more distinct rows than this, only the outermost are searched.
_MOST_ROWS = 1000
_NEARLY_POISSON = -12.0


class _Rows(NamedTuple):
    y: np.ndarray
    offset: np.ndarray
    # In coordinates in which the columns are orthonormal.
    design: np.ndarray
    weights: np.ndarray
    # What each row adds to the log-likelihood if the component fits it exactly.
    worth: np.ndarray


def _joint(batch: Batch, at: dict[str, np.ndarray]) -> np.ndarray:
    return np.stack(rowwise.on_rows(Mixture.joint, batch.layout.family, batch.stacked("y"), at))


class Holdings(NamedTuple):
    """By fit and component."""

    # It holds only a few positive rows.
    thin: np.ndarray
    zero_share: np.ndarray


def holdings(problem: Problem, fits: np.ndarray, theta: np.ndarray, new: int) -> Holdings:
    """Of the components up to the new one."""
    batch = problem.batch.take(fits)
    shares = softmax(_joint(batch, batch.predictors(theta)), axis=0)[: new + 1] * batch.stacked("weights")
    whole, positive = (
        np.add.reduceat(own, batch.size.cumsum() - batch.size, axis=1).T
        for own in (shares, shares * (batch.stacked("y") > 0))
    )
    return Holdings(positive <= _FEW * problem.layout.widths[0], 1 - positive / whole)


def _distinct(batch: Batch, theta: np.ndarray, component: int, basis: np.ndarray) -> _Rows:
    """Merged across clusters, and in an order that a covariate's units do not change."""
    mean, *others = cast(Mixture, batch.layout.family).names(component)
    weights, y, design = batch.stacked_weights(), batch.stacked("y"), batch.stacked("count")
    offset = batch.stacked("offset") if "offset" in batch.columns else np.zeros(len(y))
    exact = {mean: np.log(y + 1e-20)} | {name: np.full(len(y), _NEARLY_POISSON) for name in others}
    joint = _joint(batch, batch.predictors(theta[None]) | exact)
    worth = np.logaddexp(0, joint[component] - logsumexp(np.delete(joint, component, axis=0), axis=0))
    _, kept, same = np.unique(np.c_[y, offset, design], axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(same, weights)
    return _Rows(y[kept], offset[kept], design[kept] @ basis, weights, weights * worth[kept])


def _outermost(rows: _Rows) -> _Rows:
    """The last zeros and positive rows in each of many directions, and the rows that are worth most."""
    if len(rows.y) <= _MOST_ROWS:
        return rows
    kept = [np.argsort(np.where(rows.y > 0, -rows.worth, 0), kind="stable")[:100]]
    for kind, depth in ((np.flatnonzero(rows.y == 0), 3), (np.flatnonzero(rows.y > 0), 12)):
        design, rest = rows.design[kind], len(kind) - depth
        for way in mixes(200, design.shape[1]):
            kept.append(kind[np.argpartition(design @ way, rest)[rest:]] if rest > 0 else kind)
    return _Rows(*(column[np.unique(np.concatenate(kept))] for column in rows))


def _walk(rows: _Rows, ones: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The best coefficients that some random walks reach.

    A walk holds one row for each coefficient on its target, and trades them one at a time, as the simplex method does.
    It favours the rows that are worth most, and never lifts a zero that matters above its target.
    """
    x, zero, each, width = rows.design, rows.y == 0, np.arange(_WALKS), len(ones)
    target = np.where(zero, -rng.uniform(0, 3, (_WALKS, 1)), np.log(rows.y)) - rows.offset
    wall, gain = zero & (rows.worth > rng.exponential(1, (_WALKS, 1))), np.where(zero, 0, rows.worth)
    heat = _HEAT * np.sort(gain)[-width:][0] * rng.uniform(0.3, 2, (_WALKS, 1))
    # Way j moves the row in place j, and no other that is held. The first ones turn about the middle of the zeros.
    ways = rng.normal(size=(_WALKS, width, width))
    ways -= (ways @ x[zero if zero.any() else ~zero].mean(axis=0))[..., None] * ones
    ways[:, -1] = ones
    beta = (target.min(axis=1) - np.exp(rng.uniform(1, 5, _WALKS)))[:, None] * ones
    held, best, record = np.zeros((_WALKS, width)), beta.copy(), np.full(_WALKS, -np.inf)
    for place in list(range(width)) * _SWEEPS:
        rate, gap = ways[:, place] @ x.T, target - beta @ x.T
        moving = np.abs(rate) > 1e-7 * np.abs(rate).max(axis=1, keepdims=True)
        reach, stops = gap / rate, wall & moving & (gap > -1e-6)
        low = np.where(stops & (rate < 0), reach, -np.inf).max(axis=1, keepdims=True)
        high = np.where(stops & (rate > 0), reach, np.inf).min(axis=1, keepdims=True)
        within = moving & (reach >= low) & (reach <= high) & (stops | ~zero)
        row = np.where(within, gain + heat * rng.gumbel(size=len(x)), -np.inf).argmax(axis=1)
        go, unit = within[each, row], ways[:, place] / rate[each, row, None]
        turned = ways - (ways @ x[row, :, None]) * unit[:, None]
        turned[:, place] = unit
        beta[go] += (gap[each, row, None] * unit)[go]
        ways[go], held[go, place] = turned[go], gain[row[go]]
        lost = np.minimum(rows.weights[zero] * np.exp(beta @ x[zero].T + rows.offset[zero]), rows.worth[zero])
        score = held.sum(axis=1) - lost.sum(axis=1)
        best[score > record], record = beta[score > record], np.fmax(score, record)
    return best[np.unique(-record.round(3), return_index=True)[1][:_STARTS]]


def _steep(problem: Problem, fit: int, theta: np.ndarray, component: int, seed: int) -> np.ndarray:
    """Starts that differ from ``theta`` in one component."""
    gram, (mean, *others) = problem.whole.gram[fit], cast(Mixture, problem.family).names(component)
    present = np.diagonal(gram) > 0
    root = np.linalg.cholesky(gram[present][:, present])
    basis = np.eye(len(gram))[:, present] @ np.linalg.inv(root).T
    rows = _outermost(_distinct(problem.batch.take([fit]), theta, component, basis))
    beta = _walk(rows, problem.ones("count")[fit][present] @ root, np.random.default_rng(seed))
    starts = np.tile(theta, (len(beta), 1))
    starts[:, problem.layout.spans[mean]] = beta @ basis.T
    for name in others:
        starts[:, problem.layout.spans[name]] = _NEARLY_POISSON * problem.ones(name)[fit]
    return starts


def steep(problem: Problem, fits: np.ndarray, theta: np.ndarray, new: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Starts for each thin component, and their positions among the fits."""
    places, components = np.nonzero(holdings(problem, fits, theta, new).thin)
    starts = [_steep(problem, fits[f], theta[f], k, seed) for f, k in zip(places, components.tolist(), strict=True)]
    return np.repeat(places, list(map(len, starts))), np.concatenate([theta[:0], *starts])
