"""One fit's log-likelihood, gradient and Hessian.

Autodiff works per row, on the few linear predictors. The chain rule through the designs is then a
set of sums X'g and X'WX, which is many times cheaper than differentiating by coefficient.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..families.contract import At
from ..families.derivatives import RowTerms, derivatives
from ..xla.fusion import apart, plain_tile
from ..xla.products import Products, add_up
from . import tiles
from .layout import Layout
from .objective import Objective, Point

# A fit that leaves the last bin empty evaluates the count term once per distinct count.
_TALLY_BINS = 256
_TALLY_TILE = 32


def predictors(layout: Layout, tile: tiles.Tile, theta: Array) -> dict[str, Array]:
    """What the family needs on each row."""
    at = {name: tile[name] for name in (*layout.family.row_data, "log_y") if name in tile}
    for block in layout.blocks:
        at |= block.values(tile, theta[block.span])
        for offset in layout.offsets(block.name, tile):
            at[block.name] += tile[offset]
    return at


def jacobians(layout: Layout, tile: tiles.Tile) -> dict[str, Array | None]:
    return {name: jacobian for block in layout.blocks for name, jacobian in block.jacobians(tile).items()}


def load(
    layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any], theta: Array, index: Array
) -> tuple[tiles.Tile, At]:
    """The rows and predictors of a pass, which is a tile unless the family has several stages."""

    def rows() -> tuple[tiles.Tile, At]:
        stages = jnp.asarray(layout.stages, index.dtype)
        tile = tiles.load(data, task, lax.div(index, stages))
        if layout.thresholds:
            tile |= layout.thresholds.around(tile, 1.0 * lax.rem(index, stages))
        return tile, predictors(layout, tile, theta)

    return apart(index, rows)


def right_factor(layout: Layout, tile: tiles.Tile, designs: Mapping[str, Array | None], a: str, b: str) -> Array | None:
    """In the sum over rows that gives the Hessian's block for two predictors."""
    block = layout.row_blocks[a]
    return block.curvature_columns(tile, b) if block is layout.row_blocks[b] else designs[b]


def by_coefficient(layout: Layout, tile: tiles.Tile, terms: RowTerms) -> Any:
    """The terms carried from predictors to coefficients, in the form of ``RowTerms``."""
    (value, first, second), designs = tiles.weigh(tile["weights"], terms), jacobians(layout, tile)
    exclusive = {("count", "count"): layout.exclusive}
    return (
        Products(value),
        {name: Products(term, designs[name]) for name, term in first.items()},
        {
            (a, b): Products(
                term, designs[a], right_factor(layout, tile, designs, a, b), exclusive.get((a, b), range(0))
            )
            for (a, b), term in second.items()
        },
    )


def _summed(layout: Layout, products: Callable[[Array], Any], count: Array) -> Point:
    return assembled(layout, RowTerms(*add_up(products, count)))


def assembled(layout: Layout, sums: RowTerms) -> Point:
    """The totals of ``by_coefficient``, each block in its place."""
    spans = {name: block.span for name, block in layout.row_blocks.items()}

    def placed(block: Array, *names: str) -> Array:
        return jnp.pad(block, [(spans[name].start, layout.size - spans[name].stop) for name in names])

    gradient, hessian = jnp.zeros(layout.size), jnp.zeros((layout.size, layout.size))
    for name, block in sums.first.items():
        gradient += placed(block[:, 0], name)
    for (a, b), block in sums.second.items():
        if layout.row_blocks[a] is layout.row_blocks[b]:
            block = layout.row_blocks[a].curvature(block, a == b)
        hessian += placed(block, a, b) if a == b else placed(block, a, b) + placed(block.T, b, a)
    return Point(sums.value[0, 0], gradient, -hessian)


def total(
    layout: Layout,
    data: Mapping[str, Array],
    task: Mapping[str, Any],
    theta: Array,
    row_terms: Callable[[tiles.Tile, At], RowTerms],
) -> Point:
    """Weighted sums of any row terms, carried from predictors to coefficients."""

    def products(index: Array) -> Any:
        tile, at = load(layout, data, task, theta, index)
        return by_coefficient(layout, tile, row_terms(tile, at))

    return _summed(layout, products, layout.stages * tiles.in_fit(data, task))


def highest(
    layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any], values: Callable[[tiles.Tile, At], list[Array]]
) -> Array:
    """The largest of each of some row values, at the task's "theta"."""

    def of_tile(index: Array) -> Array:
        tile, at = load(layout, data, task, task["theta"], index)
        return jnp.where(tile["weights"] > 0, jnp.stack(values(tile, at)), -jnp.inf).max(axis=1)

    count = tiles.in_fit(data, task)
    lowest = jnp.full(jax.eval_shape(of_tile, count).shape, -jnp.inf)
    return lax.fori_loop(jnp.zeros_like(count), count, lambda index, sofar: jnp.maximum(sofar, of_tile(index)), lowest)


def _by_distinct_count(
    layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any], order: int
) -> Callable[[Array], Point]:
    """The summed count term as a function of constant predictors, from a tally where counts are small."""
    row_data = layout.family.row_data
    counts = {name: data[name] for name in ("y", "weights", *row_data) if name in data}
    usual = apart(task["size"], lambda: {name: data[name][task["start"][name]] for name in row_data})

    def add_tile(index: Array, tally: Array) -> Array:
        tile = apart(index, lambda: tiles.load(counts, task, index, tiles.length(data)))
        bins = jnp.minimum(tile["y"], _TALLY_BINS - 1)
        for name, value in usual.items():
            bins = jnp.where(tile[name] == value, bins, _TALLY_BINS - 1)
        return tiles.tally(tally, bins, tile["weights"])

    tally = lax.fori_loop(0, tiles.in_fit(data, task), add_tile, jnp.zeros(_TALLY_BINS))
    tallied = tally[-1] == 0
    table = {"y": jnp.arange(_TALLY_BINS, dtype=float), "weights": tally}
    table |= {name: jnp.full(_TALLY_BINS, value) for name, value in usual.items()}
    table_task = {"start": dict.fromkeys(table, 0), "size": _TALLY_BINS}
    entries = jnp.where(tallied, jnp.max(jnp.where(tally > 0, jnp.arange(_TALLY_BINS) + 1, 0)), task["size"])
    reads = list(layout.family.count_term_reads)

    def evaluate(theta: Array) -> Point:
        def products(index: Array) -> Any:
            tile = lax.cond(
                tallied,
                lambda: tiles.load(table, table_task, index, _TALLY_TILE),
                lambda: tiles.load(counts, task, index, _TALLY_TILE),
            )
            at = apart(index, lambda: {name: jnp.full(_TALLY_TILE, theta[layout.spans[name]][0]) for name in reads})
            at |= {name: tile[name] for name in row_data}
            terms = derivatives(lambda at: layout.family.count_term(tile["y"], at), at, reads, order)
            return by_coefficient(layout, tile, terms)

        return _summed(layout, products, tiles.count(entries, _TALLY_TILE))

    return evaluate


def log_likelihood(
    layout: Layout,
    data: Mapping[str, Array],
    task: Mapping[str, Any],
    penalty_weight: Array,
    order: int = 2,
    kernel: bool = True,
) -> Objective:
    """Rows beyond the family's bound pay a quadratic penalty of this weight.

    Without the ``kernel``, what is left is the same whatever the random effects.
    """
    family = layout.family
    # A GPU would take longer over the tally than it saves.
    tallied = layout.tallies and not plain_tile.value

    def row_terms(tile: tiles.Tile, at: At) -> RowTerms:
        def objective(at: At) -> Array:
            if kernel:
                value = (family.kernel if tallied else family.log_prob)(tile["y"], at)
            else:
                value = jnp.zeros_like(tile["y"]) if tallied else family.count_term(tile["y"], at)
            for gap in bound_slack(layout, tile["y"], at):
                value -= 0.5 * penalty_weight * jnp.where(gap < 0, gap * gap, 0.0)
            return value

        return derivatives(objective, at, list(layout.row_blocks), order)

    def by_row(theta: Array) -> Point:
        return total(layout, data, task, theta, row_terms)

    if not tallied:
        return by_row
    by_count = _by_distinct_count(layout, data, task, order)
    if not (kernel or family.bound):
        return by_count
    if family.count_term_reads:
        return lambda theta: jax.tree.map(jnp.add, by_row(theta), by_count(theta))
    constant = by_count(jnp.zeros(layout.size)).value
    return lambda theta: (point := by_row(theta))._replace(value=point.value + constant)


def bound_slack(layout: Layout, y: Array, at: At) -> list[Array]:
    """The family's slack on the rows that its bound applies to, and 1 on the others."""
    applies = y > (0 if layout.family.predictors[0].positives_only else -1)
    return [jnp.where(applies, gap, 1.0) for gap in layout.family.slack(at)]
