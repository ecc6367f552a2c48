"""The values of the code within a term, on a table's rows."""

import ast
import builtins
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from ..errors import InputError, unknown
from . import checks, splines
from .expressions import (
    CONTRASTS,
    LEARNED,
    MODULES,
    column_name,
    dotted,
    function_name,
    lagged_columns,
    shown,
    spelling,
)
from .lags import steps_of
from .names import as_label, folded
from .transforms import Transforms

_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    # Python's own integers would take a tower of powers as far as memory goes.
    ast.Pow: lambda base, power: (float(base) if isinstance(base, int) else base) ** power,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: np.logical_not,
}
_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_NAMES = {
    **{name: TRANSFORMS[name] for name in (*MODULES, *CONTRASTS, "I")},
    **{name: getattr(np, name) for name in ("abs", "sqrt", "log", "log2", "log10", "exp", "exp2", "pi")},
    "exp10": lambda values: 10.0**values,
    "offset": lambda values: number(values),
    "ifelse": lambda test, yes, no: np.where(test, yes, no),
    "c": lambda *values: list(values),
}


def number(values: Any) -> Any:
    """True is 1. NumPy would add two of them to True."""
    return values.astype(float) if getattr(values, "dtype", None) == np.bool_ else values


def led_by(reference: Any, levels: Sequence[Any], name: str) -> list[Any]:
    """On a command line a level can only be text, so 2020 and "2020" are the same."""
    found = [level for level in levels if level == reference]
    if not (found := found or [level for level in levels if folded(as_label(level)) == folded(as_label(reference))]):
        raise unknown(f"reference level of {name}", reference, levels)
    return [found[0], *(level for level in levels if level != found[0])]


def _series(values: Any) -> pd.Series:
    return pd.Series(getattr(values, "__wrapped__", values))


@dataclass
class Evaluator:
    table: pd.DataFrame
    # The type that each numeric column had when it was fitted.
    kinds: Mapping[str, Any]
    transforms: Transforms
    reference: Mapping[str, Any] = field(default_factory=dict)
    # The columns that were made factors.
    factors: set[str] = field(default_factory=set)

    def value(self, node: ast.AST | None) -> Any:
        if node is not None and (name := column_name(node, self.table)) is not None:
            return self.table[name]
        match node:
            case None | ast.Constant():
                return node and node.value
            case ast.Name(id=name):
                return _NAMES[name] if name in _NAMES else getattr(builtins, name)
            case ast.Attribute():
                return getattr(self.value(node.value), shown(node.attr))
            case ast.Call():
                return self._call(node)
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                return _ARITHMETIC[type(node.op)](number(self.value(node.left)), number(self.value(node.right)))
            case ast.UnaryOp():
                return _ARITHMETIC[type(node.op)](number(self.value(node.operand)))
            case ast.Compare() if all(type(own) in _COMPARISONS for own in node.ops):
                sides = list(map(self.value, (node.left, *node.comparators)))
                return reduce(np.logical_and, map(_compared, node.ops, sides[:-1], sides[1:], strict=True))
            case ast.List() | ast.Tuple():
                return (list if isinstance(node, ast.List) else tuple)(map(self.value, node.elts))
            case ast.Dict():
                return dict(zip(map(self.value, node.keys), map(self.value, node.values), strict=True))
            case ast.Subscript():
                return self.value(node.value)[self.value(node.slice)]
            case ast.Slice():
                return slice(*map(self.value, (node.lower, node.upper, node.step)))
        raise ValueError(
            f"{spelling(node)!r} is not allowed. To choose by a condition, use ifelse() or name.isin([...])"
        )

    def _call(self, call: ast.Call) -> Any:
        name, options = function_name(call), {str(own.arg): self.value(own.value) for own in call.keywords}
        if name == "crossbasis":
            return self._crossbasis(call, **options)
        arguments = list(map(self.value, call.args))
        if name in LEARNED:
            return self.transforms.apply(str(name), spelling(call), *map(number, arguments), **options)
        if name in ("C", "factor", "as.factor"):
            if name != "C" and len(arguments) == 2:
                options["levels"] = arguments.pop()
            if odd := options.keys() - {"levels", "contrasts", "spans_intercept"}:
                raise ValueError(f"it takes levels= but not {min(odd)}=. Rename or order the levels in the table")
            return self.as_factor(*arguments, **options)
        if name == "relevel":
            return self._relevel(*arguments, **options)
        function = self._function(call, name)
        for value in arguments[0] if name is None and getattr(function, "__name__", "") == "isin" else ():
            _refuse_unlike(function.__self__, value)  # type: ignore[attr-defined]
        if isinstance(function, np.ufunc):
            # One more would be written over.
            if len(arguments) != function.nin or options:
                raise ValueError(f"{name} takes {function.nin} value. For another base, write log(x) / log(base)")
            arguments = list(map(number, arguments))
        return function(*arguments, **options)

    def _crossbasis(
        self,
        call: ast.Call,
        lag: Any = None,
        df: Any = 1,
        knots: Any = None,
        bounds: Any = None,
        lag_df: Any = None,
        lag_knots: Any = None,
    ) -> Any:
        lags = splines.lag_basis(steps_of(call), lag_df, lag_knots)
        exposures = (self.table[name] for name in lagged_columns(call, self.table))
        if df == 1 and knots is None:
            return splines.crossed(([own.to_numpy(float)] for own in exposures), lags)
        checks.design_size(len(self.table), max(df, np.size(knots)) * lags.shape[1], f"The term {spelling(call)}")
        spline = partial(self.transforms.apply, "ns", spelling(call), df=df, knots=knots, bounds=bounds)
        return splines.crossed((spline(own).values() for own in exposures), lags)

    def _function(self, call: ast.Call, name: str | None) -> Callable[..., Any]:
        """A column does not hide a function of the same name."""
        if name is None:
            return getattr(self.value(call.func.value), shown(call.func.attr))  # type: ignore[attr-defined]
        root, *rest = str(dotted(call.func)).split(".")
        return reduce(getattr, rest, _NAMES[root] if root in _NAMES else getattr(builtins, root))

    def as_factor(self, values: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> Any:
        name = (values := _series(values)).name
        if len(values) != len(self.table):
            raise ValueError("a factor needs a value for each row")
        if values.dtype == float:
            checks.exact_labels(values.to_numpy(), f"The factor {name!r}" if name else "A factor")
            # Whole numbers were made floats for arithmetic, but their levels are named as they came.
            kind = self.kinds.get(name, float)
            values = values.astype(kind) if (values == values.astype(kind)).all() else values
        factor = pd.Categorical(values)
        if name in self.reference:
            if contrasts is not None or levels is not None:
                raise InputError(f"The coding of {name!r} is given twice, in the formula and as a reference. Keep one.")
            levels = led_by(self.reference[name], factor.categories.tolist(), name)
        if levels is not None:
            factor = with_levels(factor, list(levels))
            if (factor.codes < 0).any():
                raise InputError(
                    f"levels={list(levels)} leaves out {min(map(str, values[factor.codes < 0]))!r}. "
                    "List every level, or drop its rows."
                )
        self.factors.add(name)
        return TRANSFORMS["C"](pd.Series(factor, name=name), contrasts, spans_intercept=spans_intercept)

    def _relevel(self, values: Any, ref: Any) -> Any:
        values = _series(self.as_factor(values))
        levels = values.cat.categories.tolist()
        if not self.transforms.learning:
            return self.as_factor(values)
        if isinstance(ref, int) and 1 <= ref <= len(levels):
            if ref in levels and levels[ref - 1] != ref:
                raise InputError(
                    f"R takes relevel's ref={ref} for the level {levels[ref - 1]!r}. Put the level in quotes."
                )
            ref = levels[ref - 1]
        return self.as_factor(values, levels=led_by(ref, levels, values.name))


def _refuse_unlike(column: Any, value: Any) -> None:
    """Text never equals a number, so the test would be false on every row."""
    if not isinstance(column, pd.Series):
        return
    if isinstance(value, str) and column.dtype == float:
        raise ValueError(f"it compares numbers with the text {value!r}")
    if (
        isinstance(value, int | float)
        and column.dtype == "category"
        and column.cat.categories.inferred_type == "string"
    ):
        raise ValueError(
            f"it compares {value} with text, such as {column.cat.categories[0]!r}. Name a level, in quotes"
        )


def _compared(comparison: ast.cmpop, left: Any, right: Any) -> Any:
    _refuse_unlike(left, right)
    _refuse_unlike(right, left)
    return _COMPARISONS[type(comparison)](left, right)


def with_levels(values: pd.Categorical, levels: Sequence[Any]) -> pd.Categorical:
    """Other values become missing. A file may give a level as text that was a number, a date or an interval."""
    known, own = pd.Index(levels, tupleize_cols=False), values.categories
    if known.dtype == own.dtype and known.equals(own):
        return values
    places, spelt = {level: place for place, level in enumerate(known)}, pd.Series(map(as_label, known), dtype=object)
    if own.dtype.kind in "if":
        # The number 250.1 may have been the code 250.10.
        spelt = spelt[~pd.to_numeric(spelt, errors="coerce").duplicated(keep=False)]
    by_text = {text: place for place, text in spelt.items()}
    codes = np.array([*(places.get(level, by_text.get(as_label(level), -1)) for level in own), -1])
    return pd.Categorical.from_codes(codes[values.codes], known)
