"""The search of a finite mixture, which nearly always has several maxima. Components are added one at a time."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from ..families.mixture import Mixture
from .bound import maximise
from .candidates import DISTINCT, Best, choose, climb
from .directions import mixes, standardised
from .estimates import put, take
from .problem import Problem

# The new component's log odds against the one that it leaves, and its distance in log mean.
_SPLITS = ((0.0, 1.0), (-2.0, 1.2), (-2.0, -2.0), (-4.0, 2.0))
# Random tilts of the slopes, each tried both ways round: for every fit, and for one whose starts disagree.
_TILTS, _MORE_TILTS = 2, 24


def _spans(problem: Problem, component: int) -> list[slice]:
    return [problem.layout.spans[name] for name in cast(Mixture, problem.family).names(component)]


def _weights(problem: Problem) -> slice:
    return slice(problem.layout.spans["weight2"].start, problem.layout.size)


def _splits(problem: Problem, fits: np.ndarray, theta: np.ndarray, new: int, tilts: range) -> Iterator[np.ndarray]:
    """Starts in which a component gives some of its weight to a new one, with another level or other slopes."""
    ones, first = problem.ones("count")[fits], _weights(problem).start
    slopes = standardised(take(problem.surveys["count"], fits), mixes(tilts.stop, ones.shape[1])[tilts.start :])
    moves = [(odds, shift * ones) for odds, shift in _SPLITS if not tilts.start]
    for number, slope in enumerate(slopes):
        odds, shift = _SPLITS[number // 2 % len(_SPLITS)]
        moves.append((odds, (0.5, 1.0, 2.0)[number // 2 % 3] * slope + shift * (number // 8 % 3) / 2 * ones))
    for number, (odds, move) in enumerate(moves):
        for old in range(new) if number < len(_SPLITS) else [number % new]:
            start, share = theta.copy(), 1 / (1 + np.exp(-odds))
            for source, target in zip(_spans(problem, old), _spans(problem, new), strict=True):
                start[:, target] = theta[:, source]
            start[:, _spans(problem, old)[0]] -= share * move
            start[:, _spans(problem, new)[0]] += (1 - share) * move
            start[:, first + new - 1] = odds + (theta[:, first + old - 1] if old else 0)
            yield start


def _with_dispersions(problem: Problem, fits: np.ndarray, theta: np.ndarray, count: int, value: float) -> np.ndarray:
    for component in range(count):
        for name in cast(Mixture, problem.family).names(component)[1:]:
            theta = problem.with_constant(fits, theta, name, value)
    return theta


def _grown(problem: Problem, fits: np.ndarray, fewer: Best, new: int, without: set[str], plain: Best | None) -> Best:
    """The best fit with one more component. ``plain`` is the best with as many but no dispersions."""
    each, owners, found = np.arange(len(fits)), list[np.ndarray](), list[Best]()
    theta = _with_dispersions(problem, fits, fewer.climb.theta.copy(), new, -2.0)
    theta[:, _weights(problem)] = np.maximum(theta[:, _weights(problem)], -5)

    def attempt(some: np.ndarray, starts: list[np.ndarray]) -> Best:
        owners.append(np.tile(some, len(starts)))
        found.append(climb(problem, fits[owners[-1]], np.concatenate(starts), without))
        nested = [fewer] if plain is None else [fewer, plain]
        return choose([*owners, *[each] * len(nested)], [*found, *nested], len(owners))

    starts = list(_splits(problem, fits, theta, new, range(_TILTS)))
    if plain is not None:
        starts += [_with_dispersions(problem, fits, plain.climb.theta, new + 1, value) for value in (-4.0, -1.0)]
    best = attempt(each, starts)
    reached = found[0].climb.loglik.reshape(len(starts), -1) > best.climb.loglik - DISTINCT
    ran_off = ~best.climb.regular & ~best.vanished[:, _weights(problem).start + new - 1]
    few = (problem.whole.weight * (1 - problem.sketch.zero_share))[fits] < 15 * problem.layout.size
    if len(some := np.flatnonzero((reached.mean(axis=0) < 0.7) | ran_off | few)):
        best = attempt(some, list(_splits(problem, fits[some], theta[some], new, range(_TILTS, _TILTS + _MORE_TILTS))))
    return best


def _in_order(problem: Problem, fits: np.ndarray, best: Best) -> Best:
    """By the average of each component's log mean, lowest first. Those with no weight stay last."""
    count, theta, held = problem.family.components, best.climb.theta, best.vanished
    each, weights, centre = np.arange(len(fits))[:, None], _weights(problem), problem.whole.centre[fits]
    level = np.stack([(theta[:, _spans(problem, k)[0]] * centre).sum(axis=1) for k in range(count)], axis=1)
    spare = np.pad(held[:, weights], ((0, 0), (1, 0)))
    order = np.argsort(np.where(spare, np.inf, level), axis=1, kind="stable")
    if len(moved := np.flatnonzero((order != np.arange(count)).any(axis=1))):
        theta, places = theta.copy(), np.array([np.r_[tuple(_spans(problem, k))] for k in range(count)])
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
