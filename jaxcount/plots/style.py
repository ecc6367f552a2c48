"""What all the pictures share."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..results.fitted import FittedModel

# Okabe and Ito's colours, less the yellow. Shapes differ too, so colour is never the only cue.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
MARKERS = ("s", "^", "D", "v", "P", "X", "<", ">", "p", "h", "*", "d")

Named = list[tuple[str, FittedModel]]


class Picture(Figure):
    """A figure that belongs to no pyplot window, and still shows itself in a notebook."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plain(text: object) -> str:
    """Matplotlib reads text between dollar signs as mathematics, and hides labels that start with "_"."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def look(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def panels(count: int, x: str, y: str, height: float = 4.2) -> tuple[Figure, list[Axes]]:
    columns = {1: 1, 2: 2, 4: 2, 7: 4, 8: 4}.get(count, 3)
    rows = -(-count // columns)
    figure = Picture(figsize=(8, height if count == 1 else 0.7 + 2.3 * rows), layout="constrained")
    axes = list(np.ravel(figure.subplots(rows, columns, sharey=True, squeeze=False)))
    for spare in axes[count:]:
        spare.remove()
    for panel in axes[:count]:
        panel.spines[["top", "right"]].set_visible(False)
    if count == 1:
        axes[0].set(xlabel=plain(x), ylabel=plain(y))
    else:
        figure.supxlabel(plain(x), fontsize="medium")
        figure.supylabel(plain(y), fontsize="medium")
    return figure, axes[:count]


def arrows(axes: Axes, estimates: Any, places: np.ndarray, colour: str) -> None:
    """Point off the edge of the axes, towards estimates that are infinite or whose ratios are 0."""
    low, high = axes.get_xlim()
    for edge, marker, beyond in ((low, "<", np.asarray(estimates) < low), (high, ">", np.asarray(estimates) > high)):
        if beyond.any():
            axes.plot(np.full(beyond.sum(), edge), places[beyond], marker, color=colour, ms=5, clip_on=False)
