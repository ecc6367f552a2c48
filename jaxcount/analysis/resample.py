"""Simulated and resampled copies of a run's fits, and intervals from them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ..engine.batch import Column
from ..engine.estimates import Status
from ..errors import MAX_ROWS, InputError, unknown
from ..families import rowwise
from ..tables.job import Job, Run
from .refit import refit, with_columns
from .rows import Rows, pieces

KINDS = ("parametric", "case", "cluster")
# Rows of replicates held at once.
_CELLS = 1 << 21


def draw(rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """A simulated outcome for each row that has a fitted distribution, and NaN for the others."""
    rows.need_distribution()
    known = ~np.isnan(rows.at["count"]) & (rows.present if "y" in rows.batch.columns else True)
    y = np.full(len(known), np.nan)
    y[known] = rows.family.sample(rng, rowwise.take(rows.at, np.flatnonzero(known)))
    return y


def one_row_each(job: Job) -> Job:
    """Frequency weights written out, because each of the rows that they stand for needs its own draw."""
    batch = job.batch
    if "weights" not in batch.columns:
        return job
    if job.model.sampling_weights is not None:
        raise InputError("A fit with sampling weights has no model for its sample. Use the case or cluster bootstrap.")
    times = batch.stacked_weights().astype(np.int64)
    if times.sum() > MAX_ROWS:
        raise InputError(f"The weights stand for {times.sum():,} rows, and at most {MAX_ROWS:,} can be simulated.")
    size = np.bincount(batch.owners, times, len(batch)).astype(np.int64)
    columns = {
        name: Column(np.repeat(batch.stacked(name), times, axis=0), np.cumsum(size) - size) for name in batch.columns
    }
    columns["weights"] = Column(np.ones(size.max()), 0 * size)
    return replace(job, batch=replace(batch, size=size, columns=columns))


def copies(run: Run, times: int) -> Iterator[np.ndarray]:
    """The fit behind each replicate, for a bounded block of replicates at a time. Hopeless fits get none."""
    if times < 1:
        raise InputError(f"replicates must be at least 1, not {times}.")
    fits = np.repeat(np.flatnonzero(run.estimates.status < Status.NOT_CONVERGED), times)
    if len(fits):
        yield from (fits[block] for block in pieces(run.job.batch.size[fits], _CELLS))


def _resampled(job: Job, kind: str, rng: np.random.Generator) -> Job:
    """Rows or clusters drawn with replacement, as weights."""
    batch, sampling = job.batch, job.model.sampling_weights is not None
    weights = batch.stacked_weights()
    used = np.flatnonzero(weights > 0)
    owners, drawn = batch.owners[used], np.zeros(len(weights))
    if kind == "case" and "weights" in batch.columns and not sampling:
        for rows in np.split(used, np.flatnonzero(np.diff(owners)) + 1):
            drawn[rows] = rng.multinomial(int(weights[rows].sum()), weights[rows] / weights[rows].sum())
        return with_columns(job, weights=drawn)
    units, owner = np.arange(len(used)), owners
    if kind == "cluster":
        labels = batch.stacked("cluster")[used]
        units, keys = pd.factorize(owners * (labels.max() + 1) + labels, sort=True)
        owner = keys // (labels.max() + 1)
    count = np.bincount(owner)
    picks = (np.cumsum(count) - count)[owner] + rng.integers(count[owner])
    # One cluster resampled is itself, which would give an interval of no width.
    drawn[used] = weights[used] * np.bincount(picks, minlength=len(owner))[units] * (count[owners] > 1)
    return with_columns(job, weights=drawn)


def _kind(run: Run, kind: str | None) -> str:
    if kind is None:
        return "cluster" if run.job.model.cluster else "case"
    if kind not in KINDS:
        raise unknown("bootstrap", kind, KINDS)
    if kind == "cluster" and not run.job.model.cluster:
        raise InputError("The cluster bootstrap needs a fit with cluster=.")
    return kind


def bootstrap_interval(
    run: Run, level: float, kind: str | None, replicates: int, seed: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Percentile intervals, and the number of replicates that gave each coefficient a value."""
    kind, rng, width = _kind(run, kind), np.random.default_rng(seed), run.estimates.params.shape[1]
    if replicates * (1 - level) < 2 - 1e-9:
        raise InputError(f"{replicates} replicates are too few for a {100 * level:g}% interval. Use 1,000 or more.")
    if kind == "parametric":
        run = Run(one_row_each(run.job), run.estimates)
    found = []
    for fits in copies(run, replicates):
        block = run.take(fits)
        job = (
            with_columns(block.job, y=draw(Rows(block), rng))
            if kind == "parametric"
            else _resampled(block.job, kind, rng)
        )
        (again,) = refit(job)
        params = np.full((len(fits), width), np.nan)
        params[:, : again.estimates.params.shape[1]] = again.estimates.params
        params[again.estimates.status >= Status.NOT_CONVERGED] = np.nan
        if run.layout.ordinal:
            # A replicate that lost a level has other thresholds.
            fewer = np.isfinite(again.estimates.levels).sum(axis=1) < np.isfinite(block.estimates.levels).sum(axis=1)
            params[fewer, run.layout.spans["threshold"]] = np.nan
        found.append(params)

    low, high, used = np.full((3, len(run), width), np.nan)
    if found:
        # Infinite estimates stay in: leaving them out would shorten the interval.
        ordered = np.sort(np.concatenate(found).reshape(-1, replicates, width), axis=1)
        usable, count = run.estimates.status < Status.NOT_CONVERGED, (~np.isnan(ordered)).sum(axis=1, keepdims=True)
        tail = np.floor((count + 1) * (1 - level) / 2 + 1e-9).astype(int)
        for ends, place in ((low, tail - 1), (high, count - tail)):
            ends[usable] = np.where(tail > 0, np.take_along_axis(ordered, place.clip(0, replicates - 1), 1), np.nan)[
                :, 0
            ]
        used[usable] = count[:, 0]
    missing = np.isnan(run.estimates.slope)
    return np.where(missing, np.nan, low), np.where(missing, np.nan, high), np.nan_to_num(used).astype(int)
