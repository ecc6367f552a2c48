"""Find each fit's best maximum. It starts from the first Newton run, and does what its screening asks for."""

from itertools import combinations

import numpy as np

from ...runtime.records import put, take
from ..bound import held_to_bound
from ..problem import Problem
from . import starts
from .bound_starts import from_both_ends
from .candidates import TIE, Best, choose, maximize_without

# In log-likelihood: a nested model this far below a sound fit serves only as a start.
_FAR_BELOW = 5.0
# And another maximum this close may have a higher neighbour.
_CLOSE = 0.5


def _widen(problem: Problem, fits: np.ndarray, first: Best) -> Best:
    """Fit each nested model, smallest first, and start each larger one from those below it.

    A nested fit is itself a candidate, so no model ends below one that it contains.
    """
    parts = [predictor.name for predictor in problem.family.predictors if predictor.vanishes_at is not None]
    each, solved = np.arange(len(fits)), dict[tuple[str, ...], Best]()
    for without in (subset for size in range(len(parts), -1, -1) for subset in combinations(parts, size)):
        base = maximize_without(problem, fits, problem.start[fits], without) if without else first
        nested = {
            part: solved[tuple(name for name in parts if name in (*without, part))]
            for part in parts
            if part not in without
        }
        smaller = {part: found.result for part, found in nested.items()}
        rival = np.flatnonzero(~(first.result.regular & (base.result.loglik < first.result.loglik - _FAR_BELOW)))
        owner, theta = each[:0], base.result.theta[:0]
        if len(rival):
            owner, theta = starts.extra(problem, fits[rival], take(base.result, rival), take(smaller, rival), without)
            owner = rival[owner]
        owners, candidates = [each], [base]
        if len(owner):
            owners.append(owner)
            candidates.append(maximize_without(problem, fits[owner], theta, without))
        own = len(owners)
        for part, found in nested.items():
            # Without an intercept a part cannot vanish, and its nested fit was only a start.
            real = np.flatnonzero(problem.can_vanish(part)[fits])
            owners.append(real)
            candidates.append(take(found, real))
        solved[without] = choose(owners, candidates, own)
        for onward in (starts.turned, starts.eventless) if "zero" in nested else ():
            for owner, theta in onward(problem, fits, solved[without].result):
                if len(owner):
                    owners.append(owner)
                    candidates.append(maximize_without(problem, fits[owner], theta, without))
                    solved[without] = choose(owners, candidates, own)
    return solved[()]


def _rivalled(problem: Problem, fits: np.ndarray, first: Best) -> np.ndarray:
    """Whether the model without inflation, or one with a step of it, does nearly as well as the first maximum."""
    plain = maximize_without(problem, fits, problem.start[fits], ("zero",)).result
    rivalled, spent = ~(plain.loglik < first.result.loglik - _CLOSE), plain.evaluations
    if "zero" in problem.layout.designs:
        owner, theta = map(np.concatenate, zip(*starts.steps(problem, fits, first.result, plain), strict=True))
        if len(owner):
            found = maximize_without(problem, fits[owner], theta).result
            lead = first.result.loglik[owner] - found.loglik
            rivalled[owner[~found.finished | ((lead < _CLOSE) & (np.abs(lead) > TIE))]] = True
            np.add.at(spent, owner, found.evaluations)
    first.result.evaluations[:] += spent
    return rivalled


def search(problem: Problem, fits: np.ndarray) -> Best:
    screening, held = take(problem.first.screening, fits), np.zeros((len(fits), problem.layout.size), bool)
    result, at_bound = held_to_bound(problem, fits, take(problem.first.result, fits), held)
    best = Best(result, held, at_bound, np.full(len(fits), np.nan))
    multistart = screening.needs_multistart | ~result.finished
    if (steps := screening.needs_zero_steps & ~multistart).any():
        multistart[steps] = _rivalled(problem, fits[steps], checked := take(best, steps))
        put(best, steps, checked)
    if len(again := np.flatnonzero(multistart)):
        put(best, again, _widen(problem, fits[again], take(best, again)))
    if problem.family.bound:
        from_both_ends(problem, fits, best)
    return best
