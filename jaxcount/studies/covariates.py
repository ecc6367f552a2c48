"""A replicate's covariates, from a table, from distributions, or from a function."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..errors import MAX_ROWS, InputError, is_whole
from .replicates import columns_of
from .scenarios import Scenario

Draw = Callable[[np.random.Generator], Any]


def _levels(name: str, shares: Mapping[Any, float], rows: int) -> Draw:
    levels, chances = pd.Index(list(shares)), np.array(list(shares.values()), float)
    if not (chances >= 0).all() or abs(chances.sum() - 1) > 1e-6:
        raise InputError(f"The probabilities of {name!r} must add up to 1, but they are {chances.tolist()}.")
    edges, kind = np.cumsum(chances)[:-1], pd.CategoricalDtype(levels)

    def draw(rng: np.random.Generator) -> Any:
        codes = edges.searchsorted(rng.random(rows), "right")
        if pd.api.types.is_numeric_dtype(levels):
            return levels.to_numpy()[codes]
        return pd.Categorical.from_codes(codes, dtype=kind, validate=False)

    return draw


def _column(name: str, given: Any, rows: int, scenario: Scenario) -> Draw:
    if hasattr(given, "rvs"):
        return lambda rng: given.rvs(size=rows, random_state=rng)
    if isinstance(given, Mapping):
        return _levels(name, given, rows)
    if callable(given):
        arguments = scenario.arguments(given, skip=2)
        return lambda rng: given(rng, rows, **arguments)
    constant = np.full(rows, scenario.resolve(given))
    return lambda _: constant


def has_functions(covariates: Any) -> bool:
    """A user's function makes one replicate at a time, and may not be safe for threads."""
    columns = covariates.values() if isinstance(covariates, Mapping) else [covariates]
    return any(callable(own) and not hasattr(own, "rvs") for own in columns)


def sampler(covariates: Any, scenario: Scenario, rows: int | None, replicates: int = 1) -> Draw:
    """The grid's "n" sets the number of rows, and then ``rows``, and then the length of the table.

    Without functions, several ``replicates`` can be drawn as one table.
    """
    if callable(covariates):
        arguments = scenario.arguments(covariates, skip=1)
        return lambda rng: covariates(rng, **arguments)
    given = dict(covariates if isinstance(covariates, Mapping) else columns_of(covariates)[0])
    listed = {name: values for name, values in given.items() if np.ndim(values)}
    table, length = columns_of(listed) if listed else ({}, 0)
    n = scenario.values.get("n", length if rows is None else rows)
    if not is_whole(n, 1, MAX_ROWS):
        raise InputError(
            f"Give the number of rows as n, in the grid or to the Simulator: 1 to {MAX_ROWS:,}, not {n!r}."
        )
    total = int(n) * replicates
    drawn = {name: _column(name, values, total, scenario) for name, values in given.items() if name not in listed}
    # Whole copies keep a table's balance, and only the remainder is random.
    copies, rest = divmod(int(n), length) if length else (0, 0)
    whole = np.tile(np.arange(length), copies)

    def choose(rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([whole, rng.choice(length, rest, replace=False)]) if rest else whole

    def draw(rng: np.random.Generator) -> dict[str, Any]:
        chosen = np.concatenate([choose(rng) for _ in range(replicates)])
        found = {name: values[chosen] for name, values in table.items()}
        return found | {name: column(rng) for name, column in drawn.items()} or {"row": np.arange(total) % int(n)}

    return draw
