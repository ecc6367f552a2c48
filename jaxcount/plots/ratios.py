"""Ratios from tables: a curve with its band, and a funnel of sites."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from ..errors import InputError
from ..inputs.names import as_label
from .style import COLOURS, panels, plain

_MOST_PANELS, _MOST_NAMED, _MOST_BEHIND = 12, 12, 200
_GREY = "#999999"


def _split(table: pd.DataFrame, names: list[str]) -> list[tuple[dict, pd.DataFrame]]:
    """By those of the columns that vary."""
    names = [name for name in names if table[name].nunique() > 1]
    parts = list(table.groupby(names, sort=False)) if names else [((), table)]
    if len(parts) > _MOST_PANELS:
        raise InputError(
            f"That would be {len(parts)} panels, one for each {' and '.join(names)}. Choose at most {_MOST_PANELS}, "
            "with select() or at=."
        )
    return [(dict(zip(names, key, strict=True)), own) for key, own in parts]


def _titled(panel: Axes, key: dict) -> None:
    panel.set_title(plain(", ".join(f"{name} {as_label(value)}" for name, value in key.items())), fontsize="medium")


def _ratio_axis(panel: Axes) -> None:
    low, high = panel.get_ylim()
    ticks = MaxNLocator(6) if high < 5 * low else LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,))
    panel.yaxis.set(major_locator=ticks, major_formatter="{x:g}", minor_formatter=NullFormatter())


def curve(table: pd.DataFrame, x: str, level: float, sites: pd.DataFrame | None = None) -> Figure:
    """``sites`` are the curves behind a pooled one. Lag by lag, there is a panel for each value."""
    along = "lag" if "lag" in table and table.lag.nunique() > 1 else x
    labels = list(table.columns[: table.columns.get_loc("reference")].drop(along))
    parts, ratios = _split(table, labels), "measure" in table
    what = (
        f"{table.measure.iloc[0].capitalize() if ratios else 'Difference'} against {x} = {table.reference.iloc[0]:.4g}"
    )
    what = f"{what}, with {100 * level:g}% band" if len(parts) == 1 else what
    figure, axes = panels(len(parts), "Lag" if along == "lag" else x, what)
    for panel, (key, own) in zip(axes, parts, strict=True):
        own = own.sort_values(along)
        panel.set_yscale("log" if ratios else "linear")
        panel.fill_between(own[along], own.conf_low, own.conf_high, color=COLOURS[0], alpha=0.2, lw=0)
        panel.plot(own[along], own.estimate, color=COLOURS[0], marker="o" if len(own) < 30 else "", ms=3.5, zorder=3)
        panel.axhline(float(ratios), color="black", lw=0.7)
        if sites is not None:
            behind = sites[(sites[list(key)] == pd.Series(key)).all(axis=1)]
            names = list(sites.columns[: sites.columns.get_loc("reference")].drop([*labels, along]))
            for _, site in list(behind.groupby(names, sort=False))[:_MOST_BEHIND]:
                panel.plot(site[along], site.estimate, color=_GREY, lw=0.5, zorder=1)
        if along == "lag":
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        _titled(panel, key | ({x: float(f"{own[x].iloc[0]:.4g}")} if along == "lag" else {}))
    for panel in axes if ratios else ():
        _ratio_axis(panel)
    return figure


def funnel(table: pd.DataFrame) -> Figure:
    """Each site's own limits are joined up. The flagged sites that lie furthest out are named."""
    *keys, site = table.columns[: table.columns.get_loc("n_obs")]
    parts = _split(table, keys)
    figure, axes = panels(len(parts), "Expected count", "Observed / expected")
    for panel, (key, own) in zip(axes, parts, strict=True):
        own, size = own.sort_values("expected"), 14 if len(own) < 500 else 3
        panel.scatter(own.expected, own.ratio, s=size, c=np.where(own.flagged, COLOURS[1], COLOURS[0]), zorder=3)
        for limit in (own.limit_low, own.limit_high):
            panel.plot(own.expected, limit, color=_GREY, lw=1, ls="--")
        panel.axhline(1, color="black", lw=0.7)
        for _, row in own[own.flagged].nsmallest(_MOST_NAMED, "p_value").iterrows():
            place = row.expected, row.ratio
            panel.annotate(plain(as_label(row[site])), place, (4, 3), textcoords="offset points", fontsize="small")
        _titled(panel, key)
    # The smallest sites' limits can be vast.
    highest = pd.Series([1.2, table.ratio.max(), table.limit_high.median()])
    axes[0].set_ylim(0, 1.15 * highest[np.isfinite(highest)].max())
    return figure
