"""The search of a finite mixture, which nearly always has several maxima. Components are added one at a time."""

from typing import cast

import numpy as np

from ..families.mixture import Mixture
from . import splits
from .bound import maximise
from .candidates import DISTINCT, Best, choose, climb
from .estimates import put
from .problem import Problem

# Random tilts of the slopes, each tried both ways round: for every fit, and for one in doubt.
_TILTS, _MORE_TILTS = 2, 20
# Starts that rest on a few rows, and the most rows of a fit that gets them.
_SMALL_STARTS, _MOST_ROWS = 96, 5000
# Tilts about the best maximum so far, and the most rounds of them while it rises.
_NUDGES, _ROUNDS = 16, 3
# A log dispersion beyond this leaves only zeros, whatever the mean.
_ONLY_ZEROS = 15.0


def _with_dispersions(problem: Problem, fits: np.ndarray, theta: np.ndarray, count: int, value: float) -> np.ndarray:
    for component in range(count):
        for name in cast(Mixture, problem.family).names(component)[1:]:
            theta = problem.with_constant(fits, theta, name, value)
    return theta


def _weights_in_reach(problem: Problem, theta: np.ndarray) -> np.ndarray:
    theta, span = theta.copy(), splits.weights(problem)
    theta[:, span] = np.maximum(theta[:, span], -5)
    return theta


def _grown(problem: Problem, fits: np.ndarray, fewer: Best, new: int, without: set[str], plain: Best | None) -> Best:
    """The best fit with one more component. ``plain`` is the best with as many but no dispersions."""
    each, owners, found = np.arange(len(fits)), list[np.ndarray](), list[Best]()
    theta = _weights_in_reach(problem, _with_dispersions(problem, fits, fewer.climb.theta, new, -2.0))

    def attempt(some: np.ndarray, starts: list[np.ndarray]) -> Best:
        owners.append(np.tile(some, len(starts)))
        found.append(climb(problem, fits[owners[-1]], np.concatenate(starts), without))
        nested = [fewer] if plain is None else [fewer, plain]
        return choose([*owners, *[each] * len(nested)], [*found, *nested], len(owners))

    starts = list(splits.tilted(problem, fits, theta, new, range(_TILTS)))
    if plain is not None:
        starts += [_with_dispersions(problem, fits, plain.climb.theta, new + 1, value) for value in (-4.0, -1.0)]
    best = attempt(each, starts)
    agreed = (found[0].climb.loglik.reshape(len(starts), -1) > best.climb.loglik - DISTINCT).mean(axis=0)
    few = (problem.whole.weight * (1 - problem.sketch.zero_share))[fits] < 15 * problem.layout.size
    # A component that gains little may do worse than one that merely fits a few rows well.
    weak = few | ~best.climb.regular | (best.climb.loglik < fewer.climb.loglik + 2 * problem.layout.size)
    first = best.climb.loglik
    if len(some := np.flatnonzero(weak | (agreed < 0.7))):
        more = range(_TILTS, _TILTS + _MORE_TILTS)
        own = problem, fits[some], theta[some], new
        best = attempt(some, [*splits.tilted(*own, more), *splits.halved(*own)])
    some = np.flatnonzero(weak | (agreed < 0.5) | (best.climb.loglik > first + DISTINCT))
    if len(small := some[problem.whole.rows[fits[some]] <= _MOST_ROWS]):
        best = attempt(small, list(splits.on_few_rows(problem, fits[small], theta[small], new, _SMALL_STARTS)))
    for low in range(0, _ROUNDS * _NUDGES, _NUDGES):
        if not len(some):
            break
        last, near = best.climb.loglik, _weights_in_reach(problem, best.climb.theta[some])
        starts = list(splits.nudged(problem, fits[some], near, new, range(low, low + _NUDGES)))
        best = attempt(some, [*starts, *splits.exchanged(problem, fits[some], near, new)])
        some = np.flatnonzero(best.climb.loglik > last + DISTINCT)
    return best


def _in_order(problem: Problem, fits: np.ndarray, best: Best) -> Best:
    """By the average of each component's log mean, lowest first. Those with no weight stay last."""
    count, theta, held = problem.family.components, best.climb.theta, best.vanished
    each, weights, centre = np.arange(len(fits))[:, None], splits.weights(problem), problem.whole.centre[fits]
    level = np.stack([(theta[:, splits.spans(problem, k)[0]] * centre).sum(axis=1) for k in range(count)], axis=1)
    for k in range(count):
        for span in splits.spans(problem, k)[1:]:
            level[theta[:, span.start] > _ONLY_ZEROS, k] = -np.inf
    spare = np.pad(held[:, weights], ((0, 0), (1, 0)))
    order = np.argsort(np.where(spare, np.inf, level), axis=1, kind="stable")
    if len(moved := np.flatnonzero((order != np.arange(count)).any(axis=1))):
        theta, places = theta.copy(), np.array([np.r_[tuple(splits.spans(problem, k))] for k in range(count)])
        theta[:, places] = theta[each[..., None], places[order]]
        odds = np.pad(theta[:, weights], ((0, 0), (1, 0)))[each, order]
        theta[:, weights] = odds[:, 1:] - odds[:, :1]
        again, _ = maximise(problem, fits[moved], theta[moved], held[moved])
        put(best.climb, moved, again._replace(evaluations=again.evaluations + best.climb.evaluations[moved]))
    return best


def search(problem: Problem, fits: np.ndarray) -> Best:
    family, solved = cast(Mixture, problem.family), dict[int, Best]()
    dispersions = {name for k in range(family.components) for name in family.names(k)[1:]}
    for absent in [dispersions, set()] if dispersions else [set()]:

        def without(count: int, absent: set[str] = absent) -> set[str]:
            spare = list(family.by_weight().items())[count - 1 :]
            return absent | {name for weight, names in spare for name in (weight, *names)}

        plain, best = dict(solved), climb(problem, fits, problem.start[fits], without(1))
        solved[0] = best = choose([np.arange(len(fits))] * 2, [best, plain[0]], 1) if plain else best
        for new in range(1, family.components):
            solved[new] = best = _grown(problem, fits, best, new, without(new + 1), plain.get(new))
    return _in_order(problem, fits, best)
