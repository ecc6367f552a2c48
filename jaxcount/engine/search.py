"""Find each fit's best maximum. All fits get one climb; only the doubtful get more."""

from itertools import combinations
from typing import NamedTuple

import jax
import numpy as np

from . import starts
from .bound import maximise
from .doubt import doubtful
from .estimates import put, take
from .newton import Climb
from .problem import Problem

# A larger model must beat a smaller one by more than this, and two maxima must differ by more than that.
_TIE, _DISTINCT = 1e-7, 1e-3


class Best(NamedTuple):
    climb: Climb
    # Coefficients held at minus infinity, because the model without their part is as good as any.
    vanished: np.ndarray
    at_bound: np.ndarray
    runner_up: np.ndarray


def _climb(problem: Problem, fits: np.ndarray, theta: np.ndarray, without: tuple[str, ...] = ()) -> Best:
    held = np.zeros(theta.shape, bool)
    for predictor in problem.family.predictors:
        if predictor.name in without:
            theta = problem.with_constant(fits, theta, predictor.name, predictor.vanishes_at)
            held[:, problem.layout.spans[predictor.name]] = True
    climb, at_bound = maximise(problem, fits, theta, held)
    return Best(climb, held, at_bound, np.full(len(fits), np.nan))


def _choose(owners: list[np.ndarray], candidates: list[Best], own: int) -> Best:
    """The best candidate of each owner. The first ``own`` sets are maxima of the model being fitted."""
    pool, owner = jax.tree.map(lambda *parts: np.concatenate(parts), *candidates), np.concatenate(owners)
    climbs = pool.climb
    score = np.nan_to_num(climbs.loglik, nan=-np.inf, neginf=-np.inf)
    # An unfinished climb wins only if it is clearly higher: then the others are known not to be the answer.
    score += np.where(climbs.finished, _TIE * pool.vanished.sum(axis=1), -1e-5)
    order = np.lexsort((-score, owner))
    best = take(pool, order[np.flatnonzero(np.diff(owner[order], prepend=-1))])
    lower = climbs.finished & climbs.regular & (climbs.loglik < best.climb.loglik[owner] - _DISTINCT)
    lower[sum(map(len, owners[:own])) :] = False
    best.runner_up[:] = np.nan
    np.fmax.at(best.runner_up, owner[lower], climbs.loglik[lower])
    best.climb.evaluations[:] = np.bincount(owner, climbs.evaluations)
    return best


def _widen(problem: Problem, fits: np.ndarray, first: Best) -> Best:
    """Fit each nested model, smallest first, and start each larger one from those below it.

    A nested fit is itself a candidate, so no model ends below one that it contains.
    """
    parts = [predictor.name for predictor in problem.family.predictors if predictor.vanishes_at is not None]
    each, solved = np.arange(len(fits)), dict[tuple[str, ...], Best]()
    for without in (subset for size in range(len(parts), -1, -1) for subset in combinations(parts, size)):
        base = _climb(problem, fits, problem.start[fits], without) if without else first
        nested = {
            part: solved[tuple(name for name in parts if name in (*without, part))]
            for part in parts
            if part not in without
        }
        smaller = {part: found.climb for part, found in nested.items()}
        owner, theta = starts.extra(problem, fits, base.climb, smaller, without)
        owners, candidates = [each], [base]
        if len(owner):
            owners.append(owner)
            candidates.append(_climb(problem, fits[owner], theta, without))
        own = len(owners)
        for part, found in nested.items():
            # Without an intercept a part cannot vanish, and its nested fit was only a start.
            real = np.flatnonzero(problem.can_vanish(part)[fits])
            owners.append(real)
            candidates.append(take(found, real))
        solved[without] = best = _choose(owners, candidates, own)
        if "zero" in nested and len((last := starts.eventless(problem, fits, best.climb))[0]):
            owners.append(last[0])
            candidates.append(_climb(problem, fits[last[0]], last[1], without))
            solved[without] = _choose(owners, candidates, own)
    return solved[()]


def search(problem: Problem, fits: np.ndarray) -> Best:
    best = _climb(problem, fits, problem.start[fits])
    if len(again := np.flatnonzero(doubtful(problem, fits, best.climb))):
        put(best, again, _widen(problem, fits[again], take(best, again)))
    return best
