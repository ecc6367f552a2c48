"""The likelihood of groups with their random effects integrated out, by adaptive Gauss-Hermite quadrature.

One task is a *slab*: LANES groups of one fit side by side, with their first rows, then their second rows, and so on.
A group's sums then need no scatter, and neither the number of groups nor their sizes is compiled in.

The derivatives are Louis's (1982): the gradient is the posterior mean of the score, and the information is the
posterior mean of the information less the score's posterior variance. They need only each row's first two derivatives.
"""

from collections.abc import Mapping
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..families.averaged import normal_rule
from ..families.derivatives import RowTerms, derivatives, pairs
from ..families.order import to_order
from ..xla.fusion import apart, in_groups, together
from ..xla.internals import portable
from ..xla.special import exp, log
from . import likelihood, tiles
from .blocks import linear_combination
from .layout import Layout, Values
from .objective import Point

# The groups and the nodes that are worked on together.
LANES, NODES = 16, 8
# By the number of dimensions: the nodes along each, in the rules that a fit tries in turn.
_LADDERS = {1: (8, 16, 32, 64, 128, 256, 512), 2: (5, 8, 12, 18, 27, 40, 64, 100, 150)}
MOST_DIMENSIONS = max(_LADDERS)
# In posterior SDs: where the nodes end, and where a trapezoid rule's begin to spread out.
_REACH, _CORE = 13.0, 2.5
# A posterior that needs more nodes than this has a cliff or a second peak, and few of Gauss-Hermite's lie near those.
_MOST_HERMITE = 32
_NO_WEIGHT = -1e300


class Rules(NamedTuple):
    # (1 + dimensions, nodes): the log of each node's weight over the normal density there, and then the node.
    table: np.ndarray
    # Of each rule: its nodes along one dimension, its place in the table, and its blocks of NODES.
    points: np.ndarray
    start: np.ndarray
    blocks: np.ndarray


def _trapezoid(points: int) -> tuple[np.ndarray, np.ndarray]:
    """For the mean over a standard normal, with even steps in the inverse hyperbolic sine."""
    steps = np.linspace(-1, 1, points) * np.arcsinh(_REACH / _CORE)
    nodes = _CORE * np.sinh(steps)
    return nodes, np.cosh(steps) * np.exp(-(nodes**2) / 2)


@cache
def rules(dimensions: int, points: int | None) -> Rules:
    """The one rule of so many points, or else a ladder of finer and finer ones."""
    ladder, tables = _LADDERS[dimensions] if points is None else (points,), []
    for count in ladder:
        nodes, weights = normal_rule(count) if points or count <= _MOST_HERMITE else _trapezoid(count)
        near = np.flatnonzero(np.abs(nodes) < _REACH)
        chosen = np.array(list(product(near, repeat=dimensions))).T
        squares = (nodes[chosen] ** 2).sum(axis=0)
        table = np.vstack([np.log(weights[chosen] / weights.sum()).sum(axis=0) + squares / 2, nodes[chosen]])
        table = table[:, squares < _REACH**2]
        spare = np.tile(np.r_[_NO_WEIGHT, np.zeros(dimensions)][:, None], -table.shape[1] % NODES)
        tables.append(np.hstack([table, spare]))
    sizes = np.array([table.shape[1] for table in tables])
    return Rules(np.hstack(tables), np.array(ladder), np.cumsum(sizes) - sizes, sizes // NODES)


@portable
class Posterior(NamedTuple):
    """Of each group's effects, in the rule's own coordinates. Well placed nodes give a mean of 0 and variances of 1."""

    mean: Values  # (dimensions, LANES)
    covariance: Values  # (dimensions, dimensions, LANES)
    # The derivative of the mean by the coefficients: (dimensions, coefficients, LANES).
    sensitivity: Values


def _flat(values: Array) -> Array:
    return jnp.broadcast_to(values, (NODES, LANES)).ravel()


def _square(values: Array) -> Array:
    return values.reshape(NODES, LANES)


def _over_nodes(values: Array) -> Array:
    """From (..., NODES, LANES). XLA would not vectorise a reduction along this axis."""
    return linear_combination([1.0] * NODES, [values[..., node, :] for node in range(NODES)])


class _Slab:
    """The task has "theta", and the effects' "centre" (dimensions, LANES) and "root" of their covariance."""

    def __init__(self, layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> None:
        self.layout, self.data, self.task = layout, data, task
        self.depth = tiles.count(task["size"], LANES)
        moved = {dimension.name: dimension.part for dimension in layout.dimensions}
        self.names = [name for name in layout.row_blocks if name not in moved]
        # A loading moves its part's predictor by u, so the chain rule needs no further derivative.
        self.through = {name: name for name in self.names} | moved

    def _row(self, index: Array, effects: Mapping[str, Array]) -> tuple[tiles.Tile, tiles.Tile, dict[str, Array]]:
        """One row of each group; and at every node its outcome and weight, and its predictors."""

        def load() -> tuple[tiles.Tile, dict[str, Array]]:
            tile = tiles.load(self.data, self.task, index, LANES)
            return tile, likelihood.predictors(self.layout, tile, self.task["theta"])

        tile, at = apart(index, load)

        def spread() -> tuple[tiles.Tile, dict[str, Array]]:
            own = {name: values for name, values in at.items() if name not in effects}
            for name, u in effects.items():
                own[self.through[name]] += at[name] * u
            return jax.tree.map(_flat, ({"y": tile["y"], "weights": tile["weights"]}, own))

        return tile, *apart(index, spread)

    def log_likelihood(self, effects: Mapping[str, Array], depth: Array) -> Array:
        """Of each group at each node."""

        def add(index: Array, total: Array) -> Array:
            _, row, at = self._row(index, effects)
            with to_order(0):
                return total + tiles.weigh(row["weights"], self.layout.family.kernel(row["y"], at))

        return _square(lax.fori_loop(jnp.zeros_like(depth), depth, add, jnp.zeros(NODES * LANES)))

    def differentiate(self, effects: Mapping[str, Array], shares: Array, depth: Array) -> tuple[Array, Any]:
        """Each group's score at each node, and the mean of the Hessian by its ``shares``, as blocks in lanes."""
        layout, through = self.layout, self.through

        def of_row(index: Array) -> tuple[dict[str, Array], dict[tuple[str, str], Array]]:
            tile, row, at = self._row(index, effects)
            terms = derivatives(lambda at: layout.family.kernel(row["y"], at), at, self.names)
            # A node with no share may have overflowed.
            weights = row["weights"] * (shares.ravel() > 0)
            first, second = jax.tree.map(_square, tiles.weigh(weights, (terms.first, terms.second)))

            def mean(a: str, b: str) -> Array:
                pair = tuple(sorted((through[a], through[b]), key=self.names.index))
                return _over_nodes(shares * effects.get(a, 1.0) * effects.get(b, 1.0) * second[pair])

            means = in_groups({(a, b): mean(a, b) for a, b in pairs(list(layout.row_blocks))})
            designs = likelihood.jacobians(layout, tile)
            scores = {name: _times(designs[name])[:, None] * first[through[name]] for name in layout.row_blocks}
            hessian = {
                (a, b): term
                * _times(designs[a])[:, None]
                * _times(likelihood.right_factor(layout, tile, designs, a, b))
                for (a, b), term in means.items()
            }
            return scores, hessian

        traced = jax.jit(of_row, inline=True)
        zeros = jax.tree.map(jnp.zeros_like, traced.eval_shape(depth))
        scores, hessian = lax.fori_loop(
            jnp.zeros_like(depth), depth, lambda index, sums: jax.tree.map(jnp.add, sums, traced(index)), zeros
        )
        by_block = [sum(scores[name] * effects.get(name, 1.0) for name in block.row_names) for block in layout.blocks]
        return jnp.concatenate(by_block), hessian


def _times(design: Array | None) -> Array:
    return jnp.ones((1, LANES)) if design is None else design


def integrate(
    static: tuple[Layout, int | None], data: Mapping[str, Array], task: Mapping[str, Any]
) -> tuple[Point, Posterior]:
    """The task also has its "rule" and "blocks" from ``rules``, and says which lanes are "used"."""
    layout, points = static
    slab, dimensions, blocks = _Slab(layout, data, task), layout.dimensions, task["blocks"]
    table, count = jnp.asarray(rules(len(dimensions), points).table), len(dimensions)

    def nodes(block: Array) -> tuple[Array, Array, dict[str, Array]]:
        own = lax.dynamic_slice_in_dim(table, task["rule"] + NODES * block, NODES, 1)[..., None]
        z = jnp.broadcast_to(own[1:], (count, NODES, LANES))
        u = [task["centre"][d] + linear_combination(task["root"][d], z) for d in range(count)]
        names = (dimension.name for dimension in dimensions)
        return own[0] - linear_combination(u, u) / 2, z, dict(zip(names, u, strict=True))

    def visit(number: Array, state: dict[str, Any]) -> dict[str, Any]:
        """The first round finds the total. The second, which begins on its last block, weighs the derivatives."""
        counting, weighing = number < blocks, number >= blocks - 1
        block = jnp.where(counting, number, number - blocks)
        prior, z, effects = apart(number, lambda: nodes(block))
        # Most rules have only two blocks, so the first one's values are kept for the second round.
        kept = number == blocks
        joint = jnp.where(kept, state["first"], prior + slab.log_likelihood(effects, slab.depth * ~kept))
        joint = jnp.where(joint < jnp.inf, joint, -jnp.inf)
        peak = apart(number, lambda: jnp.maximum(state["peak"], joint.max(axis=0)))
        heights = exp(apart(number, lambda: (joint - peak).ravel()))
        total = state["total"] * exp(state["peak"] - peak) + counting * _over_nodes(_square(heights))
        shares = apart(number, lambda: _square(heights) * (task["used"] * weighing / total))
        scores, hessian = slab.differentiate(effects, shares, slab.depth * weighing)
        both = apart(number, lambda: jnp.concatenate([z, scores]))
        weighted = together(both * shares)
        sums = _over_nodes(weighted), _over_nodes(weighted[:, None] * both), hessian
        first = jnp.where(number == 0, joint, state["first"])
        return {"first": first, "peak": peak, "total": total, "sums": jax.tree.map(jnp.add, state["sums"], sums)}

    state: dict[str, Any] = {
        "first": jnp.zeros((NODES, LANES)),
        "peak": jnp.full(LANES, _NO_WEIGHT),
        "total": jnp.zeros(LANES),
    }
    hessian = {(a, b): jnp.zeros((*_block_shape(layout, a, b), LANES)) for a, b in pairs(list(layout.row_blocks))}
    size = count + layout.size
    state["sums"] = jnp.zeros((size, LANES)), jnp.zeros((size, size, LANES)), hessian
    state = lax.fori_loop(jnp.zeros_like(blocks), 2 * blocks - 1, visit, state)

    mean, square, hessian = state["sums"]
    covariance = together(square - mean[:, None] * mean)
    volume = jnp.prod(jnp.stack([task["root"][d, d] for d in range(count)]), axis=0)
    value = jnp.where(task["used"], state["peak"] + log(state["total"] * volume), 0.0).sum()
    sums = RowTerms(value[None, None], {}, {pair: lanes.sum(axis=-1) for pair, lanes in hessian.items()})
    information = likelihood.assembled(layout, sums).information - covariance[count:, count:].sum(axis=-1)
    posterior = Posterior(mean[:count], covariance[:count, :count], covariance[:count, count:])
    return Point(value, mean[count:].sum(axis=-1), information), posterior


def _block_shape(layout: Layout, a: str, b: str) -> tuple[int, int]:
    left, right = layout.row_blocks[a], layout.row_blocks[b]
    return left.width, layout.per_threshold if left is right is layout.thresholds else right.width
