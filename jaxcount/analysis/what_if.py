"""A fitted model's designs with variables set to other values, taken through the whole formula."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError, unknown
from ..inputs.design import rebuild, refuse_whole_column
from ..inputs.expressions import FACTOR_CALLS, as_factors, function_name, has_jumps
from ..inputs.formula import code_of, factor_variables, is_offset, variables
from ..inputs.from_table import offset_columns
from ..inputs.table import Table
from ..results.fitted import FittedModel
from ..runtime.batch import Batch, Column
from .rows import Rows
from .unchanged import CHANGED, refuse_changed


class Factor(NamedTuple):
    expression: str
    levels: list[Any]  # the reference first


@dataclass(frozen=True)
class ByFit:
    """A value for each fit."""

    values: np.ndarray

    def __add__(self, other: float) -> ByFit:
        return ByFit(self.values + other)

    def __sub__(self, other: float) -> ByFit:
        return self + -other


class WhatIf:
    def __init__(self, fitted: FittedModel) -> None:
        if fitted.data.source is None:
            raise InputError("This needs the formula's variables, and a fit from arrays has only columns.")
        self.fitted, self.source = fitted, fitted.data.source
        self.codings = {part: design.coding for part, design in self.source.designs.items()}
        for coding in self.codings.values():
            refuse_whole_column(coding, "cannot be applied to other values")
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
        self._refuse_changed()

    def _refuse_changed(self) -> None:
        """The designs are copies, so the likelihood cannot tell of a change in the variables behind them."""
        refuse_changed(self.fitted)
        if not self.source.frame.borrowed:
            return
        then, now = self.fitted.data.batch, self.batch({name: self.values(name) for name in self.variables})
        for name, (values, start) in now.columns.items():
            if values is not then.columns[name].values:
                fitted = then.columns[name].values if start is then.columns[name].start else then.stacked(name)
                if not np.array_equal(fitted, values) and not np.array_equal(fitted, np.nan_to_num(values)):
                    raise InputError(CHANGED)

    def values(self, name: str) -> Any:
        if not isinstance(name, str) or name not in self._uses:
            raise unknown("variable", name, self.variables)
        return self.source.frame.values(name)

    def _categorical_uses(self, name: str) -> list[str]:
        levels = {expression for design in self.source.designs.values() for expression in design.levels}
        return [use.expr for use in self._uses[name] if use.expr in levels]

    def stepped(self, name: str) -> bool:
        """Whether a number is cut into categories or compared with a threshold anywhere."""
        return bool(self._categorical_uses(name)) or any(map(has_jumps, filter(None, map(code_of, self._uses[name]))))

    def transformed(self, name: str) -> bool:
        return any(use.expr != name for use in self._uses[name])

    def _is_whole(self, factor: Any, name: str) -> bool:
        """Whether a factor's levels are the variable's own values."""
        if not isinstance(code := code_of(factor), ast.Call):
            return factor.expr.strip("`") == name
        return function_name(code) in FACTOR_CALLS and name in as_factors(code, self.source.frame.names)

    def factor(self, name: str) -> Factor | None:
        """The variable's levels, if it is text or the formula treats it as a factor."""
        values, uses = self.values(name), self._categorical_uses(name)
        plain = [use.expr for use in self._uses[name] if use.expr in uses and self._is_whole(use, name)]
        if not plain:
            return Factor(name, list(values.categories)) if isinstance(values, pd.Categorical) else None
        design = next(design for design in self.source.designs.values() if plain[0] in design.levels)
        levels = list(design.coding.spec.encoder_state[plain[0]][1]["categories"])
        listed = [level for level in levels if f"{plain[0]}[T.{level}]" in design.coding.names]
        return Factor(plain[0], [level for level in levels if level not in listed] + listed)

    def own_means(self, name: str) -> Any:
        """A number's mean over the rows of each fit."""
        rows = Rows(self.fitted)
        with np.errstate(invalid="ignore"):
            means = rows.mean(self.values(name)[self.fitted.data.table_rows()])
        means[np.isnan(means)] = np.nanmean(self.values(name))
        return means[0] if (means == means[0]).all() else ByFit(means)

    def observed_range(self, name: str) -> tuple[Any, Any]:
        """Of a number: for each of the table's rows, within its group, if the groups have their own splines."""
        values, model_data = self.values(name), self.fitted.data
        if model_data.groups is None:
            return np.nanmin(values), np.nanmax(values)
        rows, start = model_data.table_rows(), np.cumsum(model_data.batch.size) - model_data.batch.size
        # A spline's knots come from the rows that are complete in its part.
        complete = np.all([design.complete for design in self.source.designs.values()], axis=0)
        ends = np.tile(values, (2, 1))
        for own, end in zip(ends, (np.fmin, np.fmax), strict=True):
            own[rows] = np.repeat(end.reduceat(np.where(complete, values, np.nan)[rows], start), model_data.batch.size)
        return ends[0], ends[1]

    def arranged(self, values: np.ndarray, part: str) -> np.ndarray:
        """A column of the table in the order of the rows of a changed design."""
        if self.codings[part].by_group:
            return values[self.fitted.data.table_rows()]
        return values if self.source.order is None else values[self.source.order]

    def _column(self, name: str, values: Sequence[Any]) -> Any:
        if not isinstance(own := self.values(name), pd.Categorical):
            return np.array(values)
        for value in (value for value in values if value not in own.categories):
            raise unknown(f"level of {name}", value, own.categories)
        return pd.Categorical.from_codes(list(map(own.categories.get_loc, values)), dtype=own.dtype)

    def one_row(self, name: str, part: str, settings: Sequence[Mapping[str, Any]]) -> np.ndarray | None:
        """One row of a part's design under each setting, if the variable's columns are then the same on every row."""
        coding, frame, complete = self.codings[part], self.source.frame, self.source.designs[part].complete
        terms = (variables([term], frame.names) for term in coding.spec.formula)
        beside = {other for own in terms if name in own for other in own}
        by_fit = any(isinstance(value, ByFit) for own in settings for value in own.values())
        if coding.by_group or by_fit or not beside <= settings[0].keys() or not complete.any():
            return None
        rows = np.full(len(settings), complete.argmax())
        table = {other: frame.values(other)[rows] for other in coding.variables}
        table |= {other: self._column(other, [own[other] for own in settings]) for other in settings[0]}
        design = rebuild(coding, Table(pd.DataFrame(table, copy=False)))
        return design.matrix[:, self.fitted.layout.family.implied_ones(part) :]

    def in_offset(self, name: str) -> bool:
        model, terms = self.fitted.data.model, (term for own in self.codings.values() for term in own.spec.formula)
        return name in (model.exposure, model.offset, *variables(filter(is_offset, terms), self.source.frame.names))

    def _table(self, changes: Mapping[str, Any], rows: np.ndarray | None) -> Table:
        model, frame = self.fitted.data.model, self.source.frame
        needed = {name for coding in self.codings.values() for name in coding.variables}
        table = {name: frame.values(name) for name in needed | ({model.exposure, model.offset} - {None})}  # type: ignore[arg-type]
        for name, value in changes.items():
            if not isinstance(value, ByFit):
                table[name] = value if np.ndim(value) else self._column(name, [value]).repeat(frame.rows)
        if rows is not None:
            table = {name: values[rows] for name, values in table.items()}
            size = self.fitted.data.batch.size
            table |= {name: np.repeat(own.values, size) for name, own in changes.items() if isinstance(own, ByFit)}
        return Table(pd.DataFrame(table, copy=False))

    def batch(self, changes: Mapping[str, Any]) -> Batch:
        """The batch with each named variable set to one value, a column of values, or one for each fit."""
        model_data = self.fitted.data
        model, columns, size = model_data.model, dict(model_data.batch.columns), model_data.batch.size
        for part, coding in self.codings.items():
            if changes.keys() & {*coding.variables, model.exposure, model.offset}:
                # Fits can share the changed rows only if they agree on the values and the knots.
                apart = coding.by_group or any(isinstance(value, ByFit) for value in changes.values())
                changed = self._table(changes, model_data.table_rows() if apart else None)
                design = rebuild(
                    coding,
                    changed,
                    None if model_data.groups is None or not apart else np.repeat(model_data.groups, size),
                )
                values = {part: design.matrix[:, self.fitted.layout.family.implied_ones(part) :]}
                if coding.by_group:
                    values[part][~design.complete] = np.nan
                values |= offset_columns(model, changed, part, design)
                for name, own in values.items():
                    start = np.cumsum(size) - size if apart else columns[name].start
                    columns[name] = Column(own if apart else self.arranged(own, part), start)
        return replace(model_data.batch, columns=columns)
