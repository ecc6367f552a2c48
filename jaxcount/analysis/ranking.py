"""Rank the models of each group and outcome by an information criterion."""

import numpy as np
import pandas as pd

from ..errors import InputError, unknown
from ..results import tidy
from ..results.fitted import FittedModel
from ..results.keyed import KeyedFits, rivals
from .nesting import need_same_rows

CRITERIA = ("aic", "bic")


def rankable(fitted: FittedModel) -> bool:
    """A density is not a probability of the counts."""
    return fitted.layout.family.link != "identity" and fitted.data.model.options.has_likelihood


def _scores(fitted: FittedModel) -> tidy.Columns:
    scores = tidy.scores(fitted)
    return scores | {"ranked": rankable(fitted) & ~np.isnan(scores["aic"])}


def rank(results: KeyedFits, criterion: str) -> pd.DataFrame:
    if criterion not in CRITERIA:
        raise unknown("criterion", criterion, CRITERIA)
    groups = rivals(results.keys)
    fitted_models = [(fitted, groups[places]) for fitted, places in results._fitted_models if rankable(fitted)]
    if not fitted_models:
        raise InputError("None of these models can be ranked: ols, quasipoisson, GEE and sampling weights have no AIC.")
    for fitted, own in fitted_models[1:]:
        _, here, there = np.intersect1d(own, fitted_models[0][1], return_indices=True)
        if len(here):
            need_same_rows(fitted_models[0][0].take(there), fitted.take(here))
    table = results._table(_scores)
    ranked, more = table.pop("ranked").to_numpy(), {}
    for name in CRITERIA:
        scores, least = np.where(ranked, table[name], np.nan), np.full(groups.max() + 1, np.nan)
        np.fmin.at(least, groups, scores)
        more[f"delta_{name}"] = gap = scores - least[groups]
        more[f"{name}_weight"] = np.exp(-gap / 2) / np.bincount(groups, np.nan_to_num(np.exp(-gap / 2)))[groups]
    # Rounded, so that models which are one and the same keep the order in which they were named.
    more["rank"] = pd.Series(more[f"delta_{criterion}"].round(6)).groupby(groups).rank(method="first")
    return pd.concat([table, pd.DataFrame(more)], axis=1)


def winners(results: KeyedFits, ranks: pd.DataFrame) -> np.ndarray:
    """The first of each group by its ``rank`` table."""
    chosen = np.zeros(len(results.keys), bool)
    chosen[ranks["rank"].fillna(np.inf).groupby(rivals(results.keys)).idxmin()] = True
    return chosen
