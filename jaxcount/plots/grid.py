"""A study's measures across its grid."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ..errors import InputError, unknown
from .style import COLOURS, Picture, look, panels, plain

_MOST_PANELS = 24


def across(
    table: pd.DataFrame, names: list[str], x: str | None, lines: str, measure: str, label: str, reference: float | None
) -> Figure:
    """The bars are 95% Monte Carlo intervals."""
    if x is not None and x not in names:
        raise unknown("name of the grid", x, names)
    varying = _varying(table, names)
    x = x or next(iter(varying or names), lines)
    groups = _panels_of(table, [name for name in varying if name != x])
    values = table[x].unique()
    numeric = table[x].dtype.kind in "iuf" and np.isfinite(values).all()
    logged = numeric and values.min() > 0 and values.max() > 10 * values.min()
    table_lines = table[lines][table[measure].notna()].unique()
    figure, axes = panels(len(groups), x, label)
    for panel, (title, own) in zip(axes, groups, strict=True):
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
        panel.set_title(title, fontsize="medium")
    if any(table_lines):
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def _varying(table: pd.DataFrame, names: list[str]) -> list[str]:
    return [name for name in names if table[name].nunique(dropna=False) > 1]


def _title(names: list[str], key: Any) -> str:
    return plain(", ".join(f"{name} = {value}" for name, value in zip(names, key, strict=True)))


def _panels_of(table: pd.DataFrame, names: list[str]) -> list[tuple[str, pd.DataFrame]]:
    groups = list(table.groupby(names, sort=False, dropna=False)) if names else [((), table)]
    if len(groups) > _MOST_PANELS:
        raise InputError(f"That needs {len(groups)} panels, and the limit is {_MOST_PANELS}. Fix one of: {names}.")
    return [(_title(names, key), own) for key, own in groups]


def lollipop(
    table: pd.DataFrame, names: list[str], lines: str, measure: str, label: str, reference: float | None
) -> Figure:
    """A panel for each scenario. The brackets are 95% Monte Carlo intervals."""
    groups, order = _panels_of(table, _varying(table, names)), pd.Index(table[lines].unique())
    figure, axes = panels(len(groups), label, "", 1.4 + 0.4 * len(order))
    for panel, (title, own) in zip(axes, groups, strict=True):
        places, margin = order.get_indexer(own[lines]), 1.96 * own[f"{measure}_mcse"]
        panel.hlines(places, reference or 0, own[measure], COLOURS[0], lw=1)
        panel.plot(own[measure], places, "o", color=COLOURS[0], ms=5)
        for ends, bracket in ((own[measure] - margin, "$($"), (own[measure] + margin, "$)$")):
            panel.plot(ends, places, ls="", marker=bracket, color="black", ms=8, mew=0)
        panel.axvline(reference or 0, color="black", lw=0.7, ls="--")
        panel.set_yticks(range(len(order)), list(map(plain, order)))
        panel.set_ylim(len(order) - 0.5, -0.5)
        panel.set_title(title, fontsize="medium")
    for panel in axes[1:]:
        panel.sharex(axes[0])
    axes[0].autoscale(axis="x")
    return figure


def nested_loop(
    table: pd.DataFrame, names: list[str], lines: str, measure: str, label: str, reference: float | None
) -> Figure:
    """Every scenario side by side, above a staircase for each name of the grid (Rücker and Schwarzer, 2014)."""
    if not (names := _varying(table, names)):
        raise InputError("A nested loop plot needs several scenarios.")
    codes = pd.DataFrame({name: pd.factorize(table[name], use_na_sentinel=False)[0] for name in names}, table.index)
    places = codes.groupby(names).ngroup()
    figure = Picture(figsize=(8, 3.6 + 0.45 * len(names)), layout="constrained")
    top, below = figure.subplots(2, sharex=True, height_ratios=[3, 0.45 * len(names)])
    edges = np.arange(places.max() + 2)
    for number, (line, own) in enumerate(table.groupby(lines, sort=False)):
        values = own[measure].set_axis(places[own.index]).reindex(edges[:-1])
        dashes = ("-", "--", "-.", ":")[number % 4]
        top.stairs(values, edges, baseline=None, label=plain(line), color=look(number)["color"], ls=dashes, lw=1.3)
    if reference is not None:
        top.axhline(reference, color="black", lw=0.5)
    for row, (name, own) in enumerate(codes.groupby(places).first().items()):
        below.stairs(0.4 * own / own.max() - row, edges, baseline=None, color=COLOURS[-1])
        below.text(0, 0.5 - row, plain(f"{name}: {', '.join(map(str, table[name].unique()))}"), fontsize="small")
    below.set_ylim(0.9 - len(names), 0.9)
    below.set_axis_off()
    top.set(ylabel=plain(label), xticks=[])
    top.spines[["top", "right"]].set_visible(False)
    figure.legend(*top.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def zipper(table: pd.DataFrame, names: list[str], level: float) -> Figure:
    """Each replicate's interval less the "truth", with those that are furthest from it at the top."""
    groups = _panels_of(table, [*_varying(table, names), "model"])
    figure, axes = panels(len(groups), f"Interval less the truth, for {table.term.iloc[0]}", "Centile of distance")
    ends = table[["conf_low", "conf_high"]].sub(table.truth, axis=0).abs().to_numpy()
    reach = np.quantile(ends[np.isfinite(ends)], 0.995)
    for panel, (title, own) in zip(axes, groups, strict=True):
        low, middle, high = ((own[name] - own.truth).to_numpy() for name in ("conf_low", "estimate", "conf_high"))
        with np.errstate(all="ignore"):
            distance = np.nan_to_num(middle / (middle - np.where(middle > 0, low, high)), nan=0)
        missed = (low > 0) | (high < 0)
        centile = 100 * (np.lexsort((distance, missed)).argsort() + 0.5) / len(own)
        colours = np.where(missed, COLOURS[1], COLOURS[5]).tolist()
        panel.hlines(centile, low.clip(-2 * reach), high.clip(max=2 * reach), colours, lw=0.6, rasterized=True)
        panel.axvline(0, color="black", lw=0.7)
        panel.axhline(100 * level, color="black", lw=0.7, ls="--")
        panel.set(xlim=(-reach, reach), ylim=(0, 100))
        panel.set_title(title.replace("model = ", ""), fontsize="small")
    return figure
