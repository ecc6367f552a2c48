"""One curve, or one set of lags, from those of many sites.

A curve has few dimensions, however many points: the exposure's for a cumulative one, and the lags' at one value.
Each site's is reduced to those, as dlnm does it. Sites with their own knots are projected on their mean basis.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from ...core.status import Status
from ...engine.estimates import CoefStatus
from ...errors import InputError
from ...results import tidy
from ...results.fitted import FittedModel
from ...results.keyed import KeyedFits, keyed_table
from .. import curves, effects
from . import multivariate
from .meta import prediction_interval
from .pool import MOST_LOST, estimands, pools

# A dimension whose size is below this share of the largest is rounding.
_NEGLIGIBLE = 1e-9
_MOST_DIMENSIONS = 30


def _of_sites(fitted: FittedModel, question: curves.Asked) -> tuple[list[tidy.Columns], list[np.ndarray]]:
    """For the part's coefficients: each point's weights, the estimates, their covariance, and which are missing."""
    (labels, weights), estimates, span = (
        curves.weights(fitted, question),
        fitted.estimates,
        fitted.layout.spans[question.part],
    )
    missing = (estimates.state != CoefStatus.ESTIMATED) | np.isnan(estimates.jacobian)
    missing |= (estimates.status >= Status.NOT_CONVERGED)[:, None]
    covariance = estimates.covariance * estimates.widening[:, None] * estimates.widening[..., None]
    return labels, [weights[..., span], estimates.theta[:, span], covariance[:, span, span], missing[:, span]]


def _reduced(
    weights: np.ndarray, theta: np.ndarray, covariance: np.ndarray, missing: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The common basis on the points, and in it the estimates and covariances of the sites that have them."""
    known = np.isfinite(weights).all(axis=2, keepdims=True)
    weights = np.where(known, weights, 0)
    usable = ~(weights.any(axis=1) & missing).any(axis=1)
    mean = weights[usable].sum(axis=0) / np.maximum(known[usable].sum(axis=0), 1)
    vectors, sizes, _ = np.linalg.svd(mean / np.maximum(np.abs(mean).max(axis=0), 1e-300), full_matrices=False)
    basis = vectors[:, sizes > _NEGLIGIBLE * sizes[0]] * mean.any(axis=1, keepdims=True)
    if basis.shape[1] > _MOST_DIMENSIONS:
        raise InputError(f"This curve has {basis.shape[1]} dimensions, and at most {_MOST_DIMENSIONS} can be pooled.")
    maps = np.linalg.pinv(basis * known[usable]) @ weights[usable]
    covariance = maps @ np.nan_to_num(covariance[usable]) @ maps.mT
    sound = np.linalg.matrix_rank(covariance, hermitian=True) == basis.shape[1] if basis.size else slice(None)
    return basis, np.einsum("sij,sj->si", maps, np.nan_to_num(theta[usable]))[sound], covariance[sound]


def _pooled(sites: list[np.ndarray], small: bool, level: float) -> tidy.Columns:
    basis, estimates, covariances = _reduced(*sites)
    count, size, blank = len(estimates), basis.shape[1], np.full(len(basis), np.nan)
    counts = {"n_sites": len(sites[0]), "n_estimated": count}
    # Those that happen to have an estimate are a biased sample.
    if count < max(2, (1 - MOST_LOST) * len(sites[0])):
        return tidy.wald(blank, blank, blank, level) | {"status": "too_sparse"} | counts
    if not size:
        return (
            tidy.wald(*np.zeros((2, len(basis))), np.full(len(basis), np.inf), level) | {"status": "converged"} | counts
        )
    found = multivariate.combine(estimates, covariances)
    variance, tau2 = (np.einsum("ki,ij,kj->k", basis, own, basis) for own in (found.covariance, found.between))
    df = np.full(len(basis), count - 1.0 if small else np.inf)
    if small:
        # The model's variance takes that between sites as known, and the jackknife's does not.
        variance = np.maximum(variance, ((basis @ found.moves.T) ** 2).sum(axis=1) * (count - 1) / count)
    table, spare = tidy.wald(basis @ found.mean, np.sqrt(variance), df, level), (count - 1) * size
    low, high = prediction_interval(table | {"tau2": tau2, "n_estimated": np.array(count)}, level)
    table |= {
        "prediction_low": low,
        "prediction_high": high,
        "status": "converged" if found.converged else "not_converged",
    }
    scatter = {"q": found.q, "q_p_value": special.chdtrc(spare, found.q), "i2": max(1 - spare / max(found.q, spare), 0)}
    return table | counts | scatter | {"tau2": tau2}


@np.errstate(all="ignore")
def pooled_curve(
    results: KeyedFits, question: curves.Asked, over: Sequence[str], level: float, exponentiate: bool
) -> pd.DataFrame:
    keys, pool = pools(results, over)
    estimands(results, pool)
    fitted_models, each = [fitted for fitted, _ in results._fitted_models], isinstance(question.lag, str)
    # The whole curve is pooled, so that no point depends on which others were asked for.
    values = question.values if each else np.union1d(question.values, curves.grid(fitted_models, question.x))
    found, tables = [_of_sites(fitted, question._replace(values=values)) for fitted in fitted_models], []
    for number in range(len(keys)):
        members = [pool[places] == number for _, places in results._fitted_models]
        first = next(place for place, own in enumerate(members) if own.any())
        chosen = (
            [array[own] for array in arrays] for (_, arrays), own in zip(found, members, strict=True) if own.any()
        )
        weights, *rest = map(np.concatenate, zip(*chosen, strict=True))
        labels, fitted = pd.DataFrame(found[first][0]), fitted_models[first]
        apart = labels.columns.drop(["lag"] if each else [question.x])
        for points in labels.groupby(list(apart), sort=False).indices.values():
            pooled = _pooled([weights[:, points], *rest], fitted.data.model.small_sample, level)
            table = labels.iloc[points].assign(**pooled, fit=0).loc[lambda own: own[question.x].isin(question.values)]
            columns = {name: own.to_numpy() for name, own in table.items()}
            tables.append(
                (effects.as_ratios(fitted, columns, question.part) if exponentiate else columns, np.array([number]))
            )
    return keyed_table(keys, tables)
