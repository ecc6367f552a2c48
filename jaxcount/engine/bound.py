"""Maximise within a family's bound. Only fits whose free maximum breaks it pay for this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.fit import FIRST_PENALTY_WEIGHT
from ..core.newton import NewtonResult
from ..core.screening import rows_within
from ..runtime.records import put, take
from .problem import Problem

# The weights of the penalty on rows beyond the bound, in the order that they are tried.
_STAGES = (FIRST_PENALTY_WEIGHT, 3e2, 1e4, 3e5, 1e7)
# For a profile, which has no stages.
FIRM_PENALTY_WEIGHT = _STAGES[2]
# A slack below the first is at the bound, and one below minus the second is beyond it.
_TOUCHING, _ROUNDING = 1e-7, 1e-12
# A mean square move above this over the penalty's weight is a coefficient's on its way to infinity, not the penalty's.
_STEADY = 1e4
# Distances from a stop, in the predictor: one that a huge mean can hide the bound in, and one from which to jump there.
_HAIR, _NEAR = 1e-4, 1e-3


class Maximum(NamedTuple):
    result: NewtonResult
    at_bound: np.ndarray


def _closer_than(problem: Problem, fits: np.ndarray, theta: np.ndarray, margin: float) -> np.ndarray:
    # Random effects are taken at 0.
    task = {"theta": theta[:, ~problem.layout.is_random], "margin": np.full(len(fits), margin)}
    return problem.chunk.run(rows_within, problem.chunk.layout, fits, task) > 0


def maximize_within_bound(
    problem: Problem, fits: np.ndarray, theta: np.ndarray, held: np.ndarray, firm: bool = False
) -> Maximum:
    """A ``firm`` penalty keeps to the nearest maximum. The usual one can slide to where the means lower the bound."""
    stages = _STAGES[1:] if firm else _STAGES
    return held_to_bound(problem, fits, problem.maximize(fits, theta, held, penalty_weight=stages[0]), held, stages)


def held_to_bound(
    problem: Problem, fits: np.ndarray, result: NewtonResult, held: np.ndarray, stages: Sequence[float] = _STAGES
) -> Maximum:
    """From the maximum under the first stage's penalty."""
    maximum = Maximum(result, np.zeros(len(fits), bool))
    if not problem.family.bound:
        return maximum
    if (outside := _closer_than(problem, fits, maximum.result.theta, 0.0)).any():
        put(
            maximum,
            outside,
            _back_to_bound(problem, fits[outside], take(maximum.result, outside), held[outside], stages),
        )
    for part in problem.family.predictors:
        for stop in part.stops:
            _settle(problem, fits, maximum, outside | ~maximum.result.finished, held, part.name, stop)
    return maximum


def _back_to_bound(
    problem: Problem, fits: np.ndarray, found: NewtonResult, held: np.ndarray, stages: Sequence[float]
) -> Maximum:
    """Stiffen the penalty step by step. The maximum moves linearly with its reciprocal, so extrapolate to 0."""
    theta, evaluations = found.theta, found.evaluations
    give = [1 / penalty_weight for penalty_weight in stages] + [0.0]
    for before, now, after in zip(give, give[1:], give[2:], strict=False):
        last, found = found, problem.maximize(fits, theta, held, penalty_weight=1 / now)
        evaluations = evaluations + found.evaluations
        move = (found.theta - last.theta) * (after - now) / (now - before)
        steady = np.einsum("fi,fij,fj->f", move, problem.scales.metric[fits], move) < _STEADY * now
        theta = found.theta + np.where(steady[:, None], move, 0)
    at_bound = _closer_than(problem, fits, theta, _TOUCHING)
    # With everything held, this is one evaluation.
    final = problem.maximize(fits, theta, np.ones_like(held), limit=1)
    final = final._replace(finished=found.finished & final.finished)
    return Maximum(final._replace(regular=np.zeros(len(fits), bool), evaluations=evaluations), at_bound)


def _settle(
    problem: Problem, fits: np.ndarray, maximum: Maximum, creeping: np.ndarray, held: np.ndarray, part: str, stop: float
) -> None:
    """The penalty creeps towards a corner of the bound, so hold the part exactly there and finish the rest."""
    exact = problem.with_constant(fits, maximum.result.theta, part, stop)
    if not len(near := np.flatnonzero(creeping & (np.abs(exact - maximum.result.theta).max(axis=1) < _NEAR))):
        return
    held = held[near]
    held[:, problem.layout.spans[part]] = True
    found = problem.maximize(fits[near], exact[near], held)
    found.regular[:] = False
    found.evaluations[:] += maximum.result.evaluations[near]
    better = found.finished & (found.loglik > maximum.result.loglik[near] - _TOUCHING)
    better &= ~_closer_than(problem, fits[near], found.theta, -_ROUNDING)
    # A huge mean puts the bound within a hair of the stop, though its slack there is 1.
    below = problem.with_constant(fits[near], found.theta, part, stop - _HAIR)
    better &= _closer_than(problem, fits[near], below, _TOUCHING)
    put(maximum, near[better], take(Maximum(found, better), better))
