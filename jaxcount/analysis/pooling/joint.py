"""One coefficient pooled over sites by their likelihoods, with every other coefficient each site's own.

A site's profile likelihood says what it knows of the coefficient even where its own estimate is infinite, so sparse
sites stay unbiased. Effects that differ are shrunk towards their mean, as in penalised quasi-likelihood.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ...core.status import Status
from ...engine.inference.leverage import EXACT
from ...engine.inference.sandwich import ENOUGH_EVENTS
from ..rows import labelled_units
from . import meta
from .sites import Profile, Sites

_ROUNDS = 60
# In standard errors. A last step this small is taken but not evaluated.
_SETTLED = 1e-3
# The most that one step may move any row's predictor.
_STRIDE = 3.0
# The bias that the profile's modification leaves, as a share of what it removes: 0.2 to 0.3 in binomial sites of 6 to
# 20 trials with a covariate. It matters with hundreds of sites.
_BIAS_LEFT = 0.3


class Pooled(NamedTuple):
    """A row for each pool."""

    estimate: np.ndarray
    std_error: np.ndarray
    df: np.ndarray
    status: np.ndarray
    n_informative: np.ndarray
    # Where the estimate is infinite: its normal deviate, and the finite end of its interval.
    statistic: np.ndarray
    limit: np.ndarray


class _Point(NamedTuple):
    """Each site's likelihood as a quadratic about its effect, on the scale of the pool's dispersion."""

    effect: np.ndarray
    score: np.ndarray
    information: np.ndarray
    level: np.ndarray


class _Newton:
    def __init__(self, sites: Sites, column: int, start: np.ndarray) -> None:
        self.sites, self.column, self.mean = sites, column, start
        self.point = _Point(start[sites.pool], *np.zeros((3, len(sites.pool))))
        self.reach, self.approximate = np.ones(len(start)), np.zeros(len(sites.pool))

    def weights(self, tau2: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each site's information about the mean effect, and its score for it."""
        (effect, score, information, _), pool = self.point, self.sites.pool
        shrink = 1 / (1 + tau2[pool] * information)
        return information * shrink, (score + information * (effect - self.mean[pool])) * shrink

    def evaluate(self, pools: np.ndarray) -> None:
        sites, chosen = self.sites, np.flatnonzero(pools[self.sites.pool])
        found, scale = sites.profile(chosen, self.column, self.point.effect[chosen]), sites.scale[sites.pool[chosen]]
        for target, values in zip(self.point[1:], (found.score, found.information, found.level), strict=True):
            target[chosen] = values / scale
        self.approximate[chosen] = found.approximate / scale
        self.reach[pools] = 0
        np.maximum.at(self.reach, sites.pool[chosen], found.reach)

    def run(self, going: np.ndarray, tau2: np.ndarray, evaluated: bool = False) -> np.ndarray:
        """Newton's method on the mean and the sites' effects together. It gives the pools that did not settle."""
        pool, total = self.sites.pool, self.sites.total
        for round_ in range(_ROUNDS):
            if not going.any():
                break
            if round_ or not evaluated:
                self.evaluate(going)
            (effect, score, information, _), (weight, pull) = self.point, self.weights(tau2)
            step, stride = np.nan_to_num(total(pull) / total(weight)) * going, _STRIDE / self.reach
            self.mean = self.mean + step.clip(-stride, stride)
            move = (self.mean[pool] - effect + tau2[pool] * score) / (1 + tau2[pool] * information)
            move = move.clip(-stride[pool], stride[pool]) * going[pool]
            effect += move
            score -= information * move
            going = going & (total(information * move**2) + total(weight) * step**2 > _SETTLED**2)
        return going

    def between(self) -> tuple[np.ndarray, np.ndarray]:
        """DerSimonian and Laird's variance of the effects, from the scores at the common one, and its lower limit."""
        (_, score, information, _), total = self.point, self.sites.total
        q, df = total(np.where(information > 0, score**2 / information, 0)), total(information > 0) - 1
        unit = np.where(df > 0, total(information) - total(information**2) / total(information), np.inf)
        return np.fmax((q - df) / unit, 0), np.fmax((q - special.chdtri(df, 0.025)) / unit, 0)

    def leaning(self, tau2: np.ndarray, least: np.ndarray) -> np.ndarray:
        """How far the mean would be off if the effects moved one arm only, and not both about their middle.

        A larger effect then brings more events and more weight. The data cannot tell. It matters with 100 sites.
        """
        (_, _, information, level), total, weight = self.point, self.sites.total, self.weights(tau2)[0]
        shrunk = total(weight / (1 + tau2[self.sites.pool] * information)) / total(weight)
        return np.nan_to_num(least * shrunk * np.sqrt(total(information) / total(level)))


def _sandwich(sites: Sites, found: Profile) -> tuple[np.ndarray, np.ndarray]:
    """Over rows or the fits' clusters. Each is stretched by its leverage on its site's fit and on the pool's."""
    batch, information, rows = sites.batch, sites.total(found.information), found.rows
    weights, site = batch.stacked_weights(), batch.owners
    cell = np.arange(len(site))
    copies: np.ndarray = np.ones(len(site))
    unit = owner = cell
    if "cluster" in batch.columns:
        cell, site, label = labelled_units(site, batch.stacked("cluster"))
        unit, owner, _ = labelled_units(sites.pool[site], label)
        copies = np.ones(len(owner))
    else:
        owner = sites.pool[site]
        if not sites.sampling:
            weights, copies = 1.0 * (weights > 0), weights
    bends = weights * rows.bend * rows.column
    pulls = np.column_stack([np.bincount(cell, bends * own) for own in rows.others.T])
    fitted = sum((pulls * found.covariance[site, j]).sum(axis=1) * own for j, own in enumerate(pulls.T))
    score, share = (np.bincount(unit[cell], own) for own in (weights * rows.score * rows.column, bends * rows.column))
    left = 1 - np.bincount(unit, fitted) / share - share / information[owner]
    if sites.sampling and "cluster" not in batch.columns:
        share = share * weights
    stretch = np.where(left > EXACT, copies / left, 0)
    squares, mean, variance = (
        np.bincount(owner, own, len(information)) for own in (score**2 * stretch, share * copies, share**2 * stretch)
    )
    return np.where(variance > 0, squares / information**2, np.nan), np.maximum(mean**2 / variance, 1)


def _one_sided(sites: Sites, column: int, sign: np.ndarray, df: np.ndarray, level: float) -> tuple[np.ndarray, ...]:
    """Where every site's estimate is infinite one way, as ``engine.limits`` does for one fit."""
    tail, finite = 1 - level, np.isfinite(df)
    target = np.where(finite, df * (tail ** (-2 / df) - 1), -2 * np.log(tail))
    value: Any = np.zeros(len(sign))
    going, statistic = sign != 0, np.full(len(sign), np.nan)
    for round_ in range(_ROUNDS):
        if not len(chosen := np.flatnonzero(going[sites.pool])):
            break
        found, pool = sites.profile(chosen, column, value[sites.pool[chosen]]), sites.pool[chosen]
        deviance, slope = (
            2 * np.bincount(pool, np.nan_to_num(own), len(sign)) / sites.scale
            for own in (sites.loglik[chosen] - found.loglik, -found.plain_score)
        )
        if not round_:
            log_p = -np.where(finite, df * np.log1p(deviance / df), deviance) / 2
            statistic = sign * np.abs(special.ndtri_exp(log_p - np.log(2)))
        reach = np.zeros(len(sign))
        np.maximum.at(reach, pool, found.reach)
        gap, stride = np.log(target / deviance), _STRIDE * 1.5**round_ / reach
        value = np.where(going, value + (gap * deviance / slope).clip(-stride, stride), value)
        going &= np.abs(gap) > _SETTLED
    return statistic, np.where(going | np.isnan(value), -sign * np.inf, value)


@np.errstate(all="ignore")
def pooled(sites: Sites, column: int, differing: bool, level: float) -> Pooled:
    """The mean of effects that may be ``differing``, or else the one effect that all the sites are taken to have."""
    own, total = sites.params[:, column], sites.total
    finite, signs = np.isfinite(own), np.sign(np.nan_to_num(own)) * np.isinf(own)
    sign = np.sign(total(signs)) * ((total(finite) == 0) & (np.abs(total(signs)) == total(signs != 0)))
    precision = np.where(finite, 1 / sites.variances[:, column], 0)
    newton = _Newton(sites, column, np.nan_to_num(total(precision * np.where(finite, own, 0)) / total(precision)))
    tau2 = least = np.zeros(len(sign))
    stuck = newton.run(sign == 0, tau2)
    if differing:
        tau2, least = (own * ~stuck for own in newton.between())
        stuck |= newton.run(tau2 > 0, tau2, evaluated=True)
    weight, pull = newton.weights(tau2)
    if differing:
        variance = meta.jackknife(sites.pool, weight, pull)
        variance, df = meta.allowing_for_large_sites(variance, sites.pool, newton.point.information, weight, pull)
        variance += newton.leaning(tau2, least) ** 2
    else:
        variance, df = _sandwich(sites, sites.profile(np.arange(len(own)), column, newton.point.effect))
    variance += (_BIAS_LEFT * total(newton.approximate) / total(newton.point.information)) ** 2
    # Few events, or sites that agree exactly, leave too little scatter to go by.
    by_model, count = 1 / total(weight), np.where(sign != 0, total(signs != 0), total(weight > 0))
    variance = np.where(
        (sites.events < ENOUGH_EVENTS) | (variance < 1e-12 * by_model), np.maximum(variance, by_model), variance
    )
    alone = (count < 2) & differing
    df = np.where(sign != 0, np.where(alone, np.nan, count - 1) if differing else np.inf, df)
    statistic, limit = _one_sided(sites, column, sign * ~alone, df, level)
    status = np.select([count == 0, stuck, sign != 0], [Status.DEGENERATE, Status.NOT_CONVERGED, Status.SEPARATED], 0)
    estimate = np.where(sign != 0, sign * np.inf, np.where(count > 0, newton.mean, np.nan))
    error = np.where((status == Status.CONVERGED) & ~alone, np.sqrt(variance), np.nan)
    return Pooled(estimate, error, df, status, count, np.where((sign != 0) & ~alone, statistic, np.nan), limit)
