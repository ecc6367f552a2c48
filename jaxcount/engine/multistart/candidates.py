"""Maximise from several starts, and keep each fit's best."""

from collections.abc import Collection
from typing import NamedTuple

import jax
import numpy as np

from ...core.newton import NewtonResult
from ...runtime.records import take
from ..bound import maximize_within_bound
from ..problem import Problem

# A larger model must beat a smaller one by more than this, and two maxima must differ by more than that.
TIE, DISTINCT = 1e-7, 1e-3
# An unfinished run wins only if it is higher by this much: then the others are known not to be the answer.
_UNFINISHED = 1e-5


class Best(NamedTuple):
    result: NewtonResult
    # Coefficients that are held, because the model without their part is as good as any.
    vanished: np.ndarray
    at_bound: np.ndarray
    runner_up: np.ndarray


def maximize_without(problem: Problem, fits: np.ndarray, theta: np.ndarray, without: Collection[str] = ()) -> Best:
    held = np.zeros(theta.shape, bool)
    for predictor in problem.family.predictors:
        if predictor.name in without:
            theta = problem.without(fits, theta, predictor.name, predictor.vanishes_at or 0.0)
            held[:, problem.layout.spans[predictor.name]] = True
    found, at_bound = maximize_within_bound(problem, fits, theta, held)
    return Best(found, held, at_bound, np.full(len(fits), np.nan))


def choose(owners: list[np.ndarray], candidates: list[Best], own: int, tie: float = TIE) -> Best:
    """The best candidate of each owner. The first ``own`` sets are maxima of the model being fitted."""
    pool, owner = jax.tree.map(lambda *parts: np.concatenate(parts), *candidates), np.concatenate(owners)
    runs = pool.result
    score = np.nan_to_num(runs.loglik, nan=-np.inf, neginf=-np.inf)
    score += np.where(runs.finished, tie * pool.vanished.sum(axis=1), -max(_UNFINISHED, 10 * tie))
    order = np.lexsort((-score, owner))
    best = take(pool, order[np.flatnonzero(np.diff(owner[order], prepend=-1))])
    lower = runs.finished & runs.regular & (runs.loglik < best.result.loglik[owner] - DISTINCT)
    lower[sum(map(len, owners[:own])) :] = False
    best.runner_up[:] = np.nan
    np.fmax.at(best.runner_up, owner[lower], runs.loglik[lower])
    best.result.evaluations[:] = np.bincount(owner, runs.evaluations)
    return best
