"""Newton's method on the integrated likelihood, with as fine an integral as each run needs."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from ...core.fit import Request, first_request
from ...core.layout import Layout
from ...core.newton import NewtonResult, Tolerance
from ...core.objective import Point, ProfilePenalty
from ...families.rowwise import SMALL_PIECE
from ...runtime.batch import pieces
from ...runtime.chunk import Chunk
from ...runtime.records import put, take
from ...xla.tiers import may_translate
from .. import stepwise
from ..rows import Grouped
from .laplace import EXACT_MODE, LOOSE_MODE, Influence, Laplace
from .nested import Nested, outer_term
from .quadrature import Quadrature
from .reporting import reported_coordinates

# Two rules in a row must agree on the log-likelihood within this. The finer one is reported.
_AGREEMENT = 1e-3
# The same for a point of a profile, and the most rules that it takes. It can lie far out, where they cost the most.
_PROFILE_AGREEMENT, _PROFILE_RUNGS = 1e-2, 4
# In standard errors: the most that Laplace's approximation may move an estimate. A 95% interval then covers 93.7%.
_MOST_SHIFT = 1 / 3
# The first rule only brings a run close, and a finer one finishes it.
_ROUGH, _FINE = Tolerance(1e-2, 1e-2), Tolerance(3e-4, 1e-4)
_ROUGH_EVALUATIONS, _FINE_EVALUATIONS, _MOST_EVALUATIONS = 20, 30, 100
# For a rule after two that disagreed by this much.
_FAR_APART, _FEW_EVALUATIONS = 0.02, 6
# The start is close, and a long step would lose every level's effects.
_FIRST_RADIUS = 0.4
# How far a value may disagree with its derivatives, for each group.
_GROUP_SLACK = 1e-2
# The rows that are laid out in slabs at a time, for one factor and for two.
_SLAB_ROWS, _NESTED_ROWS = 1 << 18, 1 << 12
# Of the central difference that gives a profile penalty's curvature.
_NUDGE = 1e-6

_met: set[Hashable] = set()
# Of some fits and their coefficients: whether an SD is on its way to infinity.
type Runaway = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Integrated(NamedTuple):
    result: NewtonResult
    influence: Influence
    # Along each dimension, and 1 for Laplace's approximation.
    nodes: np.ndarray
    # Between the last two rules of quadrature, in log-likelihood.
    disagreement: np.ndarray

    def doubtful(self, covariance: np.ndarray) -> np.ndarray:
        """Whether the integral's error matters. An error in the gradient moves a maximum by the covariance times it."""
        shift = np.einsum("fij,fj->fi", covariance, self.influence.error)
        return ~(shift**2 <= _MOST_SHIFT**2 * covariance.diagonal(0, 1, 2)).all(axis=1) | (
            self.disagreement > _AGREEMENT
        )


def _penalised(layout: Layout, point: Point, theta: np.ndarray, penalty: ProfilePenalty) -> Point:
    """The penalty is on SDs and correlations, where the coefficients are a Cholesky factor."""
    if not penalty.direction.any():
        return point

    def slope(theta: np.ndarray) -> np.ndarray:
        return np.einsum("fi,fij->fj", penalty.direction, reported_coordinates(layout, theta)[1])

    strain, pull = (
        (penalty.direction * reported_coordinates(layout, theta)[0]).sum(axis=1) - penalty.anchor,
        slope(theta),
    )
    information = point.information + pull[:, None] * pull[..., None]
    for j in (j for block in layout.random_blocks if block.width > 1 for j in range(layout.size)[block.span]):
        nudge = _NUDGE * (np.abs(theta[:, j, None]) + _NUDGE)
        up, down = (slope(theta + side * nudge * (np.arange(layout.size) == j)) for side in (1, -1))
        information[:, j] += strain[:, None] * (up - down) / (2 * nudge)
    return Point(point.value - strain**2 / 2, point.gradient - strain[:, None] * pull, information)


class _Runs:
    def __init__(self, chunk: Chunk, grouped: Grouped, fits: np.ndarray, request: Request, runaway: Runaway) -> None:
        self.runaway = lambda runs, theta: runaway(fits[runs], theta)
        self.chunk, self.grouped, self.fits, self.request = chunk, grouped.take(fits), fits, request
        self.layout, self.all = grouped.batch.layout, np.arange(len(fits))

    def _newton(
        self,
        integral: Laplace | Quadrature | Nested,
        runs: np.ndarray,
        theta: np.ndarray,
        tolerance: Tolerance,
        most: Any,
    ) -> NewtonResult:
        request = take(self.request, runs)

        def evaluate(going: np.ndarray, trial: np.ndarray) -> Point:
            return _penalised(
                self.layout, integral.evaluate(runs[going], trial), trial, take(request.profile_penalty, going)
            )

        return stepwise.maximize(
            self.chunk,
            self.fits[runs],
            request._replace(theta=theta, limit=np.minimum(request.limit, most)),
            evaluate,
            tolerance._replace(slack=_GROUP_SLACK * sum(self.grouped.levels.values())[runs]),  # type: ignore[index]
            _FIRST_RADIUS,
            lambda going, theta: ~self.runaway(runs[going], theta),
        )

    def with_points(self, points: int, checked: bool) -> Integrated:
        chunk = self.chunk
        moving = self.request.scales.pivots.any(axis=1).all()
        integral: Laplace | Quadrature
        if points == 1:
            integral = Laplace(self.grouped, LOOSE_MODE if moving else EXACT_MODE, checked)
        else:
            integral = Quadrature(self.grouped, points, chunk.plan, chunk.cancelled)
        result = self._newton(integral, self.all, self.request.theta, _FINE, _MOST_EVALUATIONS)
        return Integrated(result, integral.influence(), np.full(len(self.all), points), np.zeros(len(self.all)))

    def exactly(self, outer: int) -> Integrated:
        plan, cancelled, nested = self.chunk.plan, self.chunk.cancelled, len(self.layout.factors) > 1
        integral = (
            Nested(self.grouped, outer, plan, cancelled) if nested else Quadrature(self.grouped, None, plan, cancelled)
        )
        result = self._newton(integral, self.all, self.request.theta, _ROUGH, _ROUGH_EVALUATIONS)
        profiling = self.request.profile_penalty.direction.any()
        runs, error = self.all, np.where(result.finished, 0, np.inf)
        while len(runs):
            more = integral.refine(runs) and not (profiling and integral.rung[runs[0]] >= _PROFILE_RUNGS)
            # While the rules are far apart, Newton's method would only chase their errors.
            chasing = (error[runs] > _FAR_APART) & more
            finer = self._newton(
                integral, runs, result.theta[runs], _FINE, np.where(chasing, _FEW_EVALUATIONS, _FINE_EVALUATIONS)
            )
            error[runs] = np.abs(finer.loglik - result.loglik[runs])
            finer.evaluations[:] += result.evaluations[runs]
            put(result, runs, finer)
            again = (error[runs] > (_PROFILE_AGREEMENT if profiling else _AGREEMENT)) | (chasing & ~finer.finished)
            runs = runs[again & more & ~self.runaway(runs, finer.theta)]
        return Integrated(result, integral.influence(), integral.nodes, error)


def maximize(
    chunk: Chunk,
    grouped: Grouped,
    fits: np.ndarray,
    request: Request,
    points: np.ndarray,
    checked: bool,
    runaway: Runaway,
) -> Integrated:
    """``chunk`` has the rows without their random effects. Each run has its ``points``, or 0 for enough."""
    found, places, outer = [], [], np.zeros(len(fits), int)
    rows, most = grouped.batch.size[fits], np.where(points == 1, SMALL_PIECE, _SLAB_ROWS)
    if len(grouped.levels) > 1 and not points.all():
        outer, most = outer_term(grouped.batch.layout, grouped.levels)[fits], np.minimum(most, _NESTED_ROWS)
    for kind, term in sorted({*zip(points.tolist(), outer.tolist(), strict=True)}):
        alike = np.flatnonzero((points == kind) & (outer == term))
        for piece in pieces(rows[alike], most[alike[0]]):
            runs = _Runs(chunk, grouped, fits[alike[piece]], take(request, alike[piece]), runaway)
            found.append(runs.with_points(kind, checked) if kind else runs.exactly(term))
            places.append(alike[piece])
    return take(jax.tree.map(lambda *parts: np.concatenate(parts), *found), np.argsort(np.concatenate(places)))


def compiling(chunk: Chunk, grouped: Grouped, points: int) -> list[Callable[[], Any]]:
    """For a new model: one throwaway evaluation, so that its programs can compile beside the fit without effects."""
    layout, fits = grouped.batch.layout, np.flatnonzero(grouped.batch.size)[:1]
    if (key := (layout, frozenset(grouped.batch.columns), points)) in _met or not len(fits) or may_translate():
        return []
    _met.add(key)
    request = first_request(np, layout.size, 1)._replace(theta=0.1 * layout.is_random[None], limit=np.ones(1, int))
    return [lambda: maximize(chunk, grouped, fits, request, np.array([points]), False, lambda fits, _: fits >= 0)]
