"""One Poisson fit to many sites, each with an intercept that is never a column.

Given the slopes, a site's intercept makes its fitted total equal its observed one. Covariates that
are centred within sites, weighting by the fitted means, are orthogonal to those intercepts. So an
ordinary fit to centred covariates improves the slopes, and in the end has the full model's errors.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..engine.batch import Batch, Column, Layout, Options
from ..engine.estimates import Estimates, Status
from ..engine.problem import diagonal
from ..engine.run import fit_batches
from ..families.poisson import Poisson

_ROUNDS = 50
# With fewer rows than this with an event, for each slope, the fit bends to them and a sandwich is far too narrow.
_ENOUGH_EVENTS = 20


class Sites(NamedTuple):
    """Rows in order of site, and sites in order of the pool that they belong to."""

    # "y", "count", "offset", "weights" (0 on rows that do not count) and perhaps "cluster".
    columns: dict[str, np.ndarray]
    size: np.ndarray
    pool: np.ndarray
    margins: dict[str, np.ndarray]


def fit(sites: Sites, options: Options) -> Estimates:
    columns, start = sites.columns, np.cumsum(sites.size) - sites.size
    size = np.bincount(sites.pool, sites.size).astype(int)

    def each(values: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        return np.repeat(combine.reduceat(values, start, axis=-1), sites.size, axis=-1)

    totals = each(columns["weights"] * np.nan_to_num(columns["y"]))
    # A site with no events has an intercept of minus infinity, and says nothing about the slopes.
    weights = columns["weights"] * (totals > 0)
    design = np.where(weights > 0, np.ascontiguousarray(columns["count"].T), np.nan)
    # Exactly 0 where a column is constant within sites, so that it is aliased and not noise.
    design = np.nan_to_num(design - each(design, np.fmin))
    given = {name: Column(values, np.cumsum(size) - size) for name, values in (columns | {"weights": weights}).items()}
    batch = Batch(Layout.of(Poisson(), {"count": len(design)}), size, given, sites.margins)
    slopes, settled, reached = np.zeros((len(size), len(design))), np.zeros(len(size), bool), np.zeros(len(size))
    for left in reversed(range(_ROUNDS + 1)):
        with np.errstate(all="ignore"):
            rows = np.repeat(slopes.T, size, axis=1)
            linear = np.where(weights > 0, columns["offset"] + np.einsum("jr,jr->r", design, rows), -1e300)
            linear -= each(linear, np.maximum)
            share = np.nan_to_num(weights * np.exp(linear) / (mass := each(weights * np.exp(linear))))
            centred = design - each(design * share)
            # A centre that is only a separated row's vanishing share would hide the separation.
            centred[np.abs(centred) < 1e-11 * each(design, np.maximum)] = 0
            offset = np.where(weights > 0, linear + np.log(totals / mass) - np.einsum("jr,jr->r", centred, rows), 0)
        last = settled.all() or not left
        own = options if last else replace(options, cov="model")
        (found,) = fit_batches([(batch.with_stacked(count=centred.T, offset=offset), own)])
        if last:
            break
        settled = ~(np.abs(found.loglik - reached) > 1e-9 + 1e-13 * np.abs(reached))
        slopes, reached, by_model = np.nan_to_num(found.theta), found.loglik, diagonal(found.covariance)
    # A frequency stands for that many rows.
    counted = weights > 0 if options.sampling else weights
    few = np.add.reduceat(counted * (columns["y"] > 0), np.cumsum(size) - size, dtype=float) < _ENOUGH_EVENTS * found.k
    diagonal(found.covariance)[few] = np.maximum(diagonal(found.covariance), by_model)[few]
    found.status[~settled], found.slope[~settled] = Status.NOT_CONVERGED, np.nan
    return found
