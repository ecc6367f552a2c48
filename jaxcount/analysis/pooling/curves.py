"""One curve, or one set of lags, from those of many sites.

A curve has few dimensions, however many points: the exposure's for a cumulative one, and the lags' at one value.
Each site's is reduced to those, as dlnm does it. A site with its own knots estimates what they make of a common spline.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ...core.status import Status
from ...engine.estimates import CoefStatus
from ...errors import InputError
from ...inputs.splines import ns
from ...results import tidy
from ...results.fitted import FittedModel
from ...results.keyed import KeyedFits, keyed_table
from ...runtime.records import take
from .. import curves, effects
from . import multivariate
from .meta import prediction_interval
from .pool import MOST_LOST, estimands, pools

# A dimension whose size is below this share of the largest is rounding.
_NEGLIGIBLE = 1e-9
_MOST_DIMENSIONS, _POINTS = 30, 200


class _Sites(NamedTuple):
    """For one part's coefficients."""

    # (sites, points, coefficients), and whether each point's value lies among the site's own.
    weights: np.ndarray
    inside: np.ndarray
    theta: np.ndarray
    covariance: np.ndarray
    missing: np.ndarray


def _of_sites(fitted: FittedModel, question: curves.Asked) -> tuple[pd.DataFrame, _Sites]:
    (labels, weights), estimates, span = (
        curves.weights(fitted, question),
        fitted.estimates,
        fitted.layout.spans[question.part],
    )
    missing = (estimates.state != CoefStatus.ESTIMATED) | np.isnan(estimates.jacobian)
    missing |= (estimates.status >= Status.NOT_CONVERGED)[:, None]
    covariance = np.nan_to_num(estimates.covariance) * estimates.widening[:, None] * estimates.widening[..., None]
    table, (low, _, high) = pd.DataFrame(labels), curves.observed(fitted, question.x)[..., None]
    values = table[question.x].to_numpy()
    if isinstance(question.lag, str):
        low, high = np.where((low <= question.reference) & (question.reference <= high), [low, high], np.inf)
    inside = (low <= values) & (values <= high)
    return table, _Sites(
        weights[..., span], inside, np.nan_to_num(estimates.theta[:, span]), covariance[:, span, span], missing[:, span]
    )


def _span(weights: np.ndarray) -> np.ndarray:
    """An orthonormal basis for the columns."""
    vectors, sizes, _ = np.linalg.svd(weights / np.maximum(np.abs(weights).max(axis=0), 1e-300), full_matrices=False)
    if (size := np.count_nonzero(sizes > _NEGLIGIBLE * sizes[0])) > _MOST_DIMENSIONS:
        raise InputError(f"This curve has {size} dimensions, and at most {_MOST_DIMENSIONS} can be pooled.")
    return vectors[:, :size] * weights.any(axis=1, keepdims=True)


def _on_own_ranges(sites: _Sites, values: np.ndarray, reference: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A common basis; and for each site, what takes its coefficients, and the common ones, to its own dimensions."""
    own = [np.nan_to_num(weights[inside]) for weights, inside in zip(sites.weights, sites.inside, strict=True)]
    # A site's reference may lie outside its range, so only the shape of its curve counts.
    centred = [weights - weights.mean(axis=0) for weights in own]
    spans = list(map(_span, centred))
    size, state = max(span.shape[1] for span in spans), dict[str, Any]()
    ns(np.broadcast_to(values, sites.inside.shape)[sites.inside], size, _state=state)
    basis = np.column_stack([*ns(np.append(values, reference), _state=state).values()])
    basis, maps, reducing = (
        basis[:-1] - basis[-1],
        np.zeros((len(own), size, size)),
        np.zeros((len(own), size, own[0].shape[1])),
    )
    for site, span in enumerate(spans):
        maps[site, : span.shape[1]], reducing[site, : span.shape[1]] = (
            span.T @ basis[sites.inside[site]],
            span.T @ centred[site],
        )
    return basis, reducing, maps


def _reduced(sites: _Sites, values: np.ndarray, reference: float) -> tuple[np.ndarray, int, tuple[np.ndarray, ...]]:
    """The common basis, the sites that bear on it, and the estimates, covariances and maps of those that have them."""
    shared = np.allclose(sites.weights, sites.weights[0], 1e-9, 1e-12)
    if not shared:
        sites = take(sites, sites.inside.sum(axis=1) > (len({*values}) > 1))
    count, sites = len(sites.theta), take(sites, ~((sites.weights != 0).any(axis=1) & sites.missing).any(axis=1))
    if len(sites.theta) < 2:
        return np.zeros((len(values), 0)), count, (sites.theta,)
    if shared or len({*values}) == 1:
        basis = _span(sites.weights[0])
        reducing, maps = basis.T @ sites.weights, np.tile(np.eye(basis.shape[1]), (len(sites.theta), 1, 1))
    else:
        basis, reducing, maps = _on_own_ranges(sites, values, reference)
    covariance = reducing @ sites.covariance @ reducing.mT
    sound = np.linalg.matrix_rank(covariance, hermitian=True) == basis.shape[1] if basis.size else slice(None)
    return basis, count, take((np.einsum("sij,sj->si", reducing, sites.theta), covariance, maps), sound)


def _pooled(sites: _Sites, values: np.ndarray, reference: float, small: bool, level: float) -> tidy.Columns:
    basis, bearing, reduced = _reduced(sites, values, reference)
    count, size, blank = len(reduced[0]), basis.shape[1], np.full(len(basis), np.nan)
    counts = {"n_sites": len(sites.theta), "n_estimated": count}
    # Those that happen to have an estimate are a biased sample.
    if count < max(2, (1 - MOST_LOST) * bearing):
        return tidy.wald(blank, blank, blank, level) | {"status": "too_sparse"} | counts
    if not size:
        return (
            tidy.wald(*np.zeros((2, len(basis))), np.full(len(basis), np.inf), level) | {"status": "converged"} | counts
        )
    found = multivariate.combine(*reduced)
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
    values = question.values if each else np.union1d(question.values, curves.grid(fitted_models, question.x, _POINTS))
    found, tables = [_of_sites(fitted, question._replace(values=values)) for fitted in fitted_models], []
    for number in range(len(keys)):
        members = [pool[places] == number for _, places in results._fitted_models]
        first = next(place for place, own in enumerate(members) if own.any())
        chosen = (take(sites, own) for (_, sites), own in zip(found, members, strict=True) if own.any())
        sites = _Sites(*map(np.concatenate, zip(*chosen, strict=True)))
        labels, fitted = found[first][0], fitted_models[first]
        apart = labels.columns.drop(["lag"] if each else [question.x])
        for points in labels.groupby(list(apart), sort=False).indices.values():
            own = sites._replace(weights=sites.weights[:, points], inside=sites.inside[:, points])
            pooled = _pooled(
                own, labels[question.x].to_numpy()[points], question.reference, fitted.data.model.small_sample, level
            )
            table = labels.iloc[points].assign(**pooled, fit=0).loc[lambda own: own[question.x].isin(question.values)]
            columns = {name: own.to_numpy() for name, own in table.items()}
            tables.append(
                (effects.as_ratios(fitted, columns, question.part) if exponentiate else columns, np.array([number]))
            )
    return keyed_table(keys, tables)
