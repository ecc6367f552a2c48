"""Each level's random effects, in order."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..analysis.groups import level_table
from ..errors import InputError, unknown
from ..inputs.names import as_label
from .style import COLOURS, Named, panels, plain

_MOST_LABELS, _MOST_DRAWN, _MOST_PANELS = 60, 1000, 12


def caterpillar(fits: Named, group: str | None = None, level: float = 0.95) -> Figure:
    """A panel for each effect. Intervals that leave out 0 are coloured."""
    table = pd.concat(pd.DataFrame(level_table(fitted, level)).assign(model=name) for name, fitted in fits)
    if group is not None and not (table.group == group).any():
        raise unknown("group", group, table.group.unique())
    shown = (table if group is None else table[table.group == group]).groupby(
        ["model", "part", "group", "term"], sort=False
    )
    if len(shown) > _MOST_PANELS:
        raise InputError(f"That would be {len(shown)} panels. Choose fewer fits with select(), or one group=.")
    height = 1.5 + 0.15 * most if (most := shown.size().max()) <= _MOST_LABELS else 4.0
    figure, axes = panels(len(shown), f"Effect, with {100 * level:g}% interval", "", height)
    for panel, ((model, part, name, term), own) in zip(axes, shown, strict=True):
        count, own = len(own), own.sort_values("estimate")
        places = np.unique(np.linspace(0, count - 1, min(count, _MOST_DRAWN)).astype(int))
        own = own.iloc[places]
        colours = np.where((own.conf_low > 0) | (own.conf_high < 0), COLOURS[0], "#888888")
        panel.hlines(places, own.conf_low, own.conf_high, colors=colours, lw=1.2 if count <= _MOST_LABELS else 0.4)
        panel.scatter(own.estimate, places, s=12 if count <= _MOST_LABELS else 2, c=colours, zorder=3)
        panel.axvline(0, color="black", lw=0.7)
        if count <= _MOST_LABELS:
            panel.set_yticks(places, [plain(as_label(label)) for label in own.level], fontsize="small")
        else:
            panel.set(yticks=[], ylabel=f"{count:,} levels")
        words = [model] * (len(fits) > 1) + ["zero part"] * (part != "random") + [f"{term} | {name}"]
        panel.set_title(plain(", ".join(words)), fontsize="medium")
    return figure
