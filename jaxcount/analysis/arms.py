"""The events and person-time behind each contrast of two arms."""

from typing import NamedTuple

import numpy as np

from ..results.fitted import FittedModel


class Arms(NamedTuple):
    # What the events are out of.
    denominator: str
    # By coefficient: "12/340" for each fit, in its own arm and in the arm that it is set against.
    counts: dict[str, tuple[list[str], list[str]]]


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value.is_integer() else f"{value:.3g}"


def arms(fitted: FittedModel) -> Arms:
    """For a factor's levels, and any column of 0 and 1. There are none without rows, or without counts."""
    source, batch, model = fitted.data.source, fitted.data.batch, fitted.data.model
    if source is None or source.table is None or not fitted.layout.family.counts or fitted.layout.ordinal:
        return Arms("", {})
    weights, owners, coding = batch.stacked_weights(), batch.owners, source.designs["count"].coding
    if model.options.sampling:
        weights = 1.0 * (weights > 0)
    name, amounts = "n", weights
    if "trials" in batch.columns:
        name, amounts = "trials", weights * batch.stacked("trials")
    elif model.exposure:
        exposure = source.frame.numbers(str(model.exposure), "exposure")[fitted.data.table_rows()]
        name, amounts = str(model.exposure), weights * np.nan_to_num(exposure)
    elif "offset" in batch.columns and fitted.layout.family.link == "log":
        name, amounts = "exposure", weights * np.exp(batch.stacked("offset"))
    events, design = weights * np.nan_to_num(batch.stacked("y")), batch.stacked("count")
    counts: dict[str, tuple[list[str], list[str]]] = {}

    def totals(rows: np.ndarray) -> list[str]:
        sums = (np.bincount(owners, own * rows, len(batch)) for own in (events, amounts))
        return [f"{_amount(count)}/{_amount(amount)}" for count, amount in zip(*sums, strict=True)]

    for term in (str(own) for own in coding.spec.formula if own.degree == 1):
        places = [j for j, own in enumerate(coding.terms) if own == term]
        columns = design[:, places]
        if places and np.isin(columns, (0, 1)).all() and set(np.unique(columns[weights > 0].sum(axis=1))) == {0, 1}:
            rest = totals(~columns.any(axis=1))
            counts |= {coding.names[j]: (totals(design[:, j] == 1), rest) for j in places}
    return Arms(name, counts)
