"""The true values that a study's estimates are judged against."""

import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError, unknown
from ..inputs.names import matches
from .manifest import Entry, Truth, for_outcome
from .recipe import Recipe, Setting
from .scenarios import Scenario
from .simulator import Simulator


def _cell(key: Any) -> tuple[str, str]:
    if isinstance(key, str):
        return "count", key
    if not (isinstance(key, tuple) and len(key) == 2):
        raise InputError(f"A truth is keyed by a term, or by a part and a term such as ('zero', 'age'), not {key!r}.")
    return key


def _values(given: Mapping[Any, Any], scenario: Scenario) -> dict[tuple[str, str], float]:
    found = {}
    for key, value in given.items():
        if (value := scenario.resolve(value)) is None:
            continue
        if not isinstance(value, int | float | np.number):
            raise InputError(f"The truth of {key!r} must be a number, a grid name or a function, not {value!r}.")
        if np.isfinite(value):
            found[_cell(key)] = float(value)
    return found


def resolve(given: Any, recipe: Recipe, scenario: Scenario) -> Truth:
    """A simulator knows the truth of the model that it draws from. What is given adds to that."""
    truth: Truth = {}
    simulator, own = recipe.generator(scenario)
    if isinstance(simulator, Simulator):
        same = [name for name, model in recipe.models.items() if model.same_distribution(simulator.model)]
        truth = {name: simulator.truth(own) for name in same}
    given = _resolved(given, recipe, scenario)
    outcomes = [
        name
        for name, own in given.items()
        if isinstance(own, Mapping) and name not in (*recipe.models, *recipe.methods)
        if any(matches(pattern, [name]) for pattern in recipe.outcomes)
    ]
    truth = _added(truth, {key: own for key, own in given.items() if key not in outcomes}, recipe, scenario)
    for outcome in outcomes:
        found = _added({}, _resolved(given[outcome], recipe, scenario), recipe, scenario)
        truth |= {for_outcome(model, outcome): cells for model, cells in found.items()}
    return truth


def _resolved(given: Any, recipe: Recipe, scenario: Scenario) -> dict[Any, Any]:
    def value(own: Any) -> Any:
        if callable(own) and (odd := [name for name in inspect.signature(own).parameters if name in recipe.within]):
            raise InputError(f"A truth cannot be a function of {odd[0]!r}. Give it by outcome: {{'y1': {{'x': 0.3}}}}.")
        return scenario.resolve(own)

    given = {} if given is None else value(given)
    if not isinstance(given, Mapping):
        raise InputError(
            "truth is a dict such as {'x': 0.3}, or one such dict for each model, or a function for either."
        )
    given = {key: value(own) for key, own in given.items()}
    # A method's table may have no terms.
    return {
        key: {"": own} if key in recipe.methods and not isinstance(own, Mapping) else own for key, own in given.items()
    }


def _added(truth: Truth, given: dict[Any, Any], recipe: Recipe, scenario: Scenario) -> Truth:
    flat = _values({key: value for key, value in given.items() if not isinstance(value, Mapping)}, scenario)
    if odd := [cell for cell in flat if cell[0] != "count"]:
        raise InputError(f"The truth of {odd[0]} depends on the family, so give it by model: {{model: {{...}}}}.")
    families = {name: model.distribution for name, model in recipe.models.items()}
    takers = [name for name, family in families.items() if family.link == "log" and family.components == 1]
    if flat and not takers:
        raise InputError(
            "A flat truth is for log-link models, and this study has none. Give it by model: {model: {...}}."
        )
    truth |= {name: truth.get(name, {}) | flat for name in takers if flat}
    for name, values in given.items():
        if isinstance(values, Mapping):
            if name not in (known := [*recipe.models, *recipe.methods]):
                raise unknown("model in the truth", name, known)
            truth[name] = truth.get(name, {}) | _values(values, scenario)
    return truth


def check_terms(entries: Sequence[Entry], prepare: Callable[[Entry], Setting], methods: Container[str]) -> None:
    """Refuse a misspelt term. Thresholds are not known until the counts are, nor a method's terms until it runs."""
    left = {
        cell
        for entry in entries
        for name, cells in entry.truth.items()
        for cell in cells
        if cell[0] not in ("threshold", "nominal") and name.partition("\t")[0] not in methods
    }
    for entry in entries:
        if not (left := left - prepare(entry).terms):
            return
    known = (term if part == "count" else (part, term) for part, term in sorted(prepare(entries[0]).terms))
    raise unknown("term in the truth", min(left)[1] if min(left)[0] == "count" else min(left), known)
