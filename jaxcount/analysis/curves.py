"""A variable's effect against a reference value, through its splines and lags. Only its defaults need rows."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import SimpleFormula

from ..errors import InputError, refuse_reserved, unknown
from ..inputs import checks
from ..inputs.design import Coding, rebuild
from ..inputs.formula import is_offset, variables
from ..inputs.lags import lag_of, unlagged
from ..inputs.table import Table
from ..results import tidy
from ..results.fitted import FittedModel
from ..results.tidy import Columns
from . import effects

_POINTS = 50


class Asked(NamedTuple):
    x: str
    reference: float
    values: np.ndarray
    # Of the other variables in its interactions.
    settings: Mapping[str, Any]
    lag: Any
    part: str


def _coding(fitted: FittedModel, x: str, part: str) -> Coding:
    if fitted.data.source is None:
        raise InputError("A curve needs the formula's variables, and a fit from arrays has only columns.")
    if part not in fitted.data.source.designs:
        raise InputError(f"This {fitted.data.model.family} model has no covariates in a {part} part.")
    coding = fitted.data.source.designs[part].coding
    if x not in (known := unlagged(coding.variables)):
        raise unknown("variable", x, known)
    if any(lag_of(name)[0] == x and name not in coding.kinds for name in coding.variables):
        raise InputError(f"{x!r} is a factor, so it has no curve. Use contrast({x!r}).")
    return coding


def _around(coding: Coding, x: str) -> Coding:
    """The terms that have x, and those that decide how they are coded."""
    terms = {term: variables([term], coding.variables) for term in coding.spec.formula if not is_offset(term)}
    needed = dict.fromkeys(name for own in terms.values() if x in unlagged(own) for name in own)
    kept = SimpleFormula([term for term, own in terms.items() if {*own} <= needed.keys()], _ordering="none")
    names = tuple(name for name, term in zip(coding.names, coding.terms, strict=True) if term in {*map(str, kept)})
    return replace(coding, spec=coding.spec.update(formula=kept, structure=None), variables=tuple(needed), names=names)


def observed(fitted: FittedModel, x: str) -> np.ndarray:
    """Each fit's lowest, median and highest value: (3, fits). A saved model knows only its spline's ends."""
    source, found = fitted.data.source, np.full((3, len(fitted)), np.nan)
    assert source is not None
    if source.table is not None:
        values = pd.Series(source.table.numbers(x, "variable")[fitted.data.table_rows()])
        return values.groupby(fitted.data.batch.owners).agg(["min", "median", "max"]).to_numpy().T
    for design in source.designs.values():
        for call, state in design.coding.spec.transform_state.items():
            if call.partition("(")[2].startswith((f"{x},", f"`{x}`,")):
                each = [state["groups"].get(own, {}) for own in fitted.data.groups] if "groups" in state else [state]  # type: ignore[union-attr]
                found[::2] = [[own.get(end, np.nan) for own in each] for end in ("lower_bound", "upper_bound")]
    return found


def grid(fitted_models: list[FittedModel], x: str, points: int = _POINTS) -> np.ndarray:
    """From the lowest value of any fit to the highest. It is empty if they are not known."""
    low, _, high = np.hstack([observed(fitted, x) for fitted in fitted_models])
    return np.zeros(0) if np.isnan(low).all() else np.linspace(np.nanmin(low), np.nanmax(high), points)


def asked(fitted_models: list[FittedModel], x: str, reference: Any, at: Any, lag: Any, part: str) -> Asked:
    for fitted in fitted_models:
        _coding(fitted, x, part)
    settings = dict(at) if isinstance(at, Mapping) else {x: at}
    refuse_reserved((x, *settings), (*tidy.RESULT_COLUMNS, "fit", "lag", "reference"), "variable")
    if reference is None:
        medians = pd.Series(np.concatenate([observed(fitted, x)[1] for fitted in fitted_models]))
        if np.isnan(reference := medians.median()):
            raise InputError(f"A saved model does not know the median of {x!r}. Give reference=.")
    if (values := settings.pop(x, None)) is None:
        if not len(values := grid(fitted_models, x)):
            raise InputError(f"A saved model does not know the range of {x!r}. Give some values as at=.")
        values = np.union1d(values, reference) if isinstance(reference, Real) else values
    values = np.ravel(np.array(values, object))
    if not len(values) or not all(isinstance(own, Real) and np.isfinite(float(own)) for own in (reference, *values)):
        raise InputError(f"The reference is one finite number, and at= one or more, on the scale of {x!r}.")
    return Asked(x, float(reference), values.astype(float), settings, lag, part)


def _spans(lags: list[int], lag: Any) -> list[tuple[Columns, range]]:
    """Each label, and the lags at which the variable leaves its reference."""
    whole = range(min(lags), max(lags) + 1)
    if lag is None or (isinstance(lag, str) and lag == "each"):
        return [({}, whole)] if lag is None else [({"lag": own}, range(own, own + 1)) for own in sorted({*lags})]
    ends = list(lag) if isinstance(lag, list | tuple) else [lag, lag]
    if len(ends) != 2 or not all(isinstance(own, Integral) and own in whole for own in ends) or ends[0] > ends[1]:
        raise InputError(f"lag is 'each', one lag, or a first and a last, from {whole[0]} to {whole[-1]}: not {lag!r}.")
    return [({"lag": lag if ends[0] == ends[1] else f"{ends[0]} to {ends[1]}"}, range(ends[0], ends[1] + 1))]


def _settings(coding: Coding, question: Asked) -> list[dict[str, Any]]:
    others = [name for name in unlagged(coding.variables) if name != question.x]
    if odd := [name for name in question.settings if name not in others]:
        raise InputError(f"The effect of {question.x!r} does not depend on {odd[0]!r}, so leave that out of at=.")
    levels = coding.levels
    chosen = {name: question.settings.get(name, levels.get(name, levels.get(f"C({name})"))) for name in others}
    if lacking := [name for name, values in chosen.items() if values is None]:
        raise InputError(f"The effect of {question.x!r} depends on {lacking[0]!r}. Give at={{{lacking[0]!r}: [...]}}.")
    each = (np.atleast_1d(np.array(values, object)) for values in chosen.values())
    return [dict(zip(chosen, own, strict=True)) for own in itertools.product(*each)]


def weights(fitted: FittedModel, question: Asked) -> tuple[list[Columns], np.ndarray]:
    """Each point's labels, and the weights on the coefficients that give it: (fits, points, coefficients)."""
    x, whole = question.x, _coding(fitted, question.x, question.part)
    coding, layout = _around(whole, x), fitted.layout
    lags = {name: lag_of(name)[1] or 0 for name in coding.variables if lag_of(name)[0] == x}
    if not lags:
        raise InputError(f"{x!r} is only in an offset, so it has no curve.")
    points = list(
        itertools.product(_settings(coding, question), question.values, _spans([*lags.values()], question.lag))
    )
    checks.design_size(len(points) * len(fitted), layout.size, "The curve")
    table = {
        name: [setting[lag_of(name)[0]] for setting, *_ in points] * 2 for name in coding.variables if name not in lags
    }
    for name, lag in lags.items():
        table[name] = [value if lag in span else question.reference for _, value, (_, span) in points]
        table[name] += [question.reference] * len(points)
    frame, groups, own = Table(table), None, np.zeros(len(fitted), int)
    if fitted.data.groups is not None and whole.by_group:
        distinct, own = np.unique(fitted.data.groups, return_inverse=True)
        frame, groups = frame.take(np.tile(np.arange(frame.rows), len(distinct))), distinct.repeat(frame.rows)
    design = rebuild(coding, frame, groups)
    rows = np.where(design.complete[:, None], design.matrix, np.nan).reshape(-1, 2, len(points), len(coding.names))
    found, end = np.zeros((len(fitted), len(points), layout.size)), layout.spans[question.part].stop
    found[..., [end - len(whole.names) + whole.names.index(name) for name in coding.names]] = (rows[:, 0] - rows[:, 1])[
        own
    ]
    if np.nan_to_num(found[..., 1 : layout.per_threshold]).any():
        raise InputError(f"The effect of {x!r} differs by threshold, so it has no single curve.")
    return [
        setting | {x: value} | label | {"reference": question.reference} for setting, value, (label, _) in points
    ], found


def curve(fitted: FittedModel, question: Asked, level: float, exponentiate: bool, own_range: bool) -> Columns:
    """With ``own_range``, a fit has no row for a value beyond those that it saw."""
    labels, found = weights(fitted, question)
    combinations = [effects.combination(fitted, own) for own in found.swapaxes(0, 1)]
    table = effects.inference(fitted, labels, combinations, level, linear=True)
    for end in ("conf_low", "conf_high"):
        table[end] = np.where(table["std_error"] == 0, table["estimate"], table[end])
    if own_range:
        (low, _, high), values = observed(fitted, question.x)[:, table["fit"]], np.asarray(table[question.x])
        rows = np.flatnonzero(~((values < low) | (values > high)))
        table = {name: own.take(rows) for name, own in table.items()}
    return effects.as_ratios(fitted, table, question.part) if exponentiate else table
