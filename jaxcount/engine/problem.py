"""A chunk of fits made ready to climb: their scales, their first starts, and which are hopeless."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from jax import Array

from ..core import initial, newton
from ..core.design_stats import DesignStats, survey
from ..core.layout import Layout, offset_name
from ..core.lbfgs import lbfgs
from ..core.likelihood import Point, log_likelihood
from ..families.contract import Sketch
from ..families.ordinal import Ordinal
from ..runtime.batch import Batch, UncheckedError
from ..runtime.chunk import Chunk
from ..runtime.records import put, take
from .estimates import FailureReason
from .levels import Levels
from .options import Options

MOST_EVALUATIONS = 300


def maximize(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> newton.NewtonResult:
    evaluate = log_likelihood(layout, data, task)

    def tethered(theta: Array) -> Point:
        """Less half the square of ``tether @ theta - anchor``. The tether is 0 except in a profile."""
        (value, gradient, information), tether = evaluate(theta), task["tether"]
        strain = (tether * theta).sum() - task["anchor"]
        return Point(value - strain**2 / 2, gradient - strain * tether, information + tether * tether[:, None])

    return newton.maximize(tethered, task["theta"], task["scales"], task["limit"])


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("fii->fi", matrices)


def independent(found: DesignStats, least: float) -> np.ndarray:
    """Whether every column that is not all zeros keeps this share of its square after the earlier ones."""
    size = diagonal(found.gram)
    sound = (found.pivots > least * size) & (size > 1e-60) & (size < 1e60)
    return (sound | ((size == 0) & (found.centre == 0))).all(axis=1)


def _largest_offset(batch: Batch) -> np.ndarray:
    """What to take off each fit's offsets so that their exponentials stay in range. It is nearly always 0."""
    offset = batch.columns["offset"].trimmed(batch.size).values if "offset" in batch.columns else np.zeros(1)
    if max(offset.max(), -offset.min()) <= 100:
        return np.zeros(len(batch))
    largest = batch.highest(batch.stacked("offset"))
    return np.where((np.abs(largest) > 100) & np.isfinite(largest), largest, 0)


class Problem:
    def __init__(self, chunk: Chunk, options: Options, levels: Levels | None) -> None:
        self.chunk, self.options, self.levels = chunk, options, levels
        self.layout, self.family = chunk.layout, chunk.layout.family
        self.fits = np.arange(len(chunk.batch))
        self.shift = _largest_offset(chunk.batch)
        self.whole = self._survey("count", positives=False)
        if self.family.inflated or self.family.predictors[0].positives_only:
            self.positives = self._survey("count", positives=True)
        self.stats = {
            predictor.name: self._survey_of(predictor.like or predictor.name, predictor.positives_only)
            for predictor in self.family.predictors
            if predictor.name in self.layout.designs
        }
        self.start, self.sketch, self.spread = self.first_start(self.stats["count"])
        self.scales = self._scales()

    def on_rows(self, fits: np.ndarray, batch: Batch) -> "Problem":
        """Some of these fits, with other designs or another family."""
        chunk = Chunk(batch, self.chunk.plan, self.chunk.cancelled)
        return Problem(chunk, self.options, None if self.levels is None else take(self.levels, fits))

    def _survey(self, name: str, positives: bool) -> DesignStats:
        columns = {"y": "y", "weights": "weights", "design": name, "offset": offset_name(name)}
        columns |= {own: own for own in ("log_y", "trials")} if name == "count" else {}
        above = np.full(len(self.fits), 0.0 if positives else -np.inf)
        link = self.family.link if name == "count" else None
        found = self.chunk.run(survey, link, self.fits, {"above": above, "shift": self.shift}, columns)
        if not self.chunk.batch.checked and not (diagonal(found.gram) < 1e150).all():
            raise UncheckedError
        return found

    def _survey_of(self, name: str, positives: bool) -> DesignStats:
        if name != "count":
            return self._survey(name, positives)
        return self.positives if positives else self.whole

    def ones(self, name: str) -> np.ndarray:
        """Coefficients that make a predictor 1 on every row, or as nearly as its design allows."""
        return self.stats[name].fits["ones"] if name in self.stats else np.ones((len(self.fits), 1))

    def level(self, name: str) -> np.ndarray:
        """Coefficients that cancel a zero or dispersion part's offset, as nearly as its design allows."""
        if name == "count" or offset_name(name) not in self.chunk.batch.columns:
            return np.zeros((len(self.fits), self.layout.spans[name].stop - self.layout.spans[name].start))
        return self.stats[name].fits["linked"]

    def without(self, fits: np.ndarray, theta: np.ndarray, name: str, value: float) -> np.ndarray:
        """A copy of ``theta`` in which one predictor is at most this on every row."""
        if offset_name(name) in self.chunk.batch.columns and len(fits):
            batch = self.chunk.batch.take(fits)
            value -= batch.highest(batch.predictors(self.with_constant(fits, theta, name, 0.0))[name])
        return self.with_constant(fits, theta, name, value)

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

    def first_start(self, found: DesignStats) -> tuple[np.ndarray, Sketch, np.ndarray]:
        """Starting values from a survey of the count design, and the moments and spread behind them."""
        theta, spans = np.zeros((len(self.fits), self.layout.size)), self.layout.spans
        nothing = np.zeros(len(self.fits))
        sketch, spread = Sketch(nothing, self.whole.means.get("zero", nothing), nothing, nothing, nothing), nothing
        if isinstance(self.family, Ordinal) and self.levels is not None:
            cuts = theta[:, spans["threshold"]][:, :: self.layout.block]
            theta[:, spans["count"]], cuts[:] = initial.ordinal(found, self.levels, self.family)
        elif self.family.counts:
            logit = self.family.link == "logit"
            theta[:, spans["count"]], spread = (
                initial.logit_link(found) if logit else initial.log_link(found, self.shift, self.family.from_one)
            )
            if self.family.inflated and not logit and found is self.whole:
                # Among large counts every zero is structural, and would only drag the slopes.
                large, (slopes, own) = self.positives.means["y"] > 20, initial.log_link(self.positives, self.shift)
                # Unless the zeros have a level to themselves, which can explain them.
                large &= (self.positives.pivots >= 0.3 * found.pivots).all(axis=1)
                spread = np.where(large, own, spread)
                level = np.log(found.means["y"] / self.positives.means["y"])[:, None] * self.ones("count")
                theta[large, spans["count"]] = (slopes + level)[large]
            ratio = (found.means["y^2"] / found.means["y"] - 1) * np.exp(-spread)
            log_exposure = np.log(self.whole.means.get("exposure", 1.0)) + self.shift
            sketch = sketch._replace(mean=found.means["y"], factorial_ratio=ratio, log_exposure=log_exposure)
        else:
            theta[:, spans["count"]] = found.fits["linked"]
            sketch = sketch._replace(residual_sd=initial.residual_sd(found))
        if "zero" in self.stats and self.family.zero_link:
            theta[:, spans["zero"]] = self.family.zero_link.unit * initial.logistic_slopes(self.stats["zero"], "zero")
        for name, value in self.family.guess(sketch).items():
            theta[:, spans[name]] += self.ones(name) * value[:, None] + self.level(name)
        return theta, sketch, spread

    def _scales(self) -> newton.Scales:
        metric = np.tile(np.eye(self.layout.size), (len(self.fits), 1, 1))
        pivots = np.ones((len(self.fits), self.layout.size))
        for name, found in self.stats.items():
            span = self.layout.spans[name]
            unit = self.sketch.residual_sd[:, None] ** 2 if self.family.link == "identity" else np.ones((1, 1))
            metric[:, span, span], pivots[:, span] = found.gram / unit[..., None], found.pivots / unit
        if self.levels is not None:
            span, block, free = self.layout.spans["threshold"], self.layout.block, self.levels.weights[:, 1:] > 0
            free[:, 0] = False
            metric[:, span, span] = np.kron(np.eye(self.layout.cuts), metric[:, :block, :block])
            pivots[:, span] = (free[..., None] * pivots[:, None, :block]).reshape(len(self.fits), -1)
        return newton.Scales(metric, np.maximum(pivots, 0), self.whole.weight)

    @cached_property
    def indicator(self) -> np.ndarray:
        """Which coefficients' columns hold only 0 and 1."""
        found = np.ones(self.start.shape, bool)
        for name, design in self.stats.items():
            found[:, self.layout.spans[name]] = np.abs(diagonal(design.gram) - design.centre) <= 1e-12 * design.centre
        if self.layout.ordinal:
            found[:, self.layout.spans["threshold"]] = np.tile(found[:, : self.layout.block], self.layout.cuts)
        return found

    @cached_property
    def collinear(self) -> np.ndarray:
        """The fits whose designs are aliased, nearly collinear, or of a scale that squares badly."""
        return ~np.logical_and.reduce([independent(design, 1e-4) for design in self.stats.values()])

    @cached_property
    def failure(self) -> np.ndarray:
        """Why nothing can be estimated, for the fits where that is so."""
        present = (diagonal(self.scales.metric) != 0).sum(axis=1)
        reasons = {FailureReason.NO_ROWS: self.whole.rows == 0}
        if self.levels is not None:
            reasons = {FailureReason.MANY_LEVELS: self.levels.too_many} | reasons
            reasons[FailureReason.ONE_LEVEL] = self.levels.weights[:, 1] == 0
            block = (diagonal(self.whole.gram)[:, : self.layout.block] != 0).sum(axis=1)
            present -= block * (1 + (self.levels.weights[:, 1:] == 0).sum(axis=1))
        elif self.family.counts:
            reasons[FailureReason.ALL_ZERO] = self.whole.means["y"] == 0
            if self.family.smallest_count:
                reasons[FailureReason.ALL_ONE] = self.whole.means["y"] == self.whole.means["ones"]
        else:
            reasons[FailureReason.NO_RESIDUALS] = self.sketch.residual_sd == 0
        reasons[FailureReason.FEW_ROWS] = np.round(self.whole.weight) < present + (self.options.scale is not None)
        return np.select(list(reasons.values()), list(reasons), FailureReason.NOT)

    def maximize(
        self,
        fits: np.ndarray,
        theta: np.ndarray,
        held: np.ndarray,
        limit: int = MOST_EVALUATIONS,
        stiffness: float = 0.0,
        tether: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> newton.NewtonResult:
        """Climb from each start, moving all coefficients but the ``held``. The stiffness is per unit of weight."""
        scales = take(self.scales, fits)
        scales = scales._replace(pivots=scales.pivots * ~held)
        task = {"theta": theta, "scales": scales, "stiffness": stiffness * scales.weight}
        if self.options.solver == "lbfgs" and limit > 1 and tether is None:
            task["theta"] = self.chunk.run(lbfgs, self.layout, fits, task, small=False)
        task["tether"], task["anchor"] = tether or (np.zeros(theta.shape), np.zeros(len(fits)))
        return self._climb(fits, task | {"limit": np.full(len(fits), limit)})

    def _climb(self, fits: np.ndarray, task: dict[str, Any]) -> newton.NewtonResult:
        found = self.chunk.run(maximize, self.layout, fits, task)
        if len(slow := np.flatnonzero(found.left_behind)):
            put(found, slow, self._climb(fits[slow], take(task, slow)))
        return found
