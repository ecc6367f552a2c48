"""Fit one chunk from start to finish."""

import threading

import numpy as np

from .basis import Frame, information_basis, orthonormal_frame, plain_frame, rebased
from .batch import Batch, Options
from .bound import maximise
from .chunk import Chunk
from .device import Plan
from .estimates import Estimates, put, take
from .levels import recode
from .problem import Problem
from .search import search
from .verdict import judge


def _in_basis(problem: Problem, fits: np.ndarray, basis: np.ndarray) -> Problem:
    chunk = problem.chunk
    levels = None if problem.levels is None else take(problem.levels, fits)
    return Problem(Chunk(rebased(chunk.batch.take(fits), basis), chunk.plan, chunk.cancelled), problem.options, levels)


def _finish(problem: Problem, fits: np.ndarray, frame: Frame) -> Estimates:
    best = search(problem, fits)
    out, blurred = judge(problem, fits, best, frame)
    if blurred.any():
        # Counts in the billions beside counts near 0 leave the information too ill-conditioned to read.
        basis = information_basis(problem, fits[blurred], best.climb.information[blurred])
        sharper, outer = _in_basis(problem, fits[blurred], basis), take(frame, blurred)
        theta = np.linalg.solve(basis, best.climb.theta[blurred][..., None])[..., 0]
        climb, at_bound = maximise(sharper, sharper.fits, theta, best.vanished[blurred])
        again = take(best, blurred)._replace(climb=climb, at_bound=at_bound)
        put(out, blurred, judge(sharper, sharper.fits, again, outer._replace(basis=outer.basis @ basis))[0])
    return out


def _with_mean_weight_one(batch: Batch) -> Batch:
    """Sampling weights have no scale of their own, and the solver's tolerances assume one."""
    weights, owners = batch.stacked_weights(), batch.owners
    scale = np.bincount(owners, weights > 0, len(batch)) / np.bincount(owners, weights, len(batch))
    return batch.with_stacked(weights=weights * np.nan_to_num(scale)[owners])


@np.errstate(all="ignore")
def solve(batch: Batch, options: Options, plan: Plan, cancelled: threading.Event) -> Estimates:
    levels = None
    if options.sampling:
        batch = _with_mean_weight_one(batch)
    if batch.layout.ordinal:
        batch, levels = recode(batch)
    problem = Problem(Chunk(batch, plan, cancelled), options, levels)
    frame = plain_frame(problem)

    out = Estimates.blank(len(batch), batch.layout.size, 0 if levels is None else levels.values.shape[1])
    out.void[:], out.n_obs[:], out.rows[:] = problem.void, np.round(problem.whole.weight), problem.whole.rows
    if len(easy := np.flatnonzero((problem.void == 0) & ~problem.awkward)):
        put(out, easy, _finish(problem, easy, take(frame, easy)))
    if len(awkward := np.flatnonzero((problem.void == 0) & problem.awkward)):
        better = orthonormal_frame(problem, awkward, take(frame, awkward))
        sound = _in_basis(problem, awkward, better.basis)
        put(out, awkward, _finish(sound, sound.fits, better))
    if levels is not None:
        out.levels[:] = levels.values
    return out
