"""Bring a run of saved-model format 1 up to date, so that it gives the figures and predictions that it gave."""

import ast
import copy
import re
from typing import Any

import numpy as np

from ..inputs.expressions import LEARNED, PIECES, calls, spelling, tree


def _state_name(call: str) -> str:
    """Format 1 kept a transform's state under its call, with each backticked name made an identifier."""

    def identifier(piece: str) -> str:
        if piece[0] != "`" or piece[1:-1].isidentifier():
            return piece.strip("`")
        return re.sub(r"^(?=\d)", "_", re.sub(r"\W", "_", piece[1:-1]))

    return "".join(map(identifier, PIECES.findall(call)))


def _logical(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(op=ast.BitOr() | ast.BitAnd() | ast.Mult()):
            return _logical(node.left) and _logical(node.right)
        case ast.UnaryOp(op=ast.Invert()):
            return _logical(node.operand)
    return isinstance(node, ast.Compare)


class _AddAsOr(ast.NodeTransformer):
    """The model was fitted with a sum of comparisons meaning that any is true."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add) and _logical(node.left) and _logical(node.right):
            node.op = ast.BitOr()
        return node


def _coding(stored: dict[str, Any]) -> dict[str, Any]:
    old, states = dict(stored["transforms"]["items"]), {}
    for factor in (factor for term in stored["terms"] for factor in term if factor[1] == "python"):
        before = tree(factor[0])
        after = _AddAsOr().visit(copy.deepcopy(before))
        for (name, one), (_, other) in zip(calls(before), calls(after), strict=True):
            if name in LEARNED and (key := _state_name(spelling(one))) in old:
                states[spelling(other)] = old[key]
        if ast.dump(before) != ast.dump(after):
            factor.append(spelling(after))
    return stored | {"transforms": {"items": list(states.items())}, "switches": []}


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """Its tests and intervals were the large-sample ones, with Student's t only for an estimated scale."""
    estimates = stored["estimates"]
    df, slope, covariance = (np.array(estimates[name], float) for name in ("df", "slope", "covariance"))
    slope[np.isnan(covariance.diagonal(0, 1, 2))] = np.nan
    each = np.broadcast_to(np.where(np.isnan(df), np.inf, df)[:, None], slope.shape)
    return stored | {
        "model": stored["model"] | {"small_sample": False},
        "estimates": estimates | {"df_residual": df, "df": each, "widening": np.ones(slope.shape), "slope": slope},
        "codings": stored["codings"] and {part: _coding(own) for part, own in stored["codings"].items()},
    }
