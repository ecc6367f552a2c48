"""Contrasts and average marginal effects, with delta-method errors."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ..engine.batch import Batch, Column
from ..engine.estimates import State
from ..errors import InputError, unknown
from ..tables import tidy
from ..tables.job import Run
from ..tables.messages import STATUS_NAMES
from ..tables.predict import check_kind
from ..tables.terms import terms
from ..tables.tidy import Columns
from .predictions import gradients
from .rows import Rows, in_pieces, long_table
from .what_if import WhatIf

# Of a central difference, relative to the variable's size.
_STEP = 1e-5


def _inference(run: Run, estimate: np.ndarray, gradient: np.ndarray, moved: np.ndarray, level: float) -> Columns:
    """``moved`` marks the coefficients whose columns the effect changes, and so must have been estimated."""
    estimates = run.estimates
    error = np.sqrt(np.maximum(np.einsum("fi,fij,fj->f", gradient, estimates.covariance, gradient), 0))
    undefined = (moved & np.isin(estimates.state, (State.ALIASED, State.NO_REFERENCE))).any(axis=1)
    error[undefined | ~np.isfinite(estimate) | (moved & (estimates.state == State.INFINITE)).any(axis=1)] = np.nan
    table = tidy.wald(np.where(undefined, np.nan, estimate), error, estimates.df, level)
    return table | {"status": np.array(STATUS_NAMES)[estimates.status]}


def _design_gap(run: Run, rows: Rows, high: Batch, low: Batch, parts: Sequence[str]) -> np.ndarray:
    gap = np.zeros((len(rows.owners), run.layout.size), order="F")
    for part in parts:
        change = high.stacked(part) - low.stacked(part)
        gap[:, run.layout.spans[part].stop - change.shape[1] : run.layout.spans[part].stop] = change
    return gap


def _towards(batch: Batch, high: Batch, low: Batch, step: float) -> Batch:
    """The observed designs, moved a little in the direction of a change."""
    moved = {
        name: Column(values + step * (high.columns[name].values - low.columns[name].values), start)
        for name, (values, start) in batch.columns.items()
        if high.columns[name] is not batch.columns[name]
    }
    return replace(batch, columns=batch.columns | moved)


def _either_side(what_if: WhatIf, name: str, size: float) -> tuple[Batch, Batch, np.ndarray]:
    values = what_if.values(name)
    step = size * np.clip(np.abs(values), 1e-3 * (spread := np.nanstd(values)), spread)
    # Splines and logs may be undefined outside the observed range.
    above, below = np.minimum(values + step, np.nanmax(values)), np.maximum(values - step, np.nanmin(values))
    return what_if.batch({name: above}), what_if.batch({name: below}), above - below


def _smooth(what_if: WhatIf, name: str) -> bool:
    """Whether the designs have a derivative on every row, as a square root at 0 has not."""
    if not what_if.transformed(name):
        return True
    sides = [_either_side(what_if, name, size) for size in (_STEP, 4 * _STEP)]
    for part in what_if.codings:
        near, far = (np.abs(high.columns[part].values - low.columns[part].values) for high, low, _ in sides)
        # An infinite slope shows on the rows that move most for their step.
        steep, gentle = (
            np.nansum(change / what_if.arranged(side[2])[:, None], axis=0)
            for change, side in zip((near, far), sides, strict=True)
        )
        if not np.allclose(steep, gentle, rtol=0.01, atol=0):
            return False
    return True


def _changes(what_if: WhatIf, name: str, discrete: bool) -> Iterator[tuple[str, Batch, Batch, Any]]:
    """For each effect of a variable: its name, the designs above and below, and the distance between them."""
    values, factor, observed = what_if.values(name), what_if.factor(name), what_if.run.job.batch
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


def marginal_effects(run: Run, discrete: bool, kind: str, level: float) -> Columns:
    check_kind(run, kind)
    what_if, found = WhatIf(run), []
    for name in what_if.variables:
        for term, high, low, distance in _changes(what_if, name, discrete):

            def columns(fits: np.ndarray, high: Batch = high, low: Batch = low, distance: Any = distance) -> Columns:
                part = run.take(fits)
                above, below = Rows(part, high.take(fits)), Rows(part, low.take(fits))
                step = np.broadcast_to(distance[part.job.table_rows()] if np.ndim(distance) else distance, len(above.y))
                estimate = above.mean((above.reported(kind) - below.reported(kind)) / step)
                gradient = above.mean((gradients(above, kind) - gradients(below, kind)) / step[:, None])
                moved = above.total(np.abs(_design_gap(part, above, above.batch, below.batch, run.layout.designs))) > 0
                return _inference(part, estimate, gradient, moved, level)

            found.append({"term": term, **in_pieces(run, columns)})
    return long_table(found, len(run))


def _combination(run: Run, weights: np.ndarray, level: float) -> Columns:
    moved, estimates = np.abs(np.nan_to_num(weights)) > 0, run.estimates
    with np.errstate(invalid="ignore"):
        estimate = np.where(moved, weights * estimates.params, 0).sum(axis=1) + 0 * (
            estimates.loglik + weights.sum(axis=1)
        )
    return _inference(run, estimate, weights, moved, level)


def of_coefficients(run: Run, weights: Mapping[str, float], part: str, level: float) -> Columns:
    (parts, names, codes), vector = terms(run), np.zeros((len(run), run.layout.size))
    # Slopes that differ by threshold belong with the others.
    own = np.isin(parts, (part, "nominal") if part == "count" else part) & (
        np.arange(len(parts)) >= run.layout.block * run.layout.ordinal
    )
    if not weights or not all(isinstance(weight, Real) and np.isfinite(float(weight)) for weight in weights.values()):
        raise InputError(f"A contrast needs one or more coefficients, each with a finite weight, not {dict(weights)}.")
    for name, weight in weights.items():
        if not (found := (np.array(names)[codes] == name) & own).any():
            raise unknown(f"{part} term", name, dict.fromkeys(names[code] for code in codes[0, own]))
        vector += np.where(found.any(axis=1, keepdims=True), weight * found, np.nan)
    label = " + ".join(name if weight == 1 else f"{weight:g} {name}" for name, weight in weights.items())
    return long_table([{"part": part, "term": label, **_combination(run, vector, level)}], len(run))


def of_variable(run: Run, name: str, at: Mapping[str, Any], part: str, level: float) -> Columns:
    """Each level against the reference, or one unit more, at each setting of other variables."""
    what_if, settings = WhatIf(run), {}
    for other, values in at.items():
        if values is None:
            own, factor = what_if.values(other), what_if.factor(other)
            values = factor.levels if factor else np.unique(own[~np.isnan(own)])
            if factor is None and len(values) > 20:
                raise InputError(f"{other!r} has {len(values):,} values. Choose some with at={{{other!r}: [...]}}.")
        settings[other] = list(np.atleast_1d(np.array(values, object)))
    values, factor = what_if.values(name), what_if.factor(name)
    if factor is not None:
        steps = [(f"{factor.expression}[T.{level_}]", level_, factor.levels[0]) for level_ in factor.levels[1:]]
    elif np.isin(values[~np.isnan(values)], (0, 1)).all():
        steps = [(name, 1.0, 0.0)]
    elif what_if.stepped(name):
        raise InputError(f"{name!r} acts in steps, so one unit more has no single effect. Give a dict of coefficients.")
    else:
        steps = [(name, np.nanmean(values) + 0.5, np.nanmean(values) - 0.5)]
    found = []
    for setting in (dict(zip(settings, chosen, strict=True)) for chosen in itertools.product(*settings.values())):
        for term, above, below in steps:
            high, low = (what_if.batch(setting | {name: value}) for value in (above, below))

            def columns(fits: np.ndarray, high: Batch = high, low: Batch = low) -> Columns:
                rows = Rows(run.take(fits))
                weights = rows.mean(_design_gap(run, rows, high.take(fits), low.take(fits), [part]))
                if (np.nan_to_num(weights[:, 1 : run.layout.block]) != 0).any():
                    raise InputError(f"The effect of {name!r} differs by threshold. Give a dict of its coefficients.")
                return _combination(rows.run, weights, level)

            found.append({**setting, "part": part, "term": term, **in_pieces(run, columns)})
    return long_table(found, len(run))


def contrast(run: Run, of: Any, at: Mapping[str, Any], part: str, level: float, exponentiate: bool) -> Columns:
    part = "count" if part == "nominal" and run.layout.nominal else part
    if part not in run.layout.designs:
        raise InputError(f"This {run.job.model.family} model has no covariates in a {part} part.")
    if clash := [name for name in at if name in tidy.RESULT_COLUMNS or name == "fit"]:
        raise InputError(f"The variable {clash[0]!r} has the name of a result column. Rename it in the data.")
    if isinstance(of, Mapping) and at:
        raise InputError("by= and at= go with a variable's name, not with a dict of coefficients.")
    table = of_coefficients(run, of, part, level) if isinstance(of, Mapping) else of_variable(run, of, at, part, level)
    if not exponentiate:
        return table
    if not (kind := tidy.part_measure(run, part)):
        raise InputError(f"The exponential of this model's {part} coefficients is not a ratio.")
    with np.errstate(over="ignore"):
        ratios = {name: np.exp(table[name]) for name in ("estimate", "conf_low", "conf_high")}
    return table | ratios | {"measure": f"{kind} ratio"}
