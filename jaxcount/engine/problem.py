"""A chunk of fits after their first Newton run, and the means to run it again from other starts."""

from typing import Any, Literal

import numpy as np

from ..core.fit import MOST_EVALUATIONS, OneFit, Request, first_request, fit_one
from ..core.layout import offset_name
from ..core.lbfgs import lbfgs
from ..core.newton import NewtonResult
from ..core.objective import ProfilePenalty
from ..core.setup import HUGE_OFFSET
from ..runtime.batch import Batch, UncheckedError
from ..runtime.chunk import Chunk
from ..runtime.records import put, take
from .levels import Levels
from .options import Options

# A design's mean square beyond this, or NaN, shows values that the input checks would have refused.
_HUGE_SQUARE = 1e150
# Which fits get a first Newton run. The others are only set up.
Solving = Literal["well conditioned", "all", "none"]


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("fii->fi", matrices)


def _largest_offset(batch: Batch) -> np.ndarray:
    """What to take off each fit's offsets so that their exponentials stay in range. It is nearly always 0."""
    offset = batch.columns["offset"].trimmed(batch.size).values if "offset" in batch.columns else np.zeros(1)
    if max(offset.max(), -offset.min()) <= HUGE_OFFSET:
        return np.zeros(len(batch))
    largest = batch.highest(batch.stacked("offset"))
    return np.where((np.abs(largest) > HUGE_OFFSET) & np.isfinite(largest), largest, 0)


class Problem:
    """Every array has a first axis of fits. ``core.setup`` says what they hold."""

    def __init__(
        self, chunk: Chunk, options: Options, levels: Levels | None, solving: Solving = "well conditioned"
    ) -> None:
        self.chunk, self.batch, self.options, self.levels = chunk, chunk.batch, options, levels
        self.layout, self.family = chunk.layout, chunk.layout.family
        self.fits = np.arange(len(chunk.batch))
        # Those that are absorbed.
        self.intercepts = np.zeros(len(self.fits))
        self._facts = {
            "shift": _largest_offset(chunk.batch),
            "estimates_scale": np.full(len(self.fits), options.scale is not None),
        }
        if levels is not None:
            self._facts |= {"level_weights": levels.weights, "too_many_levels": levels.too_many}
        # A mixture's search starts from one component.
        self.first = self._first_fit("none" if self.family.components > 1 else solving)
        self.setup = setup = self.first.setup
        self.start, self.scales, self.sketch, self.indicator = setup.start, setup.scales, setup.sketch, setup.indicator
        self.whole, self.stats = setup.designs.whole, setup.designs.by_part(self.layout)
        self.positives: Any = setup.designs.positives
        if not chunk.batch.checked:
            squares = [diagonal(stats.gram) for stats in (self.whole, *setup.designs.others.values())]
            if not (np.hstack(squares) < _HUGE_SQUARE).all():
                raise UncheckedError

    def _first_fit(self, solving: Solving) -> OneFit:
        request = first_request(np, self.layout.size, len(self.fits))
        request.even_if_collinear[:] = solving == "all"
        if solving != "none" and self.options.solver == "newton":
            return self._run(self.fits, request)
        unsolved = self._run(self.fits, request._replace(limit=0 * request.limit))
        if solving == "none":
            return unsolved
        near = self._approach(self.fits, request._replace(theta=unsolved.setup.start, scales=unsolved.setup.scales))
        return self._run(self.fits, request._replace(has_start=request.first, theta=near))

    def _run(self, fits: np.ndarray, request: Request) -> OneFit:
        fitted = self.chunk.run(fit_one, self.layout, fits, {"request": request} | take(self._facts, fits))
        if len(slow := np.flatnonzero(fitted.result.left_behind)):
            put(fitted, slow, self._run(fits[slow], take(request, slow)))
        return fitted

    def _approach(self, fits: np.ndarray, request: Request) -> np.ndarray:
        return self.chunk.run(lbfgs, self.layout, fits, {"request": request}, self_contained=False)

    def maximize(
        self,
        fits: np.ndarray,
        theta: np.ndarray,
        held: np.ndarray,
        limit: int = MOST_EVALUATIONS,
        penalty_weight: float = 0.0,
        profile_penalty: ProfilePenalty | None = None,
    ) -> NewtonResult:
        """Newton's method from each start, moving all coefficients but the ``held``. Fits may repeat."""
        scales, yes, zeros = take(self.scales, fits), np.ones(len(fits), bool), np.zeros(len(fits))
        request = Request(
            first=~yes,
            scales=scales._replace(pivots=scales.pivots * ~held),
            has_start=yes,
            theta=theta,
            limit=np.full(len(fits), limit),
            even_if_collinear=yes,
            penalty_weight=zeros + penalty_weight,
            profile_penalty=profile_penalty or ProfilePenalty(np.zeros(theta.shape), zeros),
        )
        return self._maximized(fits, request)

    def _maximized(self, fits: np.ndarray, request: Request) -> NewtonResult:
        if self.options.solver == "lbfgs" and (request.limit > 1).any() and not request.profile_penalty.direction.any():
            request = request._replace(theta=self._approach(fits, request))
        return self._run(fits, request).result

    def on_rows(self, fits: np.ndarray, batch: Batch, solving: Solving) -> Problem:
        """Some of these fits, with other designs or another family."""
        chunk = Chunk(batch, self.chunk.plan, self.chunk.cancelled)
        return Problem(chunk, self.options, None if self.levels is None else take(self.levels, fits), solving)

    def given_intercepts(self, fits: np.ndarray, theta: np.ndarray) -> tuple[Problem, np.ndarray]:
        """A problem whose own rows have these fits' scores and information there, and their places in it."""
        return self, fits

    def profiled(self, theta: np.ndarray) -> np.ndarray:
        """The coordinates that a profile penalty acts on."""
        return theta

    def ones(self, name: str) -> np.ndarray:
        """``Designs.ones``, as (fits, coefficients)."""
        return self.setup.designs.ones(self.layout, name) + np.zeros((len(self.fits), 1))

    def level(self, name: str) -> np.ndarray:
        """``Designs.level``, as (fits, coefficients) or (fits, 1)."""
        return self.setup.designs.level(name) + np.zeros((len(self.fits), 1))

    def can_vanish(self, name: str) -> np.ndarray:
        """Whether the predictor's design can make it constant."""
        if name not in self.stats:
            return np.ones(len(self.fits), bool)
        return np.einsum("fi,fi->f", self.ones(name), self.stats[name].centre) > 1 - 1e-8

    def with_constant(self, fits: np.ndarray, theta: np.ndarray, name: str, value: Any) -> np.ndarray:
        """A copy of ``theta`` in which one predictor has the same value on every row."""
        theta = theta.copy()
        theta[:, self.layout.spans[name]] = self.ones(name)[fits] * np.reshape(value, (-1, 1)) + self.level(name)[fits]
        return theta

    def without(self, fits: np.ndarray, theta: np.ndarray, name: str, value: float) -> np.ndarray:
        """A copy of ``theta`` in which one predictor is at most this on every row."""
        if offset_name(name) in self.batch.columns and len(fits):
            batch = self.batch.take(fits)
            value -= batch.highest(batch.predictors(self.with_constant(fits, theta, name, 0.0))[name])
        return self.with_constant(fits, theta, name, value)
