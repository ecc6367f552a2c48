"""The sites of some pools, and each one's profile likelihood for a coefficient.

The likelihood is Poisson's or the binomial's whatever was fitted, because those need only the mean to be right.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from ...core.status import Status
from ...engine.batches import fit_batches
from ...engine.estimates import Estimates
from ...engine.options import Options
from ...families import rowwise
from ...families.contract import At, Family
from ...runtime.batch import Batch
from ..rows import by_size

# A column with less than this share of its square left after the site's other columns is one of their combinations.
_ALIASED = 1e-11
# Less information than this, in events, is that of rows which a separated site has set aside.
_VANISHED = 1e-7
# With this many times the trials, a binomial count is as good as Poisson.
_THINNING = 1e6
# A binomial site whose total has less variance than this is conditioned on it exactly, with so many frequencies.
_FEW_TRIALS, _FREQUENCIES = 8.0, 25


class RowTerms(NamedTuple):
    score: np.ndarray
    bend: np.ndarray
    # The coefficient's column less what the site's other columns explain, and those others.
    column: np.ndarray
    others: np.ndarray


class Profile(NamedTuple):
    """A row for each site. All but the log-likelihood are 0 for one that says nothing of the coefficient."""

    loglik: np.ndarray
    plain_score: np.ndarray
    # With Barndorff-Nielsen's modification, which removes the bias from estimating the other coefficients.
    score: np.ndarray
    # The part of the modification that only approximates conditioning on the other coefficients.
    approximate: np.ndarray
    information: np.ndarray
    # The information on the site's overall level.
    level: np.ndarray
    # The most that a unit of the coefficient moves a row's predictor.
    reach: np.ndarray
    covariance: np.ndarray
    rows: RowTerms


def _three_derivatives(family: Family, y: Array, at: At) -> tuple[Array, ...]:
    def differentiated(function):  # type: ignore[no-untyped-def]
        return lambda count: jax.jvp(function, (count,), (jnp.ones_like(count),))[1]

    first = differentiated(lambda count: family.kernel(y, {**at, "count": count}))
    second = differentiated(first)
    return first(at["count"]), -second(at["count"]), -differentiated(second)(at["count"])


def _designs(design: np.ndarray, covariance: np.ndarray, size: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """For sites of one size: their rows' places, their designs with rows last, and those times their covariances."""
    for fits, rows in by_size(size):
        own = design.T.take(rows, axis=1).swapaxes(0, 1)
        yield rows, own, covariance[fits] @ own


def _row_variances(design: np.ndarray, covariance: np.ndarray, size: np.ndarray) -> np.ndarray:
    found, design = np.zeros(len(design)), np.asfortranarray(design)
    for rows, own, solved in _designs(design, covariance, size):
        found[rows] = np.einsum("fir,fir->fr", solved, own)
    return found


def conditioned(columns: dict[str, np.ndarray], size: np.ndarray, intercept: int) -> dict[str, np.ndarray]:
    """Binomial rows, changed so that a site with one success or one failure has its exact conditional likelihood.

    That is Poisson's profile likelihood for the lone event. The binomial's doubles the log odds ratio of matched pairs.
    """
    y, trials, weights = columns["y"], columns["trials"], columns["weights"]
    site = np.repeat(np.arange(len(size)), size)
    success, failure = (
        np.bincount(site, np.where(weights > 0, weights * own, 0))[site] == 1 for own in (y, trials - y)
    )
    sign = np.where(failure & ~success, -1.0, 1.0)
    design = columns["count"] * sign[:, None]
    design[:, intercept] *= sign
    trials, y = np.where(success | failure, _THINNING * trials, trials), np.where(sign < 0, trials - y, y)
    return columns | {"y": y, "trials": trials, "count": design, "offset": sign * columns["offset"]}


def _given_the_total(batch: Batch, chance: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the column's sum over each site's successes, given how many there are.

    The mean is relative to the unconditional one. Both come from the characteristic function of the total, by the
    discrete Fourier transform. That is exact to rounding while the total's variance is below ``_FEW_TRIALS``.
    """
    weights, start = batch.stacked_weights(), np.cumsum(batch.size) - batch.size
    trials, successes = weights * batch.stacked("trials"), _by_site(batch, weights * np.nan_to_num(batch.stacked("y")))
    moments = np.zeros((3, len(batch)))
    # The transform of a real sequence is symmetric, so half of it will do.
    for frequency in range(_FREQUENCIES // 2 + 1):
        angle = 2 * np.pi * frequency / _FREQUENCIES
        change = chance * np.expm1(1j * angle)
        tilted = (chance + change) / (1 + change)
        wave = np.exp(np.add.reduceat(trials * special.log1p(change), start) - 1j * angle * successes)
        mean = np.add.reduceat(trials * column * (tilted - chance), start)
        variance = np.add.reduceat(trials * column**2 * tilted * (1 - tilted), start)
        moments += (2 if frequency else 1) * np.real([wave, wave * mean, wave * (variance + mean**2)])
    mean, square = moments[1:] / moments[0]
    return mean, square - mean**2


class Sites:
    """``batch`` has a fit for each site, with stacked "weights" and "offset". ``pool`` numbers their pools from 0.

    ``exact`` is for binomial sites with an intercept, of which the small ones are conditioned on their totals.
    """

    @np.errstate(all="ignore")
    def __init__(self, batch: Batch, pool: np.ndarray, sampling: bool, exact: bool = False) -> None:
        self.pool, self.sampling, self.exact, weights = pool, sampling, exact, batch.stacked_weights()
        if sampling:
            mean = self.total(_by_site(batch, weights)) / self.total(_by_site(batch, weights > 0))
            weights = np.nan_to_num(weights / mean[pool][batch.owners])
        self.batch = batch = batch.with_stacked(weights=weights)
        own, covariance, self.loglik, (score, bend, _) = self._fit(batch)
        self.params = np.where((own.status < Status.NOT_CONVERGED)[:, None], own.params, np.nan)
        self.variances, again = covariance.diagonal(0, 1, 2), weights if sampling else 1.0
        left = 1 - again * bend * _row_variances(batch.stacked("count"), covariance, batch.size)
        seen, expected, whole = (
            self.total(_by_site(batch, weights * values)) for values in (again * score**2, bend * left, bend)
        )
        # How much more the rows vary within sites than the likelihood says, so that it is not taken for effects.
        self.scale = np.where(expected > 1e-6 * whole, np.maximum(seen / expected, 1), 1)
        y, counted = batch.stacked("y"), weights > 0 if sampling else weights
        successes, failures = (y, batch.stacked("trials") - y) if "trials" in batch.columns else (y, y)
        self.events = np.minimum(*(self.total(_by_site(batch, counted * (own > 0))) for own in (successes, failures)))

    def total(self, values: np.ndarray) -> np.ndarray:
        """Of each pool's sites."""
        return np.bincount(self.pool, values)

    def _fit(self, batch: Batch) -> tuple[Estimates, np.ndarray, np.ndarray, list[np.ndarray]]:
        """Also the covariance and log-likelihood under these weights, and each row's derivatives."""
        columns = {name: column for name, column in batch.columns.items() if name != "cluster"}
        (found,) = fit_batches([(replace(batch, columns=columns), Options(sampling=self.sampling, limits=False))])
        weights, usable = batch.stacked_weights(), found.status < Status.NOT_CONVERGED
        # The engine gives sampling weights a mean of 1 in each fit.
        mean = _by_site(batch, weights) / _by_site(batch, weights > 0) if self.sampling else np.ones(len(batch))
        at = batch.predictors(np.nan_to_num(found.theta))
        terms = rowwise.on_rows(_three_derivatives, batch.layout.family, np.nan_to_num(batch.stacked("y")), at)
        used = (weights > 0) & usable[batch.owners]
        covariance = np.nan_to_num(found.covariance / mean[:, None, None])
        return (
            found,
            covariance,
            np.where(usable, found.loglik * mean, np.nan),
            [np.where(used, own, 0) for own in terms],
        )

    def profile(self, chosen: np.ndarray, column: int, effect: np.ndarray) -> Profile:
        """Of some sites, with the coefficient held at each one's effect."""
        batch = self.batch.take(chosen)
        # A column at a time is quickest, for these sums and for the engine.
        others, weights = np.array(batch.stacked("count"), order="F"), batch.stacked_weights()
        start = np.cumsum(batch.size) - batch.size
        x = np.where(weights > 0, others[:, column], 0)
        others[:, column] = 0
        # A column of zeros drops out, so that every coefficient's profile runs the same compiled code.
        held = batch.with_stacked(count=others, offset=batch.stacked("offset") + x * effect[batch.owners])
        found, covariance, loglik, (score, bend, skew) = self._fit(held)
        left, variances, weighted = np.zeros(len(x)), np.zeros(len(x)), weights * bend
        for rows, own, solved in _designs(others, covariance, batch.size):
            rest, weight = x[rows], weighted[rows]
            # A second pass removes what rounding in the covariance left.
            for _ in range(2):
                rest = rest - np.vecmat(np.matvec(own, weight * rest), solved)
            left[rows], variances[rows] = rest, np.einsum("fir,fir->fr", solved, own)
        left *= weights > 0
        information, reach = _by_site(batch, weighted * left**2), np.maximum.reduceat(np.abs(left), start)
        speaks = information > np.maximum(_ALIASED * _by_site(batch, weighted * x**2), _VANISHED * reach**2)
        left = left * speaks[batch.owners]
        plain, level = _by_site(batch, weights * left * score), _by_site(batch, weighted) * speaks
        bias = _by_site(batch, weights * left * skew * variances)
        modified, approximate, information = plain + bias / 2, bias / 2, information * speaks
        if self.exact:
            intercepts = np.where(speaks, _by_site(batch, weights * left * skew) / level / 2, 0)
            approximate = approximate - intercepts
            if len(few := np.flatnonzero(speaks & (level < _FEW_TRIALS))):
                small = held.take(few)
                chance = special.expit(small.predictors(found.theta[few])["count"])
                shift, information[few] = _given_the_total(small, chance, left[np.isin(batch.owners, few)])
                modified[few] -= shift + intercepts[few]
        rows = RowTerms(score, bend, left, others)
        return Profile(loglik, plain, modified, approximate, information, level, reach * speaks, covariance, rows)


def _by_site(batch: Batch, values: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, np.cumsum(batch.size) - batch.size, dtype=float)
