"""Find each mixed fit's best maximum. It is never below that of the model without its random effects."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from ...runtime.records import put, take
from ..bound import held_to_bound
from ..multistart import search as without_effects
from ..multistart.candidates import DISTINCT, Best, choose, maximize_without
from .problem import CLEAR_GAIN, OVERLAPPING, MixedProblem
from .reporting import scaled_with

# A larger model must beat a smaller one by this for each coefficient, since each has its own error of integration.
_TIE = 3e-5
# The root mean square of the loadings in a start that looks for a maximum away from 0.
_WIDE = 1.2
# In log-likelihood.
_FAR_BELOW = 1.0
# For overlapping effects: the SD of a slope on a standardised covariate, and the share that a lesser effect keeps.
_SLOPE, _FAINT = 0.3, 0.1
# Where a part that a nested model lacks comes back: a log dispersion, and the share of structural zeros.
_FAINT_DISPERSION, _FEW_STRUCTURAL = -2.5, 0.05


def _wide(problem: MixedProblem, fits: np.ndarray, theta: np.ndarray) -> np.ndarray:
    start = problem.start[fits]
    return np.where(problem.layout.is_random, _WIDE * start / problem.loadings(fits, start), theta)


def _revived(problem: MixedProblem, fits: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """An SD of 0 is a stationary point, which Newton's method would never leave."""
    return np.where(problem.spent(fits, theta), problem.start[fits], theta)


def _starts(problem: MixedProblem, fits: np.ndarray, nested: dict[str, Best]) -> Iterator[np.ndarray]:
    for part, found in nested.items():
        link = problem.family.zero_link
        level = link.near(np.array(_FEW_STRUCTURAL)) if link and part == "zero" else _FAINT_DISPERSION
        yield problem.with_constant(fits, _revived(problem, fits, found.result.theta), part, level)
    # The effects explain the scatter and the zeros, or the family does.
    yield _wide(problem, fits, problem.start[fits])
    if (overlap := problem.overlap[fits]).max() > OVERLAPPING:
        # A slope far from 0 may vary, with an intercept that varies to offset it; or either may do for both.
        start, overlapping = problem.start[fits], overlap > OVERLAPPING
        yield np.where(overlapping, _wide(problem, fits, start) * overlap * _SLOPE / _WIDE, start)
        for place in np.flatnonzero(overlapping.any(axis=0)):
            yield np.where(overlapping & (np.arange(start.shape[1]) != place), _FAINT * start, start)
    if nested:
        yield np.where(problem.layout.is_random, problem.start[fits], problem.widened(problem.fixed.start[fits]))


def _maximized(problem: MixedProblem, fits: np.ndarray, theta: np.ndarray, without: tuple[str, ...]) -> Best:
    theta = theta.copy()
    for block in problem.layout.random_blocks:
        theta[:, block.span] *= block.term.part not in without
    return maximize_without(problem, fits, theta, without)


def _unless_untried(best: Best, owners: list[np.ndarray], own: list[Best]) -> Best:
    """A smaller model is no maximum of a larger one if each of the larger's ``own`` runs broke down far below it."""
    tried = np.zeros(len(best.at_bound), bool)
    for owner, (runs, *_) in zip(owners, own, strict=True):
        tried[owner[runs.finished | (runs.loglik > best.result.loglik[owner] - _FAR_BELOW)]] = True
    best.result.finished[:] &= tried
    return best


def _widen(problem: MixedProblem, fits: np.ndarray, first: Best) -> Best:
    """Fit each nested family, smallest first, and start each larger one from those below it."""
    parts = [predictor.name for predictor in problem.family.predictors if predictor.vanishes_at is not None]
    each, solved = np.arange(len(fits)), dict[tuple[str, ...], Best]()
    for without in (subset for size in range(len(parts), -1, -1) for subset in combinations(parts, size)):
        nested = {p: solved[tuple(name for name in parts if name in (*without, p))] for p in parts if p not in without}
        starts = [*_starts(problem, fits, nested), *[problem.start[fits]] * bool(without)]
        owners = [np.tile(each, len(starts)), *[each] * (not without)]
        candidates = [_maximized(problem, fits[owners[0]], np.concatenate(starts), without), *[first] * (not without)]
        own = len(owners)
        for part, found in nested.items():
            owners.append(real := np.flatnonzero(problem.can_vanish(part)[fits]))
            candidates.append(take(found, real))
        solved[without] = _unless_untried(choose(owners, candidates, own, _TIE), owners[:own], candidates[:own])
    return solved[()]


def _against(best: Best, some: np.ndarray, rival: Best) -> Best:
    each = np.arange(len(best.at_bound))
    return choose([each, some], [best, rival], 1, _TIE)._replace(runner_up=best.runner_up)


def _against_fixed(problem: MixedProblem, fits: np.ndarray, best: Best, some: np.ndarray) -> Best:
    """The best fit without random effects is a candidate, and a start if its search found something new."""
    plain = without_effects.search(problem.fixed, fits[some])
    vanished = problem.widened(plain.vanished) | problem.layout.is_random
    rival = plain._replace(result=problem.padded(plain.result), vanished=vanished)
    if len(new := np.flatnonzero(plain.result.loglik > problem.fixed.first.result.loglik[fits[some]] + DISTINCT)):
        own = fits[some[new]]
        theta = _revived(problem, own, rival.result.theta[new])
        best = _against(best, some[new], _maximized(problem, own, theta, ()))
    return _unless_untried(_against(best, some, rival), [np.arange(len(fits))], [best])


def _hold_runaways(problem: MixedProblem, fits: np.ndarray, best: Best) -> None:
    """Where the covariates order each level's outcomes perfectly, an SD grows for ever. Hold it, and fit the rest."""
    theta, held = best.result.theta, best.vanished.copy()
    for part, spread in problem.spread(fits, theta).items():
        held[np.ix_((spread > problem.largest_sd) & ~best.result.finished, scaled_with(problem.layout, part))] = True
    if len(some := np.flatnonzero((held & ~best.vanished).any(axis=1))):
        found = problem.maximize(fits[some], theta[some], held[some])
        found.evaluations[:] += best.result.evaluations[some]
        put(best.result, some, found._replace(loglik=np.fmax(found.loglik, best.result.loglik[some])))
        best.vanished[some] = held[some]


def search(problem: MixedProblem, fits: np.ndarray) -> Best:
    held = np.zeros((len(fits), problem.layout.size), bool)
    result, at_bound = held_to_bound(problem, fits, take(problem.first.result, fits), held)
    best, unsure = (
        Best(result, held, at_bound, np.full(len(fits), np.nan)),
        problem.first.screening.needs_multistart[fits],
    )
    # At a boundary that is otherwise sound, only the SDs can have another maximum.
    spent = problem.spent(fits, result.theta).any(axis=1)
    if len(some := np.flatnonzero(spent & ~unsure)):
        best = _against(best, some, _maximized(problem, fits[some], _wide(problem, fits[some], result.theta[some]), ()))
    if len(some := np.flatnonzero(unsure)):
        put(best, some, _widen(problem, fits[some], take(best, some)))
    close = ~(best.result.loglik > problem.fixed.first.result.loglik[fits] + CLEAR_GAIN)
    if len(some := np.flatnonzero(close | unsure)):
        best = _against_fixed(problem, fits, best, some)
    spent = problem.spent(fits, best.result.theta)
    best.result.theta[spent], best.vanished[spent] = 0, True
    _hold_runaways(problem, fits, best)
    return best
