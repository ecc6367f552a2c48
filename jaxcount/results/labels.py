"""Coefficients' names as a reader would say them: "Type: urgent vs elective"."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..inputs.design import Coding
from ..inputs.expressions import SPLINES, calls
from ..inputs.formula import codes_of, factor_variables
from ..inputs.names import as_label
from .fitted import FittedModel


class Label(NamedTuple):
    text: str
    # The formula's term, and the columns in it.
    term: str = ""
    variables: tuple[str, ...] = ()
    # For a level of a factor on its own: the label of the level that it is set against.
    reference: str = ""
    # It is one of a curve's, and means nothing alone.
    basis: bool = False


def readable(name: object, given: Mapping[str, str]) -> str:
    if (name := as_label(name)) in given:
        return str(given[name])
    spaced = name.replace("_", " ").strip() or name
    return spaced.capitalize() if spaced.islower() and spaced.replace(" ", "").isalpha() else name


def _of_coding(coding: Coding, given: Mapping[str, str]) -> dict[str, Label]:
    found = {}
    for term in coding.spec.formula:
        names = [name for name, own in zip(coding.names, coding.terms, strict=True) if own == str(term)]
        pattern = ":".join(re.escape(factor.expr) + r"(?:\[(.*)\])?" for factor in term.factors)
        matches = {name: match.groups() for name in names if (match := re.fullmatch(pattern, name, re.DOTALL))}
        basis = any(name in (*SPLINES, "poly") for code in codes_of([term]) for name, _ in calls(code))
        variables = tuple(name for factor in term.factors for name in factor_variables(factor, coding.variables))
        words: dict[str, list[str]] = {name: [] for name in matches}
        reference = ""
        for place, factor in enumerate(term.factors):
            own = factor_variables(factor, coding.variables)
            column = own[0] if len(own) == 1 and factor.expr.startswith("C(") else factor.expr
            levels = {f"T.{level}": level for level in coding.levels.get(factor.expr, ())}
            left = levels.keys() - {groups[place] for groups in matches.values()}
            said = {key: given.get(f"{column}={as_label(level)}", as_label(level)) for key, level in levels.items()}
            against = said[min(left)] if len(left) == 1 else None
            reference = f"{readable(column, given)}: {against}" if against and len(term.factors) == 1 else ""
            for name, groups in matches.items():
                level = groups[place]
                level = f"{said[level]} vs {against}" if against and level in said else said.get(f"T.{level}", level)
                words[name].append(readable(column, given) + (f": {level}" if level else ""))
        for name in names:
            text = " \N{MULTIPLICATION SIGN} ".join(words.get(name, [name]))
            found[name] = Label(str(given.get(name, text)), str(term), variables, reference, basis)
    return found


def labels(fitted: FittedModel, given: Mapping[str, str]) -> dict[tuple[str, str], Label]:
    """By part and name. ``given`` has the words for columns, for levels as "type=2", and for whole coefficients."""
    designs = fitted.data.source.designs if fitted.data.source else {}
    return {
        (part, name): label
        for part, design in designs.items()
        for name, label in _of_coding(design.coding, given).items()
    }
