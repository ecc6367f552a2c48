"""One coefficient, or the fit to the counts, across many fits."""

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors
from matplotlib.figure import Figure

from ..errors import InputError
from .counts import histogram
from .style import COLOURS, Named, Picture, look, plain

# Beyond these, names cannot be read and the picture shows the pattern only.
_NAMED_ROWS, _NAMED_COLUMNS = 60, 45
MOST_PANELS = 48


def _is_ratio(table: pd.DataFrame) -> bool:
    return table.measure.iloc[0] != "coefficient"


def _axis_name(table: pd.DataFrame) -> str:
    name = table.term.iloc[0] if table.term.nunique() == 1 else "Each predictor"
    return plain(f"{name}: {' or '.join(table.measure.unique())}")


def heatmap(table: pd.DataFrame) -> Figure:
    """The table has a "row" and a "column" for each fit, and adjusted p-values."""
    (rows, row_names), (columns, column_names) = pd.factorize(table.row), pd.factorize(table.column)
    ratio, known = _is_ratio(table), table.conf_low.notna().to_numpy()
    if not known.any():
        raise InputError(f"No fit has an estimate of {table.term.iloc[0]} to draw.")
    cells = np.full((len(row_names), len(column_names)), np.nan)
    with np.errstate(divide="ignore"):
        cells[rows[known], columns[known]] = np.log(table.estimate[known]) if ratio else table.estimate[known]
    reach = (np.quantile(np.abs(cells[np.isfinite(cells)]), 0.95) if np.isfinite(cells).any() else 0) or 1.0
    cells = cells.clip(-2 * reach, 2 * reach)
    size = np.clip(3.5 + 0.35 * len(column_names), 6, 11), np.clip(2 + 0.2 * len(row_names), 3, 12)
    figure = Picture(figsize=size, layout="constrained")
    axes, shades = figure.subplots(), colormaps["PuOr_r"].with_extremes(bad="#b8b8b8")
    image = axes.imshow(cells, shades, colors.Normalize(-reach, reach), aspect="auto", interpolation="nearest")
    marked = (table.p_adjusted < 0.05).to_numpy()
    dot = min(5, 250 / max(cells.shape))
    axes.plot(columns[marked], rows[marked], "o", mfc="white", mec="black", ms=dot, mew=dot / 6)
    for axis, names, most in ((axes.yaxis, row_names, _NAMED_ROWS), (axes.xaxis, column_names, _NAMED_COLUMNS)):
        step = -(-len(names) // most)
        axis.set_ticks(range(0, len(names), step), list(map(plain, names[::step])), fontsize="small")
    axes.tick_params(axis="x", rotation=90 * (len(column_names) > 6))
    bar = figure.colorbar(image, extend="both", label=_axis_name(table), ticks=np.linspace(-reach, reach, 5))
    bar.set_ticklabels([f"{np.exp(value) if ratio else value:.3g}" for value in np.linspace(-reach, reach, 5)])
    figure.suptitle("Dot: Holm-adjusted p < 0.05. Grey: no estimate.", fontsize="small")
    return figure


def poch_grid(groups: dict[str, Named], pmf: str | None) -> Figure:
    """A panel for each group and outcome. The scale is a root, so that zeros do not flatten the rest."""
    across = min(len(groups), 4 if len(groups) <= 16 else 6)
    down = -(-len(groups) // across)
    figure = Picture(figsize=(max(6, 2 * across), 1.2 + 1.6 * down), layout="constrained")
    models: dict[str, int] = {}
    for number, (title, fits) in enumerate(groups.items()):
        panel = figure.add_subplot(down, across, number + 1)
        panel.set_title(plain(title), fontsize="small")
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize="x-small")
        if not fits:
            panel.text(0.5, 0.5, "no estimates", ha="center", color=COLOURS[-1], transform=panel.transAxes)
            panel.set(xticks=[], yticks=[])
            continue
        found = histogram(fits, None, pmf)
        panel.bar(found.places, found.observed, 0.86, color="#d0d0d0")
        for name, expected in found.expected.items():
            label = None if name in models else plain(name)
            style = look(models.setdefault(name, len(models)))
            panel.plot(found.places, expected, lw=0.6, ms=3.5, mfc="none", label=label, **style)
        panel.set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
        panel.set_yticks(
            np.unique([float(f"{value:.1g}") for value in found.observed.max() * np.array([0, 0.06, 0.3, 0.9])]).round()
        )
        panel.set_ylim(0, 1.15 * max(found.observed.max(), *(own.max() for own in found.expected.values())))
        found.label(panel, 7)
    figure.supxlabel("Count", fontsize="medium")
    figure.supylabel("Frequency (root scale); bars are observed", fontsize="medium")
    if models:
        figure.legend(loc="outside upper center", ncols=7, frameon=False)
    return figure
