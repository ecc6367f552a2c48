"""Hypothesis tests. Of one fit, each gives an object that prints as a sentence; of many, a table with their keys."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..analysis import likelihood_tests, score_tests
from ..errors import InputError
from ..results.keyed import keyed_table
from ..results.summary import p_clause
from ..results.tidy import Columns
from .fit import Fit
from .results import Results


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    name: str
    statistic: float
    df: float
    p_value: float
    conclusion: str
    # Whatever else the test found, such as the estimated alpha or a table of terms.
    details: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        if np.isnan(self.p_value):
            return f"{self.name}: {self.conclusion}."
        df = "" if np.isnan(self.df) else f" on {self.df:g} df"
        return f"{self.name}: statistic {self.statistic:.4g}{df}, {p_clause(self.p_value)}; {self.conclusion}."


def _sentence(
    name: str, row: pd.Series, fit: Fit, rejected: str, kept: str, failure: str = "", **details: Any
) -> HypothesisTest:
    """``failure`` is why there is no p-value, if the test knows."""
    details = row.drop([*fit.keys, "statistic", "df", "p_value"], errors="ignore").to_dict() | details
    conclusion = rejected if row.p_value < 0.05 else kept
    if np.isnan(row.p_value):
        spare = "the two sides have the same parameters"
        conclusion = f"no result, because {failure or (spare if row.df == 0 else 'a fit has no usable estimates')}"
    return HypothesisTest(name, float(row.statistic), float(row.df), float(row.p_value), conclusion, details)


def _checked(results: Any) -> Results:
    if not isinstance(results, Results):
        raise InputError(f"A test takes a Fit or a Fits, not a {type(results).__name__}. Fit the model first.")
    results._refuse_changed()
    return results


def _paired(a: Results, b: Results, columns: Callable[..., Columns], *arguments: Any) -> pd.DataFrame:
    keys, other = (_checked(results).keys.drop(columns="model", errors="ignore") for results in (a, b))
    if isinstance(a, Fit) and isinstance(b, Fit):
        keys = keys[[]]
    elif not keys.equals(other) or keys.duplicated().any() or (len(keys) > 1 and not keys.shape[1]):
        raise InputError("Each side needs one model for the same groups and outcomes: use fits.select(model=...).")
    parts = []
    for fitted, places in a._fitted_models:
        for partner, theirs in b._fitted_models:
            both, here, there = np.intersect1d(places, theirs, return_indices=True)
            if len(both):
                parts.append((columns(fitted.take(here), partner.take(there), *arguments), both))
    return keyed_table(keys, parts)


def _names(a: Fit, b: Fit) -> tuple[str, str]:
    return (a.family, b.family) if a.family != b.family else ("the first model", "the second model")


def lr_test(
    null: Any, alternative: Any, *, method: str | None = None, replicates: int = 499, seed: int | None = 0
) -> Any:
    """The likelihood ratio test of a model against a larger one that contains it.

    The reference is the chi-square; the half-and-half mixture if one constant is on its boundary under
    the null; or a parametric bootstrap where neither holds, or if ``method="bootstrap"``. Models that
    are not nested are refused.
    """
    table = _paired(null, alternative, likelihood_tests.likelihood_ratio, method, replicates, seed)
    if not (isinstance(null, Fit) and isinstance(alternative, Fit)):
        return table
    (small, large), row = _names(null, alternative), table.iloc[0]
    rejected, kept = f"{large} fits better than {small}", f"no evidence that {large} fits better than {small}"
    if row.method == "parametric bootstrap" and row.p_value < 1.5 / (replicates + 1):
        floor = f"this is the smallest p-value that {replicates} replicates can give"
        rejected, kept = f"{rejected} ({floor})", f"{floor}, so use more of them"
    return _sentence(f"Likelihood ratio test ({row.method})", row, null, rejected, kept)


def vuong_test(a: Any, b: Any, correction: str | None = None) -> Any:
    """Vuong's two-sided test of models that are not nested. A positive statistic favours the first.

    ``correction`` charges for extra parameters as "aic" or "bic" does.
    """
    table = _paired(a, b, likelihood_tests.vuong, correction)
    if not (isinstance(a, Fit) and isinstance(b, Fit)):
        return table
    row = table.iloc[0]
    better, worse = _names(a, b)[:: 1 if row.statistic > 0 else -1]
    name = "Vuong test" + (f" ({correction.upper()}-corrected)" if correction else "")
    rejected, kept = f"{better} fits better than {worse}", " and ".join(_names(a, b)) + " fit about equally well"
    usable = {a.status, b.status}.isdisjoint(("degenerate", "not_converged"))
    failure = "the two fits give every row the same probability" if usable else ""
    return _sentence(name, row, a, rejected, kept, failure)


def dispersion_test(fit: Any, method: str = "dean", form: str = "nb2") -> Any:
    """Whether a Poisson fit is overdispersed, one-sided, by "dean" or "cameron_trivedi".

    The alternative's variance is mu + alpha mu^2 for "nb2" and mu (1 + alpha) for "nb1".
    """
    table = _checked(fit)._table(score_tests.dispersion, method, form)
    if not isinstance(fit, Fit):
        return table
    name = "Dean's dispersion test" if method == "dean" else "Cameron and Trivedi's dispersion test"
    return _sentence(name, table.iloc[0], fit, "the counts are overdispersed", "no evidence of overdispersion")


def zero_inflation_test(fit: Any) -> Any:
    """Van den Broek's score test of a Poisson fit's zeros. Plain overdispersion also makes it reject."""
    table = _checked(fit)._table(score_tests.zero_inflation)
    if not isinstance(fit, Fit):
        return table
    row = table.iloc[0]
    zeros = f"({row.observed_zeros:,.0f} zeros seen, {row.expected_zeros:,.0f} expected)"
    kept = f"no evidence of excess zeros {zeros}"
    if row.observed_zeros > row.expected_zeros + 3 * np.sqrt(row.expected_zeros + 1):
        kept = f"but rows with large means leave this test no power here {zeros}, so use lr_test against zip"
    return _sentence("Van den Broek's test", row, fit, f"the zeros do not suit a Poisson model {zeros}", kept)


def proportional_odds_test(fit: Any) -> Any:
    """The likelihood ratio against slopes that differ by threshold. ``details["terms"]`` has each term's test."""
    table = _checked(fit)._table(likelihood_tests.proportional_odds)
    if not isinstance(fit, Fit):
        return table
    rejected, kept = "the slopes differ between thresholds", "no evidence that the slopes differ between thresholds"
    terms = table[1:].reset_index(drop=True)
    return _sentence("Proportional odds test", table.iloc[0].drop("term"), fit, rejected, kept, terms=terms)
