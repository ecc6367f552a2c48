"""Spread batches over the cores, the devices or a cluster, a chunk at a time."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core.tiles import TILE
from ..runtime.batch import Batch
from ..runtime.chunk import chunk_fits, chunk_rows
from ..runtime.plan import Plan, default_plan, one_at_a_time
from ..runtime.small import is_small
from ..runtime.workers import Workers, completed, workers_of
from ..xla.tiers import may_translate, translation
from .estimates import Estimates, merged
from .options import Options
from .solve import solve

# Below this many rows, a chunk's fixed cost outweighs a second thread.
_LEAST_ROWS = 1 << 12
# Chunks in progress on each device, over all the calls of this process.
_load: Counter[Any] = Counter()
_load_lock = threading.Lock()


def _share(total: int, most: int, plan: Plan) -> int:
    """The rows to aim for in each chunk."""
    if plan.tile:
        # The threads share the device, so they need only be a few steps apart.
        return int(np.clip(total // 4, most // 2, most))
    rounds = -(-total // (most * plan.threads))
    return min(most, max(total // (rounds * plan.threads) + TILE, _LEAST_ROWS))


def chunks_of(batch: Batch, plan: Plan) -> list[np.ndarray]:
    """Runs of fits that fill a chunk, or an equal share of the threads. An outsize fit runs alone."""
    # Fits that advance together all wait for the largest, so they should be alike.
    order = np.argsort(batch.size, kind="stable") if plan.tile else np.arange(len(batch))
    sizes = batch.size[order]
    ends = np.cumsum(np.maximum(sizes, TILE))
    rows = _share(int(ends[-1]), chunk_rows(batch, plan), plan)
    chunks, first = [], 0
    while first < len(order):
        last = np.searchsorted(ends, rows + (ends[first - 1] if first else 0), side="right")
        count = int(np.clip(last - first, 1, chunk_fits(batch, plan)))
        if plan.tile:
            alike = int(np.searchsorted(sizes, plan.longest_beside(sizes[first]), side="right")) - first
            # Fits too few to fill another width wait for the next chunk.
            count = alike if alike <= count else count - count % min(plan.shaped(sizes[first]).width, count)
        chunks.append(order[first : first + count])
        first += count
    return chunks


def _join(whole: Estimates | None, size: int, fits: np.ndarray, part: Estimates) -> Estimates:
    """Put a chunk's estimates in their places. An ordinal chunk may have more levels than those before it."""
    if whole is None:
        whole = Estimates.blank(size, part.params.shape[1], part.levels.shape[1])
        whole.covariance[:] = 0
    return merged(whole, slice(fits[0], fits[-1] + 1) if (np.diff(fits) == 1).all() else fits, part)


def _on_idlest(batch: Batch, options: Options, plan: Plan, small: bool, cancelled: threading.Event) -> Estimates:
    with _load_lock:
        device = min((plan.device, *plan.others), key=_load.__getitem__)
        _load[device] += 1
    try:
        with translation(small):
            return solve(batch.computed(), options, replace(plan, device=device), cancelled)
    finally:
        with _load_lock:
            _load[device] -= 1


def _on_worker(batch: Batch, options: Options) -> Estimates:
    """A cluster already has a task for each core."""
    with translation(False):
        return fit_batches([(batch, options)], default_plan().with_threads(1))[0]


def fit_batches(
    jobs: Sequence[tuple[Batch, Options]],
    plan: Plan | None = None,
    done: Callable[[int], object] | None = None,
    executor: Any = None,
) -> list[Estimates]:
    """Fit every batch. ``done`` is told the number of fits in each chunk that finishes."""
    rows, cancelled = max(batch.size.sum() for batch, _ in jobs), threading.Event()
    local = (plan or default_plan()).suited(rows, "batch")
    if any(options.solver == "lbfgs" or batch.layout.random or batch.layout.absorbed for batch, options in jobs):
        local = one_at_a_time(local)
    # Even a single chunk goes to a thread: the caller's then stays free to see Ctrl-C.
    pool = ThreadPoolExecutor(local.threads, "jaxcount")
    workers = Workers(pool, lambda: local.threads) if executor is None else workers_of(executor)
    plan = replace(local, threads=workers.capacity())
    small = [executor is None and not local.tile and may_translate() and is_small(batch) for batch, _ in jobs]
    chunks = [[np.arange(len(batch))] if small[job] else chunks_of(batch, plan) for job, (batch, _) in enumerate(jobs)]
    work = [(place, job, fits) for job, own in enumerate(chunks) for place, fits in enumerate(own)]
    # Each model's first chunk comes first, so that models compile side by side.
    work.sort(key=lambda entry: entry[0] > 0)

    def tasks() -> Iterator[tuple[tuple[int, np.ndarray], Callable[[], Estimates]]]:
        for _, job, fits in work:
            batch, options = jobs[job][0].take(fits), jobs[job][1]
            if executor is None:
                yield (job, fits), partial(_on_idlest, batch, options, local, small[job], cancelled)
            else:
                yield (job, fits), partial(_on_worker, batch.trimmed(), options)

    found: dict[int, Estimates] = {}
    try:
        with closing(completed(workers, tasks())) as results:
            for (job, fits), estimates in results:
                found[job] = _join(found.get(job), len(jobs[job][0]), fits, estimates)
                if done:
                    done(len(fits))
    finally:
        cancelled.set()
        pool.shutdown(wait=False)
    return [found[job] for job in range(len(jobs))]
