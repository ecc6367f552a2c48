"""From a maximum to what is reported: estimates on their own scales, with covariances and degrees of freedom."""

import numpy as np

from ..core.blocks import COMPLEX_STEP
from ..core.firth import unpenalised
from ..core.newton import NewtonResult
from ..core.scale import NO_SCALE, NO_VARIANCE, misfit
from ..core.status import FailureReason, Status
from .coordinates import Coordinates
from .diagnosis import diagnose
from .estimates import PROFILE_LEVEL, CoefStatus, Estimates
from .inference.gee_clusters import estimated
from .inference.infer import Solved, infer, reported
from .inference.profile import profile, tests
from .mixed.problem import MixedProblem
from .mixed.reporting import report
from .multistart.candidates import Best
from .null_space import null_space
from .problem import Problem


def _with_thresholds(problem: Problem, fits: np.ndarray, state: np.ndarray) -> None:
    """Each threshold that a fit has takes the place of the columns that carried the first."""
    layout, levels = problem.layout, problem.levels
    assert levels is not None
    first, present = state[:, : layout.per_threshold], levels.weights[fits, 1:, None] > 0
    state[:, layout.spans["threshold"]] = np.where(present, first[:, None], CoefStatus.UNLISTED).reshape(len(fits), -1)
    # An aliased nominal column stays so, to show which new rows cannot be predicted.
    first[first == CoefStatus.ESTIMATED] = first[:, 0] = CoefStatus.UNLISTED


def _as_found(
    problem: Problem, fits: np.ndarray, result: NewtonResult, coordinates: Coordinates
) -> tuple[Solved, Estimates]:
    """As if the maximum were an ordinary one."""
    basis, free = coordinates.basis, problem.scales.pivots[fits] > 0
    out = Estimates.blank(len(fits), problem.layout.size)
    out.state[:], out.status[:] = coordinates.state, Status.CONVERGED
    if thresholds := problem.layout.thresholds:
        basis = thresholds.reporting_basis(basis)
        _with_thresholds(problem, fits, out.state)
    out.theta[:] = out.params[:] = np.einsum("fij,fj->fi", basis, result.theta)
    out.loglik[:], out.evaluations[:] = result.loglik, result.evaluations
    out.n_obs[:], out.k[:] = np.round(problem.whole.weight[fits]), free.sum(axis=1)
    return Solved(result, result.covariance, free, basis), out


def _scale(problem: Problem, fits: np.ndarray, theta: np.ndarray, out: Estimates, rank: np.ndarray) -> np.ndarray:
    """Fill in an estimated variance scale, and return its factor for the model-based covariance."""
    options = problem.options
    if options.scale is not None:
        # Separated rows fit perfectly whatever the scale, so they are no degrees of freedom.
        live, intercepts = out.n_obs.copy(), problem.intercepts[fits]
        problem, fits = problem.given_intercepts(fits, theta)
        if len(some := np.flatnonzero(rank < out.k)):
            live[some] = problem.chunk.run(misfit, (problem.layout, "live"), fits[some], {"theta": theta[some]})
        out.df_residual[:] = df = np.round(live) - rank - intercepts
        out.scale[:] = problem.chunk.run(misfit, (problem.layout, options.scale), fits, {"theta": theta}) / df
        out.failure[(df < 1) | (out.scale < NO_SCALE)] = FailureReason.NO_RESIDUALS
        return out.scale
    if problem.family.link == "identity":
        variance = np.exp(2 * theta[:, -1])
        out.df_residual[:] = df = out.n_obs - (out.k - 1)
        out.scale[:] = variance * out.n_obs / df
        out.failure[variance < NO_VARIANCE * problem.whole.means["linked^2"][fits]] = FailureReason.NO_RESIDUALS
        return out.n_obs / df
    return np.ones(len(fits))


def _to_natural_scale(problem: Problem, out: Estimates) -> None:
    out.jacobian[:] = 1
    for block in problem.layout.blocks:
        if block.transform:
            out.jacobian[:, block.span] = (
                block.reported(out.theta[:, block.span] + COMPLEX_STEP * 1j).imag / COMPLEX_STEP
            )
            out.params[:, block.span] = block.reported(out.params[:, block.span])
        if block.predictor.nuisance:
            out.state[:, block.span] = CoefStatus.UNLISTED


def _blank_what_is_unknown(out: Estimates) -> None:
    degenerate = out.failure != FailureReason.NOT
    out.status[degenerate] = Status.DEGENERATE
    unusable = out.status >= Status.NOT_CONVERGED
    out.params[np.isin(out.state, (CoefStatus.ALIASED, CoefStatus.NO_REFERENCE, CoefStatus.UNLISTED))] = np.nan
    out.jacobian[out.state != CoefStatus.ESTIMATED] = np.nan
    out.covariance[unusable] = out.jacobian[unusable] = np.nan
    for values in (out.params, out.theta, out.loglik, out.k, out.scale):
        values[degenerate] = np.nan


def _with_random_effects(problem: MixedProblem, fits: np.ndarray, solved: Solved, out: Estimates) -> Solved:
    found = problem.at_maximum(fits, solved.result.theta)
    out.nodes[:] = found.nodes
    out.status[found.doubtful(solved.bread) & (out.status < Status.APPROXIMATE)] = Status.APPROXIMATE
    report(problem.layout, out)
    return solved._replace(influence=found.influence)


def _completed(
    problem: Problem, fits: np.ndarray, solved: Solved, out: Estimates, rank: np.ndarray, vanished: np.ndarray
) -> Estimates:
    if problem.options.correlation:
        marginal, out = estimated(problem, fits, solved.result.theta, solved.bread, solved.basis, out)
        solved = solved._replace(marginal=marginal)
    if problem.layout.firth:
        plain = problem.chunk.run(unpenalised, problem.layout, fits, {"theta": solved.result.theta})
        result = solved.result._replace(information=np.nan_to_num(plain.information))
        solved = solved._replace(bread=null_space(result, problem.scales.metric[fits], solved.free).covariance)
    factor = _scale(problem, fits, solved.result.theta, out, rank)
    np.multiply(reported(solved.bread, solved.basis), factor[:, None, None], out=out.covariance)
    _to_natural_scale(problem, out)
    if isinstance(problem, MixedProblem):
        solved = _with_random_effects(problem, fits, solved, out)
    if out.failure.any() or out.status.any() or out.state.any():
        _blank_what_is_unknown(out)
    out = infer(problem, fits, solved, out)
    if problem.options.profile is not None:
        low, high = profile(problem, fits, solved, vanished, out, problem.options.profile)
        out = out._replace(low=low, high=high)
    if problem.layout.firth and problem.options.limits and problem.options.small_sample:
        ends = profile(problem, fits, solved, vanished, out, PROFILE_LEVEL, ~problem.layout.natural)
        out = out._replace(profile=np.stack([tests(problem, fits, solved, vanished, out), *ends], axis=2))
    if problem.layout.firth and not problem.options.penalised:
        out.loglik[:] = plain.value
    out.k[:] += problem.intercepts[fits]
    return out


def accept(problem: Problem, fits: np.ndarray, result: NewtonResult, coordinates: Coordinates) -> Estimates:
    """For the fits that ``fit_one`` found to have converged."""
    solved, out = _as_found(problem, fits, result, coordinates)
    return _completed(problem, fits, solved, out, out.k, np.zeros_like(solved.free))


def finalize(problem: Problem, fits: np.ndarray, best: Best, coordinates: Coordinates) -> tuple[Estimates, np.ndarray]:
    """For the fits that were searched. It also says which should be finished in better coordinates."""
    solved, out = _as_found(problem, fits, best.result, coordinates)
    out.runner_up[:] = best.runner_up
    solved, rank, ill_conditioned = diagnose(problem, fits, best, coordinates, solved, out)
    return _completed(problem, fits, solved, out, rank, best.vanished), ill_conditioned
