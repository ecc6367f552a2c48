"""What a fit's random or absorbed effects do to each row: a known level's move it, and the others spread it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.blocks import COMPLEX_STEP
from ..core.random_effects import RandomEffects
from ..engine.absorbed.intercepts import intercepts
from ..engine.mixed.level_effects import LevelEffects, joined, level_effects
from ..errors import unknown
from ..families.averaged import spread_name
from ..runtime.batch import Batch
from .fitted import FittedModel

RANDOM = ("fitted", "average", "zero")
# The most that rounding leaves of the second effects of absorbed levels that are linked.
_LINKED = 1e-5


def effects_of(fitted: FittedModel) -> dict[str, LevelEffects]:
    """By grouping factor. A saved model keeps them, and any other works them out from its rows."""
    if fitted.data.supports is None:
        return (intercepts if fitted.layout.absorbed else level_effects)(fitted.data.batch, fitted.estimates)
    parts = [
        {factor: own._replace(fit=own.fit + fit) for factor, own in support.effects.items()}
        for fit, support in enumerate(fitted.data.supports)
    ]
    return joined(fitted.layout, fitted.layout.size, parts)


class _Known(NamedTuple):
    """The rows whose level of one factor was fitted, in one part."""

    part: str
    rows: np.ndarray
    effects: LevelEffects
    # Each row's place among those, and its covariates for all their effects.
    places: np.ndarray
    design: np.ndarray


class EffectsOnRows:
    def __init__(self, fitted: FittedModel, batch: Batch, random: str) -> None:
        if random not in RANDOM:
            raise unknown("value of random", random, RANDOM)
        self.fitted, self.batch, self.blocks = fitted, batch, fitted.layout.random_blocks
        self.parts = list(dict.fromkeys(["count", *(block.term.part for block in self.blocks)])) * bool(self.blocks)
        # By factor: the rows on which its effects are averaged over.
        self.averaged = {factor: np.full(batch.size.sum(), random != "zero") for factor in fitted.layout.factors}
        self._known: list[_Known] = []
        self._unknown = np.zeros(0, int)
        for factor, effects in effects_of(fitted).items() if random == "fitted" and self.blocks else ():
            self._known += (known := self._of_level(factor, effects))
            self.averaged[factor][known[0].rows] = False
        if fitted.layout.absorbed:
            self._absorb()

    def _places(self, factor: str, effects: LevelEffects) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose level was fitted, and its place among the effects."""
        codes = self.batch.stacked(factor)
        stride = max(codes.max(initial=0), effects.code.max(initial=0)) + 1
        keys, wanted = np.r_[effects.fit * stride + effects.code, -1], self.batch.owners * stride + codes
        places = keys[:-1].searchsorted(wanted)
        return (rows := np.flatnonzero(keys[places] == wanted)), places[rows]

    def _of_level(self, factor: str, effects: LevelEffects) -> list[_Known]:
        rows, places = self._places(factor, effects)
        own, found = [block for block in self.blocks if block.term.factor == factor], []
        for part in self.parts:
            design = np.hstack([self.batch.stacked(block.name)[rows] * (block.term.part == part) for block in own])
            found.append(_Known(part, rows, effects, places, design))
        return found

    def _absorb(self) -> None:
        """A row has no prediction if a level is new to its fit, or if no chain of fitted rows links its levels."""
        seen, probe = np.zeros((2, self.batch.size.sum()))
        for factor, effects in effects_of(self.fitted).items():
            rows, places = self._places(factor, effects)
            seen[rows], probe[rows] = seen[rows] + 1, probe[rows] + effects.estimate[places, 1]
            intercept = LevelEffects(
                *effects[:2], effects.estimate[:, :1], effects.covariance[:, :1, :1], effects.sensitivity[:, :1]
            )
            self._known.append(_Known("count", rows, intercept, places, np.ones((len(rows), 1))))
        self._unknown = np.flatnonzero((seen < len(self.fitted.layout.absorbed)) | (np.abs(probe) > _LINKED))

    def of_factor(self, factor: str) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """By part: what a random factor's fitted effects add to each row, and its error. NaN for a new level."""
        shifts, errors = ({part: np.full(self.batch.size.sum(), np.nan) for part in self.parts} for _ in range(2))
        effects = effects_of(self.fitted)[factor]
        covariances = effects.covariance + effects.by_coefficients(self.fitted.estimates.covariance)
        for part, rows, _, places, design in self._of_level(factor, effects):
            shifts[part][rows] = np.einsum("ri,ri->r", design, effects.estimate[places])
            errors[part][rows] = np.sqrt(np.einsum("ri,rij,rj->r", design, covariances[places], design).clip(0))
        return shifts, errors

    def variance(self, block: RandomEffects, reported: np.ndarray | None = None) -> np.ndarray:
        """What one term adds to each row's predictor, where it is averaged over."""
        covariance = block.covariance(self.fitted.estimates.theta[:, block.span] if reported is None else reported)
        design = self.batch.stacked(block.name)
        found = np.einsum("ri,rij,rj->r", design, covariance.repeat(self.batch.size, axis=0), design)
        return found * self.averaged[block.term.factor]

    @cached_property
    def spreads(self) -> dict[str, np.ndarray]:
        variances = {part: np.zeros(self.batch.size.sum()) for part in self.parts}
        for block in self.blocks:
            variances[block.term.part] += self.variance(block)
        return {part: np.sqrt(np.maximum(own, 0)) for part, own in variances.items()}

    def applied(self, at: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        for part, rows, effects, places, design in self._known:
            at[part][rows] += np.einsum("ri,ri->r", design, effects.estimate[places])
        at["count"][self._unknown] = np.nan
        return at | {spread_name(part): own for part, own in self.spreads.items()}

    def taken(self) -> np.ndarray:
        """For each row, in words: which effects it has."""
        averaged = np.mean(list(self.averaged.values()), axis=0)
        return np.select(
            [averaged == 1, averaged > 0], ["average", "partly fitted"], "fitted" if self._known else "zero"
        )

    def spread_slopes(self) -> dict[str, np.ndarray]:
        """By term: the derivatives of its part's spread by its SDs and correlations, (rows, width)."""
        found = {}
        for block in self.blocks:
            reported, spread = self.fitted.estimates.theta[:, block.span], self.spreads[block.term.part]
            slopes = [
                self.variance(block, reported + 1j * COMPLEX_STEP * along).imag / COMPLEX_STEP
                for along in np.eye(block.width)
            ]
            found[block.name] = np.column_stack(slopes) / np.where(spread > 0, 2 * spread, 1)[:, None]
        return found

    def add_gradients(self, gradients: np.ndarray, slopes: dict[str, np.ndarray]) -> None:
        """A known level's effects move with the coefficients. ``slopes`` are a prediction's by the predictors."""
        for part, rows, effects, places, design in self._known:
            gradients[rows] += np.einsum("r,ri,rip->rp", slopes[part][rows], design, effects.sensitivity[places])

    def uncertainty(self, slopes: dict[str, np.ndarray]) -> np.ndarray:
        """The variance that the known levels' effects would give a prediction even if the coefficients were known."""
        found = np.zeros(self.batch.size.sum())
        for part, rows, effects, places, design in self._known:
            found[rows] += slopes[part][rows] ** 2 * np.einsum(
                "ri,rij,rj->r", design, effects.covariance[places], design
            )
        return found
