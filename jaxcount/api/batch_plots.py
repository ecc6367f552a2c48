"""Choose the rows and labels for a picture of many fits."""

from collections.abc import Callable
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from ..analysis.pooling.pool import pooled_table
from ..core.status import Status
from ..errors import InputError
from ..results.tidy import one_term
from .results import Results
lazy from ..plots import batches


def _labels(table: pd.DataFrame, names: list[str]) -> list[str]:
    return [", ".join(map(str, key)) for key in table[names].to_numpy(object)]


def _varying(fits: Results) -> tuple[list[str], list[str]]:
    """The keys that tell the fits apart: those of the groups, and the others."""
    names = [name for name in fits.keys if fits.keys[name].nunique() > 1]
    if "model" in names and not fits.keys.drop(columns="model").duplicated().any() and len(names) > 1:
        names.remove("model")
    if "outcome" in names and "outcome" not in fits._not_groups:
        names.remove("fit")
    return [name for name in names if name not in fits._not_groups], [
        name for name in names if name in fits._not_groups
    ]


def forest(fits: Results, term: str | None = None, part: str | None = None, pool: str | bool = True) -> Figure:
    (groups, others), table = _varying(fits), one_term(fits.tidy(exponentiate=True), part, term)
    pooled = table[:0].assign(label="")
    if pool and groups and not others:
        try:
            found = pooled_table(fits, None if pool is True else pool, (), [table.term.iloc[0]], None, 0.95, True)
        except InputError:
            # Fits that cannot be pooled can still be shown, unless a method was asked for.
            if pool is not True:
                raise
        else:
            found = found.merge(table[["part", "term"]][:1])
            pooled = found.assign(label="Pooled (" + found.method + ")")
    return batches.forest(table.assign(label=_labels(table, groups + others or list(fits.keys))), pooled)


def heatmap(fits: Results, term: str | None = None, part: str | None = None) -> Figure:
    (groups, others), table = _varying(fits), one_term(fits.tidy(exponentiate=True, adjust="holm"), part, term)
    if len(groups + others) < 2:
        raise InputError("A heat map needs two keys that vary, such as outcomes and sites. Draw a forest plot.")
    down = others[:1] or groups[:1]
    across = [name for name in groups + others if name not in down]
    return batches.heatmap(table.assign(row=_labels(table, down), column=_labels(table, across)))


def overview(fits: Results, term: str | None = None, part: str | None = None) -> Figure:
    groups, others = _varying(fits)
    return (heatmap if len(groups + others) > 1 and len(fits.keys) > 12 else forest)(fits, term, part)


def poch_grid(fits: Results, pmf: str | None = None) -> Figure:
    titles = _labels(fits.keys, [name for names in _varying(fits) for name in names if name != "model"])
    groups: dict[str, list[Any]] = {title: [] for title in titles}
    if len(groups) > batches.MOST_PANELS:
        raise InputError(f"A grid has at most {batches.MOST_PANELS} panels, not {len(groups):,}. Choose with select().")
    fits._refuse_changed()
    for place, fitted in fits._one_by_one():
        if fitted.estimates.status[0] < Status.NOT_CONVERGED:
            name = str(fits.keys.model[place]) if "model" in fits.keys else fitted.data.model.family
            groups[titles[place]].append((name, fitted))
    return batches.poch_grid(groups, pmf)


KINDS: dict[str, Callable[..., Figure]] = {
    picture.__name__: picture for picture in (forest, heatmap, overview, poch_grid)
}
