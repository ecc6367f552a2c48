"""Fit one chunk from start to finish."""

import threading

import numpy as np

from ..runtime.batch import Batch
from ..runtime.chunk import Chunk
from ..runtime.plan import Plan
from ..runtime.records import take
from .bound import maximize_within_bound
from .coordinates import Coordinates, information_basis, orthonormal_coordinates, plain_coordinates, rebased
from .crossing import crossed
from .estimates import Estimates, FailureReason, Status, merged
from .finalize import finalize, reporting_basis
from .inference.profile import profile
from .levels import recode
from .multistart.mixtures import search as mixtures
from .multistart.mixtures.distinct_rows import distinct_rows
from .multistart.search import search
from .options import Options
from .outliers import pulled_in
from .problem import Problem


def _finish(problem: Problem, fits: np.ndarray, coordinates: Coordinates) -> Estimates:
    best = mixtures.search(problem, fits, coordinates) if problem.family.components > 1 else search(problem, fits)
    out, ill_conditioned = finalize(problem, fits, best, coordinates)
    if problem.options.profile is not None:
        low, high = profile(problem, fits, best, reporting_basis(problem, coordinates), out)
        out = out._replace(low=low, high=high)
    if ill_conditioned.any() and not problem.layout.nominal:
        # Counts in the billions beside counts near 0 leave the information too ill-conditioned to read.
        basis = information_basis(problem, fits[ill_conditioned], best.result.information[ill_conditioned])
        sharper = problem.on_rows(
            fits[ill_conditioned], rebased(problem.chunk.batch.take(fits[ill_conditioned]), basis)
        )
        outer = take(coordinates, ill_conditioned)
        theta = np.linalg.solve(basis, best.result.theta[ill_conditioned][..., None])[..., 0]
        result, at_bound = maximize_within_bound(sharper, sharper.fits, theta, best.vanished[ill_conditioned])
        result.evaluations[:] += best.result.evaluations[ill_conditioned]
        again = take(best, ill_conditioned)._replace(result=result, at_bound=at_bound)
        sharp, _ = finalize(sharper, sharper.fits, again, outer._replace(basis=outer.basis @ basis))
        out = merged(out, ill_conditioned, sharp)
    return out


def _with_mean_weight_one(batch: Batch) -> Batch:
    """Sampling weights have no scale of their own, and the solver's tolerances assume one."""
    weights, owners = batch.stacked_weights(), batch.owners
    scale = np.bincount(owners, weights > 0, len(batch)) / np.bincount(owners, weights, len(batch))
    return batch.with_stacked(weights=weights * np.nan_to_num(scale)[owners])


def _solve(problem: Problem) -> Estimates:
    coordinates, levels = plain_coordinates(problem), problem.levels
    if len(easy := np.flatnonzero((problem.failure == 0) & ~problem.collinear)) == len(problem.fits):
        out = _finish(problem, easy, coordinates)
    else:
        out = Estimates.blank(len(problem.fits), problem.layout.size)
        out.failure[:], out.n_obs[:] = problem.failure, np.round(problem.whole.weight)
        if len(easy):
            out = merged(out, easy, _finish(problem, easy, take(coordinates, easy)))
    if len(collinear := np.flatnonzero((problem.failure == 0) & problem.collinear)):
        better = orthonormal_coordinates(problem, collinear, take(coordinates, collinear))
        sound = problem.on_rows(collinear, rebased(problem.chunk.batch.take(collinear), better.basis))
        out = merged(out, collinear, _finish(sound, sound.fits, better))
    return out if levels is None else out._replace(levels=levels.values.copy())


@np.errstate(all="ignore")
def solve(batch: Batch, options: Options, plan: Plan, cancelled: threading.Event) -> Estimates:
    levels = None
    if batch.layout.family.components > 1:
        batch = distinct_rows(batch, options.sampling)
    if options.sampling:
        batch = _with_mean_weight_one(batch)
    if batch.layout.ordinal:
        batch, levels = recode(batch)
    problem = Problem(Chunk(batch, plan, cancelled), options, levels)
    out = _solve(problem)
    crossing = crossed(batch, out.theta) & (out.status < Status.NOT_CONVERGED)
    out.status[crossing], out.failure[crossing] = Status.NOT_CONVERGED, FailureReason.CROSSED
    out.covariance[crossing] = out.jacobian[crossing] = out.limits[crossing] = np.nan
    fits, tamed = pulled_in(batch, out, ~problem.indicator)
    if len(fits):
        # If it makes no difference how far out the wild values are, the fit is that of the true ones.
        near, far = (_solve(problem.on_rows(fits, rows)) for rows in tamed)
        same = (np.abs(near.loglik - far.loglik) < 1e-7) & (near.loglik > out.loglik[fits] - 1e-6)
        out = merged(out, fits[same], take(near, same))
    return out
