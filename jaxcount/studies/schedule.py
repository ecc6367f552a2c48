"""Cut the unfinished replicates into blocks, and run them here or on an executor."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from ..api.progress import progress_bar
from ..errors import InputError
from ..runtime.plan import default_plan
from ..runtime.workers import Workers, completed, workers_of
from .block import Block, draw_block, fit_block, run_block
from .manifest import Entry
from .recipe import Recipe, Setting
from .store import Store

# A block is at most this many rows or replicates, and about this long to draw, which is what a kill can lose.
_ROWS, _REPLICATES, _SECONDS = 1 << 18, 4096, 2.0
# Blocks in memory on one machine. With more, threads would only wait for the interpreter.
_MOST_LOCAL = 8

Work = list[tuple[Entry, range]]


def parse_shard(shard: Any) -> tuple[int, int]:
    """Job arrays count from 0 or from 1, so n of n is the same as 0 of n."""
    try:
        index, count = map(int, shard.split("/") if isinstance(shard, str) else shard)
    except TypeError, ValueError:
        index = count = -1
    if not 0 <= index <= count or count < 1:
        raise InputError(f"A shard is i/n, such as 3/10, with i from 1 to n or from 0 to n - 1, not {shard!r}.")
    return index % count, count


def unfinished(entries: Sequence[Entry], store: Store, shard: tuple[int, int]) -> Work:
    work, count = [], shard[1]
    for number, entry in enumerate(entries):
        # Turning the slices spreads the work even where there are fewer replicates than shards.
        index = (shard[0] + number) % count
        own = range(entry.replicates * index // count, entry.replicates * (index + 1) // count)
        work += [(entry, gap) for gap in store.missing(entry.name, own)]
    return work


def _blocks(
    work: Work, prepare: Callable[[Entry], Setting], workers: Workers, chunk: int | None
) -> Iterator[tuple[Entry, Setting, range]]:
    share = max(32, math.ceil(sum(len(gap) for _, gap in work) / (2 * workers.capacity())))
    for entry, gap in work:
        setting = prepare(entry)
        most = max(1, min(_ROWS // setting.rows, _REPLICATES, int(_SECONDS / setting.seconds), share))
        size = chunk or math.ceil(len(gap) / math.ceil(len(gap) / most))
        yield from ((entry, setting, gap[low : low + size]) for low in range(0, len(gap), size))


def run(
    recipe: Recipe,
    store: Store,
    work: Work,
    prepare: Callable[[Entry], Setting],
    executor: Any,
    chunk: int | None,
    progress: bool | None,
) -> None:
    # Drawing is work for the cores, so a GPU would only wait.
    plan = default_plan().suited(0)

    def keep(entry: Entry, draw: Callable[[], Block]) -> None:
        block = draw()
        store.write(entry.name, block.replicates, fit_block(recipe, block, plan))

    threads = min(plan.threads, _MOST_LOCAL)
    pool = ThreadPoolExecutor(threads, "jaxcount")
    workers = Workers(pool, lambda: threads) if executor is None else workers_of(executor)

    def task(entry: Entry, setting: Setting, replicates: range) -> Callable[[], Any]:
        if executor is not None:
            return partial(run_block, recipe, setting, replicates)
        if recipe.draws_on_any_thread(setting.scenario):
            return partial(keep, entry, partial(draw_block, recipe, setting, replicates))
        # The user's function runs in the caller's thread only, so it need not be safe for threads.
        block = draw_block(recipe, setting, replicates)
        return partial(keep, entry, lambda: block)

    tasks = ((block, task(*block)) for block in _blocks(work, prepare, workers, chunk))
    try:
        with progress_bar(sum(len(gap) for _, gap in work) * len(recipe.models), progress) as done:
            for (entry, _, replicates), tables in completed(workers, tasks):
                if executor is not None:
                    store.write(entry.name, replicates, tables)
                if done:
                    done(len(replicates) * len(recipe.models))
    except Exception:
        # Blocks that are being fitted are worth keeping. Only Ctrl-C does not wait for them.
        pool.shutdown()
        raise
    finally:
        pool.shutdown(wait=False)
