"""Covariances that do not trust the family: the sandwich over rows or over clusters."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...core import likelihood, tiles
from ...core.layout import Layout
from ...families.derivatives import derivatives
from ...xla.products import Products, add_up
from ..problem import Problem, diagonal
from . import leverage
from .clusters import Clusters, root_of

# With fewer rows than this with an event, for each slope, the fit bends to them and a sandwich is far too narrow.
ENOUGH_EVENTS = 20


class Sandwich(NamedTuple):
    """``Estimates`` says what these are."""

    covariance: np.ndarray
    working: np.ndarray
    spread: np.ndarray
    lost: np.ndarray
    df: np.ndarray
    widening: np.ndarray
    clusters: np.ndarray


def row_scatter(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    """The count predictor's squared scores, over the information that the model expects them to equal."""

    def products(number: Array) -> Any:
        tile, at = likelihood.load(layout, data, task, task["theta"], number)
        _, first, second = derivatives(lambda at: layout.family.kernel(tile["y"], at), at, ["count"])
        return list(map(Products, tiles.weigh(tile["weights"], [jnp.square(first["count"]), second["count", "count"]])))

    squares, bends = add_up(products, layout.stages * tiles.in_fit(data, task))
    return -squares[0, 0] / bends[0, 0]


def scatter(problem: Problem, fits: np.ndarray, theta: np.ndarray) -> np.ndarray:
    return problem.chunk.run(row_scatter, problem.layout, fits, {"theta": theta})


def _few_events(problem: Problem, fits: np.ndarray) -> np.ndarray:
    family, rows, means = problem.family, problem.whole.weight[fits], problem.whole.means
    if family.link == "identity":
        return np.zeros(len(fits), bool)
    events = rows * (1 - means["zero"][fits])
    if problem.levels is not None:
        events = rows - problem.levels.weights[fits].max(axis=1)
    elif family.link == "logit":
        # Failures may be the rare events.
        events = np.minimum(events, rows * means["y"][fits] * (1 / means["share"][fits] - 1))
    slopes = (problem.scales.pivots[fits, problem.layout.spans["count"]] > 0).sum(axis=1) - 1
    # Unequal weights already cost degrees of freedom.
    return events < ENOUGH_EVENTS * (np.minimum(slopes, 1) if problem.options.sampling else slopes)


def _floored(covariance: np.ndarray, bread: np.ndarray, least: np.ndarray) -> np.ndarray:
    """At least that multiple of the model's covariance, in every direction."""
    root = root_of(bread)
    unit = np.where((size := np.linalg.norm(root, axis=2, keepdims=True)) > 0, size, 1)
    whiten = np.linalg.pinv(root / unit, rtol=1e-7) / unit.mT
    values, vectors = np.linalg.eigh(whiten @ covariance @ whiten.mT)
    directions = root @ vectors
    return covariance + (directions * np.maximum(least[:, None] - values, 0)[:, None]) @ directions.mT


def _refined(problem: Problem, fits: np.ndarray, theta: np.ndarray, bread: np.ndarray) -> np.ndarray:
    """The bread is from before Newton's last small step, which is too rough to tell a leverage of 1."""
    information = problem.maximize(fits, theta, np.ones(theta.shape, bool), limit=1).information
    change = bread - bread @ information @ bread
    slight = (np.abs(diagonal(change)) <= 0.1 * diagonal(bread) + 1e-300).all(axis=1)
    return np.where(slight[:, None, None], bread + change, bread)


def plain(problem: Problem, fits: np.ndarray, theta: np.ndarray, bread: np.ndarray) -> tuple[np.ndarray, Any]:
    """The large-sample covariance, and the number of clusters."""
    if problem.options.cov == "cluster":
        clusters = Clusters(problem, fits)
        return bread @ clusters.scores(theta) @ bread, clusters.count
    return bread @ leverage.scores(problem, fits, theta, bread, corrected=False) @ bread, np.nan


def corrected(
    problem: Problem, fits: np.ndarray, theta: np.ndarray, bread: np.ndarray, contrasts: np.ndarray, joint: bool = False
) -> Sandwich:
    """For a model-based fit, only the degrees of freedom and what they come from."""
    bread = _refined(problem, fits, theta, bread)
    cov, sides, count = problem.options.cov, bread, np.full(len(fits), np.nan)
    if cov == "cluster":
        clusters, sides = Clusters(problem, fits), root_of(bread)
        meat, count = clusters.corrected(theta, sides, contrasts, joint), clusters.count
    else:
        meat = leverage.freedom(problem, fits, theta, bread, contrasts, joint)
    if cov == "sandwich":
        meat = meat._replace(scores=leverage.scores(problem, fits, theta, bread, corrected=True))
    scores, spread, lost = (
        np.nan_to_num(sides @ own @ sides.mT, posinf=0, neginf=0) for own in (meat.scores, meat.spread, meat.lost)
    )
    working = sides @ meat.working @ sides.mT if meat.working.size else bread
    # What has no residual to go by keeps the model's variance.
    covariance = bread.copy() if cov == "model" else scores + lost
    if cov != "model" and len(few := np.flatnonzero(_few_events(problem, fits))):
        # Counts that vary less than the model says, as 0 and 1 do, lower the floor.
        least = np.nan_to_num(scatter(problem, fits[few], theta[few]), nan=1).clip(0, 1)
        covariance[few] = _floored(covariance[few], working[few], least)
    return Sandwich(covariance, working, spread, lost, np.fmax(meat.df, 1), meat.widening, count)
