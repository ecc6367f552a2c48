"""How far the rows lie from a fit, for a variance scale that is estimated."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from ..families.contract import At
from ..families.derivatives import RowTerms
from ..xla.special import reciprocal
from . import likelihood, tiles
from .layout import Layout

# A scale below this is rounding: Pearson's, and a residual variance relative to the outcome's mean square.
NO_SCALE, NO_VARIANCE = 1e-12, 1e-24


def misfit(static: tuple[Layout, str], data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    """The Pearson or deviance statistic, or the weight of the rows whose fitted variance is not 0."""
    layout, kind = static

    def row_terms(tile: tiles.Tile, at: At) -> RowTerms:
        mean, variance = layout.family.moments(at)
        values = {
            "pearson": jnp.where(variance > 0, (tile["y"] - mean) ** 2 * reciprocal(variance), 0.0),
            "deviance": -2 * layout.family.kernel(tile["y"], at),
            "live": 1.0 * ((variance > 1e-9) | (tile["y"] > 0)),
        }
        return RowTerms(values[kind], {}, {})

    return likelihood.total(layout, data, task, task["theta"], row_terms).value
