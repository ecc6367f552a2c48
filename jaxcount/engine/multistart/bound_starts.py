"""The further starts of a generalized Poisson, whose bound depends on its most extreme mean.

So one maximum can lie beside the Poisson fit, and another where the means flatten to allow less variance.
"""

import numpy as np

from ...core.newton import NewtonResult
from ...core.screening import overshoots
from ...runtime.records import put, take
from ..bound import Maximum, maximize_within_bound
from ..problem import Problem
from .candidates import DISTINCT, TIE, Best, choose

# In log-likelihood: there is no better maximum beside a Poisson fit that is this far below.
_OUT_OF_REACH = 5.0


def _overshoots(problem: Problem, fits: np.ndarray, result: NewtonResult) -> np.ndarray:
    if not problem.family.settles:
        return np.zeros(len(fits), bool)
    return problem.chunk.run(overshoots, problem.layout, fits, {"theta": result.theta})


def _as_poisson(problem: Problem, fits: np.ndarray, theta: np.ndarray, held: np.ndarray) -> NewtonResult:
    """The maximum with the dispersion at its highest stop, which is within the bound whatever the means."""
    held = held.copy()
    for part in (part for part in problem.family.predictors if part.stops):
        theta = problem.with_constant(fits, theta, part.name, max(part.stops))
        held[:, problem.layout.spans[part.name]] = True
    return problem.maximize(fits, theta, held)


def _offer(best: Best, some: np.ndarray, maximum: Maximum) -> None:
    first, (found, at_bound), each = take(best, some), maximum, np.arange(len(some))
    # The same maximum again can seem higher by the penalty's rounding.
    same = found.loglik < first.result.loglik + np.where(found.finished, 10 * TIE, DISTINCT)
    found = found._replace(loglik=np.where(same, -np.inf, found.loglik))
    kept = choose([each, each], [first, first._replace(result=found, at_bound=at_bound)], own=1)
    put(best, some, kept._replace(runner_up=np.fmax(first.runner_up, kept.runner_up)))


def from_both_ends(problem: Problem, fits: np.ndarray, best: Best) -> None:
    """Put any higher maximum into ``best``."""
    if not len(some := np.flatnonzero(best.at_bound | _overshoots(problem, fits, best.result))):
        return
    own, theta, held = fits[some], best.result.theta[some], best.vanished[some]
    level = np.einsum("fi,fi->f", theta[:, problem.layout.spans["count"]], problem.stats["count"].centre[own])
    _offer(best, some, maximize_within_bound(problem, own, problem.with_constant(own, theta, "count", level), held))
    poisson = _as_poisson(problem, own, theta, held)
    best.result.evaluations[some] += poisson.evaluations
    if (near := poisson.loglik > best.result.loglik[some] - _OUT_OF_REACH).any():
        _offer(best, some[near], maximize_within_bound(problem, own[near], poisson.theta[near], held[near], firm=True))
