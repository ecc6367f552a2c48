"""From the best point found to what is reported: statuses, estimates and covariances."""

import numpy as np

from ..core import thresholds
from ..runtime.records import take
from . import misfit
from .coordinates import Coordinates
from .estimates import CoefStatus, Estimates, FailureReason, Status
from .inference.infer import Solved, infer, reported
from .multistart.candidates import Best
from .null_space import FLAT, NullSpace, null_space
from .problem import Problem

# A coefficient is infinite if its squared cosine with the flat directions is above this.
_LOADING = 1e-10
# A log or logit beyond this size, with no information left, was on its way to infinity.
_FAR_OUT = 4.0


def _held(problem: Problem, best: Best) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of parts that have vanished, and those at the family's bound."""
    vanished, bound = best.vanished.copy(), np.zeros_like(best.vanished)
    for predictor in problem.family.predictors:
        span = problem.layout.spans[predictor.name]
        if predictor.stops:
            bound[best.at_bound, span] = True
        if predictor.vanishes_at is not None and predictor.name not in problem.layout.designs:
            # A constant that slid down by itself needs no nested fit to say so.
            j = span.start
            spent = np.abs(best.result.information[:, j, j]) < FLAT * best.result.rounding_scale
            vanished[:, j] |= spent & (best.result.theta[:, j] < -_FAR_OUT)
    return vanished, bound


def _infinite(
    found: NullSpace, basis: np.ndarray, coordinates: Coordinates
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which reported coefficients have no finite value; their limit, infinite or NaN if any will do; their drift."""
    along = ((basis @ found.flat) ** 2).sum(axis=2)
    infinite = along > _LOADING * np.einsum("fij,fij->fi", basis @ found.reach, basis)
    recession_direction = (basis @ found.recession_direction[..., None])[..., 0]
    # With several flat directions a coefficient may be free to go either way, unless it led the way out.
    single = found.flat.any(axis=1).sum(axis=1, keepdims=True) == 1
    signed = np.where(coordinates.indicator, np.abs(recession_direction) > np.where(single, _FAR_OUT, 15), single)
    return infinite, np.where(signed, np.sign(recession_direction) * np.inf, np.nan), recession_direction * infinite


def _scale(problem: Problem, fits: np.ndarray, theta: np.ndarray, out: Estimates, rank: np.ndarray) -> np.ndarray:
    """Fill in an estimated variance scale, and return its factor for the model-based covariance."""
    options = problem.options
    if options.scale is not None:
        # Separated rows fit perfectly whatever the scale, so they are no degrees of freedom.
        live = out.n_obs.copy()
        if len(some := np.flatnonzero(rank < out.k)):
            live[some] = misfit.statistic(problem, fits[some], theta[some], "live")
        out.df_residual[:] = df = np.round(live) - rank
        out.scale[:] = misfit.statistic(problem, fits, theta, options.scale) / df
        out.failure[(df < 1) | (out.scale < 1e-12)] = FailureReason.NO_RESIDUALS
        return out.scale
    if problem.family.link == "identity":
        variance = np.exp(2 * theta[:, -1])
        out.df_residual[:] = df = out.n_obs - (out.k - 1)
        out.scale[:] = variance * out.n_obs / df
        out.failure[variance < 1e-24 * problem.whole.means["linked^2"][fits]] = FailureReason.NO_RESIDUALS
        return out.n_obs / df
    return np.ones(len(fits))


def _to_natural_scale(problem: Problem, out: Estimates) -> None:
    out.jacobian[:] = 1
    for predictor in problem.family.predictors:
        j = problem.layout.spans[predictor.name].start
        if predictor.natural is not None and predictor.name not in problem.layout.designs:
            # The complex step gives the derivative for the delta method exactly.
            out.jacobian[:, j] = predictor.natural(out.theta[:, j] + 1e-100j).imag * 1e100
            out.params[:, j] = predictor.natural(out.params[:, j])
        if predictor.nuisance:
            out.state[:, j] = CoefStatus.UNLISTED


def reporting_basis(problem: Problem, coordinates: Coordinates) -> np.ndarray:
    return (
        thresholds.reporting_basis(problem.layout, coordinates.basis) if problem.layout.ordinal else coordinates.basis
    )


def finalize(problem: Problem, fits: np.ndarray, best: Best, coordinates: Coordinates) -> tuple[Estimates, np.ndarray]:
    """The estimates, and which fits should be finished in better coordinates."""
    result, layout, scales = best.result, problem.layout, take(problem.scales, fits)
    basis, state = reporting_basis(problem, coordinates), coordinates.state.copy()
    if problem.levels is not None:
        first, present = state[:, : layout.block], problem.levels.weights[fits, 1:, None] > 0
        state[:, layout.spans["threshold"]] = np.where(present, first[:, None], CoefStatus.UNLISTED).reshape(
            len(fits), -1
        )
        # An aliased nominal column stays so, to show which new rows cannot be predicted.
        first[(first == CoefStatus.ESTIMATED) | (np.arange(layout.block) == 0)] = CoefStatus.UNLISTED

    out = Estimates.blank(len(fits), layout.size)._replace(state=state, runner_up=best.runner_up)
    out.theta[:] = out.params[:] = np.einsum("fij,fj->fi", basis, result.theta)
    out.loglik[:], out.evaluations[:] = result.loglik, result.evaluations
    out.n_obs[:] = np.round(scales.weight)
    out.k[:] = rank = (scales.pivots > 0).sum(axis=1)

    vanished, bound = _held(problem, best)
    free = (scales.pivots > 0) & ~vanished & ~bound
    covariance, failed = result.covariance * (free[:, None] & free[..., None]), ~result.finished
    infinite, ill_conditioned = np.zeros_like(free), np.zeros(len(fits), bool)
    if len(odd := np.flatnonzero(~result.regular & np.isfinite(result.loglik))):
        found = null_space(take(result, odd), scales.metric[odd], free[odd])
        infinite[odd], limit, out.recession_direction[odd] = _infinite(found, basis[odd], take(coordinates, odd))
        infinite[failed], out.recession_direction[failed] = False, 0
        out.params[odd] = np.where(infinite[odd], limit, out.params[odd])
        covariance[odd], ill_conditioned[odd] = found.covariance, found.ill_conditioned
        failed[odd] |= found.saddle
        rank[odd] -= found.flat.any(axis=1).sum(axis=1)

    if "dispersion" in layout.spans:
        # A dispersion that shrinks to nothing fits every row exactly, and the errors shrink with it.
        alone = ~infinite[:, layout.spans["count"]].any(axis=1) & infinite[:, layout.spans["dispersion"]].any(axis=1)
        exact = result.loglik > -1e-4 * np.where(alone, scales.weight, 1)
        out.failure[exact & (alone | failed)] = FailureReason.NO_RESIDUALS
    factor = _scale(problem, fits, result.theta, out, rank)
    out.covariance[:] = reported(covariance, basis) * factor[:, None, None]

    listed = state == CoefStatus.ESTIMATED
    for kind, which in ((CoefStatus.INFINITE, infinite), (CoefStatus.VANISHED, vanished), (CoefStatus.AT_BOUND, bound)):
        state[listed & which & ~failed[:, None]] = kind
    out.params[state == CoefStatus.VANISHED] = np.where(coordinates.intercept, -np.inf, np.nan)[
        state == CoefStatus.VANISHED
    ]
    for weight, names in problem.family.by_weight().items():
        for name in names:
            out.params[vanished[:, layout.spans[weight].start], layout.spans[name]] = np.nan
    _to_natural_scale(problem, out)
    out.status[:] = np.select(
        [out.failure > 0, failed, infinite.any(axis=1), (vanished | bound).any(axis=1)],
        [Status.DEGENERATE, Status.NOT_CONVERGED, Status.SEPARATED, Status.BOUNDARY],
        Status.CONVERGED,
    )
    out.params[
        np.isin(state, (CoefStatus.ALIASED, CoefStatus.NO_REFERENCE, CoefStatus.UNLISTED)) | (out.failure > 0)[:, None]
    ] = np.nan
    out.covariance[out.status >= Status.NOT_CONVERGED] = np.nan
    out.jacobian[(state != CoefStatus.ESTIMATED) | (out.status >= Status.NOT_CONVERGED)[:, None]] = np.nan
    for values in (out.theta, out.loglik, out.k, out.scale):
        values[out.failure > 0] = np.nan
    return infer(problem, fits, Solved(result, covariance, free, basis), out), ill_conditioned
