"""A grid's scenarios, and the random numbers that belong to each replicate."""

import hashlib
import inspect
import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..errors import MAX_SCENARIOS, InputError


def _plain(value: Any, name: str) -> Any:
    """A value that JSON can hold, with tuples for sequences."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(_plain(item, name) for item in value)
    if value is None or (isinstance(value, str | int | float) and value == value):
        return value
    raise InputError(
        f"The grid's {name!r} has the value {value!r}. Values must be numbers, text, None or tuples of those. "
        "Give anything else a name, and look it up inside the function."
    )


def _canonical(value: Any) -> Any:
    """100 and 100.0 are one value, and so are 0.3 and 0.1 + 0.2."""
    if isinstance(value, tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        value = value if value.is_integer() else float(f"{value:.14g}")
        return int(value) if value.is_integer() else value
    return value


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Scenario:
    values: Mapping[str, Any]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Scenario:
        if odd := [name for name in values if not isinstance(name, str)]:
            raise InputError(f"The grid's names must be text, not {odd[0]!r}.")
        return cls({name: _plain(value, name) for name, value in values.items()})

    @cached_property
    def key(self) -> str:
        return digest({name: _canonical(value) for name, value in self.values.items()})

    def rngs(self, seed: int, replicates: range, holdout: bool = False) -> list[np.random.Generator]:
        entropy = np.frombuffer(bytes.fromhex(digest([seed, self.key, holdout])), "<u4")
        return [
            np.random.Generator(np.random.PCG64(np.random.SeedSequence(entropy, spawn_key=(replicate,))))
            for replicate in replicates
        ]

    def has(self, values: Mapping[str, Any]) -> bool:
        return all(_canonical(self.values[name]) == _canonical(_plain(value, name)) for name, value in values.items())

    def arguments(self, function: Any, skip: int = 0) -> dict[str, Any]:
        """The values that a function has parameters for."""
        parameters = list(inspect.signature(function).parameters.values())[skip:]
        if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
            return dict(self.values)
        return {p.name: self.values[p.name] for p in parameters if p.name in self.values}

    def resolve(self, value: Any) -> Any:
        """A constant, the name of an entry of the grid, or a function of the scenario."""
        if isinstance(value, str) and value in self.values:
            return self.values[value]
        if not callable(value):
            return value
        arguments, parameters = self.arguments(value), inspect.signature(value).parameters.values()
        needed = [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        if len(needed) == 1 and not arguments:
            return value(dict(self.values))
        if lacking := [name for name in needed if name not in arguments]:
            raise InputError(f"A function of the scenario asks for {lacking[0]!r}, which is not in the grid.")
        return value(**arguments)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.values.items()) or "the only scenario"


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_SCENARIOS:
        raise InputError(f"The grid has {count:,} scenarios. It needs from 1 to {MAX_SCENARIOS:,}.")


def expand(grid: Any) -> list[Scenario]:
    """Every combination of a dict's values, or the rows of a table or a list of dicts."""
    if grid is None or isinstance(grid, Mapping):
        axes = {
            name: list(values) if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else [values]
            for name, values in (grid or {}).items()
        }
        _check_count(math.prod(map(len, axes.values())))
        rows = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    else:
        rows = grid.to_dict("records") if isinstance(grid, pd.DataFrame) else grid
        if not isinstance(rows, Sequence) or not all(isinstance(row, Mapping) for row in rows):
            raise InputError("The grid is a dict of lists, such as {'n': [100, 1000]}, or a list of scenarios' dicts.")
        _check_count(len(rows))
        if any(row.keys() != rows[0].keys() for row in rows):
            raise InputError("Every scenario of the grid needs the same names.")
    found: dict[str, Scenario] = {}
    for scenario in map(Scenario.of, rows):
        if found.setdefault(scenario.key, scenario) is not scenario:
            raise InputError(f"The grid has {scenario} twice. For more runs of it, raise replicates.")
    return list(found.values())


def keys_of(scenarios: Sequence[Scenario]) -> pd.DataFrame:
    return pd.DataFrame([scenario.values for scenario in scenarios], range(len(scenarios)))
