"""Which new rows a fit can speak for. A saved fit keeps this in place of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from ..core.status import Status
from ..engine.estimates import CoefStatus
from ..engine.mixed.level_effects import LevelEffects
from .effects_on_rows import effects_of
from .fitted import FittedModel


@dataclass(frozen=True)
class Support:
    # The levels that each factor had.
    levels: dict[str, list[Any]]
    # For each part with aliasing: a scale for its columns, and the directions of them that no row had.
    nonestimable: dict[str, tuple[np.ndarray, ...]]
    # By grouping or absorbed factor.
    effects: dict[str, LevelEffects]


def aliased(fitted: FittedModel, part: str) -> np.ndarray:
    states = fitted.estimates.state[:, fitted.layout.spans[part]]
    usable = fitted.estimates.status < Status.NOT_CONVERGED
    return np.isin(states, (CoefStatus.ALIASED, CoefStatus.NO_REFERENCE)).any(axis=1) & usable


def _with_ones(fitted: FittedModel, part: str, rows: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(rows)), rows]) if fitted.layout.family.implied_ones(part) else rows


def nonestimable(fitted: FittedModel, part: str) -> tuple[np.ndarray, ...]:
    """Of a fitted model's one fit."""
    if fitted.data.supports is not None:
        return fitted.data.supports[0].nonestimable[part]
    batch = fitted.data.batch
    positives_only = next(p.positives_only for p in fitted.layout.family.predictors if p.name == part)
    used = (batch.stacked_weights() > 0) & ((batch.stacked("y") > 0) | (not positives_only))
    seen = _with_ones(fitted, part, batch.stacked(part)[used])
    # A power of two, so that nobody's own value is saved.
    unit = 2.0 ** np.frexp(np.abs(seen).max(axis=0, initial=0))[1]
    directions = scipy.linalg.null_space(np.linalg.qr(seen / unit, mode="r"), rcond=1e-10)
    return unit, directions @ directions.T


def estimable(fitted: FittedModel, part: str, rows: np.ndarray) -> np.ndarray:
    """Whether each row of a design is a combination of those that a fitted model's one fit saw."""
    unit, projection = nonestimable(fitted, part)
    rows = _with_ones(fitted, part, rows) / unit
    return np.abs(rows @ projection).sum(axis=1) <= 1e-7 * np.abs(rows).sum(axis=1)


def seen_levels(fitted: FittedModel) -> dict[str, list[Any]]:
    """Of a fitted model's one fit. The coding knows every group's levels, but this fit can speak only for its own."""
    model_data, found = fitted.data, {}
    if model_data.supports is not None:
        return model_data.supports[0].levels
    own = model_data.table_rows()[model_data.batch.stacked_weights() > 0]
    for design in model_data.source.designs.values() if model_data.source and len(own) else ():
        for name, values in design.levels.items():
            codes = values.codes[design.places[own]]
            found[name] = values.categories[np.unique(codes)].tolist()
    return found


def support(fitted: FittedModel) -> Support:
    return Support(
        seen_levels(fitted),
        {part: nonestimable(fitted, part) for part in fitted.layout.designs if aliased(fitted, part)[0]},
        effects_of(fitted) if fitted.data.levels else {},
    )
