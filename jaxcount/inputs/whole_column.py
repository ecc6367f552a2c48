"""Find terms, such as x - x.mean(), whose value on a row depends on the other rows."""

import ast
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .evaluate import Evaluator
from .transforms import Transforms

_SPREAD = 8


def _columns(values: Any, rows: int) -> list[np.ndarray]:
    values = getattr(values, "__wrapped__", values)
    table = pd.DataFrame(values if np.ndim(values) or isinstance(values, dict) else np.full(rows, values))
    return [column.to_numpy() for _, column in table.items()]


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    if one.dtype.kind == "f":
        return one.shape == other.shape and np.allclose(one, other, rtol=1e-9, atol=1e-12, equal_nan=True)
    return one.tolist() == other.tolist()


@np.errstate(all="ignore")
def reads_other_rows(code: ast.expr, fitted: Evaluator, groups: np.ndarray | None) -> bool:
    """Whether some row has another value when it is alone. Those tried are the extremes, and a few in between."""

    def on(table: pd.DataFrame, own: np.ndarray | None) -> list[np.ndarray]:
        evaluator = replace(fitted, table=table, transforms=Transforms(fitted.transforms.states, own), reference={})
        return _columns(evaluator.value(code), len(table))

    table, whole = fitted.table, on(fitted.table, groups)
    ranked = [own if own.dtype.kind in "fiub" else pd.factorize(own)[0] for own in whole + _columns(table, 0)]
    rows = {
        *np.linspace(0, len(table) - 1, _SPREAD).astype(int),
        *(end(own) for own in ranked for end in (np.argmin, np.argmax)),
    }
    factors = table.select_dtypes("category").columns
    for row in ([row] for row in rows):
        alone = table.take(row).reset_index(drop=True)
        alone[factors] = alone[factors].apply(lambda column: column.cat.remove_unused_categories())
        try:
            found = on(alone, None if groups is None else groups[row])
        except Exception:
            # It needs the other rows even to be evaluated.
            return True
        if len(found) != len(whole) or not all(_same(own[row], one) for own, one in zip(whole, found, strict=True)):
            return True
    return False
