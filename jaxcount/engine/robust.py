"""Covariances that do not trust the family: sandwich, cluster, and a quasi-likelihood scale."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from ..families.contract import At
from ..families.derivatives import RowTerms, derivatives
from ..families.special import reciprocal
from . import likelihood, thresholds, tiles
from .batch import Layout, span_rows
from .problem import Problem
from .products import Products, add_up


def _scores(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any], index: Array) -> Array:
    """Each row's derivative by the coefficients, for one tile: (coefficients, rows)."""
    names, stages = likelihood.row_names(layout), thresholds.stages(layout)

    def of_pass(number: Array) -> Array:
        tile, at = likelihood.load(layout, data, task, task["theta"], number)
        first = derivatives(lambda at: layout.family.log_prob(tile["y"], at), at, names, order=1).first
        designs, scores = likelihood.row_designs(layout, tile), tiles.weigh(1.0 * (tile["weights"] > 0), first)
        blocks = {name: own[None] if designs[name] is None else own * designs[name] for name, own in scores.items()}
        return jnp.concatenate([blocks[p] if p in blocks else blocks["lower"] + blocks["upper"] for p in layout.spans])

    zeros = jnp.zeros((layout.size, tiles.length(data)))
    return lax.fori_loop(index * stages, (index + 1) * stages, lambda number, total: total + of_pass(number), zeros)


def score_products(static: tuple[Layout, bool], data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    layout, sampling = static

    def products(index: Array) -> Products:
        scores = _scores(layout, data, task, index)
        # A frequency stands for that many rows, whereas a sampling weight scales one row's score.
        weights = tiles.apart(index, lambda: tiles.load(data, task, index)["weights"] ** (1 + sampling))
        return Products(weights, scores, scores)

    return add_up(products, tiles.in_fit(data, task))


def tile_scores(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    return tiles.load(data, task, task["tile"])["weights"] * _scores(layout, data, task, task["tile"])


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


def _cluster_products(problem: Problem, fits: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    chunk, places = problem.chunk.suited(fits)
    batch, tile = chunk.batch.take(places), chunk.tile
    counts = -(-batch.size // tile)
    owner = np.repeat(np.arange(len(fits)), counts)
    task = {"theta": theta[owner], "tile": span_rows(np.zeros_like(counts), counts)}
    scores = chunk.run(tile_scores, problem.layout, places[owner], task)
    used, labels = batch.stacked_weights() > 0, batch.stacked("cluster")
    rows = span_rows((np.cumsum(counts) - counts) * tile, batch.size)[used]
    stride = int(labels.max()) + 1
    cells, keys = pd.factorize((batch.owners * stride + labels)[used], sort=True)
    sums = np.stack([np.bincount(cells, scores[:, j].ravel()[rows]) for j in range(problem.layout.size)], axis=1)
    clusters = np.bincount(keys // stride, minlength=len(fits))
    products = np.stack([own.T @ own for own in np.split(sums, np.cumsum(clusters)[:-1])])
    return products * np.where(clusters > 1, clusters / (clusters - 1), np.nan)[:, None, None], clusters


def sandwich(problem: Problem, fits: np.ndarray, theta: np.ndarray, bread: np.ndarray) -> tuple[np.ndarray, Any]:
    """The sandwich covariance, and the number of clusters."""
    if problem.options.cov == "cluster":
        meat, clusters = _cluster_products(problem, fits, theta)
        return bread @ meat @ bread, clusters
    meat = problem.chunk.run(score_products, (problem.layout, problem.options.sampling), fits, {"theta": theta})
    return bread @ meat @ bread, np.nan


def statistic(problem: Problem, fits: np.ndarray, theta: np.ndarray, kind: str) -> np.ndarray:
    return problem.chunk.run(misfit, (problem.layout, kind), fits, {"theta": theta})
