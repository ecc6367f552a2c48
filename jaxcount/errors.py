"""Errors, warnings and limits that every layer shares."""

import difflib
from collections.abc import Iterable

# Far above real use. Past them the input is almost always a mistake, such as an ID column as a factor.
MAX_ROWS = 100_000_000
MAX_COLUMNS = 1_000
MAX_DESIGN_CELLS = 1_000_000_000
MAX_FACTOR_LEVELS = 1_000
MAX_ORDINAL_LEVELS = 256
MAX_COUNT = 1e12
MAX_PROBABILITIES = 2e9


class InputError(ValueError):
    """The data or the model cannot be used as given. The message says what to change."""


class FitWarning(UserWarning):
    """Some fits of a call did not reach an ordinary maximum. Their statuses say how."""


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest match."""
    names = [str(option) for option in known]
    folded = {option.casefold(): option for option in names}
    near = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed}.")
