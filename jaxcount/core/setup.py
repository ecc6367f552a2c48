"""All that is known of one fit before Newton's method: its scales, its starts, and whether it is hopeless."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..families.contract import Sketch
from ..xla.internals import portable
from .design_stats import Designs, DesignStats, independent, of_designs
from .initial import initial_values
from .layout import Layout, Values
from .newton import Scales
from .status import FailureReason

# A column that keeps less than this share of its square after the earlier ones costs Newton's method too many digits.
COLLINEAR = 1e-4
# With more than this share, X'X has the digits to find better coordinates. With less, only a QR of the rows does.
WHITENABLE = 1e-9
# The exponential of an offset beyond this may overflow once it is squared and summed.
HUGE_OFFSET = 100


@portable
class Setup(NamedTuple):
    designs: Designs
    start: Values
    # The start that ignores the zeros, for an inflated family's search.
    start_from_positives: Values
    sketch: Sketch
    # The log of E[mu^2] / E[mu]^2 at the start.
    spread: Values
    scales: Scales
    # For each coefficient: whether its column holds only 0 and 1.
    indicator: Values
    # Some design is aliased, nearly collinear, or of a scale that squares badly.
    collinear: Values
    failure: Values


def _scales(layout: Layout, designs: Designs, sketch: Sketch, level_weights: Array | None) -> Scales:
    stats, metrics, pivots = designs.by_part(layout), [], []
    # Least squares has the units of its outcome.
    unit = sketch.residual_sd**2 if layout.family.link == "identity" else 1.0
    for block in layout.blocks:
        if block.name in stats:
            metric, pivot = stats[block.name].gram / unit, stats[block.name].pivots / unit
        elif level_weights is not None and block is layout.thresholds:
            each, free = layout.per_threshold, (level_weights[1:] > 0) & (np.arange(layout.cuts) > 0)
            metric = jnp.kron(np.eye(layout.cuts), stats["count"].gram[:each, :each])
            pivot = (free[:, None] * stats["count"].pivots[:each]).ravel()
        else:
            metric, pivot = jnp.ones((1, 1)), jnp.ones(1)
        metrics.append(jnp.pad(metric, ((0, 0), (block.span.start, layout.size - block.span.stop))))
        pivots.append(pivot)
    return Scales(jnp.concatenate(metrics), jnp.maximum(jnp.concatenate(pivots), 0), designs.whole.weight)


def _indicators(layout: Layout, stats: Mapping[str, DesignStats]) -> Array:
    # Only 0 and 1 are their own squares.
    columns = {name: jnp.abs(jnp.diagonal(own.gram) - own.centre) <= 1e-12 * own.centre for name, own in stats.items()}
    if layout.thresholds:
        columns[layout.thresholds.name] = jnp.tile(columns["count"][: layout.per_threshold], layout.cuts)
    return jnp.concatenate([columns.get(block.name, jnp.ones(1, bool)) for block in layout.blocks])


def _failure(layout: Layout, whole: DesignStats, scales: Scales, sketch: Sketch, task: Mapping[str, Any]) -> Array:
    """Why nothing can be estimated, if that is so. The first reason that applies is given."""
    family, parameters = layout.family, jnp.sum(jnp.diagonal(scales.metric) != 0)
    reasons = {FailureReason.NO_ROWS: whole.rows == 0}
    if layout.ordinal:
        reasons = {FailureReason.MANY_LEVELS: task["too_many_levels"]} | reasons
        reasons[FailureReason.ONE_LEVEL] = task["level_weights"][1] == 0
        # The first threshold's coefficients are held, and so are those of the thresholds that this fit lacks.
        each = jnp.sum(jnp.diagonal(whole.gram)[: layout.per_threshold] != 0)
        parameters -= each * (1 + jnp.sum(task["level_weights"][1:] == 0))
    elif family.counts:
        reasons[FailureReason.ALL_ZERO] = whole.means["y"] == 0
        if family.smallest_count:
            reasons[FailureReason.ALL_ONE] = whole.means["y"] == whole.means["ones"]
    else:
        reasons[FailureReason.NO_RESIDUALS] = sketch.residual_sd == 0
    reasons[FailureReason.FEW_ROWS] = jnp.round(whole.weight) < parameters + task["estimates_scale"]
    failure = jnp.asarray(int(FailureReason.NOT))
    for reason, applies in reversed(reasons.items()):
        failure = jnp.where(applies, int(reason), failure)
    return failure


def set_up(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Setup:
    designs, level_weights = of_designs(layout, data, task), task.get("level_weights")
    stats = designs.by_part(layout)

    def initial(count_stats: DesignStats) -> tuple[Array, Sketch, Array]:
        return initial_values(layout, designs, count_stats, task["shift"], level_weights)

    if layout.family.inflated:
        # Mapped, so that the arithmetic compiles once.
        both = jax.vmap(initial)(jax.tree.map(lambda *pair: jnp.stack(pair), designs.whole, designs.positives))
        (start, sketch, spread), from_positives = jax.tree.map(lambda pair: pair[0], both), both[0][1]
    else:
        (start, sketch, spread), from_positives = initial(stats["count"]), None
    scales = _scales(layout, designs, sketch, level_weights)
    collinear = ~jnp.all(jnp.stack([independent(own, COLLINEAR) for own in stats.values()]))
    failure = _failure(layout, designs.whole, scales, sketch, task)
    return Setup(designs, start, from_positives, sketch, spread, scales, _indicators(layout, stats), collinear, failure)
