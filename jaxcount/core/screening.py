"""Whether one fit's first maximum may not be its best. bench/stress.py measures what these rules let through."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ..families.contract import At
from ..families.derivatives import RowTerms, derivatives
from ..xla.fusion import apart, only_if
from ..xla.internals import portable
from ..xla.products import Products, add_up
from . import likelihood, tiles
from .design_stats import quadratic
from .layout import Layout, Values
from .newton import NewtonResult
from .setup import Setup

# The limits below are on a predictor's sampling variance, averaged over rows. Past each, a second maximum is common.
# Of the count predictor about its mean, in a family whose probabilities settle.
_LOOSE_SLOPES = 0.07
# Of an inflation: for a look at steps, and for the whole search.
_UNSURE_ZERO, _LOOSE_ZERO = 0.15, 0.5
# Of a log dispersion: for a look at steps or with its own design; beside truncation; and beside inflation.
_UNSURE_DISPERSION, _LOOSE_TRUNCATED, _LOOSE_INFLATED = 0.25, 0.5, 1.0
# With fewer rows than this for each parameter, single rows can each prefer their own dispersion.
_ROWS_EACH = 15
# The factorial ratio over the mean plus 1: past which a few large counts rule, and past which they may.
_HEAVY_TAIL, _LONG_TAIL = 20, 3
# A column's pivot on all rows over that on the positive ones, past which the zeros lie apart from them.
_APART = 1.5
# The score statistic for a zero covariate's square: in a fit whose zero part is unsure, and in any other.
_BENT_IF_UNSURE, _BENT = 1.0, 2.5


@portable
class Screening(NamedTuple):
    # Some row breaks the family's bound, or has a mean above every count.
    near_bound: Values
    # The count slopes are so ill determined that steep ones may do better.
    loose_slopes: Values
    needs_multistart: Values
    # The maximum is sound but for a zero part that is a step, which is quick to look for.
    needs_zero_steps: Values


def rows_within(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    """The weight of the rows whose slack against the family's bound is under the task's "margin"."""

    def row_terms(tile: tiles.Tile, at: At) -> RowTerms:
        gaps = likelihood.bound_slack(layout, tile["y"], at)
        return RowTerms(1.0 * (reduce(jnp.minimum, gaps) < task["margin"]), {}, {})

    return likelihood.total(layout, data, task, task["theta"], row_terms).value


def overshoots(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    """Whether some mean is above every count. Where probabilities settle, a little dispersion can write off its row."""
    log_mean, count = likelihood.highest(layout, data, task, lambda tile, at: [at["count"], tile["y"]])
    return log_mean > jnp.log(count)


def _mean_variance(layout: Layout, setup: Setup, result: NewtonResult, name: str) -> Array:
    """The sampling variance of a predictor, averaged over rows."""
    span = layout.spans[name]
    return jnp.sum(result.covariance[span, span] * setup.scales.metric[span, span])


def _loose_slopes(layout: Layout, setup: Setup, result: NewtonResult) -> Array:
    span, centre = layout.spans["count"], setup.designs.by_part(layout)["count"].centre
    of_level = quadratic(result.covariance[span, span], centre)
    return ~result.regular | (_mean_variance(layout, setup, result, "count") - of_level > _LOOSE_SLOPES)


def unlike_means(setup: Setup) -> Values:
    """One dispersion has several maxima only where groups of rows with unlike means each prefer their own."""
    return (setup.spread > 1) | (setup.sketch.factorial_ratio / (setup.sketch.mean + 1) > _HEAVY_TAIL)


def _dispersion(layout: Layout, setup: Setup, result: NewtonResult) -> tuple[Array, Array]:
    """Whether it calls for the whole search, and whether for a look at steps."""
    family, tail = layout.family, setup.sketch.factorial_ratio / (setup.sketch.mean + 1)
    variance = _mean_variance(layout, setup, result, "dispersion")
    unsure = variance > _UNSURE_DISPERSION
    # A hurdle's zero part is a model apart.
    positives = layout.by_coefficient(lambda block: block.predictor.positives_only)
    size = jnp.sum((jnp.diagonal(setup.scales.metric) != 0) & (positives | ~positives.any()))
    search = unlike_means(setup)
    search |= setup.designs.by_part(layout)["count"].weight < _ROWS_EACH * size
    # A faint dispersion needs less of that for a few large counts to prefer none.
    search |= (tail > _LONG_TAIL) & (~result.regular | unsure)
    if "dispersion" in layout.designs:
        search |= ~result.regular | unsure
    elif family.smallest_count or "zero" in layout.spans:
        search |= ~result.regular | (variance > (_LOOSE_INFLATED if family.inflated else _LOOSE_TRUNCATED))
    steps = unsure & family.inflated
    # A dispersion that may be large can explain the zeros in another way.
    may_be_large = result.theta[layout.spans["dispersion"].start] + 2 * jnp.sqrt(variance) > 1
    return search | (steps & may_be_large), steps


def _curvature_scores(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any], setup: Setup) -> Array:
    """For each zero covariate, roughly the score statistic for adding its square."""
    stats = setup.designs.others["zero"]
    spread = jnp.diagonal(stats.gram) - stats.centre**2

    def products(index: Array) -> Any:
        tile, at = likelihood.load(layout, data, task, task["theta"], index)
        score = derivatives(lambda at: layout.family.kernel(tile["y"], at), at, ["zero"], 1).first["zero"]
        pull, variance = tiles.weigh(tile["weights"], (score, score**2))
        square = apart(index, lambda: (tile["zero"] - stats.centre[:, None]) ** 2 - spread[:, None])
        return Products(pull, square), Products(variance, square**2)

    pull, variance = add_up(products, tiles.in_fit(data, task))
    return jnp.where(spread > 1e-9 * stats.centre**2, (pull / variance**0.5)[:, 0], 0.0)


def screen(
    layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any], setup: Setup, result: NewtonResult
) -> Screening:
    family, task, no = layout.family, {**task, "theta": result.theta}, jnp.zeros((), bool)
    near_bound = loose_slopes = steps = no
    if family.bound:
        near_bound = rows_within(layout, data, {**task, "margin": 0.0}) > 0
        # A maximum that is then brought back to the bound has no curvature to go by.
        result = result._replace(regular=result.regular & ~near_bound)
    if family.settles:
        loose_slopes = _loose_slopes(layout, setup, result)
        near_bound |= overshoots(layout, data, task) if family.bound else no
    search = ~result.finished | family.uncharted | loose_slopes
    if "dispersion" in layout.spans:
        for_dispersion, steps = _dispersion(layout, setup, result)
        search |= for_dispersion
    if family.inflated and (positives := setup.designs.positives) is not None:
        whole, variance = setup.designs.whole, _mean_variance(layout, setup, result, "zero")
        zeros_apart = jnp.any((whole.pivots > _APART * positives.pivots) & (jnp.diagonal(whole.gram) > 0))
        search |= ~result.regular | (variance > _LOOSE_ZERO) | zeros_apart
        steps |= variance > _UNSURE_ZERO
    if family.inflated and "zero" in layout.designs:
        smooth = ~jnp.all(setup.indicator[layout.spans["zero"]])
        # With several covariates, a step can lie at an angle that only the whole search finds.
        search |= steps & smooth & (jnp.count_nonzero(jnp.diagonal(setup.designs.others["zero"].gram)) > 2)
        # With inflation in both tails a gentle slope can be a sharp maximum, though a steep one is far higher.
        scores = only_if(smooth & ~search, lambda: _curvature_scores(layout, data, task, setup))
        search |= smooth & jnp.any(scores > jnp.where(steps, _BENT_IF_UNSURE, _BENT))
    return Screening(near_bound, loose_slopes, search, steps & ~search)
