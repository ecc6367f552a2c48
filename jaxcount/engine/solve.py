"""Fit one chunk from start to finish."""

import threading

import jax
import numpy as np

from ..core import firth
from ..core.status import FailureReason, FirstStatus, Status
from ..runtime.batch import Batch, stacked_batches
from ..runtime.chunk import Chunk
from ..runtime.plan import Plan
from ..runtime.records import take
from .absorbed.blocks import pieces
from .absorbed.prepare import prepared
from .absorbed.problem import AbsorbedProblem
from .bound import maximize_within_bound
from .coordinates import Coordinates, information_basis, orthonormal_coordinates, plain_coordinates, rebased
from .crossing import crossed
from .estimates import CoefStatus, Estimates, merged
from .finalize import accept, finalize
from .levels import recode
from .mixed import search as mixed
from .mixed.problem import MixedProblem
from .multistart.candidates import TIE, Best
from .multistart.mixtures import search as mixtures
from .multistart.mixtures.distinct_rows import distinct_rows
from .multistart.search import search
from .options import Options
from .outliers import pulled_in
from .problem import Problem
from .rows import Grouped

# What Laplace's approximation may be to blame for.
_ROUGH = (Status.APPROXIMATE, Status.NOT_CONVERGED)


def _sharpened(problem: Problem, fits: np.ndarray, best: Best, coordinates: Coordinates) -> Estimates:
    """Counts in the billions beside counts near 0 leave the information too ill-conditioned to read as it is."""
    basis = information_basis(problem, fits, best.result.information)
    sharper = problem.on_rows(fits, rebased(problem.batch.take(fits), basis), "none")
    theta = np.linalg.solve(basis, best.result.theta[..., None])[..., 0]
    result, at_bound = maximize_within_bound(sharper, sharper.fits, theta, best.vanished)
    result.evaluations[:] += best.result.evaluations
    again = best._replace(result=result, at_bound=at_bound)
    return finalize(sharper, sharper.fits, again, coordinates._replace(basis=coordinates.basis @ basis))[0]


def _searched(problem: Problem, fits: np.ndarray, coordinates: Coordinates) -> Estimates:
    if isinstance(problem, MixedProblem):
        best = mixed.search(problem, fits)
    else:
        best = mixtures.search(problem, fits, coordinates) if problem.family.components > 1 else search(problem, fits)
    out, ill_conditioned = finalize(problem, fits, best, coordinates)
    if len(some := np.flatnonzero(ill_conditioned)) and not problem.layout.nominal:
        out = merged(out, some, _sharpened(problem, fits[some], take(best, some), take(coordinates, some)))
    return out


def _by_status(problem: Problem) -> Estimates:
    """Each fit goes the way that its first status says."""
    status, setup, coordinates = problem.first.status, problem.setup, plain_coordinates(problem)
    if len(ordinary := np.flatnonzero(status == FirstStatus.CONVERGED)) == len(status):
        return accept(problem, ordinary, problem.first.result, coordinates)
    out = Estimates.blank(len(status), problem.layout.size)
    out.failure[:], out.n_obs[:] = setup.failure, np.round(problem.whole.weight)
    if len(ordinary):
        out = merged(out, ordinary, accept(problem, ordinary, *take((problem.first.result, coordinates), ordinary)))
    flagged = status == FirstStatus.NEEDS_SEARCH
    if len(fits := np.flatnonzero(flagged & ~setup.collinear)):
        out = merged(out, fits, _searched(problem, fits, take(coordinates, fits)))
    if len(fits := np.flatnonzero(flagged & setup.collinear)):
        better = orthonormal_coordinates(problem, fits, take(coordinates, fits))
        sound = problem.on_rows(fits, rebased(problem.batch.take(fits), better.basis), "all")
        out = merged(out, fits, _searched(sound, sound.fits, better))
    return out


def _solved(problem: Problem) -> Estimates:
    out = _by_status(problem)
    if isinstance(problem, MixedProblem):
        runs_away = (out.state[:, problem.layout.is_random] == CoefStatus.INFINITE).any(axis=1)
        fits, exact = problem.nested_again(np.flatnonzero(np.isin(out.status, _ROUGH) | runs_away))
        out = out if exact is None else merged(out, fits, _by_status(exact))
    return out if problem.levels is None else out._replace(levels=problem.levels.values.copy())


def _without_wild_values(problem: Problem, out: Estimates) -> Estimates:
    """If it makes no difference how far out a covariate's wild values are, the fit is that of the true ones."""
    fits, tamed = pulled_in(problem.batch, out, ~problem.indicator)
    if not len(fits):
        return out
    near, far = (_solved(problem.on_rows(fits, rows, "well conditioned")) for rows in tamed)
    same = (np.abs(near.loglik - far.loglik) < TIE) & (near.loglik > out.loglik[fits] - 10 * TIE)
    return merged(out, fits[same], take(near, same))


def _with_mean_weight_one(batch: Batch) -> Batch:
    """Sampling weights have no scale of their own, and the solver's tolerances assume one."""
    weights, owners = batch.stacked_weights(), batch.owners
    scale = np.bincount(owners, weights > 0, len(batch)) / np.bincount(owners, weights, len(batch))
    return batch.with_stacked(weights=weights * np.nan_to_num(scale)[owners])


def _absorbed(batch: Batch, options: Options, plan: Plan, cancelled: threading.Event) -> Estimates:
    out, weights = Estimates.blank(len(batch), batch.layout.size), batch.stacked_weights()
    out.n_obs[:] = np.bincount(batch.owners, weights, len(batch))
    out.failure[:] = np.where(out.n_obs > 0, FailureReason.ALL_ZERO, FailureReason.NO_ROWS)
    if not len(fits := np.flatnonzero(batch.highest(batch.stacked("y")) > 0)):
        return out
    parts = [prepared(batch.take(fits[piece])) for piece in pieces(batch.size[fits])]
    levels, counts, indicator, intercept = jax.tree.map(
        lambda *own: np.concatenate(own), *((part.grouped.levels, *part[1:]) for part in parts)
    )
    grouped = Grouped(stacked_batches([part.grouped.batch for part in parts]), levels)
    del parts
    problem = AbsorbedProblem(grouped, plan, cancelled, options, counts[:, 0])
    problem.indicator = indicator
    found = _by_status(problem)._replace(absorbed=counts)
    found.state[intercept, 0] = CoefStatus.UNLISTED
    # An intercept at minus infinity counts, as any coefficient there does, so that AICs can be compared.
    found.k[:], found.n_obs[:] = found.k + counts[:, 1], out.n_obs[fits]
    return merged(out, fits, found)


def _with_penalty_dispersion(batch: Batch, plan: Plan, cancelled: threading.Event) -> Batch:
    """Firth's penalty would pull a dispersion down, so it is given that of the fit without a penalty."""
    first = solve(batch.without_penalty(), Options(limits=False), plan, cancelled)
    return batch.with_stacked(**{firth.DISPERSION: np.nan_to_num(first.theta[:, -1]).repeat(batch.size)})


@np.errstate(all="ignore")
def solve(batch: Batch, options: Options, plan: Plan, cancelled: threading.Event) -> Estimates:
    levels = None
    if batch.layout.family.components > 1:
        batch = distinct_rows(batch, options.sampling)
    if options.sampling:
        batch = _with_mean_weight_one(batch)
    if batch.layout.absorbed:
        return _absorbed(batch, options, plan, cancelled)
    if batch.layout.firth and batch.layout.dispersions and firth.DISPERSION not in batch.columns:
        batch = _with_penalty_dispersion(batch, plan, cancelled)
    if batch.layout.ordinal:
        batch, levels = recode(batch)
    if batch.layout.random:
        problem: Problem = MixedProblem(batch, plan, cancelled, options, levels)
    else:
        problem = Problem(Chunk(batch, plan, cancelled), options, levels)
    out = _solved(problem)
    if batch.layout.nominal:
        crossing = crossed(batch, out.theta) & (out.status < Status.NOT_CONVERGED)
        out.status[crossing], out.failure[crossing] = Status.NOT_CONVERGED, FailureReason.CROSSED
        out.covariance[crossing] = out.jacobian[crossing] = out.limits[crossing] = np.nan
    return _without_wild_values(problem, out)
