"""Names and labels as people type them."""

import fnmatch
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from pandas.api.types import is_list_like

from ..errors import InputError, unknown


def folded(text: str) -> str:
    """Without the differences that nobody means: letter case, spacing and the form of accents."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def as_typed(label: object) -> str:
    """7.0 is "7"."""
    if not isinstance(label, float):
        return str(label)
    return str(int(label)) if label.is_integer() else f"{label:.15g}"


def as_label(label: object) -> str:
    """The same text for a level, whether a table holds it as a number, a date or text."""
    return as_typed(label).removesuffix(" 00:00:00")


def listed(given: str | Sequence[str] | None, what: str) -> list[str]:
    names: list[Any] = [] if given is None else list(given) if is_list_like(given) else [given]
    if again := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{what} has {again[0]!r} twice. It takes each name once, and not a column's values.")
    return names


def matches(pattern: str, names: Iterable[str]) -> list[str]:
    """A name is itself, whatever it holds. Otherwise * and ? are wild, and letter case does not count."""
    names = [name.strip() if isinstance(name, str) and name.strip() == pattern else name for name in names]
    if pattern in names or not isinstance(pattern, str):
        return [pattern] * (pattern in names)
    return [n for n in names if isinstance(n, str) and n.strip() and fnmatch.fnmatchcase(folded(n), folded(pattern))]


def columns_among(patterns: Sequence[str], names: Iterable[str], taken: set[str]) -> list[str]:
    """A pattern passes over the columns that the model uses otherwise."""
    found, known = [], dict.fromkeys(names)
    for pattern in patterns:
        own = [pattern] if pattern in known else [name for name in matches(pattern, known) if name not in taken]
        if not own:
            raise unknown("column or pattern", pattern, known)
        found += own
    return list(dict.fromkeys(found))
