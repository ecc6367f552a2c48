"""Ordinal fits in which chosen slopes differ by threshold, for testing proportional odds."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..errors import MAX_COLUMNS, InputError
from ..families.ordinal import FAR
from . import likelihood, newton, tiles
from .batch import Batch, Layout, Options
from .chunk import Chunk
from .derivatives import derivatives
from .device import default_plan
from .levels import recode
from .problem import MOST_EVALUATIONS, Problem, diagonal
from .run import chunks_of


def climb_nominal(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> tuple[Array, Array]:
    """The coefficients are a row shared by all thresholds, then each threshold's departure from it."""
    cuts = jnp.arange(layout.widths[1], dtype=float)[:, None]

    def evaluate(theta: Array) -> likelihood.Point:
        def partial_sums(index: Array) -> likelihood.Point:
            tile = tiles.load(data, task, index)
            y, x = tile["y"], (tile["count"] - task["centre"][:, None]) * task["unit"][:, None]
            designs = {
                side: (jnp.concatenate([jnp.ones((1, len(y))), y == cuts + shift])[:, None] * x).reshape(-1, len(y))
                for side, shift in (("lower", 1), ("upper", 0))
            }
            at = {
                "count": tile.get("offset", jnp.zeros_like(y)),
                "lower": jnp.where(y > 0, theta @ designs["lower"], -FAR),
                "upper": jnp.where(y < task["top"], theta @ designs["upper"], FAR),
            }
            terms = derivatives(lambda at: layout.family.kernel(y, at), at, list(designs))
            value, first, second = tiles.weigh(tile["weights"], terms)
            blocks = [(term * designs[a]) @ designs[b].T for (a, b), term in second.items()]
            gradient = designs["lower"] @ first["lower"] + designs["upper"] @ first["upper"]
            information = -(blocks[0] + blocks[1] + blocks[1].T + blocks[2])
            return likelihood.Point(value, gradient[:, None], information[..., None])

        return tiles.add_up(partial_sums, tiles.count(task["size"]))

    found = newton.climb(evaluate, task["theta"], task["geometry"], jnp.asarray(MOST_EVALUATIONS))
    return found.loglik, found.finished


@np.errstate(all="ignore")
def _one_chunk(batch: Batch, kept: np.ndarray, freed: np.ndarray) -> np.ndarray:
    batch, levels = recode(batch)
    width, cuts = batch.layout.widths
    if (size := width * (cuts + 1)) > MAX_COLUMNS:
        raise InputError(f"Slopes for every threshold need {size:,} coefficients. Group the outcome's levels.")
    # Each fit needs room for the wider matrices.
    plan = replace(default_plan(), width=1, slots=max(1, 2**16 // size**2))
    problem = Problem(Chunk(batch, plan, threading.Event()), Options(), levels)
    # Standardising keeps each column's slopes apart, which a change of basis would not.
    centre = np.where(np.arange(width) > 0, problem.whole.centre, 0)
    spread = problem.whole.gram - centre[:, None] * problem.whole.centre[..., None]
    spread[:, 1:, 0] = 0
    unit = np.where(kept, diagonal(spread) ** -0.5, 0)
    metric = np.kron(np.eye(cuts + 1), spread * unit[:, None] * unit[..., None])

    below, present = levels.weights.cumsum(axis=1), levels.weights[:, 1:] > 0
    logits = np.log(below[:, :-1] / (below[:, -1:] - below[:, :-1]))
    theta = np.zeros((len(batch), cuts + 1, width))
    theta[:, 0, 0], theta[:, 1:, 0] = logits[:, 0], np.where(present, logits - logits[:, :1], 0)
    if "offset" in batch.columns:
        theta[:, 0, 0] -= np.einsum("fi,fi->f", problem.whole.fits["linked"], problem.whole.centre)
    task = {"theta": theta.reshape(len(batch), -1), "centre": centre, "unit": unit, "top": present.sum(axis=1)}
    found = []
    for columns in freed:
        free = np.zeros(theta.shape)
        free[:, 0], free[:, 2:] = kept, present[:, 1:, None] & (kept & np.r_[True, columns])[:, None]
        task["geometry"] = newton.Geometry(metric, free.reshape(len(batch), -1), problem.whole.weight)
        loglik, finished = problem.chunk.run(climb_nominal, batch.layout, problem.fits, task, small=False)
        found.append(np.where(finished, loglik, np.nan))
    return np.stack(found, axis=1)


def nominal_logliks(batch: Batch, kept: np.ndarray, freed: np.ndarray) -> np.ndarray:
    """Each fit's log-likelihood for each row of ``freed``, which marks the columns whose slopes may differ.

    ``kept`` marks each fit's columns that are not aliased.
    """
    kept, found = np.pad(kept, ((0, 0), (1, 0)), constant_values=True), np.zeros((len(batch), len(freed)))
    for fits in chunks_of(batch, replace(default_plan(), slots=32)):
        found[fits] = _one_chunk(batch.take(fits), kept[fits], freed)
    return found
