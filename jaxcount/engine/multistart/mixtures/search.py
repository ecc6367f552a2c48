"""The search of a finite mixture, which nearly always has several maxima. Components are added one at a time."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import numpy as np

from ....core.layout import Layout
from ....families.mixture import Mixture
from ....families.negbin import ALPHA
from ....families.poisson import Poisson
from ....runtime.records import put
from ...bound import maximize_within_bound
from ...coordinates import Coordinates
from ...problem import Problem
from ..candidates import DISTINCT, Best, choose, maximize_without
from . import splits, thin_components
from .order import lowest_first, relabelled, weights

# Random tilts of the slopes, each tried both ways round: for every fit, and for one whose starts disagree.
_TILTS, _MORE_TILTS = 2, 20
# Starts that rest on a few rows, and the most rows of a fit that gets them.
_SMALL_STARTS, _MOST_ROWS = 96, 5000
# Tilts about the best maximum so far, and the most rounds of them while it rises.
_NUDGES, _ROUNDS = 16, 3
# A component with this share of zeros may do better with nothing else.
_MANY_ZEROS = 0.5
# A log weight below this has no slope left to come back by.
_LEAST_WEIGHT = -5
# Starting log dispersions: after a split, and for the components of a Poisson mixture.
_AFTER_SPLIT, _FROM_POISSON = -2.0, (-4, -1)
# With fewer positive counts than this for each parameter, a component can rest on a few rows.
_EVENTS_EACH = 15
# If a smaller share of the first starts reach the best maximum: more tilts, and then every kind of start.
_MOST_AGREE, _HALF_AGREE = 0.7, 0.5


def _with_dispersions(problem: Problem, fits: np.ndarray, theta: np.ndarray, count: int, value: Any) -> np.ndarray:
    for component in range(count):
        for name in cast(Mixture, problem.family).names(component)[1:]:
            theta = problem.with_constant(fits, theta, name, value)
    return theta


def _weights_in_reach(problem: Problem, theta: np.ndarray) -> np.ndarray:
    theta, span = theta.copy(), weights(problem.layout)
    theta[:, span] = np.maximum(theta[:, span], _LEAST_WEIGHT)
    return theta


def _spare(problem: Problem, count: int) -> set[str]:
    """The predictors of all but the first ``count`` components."""
    spare = list(problem.family.by_weight().items())[count - 1 :]
    return {name for weight, names in spare for name in (weight, *names)}


class _Runs:
    """Every run of Newton's method with a new component, and each fit's best so far."""

    def __init__(self, problem: Problem, fits: np.ndarray, new: int, nested: list[Best]) -> None:
        self.problem, self.fits, self.new, self.nested = problem, fits, new, nested
        self.owners, self.found, self.best = list[np.ndarray](), list[Best](), nested[0]

    @property
    def loglik(self) -> np.ndarray:
        return self.best.result.loglik

    def near_best(self, some: np.ndarray) -> tuple[Problem, np.ndarray, np.ndarray, int]:
        """The first arguments of a maker of starts."""
        return self.problem, self.fits[some], _weights_in_reach(self.problem, self.best.result.theta[some]), self.new

    def add(self, owner: np.ndarray, starts: np.ndarray) -> None:
        if len(owner):
            self.owners.append(owner)
            self.found.append(
                maximize_without(self.problem, self.fits[owner], starts, _spare(self.problem, self.new + 1))
            )
            everyone = [np.arange(len(self.fits))] * len(self.nested)
            self.best = choose(self.owners + everyone, self.found + self.nested, len(self.owners))

    def add_rounds(self, some: np.ndarray, rounds: Iterable[np.ndarray]) -> None:
        """A round has a start for each of these fits, or NaN."""
        if len(some):
            starts = np.stack(list(rounds))
            real = ~np.isnan(starts).any(axis=2)
            self.add(some[np.nonzero(real)[1]], starts[real])


def _about_best(runs: _Runs, some: np.ndarray, levels: np.ndarray) -> None:
    """Try the neighbours of each best maximum, for as long as it rises."""
    for low in range(0, _ROUNDS * _NUDGES, _NUDGES):
        if not len(some):
            break
        last, near = runs.loglik, runs.near_best(some)
        nudged = splits.nudged(*near, range(low, low + _NUDGES))
        runs.add_rounds(some, chain(nudged, splits.exchanged(*near, levels[some])))
        owner, starts = thin_components.steep(*runs.near_best(some), seed=low)
        runs.add(some[owner], starts)
        some = np.flatnonzero(runs.loglik > last + DISTINCT)


def _grown(problem: Problem, fits: np.ndarray, levels: np.ndarray, new: int, nested: list[Best]) -> Best:
    """The best fit with one more component than ``nested[0]``. Any other has as many, but no dispersions."""
    runs, (fewer, *plain) = _Runs(problem, fits, new, nested), nested
    theta = _weights_in_reach(problem, _with_dispersions(problem, fits, fewer.result.theta, new, _AFTER_SPLIT))

    def near_fewer(some: np.ndarray) -> tuple[Problem, np.ndarray, np.ndarray, int]:
        return problem, fits[some], theta[some], new

    starts = list(splits.tilted(problem, fits, theta, new, range(_TILTS)))
    starts += [
        _with_dispersions(problem, fits, own.result.theta, new + 1, value) for own in plain for value in _FROM_POISSON
    ]
    runs.add(np.tile(np.arange(len(fits)), len(starts)), np.concatenate(starts))
    first, held = runs.loglik, thin_components.holdings(problem, fits, runs.best.result.theta, new)
    agreed = (runs.found[0].result.loglik.reshape(len(starts), -1) > first - DISTINCT).mean(axis=0)
    few = (problem.whole.weight * (1 - problem.sketch.zero_share))[fits] < _EVENTS_EACH * problem.layout.size
    # A component that gains little may do worse than one that merely fits a few rows well.
    weak = first < fewer.result.loglik + 2 * problem.layout.size
    weak |= few | held.thin.any(axis=1) | ~runs.best.result.regular

    some = np.flatnonzero(weak | (held.zero_share > _MANY_ZEROS).any(axis=1))
    runs.add_rounds(some, splits.of_zeros(*near_fewer(some)))
    some = np.flatnonzero(weak | (agreed < _MOST_AGREE) | (runs.loglik > first + DISTINCT))
    more = splits.tilted(*near_fewer(some), range(_TILTS, _TILTS + _MORE_TILTS))
    runs.add_rounds(some, chain(more, splits.halved(*near_fewer(some), levels[some])))
    some = np.flatnonzero(np.isfinite(runs.best.runner_up))
    runs.add_rounds(some, splits.exchanged(*runs.near_best(some), levels[some]))
    some = np.flatnonzero(weak | (agreed < _HALF_AGREE) | (runs.loglik > first + DISTINCT))
    small = some[problem.whole.rows[fits[some]] <= _MOST_ROWS]
    runs.add_rounds(small, splits.on_few_rows(*near_fewer(small), _SMALL_STARTS))
    _about_best(runs, some, levels)
    return runs.best


def _in_order(problem: Problem, fits: np.ndarray, best: Best) -> Best:
    layout, held = problem.layout, best.vanished
    centres = {name: problem.stats[name].centre[fits] for name in layout.designs}
    order = lowest_first(layout, best.result.theta, centres, held)
    if len(moved := np.flatnonzero((order != np.arange(layout.family.components)).any(axis=1))):
        theta = relabelled(layout, best.result.theta, order)
        again, _ = maximize_within_bound(problem, fits[moved], theta[moved], held[moved])
        put(best.result, moved, again._replace(evaluations=again.evaluations + best.result.evaluations[moved]))
    return best


def _as_poisson(problem: Problem, fits: np.ndarray, levels: np.ndarray) -> list[Best]:
    """What ``poisson_mixture`` finds, by the very same steps, so that no other mixture can end below it."""
    family, batch = Mixture(Poisson(), problem.family.components), problem.batch
    layout = Layout.of(family, dict.fromkeys(family.mean_parts, problem.layout.widths[0]))
    simpler = problem.on_rows(problem.fits, replace(batch, layout=layout), "none")
    shared, solved = problem.layout.places(layout.spans), list[Best]()
    for best in _by_size(simpler, fits, levels):
        theta = _with_dispersions(problem, fits, problem.start[fits], family.components, ALPHA.vanishes_at)
        held = np.ones(theta.shape, bool)
        theta[:, shared], held[:, shared] = best.result.theta, best.vanished
        found, at_bound = maximize_within_bound(problem, fits, theta, held)
        found.evaluations[:] += best.result.evaluations
        solved.append(best._replace(result=found, vanished=held, at_bound=at_bound))
    return solved


def _by_size(problem: Problem, fits: np.ndarray, levels: np.ndarray) -> list[Best]:
    """The best fits with one component, with two, and so on."""
    plain = _as_poisson(problem, fits, levels) if len(cast(Mixture, problem.family).names(0)) > 1 else []
    solved = [maximize_without(problem, fits, problem.start[fits], _spare(problem, 1))]
    if plain:
        solved = [choose([np.arange(len(fits))] * 2, [solved[0], plain[0]], 1)]
    for new in range(1, problem.family.components):
        solved.append(_grown(problem, fits, levels, new, [solved[-1], *plain[new : new + 1]]))
    return solved


def search(problem: Problem, fits: np.ndarray, coordinates: Coordinates) -> Best:
    return _in_order(problem, fits, _by_size(problem, fits, splits.factor_levels(problem, fits, coordinates))[-1])
