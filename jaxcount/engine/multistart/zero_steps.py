"""Starts for a zero part that is a step: certain beyond the last positive count, and absent before it.

That limit beats the model without inflation whenever the most extreme row is a zero, yet Newton's method
from a gentle slope seldom finds it.
"""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...core import likelihood, tiles
from ...core.layout import Layout
from ...runtime.records import take
from ...xla.fusion import apart
from ..problem import Problem
from .directions import axes, mixes, per_deviation

# For each fit; and the smallest angle, in radians, by which a step is turned.
_STEPS_TRIED, _FINEST_TURN = 3, 0.003
# Refitting without a step's zeros gains at most about this multiple of their cost, and this much more.
_REFIT_FACTOR, _REFIT_GAIN = 2, 3
# How far the zero predictor rises from the last positive count to the first zero beyond it.
_RISE = 12
# Places along a direction, and gains, that agree to so many decimals are tied.
_DECIMALS = 9
# Oblique directions, and how many of them are enough for the levels of factors.
_OBLIQUE, _AMONG_LEVELS = 512, 128
# Directions are taken this many at a time.
_BLOCK = 8


def smooth_zero(problem: Problem, fits: np.ndarray) -> np.ndarray:
    """Whether the zero part has a covariate that is more than an indicator."""
    return np.asarray(~problem.indicator[fits, problem.layout.spans["zero"]].all(axis=1))


def _directions(width: int) -> np.ndarray:
    """The axes and then oblique ones, each both ways round, in whole blocks.

    The oblique ones shrink, so that added to a unit direction they turn it by ever finer angles.
    """
    lengths = np.geomspace(1, _FINEST_TURN, _OBLIQUE * (width > 2))
    ways = np.concatenate([axes(width), mixes(len(lengths), width) * lengths[:, None]])
    return np.pad(np.stack([ways, -ways], axis=1).reshape(-1, width), ((0, -2 * len(ways) % _BLOCK), (0, 0)))


def beyond_the_positives(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> tuple[Array, ...]:
    """For each direction: the last positive count, the first zero past it, and what all those zeros cost."""
    ways = (task["around"] + _directions(len(data["zero"])) * task["scale"]).reshape(-1, _BLOCK, len(data["zero"]))

    def along(tile: tiles.Tile, block: Array) -> Array:
        return reduce(jnp.add, (own[:, None] * row for own, row in zip(ways[block].T, tile["zero"], strict=True)))

    def furthest(index: Array, edge: Array) -> Array:
        tile = apart(index, lambda: tiles.load(data, task, index))
        positive = (tile["weights"] > 0) & (tile["y"] > 0)

        def widen(block: Array, edge: Array) -> Array:
            own = jnp.where(positive, along(tile, block), -jnp.inf).max(axis=1)
            return lax.dynamic_update_index_in_dim(edge, jnp.maximum(edge[block], own), block, 0)

        return lax.fori_loop(0, task["blocks"], widen, edge)

    def past(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tile, at = likelihood.load(layout, data, task, task["theta"], index)
        cost = tiles.weigh(tile["weights"], -layout.family.log_prob(tile["y"], at))

        def add(block: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
            place = along(tile, block)
            beyond = (tile["weights"] > 0) & (place > edge[block][:, None] + 10.0**-_DECIMALS)
            first = jnp.minimum(found[0][block], jnp.where(beyond, place, jnp.inf).min(axis=1))
            gain = found[1][block] + jnp.where(beyond, cost, 0.0).sum(axis=1)
            return jax.tree.map(
                lambda old, new: lax.dynamic_update_index_in_dim(old, new, block, 0), found, (first, gain)
            )

        return *lax.fori_loop(0, task["blocks"], add, state[:2]), state[2] - cost.sum()

    zeros, count = jnp.zeros(ways.shape[:2]), tiles.in_fit(data, task)
    edge = lax.fori_loop(0, count, furthest, zeros - jnp.inf)
    first, gain, loglik = lax.fori_loop(0, count, past, (zeros + jnp.inf, zeros, jnp.zeros(())))
    return edge.ravel(), first.ravel(), gain.ravel(), loglik


def step_starts(
    problem: Problem, fits: np.ndarray, plain: np.ndarray, to_beat: np.ndarray, oblique: bool, around: Any = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The steps that add most to the coefficients ``plain``, which have no inflation, if they come near the best.

    They face every way, or fan out ``around`` some zero coefficients. Each fit's best comes first.
    """
    scale = per_deviation(take(problem.stats["zero"], fits))
    ways = _directions(scale.shape[1])[: None if oblique else 2 * len(axes(scale.shape[1]))]
    around = np.where(scale > 0, around / scale, 0)
    around = scale * np.nan_to_num(around / np.linalg.norm(around, axis=1, keepdims=True))
    enough = 2 * (len(axes(scale.shape[1])) + np.where(smooth_zero(problem, fits), _OBLIQUE, _AMONG_LEVELS))
    task = {"theta": plain, "scale": scale, "around": around, "blocks": -(-np.minimum(len(ways), enough) // _BLOCK)}
    edge, first, gain, loglik = problem.chunk.run(beyond_the_positives, problem.layout, fits, task, padded=False)
    gain = np.round(gain[:, : len(ways)], _DECIMALS)
    order = np.argsort(-gain, axis=1, kind="stable")
    gain = np.take_along_axis(gain, order, axis=1)
    distinct = (gain > 0) & (np.diff(gain, prepend=np.inf) < 0)
    hopeful = distinct & (_REFIT_FACTOR * gain + _REFIT_GAIN + loglik[:, None] > to_beat[:, None])
    owner, rank = np.nonzero(hopeful & (hopeful.cumsum(axis=1) <= _STEPS_TRIED))
    way, theta = order[owner, rank], plain[owner]
    low, high = edge[owner, way, None], first[owner, way, None]
    step = around[owner] + ways[way] * scale[owner] - (low + high) / 2 * problem.ones("zero")[fits[owner]]
    theta[:, problem.layout.spans["zero"]] = step * _RISE / (high - low) + problem.level("zero")[fits[owner]]
    return owner, theta
