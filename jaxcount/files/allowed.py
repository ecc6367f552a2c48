"""What the formula of a saved model may contain. A term could call any method, so all else is refused."""

import ast
import builtins
from collections.abc import Container

from ..errors import InputError
from ..inputs.expressions import FUNCTIONS, column_name, spelling

_NUMPY = ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "square", "power", "sin", "cos", "tanh")
_MORE_NUMPY = ("floor", "ceil", "sign", "minimum", "maximum", "clip", "where", "pi")
_CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")
ALLOWED = (
    *FUNCTIONS,
    "Q",
    *(f"np.{name}" for name in (*_NUMPY, *_MORE_NUMPY)),
    *(f"contr.{name}" for name in _CONTRASTS),
)
_OPERATORS = ast.Add | ast.Sub | ast.Mult | ast.Div | ast.FloorDiv | ast.Mod | ast.Pow | ast.BitAnd | ast.BitOr


def _arithmetic(node: ast.BinOp) -> bool:
    """Repeated text, or a tower of powers, would be a way to exhaust the machine."""
    inside = [inner for inner in ast.walk(node) if inner is not node]
    on_column = any(isinstance(inner, ast.Name) for inner in inside)
    literals = [side for side in (node.left, node.right) if isinstance(side, ast.Constant | ast.List | ast.Tuple)]
    numbers = all(isinstance(getattr(side, "value", None), int | float) for side in literals)
    small = len(literals) == 2 and numbers and abs(ast.literal_eval(node.right)) <= 100
    return isinstance(node.op, _OPERATORS) and numbers and (on_column or small or not isinstance(node.op, ast.Pow))


def _is_column(name: str | None, columns: Container[str]) -> bool:
    return name is not None and (name in columns or not hasattr(builtins, name))


def _offender(node: ast.AST, columns: Container[str]) -> ast.AST | None:
    inner: list[ast.expr] = []
    match node:
        case ast.Name() | ast.Attribute():
            sound = spelling(node) in (*ALLOWED, "pi") or _is_column(column_name(node, columns), columns)
        case ast.Call():
            sound = spelling(node.func) in ALLOWED and not any((k.arg or "_").startswith("_") for k in node.keywords)
            inner = [*node.args, *(keyword.value for keyword in node.keywords)]
        case ast.BinOp():
            sound, inner = _arithmetic(node), [node.left, node.right]
        case ast.UnaryOp():
            sound, inner = True, [node.operand]
        case ast.Compare():
            sound, inner = True, [node.left, *node.comparators]
        case ast.List() | ast.Tuple():
            sound, inner = True, node.elts
        case _:
            sound = isinstance(node, ast.Constant)
    return next(filter(None, (_offender(one, columns) for one in inner)), None) if sound else node


def check_code(code: ast.expr, columns: Container[str]) -> None:
    if (node := _offender(code, columns)) is not None:
        raise InputError(
            f"A saved model cannot hold {spelling(node)!r}. Its formula may use arithmetic, comparisons and: "
            f"{', '.join(ALLOWED)}. Make anything else a column before fitting."
        )
