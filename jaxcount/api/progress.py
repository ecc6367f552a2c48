"""A progress bar for long calls, where someone is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

_QUIET_SECONDS = 2


@contextmanager
def progress_bar(total: int, wanted: bool | None) -> Iterator[Callable[[int], object] | None]:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched and total > 1 if wanted is None else wanted):
        yield None
        return
    with tqdm(total=total, unit=" fits", delay=0 if wanted else _QUIET_SECONDS, leave=False, smoothing=0.1) as bar:
        yield bar.update
