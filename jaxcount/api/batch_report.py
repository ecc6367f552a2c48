"""Gather what the report of many fits shows."""

import os
from typing import Any

import pandas as pd

from ..analysis.arms import arms
from ..errors import InputError
from ..inputs.screen import SCREENED
from ..reports import batch_page, pages
from ..results.labels import labels
from . import batch_plots

# The most rows of a forest plot that fit on one screen.
_ONE_SCREEN = 45


def _of_interest(fits: Any, slopes: pd.DataFrame, term: str | None) -> pd.DataFrame:
    if term is None and SCREENED not in fits._apart:
        fitted = fits._batches[0][0]
        contrasts = {name for (_, name), label in labels(fitted, {}).items() if label.reference}
        contrasts |= arms(fitted.take([0])).counts.keys()
        term = next((name for name in slopes.term.unique() if name in contrasts), slopes.term.iloc[0])
    return batch_plots.of_term(fits, slopes, None, term)


def _picture(fits: Any, chosen: pd.DataFrame, pooled: Any) -> pages.Picture | str:
    """Where the fits are too many to name on one screen: their pools, or else all in order."""
    part, term = chosen.part.iloc[0], chosen.term.iloc[0] if chosen.term.nunique() == 1 else None
    own = pooled.merge(chosen[["part", "term"]].drop_duplicates()) if isinstance(pooled, pd.DataFrame) else chosen[:0]
    try:
        if len(fits) + 2 * len(own) <= _ONE_SCREEN:
            return batch_plots.forest(fits, term, part)
        if 1 < len(own) <= _ONE_SCREEN:
            return batch_plots.pooled_forest(fits, own)
        return batch_plots.in_order(fits, chosen, own)
    except InputError as error:
        return str(error)


def write(fits: Any, path: str | os.PathLike[str], adjust: str, term: str | None) -> None:
    """``fits`` is a ``Fits``, which imports this."""
    models = [fitted for fitted, _ in fits._batches]
    slopes = batch_page.slopes_of(fits.tidy(exponentiate=True, adjust=adjust), models)
    chosen = _of_interest(fits, slopes, term) if len(slopes) else slopes
    pooled: pd.DataFrame | str | None = None
    if len(slopes) and set(fits.keys) - fits._not_groups:
        try:
            pooled = batch_page.slopes_of(fits.pool(exponentiate=True, adjust=adjust), models)
        except InputError as error:
            pooled = str(error)
    picture = _picture(fits, chosen, pooled) if len(chosen) else None
    contents = batch_page.Contents(list(fits.keys), models, fits.glance(), slopes, adjust, chosen, pooled, picture)
    pages.save(batch_page.page(contents), path)
