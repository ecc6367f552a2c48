"""Contrasts and average marginal effects, with delta-method errors."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..engine.estimates import CoefStatus, combined
from ..engine.inference.leverage import EXACT
from ..errors import InputError, refuse_reserved, unknown
from ..results import tidy
from ..results.fitted import FittedModel
from ..results.messages import STATUS_NAMES, without_robust_error
from ..results.predict import check_kind
from ..results.terms import terms
from ..results.tidy import Columns
from ..runtime.batch import Batch
from . import contrasts
from .by_level import AtEachLevel
from .predictions import gradients
from .rows import Rows, by_pieces, long_table
from .what_if import Factor, WhatIf

# Of a central difference, relative to the variable's size.
_STEP = 1e-5


_ON_THE_SCALE = ("estimate", "conf_low", "conf_high", "prediction_low", "prediction_high")
AVERAGES = ("population", "sample")


class _Effect(NamedTuple):
    """A row for each fit."""

    estimate: np.ndarray
    gradient: np.ndarray
    # The coefficients whose columns the effect changes, and so must have been estimated.
    moved: np.ndarray
    # What the choice of rows adds to the variance, and the degrees of freedom of that.
    sampling: np.ndarray
    sampling_df: np.ndarray
    # The gradient of the log of a mean that the effect and its error are in proportion to, if there is one.
    scale: np.ndarray


@np.errstate(all="ignore")
def inference(
    fitted: FittedModel, labels: list[Columns], effects: list[_Effect], level: float, linear: bool
) -> Columns:
    if not effects:
        raise InputError("The model has no covariates.")
    estimates = fitted.estimates
    estimate, gradient, moved, sampling, sampling_df, scale = (
        np.stack(own, axis=1) for own in zip(*effects, strict=True)
    )
    undefined = (moved & np.isin(estimates.state, (CoefStatus.ALIASED, CoefStatus.NO_REFERENCE))[:, None]).any(axis=2)
    estimate = np.where(undefined, np.nan, estimate)
    df, widening, limits = contrasts.reference(fitted, gradient, np.isinf(estimate) & linear)
    if (
        not linear
        and fitted.data.model.options.cov == "model"
        and not fitted.data.model.options.scale
        and fitted.layout.family.link != "identity"
    ):
        # An effect on the mean bends with every estimate, the thresholds and the zero part too.
        widening = np.fmax(widening, np.sqrt(1 + estimates.k[:, None] / df))
    by_estimates = contrasts.variance(gradient, estimates.covariance)
    error, total = np.sqrt(by_estimates + sampling), by_estimates * widening**2 + sampling
    lacking = ~np.isfinite(estimate) | (moved & (estimates.state == CoefStatus.INFINITE)[:, None]).any(axis=2)
    lacking |= contrasts.rests_on_one(estimates, gradient, EXACT if linear else contrasts.MOST_LOST)
    lacking |= (moved.sum(axis=2) == 1) & (moved & without_robust_error(fitted)[:, None]).any(axis=2)
    error[lacking] = np.nan
    # Satterthwaite's degrees of freedom for the sum of two variances.
    share, both = sampling / total, sampling > 0
    df = np.where(both, 1 / ((1 - share) ** 2 / df + share**2 / sampling_df), df)
    df[df > 1e12] = np.inf
    widening = np.where(both, np.sqrt(total) / error, widening)
    # Where the error grows with the estimate, the interval reaches further on the side away from 0.
    growth = (
        np.einsum("fki,fki->fk", scale @ estimates.covariance, gradient) * np.sign(estimate) / np.sqrt(by_estimates)
    )
    found, status = [], np.array(STATUS_NAMES)[estimates.status]
    for k, label in enumerate(labels):
        table = tidy.wald(estimate[:, k], error[:, k], df[:, k], level, widening[:, k])
        further = special.exprel(np.fmax(growth[:, k], 0) * tidy.critical_value(level, df[:, k]) * widening[:, k])
        for name, far in (("conf_low", estimate[:, k] < 0), ("conf_high", estimate[:, k] > 0)):
            table[name] = np.where(
                far & (further > 1), estimate[:, k] + further * (table[name] - estimate[:, k]), table[name]
            )
        table = tidy.with_limits(table, np.arange(len(fitted)), limits[:, k], df[:, k], level)
        found.append(label | table | {"status": status})
    return long_table(found, len(fitted))


def _design_gap(fitted: FittedModel, rows: Rows, high: Batch, low: Batch, parts: Sequence[str]) -> np.ndarray:
    gap = np.zeros((len(rows.owners), fitted.layout.size), order="F")
    for part in parts:
        change = high.stacked(part) - low.stacked(part)
        gap[:, fitted.layout.spans[part].stop - change.shape[1] : fitted.layout.spans[part].stop] = change
    return gap


def _towards(batch: Batch, high: Batch, low: Batch, step: float) -> Batch:
    """The observed designs, moved a little in the direction of a change."""
    moved = {
        name: batch.stacked(name) + step * (high.stacked(name) - low.stacked(name))
        for name in batch.columns
        if high.columns[name] is not batch.columns[name]
    }
    return batch.with_stacked(**moved)


def _either_side(what_if: WhatIf, name: str, size: float) -> tuple[Batch, Batch, np.ndarray]:
    values = what_if.values(name)
    step = size * np.clip(np.abs(values), 1e-3 * (spread := np.nanstd(values)), spread)
    # Splines and logs may be undefined outside the observed range.
    least, most = what_if.observed_range(name)
    above, below = np.minimum(values + step, most), np.maximum(values - step, least)
    return what_if.batch({name: above}), what_if.batch({name: below}), above - below


def _smooth(what_if: WhatIf, name: str) -> bool:
    """Whether the designs have a derivative on every row, as a square root at 0 has not."""
    if not what_if.transformed(name):
        return True
    sides = [_either_side(what_if, name, size) for size in (_STEP, 4 * _STEP)]
    for part in (part for part, coding in what_if.codings.items() if name in coding.variables):
        near, far = (np.abs(high.columns[part].values - low.columns[part].values) for high, low, _ in sides)
        # An infinite slope shows on the rows that move most for their step.
        steep, gentle = (
            np.nansum(change / what_if.arranged(side[2], part)[:, None], axis=0)
            for change, side in zip((near, far), sides, strict=True)
        )
        if not np.allclose(steep, gentle, rtol=0.01, atol=0):
            return False
    return True


def _changes(what_if: WhatIf, name: str, discrete: bool) -> Iterator[tuple[str, Batch, Batch, Any]]:
    """For each effect of a variable: its name, the designs above and below, and the distance between them."""
    values, factor, observed = what_if.values(name), what_if.factor(name), what_if.fitted.data.batch
    if factor is not None:
        low = what_if.batch({name: factor.levels[0]})
        for level in factor.levels[1:]:
            term, high = f"{factor.expression}[T.{level}]", what_if.batch({name: level})
            ends = (high, low) if discrete else (_towards(observed, high, low, step) for step in (_STEP, -_STEP))
            yield term, *ends, 1.0 if discrete else 2 * _STEP  # type: ignore[misc]
    elif discrete and np.isin(values[~np.isnan(values)], (0, 1)).all():
        yield name, what_if.batch({name: 1.0}), what_if.batch({name: 0.0}), 1.0
    elif what_if.stepped(name) or not _smooth(what_if, name):
        yield name, observed, observed, np.nan
    else:
        yield name, *_either_side(what_if, name, _STEP)


def _average(
    rows: Rows,
    each: np.ndarray,
    gradient: np.ndarray,
    moved: np.ndarray,
    above: tuple[np.ndarray, np.ndarray],
    population: bool,
    proportional: bool,
) -> _Effect:
    """Of each row's effect. ``above`` is the rows' predictions after the change, and the mean of their gradients."""
    scale = above[1] / rows.mean(above[0])[:, None] if proportional else 0 * gradient
    variance, df = rows.variance_of_mean(each) if population else np.zeros((2, len(gradient)))
    return _Effect(rows.mean(each), gradient, moved, np.nan_to_num(variance), df, scale)


def _of_change(
    fitted: FittedModel, change: Sequence[Any], kind: str, average: Callable[..., _Effect], fits: np.ndarray
) -> _Effect:
    part, (high, low, distance) = fitted.take(fits), change
    above, below = Rows(part, high.take(fits)), Rows(part, low.take(fits))
    step = np.broadcast_to(distance[part.data.table_rows()] if np.ndim(distance) else distance, len(above.y))
    values, slopes = above.reported(kind), gradients(above, kind)
    gradient = above.mean((slopes - gradients(below, kind)) / step[:, None])
    moved = above.total(np.abs(_design_gap(part, above, above.batch, below.batch, fitted.layout.designs))) > 0
    return average(above, (values - below.reported(kind)) / step, gradient, moved, (values, above.mean(slopes)))


def _codings(what_if: WhatIf, name: str, factor: Factor) -> dict[str, Any]:
    """What ``AtEachLevel`` needs, or nothing if a level does more than add to the predictors."""
    settings, layout = [{name: level} for level in factor.levels], what_if.fitted.layout
    if layout.nominal or layout.absorbed or what_if.in_offset(name):
        return {}
    codings = {part: what_if.one_row(name, part, settings) for part in layout.designs}
    return codings if all(rows is not None for rows in codings.values()) else {}


def _of_levels(
    fitted: FittedModel, codings: dict[str, Any], kind: str, average: Callable[..., _Effect], fits: np.ndarray
) -> list[_Effect]:
    levels = AtEachLevel(fitted.take(fits), codings, kind)
    (below, their_gradient), moved = next(each := iter(levels)), levels.coding[1:] != levels.coding[0]
    return [
        average(levels.rows, above[0] - below, above[1] - their_gradient, np.tile(own, (len(fits), 1)), above)
        for above, own in zip(each, moved, strict=True)
    ]


def marginal_effects(fitted: FittedModel, discrete: bool, kind: str, over: str | None, level: float) -> Columns:
    check_kind(fitted, kind)
    if over not in (None, *AVERAGES):
        raise unknown("average", over, AVERAGES)
    over = over or ("population" if fitted.data.model.small_sample else "sample")
    proportional = fitted.data.model.small_sample and kind == "mean" and fitted.layout.family.link == "log"
    what_if, found = WhatIf(fitted), list[tuple[str, _Effect]]()
    average = partial(_average, population=over == "population", proportional=proportional)
    for name in what_if.variables:
        if discrete and (factor := what_if.factor(name)) and (codings := _codings(what_if, name, factor)):
            effects = by_pieces(fitted, partial(_of_levels, fitted, codings, kind, average))
            found += zip((f"{factor.expression}[T.{own}]" for own in factor.levels[1:]), effects, strict=True)
        else:
            for term, *change in _changes(what_if, name, discrete):
                found.append((term, by_pieces(fitted, partial(_of_change, fitted, change, kind, average))))
    labels, effects = [{"term": term} for term, _ in found], [effect for _, effect in found]
    return inference(fitted, labels, effects, level, linear=False) | {"over": over}


def combination(fitted: FittedModel, weights: np.ndarray) -> _Effect:
    estimates, known = fitted.estimates, np.nan_to_num(weights)
    estimate = combined(estimates.params, known) + 0 * (estimates.loglik + weights.sum(axis=1))
    return _Effect(estimate, weights, known != 0, np.zeros(len(fitted)), np.zeros(len(fitted)), 0 * known)


def of_coefficients(fitted: FittedModel, weights: Mapping[str, float], part: str, level: float) -> Columns:
    (parts, names, codes), vector = terms(fitted), np.zeros((len(fitted), fitted.layout.size))
    # Slopes that differ by threshold belong with the others.
    own = np.isin(parts, (part, "nominal") if part == "count" else part) & (
        np.arange(len(parts)) >= fitted.layout.per_threshold * fitted.layout.ordinal
    )
    if not weights or not all(isinstance(weight, Real) and np.isfinite(float(weight)) for weight in weights.values()):
        raise InputError(f"A contrast needs one or more coefficients, each with a finite weight, not {dict(weights)}.")
    for name, weight in weights.items():
        if not (found := (np.array(names)[codes] == name) & own).any():
            raise unknown(f"{part} term", name, dict.fromkeys(names[code] for code in codes[0, own]))
        vector += np.where(found.any(axis=1, keepdims=True), weight * found, np.nan)
    label = " + ".join(name if weight == 1 else f"{weight:g} {name}" for name, weight in weights.items())
    return inference(fitted, [{"part": part, "term": label}], [combination(fitted, vector)], level, linear=True)


def _steps(what_if: WhatIf, name: str, at: Any) -> list[tuple[str, Any, Any]]:
    """Each effect's name, and the values above and below. ``at`` is the variable's own setting, if it has one."""
    values, factor = what_if.values(name), what_if.factor(name)
    switched = factor is not None or np.isin(values[~np.isnan(values)], (0, 1)).all()
    if switched and at is not None:
        raise InputError(f"Each level of {name!r} is set against its reference, so leave it out of by= and at=.")
    if factor is not None:
        return [(f"{factor.expression}[T.{level}]", level, factor.levels[0]) for level in factor.levels[1:]]
    if switched:
        return [(name, 1.0, 0.0)]
    if what_if.stepped(name):
        raise InputError(f"{name!r} acts in steps, so one unit more has no single effect. Give a dict of coefficients.")
    if not isinstance(at, Real | None):
        raise InputError(f"{name!r} is a number, so it cannot be {at!r}.")
    if at is None:
        at = what_if.own_means(name) if what_if.transformed(name) else np.nanmean(values)
    return [(name, at + 0.5, at - 0.5)]


def _mean_gaps(what_if: WhatIf, name: str, part: str, pairs: list[list[dict[str, Any]]]) -> Iterator[np.ndarray]:
    """For each pair of settings, how much they differ in each fit's mean row of the design: (fits, coefficients)."""
    fitted, end = what_if.fitted, what_if.fitted.layout.spans[part].stop
    if pairs and (rows := what_if.one_row(name, part, [own for pair in pairs for own in pair])) is not None:
        for gap in np.pad(rows[::2] - rows[1::2], ((0, 0), (end - rows.shape[1], fitted.layout.size - end))):
            yield np.broadcast_to(gap, (len(fitted), len(gap)))
        return

    def mean_gap(high: Batch, low: Batch, fits: np.ndarray) -> np.ndarray:
        rows = Rows(fitted.take(fits))
        return rows.mean(_design_gap(fitted, rows, high.take(fits), low.take(fits), [part]))

    for pair in pairs:
        yield by_pieces(fitted, partial(mean_gap, *map(what_if.batch, pair)))


def of_variable(fitted: FittedModel, name: str, at: Mapping[str, Any], part: str, level: float) -> Columns:
    """Each level against the reference, or one unit more, at each setting of other variables."""
    what_if, settings = WhatIf(fitted), {}
    for other, values in at.items():
        if values is None:
            own, factor = what_if.values(other), what_if.factor(other)
            values = factor.levels if factor else np.unique(own[~np.isnan(own)])
            if factor is None and len(values) > 20:
                raise InputError(f"{other!r} has {len(values):,} values. Choose some with at={{{other!r}: [...]}}.")
        settings[other] = list(np.atleast_1d(np.array(values, object)))
        if not settings[other]:
            raise InputError(f"at= has no values of {other!r}.")
    labels, pairs = [], []
    for setting in (dict(zip(settings, chosen, strict=True)) for chosen in itertools.product(*settings.values())):
        for term, above, below in _steps(what_if, name, setting.get(name)):
            labels.append({**setting, "part": part, "term": term})
            pairs.append([setting | {name: above}, setting | {name: below}])
    gaps = list(_mean_gaps(what_if, name, part, pairs))
    if any(np.nan_to_num(own[:, 1 : fitted.layout.per_threshold]).any() for own in gaps):
        raise InputError(f"The effect of {name!r} differs by threshold. Give a dict of its coefficients.")
    return inference(fitted, labels, [combination(fitted, own) for own in gaps], level, linear=True)


def contrast(
    fitted: FittedModel, of: Any, at: Mapping[str, Any], part: str, level: float, exponentiate: bool
) -> Columns:
    part = "count" if part == "nominal" and fitted.layout.nominal else part
    if part not in fitted.layout.designs:
        raise InputError(f"This {fitted.data.model.family} model has no covariates in a {part} part.")
    refuse_reserved(at, (*tidy.RESULT_COLUMNS, "fit"), "variable")
    if isinstance(of, Mapping) and at:
        raise InputError("by= and at= go with a variable's name, not with a dict of coefficients.")
    table = (
        of_coefficients(fitted, of, part, level)
        if isinstance(of, Mapping)
        else of_variable(fitted, of, at, part, level)
    )
    return as_ratios(fitted, table, part) if exponentiate else table


def as_ratios(fitted: FittedModel, table: Columns, part: str) -> Columns:
    if not (kind := tidy.part_measure(fitted, part)):
        raise InputError(f"The exponential of this model's {part} coefficients is not a ratio.")
    with np.errstate(over="ignore"):
        ratios = {name: np.exp(table[name]) for name in _ON_THE_SCALE if name in table}
    return table | ratios | {"measure": f"{kind} ratio"}
