"""Counts and rates before any model."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..analysis import describe
from ..inputs.names import listed

Names = str | Sequence[str]


def describe_counts(data: Any, outcomes: Names, *, by: Names | None = None, weights: str | None = None) -> pd.DataFrame:
    """Each outcome's mean, variance, share of zeros and largest value, in each group.

    A variance above the mean is not yet overdispersion: covariates and exposure also raise it.
    """
    return describe.counts(data, listed(outcomes, "outcomes"), listed(by, "by"), weights)


def incidence_rates(
    data: Any,
    outcomes: Names,
    *,
    exposure: str,
    by: Names | None = None,
    weights: str | None = None,
    per: float = 1,
    level: float = 0.95,
) -> pd.DataFrame:
    """Events per ``per`` units of exposure in each group, with exact Poisson intervals."""
    return describe.rates(data, listed(outcomes, "outcomes"), exposure, listed(by, "by"), weights, per, level)
