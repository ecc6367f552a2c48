"""What the formula of a saved model may contain. formulaic evaluates terms as Python, so all else is refused."""

import ast
import builtins
from collections.abc import Container

from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from ..errors import InputError

_NUMPY = ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "square", "power", "sin", "cos", "tanh")
_MORE_NUMPY = ("floor", "ceil", "sign", "minimum", "maximum", "clip", "where", "pi")
_CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")
ALLOWED = (
    *("I", "C", "Q", "offset", "abs", "log", "log2", "log10", "exp", "exp2", "exp10"),
    *("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc", "Treatment", "Sum", "Helmert", "Diff", "Poly"),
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


def _offender(node: ast.AST, columns: Container[str], aliases: dict[str, str]) -> ast.AST | None:
    inner: list[ast.expr] = []
    match node:
        case ast.Name(id=name):
            sound = aliases.get(name, name) in columns or name in ALLOWED
            sound |= not (name in TRANSFORMS or name.startswith("__") or hasattr(builtins, name))
        case ast.Attribute():
            sound = ast.unparse(node) in ALLOWED
        case ast.Call():
            sound = ast.unparse(node.func) in ALLOWED and not any((k.arg or "_").startswith("_") for k in node.keywords)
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
    return next(filter(None, (_offender(one, columns, aliases) for one in inner)), None) if sound else node


def check_expression(code: str, columns: Container[str]) -> None:
    aliases: dict[str, str] = {}
    tree = ast.parse(sanitize_variable_names(code, {}, aliases).strip(), mode="eval")
    if (node := _offender(tree.body, columns, aliases)) is not None:
        raise InputError(
            f"A saved model cannot hold {ast.unparse(node)!r}. Its formula may use arithmetic, comparisons and: "
            f"{', '.join(ALLOWED)}. Make anything else a column before fitting."
        )


def check_formula(text: str, columns: Container[str]) -> None:
    """By its tokens, because even parsing a formula can evaluate some arguments."""
    try:
        tokens = list(tokenize(text))
    except FormulaicError as error:
        raise ValueError(error) from None
    for token in tokens:
        if token.kind and token.kind.value == "python":
            check_expression(token.token, columns)
