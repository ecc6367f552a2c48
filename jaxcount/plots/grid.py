"""A study's measures across its grid."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ..errors import InputError, unknown
from .style import look, panels, plain

_MOST_PANELS = 24


def across(
    table: pd.DataFrame, names: list[str], x: str | None, lines: str, measure: str, label: str, reference: float | None
) -> Figure:
    """The bars are 95% Monte Carlo intervals."""
    if x is not None and x not in names:
        raise unknown("name of the grid", x, names)
    varying = [name for name in names if table[name].nunique(dropna=False) > 1]
    x = x or next(iter(varying or names), lines)
    others = [name for name in varying if name != x]
    groups = list(table.groupby(others, sort=False, dropna=False)) if others else [((), table)]
    if len(groups) > _MOST_PANELS:
        raise InputError(f"That needs {len(groups)} panels, and the limit is {_MOST_PANELS}. Fix one of: {others}.")
    values = table[x].unique()
    numeric = table[x].dtype.kind in "iuf" and np.isfinite(values).all()
    logged = numeric and values.min() > 0 and values.max() > 10 * values.min()
    table_lines = table[lines][table[measure].notna()].unique()
    figure, axes = panels(len(groups), x, label[:1].upper() + label[1:])
    for panel, (key, own) in zip(axes, groups, strict=True):
        for number, line in enumerate(table_lines):
            rows = own[own[lines] == line].sort_values(x) if numeric else own[own[lines] == line]
            shift = 0.4 * (number + 0.5) / len(table_lines) - 0.2
            places = rows[x] if numeric else pd.Index(values, tupleize_cols=False).get_indexer(rows[x]) + shift
            style: dict[str, Any] = {"lw": 1.2 * numeric, "elinewidth": 1, "ms": 4.5, "mfc": "white"} | look(number)
            panel.errorbar(places, rows[measure], 1.96 * rows[f"{measure}_mcse"], label=plain(line), **style)
        if reference is not None:
            panel.axhline(reference, color="black", lw=0.7, ls="--")
        if logged:
            panel.set_xscale("log")
            panel.xaxis.set_minor_locator(NullLocator())
            ticks = np.sort(values)[:: -(-len(values) // (10 if len(groups) == 1 else 4))]
            panel.set_xticks(ticks, [f"{value:,g}" for value in ticks])
        elif not numeric:
            panel.set_xticks(range(len(values)), list(map(plain, values)))
        title = ", ".join(f"{name} = {value}" for name, value in zip(others, key, strict=True))
        panel.set_title(plain(title), fontsize="medium")
    if any(table_lines):
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure
