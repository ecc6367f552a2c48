"""Covariances that do not trust the family: the sandwich over rows, over clusters or over time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...core import likelihood, tiles
from ...core.layout import Layout
from ...families.derivatives import derivatives
from ...families.rowwise import SMALL_PIECE
from ...runtime.batch import pieces
from ...runtime.records import take
from ...xla.products import Products, add_up
from ..absorbed.leverage import restored, taken_information
from ..problem import Problem, diagonal
from ..series import Series
from . import leverage
from .clusters import Clusters, root_of
from .hac import Hac, newey_west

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
    lags: np.ndarray


def row_scatter(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    """The count predictor's squared scores, over the information that the model expects them to equal."""

    def products(number: Array) -> Any:
        tile, at = likelihood.load(layout, data, task, task["theta"], number)
        _, first, second = derivatives(lambda at: layout.family.kernel(tile["y"], at), at, ["count"])
        return list(map(Products, tiles.weigh(tile["weights"], [jnp.square(first["count"]), second["count", "count"]])))

    squares, bends = add_up(products, layout.stages * tiles.in_fit(data, task))
    return -squares[0, 0] / bends[0, 0]


def scatter(problem: Problem, fits: np.ndarray, theta: np.ndarray) -> np.ndarray:
    problem, fits = problem.given_intercepts(fits, theta)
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


def _over_time(problem: Problem, fits: np.ndarray, theta: np.ndarray, contrasts: np.ndarray | None) -> Hac:
    found = [
        newey_west(Series(problem.batch.take(fits[own])), theta[own], problem.options.lags, take(contrasts, own))
        for own in pieces(problem.batch.size[fits], SMALL_PIECE)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *found)


def plain(
    problem: Problem, fits: np.ndarray, theta: np.ndarray, bread: np.ndarray, clusters: Clusters | None = None
) -> tuple[np.ndarray, Any, np.ndarray]:
    """The large-sample covariance, the number of clusters, and the lags."""
    (problem, fits), none = problem.given_intercepts(fits, theta), np.zeros((len(fits), 0))
    if problem.options.cov == "hac":
        found = _over_time(problem, fits, theta, None)
        return bread @ found.meat @ bread, np.nan, found.lags[:, None]
    if problem.options.cov == "cluster":
        clusters = clusters or Clusters(problem, fits)
        return bread @ clusters.scores(theta) @ bread, clusters.count, none
    return bread @ leverage.scores(problem, fits, theta, bread, corrected=False) @ bread, np.nan, none


def corrected(
    problem: Problem,
    fits: np.ndarray,
    theta: np.ndarray,
    bread: np.ndarray,
    contrasts: np.ndarray,
    joint: bool = False,
    clusters: Clusters | None = None,
) -> Sandwich:
    """For a model-based fit, only the degrees of freedom and what they come from."""
    residual = 1 - problem.intercepts[fits] / problem.whole.weight[fits]
    problem, fits = problem.given_intercepts(fits, theta)
    bread, lags = bread if clusters else _refined(problem, fits, theta, bread), np.zeros((len(fits), 0))
    cov, sides, count = problem.options.cov, bread, np.full(len(fits), np.nan)
    if cov == "cluster":
        clusters, sides = clusters or Clusters(problem, fits), root_of(bread)
        meat, count = clusters.corrected(theta, sides, contrasts, joint), clusters.count
    elif cov == "hac":
        found, sides = _over_time(problem, fits, theta, contrasts), root_of(bread)
        df = np.broadcast_to(found.df.min(axis=1, keepdims=True), found.df.shape) if joint else found.df
        spread = np.eye(bread.shape[1]) / df.min(axis=1)[:, None, None]
        meat = leverage.Meat(sides.mT @ found.meat @ sides, bread[:, :0, :0], spread, 0 * spread, df, found.widening)
        lags = found.lags[:, None]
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
    if (residual < 1).any():
        taken = taken_information(problem.batch.take(fits), theta, cov == "cluster", not problem.options.sampling)
        covariance = restored(covariance, root_of(bread), taken)
        meat = meat if cov == "cluster" else meat._replace(df=meat.df * residual[:, None])
    if cov != "model" and len(few := np.flatnonzero(_few_events(problem, fits))):
        # Counts that vary less than the model says, as 0 and 1 do, lower the floor.
        least = np.nan_to_num(scatter(problem, fits[few], theta[few]), nan=1).clip(0, 1)
        covariance[few] = _floored(covariance[few], working[few], least)
    return Sandwich(covariance, working, spread, lost, np.fmax(meat.df, 1), meat.widening, count, lags)
