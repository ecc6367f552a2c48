"""A study's own functions of a block's fits: its tests, and the methods whose estimates it judges."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..api.fits import Fits
from ..errors import InputError
from ..inputs.names import as_label
from ..results import tidy
from ..results.fitted import FittedModel

TEST_NUMBERS = ("statistic", "df", "p_value")
METHOD_NUMBERS = ("estimate", "std_error", "df", "p_value", "conf_low", "conf_high")
_EXAMPLES = {
    "p_value": "A test must return a table with the columns replicate and p_value, as in "
    "lambda fits: jc.lr_test(fits['poisson'], fits['negbin']).",
    "estimate": "A method must return a table with the columns replicate and estimate, as in "
    "lambda fits: fits['poisson'].marginal_effects().",
}


class ByModel(dict[str, Fits]):
    """Each model's fits to a block of replicates."""

    def __init__(self, keys: pd.DataFrame, fitted_models: dict[str, FittedModel]) -> None:
        super().__init__({name: Fits(keys, [(own, np.arange(len(own)))]) for name, own in fitted_models.items()})
        self._keys, self._fitted_models = keys, fitted_models

    def best(self, criterion: str = "aic", **options: Any) -> Fits:
        """As ``Fits.best``, among all the study's models."""
        first = np.arange(len(self._keys)) * len(self)
        keys = self._keys.merge(pd.DataFrame({"model": list(self)}), how="cross")
        placed = [(own, first + number) for number, own in enumerate(self._fitted_models.values())]
        return Fits(keys, placed).best(criterion, **options)


def called(function: Callable[..., Any], *offered: Callable[[], Any]) -> Any:
    """With as many of the arguments as it needs, and at least the first. The others are not made."""
    parameters = inspect.signature(function).parameters.values()
    needed = sum(own.default is own.empty and own.kind <= own.POSITIONAL_OR_KEYWORD for own in parameters)
    return function(*(make() for make in offered[: max(needed, 1)]))


def labels(keys: pd.DataFrame) -> tidy.Columns:
    """As text, which is empty where there is none."""
    found = {}
    for name, values in keys.items():
        codes, distinct = pd.factorize(values)
        found[name] = tidy.text([*map(as_label, distinct), ""], np.where(codes < 0, len(distinct), codes))
    return found


def columns_of(table: Any, needed: str, replicates: range, within: Sequence[str], version: int) -> tidy.Columns:
    """What a function returned, as the study keeps it. ``needed`` is "p_value" for a test, or "estimate"."""
    what, numbers = ("test", TEST_NUMBERS) if needed == "p_value" else ("method", METHOD_NUMBERS)
    table = pd.DataFrame(table) if isinstance(table, dict) else table
    if not isinstance(table, pd.DataFrame) or not {"replicate", needed} <= set(table):
        raise InputError(_EXAMPLES[needed])
    # Format 1 kept the p-value from before any adjustment.
    if "p_adjusted" in table and version > 1:
        table = table.assign(p_value=table.p_adjusted)
    if not table.replicate.between(replicates.start, replicates.stop - 1).all():
        raise InputError(f"The {what}'s table has replicates that are not among its fits.")
    columns = {"replicate": table.replicate.to_numpy(np.int64)} | labels(
        table.reindex(columns=[*within, "part", "term"])
    )
    if pd.DataFrame(columns).duplicated().any():
        raise InputError(
            f"A {what} may have only one row for each replicate, part and term. Keep the rows that you want, or give "
            "each its own term."
        )
    return columns | {name: own.to_numpy() for name, own in table.reindex(columns=numbers).astype(float).items()}


def inference(columns: tidy.Columns, level: float) -> tidy.Columns:
    """A method's own interval and p-value, or else Wald's from its standard error."""
    df = np.nan_to_num(columns["df"], nan=np.inf, posinf=np.inf)
    wald = tidy.wald(columns["estimate"], columns["std_error"], df, level)
    no_interval = np.isnan(columns["conf_low"]) & np.isnan(columns["conf_high"])
    found = {name: np.where(no_interval, wald[name], columns[name]) for name in ("conf_low", "conf_high")}
    return columns | found | {"p_value": np.where(np.isnan(columns["p_value"]), wald["p_value"], columns["p_value"])}
