"""Predictions from fitted models, on their own rows or on new ones."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from ..core.status import Status
from ..engine.crossing import crossing, row_thresholds
from ..errors import InputError, unknown
from ..families import rowwise
from ..families.averaged import Averaged, spread_name
from ..families.contract import At, Family
from ..families.ordinal import FAR, Ordinal
from ..inputs import checks
from ..inputs.design import rebuild
from ..inputs.from_arrays import (
    DESIGN_ARGUMENTS,
    named_factors,
    named_groups,
    numeric,
    random_design,
    refuse_misaligned,
)
from ..inputs.from_table import offset_columns, timeline_of, trials_of
from ..inputs.grouping import recoded
from ..inputs.materializer import refuse_unseen
from ..inputs.model_data import Source
from ..inputs.table import Table
from ..runtime.batch import Batch, Column, span_rows
from .effects_on_rows import EffectsOnRows
from .fitted import FittedModel
from .support import aliased, estimable, seen_levels

KINDS = ("mean", "variance", "prob_zero", "prob_positive", "count_mean", "zero_part", "linear")
# A separated fit's prediction below this is 0, and a predictor that drifts less than that stands still.
NEGLIGIBLE, _LEAST_DRIFT = 1e-9, 1e-2


def at_rows(fitted: FittedModel, batch: Batch | None = None) -> dict[str, np.ndarray]:
    """What the family needs on each stacked row: of the model's own, or another batch's. Random effects are at 0."""
    batch, estimates = fitted.data.batch if batch is None else batch, fitted.estimates
    theta = np.where((estimates.status < Status.NOT_CONVERGED)[:, None], estimates.theta, np.nan)
    at = batch.predictors(theta)
    if fitted.data.model.family in ("quasipoisson", "ols"):
        at["variance_scale"] = np.repeat(estimates.scale, batch.size)
    if fitted.layout.ordinal:
        at["levels"] = np.repeat(estimates.levels, batch.size, axis=0)
        cuts = np.where(np.isnan(at["levels"][:, 1:]), FAR, row_thresholds(batch, theta))
        at["cuts"] = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-FAR, FAR))
        if fitted.layout.nominal and fitted.layout.stages == 1:
            # Where the curves cross there is no distribution to predict from.
            at["count"][crossing(fitted.layout, cuts, at["count"])] = np.nan
            at["cuts"] = np.maximum.accumulate(at["cuts"], axis=1)
    return at


def within_bound(family: Family, at: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """With NaN on the rows that lie beyond the family's bound, where it has a mean but is no distribution."""
    if not family.bound:
        return at
    slack = np.min(rowwise.on_rows(type(family).slack, family, at), axis=0)
    return at | {"count": np.where(slack < -1e-5, np.nan, at["count"])}


def needs_distribution(family: Family, kind: str) -> bool:
    return kind not in ("linear", "count_mean", "zero_part") and not (kind == "mean" and family.marginal)


def value_of(static: tuple[Family, str], at: At) -> Array:
    """One kind of prediction from the linear predictors."""
    family, kind = static
    if isinstance(family, Averaged) and kind == "mean" and family.marginal:
        return jnp.exp(at["count"] + at[spread_name("count")] ** 2 / 2)
    if isinstance(family, Averaged) and kind not in ("variance", "linear"):
        return family.average(partial(value_of, (family.base, kind)), at)
    if kind in ("mean", "variance"):
        return family.moments(at)[kind == "variance"]
    if isinstance(family, Ordinal) and kind == "prob_positive":
        return (family.probabilities(at) * (at["levels"] > 0)).sum(axis=1)
    if kind in ("prob_zero", "prob_positive"):
        log_zero = family.log_prob(jnp.zeros_like(at["count"]), at)
        return jnp.exp(log_zero) if kind == "prob_zero" else -jnp.expm1(log_zero)
    if family.zero_link and kind == "zero_part":
        return jnp.exp(family.zero_link.log_probs(at["zero"])[0])
    return jnp.exp(at["count"]) if kind == "count_mean" else at["count"]


def check_kind(fitted: FittedModel, kind: str) -> None:
    family = fitted.layout.family
    if kind not in KINDS:
        raise unknown("kind of prediction", kind, KINDS)
    mixed = family.components > 1
    lacking = {"zero_part": not family.zero_link, "count_mean": family.link != "log" or mixed, "linear": mixed}
    lacking |= dict.fromkeys(("prob_zero", "prob_positive"), family.link == "identity")
    if lacking.get(kind):
        kinds = ", ".join(own for own in KINDS if not lacking.get(own))
        raise InputError(
            f"The family {fitted.data.model.family!r} has no prediction of kind {kind!r}. It has: {kinds}."
        )


def quantity(fitted: FittedModel, at: dict[str, np.ndarray], kind: str) -> np.ndarray:
    check_kind(fitted, kind)
    values = rowwise.on_rows(value_of, (fitted.family, kind), at)
    if kind == "variance" and fitted.data.model.family in ("quasipoisson", "ols"):
        values = at["variance_scale"] * (values if fitted.data.model.family == "quasipoisson" else 1)
    return np.where(np.isnan(at["count"]), np.nan, values)


def drift(fitted: FittedModel, batch: Batch, kind: str, columns: Any = True) -> dict[str, np.ndarray]:
    """How a separated fit moves each log mean on its way to infinity, if that can make this kind infinite."""
    family, recession_direction = fitted.layout.family, fitted.estimates.recession_direction
    if not (
        recession_direction.any()
        # Absorbed intercepts may run the other way.
        and not fitted.layout.absorbed
        and family.link == "log"
        and family.on_scale
        and kind in ("mean", "variance", "count_mean")
    ):
        return {}
    moves = batch.predictors(recession_direction * columns, offsets=False)
    return {part: moves[part] for part in family.mean_parts}


def in_the_limit(values: np.ndarray, drifts: dict[str, np.ndarray]) -> np.ndarray:
    """Infinite on the rows whose log mean drifts upwards, and not wherever Newton's method stopped."""
    if not drifts:
        return values
    rising = np.any([own > _LEAST_DRIFT for own in drifts.values()], axis=0)
    # A probability of zero that runs to 1 can outpace it.
    return np.where(rising & (values > NEGLIGIBLE), np.inf, values)


class Matched(NamedTuple):
    """New rows of which each fit predicts only its own group's: ``order[start:][:size]``."""

    table: Any
    order: np.ndarray
    start: np.ndarray
    size: np.ndarray


def _table_columns(
    fitted: FittedModel, source: Source, frame: Table, seen: dict[str, list[Any]], groups: np.ndarray | None
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    columns = trials_of(fitted.data.model, frame)
    complete = ~np.isnan(columns.get("trials", np.zeros(frame.rows)))
    for part, stored in source.designs.items():
        design = rebuild(stored.coding, frame, groups)
        for name in design.levels.keys() & seen.keys():
            refuse_unseen(name, design.levels[name], seen[name])
        columns[part], complete = (
            design.matrix[:, fitted.layout.family.implied_ones(part) :],
            complete & design.complete,
        )
        columns |= offset_columns(fitted.data.model, frame, part, design)
    for name in (name for own in fitted.data.model.absorbed.values() for name in own):
        frame.raw(name)
    return columns | {factor: recoded(frame, known) for factor, known in fitted.data.levels.items()}, complete


def _array_columns(fitted: FittedModel, new: Any) -> tuple[dict[str, np.ndarray], np.ndarray]:
    given = dict(new) if isinstance(new, dict) else {"X": new}
    groups = named_groups(given.pop("groups", None)) if fitted.layout.random else {}
    if fitted.layout.absorbed and not (groups := named_factors(given.pop("absorb", None))):
        raise InputError("This fit came from arrays, so new rows are a dict with 'X' and the labels as 'absorb'.")
    arguments = {
        p.name: DESIGN_ARGUMENTS[p.like or p.name]
        for p in fitted.layout.family.predictors
        if p.name in fitted.layout.designs
    }
    needed = list(dict.fromkeys(arguments.values()))
    needed += [option for option in ("offset", "exposure", "trials") if getattr(fitted.data.model, option)]
    if fitted.data.amendment:
        # The user gave no design for a part that took the count part's.
        names = fitted.data.names
        given = {name: given.get("X") for part, name in arguments.items() if names[part] == names["count"]} | given
    if sorted(given) != sorted(needed):
        raise InputError(
            f"This fit came from arrays, so new rows are a dict of the arrays {needed}, not {list(given)}."
        )
    refuse_misaligned(given)
    for part, argument in arguments.items():
        if isinstance(own := given[argument], pd.DataFrame) and {*map(str, own)} == {*fitted.data.names[part]}:
            given[argument] = own.rename(columns=str)[list(fitted.data.names[part])]
    arrays = {name: numeric(values, name) for name, values in given.items()}
    columns, rows = {}, len(arrays["X"])
    for part, argument in arguments.items():
        columns[part], shape = arrays[argument], (rows, len(fitted.data.names[part]))
        if columns[part].shape != shape:
            raise InputError(f"The new {argument} must have shape {shape}, not {columns[part].shape}.")
    columns["offset"] = np.zeros(rows) + arrays.get("offset", 0.0) + np.log(arrays.get("exposure", 1.0))
    if "trials" in arrays:
        columns["trials"] = np.zeros(rows) + arrays["trials"]
        checks.trials(columns["trials"], "trials")
    if fitted.data.levels:
        frame = Table(groups or {"X": np.zeros(rows)})
        if frame.rows != rows:
            raise InputError(f"The new groups must have {rows} labels, one for each row of X, not {frame.rows}.")
        columns |= {factor: recoded(frame, known) for factor, known in fitted.data.levels.items()}
        for name, bar in fitted.data.model.bars.items():
            columns[name] = random_design(bar, columns["count"], fitted.data.names["count"])[0]
    return columns, np.ones(rows, bool)


def determined(fitted: FittedModel, batch: Batch) -> Batch:
    """The batch with a NaN offset on the rows that aliasing leaves each fit unable to predict."""
    offset = batch.stacked("offset").copy() if "offset" in batch.columns else np.zeros(batch.size.sum())
    ends = np.cumsum(batch.size)
    for part in fitted.layout.designs:
        for fit in np.flatnonzero(aliased(fitted, part)):
            known = estimable(fitted.take([fit]), part, batch.take([fit]).stacked(part))
            offset[ends[fit] - batch.size[fit] : ends[fit]][~known] = np.nan
    return batch.with_stacked(offset=offset)


def _with_lags(fitted: FittedModel, frame: Table, new: Any) -> Table:
    """New rows bring their own past. Those that are not ``Matched`` are all of one group."""
    if not fitted.data.model.lagged:
        return frame
    groups = np.full(frame.rows, -1 if isinstance(new, Matched) else 0)
    if isinstance(new, Matched):
        groups[new.order[span_rows(new.start, new.size)]] = new.start.repeat(new.size)
    return frame.along(timeline_of(fitted.data.model, frame, groups, fitted.data.step))


def new_rows(fitted: FittedModel, new: Any) -> Batch:
    """The same new rows for each fit, unless ``Matched``. A row that cannot be predicted has a NaN offset."""
    source, matched, groups = fitted.data.source, isinstance(new, Matched), fitted.data.groups
    if source is None:
        columns, known = _array_columns(fitted, new)
        order, start, size = None, np.zeros(len(fitted), int), np.full(len(fitted), len(known))
    else:
        # Among many fits, one that lacks a level gives NaN for it instead.
        seen = seen_levels(fitted) if len(fitted) == 1 and not matched else {}
        frame = Table(
            new.table if matched else new,
            "New rows need every covariate, exposure, offset, trials and absorbed column, and for lags the time.",
        )
        order, start, size = (
            new[1:] if matched else (None, np.zeros(len(fitted), int), np.full(len(fitted), frame.rows))
        )
        frame = _with_lags(fitted, frame, new)
        if groups is not None:
            # With their own knots, the groups cannot share the rows.
            _, first, own = np.unique(groups, return_index=True, return_inverse=True)
            rows, lengths = span_rows(start[first], size[first]), size[first]
            frame, groups = frame.take(rows if order is None else order[rows]), np.repeat(groups[first], lengths)
            order, start = None, (np.cumsum(lengths) - lengths)[own]
        columns, known = _table_columns(fitted, source, frame, seen, groups)
    columns["offset"] = np.where(known, columns.get("offset", 0.0), np.nan)
    placed = {name: Column(values if order is None else values[order], start) for name, values in columns.items()}
    return determined(fitted, replace(fitted.data.batch, size=size, columns=placed))


def predict(fitted: FittedModel, new: Any, kind: str, random: str) -> np.ndarray:
    batch, family = fitted.data.batch if new is None else new_rows(fitted, new), fitted.layout.family
    at = EffectsOnRows(fitted, batch, random).applied(at_rows(fitted, batch))
    if new is not None and needs_distribution(family, kind):
        at = within_bound(family, at)
    values = in_the_limit(quantity(fitted, at, kind), drift(fitted, batch, kind))
    return values[~np.isnan(batch.stacked("y"))] if new is None else values
