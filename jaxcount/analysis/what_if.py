"""A run's designs with variables set to other values, taken through the whole formula."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..engine.batch import Batch, Column
from ..errors import InputError, unknown
from ..tables.design import rebuild
from ..tables.formula import factor_variables, has_jumps, is_offset
from ..tables.frame import Frame
from ..tables.from_table import offset_of
from ..tables.job import Run


class Factor(NamedTuple):
    expression: str
    levels: list[Any]  # the reference first


class WhatIf:
    def __init__(self, run: Run) -> None:
        if run.job.source is None:
            raise InputError("This needs the formula's variables, and a fit from arrays has only columns.")
        self.run, self.source = run, run.job.source
        self.codings = {part: design.coding for part, design in self.source.designs.items()}
        factors = [
            factor
            for coding in self.codings.values()
            for term in coding.spec.formula
            if not is_offset(term)
            for factor in term.factors
        ]
        self._uses: dict[str, list[Any]] = {}
        for factor in factors:
            for name in factor_variables(factor, self.source.frame.names):
                self._uses.setdefault(name, []).append(factor)
        self.variables = list(self._uses)

    def values(self, name: str) -> Any:
        if not isinstance(name, str) or name not in self._uses:
            raise unknown("variable", name, self.variables)
        return self.source.frame.values(name)

    def _categorical_uses(self, name: str) -> list[str]:
        levels = {expression for design in self.source.designs.values() for expression in design.levels}
        return [use.expr for use in self._uses[name] if use.expr in levels]

    def stepped(self, name: str) -> bool:
        """Whether a number is cut into categories or compared with a threshold anywhere."""
        return bool(self._categorical_uses(name)) or any(map(has_jumps, self._uses[name]))

    def transformed(self, name: str) -> bool:
        return any(use.expr != name for use in self._uses[name])

    def factor(self, name: str) -> Factor | None:
        """The variable's levels, if it is text or the formula treats it as a factor."""
        values, uses = self.values(name), self._categorical_uses(name)
        plain = [use for use in uses if use == name or re.match(rf"C\(`?{re.escape(name)}`?\s*[,)]", use)]
        if not plain:
            return Factor(name, list(values.categories)) if isinstance(values, pd.Categorical) else None
        design = next(design for design in self.source.designs.values() if plain[0] in design.levels)
        levels = list(design.coding.spec.encoder_state[plain[0]][1]["categories"])
        listed = [level for level in levels if f"{plain[0]}[T.{level}]" in design.coding.names]
        return Factor(plain[0], [level for level in levels if level not in listed] + listed)

    def arranged(self, values: np.ndarray) -> np.ndarray:
        """A column of the table in the order of the batch's columns."""
        return values if self.source.order is None else values[self.source.order]

    def batch(self, changes: Mapping[str, Any]) -> Batch:
        """The run's batch with each named variable set to one value, or to a column of values."""
        model, frame = self.run.job.model, self.source.frame
        needed = {name for coding in self.codings.values() for name in coding.variables}
        table = {name: frame.values(name) for name in needed | ({model.exposure, model.offset} - {None})}  # type: ignore[arg-type]
        for name, value in changes.items():
            if isinstance(own := self.values(name), pd.Categorical):
                if value not in own.categories:
                    raise unknown(f"level of {name}", value, own.categories)
                value = pd.Categorical.from_codes(np.full(frame.rows, own.categories.get_loc(value)), dtype=own.dtype)
            table[name] = value if np.ndim(value) else np.full(frame.rows, value)
        changed, batch = Frame(pd.DataFrame(table, copy=False)), self.run.job.batch
        columns = dict(batch.columns)
        for part, coding in self.codings.items():
            if changes.keys() & {*coding.variables, model.exposure, model.offset}:
                design = rebuild(coding, changed)
                values = {part: design.matrix[:, self.run.layout.family.implied_ones(part) :]}
                if part == "count" and (offset := offset_of(model, changed, design)) is not None:
                    values["offset"] = offset
                columns |= {n: Column(self.arranged(v), columns[n].start) for n, v in values.items()}
        return replace(batch, columns=columns)
