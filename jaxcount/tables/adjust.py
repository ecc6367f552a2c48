"""P-values adjusted for the number of tests."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from ..errors import unknown

METHODS = {"holm": "Holm", "bonferroni": "Bonferroni", "bh": "Benjamini-Hochberg", "by": "Benjamini-Yekutieli"}


def adjusted(table: pd.DataFrame, method: str, within: Sequence[str], count_untested: bool) -> pd.DataFrame:
    """The table with p_adjusted, and for each row's set of tests, how many count and how many gave no p-value."""
    if (method := str(method).lower()) not in METHODS:
        raise unknown("adjustment", method, METHODS)
    if odd := [name for name in within if name not in table]:
        raise unknown("column to adjust within", odd[0], table.columns[: table.columns.get_loc("term") + 1])
    sets = table.groupby(list(within), sort=False, dropna=False).ngroup() if within else pd.Series(0, table.index)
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
