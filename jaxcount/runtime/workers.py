"""Hand tasks to an executor a few at a time, so that neither they nor their results pile up."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, NamedTuple

from ..errors import InputError

_SLICE = 1 << 17


def cores() -> int:
    return os.process_cpu_count() or 1


def slices(rows: int, width: int = 1) -> list[slice]:
    """Runs of rows that fit a core's cache."""
    step = max(_SLICE // width, 1)
    return [slice(low, min(low + step, rows)) for low in range(0, max(rows, 1), step)]


def side_by_side[Value](function: Callable[[Any], Value], items: Sequence[Any]) -> list[Value]:
    """``map``, on several cores, for work in which NumPy, Arrow or XLA releases the interpreter."""
    if len(items) < 2:
        return list(map(function, items))
    pool, context = ThreadPoolExecutor(min(cores(), 8), "jaxcount"), copy_context()
    try:
        return list(pool.map(lambda item: context.copy().run(function, item), items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Workers(NamedTuple):
    executor: Executor
    # The number of tasks that can run at once, which changes as a cluster grows.
    capacity: Callable[[], int]
    client: Any = None


@contextmanager
def _connected(client: Any) -> Iterator[None]:
    """Dask tells of a lost scheduler in several ways, none of them plain."""
    try:
        yield
    except Exception as error:
        cut_off = isinstance(error, CancelledError | OSError) and type(error).__module__.startswith(
            ("distributed", "concurrent")
        )
        if client is None or type(error) is ConnectionError or (client.status == "running" and not cut_off):
            raise
        raise ConnectionError(
            "The Dask scheduler was lost, or its client was closed, before the work was done. Start it again and "
            "repeat the call. A sweep with a checkpoint goes on from what it has stored."
        ) from error


def workers_of(executor: Any) -> Workers:
    if isinstance(executor, Executor):
        return Workers(executor, cores)
    if not hasattr(executor, "get_executor"):
        raise InputError(
            f"executor must be a dask.distributed.Client or a concurrent.futures.Executor, not a "
            f"{type(executor).__name__}. For a scheduler's address or a cluster, give Client(...) of it."
        )

    def capacity() -> int:
        # A cluster that adapts to its backlog needs to see one before it has any workers.
        with _connected(executor):
            return max(sum(executor.nthreads().values()), 4)

    return Workers(executor.get_executor(pure=False), capacity, executor)


def completed[Key](workers: Workers, tasks: Iterable[tuple[Key, Callable[[], Any]]]) -> Generator[tuple[Key, Any]]:
    """Each task's key and result, as they finish."""
    pending: dict[Future, Key] = {}

    def finished(patient: bool) -> Iterator[tuple[Key, Any]]:
        # An endless wait can miss a Ctrl-C that comes just as it begins.
        while not (done := wait(pending, 0.2 * patient, FIRST_COMPLETED).done) and patient:
            pass
        # Successes first, so that a failure beside them does not waste them.
        for future in sorted(done, key=lambda future: future.exception() is not None):
            yield pending.pop(future), future.result()

    try:
        with _connected(workers.client):
            for key, task in tasks:
                pending[workers.executor.submit(task)] = key
                yield from finished(len(pending) >= 2 * workers.capacity())
            while pending:
                yield from finished(True)
    finally:
        for future in pending:
            future.cancel()
