"""A chunk of mixed fits, as a ``Problem``: its search, statuses, profiles and limits are those of any other."""

import operator
import threading
from dataclasses import replace
from functools import partial
from typing import cast

import jax
import numpy as np

from ...core.fit import OneFit, Request, first_request
from ...core.newton import NewtonResult, Scales
from ...core.quadrature import MOST_DIMENSIONS
from ...core.random_effects import semidefinite_root
from ...core.screening import unlike_means
from ...core.status import FailureReason, FirstStatus
from ...families.rowwise import SMALL_PIECE
from ...runtime.batch import Batch, pieces
from ...runtime.chunk import Chunk
from ...runtime.plan import Plan
from ...runtime.records import put, take
from ...runtime.workers import side_by_side
from ..levels import Levels
from ..options import Options
from ..problem import Problem, Solving, diagonal
from ..rows import Rows, grouped
from .laplace import Influence
from .maximize import Integrated, compiling, maximize
from .nested import MOST_CELLS, nested_cells
from .reporting import reported_coordinates
from .setup import RandomSetup, set_up

# Past this posterior precision, Louis's information has too few digits left, and Laplace's approximation is exact.
_SHARPEST = 1e8
# A dimension whose loadings have a root mean square below this is at 0.
_NO_LOADING = 1e-4
# Newton's method stops where an SD passes this, or half of it under nested quadrature, which costs far more.
_LARGEST_SD = 16.0
# The sampling variance of a dispersion or zero predictor past which there may be another maximum.
_UNSURE_DESIGN, _UNSURE_CONSTANT = 0.25, 0.5
# In log-likelihood: with a smaller gain than this, a search without the random effects might do better.
CLEAR_GAIN = 5.0
# Past this overlap, uncorrelated effects can stand in for each other, which gives several maxima.
OVERLAPPING = 1.3


class MixedProblem(Problem):
    """``fixed`` is the problem without the random effects, and ``chunk`` is its."""

    def __init__(
        self,
        batch: Batch,
        plan: Plan,
        cancelled: threading.Event,
        options: Options,
        levels: Levels | None,
        solving: Solving = "well conditioned",
    ) -> None:
        chunk, self.grouped = Chunk(batch.without_random(), plan, cancelled), grouped(batch)
        exact = len(batch.layout.factors) == 1 and len(batch.layout.dimensions) <= MOST_DIMENSIONS
        points = options.quadrature or int(not (exact or options.nested))
        work = [*compiling(chunk, self.grouped, points), partial(Problem, chunk, options, levels, solving)]
        self.fixed = fixed = cast(Problem, side_by_side(operator.call, work)[-1])
        self.chunk, self.batch, self.options, self.levels = fixed.chunk, batch, options, levels
        self.layout, self.family, self.fits = batch.layout, fixed.family, fixed.fits
        self.sketch, self.whole, self.stats, self.positives = fixed.sketch, fixed.whole, fixed.stats, fixed.positives
        self.intercepts, random = fixed.intercepts, self._set_up()
        self.start, self.indicator = self._beside_effects(random), self.widened(fixed.indicator)
        pivots = self.widened(fixed.scales.pivots) + diagonal(semidefinite_root(random.metric)) ** 2
        self.scales = Scales(self.widened(fixed.scales.metric) + random.metric, pivots, fixed.scales.weight)
        few = np.round(self.whole.weight) < (pivots > 0).sum(axis=1)
        failure = np.select(
            [fixed.setup.failure > 0, few], [fixed.setup.failure, FailureReason.FEW_ROWS], random.failure
        )
        self.setup = fixed.setup._replace(
            start=self.start, scales=self.scales, indicator=self.indicator, failure=failure
        )
        self.largest_sd = _LARGEST_SD / (1 + options.nested)
        self.sharpness, self.overlap = random.sharpness, random.overlap
        self.points = np.where((random.sharpness < _SHARPEST) | bool(options.quadrature), points, 1)
        self.first = self._first_fit(solving)

    def widened(self, values: np.ndarray) -> np.ndarray:
        """From the coefficients of ``fixed`` to these, with zeros between, on every axis but the first."""
        found = np.zeros((len(values), *[self.layout.size] * (values.ndim - 1)), values.dtype)
        found[:, *np.ix_(*[~self.layout.is_random] * (values.ndim - 1))] = values
        return found

    def padded(self, result: NewtonResult) -> NewtonResult:
        """A result of ``fixed``, as one with every SD at 0."""
        return jax.tree.map(lambda values: self.widened(values) if values.ndim > 1 else values.copy(), result)

    def _set_up(self) -> RandomSetup:
        fixed, count, size = self.fixed, len(self.fits), self.layout.size
        sound = fixed.first.result.finished & fixed.first.result.regular & ~fixed.first.screening.near_bound
        theta = self.widened(np.where(sound[:, None], fixed.first.result.theta, fixed.start))
        found = RandomSetup(
            np.zeros((count, size, size)),
            theta,
            np.ones(theta.shape),
            np.zeros(count),
            np.zeros(count),
            np.zeros(count, int),
        )
        hopeful = np.flatnonzero(fixed.setup.failure == FailureReason.NOT)
        for piece in pieces(self.grouped.batch.size[hopeful], SMALL_PIECE) if len(hopeful) else ():
            fits = hopeful[piece]
            put(found, fits, set_up(Rows(self.grouped.take(fits)), theta[fits], np.round(self.whole.weight[fits])))
        return found

    def _beside_effects(self, random: RandomSetup) -> np.ndarray:
        """The start, less what the fit without the effects had taken up of them."""
        start, variance = random.start, random.variance[:, None]
        if self.family.link == "log":
            start[:, self.layout.spans["count"]] -= variance / 2 * self.fixed.ones("count")
        for block in self.layout.blocks:
            if block.predictor.beside_effects and block.name not in self.layout.designs:
                start[:, block.span] = block.predictor.beside_effects(start[:, block.span], variance)
        return start

    def _first_fit(self, solving: Solving) -> OneFit:
        count, size, q = len(self.fits), self.layout.size, len(self.layout.dimensions)
        blank = Influence(np.zeros((count, q, q, size, size)), np.zeros((count, q)), np.zeros((count, size)))
        self._first = Integrated(self.padded(self.fixed.first.result), blank, np.zeros(count, int), np.zeros(count))
        hopeful = self.setup.failure == FailureReason.NOT
        wanted = hopeful & (solving != "none") & (~self.setup.collinear | (solving == "all"))
        if len(fits := np.flatnonzero(wanted)):
            request = first_request(np, size, len(fits))._replace(
                theta=self.start[fits], scales=take(self.scales, fits)
            )
            put(self._first, fits, self._integrated(fits, request))
        result = self._first.result
        gain, doubted = result.loglik - self.fixed.first.result.loglik, self.fixed.first.status != FirstStatus.CONVERGED
        unsure = ~(result.finished & result.regular) | self.family.uncharted | ~(gain > CLEAR_GAIN * doubted)
        unsure |= (self.overlap > OVERLAPPING).any(axis=1)
        unsure |= unlike_means(self.setup) & bool(self.layout.dispersions)
        for name in self.layout.spans.keys() & {"zero", *self.layout.dispersions}:
            span = self.layout.spans[name]
            variance = (result.covariance * self.scales.metric)[:, span, span].sum(axis=(1, 2))
            unsure |= variance > (_UNSURE_DESIGN if name in self.layout.designs else _UNSURE_CONSTANT)
        flagged = (
            unsure | self.spent(self.fits, result.theta).any(axis=1) | bool(self.family.bound) | self.setup.collinear
        )
        status = np.select(
            [~hopeful, flagged], [FirstStatus.DEGENERATE, FirstStatus.NEEDS_SEARCH], FirstStatus.CONVERGED
        )
        return OneFit(self.setup, result, self.fixed.first.screening._replace(needs_multistart=unsure), status)

    def _integrated(self, fits: np.ndarray, request: Request, checked: bool = True) -> Integrated:
        checked &= self.options.quadrature is None
        return maximize(self.chunk, self.grouped, fits, request, self.points[fits], checked, self._runaway)

    def _maximized(self, fits: np.ndarray, request: Request) -> NewtonResult:
        return self._integrated(fits, request, checked=False).result

    def at_maximum(self, fits: np.ndarray, theta: np.ndarray) -> Integrated:
        """The influence of the levels there, and the nodes that it takes."""
        found = take(self._first, fits)
        if len(moved := np.flatnonzero((theta != found.result.theta).any(axis=1))):
            scales = take(self.scales, fits[moved])
            request = first_request(np, self.layout.size, len(moved))._replace(theta=theta[moved])
            request = request._replace(scales=scales._replace(pivots=0 * scales.pivots))
            put(found, moved, self._integrated(fits[moved], request))
        return found

    def loadings(self, fits: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """For each random coefficient, the root mean square of its dimension's loadings."""
        found = np.zeros(theta.shape)
        for block in self.layout.random_blocks:
            own, column = theta[:, block.span], np.transpose(block.term.entries)[1]
            squares = own * np.einsum("fij,fj->fi", self.scales.metric[fits, block.span, block.span], own)
            found[:, block.span] = np.sqrt(np.abs(squares @ (column[:, None] == column)))
        return found

    def spread(self, fits: np.ndarray, theta: np.ndarray) -> dict[str, np.ndarray]:
        """By part: the SD of its effects, but for those that are large only to offset each other."""
        squares = (self.loadings(fits, theta) / self.overlap[fits])[:, self.layout.diagonals] ** 2
        parts = np.array([dimension.part for dimension in self.layout.dimensions])
        return {str(part): np.sqrt(squares[:, parts == part].sum(axis=1)) for part in np.unique(parts)}

    def _runaway(self, fits: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return np.max(list(self.spread(fits, theta).values()), axis=0) > self.largest_sd

    def spent(self, fits: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """The coefficients of the dimensions that are at 0."""
        return self.layout.is_random & (self.loadings(fits, theta) < _NO_LOADING)

    def nested_again(self, fits: np.ndarray) -> tuple[np.ndarray, MixedProblem | None]:
        """Those of these fits that quadrature can take over from Laplace's approximation, and the problem of that."""
        if not (self.options.quadrature or self.options.nested) and len(fits):
            fits = fits[(nested_cells(self.grouped.take(fits)) <= MOST_CELLS) & (self.sharpness[fits] < _SHARPEST)]
            if len(fits):
                options, levels = replace(self.options, nested=True), self.levels and take(self.levels, fits)
                return fits, MixedProblem(self.batch.take(fits), self.chunk.plan, self.chunk.cancelled, options, levels)
        return fits, None

    def on_rows(self, fits: np.ndarray, batch: Batch, solving: Solving) -> Problem:
        levels = None if self.levels is None else take(self.levels, fits)
        return MixedProblem(batch, self.chunk.plan, self.chunk.cancelled, self.options, levels, solving)

    def profiled(self, theta: np.ndarray) -> np.ndarray:
        return reported_coordinates(self.layout, theta)[0]
