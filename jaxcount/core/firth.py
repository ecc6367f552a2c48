"""Firth's penalty: half the log determinant of the slopes' expected information, which is Jeffreys's prior.

It is convex in the logs of the rows' weights, so it lies above its tangent there, which is a sum over rows. Newton's
method gets the penalty's value and the tangent's derivatives. The gradient is then exact, and no step overshoots.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..families.contract import At, Family
from ..families.derivatives import RowTerms, derivatives, mean_and_slope
from ..xla.fusion import apart
from ..xla.products import Products, add_up, quadratic_forms
from ..xla.special import log, reciprocal
from . import likelihood, tiles
from .layout import Layout
from .objective import Objective, Point, ProfilePenalty, penalised
from .sweep_operator import solve_by_sweeping

# Columns that a batch may have: the dispersion that the penalty takes, and a larger model's design.
DISPERSION, DESIGN = "penalty dispersion", "penalty design"
# A spring ties the dispersion beyond this, plus so many times the penalty's. Otherwise, with an event or two, a huge
# dispersion would excuse huge means, and the penalty rewards those without end.
_FREE_DISPERSION, _FREE_MULTIPLE, _SPRING = 1.0, 10.0, 5.0


def _weight(family: Family, tile: tiles.Tile, at: At) -> Array:
    """A row's expected information on its predictor."""
    _, slope, variance = mean_and_slope(family, {**at, "dispersion": tile.get(DISPERSION)})
    return slope * (slope * reciprocal(jnp.maximum(variance, 1e-300)))


def _tied(point: Point, theta: Array, given: Array) -> Point:
    """The last coefficient is a log dispersion, and so is the ``given`` one."""
    limit = jnp.logaddexp(jnp.log(_FREE_DISPERSION), jnp.log(_FREE_MULTIPLE) + given)
    stiffness = jnp.where(theta[-1] > limit, _SPRING, 0.0)
    return penalised(point, theta, ProfilePenalty(jnp.pad(stiffness[None], (len(theta) - 1, 0)), stiffness * limit))


def with_penalty(objective: Objective, layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Objective:
    name = DESIGN if DESIGN in data else "count"

    def evaluate(theta: Array) -> Point:
        def products(index: Array) -> Products:
            tile, at = likelihood.load(layout, data, task, theta, index)
            return Products(tiles.weigh(tile["weights"], _weight(layout.family, tile, at)), tile[name], tile[name])

        information = add_up(products, tiles.in_fit(data, task))
        present = jnp.diagonal(information) != 0
        _, inverse, pivots = solve_by_sweeping(
            information, 0.0 * present, lambda own, _: jnp.where(present, 1 / own, 0)
        )

        def tangent(tile: tiles.Tile, at: At) -> RowTerms:
            spread = apart(task["size"], lambda: quadratic_forms(inverse, tile[name]))
            leverage = _weight(layout.family, tile, at) * spread
            _, *slopes = derivatives(
                lambda at: log(jnp.maximum(_weight(layout.family, tile, at), 1e-300)), at, ["count"]
            )
            return RowTerms(
                0 * leverage, *jax.tree.map(lambda own: jnp.where(leverage > 1e-30, own * leverage / 2, 0), slopes)
            )

        penalty = likelihood.total(layout, data, task, theta, tangent)
        value = jnp.sum(jnp.log(jnp.where(present, pivots, 1))) / 2
        point = jax.tree.map(jnp.add, objective(theta), penalty._replace(value=value))
        return _tied(point, theta, data[DISPERSION][task["start"][DISPERSION]]) if DISPERSION in data else point

    return evaluate


def unpenalised(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Point:
    return likelihood.log_likelihood(layout, data, task, jnp.zeros(()))(task["theta"])
