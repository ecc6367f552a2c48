"""Choose the rows and labels for a picture of many fits."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from ..analysis.arms import arms
from ..analysis.pooling.pool import pooled_table
from ..core.status import Status
from ..errors import InputError
from ..inputs.screen import SCREENED
from ..results.keyed import varying
from ..results.labels import labels
from ..results.tidy import one_term
from .results import Results
lazy from ..plots import batches
lazy from ..plots import forest as forests


def _labels(table: pd.DataFrame, names: list[str]) -> list[str]:
    return [", ".join(map(str, key)) for key in table[names].to_numpy(object)]


def _varying(fits: Results) -> tuple[list[str], list[str]]:
    """The keys that tell the fits apart: those of the groups, and the others."""
    others = fits._not_groups
    names = varying(fits.keys, arrays="outcome" not in others)
    return [name for name in names if name not in others], [name for name in names if name in others]


def _pooled(fits: Results, table: pd.DataFrame, pool: str | bool) -> pd.DataFrame:
    try:
        found = pooled_table(fits, None if pool is True else str(pool), (), [*table.term.unique()], None, 0.95, True)
    except InputError:
        # Fits that cannot be pooled can still be shown, unless a method was asked for.
        if pool is not True:
            raise
        return table[:0]
    found = found.merge(table[["part", "term", *{SCREENED} & {*table}]].drop_duplicates())
    return found.assign(label="Pooled (" + found.method + ")", kind="pooled")


def _with_events(fits: Results, table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Also what they are out of."""
    terms, denominators, found = set(table.term[table.part == "count"]), set(), []
    for fitted, places in fits._fitted_models if len(table) <= forests.NAMED_ROWS else ():
        denominator, counts = arms(fitted)
        for term in terms & counts.keys():
            events = [f"{own} vs {rest}" for own, rest in zip(*counts[term], strict=True)]
            found.append(fits.keys.iloc[places].assign(term=term, events=events))
            denominators.add(denominator)
    if len(denominators) != 1:
        return table.assign(events=""), ""
    return table.merge(pd.concat(found).drop_duplicates([*fits.keys, "term"]), "left"), denominators.pop()


def _name(fits: Results, table: pd.DataFrame) -> str:
    if table.term.nunique() > 1:
        return "Each predictor"
    key = table.part.iloc[0], table.term.iloc[0]
    return next((own[key].text for fitted, _ in fits._batches if key in (own := labels(fitted, {}))), key[1])


def of_term(fits: Results, table: pd.DataFrame, part: str | None, term: str | None) -> pd.DataFrame:
    """With no term, each fit of a screen has its own column's."""
    if term is not None or SCREENED not in fits._apart:
        return one_term(table, part, term)
    columns = table[SCREENED].astype(str)
    own = (table.term == columns) | (table.term.str.partition("[")[0] == columns)
    return table[own & (table.part == (part or "count"))]


def forest(
    fits: Results, term: str | None = None, part: str | None = None, pool: str | bool = True, label: str | None = None
) -> Figure:
    """With groups and outcomes, each outcome has a heading, and its own pooled estimate."""
    (groups, others), table = _varying(fits), of_term(fits, fits.tidy(exponentiate=True), part, term)
    table, denominator = _with_events(fits, table)
    # A screened factor has several terms, so those name the rows.
    others = ["term" if name == SCREENED and not term else name for name in others]
    headed = groups and others and len(table) + 2 * len(table.drop_duplicates(others)) <= forests.NAMED_ROWS
    alone = not others and table.term.nunique() == 1
    pooled = _pooled(fits, table, pool) if pool and groups and (headed or alone) else table[:0]
    name = label or _name(fits, table)
    if "term" in others:
        words = {
            key[1]: own.text for fitted, _ in fits._batches for key, own in labels(fitted, {}).items() if own.reference
        }
        table, pooled = (own.assign(term=own.term.replace(words)) for own in (table, pooled))
    if headed:
        sections, pools = [], pooled.assign(section=_labels(pooled, others) if set(others) <= set(pooled) else "")
        for section, own in table.groupby(np.array(_labels(table, others)), sort=False):
            heading = pd.DataFrame({"label": [section], "kind": "heading"})
            sections += [heading, own.assign(label=_labels(own, groups), kind="fit"), pools[pools.section == section]]
    else:
        sections = [table.assign(label=_labels(table, groups + others or list(fits.keys)), kind="fit"), pooled]
    rows = pd.concat([own for own in sections if len(own)], ignore_index=True)
    return forests.forest(rows, name, denominator)


def pooled_forest(fits: Results, pooled: pd.DataFrame) -> Figure:
    """A row for each outcome's pooled estimate."""
    keys = [name for name in _varying(fits)[1] if name in pooled]
    return forests.forest(
        pooled.assign(label=_labels(pooled, keys), kind="fit", events=""), f"{_name(fits, pooled)}, pooled", ""
    )


def in_order(fits: Results, table: pd.DataFrame, pooled: pd.DataFrame) -> Figure:
    """Every fit's estimate on one screen, with only some named."""
    names = [name for own in _varying(fits) for name in own]
    rows = [table.assign(label=_labels(table, names), kind="fit"), pooled.assign(label="Pooled", kind="pooled")]
    return forests.forest(pd.concat(rows, ignore_index=True).assign(events=""), _name(fits, table), "", most=0)


def heatmap(fits: Results, term: str | None = None, part: str | None = None) -> Figure:
    (groups, others), table = _varying(fits), of_term(fits, fits.tidy(exponentiate=True, adjust="holm"), part, term)
    if len(groups + others) < 2:
        raise InputError("A heat map needs two keys that vary, such as outcomes and sites. Draw a forest plot.")
    down = others[:1] or groups[:1]
    across = [name for name in groups + others if name not in down]
    return batches.heatmap(table.assign(row=_labels(table, down), column=_labels(table, across)))


def overview(fits: Results, term: str | None = None, part: str | None = None) -> Figure:
    groups, others = _varying(fits)
    if len(groups + others) > 1 and len(fits.keys) > 12:
        return heatmap(fits, term, part)
    if len(fits.keys) <= forests.PANEL_ROWS:
        return forest(fits, term, part)
    table = of_term(fits, fits.tidy(exponentiate=True), part, term)
    return in_order(fits, table, _pooled(fits, table, True) if groups else table[:0])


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
