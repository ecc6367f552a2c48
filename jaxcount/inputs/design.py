"""Design matrices from formula terms, coded once for a whole table."""

import math
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula

from ..errors import MAX_VALUE, InputError
from ..runtime.workers import side_by_side, slices
from . import checks, expressions, transforms
from .evaluate import Evaluator, led_by
from .formula import as_written, code_of, codes_of, factor_variables, factors_of, is_offset, variables
from .materializer import Materializer
from .table import Table
from .whole_column import reads_other_rows


@dataclass(frozen=True)
class Coding:
    """How one part's terms became columns."""

    spec: ModelSpec
    variables: tuple[str, ...]
    kinds: dict[str, Any]
    names: tuple[str, ...]
    # The formula term behind each column.
    terms: tuple[str, ...]
    margins: np.ndarray
    # The factors that are True or False, and those whose value on a row depends on the other rows.
    switches: tuple[str, ...] = ()
    whole_column: tuple[str, ...] = ()
    # What it was built from, to know it again.
    key: str = ""
    # It serves the replicates of a study, which are sure to reach beyond the first ones' range.
    simulated: bool = False

    @property
    def learned(self) -> bool:
        """Whether it took levels, knots or a scale from the data."""
        return bool(self.spec.transform_state or self.levels)

    @property
    def by_group(self) -> bool:
        """Whether each group has its own knots."""
        return bool(transforms.grouped(self.spec.transform_state))

    def with_state(self, state: dict[str, Any]) -> Coding:
        return replace(self, spec=self.spec.update(transform_state=state))

    @property
    def levels(self) -> dict[str, Any]:
        return {
            name: state["categories"] for name, (_, state) in self.spec.encoder_state.items() if "categories" in state
        }


@dataclass(frozen=True)
class Design:
    coding: Coding
    matrix: np.ndarray  # (rows, columns), with zeros on incomplete rows
    offset: np.ndarray | None
    complete: np.ndarray
    # Each factor's values on the complete rows.
    levels: dict[str, pd.Categorical]

    @cached_property
    def places(self) -> np.ndarray:
        """Each row's place among the complete ones."""
        return np.cumsum(self.complete) - 1


def _margins(scopes: list[Any], factors: Container[str], switches: Container[str]) -> np.ndarray:
    """Whether column i could stand in for a level of column j: the same numeric factors, and no other contrast."""
    numeric = [{part.factor.expr for part in scope.factors if part.factor.expr not in factors} for scope in scopes]
    reduced = [
        {part.factor.expr for part in scope.factors if part.reduced and part.factor.expr not in switches}
        for scope in scopes
    ]
    places = range(len(scopes))
    found = [
        [bool(reduced[j]) and numeric[i] == numeric[j] and reduced[i] <= reduced[j] for i in places] for j in places
    ]
    return np.array(found, bool).reshape(len(scopes), len(scopes))


def _column_scopes(entry: Any, sizes: Mapping[str, int]) -> list[Any]:
    """The scoped term of each of a term's columns. All but the last scope span a whole number of levels."""
    scopes: list[Any] = []
    for scope in entry.scoped_terms[:-1]:
        scopes += [scope] * math.prod(sizes[f.factor.expr] - f.reduced for f in scope.factors if f.factor.expr in sizes)
    return (scopes + entry.scoped_terms[-1:] * len(entry.columns))[: len(entry.columns)]


def _complete_rows(frame: Table, names: Sequence[str]) -> tuple[pd.DataFrame, np.ndarray]:
    complete = ~reduce(np.logical_or, map(frame.missing, names), np.zeros(frame.rows, bool))
    rows, index = slice(None) if complete.all() else complete, pd.RangeIndex(np.count_nonzero(complete))
    return pd.DataFrame({name: frame.values(name)[rows] for name in names}, index, copy=False), complete


def _materialize(terms: Any, evaluator: Evaluator, like: Coding | None) -> tuple[Any, Materializer]:
    materializer = Materializer(evaluator.table, {}, evaluator=evaluator, coding=like)
    try:
        with np.errstate(all="ignore"):
            columns = materializer.get_model_matrix(terms, na_action="ignore", output="numpy")
    except InputError:
        raise
    except Exception as error:
        # formulaic lets out errors of many kinds, as for a contrast that does not suit its factor.
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise InputError(f"Cannot evaluate '{getattr(terms, 'formula', terms)}': {error}") from None
    for term in filter(is_offset, columns.model_spec.formula):
        if term.factors[0].expr in materializer.levels:
            raise InputError(f"{term} must be numbers, not levels.")
    return columns, materializer


def _collect(columns: Any, complete: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    spec = columns.model_spec
    offsets = np.array([is_offset(entry.term) for entry in spec.structure for _ in entry.columns], bool)
    # A column at a time is how formulaic makes them and how the engine reads them.
    given = [np.asarray(getattr(values, "__wrapped__", values)) for values in columns.__wrapped__]
    matrix, whole = np.zeros((len(offsets), len(complete))), complete.all()
    places = None if whole else np.flatnonzero(complete)

    def fill(rows: slice) -> list[bool]:
        for row, values in zip(matrix, given, strict=True):
            row[rows if places is None else places[rows]] = values[rows]
        pieces = (values[rows] for values in given)
        return [own.dtype == bool or (own.dtype == float and np.einsum("i,i", own, own) < 1e200) for own in pieces]

    with np.errstate(all="ignore"):
        plain = np.all(side_by_side(fill, slices(int(np.count_nonzero(complete)))), axis=0)
    for row, name in (
        pair for pair, sound in zip(zip(matrix, spec.column_names, strict=True), plain, strict=True) if not sound
    ):
        if not (row.min(initial=0) >= -MAX_VALUE and row.max(initial=0) <= MAX_VALUE):
            checks.finite(row, f"The term {name!r}")
            raise InputError(
                f"The term {name!r} is not a number at row {np.isnan(row).argmax() + 1}, whose inputs are present. "
                "The log or root of a negative value is the usual cause. Correct it, or make it missing."
            )
    return (matrix[~offsets].T, matrix[offsets].sum(axis=0)) if offsets.any() else (matrix.T, None)


def key_of(terms: SimpleFormula, reference: Mapping[str, Any]) -> str:
    return repr([*(list(map(as_written, term.factors)) for term in terms), *sorted(reference.items())])


def _check_text(terms: SimpleFormula, frame: Table) -> None:
    for name in (factor.expr for factor in factors_of(terms) if factor.eval_method.value == "lookup"):
        if isinstance(values := frame.values(name), pd.Categorical) and not frame.declared(name):
            checks.text_factor(values, name)


def _check_constants(terms: SimpleFormula, frame: Table) -> None:
    for factor in factors_of(terms):
        if factor.expr != "1" and not factor_variables(factor, frame.names):
            for name in {*re.findall(r"\d[\d.]*", factor.expr)} & {*map(str, frame.names)}:
                raise InputError(f"In a formula, {name} is a number. For the column of that name, write `{name}`.")


def _check_spelling(factor: Any, frame: Table) -> None:
    if (code := code_of(factor)) is None or not expressions.lists_levels(code):
        for name in factor_variables(factor, frame.names):
            if isinstance(values := frame.values(name), pd.Categorical):
                checks.spelled_alike(values.codes, values.categories, name, frame.declared(name))


def _whole_column(terms: SimpleFormula, evaluator: Evaluator, groups: np.ndarray | None) -> tuple[str, ...]:
    found = []
    for factor in factors_of(terms) if len(evaluator.table) else ():
        if (code := code_of(factor)) is not None and not expressions.plainly_by_row(code, evaluator.table):
            own = replace(evaluator, table=evaluator.table[factor_variables(factor, evaluator.table)])
            found += [factor.expr] * reads_other_rows(code, own, groups)
    return tuple(found)


def refuse_whole_column(coding: Coding, consequence: str) -> None:
    if coding.whole_column:
        raise InputError(
            f"{coding.whole_column[0]} depends on all the rows, so it {consequence}. "
            "Use center() or scale(), which remember their values, or make the column before fitting."
        )


def _learning(rows: np.ndarray, groups: np.ndarray | None, frequencies: np.ndarray | None) -> transforms.Transforms:
    groups, frequencies = (None if own is None else own[rows] for own in (groups, frequencies))
    return transforms.Transforms(None, groups, frequencies)


def _natural_knots(
    terms: SimpleFormula, frame: Table, groups: np.ndarray | None, frequencies: np.ndarray | None
) -> dict[str, Any]:
    """As in R, they come from every row that has the spline's own variable, whatever its lags or others lack."""
    states: dict[str, Any] = {}
    for name, call in (found for code in codes_of(terms) for found in expressions.calls(code)):
        if name in ("ns", "crossbasis") and call.args:
            table, complete = _complete_rows(frame, expressions.columns_in(call.args[0], frame.names))
            own = _learning(complete, groups, frequencies)
            if name == "crossbasis":
                table = pd.DataFrame(
                    dict.fromkeys(expressions.lagged_columns(call, frame.names), table.iloc[:, 0]), copy=False
                )
            # A fault is left to the whole term's evaluation, which names it.
            with suppress(ValueError, TypeError), np.errstate(all="ignore"):
                Evaluator(table, frame.kinds, own).value(call)
                states |= own.states
    return states


def build(
    terms: SimpleFormula,
    frame: Table,
    reference: Mapping[str, Any],
    groups: np.ndarray | None = None,
    frequencies: np.ndarray | None = None,
) -> Design:
    """With each row's group, a spline that is asked for by ``df=`` gets its knots within each."""
    names = variables(terms, frame.names)
    for name in (name for code in codes_of(terms) for name in expressions.as_labels(code, frame.names)):
        frame.keep_exact(name)
    _check_text(terms, frame)
    _check_constants(terms, frame)
    table, complete = _complete_rows(frame, names)
    numeric = {name: reference[name] for name in names if name in reference and name in frame.kinds}
    for name in (name for name in names if name in reference and name not in numeric):
        table[name] = table[name].cat.reorder_categories(led_by(reference[name], table[name].cat.categories, name))
    learning = _learning(complete, groups, frequencies)
    learning.states |= _natural_knots(terms, frame, groups, frequencies)
    groups = None if groups is None else groups[complete]
    given = {name: reference[name] for name in names if name in reference}
    evaluator = Evaluator(table, frame.kinds, learning, given)
    columns, found = _materialize(terms, evaluator, None)
    for name in (name for name in numeric if name not in evaluator.factors):
        raise InputError(f"{name!r} is numeric, so it has no reference level. To make it a factor, write C({name}).")
    for factor in (factor for factor in factors_of(terms) if factor.expr in found.levels):
        _check_spelling(factor, frame)
    entries = [entry for entry in columns.model_spec.structure if not is_offset(entry.term)]
    sizes = dict.fromkeys(found.switches, 2) | {name: len(own.categories) for name, own in found.levels.items()}
    coding = Coding(
        columns.model_spec.update(materializer_params=None, transform_state=evaluator.transforms.states),
        tuple(names),
        {name: frame.kinds[name] for name in names if name in frame.kinds},
        tuple(name for entry in entries for name in entry.columns),
        tuple(str(entry.term) for entry in entries for _ in entry.columns),
        _margins([scope for entry in entries for scope in _column_scopes(entry, sizes)], found.levels, found.switches),
        tuple(sorted(found.switches)),
        _whole_column(terms, evaluator, groups),
        key_of(terms, reference),
    )
    if twice := [name for name, count in Counter(coding.names).items() if count > 1]:
        raise InputError(f"Two coefficients would be called {twice[0]!r}. Rename that column.")
    if frequencies is not None:
        refuse_whole_column(coding, "would ignore their weights")
    return Design(coding, *_collect(columns, complete), complete, found.levels)


def rebuild(coding: Coding, frame: Table, groups: np.ndarray | None = None) -> Design:
    """The same columns for new rows. Among several groups, a row beyond its own group's knots is incomplete."""
    refuse_whole_column(coding, "cannot be applied to others")
    for name in coding.variables:
        frame.recast(name, numeric=name in coding.kinds)
    table, complete = _complete_rows(frame, coding.variables)
    learned = transforms.Transforms(
        coding.spec.transform_state, None if groups is None else groups[complete], None, coding.simulated
    )
    columns, found = _materialize(coding.spec, Evaluator(table, coding.kinds, learned), coding)
    entries = (entry for entry in columns.model_spec.structure if not is_offset(entry.term))
    if tuple(name for entry in entries for name in entry.columns) != coding.names:
        raise InputError(f"These rows do not give the columns that the model has coefficients for: {coding.names}.")
    matrix, offset = _collect(columns, complete)
    if groups is not None:
        complete[complete] = ~learned.outside
    return Design(coding, matrix, offset, complete, found.levels)


class Codings:
    """Codes every table of a study as it coded the first."""

    def __init__(self, codings: Iterable[Coding] = ()) -> None:
        self._known = {coding.key: replace(coding, simulated=True) for coding in codings}

    @property
    def learned(self) -> bool:
        return any(coding.learned for coding in self._known.values())

    def copy(self) -> Codings:
        return Codings(self._known.values())

    def build(
        self, terms: SimpleFormula, frame: Table, reference: Mapping[str, Any], frequencies: Any = None
    ) -> Design:
        if (key := key_of(terms, reference)) in self._known:
            return rebuild(self._known[key], frame)
        design = build(terms, frame, reference, frequencies=frequencies)
        self._known[key] = replace(design.coding, simulated=True)
        return design
