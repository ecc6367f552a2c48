"""When to run a function as NumPy, and when to compile it.

A small job starts in NumPy. Once a function has cost there what compiling it would, it is compiled, so that neither
way wastes more than the other would have taken. Work is counted and not timed, so a busy machine takes the same way.
"""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .fusion import for_numpy, plain_tile
from .settings import own_settings
from .translate import Translated, UntranslatableError, translate

# XLA compiles a statement in the time of so many calls of NumPy.
_CALLS_TO_COMPILE = 2000
_allowed = ContextVar("translation", default=True)
# Threads that both run NumPy on short arrays mostly wait for the interpreter.
_turn = threading.RLock()
# By the key of the program that would be compiled: the work done in its place, and whether it has been.
_work: Counter[Hashable] = Counter()
_compiled: set[Hashable] = set()


@contextmanager
def translation(allowed: bool) -> Iterator[None]:
    with _allowed.set(allowed):
        yield


def may_translate(key: Hashable = None) -> bool:
    return _allowed.get() and key not in _compiled


def note_compiled(key: Hashable) -> None:
    """From now on, small jobs have the compiled program too."""
    _compiled.add(key)


def forget() -> None:
    """Small jobs start in NumPy again, as in a new process."""
    _work.clear()
    _compiled.clear()


def translated(function: Callable[..., Any], tile: int, *examples: Any) -> Translated | None:
    try:
        with own_settings(), plain_tile(tile), for_numpy(True):
            return translate(function, *examples)
    except UntranslatableError:
        return None


def in_numpy(key: Hashable, program: Callable[[], Translated | None], calls: Sequence[tuple]) -> list[Any] | None:
    """The result for each tuple of arguments, or None if the caller should compile what ``key`` names."""
    with _turn:
        if (function := program()) is None:
            return None
        results, work = list[Any](), 0
        for arguments in calls:
            left = _CALLS_TO_COMPILE * function.length - _work[key]
            if work * (len(calls) - len(results)) > left or (found := function(*arguments, most=left)) is None:
                return None
            result, work = found
            results.append(result)
            _work[key] += work
    return results
