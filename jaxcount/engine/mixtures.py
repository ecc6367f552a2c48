"""The search of a finite mixture, which nearly always has several maxima. Components are added one at a time."""

from dataclasses import replace
from typing import cast

import numpy as np

from ..families.mixture import Mixture
from ..families.negbin import ALPHA
from ..families.poisson import Poisson
from . import corners, splits
from .basis import Frame
from .batch import Layout
from .bound import maximise
from .candidates import DISTINCT, Best, choose, climb
from .chunk import Chunk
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


def _spare(problem: Problem, count: int) -> set[str]:
    """The predictors of all but the first ``count`` components."""
    return {name for weight, names in list(problem.family.by_weight().items())[count - 1 :] for name in (weight, *names)}


def _grown(problem: Problem, fits: np.ndarray, levels: np.ndarray, fewer: Best, new: int, plain: Best | None) -> Best:
    """The best fit with one more component. ``plain`` is the best with as many but no dispersions."""
    each, owners, found = np.arange(len(fits)), list[np.ndarray](), list[Best]()
    theta = _weights_in_reach(problem, _with_dispersions(problem, fits, fewer.climb.theta, new, -2.0))

    def climbed(owner: np.ndarray, starts: np.ndarray) -> Best:
        owners.append(owner)
        found.append(climb(problem, fits[owner], starts, _spare(problem, new + 1)))
        nested = [fewer] if plain is None else [fewer, plain]
        return choose([*owners, *[each] * len(nested)], [*found, *nested], len(owners))

    def attempt(some: np.ndarray, starts: list[np.ndarray]) -> Best:
        """Each array has a start for every fit, or NaN."""
        real = ~np.isnan(stacked := np.concatenate(starts)).any(axis=1)
        return climbed(np.tile(some, len(starts))[real], stacked[real])

    starts = list(splits.tilted(problem, fits, theta, new, range(_TILTS)))
    if plain is not None:
        starts += [_with_dispersions(problem, fits, plain.climb.theta, new + 1, value) for value in (-4.0, -1.0)]
    best = climbed(np.tile(each, len(starts)), np.concatenate(starts))
    agreed = (found[0].climb.loglik.reshape(len(starts), -1) > best.climb.loglik - DISTINCT).mean(axis=0)
    few = (problem.whole.weight * (1 - problem.sketch.zero_share))[fits] < 15 * problem.layout.size
    # A component that gains little may do worse than one that merely fits a few rows well.
    weak = few | ~best.climb.regular | (best.climb.loglik < fewer.climb.loglik + 2 * problem.layout.size)
    weak |= corners.thin(problem, fits, best.climb.theta, new + 1).any(axis=1)
    first = best.climb.loglik
    if len(some := np.flatnonzero(weak | (agreed < 0.7))):
        more = range(_TILTS, _TILTS + _MORE_TILTS)
        own = problem, fits[some], theta[some], new
        best = attempt(some, [*splits.tilted(*own, more), *splits.halved(*own, levels[some])])
    some = np.flatnonzero(weak | (agreed < 0.5) | (best.climb.loglik > first + DISTINCT))
    if len(small := some[problem.whole.rows[fits[some]] <= _MOST_ROWS]):
        best = attempt(small, list(splits.on_few_rows(problem, fits[small], theta[small], new, _SMALL_STARTS)))
    for low in range(0, _ROUNDS * _NUDGES, _NUDGES):
        if not len(some):
            break
        last, own = best.climb.loglik, (problem, fits[some], _weights_in_reach(problem, best.climb.theta[some]), new)
        best = attempt(some, [*splits.nudged(*own, range(low, low + _NUDGES)), *splits.exchanged(*own, levels[some])])
        near = _weights_in_reach(problem, best.climb.theta)
        places, components = np.nonzero(corners.thin(problem, fits[some], near[some], new + 1))
        if starts := [corners.steep(problem, fits[f], near[f], k, low) for f, k in zip(some[places], components, strict=True)]:
            best = climbed(np.repeat(some[places], list(map(len, starts))), np.concatenate(starts))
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


def _as_poisson(problem: Problem, fits: np.ndarray, levels: np.ndarray) -> list[Best]:
    """What ``poisson_mixture`` finds, by the very same steps, so that no other mixture can end below it."""
    family, batch = Mixture(Poisson(), problem.family.components), problem.chunk.batch
    layout = Layout.of(family, dict.fromkeys(family.mean_parts, problem.layout.widths[0]))
    simpler = Problem(Chunk(replace(batch, layout=layout), problem.chunk.plan, problem.chunk.cancelled), problem.options, None)
    shared, solved = np.r_[tuple(problem.layout.spans[name] for name in layout.spans)], list[Best]()
    for best in _by_size(simpler, fits, levels):
        theta = _with_dispersions(problem, fits, problem.start[fits], family.components, ALPHA.vanishes_at)
        held = np.ones(theta.shape, bool)
        theta[:, shared], held[:, shared] = best.climb.theta, best.vanished
        found, at_bound = maximise(problem, fits, theta, held)
        found.evaluations[:] += best.climb.evaluations
        solved.append(best._replace(climb=found, vanished=held, at_bound=at_bound))
    return solved


def _by_size(problem: Problem, fits: np.ndarray, levels: np.ndarray) -> list[Best]:
    """The best fits with one component, with two, and so on."""
    plain = _as_poisson(problem, fits, levels) if len(cast(Mixture, problem.family).names(0)) > 1 else []
    solved = [climb(problem, fits, problem.start[fits], _spare(problem, 1))]
    if plain:
        solved = [choose([np.arange(len(fits))] * 2, [solved[0], plain[0]], 1)]
    for new in range(1, problem.family.components):
        solved.append(_grown(problem, fits, levels, solved[-1], new, plain[new] if plain else None))
    return solved


def search(problem: Problem, fits: np.ndarray, frame: Frame) -> Best:
    return _in_order(problem, fits, _by_size(problem, fits, splits.factor_levels(problem, fits, frame))[-1])
