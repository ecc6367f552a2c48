"""P-values adjusted for the number of tests."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from ..errors import FitWarning, unknown
from ..inputs.model_data import REPLICATE
from ..inputs.names import listed

METHODS = {"holm": "Holm", "bonferroni": "Bonferroni", "bh": "Benjamini-Hochberg", "by": "Benjamini-Yekutieli"}


def _numbered(table: pd.DataFrame, names: Sequence[str]) -> pd.Series:
    return table.groupby(list(names), sort=False, dropna=False).ngroup() if names else pd.Series(0, table.index)


def _default_sets(table: pd.DataFrame, apart: Sequence[str], outer: Sequence[str]) -> pd.Series:
    """Each term across the fits. But one model for each predictor is one search, and so are one fit's slopes."""
    sets = _numbered(table, [*outer, "part", "term"])
    slopes = (table.term != "Intercept") & (table.part != "threshold")
    slopes &= table.p_value.notna().groupby(sets).transform("any") | ~table.part.str.startswith("dispersion")
    if models := [name for name in ("model", *apart) if name in table and table[name].nunique() > 1]:
        part, model = _numbered(table, [*outer, "part"]), _numbered(table, models)
        screened = slopes & (model.groupby(sets).transform("nunique") < model.groupby(part).transform("nunique"))
        sets = sets.mask(screened, len(table) + part)
    return sets.mask(slopes & (sets.groupby(sets).transform("size") == 1), -1 - _numbered(table, outer))


def adjusted(
    table: pd.DataFrame,
    method: str,
    within: str | Sequence[str] | None,
    count_untested: bool,
    apart: Sequence[str] = (),
) -> pd.DataFrame:
    """The table with p_adjusted, and for each row's set of tests, how many count and how many gave no p-value.

    The keys in ``apart`` tell models apart, as a screen's does. No set spans a study's replicates.
    """
    if (method := str(method).lower()) not in METHODS:
        raise unknown("adjustment", method, METHODS)
    names = listed(within, "within")
    if odd := [name for name in names if name not in table]:
        raise unknown("column to adjust within", odd[0], table.columns[: table.columns.get_loc("term") + 1])
    outer = [REPLICATE] * (REPLICATE in apart and REPLICATE not in names)
    sets = _default_sets(table, apart, outer) if within is None else _numbered(table, [*outer, *names])
    if within is not None and len(table) > 1 and sets.is_unique:
        warnings.warn(f"Each set within {names} is a single test, so nothing is adjusted.", FitWarning, stacklevel=3)
    untested = table.p_value.isna().groupby(sets).transform("sum")
    tests = sets.groupby(sets).transform("size") - untested * (not count_untested)
    p = table.p_value.dropna().sort_values(kind="stable")
    own, m = sets[p.index], tests[p.index]
    rank = own.groupby(own).cumcount() + 1
    if method == "bonferroni":
        found = p * m
    elif method == "holm":
        found = (p * (m - rank + 1)).groupby(own).cummax()
    else:
        harmonic = special.digamma(m + 1) + np.euler_gamma if method == "by" else 1
        found = (p * m * harmonic / rank)[::-1].groupby(own).cummin()
    table = table.assign(n_tests=tests, n_untested=untested)
    table.insert(table.columns.get_loc("p_value") + 1, "p_adjusted", found.clip(upper=1))
    return table
