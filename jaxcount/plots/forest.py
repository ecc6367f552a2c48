"""One coefficient in many fits, a row for each."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from ..errors import InputError
from ..results.summary import with_interval
from .style import COLOURS, Picture, arrows, plain

# A longer plot goes on in a panel to the right. Past the most, the fits are drawn in order and only some are named.
PANEL_ROWS, NAMED_ROWS, _SOME_NAMED = 300, 5000, 30
# In inches.
_ROW, _CHARACTER = 0.21, 0.072


def _limits(axes: Axes, table: pd.DataFrame, name: str) -> None:
    """Wide enough for every estimate and most intervals, so that one useless interval does not squeeze the rest."""
    ratio, known = table.measure.dropna().iloc[0] != "coefficient", table.dropna(subset="conf_low")
    if known.empty:
        raise InputError(f"No fit has an estimate of {name} to draw.")
    with np.errstate(divide="ignore"):
        low, middle, high = (np.log(known[c]) if ratio else known[c] for c in ("conf_low", "estimate", "conf_high"))
    # An infinite estimate is shown by its limit, with room for the line that runs off from it.
    limits = high.where(middle < 0, low)[np.isinf(middle)]
    middle = pd.concat([middle, limits, limits + np.sign(middle)[np.isinf(middle)].to_numpy()])
    low, middle, high = (
        np.r_[own[np.isfinite(own)].clip(-50, 50) if ratio else own[np.isfinite(own)]] for own in (low, middle, high)
    )
    sides = ((low, 0.1, "lower"), (high, 0.9, "higher"))
    far = [np.quantile(own, share, method=side) for own, share, side in sides if len(own)]
    # Past a twentyfold ratio beyond every estimate, an arrow says enough.
    far = [*np.clip(far, middle.min() - 3, middle.max() + 3)] if ratio and len(middle) else far
    ends = np.array([min([0, *far, *middle]), max([0, *far, *middle])]) if far or len(middle) else np.array([-1.0, 1.0])
    ends += np.array([-0.08, 0.08]) * np.ptp(ends)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if ratio:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        wide = LogLocator(subs=(1, 2, 5) if np.ptp(ends) < 5 else (1,), numticks=8)
        axes.xaxis.set_major_locator(wide if np.ptp(ends) > 1.8 else MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.8g}"))
    axes.set_xlim(*(np.exp(ends) if ratio else ends))
    axes.axvline(1.0 * ratio, color="black", lw=0.7)


def _figures(row: pd.Series) -> str:
    if row.kind == "heading":
        return ""
    if not np.isnan(row.conf_low):
        return with_interval(row.estimate, row.conf_low, row.conf_high)
    return "not estimable" if row.status in ("converged", "boundary") else row.status.replace("_", " ")


def _marks(axes: Axes, table: pd.DataFrame, step: float) -> None:
    fits, pooled = table[table.kind == "fit"], table[table.kind == "pooled"]
    known = fits[fits.std_error.notna()]
    axes.plot(known.estimate, known.place, "s", color=COLOURS[0] if step == 1 else "black", ms=4 if step == 1 else 1)
    for own, colour in ((fits, COLOURS[0]), (pooled[pooled.std_error.isna()], COLOURS[1])):
        own = own[own.conf_low.notna()]
        low, high = (own[name].clip(*axes.get_xlim()) for name in ("conf_low", "conf_high"))
        axes.hlines(own.place, low, high, colour, lw=1.2 if step == 1 else 0.4, zorder=1)
        # An interval that is cut off ends in an arrow, as that of an infinite estimate does.
        for end in ("conf_low", "conf_high") if step == 1 else ():
            arrows(axes, own[end], own.place.to_numpy(), colour)
    for row in pooled[pooled.std_error > 0].itertuples():
        corners = row.place + step * np.array([0, 0.35, 0, -0.35])
        axes.fill([row.conf_low, row.estimate, row.conf_high, row.estimate], corners, color=COLOURS[1], zorder=3)


def _column(axes: Axes, start: float, places: pd.Series, texts: list[str], title: str) -> float:
    """Text to the right of the axes, from so many inches on. It gives where the next may start."""
    # As the tick labels of a second axis, these would take several times as long to draw.
    beside = offset_copy(axes.get_yaxis_transform(), axes.get_figure(root=True), x=start)
    for row, (place, text) in enumerate(zip(places, [plain(title), *texts], strict=True)):
        axes.text(1, place, text, transform=beside, va="center_baseline", size="small", weight=None if row else "bold")
    return start + _CHARACTER * max(map(len, [title, *texts])) + 0.15


def _in_order(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, float]:
    """The fits that have an estimate, from the lowest; those that are named; and the rows from one name to the next."""
    fits, pooled = table[table.kind == "fit"], table[table.kind == "pooled"]
    fits = fits.dropna(subset="conf_low").sort_values("estimate")
    fits, step = fits.assign(place=np.arange(len(fits))), max(len(fits) / _SOME_NAMED, 1.01)
    pooled = pooled.assign(place=len(fits) + step)[: int(len(pooled) == 1)]
    some = np.unique(np.linspace(0, len(fits) - 1, min(_SOME_NAMED, len(fits))).round().astype(int))
    return pd.concat([fits, pooled]), pd.concat([fits.iloc[some], pooled]), step


def _panels(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Of about one length. Each starts at a heading if one is near, and otherwise repeats the last."""
    length, found = -(-len(table) // -(-len(table) // PANEL_ROWS)), []
    while len(table) > PANEL_ROWS:
        headings = np.flatnonzero(table.kind[: PANEL_ROWS + 1] == "heading")
        end = next((own for own in headings if own >= length), max(headings[headings > length // 2], default=length))
        again = [] if end in headings else headings[headings < end][-1:]
        found.append(table[:end])
        table = pd.concat([table.iloc[again], table[end:]])
    return [own.assign(place=np.arange(len(own))) for own in (*found, table)]


def _name_rows(axes: Axes, named: pd.DataFrame, titles: dict[str, str], step: float) -> None:
    axes.set_yticks(named.place, list(map(plain, named.label)))
    axes.tick_params(axis="y", length=0, labelsize="small")
    for label, kind in zip(axes.get_yticklabels(), named.kind, strict=True):
        label.set(
            fontweight="bold" if kind == "heading" else "normal", style="italic" if kind == "pooled" else "normal"
        )
    start, places = 0.1, pd.concat([pd.Series([-1.2 * step]), named.place])
    for column, title in titles.items():
        start = _column(axes, start, places, named[column].tolist(), title)


def _page(panels: int, rows: int, left: float, right: float) -> Figure:
    """Each panel has about so many inches of text on each side."""
    width, height = 3.8 + left + right, 1.1 + _ROW * rows
    if panels == 1:
        figure = Picture(figsize=(width, height), layout="constrained")
        figure.subplots()
        return figure
    # Fitting the layout to thousands of labels would take most of the time, so they get room to spare.
    width, left = width + 0.2 * left + 0.5, 1.2 * left + 0.3
    figure = Picture(figsize=(width * panels, height))
    for panel in range(panels):
        figure.add_axes(((panel + left / width) / panels, 0.7 / height, 3.6 / width / panels, 1 - 0.8 / height))
    return figure


def forest(table: pd.DataFrame, name: str, denominator: str, most: int = NAMED_ROWS) -> Figure:
    """Each row has a "label", "events" and a "kind": "fit", "pooled" or "heading". One without an estimate says why."""
    measure, fits = " or ".join(table.measure.dropna().unique()), table[table.kind == "fit"]
    if len(table) > most:
        table, named, step = _in_order(table)
        panels = [(table, named)]
    else:
        panels, step = [(own, own) for own in _panels(table)], 1.0
    panels = [(own, named.assign(figures=[_figures(row) for _, row in named.iterrows()])) for own, named in panels]
    panels = [(own, named.assign(events=named.events.fillna(""))) for own, named in panels]
    texts, titles = pd.concat(named for _, named in panels), {"figures": f"{measure.capitalize()} (95% CI)"}
    titles |= {"events": f"Events/{denominator}"} if texts.events.any() else {}
    left = _CHARACTER * texts.label.str.len().max()
    right = _CHARACTER * sum(max(map(len, [title, *texts[column]])) + 2 for column, title in titles.items())
    figure = _page(len(panels), max(len(named) for _, named in panels), left, right)
    last = max(own.place.max() for own, _ in panels)
    for axes, (own, named) in zip(figure.axes, panels, strict=True):
        _limits(axes, table, name)
        _marks(axes, own, step)
        _name_rows(axes, named, titles, step)
        axes.set(ylim=(last + 0.8 * step, -1.8 * step), xlabel=plain(f"{name}: {measure}"))
        axes.spines[["top", "right", "left"]].set_visible(False)
    if step > 1:
        left_out = fits.conf_low.isna().sum()
        axes.set_ylabel(f"{len(fits) - left_out:,} fits in order, some named; {left_out:,} have no estimate")
    return figure
