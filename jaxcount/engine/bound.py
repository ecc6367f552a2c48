"""Maximise within a family's bound. Only fits whose free maximum breaks it pay for this."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from . import likelihood
from .batch import Layout
from .estimates import put, take
from .newton import Climb
from .problem import MOST_EVALUATIONS, Problem

# The weights of the log barrier. The maximum moves linearly with the last few, so 0 is extrapolated.
_BARRIERS = (3e-2, 1e-3, 3e-5, 1e-6)
_TOUCHING = 1e-6


class Summit(NamedTuple):
    climb: Climb
    at_bound: np.ndarray


def rows_within(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    """The weight of the rows whose slack is under a margin."""

    def row_terms(tile: Mapping[str, Array], at: Mapping[str, Array]) -> likelihood.RowTerms:
        gaps = likelihood.bound_slack(layout, tile["y"], at)
        return likelihood.RowTerms(sum(jnp.where(gap < task["margin"], 1.0, 0.0) for gap in gaps), {}, {})

    return likelihood.total(layout, data, task, task["theta"], row_terms).value


def _closer_than(problem: Problem, fits: np.ndarray, theta: np.ndarray, margin: float) -> np.ndarray:
    task = {"theta": theta, "margin": np.full(len(fits), margin)}
    return problem.chunk.run(rows_within, problem.layout, fits, task) > 0


def maximise(problem: Problem, fits: np.ndarray, theta: np.ndarray, held: np.ndarray) -> Summit:
    if not problem.family.bounded:
        return Summit(problem.climb(fits, theta, held), np.zeros(len(fits), bool))
    # Beyond the bound there may be no maximum at all, so look early.
    found = problem.climb(fits, theta, held, limit=12)
    outside = _closer_than(problem, fits, found.theta, 0.0)
    if len(slow := np.flatnonzero(~found.finished & ~outside)):
        put(found, slow, problem.climb(fits[slow], found.theta[slow], held[slow], MOST_EVALUATIONS // 3))
        outside[slow] = _closer_than(problem, fits[slow], found.theta[slow], 0.0)
    at_bound = np.zeros(len(fits), bool)
    if len(again := np.flatnonzero(outside | ~found.finished)):
        inside, at_bound[again] = _within_bound(problem, fits[again], theta[again], held[again])
        put(found, again, inside)
    return Summit(found, at_bound)


def _within_bound(problem: Problem, fits: np.ndarray, theta: np.ndarray, held: np.ndarray) -> Summit:
    part = next(predictor for predictor in problem.family.predictors if predictor.stops)
    span = problem.layout.spans[part.name]
    theta = problem.with_constant(fits, theta, part.name, max(part.stops) + 0.1)
    path: list[np.ndarray] = []
    evaluations = np.zeros(len(fits), int)
    for stage, (barrier, following) in enumerate(pairwise((*_BARRIERS, 0.0))):
        found = problem.climb(fits, theta, held, barrier=barrier)
        path.append(theta := found.theta)
        evaluations += found.evaluations
        if stage:
            ahead = theta + (theta - path[-2]) * (following - barrier) / (barrier - _BARRIERS[stage - 1])
            # Where the path is not yet straight, the prediction can overshoot.
            wild = _closer_than(problem, fits, ahead, 1e-300 if following else -1e-9)
            theta = np.where(wild[:, None], theta, ahead)

    at_bound = _closer_than(problem, fits, theta, _TOUCHING)
    held = held.copy()
    held[at_bound, span] = True
    # With everything held, a climb is one evaluation.
    result = problem.climb(fits, theta, np.ones_like(held), limit=1)
    result = result._replace(finished=found.finished & result.finished, regular=np.zeros(len(fits), bool))

    # Away from the bound, or at a stop that leaves the other coefficients free, a plain climb can finish.
    exact, free = theta.copy(), ~at_bound
    for stop in part.stops:
        snapped = problem.with_constant(fits, theta, part.name, stop)
        near = at_bound & (np.abs(snapped - theta).max(axis=1) < 1e-4)
        exact[near], free = snapped[near], free | near
    if len(chosen := np.flatnonzero(free)):
        plain = problem.climb(fits[chosen], exact[chosen], held[chosen])
        sound = plain.finished & (plain.loglik > result.loglik[chosen] - 1e-6)
        sound &= ~_closer_than(problem, fits[chosen], plain.theta, -1e-12)
        put(result, chosen[sound], take(plain, sound))
    return Summit(result._replace(evaluations=result.evaluations + evaluations), at_bound)
