"""The code within a term, such as ``log(`body mass`)``: its spelling, and the columns and functions that it names.

It is Python's, but for R's ``^``, ``!``, ``TRUE`` and dotted names, and R's precedence for ``&`` and ``|``.
"""

import ast
import builtins
import keyword
import re
from collections.abc import Container, Iterator
from functools import lru_cache, reduce

import numpy as np

from ..errors import InputError
from .lags import lag_of, lagged, steps_of

# Quoted names and text stay whole.
PIECES = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|%in%|%/?%|&&|\|\||!=|[\w.]+|.""", re.DOTALL)

FACTOR_CALLS = ("C", "factor", "as.factor", "relevel")
SPLINES = ("bs", "ns", "cr", "cs", "cc", "crossbasis")
# They take a centre, a scale or knots from the fitted rows, and remember them.
LEARNED = ("center", "scale", "standardize", "poly", *SPLINES)
CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
ELEMENTWISE = ("I", "offset", "c", "ifelse", "abs", "sqrt", "log", "log2", "log10", "exp", "exp2", "exp10")
FUNCTIONS = (*FACTOR_CALLS, *LEARNED, *CONTRASTS, *ELEMENTWISE, "lag")
MODULES = ("np", "contr")
_VALUES, _ACCESSORS = (*CONTRASTS, "pi", "int", "float", "str", "bool"), ("str", "cat", "values")

_FROM_R = {"^": "**", "TRUE": "True", "FALSE": "False", "!": " not ", "Boundary.knots": "bounds"}
_FROM_R |= dict.fromkeys(("&", "&&"), " and ") | dict.fromkeys(("|", "||"), " or ")
_IN_EXPRESSIONS = ("and", "or", "not", "in", "is", "if", "else", "for", "True", "False", "None")
OUR_SPELLING = {
    "%in%": "Write a:b for a nested term, or a.isin([...]) to test for values.",
    "%%": "Write %.",
    "%/%": "Write //.",
    "$": "Name the column alone.",
    "cbind": "It goes before '~', as cbind(successes, failures).",
    "cut": "Write C(np.digitize(x, [...])), or make the column first.",
    "pmin": "Write np.minimum.",
    "pmax": "Write np.maximum.",
    "ceiling": "Write np.ceil.",
    "interaction": "Write a:b.",
    "strata": "Write C(name), or fit each apart with by=.",
    "cluster": "Give the column as cluster=.",
    "is.na": "Rows with a missing value are dropped. Make the indicator a column first.",
    "as.character": "Write C(name).",
    **dict.fromkeys(("rcs", "s"), "For a natural spline, write ns(x, df=4)."),
    **dict.fromkeys(("mean", "sd"), "Write center(x) or scale(x)."),
    **dict.fromkeys(("ordered", "as.ordered"), "Write C(name, contr.poly)."),
    **dict.fromkeys(("as.numeric", "as.integer"), "Write name.astype(float), or just the name if it holds numbers."),
}
_JUMPING = {"astype", "between", "ceil", "digitize", "floor", "heaviside", "isin", "rint", "round", "sign", "trunc"}


def hidden(text: str) -> str:
    """An identifier that stands for any text, and for no other."""
    return f"_{text.encode(errors='surrogatepass').hex()}_jc"


def shown(code: str) -> str:
    return re.sub(r"_((?:[0-9a-f]{2})+)_jc", lambda found: bytes.fromhex(found[1]).decode(errors="surrogatepass"), code)


def not_ours(spelt: str) -> InputError:
    return InputError(f"A formula cannot have {spelt}. {OUR_SPELLING[spelt]}")


def _for_python(piece: str) -> str:
    """Python would refuse some names, and fold others such as µ into their look-alikes."""
    if piece[0] == "`" and len(piece) > 1:
        return f" {hidden(piece)} "
    if not re.match(r"(?!\d)\w", piece) or piece in _IN_EXPRESSIONS:
        return " " if piece.isspace() else piece
    parts = piece.split(".")
    if not all(part and not part[0].isdecimal() for part in parts):
        return hidden(piece)
    return ".".join(part if part.isascii() and not keyword.iskeyword(part) else hidden(part) for part in parts)


@lru_cache(4096)
def tree(code: str) -> ast.expr:
    """Of code in the ``standard`` spelling."""
    return ast.parse("".join(map(_for_python, PIECES.findall(code))).strip(), mode="eval").body


def spelling(node: ast.AST) -> str:
    return shown(ast.unparse(node))


class _Bitwise(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return reduce(lambda left, right: ast.BinOp(left, operator, right), map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return ast.UnaryOp(ast.Invert() if isinstance(node.op, ast.Not) else node.op, self.visit(node.operand))


def standard(typed: str) -> str:
    """In Python's spelling and spacing, which names the term."""
    pieces = PIECES.findall(typed)
    if foreign := [piece for piece in pieces if piece in OUR_SPELLING and not piece[0].isalpha()]:
        raise not_ours(foreign[0])
    code = "".join(_FROM_R.get(piece) or _for_python(piece) for piece in pieces)
    return spelling(_Bitwise().visit(ast.parse(code.strip(), mode="eval").body))


def dotted(node: ast.AST) -> str | None:
    """A name, or several joined by dots, as it was typed."""
    if isinstance(node, ast.Attribute):
        return (root := dotted(node.value)) and f"{root}.{shown(node.attr)}"
    return shown(node.id) if isinstance(node, ast.Name) else None


def function_name(call: ast.Call) -> str | None:
    """None for a method."""
    name = dotted(call.func)
    plain = isinstance(call.func, ast.Name) or name in FUNCTIONS or name in OUR_SPELLING
    return name if name and (plain or name.partition(".")[0] in MODULES) else None


def column_name(node: ast.AST, columns: Container[str]) -> str | None:
    """The column that the node stands for, even one that the table lacks."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
            return str(name)
        case ast.Call(func=ast.Name(id="lag")):
            return lagged_columns(node, columns)[0]
    if (name := dotted(node)) is None:
        return None
    if name[0] == "`":
        return name[1:-1] if isinstance(node, ast.Name) else None
    root, _, attribute = name.partition(".")
    # Without a column of that name, "a.b" is an attribute of the column a.
    known = root in MODULES or (root in columns or attribute in _ACCESSORS if attribute else name in _VALUES)
    return name if name in columns or not known else None


def lagged_columns(call: ast.Call, columns: Container[str]) -> list[str]:
    """Those of a call to lag() or crossbasis()."""
    column = column_name(call.args[0], columns) if call.args else None
    if column is None or lag_of(column)[1] is not None:
        raise InputError(f"{spelling(call)} must start with a column. Put any function outside: log(lag(x, 1)).")
    return [lagged(column, steps) for steps in steps_of(call)]


def operands(node: ast.AST) -> Iterator[ast.AST]:
    """A node's children, but for the names of functions and methods."""
    if not isinstance(node, ast.Call):
        return ast.iter_child_nodes(node)
    owner = [] if function_name(node) else [getattr(node.func, "value", node.func)]
    return iter([*owner, *node.args, *node.keywords])


def columns_in(node: ast.AST, columns: Container[str]) -> list[str]:
    if (name := column_name(node, columns)) is not None:
        return [name]
    if isinstance(node, ast.Call) and function_name(node) == "crossbasis":
        return lagged_columns(node, columns)
    if (dotted(node) or "").partition(".")[0] in MODULES:
        return []
    return [name for child in operands(node) for name in columns_in(child, columns)]


def calls(node: ast.AST) -> Iterator[tuple[str | None, ast.Call]]:
    return ((function_name(own), own) for own in ast.walk(node) if isinstance(own, ast.Call))


def refuse_unknown_functions(node: ast.AST) -> None:
    for name, _ in calls(node):
        if name in OUR_SPELLING:
            raise not_ours(str(name))
        if name and "." not in name and name not in (*FUNCTIONS, "Q", *vars(builtins)):
            advice = f"Write np.{name}." if hasattr(np, name) else f"It has NumPy's, and: {', '.join(FUNCTIONS)}."
            raise InputError(f"A formula has no function {name}(). {advice}")


def as_factors(node: ast.AST, columns: Container[str]) -> list[str]:
    """The columns that are made factors as they stand."""
    firsts = (call.args[0] for name, call in calls(node) if name in FACTOR_CALLS and call.args)
    return [name for first in firsts if (name := column_name(first, columns)) is not None]


def as_labels(node: ast.AST, columns: Container[str]) -> list[str]:
    """Those, and the columns that are only tested for equality."""
    tests = [own for own in ast.walk(node) if isinstance(own, ast.Compare) and type(own.ops[0]) in (ast.Eq, ast.NotEq)]
    tested = [side for own in tests for side in (own.left, *own.comparators)]
    tested += [call.func.value for _, call in calls(node) if getattr(call.func, "attr", "") == "isin"]  # type: ignore[attr-defined]
    return as_factors(node, columns) + [name for own in tested if (name := column_name(own, columns)) is not None]


def lists_levels(node: ast.AST) -> bool:
    return any(option.arg == "levels" for _, call in calls(node) for option in call.keywords)


def plainly_by_row(node: ast.AST, columns: Container[str]) -> bool:
    """Whether it is made only of what treats each row alone, and so need not be tried."""
    if column_name(node, columns) is not None:
        return True
    if isinstance(node, ast.Call):
        name = function_name(node) or ""
        if name in LEARNED and any(columns_in(own, columns) for own in list(operands(node))[1:]):
            return False
        ufunc = getattr(np, name[3:], None) if name.startswith("np.") else None
        if not (
            name in FUNCTIONS or name.startswith("contr.") or (isinstance(ufunc, np.ufunc) and not ufunc.signature)
        ):
            return False
    elif isinstance(node, ast.Subscript | ast.Attribute) and columns_in(node, columns):
        return False
    return all(plainly_by_row(child, columns) for child in operands(node))


def has_jumps(node: ast.AST) -> bool:
    """Whether it compares or rounds, and so may change in steps."""
    steps = ast.Compare | ast.FloorDiv | ast.Mod | ast.BitAnd | ast.BitOr | ast.Invert
    names = {spelling(call.func).rpartition(".")[2] for _, call in calls(node)}
    return bool(names & {*_JUMPING, "ifelse", "where"}) or any(isinstance(own, steps) for own in ast.walk(node))
