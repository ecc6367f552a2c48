"""Split a formula into its outcome and parts, and find the columns that they read."""

import ast
import builtins
from collections.abc import Container, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from ..errors import InputError

# Besides formulaic's transforms and NumPy's elementwise functions.
_ROW_BY_ROW = {"astype", "between", "clip", "digitize", "isin", "offset", "round", "select", "where"}
_JUMPING = {"astype", "between", "ceil", "digitize", "floor", "heaviside", "isin", "rint", "round", "sign", "trunc"}


class Parsed(NamedTuple):
    outcome: SimpleFormula | None
    count: SimpleFormula
    zero: SimpleFormula | None
    without_zero: str


def _formula(text: str, columns: tuple[str, ...]) -> Any:
    if not isinstance(text, str):
        raise InputError(f"A formula is text such as 'y ~ x', not a {type(text).__name__}. The data comes second.")
    try:
        return Formula(text, _context={"__formulaic_variables_available__": columns})
    except (FormulaicError, SyntaxError, ValueError) as error:
        reason = str(error).split("\n")[0]
        hint = "Random effects are not supported." if "`|`" in reason else "Put a name with spaces in `backticks`."
        raise InputError(f"Cannot read the formula {text!r}: {reason} {hint}") from None


def is_offset(term: Any) -> bool:
    marked = [factor.eval_method.value == "python" and factor.expr.startswith("offset(") for factor in term.factors]
    if any(marked) and len(marked) > 1:
        raise InputError(f"offset(...) must be a term of its own, not part of {term}.")
    return any(marked)


def _without_offset(terms: Any, part: str) -> SimpleFormula:
    if not isinstance(terms, SimpleFormula):
        raise InputError(f"The {part} formula has only a right-hand side, such as '~ age + site'.")
    if any(map(is_offset, terms)):
        raise InputError(f"offset(...) belongs in the count part. The {part} part takes none.")
    return terms


@lru_cache(256)
def _parse(text: str, columns: tuple[str, ...]) -> Parsed:
    whole = _formula(text, columns)
    outcome, right = None, whole
    if not isinstance(whole, SimpleFormula):
        outcome, right = (whole.lhs, whole.rhs) if "lhs" in whole else (None, whole.root)
    if outcome is not None and (not isinstance(outcome, SimpleFormula) or len(outcome) != 1):
        raise InputError(f"The formula {text!r} needs one outcome before '~'. For several, use fit_many's outcomes=.")
    if isinstance(right, SimpleFormula):
        return Parsed(outcome, right, None, text)
    if not isinstance(right, tuple) or len(right) != 2:
        raise InputError(f"The formula {text!r} has more than one '|'. Give a dispersion formula as dispersion=.")
    bar = next(
        token for token in tokenize(text) if token.kind and token.kind.value == "operator" and "|" in token.token
    )
    return Parsed(outcome, right[0], _without_offset(right[1], "zero"), text[: bar.source_start].rstrip())


def parse(text: str, columns: tuple[str, ...]) -> Parsed:
    return _parse(text, columns if "." in text else ()) if isinstance(text, str) else _formula(text, ())


def parse_part(text: str, part: str, columns: tuple[str, ...]) -> SimpleFormula:
    parsed = parse(text, columns)
    return _without_offset(parsed.count if parsed.outcome is None and parsed.zero is None else None, part)


def _nodes(factor: Any, aliases: dict[str, str]) -> list[ast.AST]:
    return list(ast.walk(ast.parse(sanitize_variable_names(factor.expr, {}, aliases), mode="eval")))


def factor_variables(factor: Any, columns: Container[str]) -> list[str]:
    """The columns that a factor reads, and the names in it that can only be missing columns."""
    if factor.eval_method.value != "python":
        return [factor.expr] if factor.eval_method.value == "lookup" else []
    aliases: dict[str, str] = {}
    nodes = _nodes(factor, aliases)
    calls = [node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    found = []
    for call in calls:
        name = ast.unparse(call.func)
        if name == "lag":
            raise InputError("lag(...) would reach across groups and missing rows. Make the lagged column first.")
        if name == "Q" and call.args and isinstance(call.args[0], ast.Constant):
            found.append(str(call.args[0].value))
    for node in nodes:
        if isinstance(node, ast.Name) and not any(node is call.func for call in calls):
            name = aliases.get(node.id, node.id)
            if name in columns or not (name in TRANSFORMS or hasattr(builtins, name)):
                found.append(name)
    return found


def refuse_whole_column_calls(term: Any) -> None:
    """On other rows, a call such as x.mean() would take another value and silently change the model."""
    for factor in (factor for factor in term.factors if factor.eval_method.value == "python"):
        for node in _nodes(factor, {}):
            if isinstance(node, ast.Call):
                call = ast.unparse(node.func)
                name = call.rpartition(".")[2]
                by_row = name in _ROW_BY_ROW or isinstance(getattr(np, name, None), np.ufunc)
                if not (by_row or call in TRANSFORMS or call.startswith("contr.")):
                    raise InputError(
                        f"{name}() in {factor.expr} may depend on all the rows, so it cannot be applied to others. "
                        "Use center() or scale(), which remember their values, or make the column before fitting."
                    )


def has_jumps(factor: Any) -> bool:
    """Whether an expression compares or rounds, and so may change in steps."""
    nodes = _nodes(factor, {}) if factor.eval_method.value == "python" else []
    calls = {ast.unparse(node.func).rpartition(".")[2] for node in nodes if isinstance(node, ast.Call)}
    return bool(calls & _JUMPING) or any(isinstance(node, ast.Compare | ast.FloorDiv | ast.Mod) for node in nodes)


def variables(terms: Iterable[Any], columns: Container[str]) -> list[str]:
    found = (name for term in terms for factor in term.factors for name in factor_variables(factor, columns))
    return list(dict.fromkeys(found))
