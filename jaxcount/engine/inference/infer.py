"""From the Hessian's covariance to what tests and intervals use: robust errors, and degrees of freedom."""

from typing import NamedTuple

import numpy as np

from ...core.newton import NewtonResult
from ...core.status import Status
from ...runtime.records import take
from ..estimates import LIMIT_LEVELS, CoefStatus, Estimates, combined
from ..mixed.freedom import for_few_groups
from ..mixed.laplace import Influence
from ..mixed.problem import MixedProblem
from ..null_space import null_space
from ..problem import Problem, diagonal
from . import sandwich
from .crowding import allow_for_crowding
from .gee_clusters import Marginal
from .leverage import EXACT
from .limits import Separated, limits


class Solved(NamedTuple):
    """The maximum in the coordinates being solved, which ``basis`` takes to the reported ones."""

    result: NewtonResult
    bread: np.ndarray
    free: np.ndarray
    basis: np.ndarray
    influence: Influence | None = None
    marginal: Marginal | None = None


def reported(covariance: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return covariance if (basis == np.eye(basis.shape[1])).all() else basis @ covariance @ basis.mT


def _for_dispersion(problem: Problem, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Maximum likelihood divides a variance by n, where n - p is left of the rows that speak of it."""
    family, free = problem.family, problem.scales.pivots[fits] > 0
    if not problem.layout.dispersions:
        # Inflation and thresholds set the variance too, but do not shrink it: only their uncertainty counts.
        return np.maximum(np.round(problem.whole.weight[fits]) - free.sum(axis=1), 1), np.ones(len(fits))
    rows = np.round((problem.positives if family.zero_link else problem.whole).weight[fits])
    df = np.maximum(rows - sum(free[:, problem.layout.spans[part]].sum(axis=1) for part in family.mean_parts), 1)
    return df, np.sqrt(np.maximum(rows / df, 1))


def _dispersed(problem: Problem) -> np.ndarray:
    """The coefficients whose errors rest on the dispersion: all but a hurdle's zero part."""
    return problem.layout.by_coefficient(lambda block: block.name != "zero" or problem.family.inflated)


def _with_sandwich(problem: Problem, fits: np.ndarray, solved: Solved, out: Estimates, rows: np.ndarray) -> Estimates:
    """``rows`` are the coefficients or contrasts that need degrees of freedom, in the solved coordinates."""
    options, basis, by_model = problem.options, solved.basis, diagonal(out.covariance).copy()
    theta, bread, clusters = solved.marginal or (solved.result.theta, solved.bread, None)
    usable = (out.status < Status.NOT_CONVERGED)[:, None, None]
    bread, hollow = np.where(usable, bread, 0), np.zeros(by_model.shape, bool)
    if options.small_sample:
        found = sandwich.corrected(problem, fits, theta, bread, rows, options.joint, clusters)
        covariance, out.clusters[:] = found.covariance, found.clusters
        matrices = {name: reported(getattr(found, name), basis) for name in ("working", "spread", "lost")}
        if options.cov == "model":
            # Each part of the dispersion's design may have only a few rows.
            df = np.where(np.isfinite(out.df), np.minimum(out.df, found.df), np.inf)
            out = out._replace(working=matrices["working"], spread=matrices["spread"])
            return out._replace(df=df, widening=np.maximum(out.widening, np.sqrt(1 + 1 / df)))
        out = out._replace(df=found.df, widening=found.widening, lags=found.lags, **matrices)
        hollow = diagonal(out.lost) > EXACT * diagonal(out.working)
    else:
        covariance, out.clusters[:], lags = sandwich.plain(problem, fits, theta, bread, clusters)
        out = out._replace(lags=lags)
    out.covariance[:] = np.where(usable, reported(covariance, basis), np.nan)
    # Where the model fits the rows or clusters exactly, only rounding is left.
    out.jacobian[hollow | ~(diagonal(out.covariance) >= 1e-14 * by_model)] = np.nan
    return out


def _with_limits(
    problem: Problem, fits: np.ndarray, solved: Solved, out: Estimates, rows: np.ndarray, values: np.ndarray
) -> Estimates:
    if not len((cell := np.nonzero(np.isinf(values)))[0]):
        return out
    fit, sign = cell[0], np.sign(values[cell])[:, None]
    scale, df = out.widening[cell] ** 2, np.full(len(fit), np.inf)
    if problem.options.scale:
        # Zeros are no less likely for the other rows varying little.
        scale, df = np.maximum(out.scale[fit], problem.options.small_sample), out.df_residual[fit]
    some, own = np.unique(fit, return_inverse=True)
    space = null_space(take(solved.result, some), problem.scales.metric[fits[some]], solved.free[some])
    contrast, result, bread = -sign * rows[cell], take(solved.result, fit), solved.bread[fit]
    # The shortest way back from infinity that leaves the other rows as they are.
    way = np.einsum("tia,ta->ti", space.directions[own], np.einsum("tja,tj->ta", space.directions[own], contrast))
    unit = np.sqrt(np.einsum("ti,tij,tj->t", contrast, space.reach[own], contrast))
    found, out.df[cell] = limits(problem, Separated(fits[fit], result, bread, contrast, way, unit, scale, df))
    out = out._replace(limits=np.full((*values.shape, 1 + len(LIMIT_LEVELS)), np.nan))
    out.limits[cell] = np.hstack([sign * found[:, :1], -sign * found[:, 1:]])
    return out


def infer(problem: Problem, fits: np.ndarray, solved: Solved, out: Estimates) -> Estimates:
    options, layout, contrasts = problem.options, problem.layout, problem.batch.contrasts
    rows, dispersed = solved.basis, _dispersed(problem)
    values = np.where((out.state == CoefStatus.INFINITE) & ~layout.natural & ~layout.is_random, out.params, np.nan)
    if contrasts is not None:
        # An ordinal chunk has room for its own fits' thresholds only.
        contrasts = np.pad(contrasts[fits], ((0, 0), (0, 0), (0, layout.size)))[..., : layout.size]
        rows, dispersed = contrasts @ solved.basis, ((contrasts != 0) & dispersed).any(axis=2)
        values = combined(np.where(out.state == CoefStatus.INFINITE, values, 0)[:, None], contrasts)
        out = out._replace(df=np.full(values.shape, np.inf), widening=np.ones(values.shape))
    if options.scale or layout.family.link == "identity":
        out.df[:] = out.df_residual[:, None]
    if options.scale and options.small_sample and options.cov == "model":
        # Where most rows are 0, Pearson's statistic is nearly the sum of the others' terms, each worth two squares.
        events = np.round(problem.whole.weight[fits] * (1 - problem.whole.means["zero"][fits]))
        out.df[:] = np.minimum(out.df, np.fmax(2 * events, 1)[:, None])
    estimated = layout.dispersions or layout.family.inflated or layout.ordinal
    estimated = estimated and options.small_sample and options.cov == "model"
    if estimated:
        df, widening = _for_dispersion(problem, fits)
        out.df[:], out.widening[:] = np.where(dispersed, df[:, None], np.inf), np.where(dispersed, widening[:, None], 1)
    # Firth's penalty takes away the bias that crowding brings.
    if options.small_sample and options.cov == "model" and not layout.firth:
        allow_for_crowding(problem, fits, contrasts, out)
    if isinstance(problem, MixedProblem) and solved.influence is not None:
        if options.small_sample:
            df, widening = for_few_groups(problem, fits, solved.result.theta, solved.bread, solved.influence, rows)
            out.df[:], out.widening[:] = np.fmin(out.df, df), np.fmax(out.widening, widening)
    elif options.cov != "model" or (estimated and options.freedom and {*layout.dispersions} & {*layout.designs}):
        out = _with_sandwich(problem, fits, solved, out, rows)
    if options.limits and (separated := out.status == Status.SEPARATED).any():
        out = _with_limits(problem, fits, solved, out, rows, np.where(separated[:, None], values, np.nan))
    return out
