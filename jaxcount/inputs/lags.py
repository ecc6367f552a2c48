"""Lagged columns. A formula's ``lag(pm, 2)`` is read as a column of that name, which the table makes on demand."""

import ast
import re
from collections.abc import Container, Iterable
from typing import Any

from ..errors import MAX_COLUMNS, MAX_LAG, InputError

_LAGGED = re.compile(r"lag\((.+), (-?\d+)\)", re.DOTALL)


def lagged(column: str, steps: int) -> str:
    return f"lag({column}, {steps})"


def lag_of(name: str) -> tuple[str, int | None]:
    """The column behind a name, and its lag if it has one."""
    return (found[1], int(found[2])) if (found := _LAGGED.fullmatch(str(name))) else (name, None)


def unlagged(names: Iterable[str], known: Container[str] = ()) -> list[str]:
    return list(dict.fromkeys(name if name in known else lag_of(name)[0] for name in names))


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "c":
        return list(map(_literal, node.args))
    try:
        return ast.literal_eval(node)
    except ValueError:
        return None


def steps_of(call: ast.Call) -> range:
    """The lags of a call to lag() or crossbasis(), which must be written out."""
    single = getattr(call.func, "id", "") == "lag"
    given = [*call.args[1:], *(own.value for own in call.keywords if single or own.arg == "lag")]
    value = _literal(given[0]) if given else 1 if single else None
    ends: list[Any] = [value, value] if single else list(value) if isinstance(value, list | tuple) else [0, value]
    sound = len(given) < 2 and len(ends) == 2 and all(type(end) is int and abs(end) <= MAX_LAG for end in ends)
    if single and not sound:
        raise InputError(f"lag() takes a column and one whole number of steps, up to {MAX_LAG:,}: lag(pm, 2).")
    if not (sound and 0 <= ends[1] - ends[0] <= MAX_COLUMNS):
        raise InputError(
            f"crossbasis() takes a column and its longest lag, or the first and last, spanning up to {MAX_COLUMNS:,} "
            "steps: crossbasis(temp, lag=21, df=4). Name its other options."
        )
    return range(ends[0], ends[1] + 1)
