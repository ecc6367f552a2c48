"""Residuals, fitted means and coefficients."""

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure
from scipy import special

from ..analysis import checks
from ..analysis.nesting import need_same_rows
from ..analysis.resample import one_row_each
from ..analysis.rows import Rows
from ..analysis.what_if import WhatIf
from ..errors import InputError
from ..results import tidy
from ..results.fitted import FittedModel
from .style import COLOURS, Named, arrows, look, panels, plain

_MOST_POINTS = 5000


def _thinned(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int))


def qq(fits: Named, seed: int | None = 0, pmf: str | None = None) -> Figure:
    """Randomised quantile residuals, which are standard normal under the right model."""
    figure, axes = panels(len(fits), "Normal quantile", "Quantile residual")
    for panel, (name, fitted) in zip(axes, fits, strict=True):
        rows = Rows(FittedModel(one_row_each(fitted.data), fitted.estimates), pmf=pmf)
        values = np.sort(checks.residuals(rows, "quantile", seed)[rows.present])
        n, order = len(values), _thinned(len(values)) + 1
        normal = special.ndtri((order - 0.5) / n)
        band = (special.ndtri(special.betaincinv(order, n + 1 - order, share)) for share in (0.025, 0.975))
        panel.fill_between(normal, *band, color="#dddddd", lw=0)
        panel.plot(normal, normal, color="black", lw=0.7)
        panel.plot(normal, values[order - 1], ".", color=COLOURS[0], ms=3)
        panel.set_title(plain(name), fontsize="medium")
    return figure


def mean(fits: Named, x: str | None = None) -> Figure:
    """The mean outcome if every row had each value of ``x``, over the data."""
    fitted = fits[0][1]
    what_if, rows = WhatIf(fitted), Rows(fitted)
    if (x := x or next(iter(what_if.variables), None)) is None:
        raise InputError("The model has no covariates to plot against.")
    used, factor = np.flatnonzero(rows.weights > 0), what_if.factor(x)
    shown, seen = used[_thinned(len(used))], np.asarray(what_if.values(x))[rows.numbers()]
    figure, (axes,) = panels(1, x, fitted.data.outcomes[0])
    if factor is None:
        grid = places = np.linspace(seen[used].min(), seen[used].max(), 40)
        points = seen[shown]
    else:
        grid = np.array([level for level in factor.levels if (seen[used] == level).any()], object)
        places = np.arange(len(grid), dtype=float)
        points = pd.Index(grid).get_indexer(seen[shown]) + np.random.default_rng(0).uniform(-0.25, 0.25, len(shown))
        axes.set_xticks(places, [plain(level) for level in grid])
    axes.plot(points, rows.y[shown], ".", color="#777777", alpha=float(np.clip(150 / len(shown), 0.15, 0.8)), mew=0)
    for number, (name, own) in enumerate(fits):
        need_same_rows(fitted, own)
        changed = WhatIf(own)
        curve = [(at := Rows(own, changed.batch({x: value}))).mean(at.predicted("mean"))[0] for value in grid]
        line = {"markevery": (number % 8, 8)} if factor is None else {"lw": 0}
        axes.plot(places, curve, mfc="none", mew=1.3, label=plain(name), **look(number), **line)
    # A long tail would otherwise press the curves into the axis.
    if rows.y[used].min() >= 0 and rows.y[used].max() > 12 * rows.mean(rows.y)[0]:
        axes.set_yscale("function", functions=(np.arcsinh, np.sinh))
        ticks = [tick for power in range(13) for tick in (10**power, 3 * 10**power) if tick <= rows.y[used].max()]
        axes.set_yticks([0, *ticks])
        axes.set_ylim(-0.2, 1.3 * rows.y[used].max())
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def coefficients(fits: Named, part: str = "count", level: float = 0.95) -> Figure:
    """Each model's estimates and intervals, as ratios where all the models have the same kind."""
    tables = {name: pd.DataFrame(tidy.coefficients(fitted, level)) for name, fitted in fits}
    tables = {name: table[(table.part == part) & (table.term != "Intercept")] for name, table in tables.items()}
    tables = {name: table for name, table in tables.items() if len(table)}
    if not tables:
        raise InputError(f"No model has covariates in a {part} part.")
    terms = pd.Index(pd.concat(tables.values()).term.unique())
    kinds = {tidy.part_measure(fitted, part) for name, fitted in fits if name in tables}
    kind = kinds.pop() if len(kinds) == 1 else ""
    label = f"{kind.capitalize()} ratio" if kind else "Coefficient"
    figure, (axes,) = panels(
        1, f"{label}, with {100 * level:g}% interval", "", 1.4 + len(terms) * (0.22 + 0.11 * len(tables))
    )
    infinite = []
    for number, (name, table) in enumerate(tables.items()):
        table = table.dropna(subset="conf_low")
        place = terms.get_indexer(table.term) + 0.75 * ((number + 0.5) / len(tables) - 0.5)
        finite, colour = np.isfinite(table.estimate).to_numpy(), look(number)["color"]
        estimate, low, high = (
            np.exp(v.clip(-30, 30)) if kind else v for v in (table.estimate, table.conf_low, table.conf_high)
        )
        axes.hlines(place[finite], low[finite], high[finite], color=colour, lw=1.2)
        axes.plot(estimate[finite], place[finite], lw=0, ms=5, label=plain(name), **look(number))
        limited = ~finite & np.isfinite(table.conf_high.where(table.estimate < 0, table.conf_low)).to_numpy()
        axes.plot(high.where(table.estimate < 0, low)[limited], place[limited], "|", color=colour)
        infinite.append((estimate[~finite], low[~finite], high[~finite], place[~finite], colour))
    axes.axvline(1 if kind else 0, color="black", lw=0.7)
    if kind:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        spacing = (
            ticker.MaxNLocator(7) if high < 6 * low else ticker.LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,))
        )
        axes.xaxis.set(major_locator=spacing, major_formatter="{x:g}", minor_locator=ticker.NullLocator())
    # An infinite estimate's line runs to the edge that the others set.
    edges = axes.set_xlim(axes.get_xlim())
    for estimate, low, high, place, colour in infinite:
        axes.hlines(place, low.clip(*edges), high.clip(*edges), color=colour, lw=1.2)
        arrows(axes, estimate, place, colour)
    axes.set_yticks(range(len(terms)), [plain(term) for term in terms])
    axes.set_ylim(len(terms) - 0.5, -0.5)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
