"""Observed against expected frequencies."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..analysis import checks
from ..analysis.nesting import need_same_rows
from ..analysis.rows import Rows
from ..errors import InputError
from ..results.terms import level_name
from .style import COLOURS, Named, look, panels, plain


class _Histogram(NamedTuple):
    edges: np.ndarray
    observed: np.ndarray
    expected: dict[str, np.ndarray]
    outcome: str
    # Of an ordinal outcome whose values are not counts.
    levels: list[str]

    @property
    def places(self) -> np.ndarray:
        return np.arange(len(self.edges))

    def label(self, axes: Axes, most: int) -> None:
        """Name each bin by its lowest count, thinning the names to fit."""
        names = [f"{edge:,.0f}" if edge < 1e5 else f"{edge:.3g}" for edge in self.edges]
        names = self.levels or [*names[:-1], f"{names[-1]}+"]
        step = -(-len(names) * (max(map(len, names)) + 1) // (3 * most))
        shown = [*self.places[:-step:step], self.places[-1]] if step > 1 else self.places
        axes.set_xticks(shown, [names[place] for place in shown])


def histogram(fits: Named, max_count: int | None, pmf: str | None) -> _Histogram:
    for _, fitted in fits[1:]:
        need_same_rows(fits[0][1], fitted)
    if max_count is not None and not 1 <= max_count <= 200:
        raise InputError(f"max_count must be from 1 to 200, not {max_count}. Leave it out to get wider bins.")
    rows = {name: Rows(fitted, pmf=pmf) for name, fitted in fits}
    first = next(iter(rows.values()))
    graded = checks.graded(first.fitted)
    edges = checks.bin_edges(first) if max_count is None or graded else np.arange(max_count + 1)
    found = {name: checks.binned(own, edges) for name, own in rows.items()}
    assumed = {
        name: f" (as {pmf})" if own.fitted.data.model.family == "quasipoisson" else "" for name, own in rows.items()
    }
    outcome = first.fitted.data.outcomes[0]
    if np.diff(edges).max() > 1 and not graded:
        outcome += " (in bins that start at these counts)"
    levels = [plain(level_name(first.fitted, 0, float(edge))) for edge in edges if graded]
    return _Histogram(
        edges, found[fits[0][0]][0], {name + assumed[name]: own[1] for name, own in found.items()}, outcome, levels
    )


def poch(fits: Named, max_count: int | None = None, pmf: str | None = None) -> Figure:
    """The predicted-and-observed count histogram."""
    found = histogram(fits, max_count, pmf)
    figure, (axes,) = panels(1, found.outcome, "Frequency")
    axes.bar(found.places, found.observed, 0.86, color="#e6e6e6")
    axes.plot(found.places, found.observed, "o", color="black", markersize=5, label="observed", zorder=3)
    shifts = np.linspace(-0.3, 0.3, len(fits)) if len(fits) > 3 else np.zeros(len(fits))
    for number, (name, expected) in enumerate(found.expected.items()):
        size = 5 if len(fits) > 3 else 9
        axes.plot(found.places + shifts[number], expected, lw=0.7 * (len(fits) <= 3), ms=size, mfc="none", mew=1.3,
                  label=plain(name), **look(number))  # fmt: skip
    found.label(axes, 26)
    axes.set_ylim(bottom=0)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def difference(fits: Named, max_count: int | None = None, pmf: str | None = None) -> Figure:
    found = histogram(fits, max_count, pmf)
    figure, axes = panels(len(fits), found.outcome, "Observed minus expected share")
    for panel, (name, expected) in zip(axes, found.expected.items(), strict=True):
        panel.axhline(0, color="black", lw=0.7)
        panel.bar(found.places, (found.observed - expected) / found.observed.sum(), color=COLOURS[0])
        panel.set_title(plain(name), fontsize="medium")
        found.label(panel, 26 if len(fits) == 1 else 7)
    return figure


def rootogram(fits: Named, max_count: int | None = None, pmf: str | None = None) -> Figure:
    """Observed bars hang from the expected curve, so each should end near 0."""
    found = histogram(fits, max_count, pmf)
    figure, axes = panels(len(fits), found.outcome, "Square root of frequency")
    for panel, (name, expected) in zip(axes, found.expected.items(), strict=True):
        panel.use_sticky_edges = False
        panel.bar(found.places, -np.sqrt(found.observed), bottom=np.sqrt(expected), color="#d0d0d0")
        panel.plot(found.places, np.sqrt(expected), "o-", color=COLOURS[0], ms=3)
        panel.axhline(0, color="black", lw=0.7)
        panel.set_title(plain(name), fontsize="medium")
        found.label(panel, 26 if len(fits) == 1 else 7)
    return figure
