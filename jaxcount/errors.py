"""Errors, warnings and limits that every layer shares."""

import difflib
import inspect
import math
from collections.abc import Callable, Container, Iterable, Sequence
from importlib import import_module
from numbers import Integral
from typing import Any

# Far above real use. Past them the input is almost always a mistake, such as an ID column as a factor.
MAX_ROWS = 100_000_000
MAX_COLUMNS = 1_000
MAX_DESIGN_CELLS = 1_000_000_000
MAX_FACTOR_LEVELS = 1_000
MAX_ORDINAL_LEVELS = 256
# The SDs and correlations of one model.
MAX_RANDOM_EFFECTS = 30
# Where factors are crossed: the effects of all but the largest, and those times the largest one's.
MAX_CROSSED_EFFECTS, MAX_CROSSED_CELLS = 2_000, 20_000_000
MAX_NODES, MAX_GRID_NODES = 100, 10_000
# In steps of time.
MAX_LAG = 10_000
MAX_ABSORBED_FACTORS = 10
MAX_COUNT = 1e12
MAX_VALUE = 1e100
MAX_TRIALS = 1e9
MAX_COMPONENTS = 6
MAX_PROBABILITIES = 2e9
MAX_SUMMED_COUNT = 100_000
MAX_SCENARIOS = 100_000
MAX_REPLICATES = 1_000_000_000


class InputError(ValueError):
    """The data or the model cannot be used as given. The message says what to change."""


class ReplicateError(InputError):
    """A study stopped at a replicate that it names. The original error is its ``__cause__``."""

    replicate: int | None = None

    @classmethod
    def of(cls, cause: Exception, what: str, scenario: str, replicates: range) -> ReplicateError:
        which = (
            f"replicate {replicates.start}"
            if len(replicates) == 1
            else f"replicates {replicates.start} to {replicates.stop - 1}"
        )
        kind = "" if isinstance(cause, InputError) else f"{type(cause).__name__}: "
        error = cls(f"{what} failed for {f'{which} of ' if replicates else ''}{scenario}. {kind}{cause}")
        error.replicate = replicates.start if len(replicates) == 1 else None
        return error


class FitWarning(UserWarning):
    """Some fits of a call did not reach an ordinary maximum. Their statuses say how."""


def need(module: str, extra: str, purpose: str) -> Any:
    """Import a package that only some users install."""
    try:
        return import_module(module)
    except ImportError:
        install = f"pip install '.[{extra}]' in jaxcount's folder"
        raise InputError(f"{purpose} needs the package {module}, from jaxcount[{extra}]. Run: {install}") from None


def is_whole(value: Any, least: float, most: float) -> bool:
    return isinstance(value, int | float | Integral) and not value % 1 and least <= int(value) <= most


def whole_number(value: Any, name: str, least: int, most: int) -> int:
    if not is_whole(value, least, most):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def checked_seed(seed: Any) -> Any:
    """NumPy's own kinds of seed, and None, pass as they are."""
    if not isinstance(seed, int | float | Integral | str):
        return seed
    if not is_whole(seed, 0, math.inf):
        raise InputError(f"seed must be a whole number from 0, not {seed!r}.")
    return int(seed)


def check_options(function: Callable[..., Any], options: Iterable[str], kind: str) -> None:
    """Against a function's parameters after its first."""
    known = list(inspect.signature(function).parameters)[1:]
    if wrong := [option for option in options if option not in known]:
        raise unknown(kind, wrong[0], known)


def unknown(kind: str, name: object, known: Iterable[object], shown: Sequence[str] = ()) -> InputError:
    """The error for a name that is not among the known ones, with the nearest match."""
    names = [str(option) for option in known]
    folded = {option.casefold(): option for option in names}
    near = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    listed = ", ".join(shown or names[:30]) + (", ..." if len(names) > 30 and not shown else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed}.")


def refuse_reserved(names: Iterable[object], reserved: Container[object], what: str) -> None:
    if clash := [name for name in names if name in reserved]:
        raise InputError(f"The {what} {clash[0]!r} has the name of a result column. Rename it in the data.")
