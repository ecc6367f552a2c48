"""Decide the status of the fits that the host searched, and what became of each of their coefficients."""

from typing import NamedTuple

import numpy as np

from ..core.status import FailureReason, Status
from ..runtime.records import take
from .coordinates import Coordinates
from .estimates import CoefStatus, Estimates
from .inference.infer import Solved
from .multistart.candidates import Best
from .null_space import FLAT, NullSpace, null_space
from .problem import Problem

# A coefficient is infinite if its squared cosine with the null directions is above this.
_LOADING = 1e-10
# A log or logit beyond this size, with no information left, was on its way to infinity.
_FAR_OUT = 4.0
# With several null directions, only one that went this far has shown which way it must go.
_LED_THE_WAY = 15.0
# A log-likelihood this near 0, in all or for each row, is that of a perfect fit.
_PERFECT = 1e-4


class Diagnosis(NamedTuple):
    # With the limiting model's covariance, and only its coefficients free.
    solved: Solved
    rank: np.ndarray
    # The fit should be finished in better coordinates.
    ill_conditioned: np.ndarray


def _held(problem: Problem, best: Best) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of parts that have vanished, and those at the family's bound."""
    vanished, bound, result = best.vanished.copy(), np.zeros_like(best.vanished), best.result
    for block in problem.layout.blocks:
        if block.predictor.stops:
            bound[best.at_bound, block.span] = True
        if block.predictor.vanishes_at is not None and block.name not in problem.layout.designs:
            # A constant that slid down by itself needs no nested fit to say so.
            j = block.span.start
            spent = np.abs(result.information[:, j, j]) < FLAT * result.rounding_scale
            vanished[:, j] |= spent & (result.theta[:, j] < -_FAR_OUT)
    return vanished, bound


def _infinite(space: NullSpace, basis: np.ndarray, indicator: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which reported coefficients have no finite value, their limit, and how far they have gone towards it.

    The limit is infinite, or NaN if any value will do.
    """
    along = ((basis @ space.directions) ** 2).sum(axis=2)
    infinite = along > _LOADING * np.einsum("fij,fij->fi", basis @ space.reach, basis)
    recession = (basis @ space.recession_direction[..., None])[..., 0]
    single = space.dimension[:, None] == 1
    signed = np.where(indicator, np.abs(recession) > np.where(single, _FAR_OUT, _LED_THE_WAY), single)
    return infinite, np.where(signed, np.sign(recession) * np.inf, np.nan), recession * infinite


def _fits_exactly(problem: Problem, out: Estimates, infinite: np.ndarray, failed: np.ndarray) -> np.ndarray:
    """A dispersion that shrinks to nothing fits every row exactly, and the errors shrink with it."""
    spans = problem.layout.spans
    if "dispersion" not in spans:
        return np.zeros(len(failed), bool)
    alone = infinite[:, spans["dispersion"]].any(axis=1) & ~infinite[:, spans["count"]].any(axis=1)
    return (alone | failed) & (out.loglik > -_PERFECT * np.where(alone, out.n_obs, 1))


def diagnose(
    problem: Problem, fits: np.ndarray, best: Best, coordinates: Coordinates, solved: Solved, out: Estimates
) -> Diagnosis:
    """Fill in the statuses of ``out``, and the limits of the coefficients that have no ordinary estimate."""
    result, spans, rank = best.result, problem.layout.spans, solved.free.sum(axis=1)
    vanished, bound = _held(problem, best)
    free = solved.free & ~vanished & ~bound
    covariance, failed = result.covariance * (free[:, None] & free[..., None]), ~result.finished
    infinite, ill_conditioned = np.zeros_like(free), np.zeros(len(fits), bool)
    if len(odd := np.flatnonzero(~result.regular & np.isfinite(result.loglik))):
        space = null_space(take(result, odd), problem.scales.metric[fits[odd]], free[odd])
        infinite[odd], limit, out.recession_direction[odd] = _infinite(
            space, solved.basis[odd], coordinates.indicator[odd]
        )
        infinite[failed], out.recession_direction[failed] = False, 0
        out.params[odd] = np.where(infinite[odd], limit, out.params[odd])
        covariance[odd], ill_conditioned[odd] = space.covariance, space.ill_conditioned
        failed[odd] |= space.saddle
        rank[odd] -= space.dimension

    estimated = (out.state == CoefStatus.ESTIMATED) & ~failed[:, None]
    out.state[estimated & infinite] = CoefStatus.INFINITE
    out.state[estimated & vanished] = CoefStatus.VANISHED
    out.state[estimated & bound] = CoefStatus.AT_BOUND
    gone = out.state == CoefStatus.VANISHED
    out.params[gone] = np.where(coordinates.intercept[gone], -np.inf, np.nan)
    for weight, names in problem.family.by_weight().items():
        for name in names:
            out.params[vanished[:, spans[weight].start], spans[name]] = np.nan

    out.failure[_fits_exactly(problem, out, infinite, failed)] = FailureReason.NO_RESIDUALS
    out.status[:] = np.select(
        [failed, infinite.any(axis=1), (vanished | bound).any(axis=1)],
        [Status.NOT_CONVERGED, Status.SEPARATED, Status.BOUNDARY],
        Status.CONVERGED,
    )
    return Diagnosis(solved._replace(bread=covariance, free=free), rank, ill_conditioned)
