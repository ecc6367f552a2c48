"""Coefficients that someone states, as the estimates of a fit that never ran."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.optimize

from ..core.status import Status
from ..engine.estimates import CoefStatus, Estimates
from ..errors import InputError, unknown
from ..families.contract import Predictor
from ..inputs.model_data import ModelData
from ..results.fitted import FittedModel
from ..results.terms import terms

Cell = tuple[str, str]


def cells(fitted: FittedModel) -> dict[Cell, int]:
    """The place of each of the first fit's coefficients, by part and term."""
    parts, names, codes = terms(fitted)
    layout, hidden = fitted.layout, []
    if layout.ordinal:
        absent = np.isnan(fitted.estimates.levels[0, 1:]).repeat(layout.per_threshold)
        hidden = [*range(layout.per_threshold), *(layout.spans["threshold"].start + np.flatnonzero(absent))]
    return {(parts[j], names[code]): j for j, code in enumerate(codes[0]) if j not in hidden}


def _cell(key: Any, known: Mapping[Cell, int]) -> Cell:
    """A bare name is the count part's, or else that of the one part which has it."""
    if key in known:
        return key
    found = [cell for cell in known if cell[1] == key]
    if ("count", key) in known or len(found) == 1:
        return found[0]
    raise unknown("coefficient", key, [term if part == "count" else (part, term) for part, term in known])


def _linear(predictor: Predictor, value: float) -> float:
    """The predictor at which a constant such as alpha has this value."""
    natural = predictor.natural
    assert natural is not None
    if value == 0 and predictor.vanishes_at is not None:
        return predictor.vanishes_at
    try:
        return scipy.optimize.brentq(lambda linear: natural(np.array(linear)) - value, -70, 70, xtol=1e-15)
    except ValueError:
        raise InputError(f"{value} is not a possible value of {predictor.term}.") from None


def _ordinal_scale(keys: Any, nominal: tuple[str, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    """The levels that thresholds such as "0|1" and "1|2" name, and their labels if they are not numbers."""
    names = [key[1] if isinstance(key, tuple) else key for key in keys]
    pairs = [name.split("|") for name in names if "|" in name and not name.startswith(nominal)]
    labels = [pair[0] for pair in pairs[:1]] + [pair[-1] for pair in pairs]
    if not pairs or [f"{a}|{b}" for a, b in pairwise(labels)] != list(map("|".join, pairs)):
        raise InputError("An ordinal model needs its thresholds in order, such as {'0|1': -1.0, '1|2': 0.5}.")
    try:
        return np.array(labels, float), ()
    except ValueError:
        return np.arange(len(labels), dtype=float), tuple(labels)


def blank(model_data: ModelData, keys: Any) -> FittedModel:
    """One fit with every coefficient still to be stated."""
    levels, layout = np.zeros(0), model_data.batch.layout
    if layout.ordinal:
        levels, labels = _ordinal_scale(keys, tuple(f"{name}:" for name in model_data.names["count"][: layout.nominal]))
        model_data = replace(model_data, labels={model_data.outcomes[0]: labels} if labels else {})
    estimates = Estimates.blank(1, layout.size + len(levels[1:]) * layout.per_threshold, len(levels))
    estimates.levels[:], estimates.status[:] = levels, Status.CONVERGED
    if len(levels):
        estimates.theta[:, : layout.per_threshold] = 0
    return FittedModel(model_data, estimates)


def state(fitted: FittedModel, values: Mapping[Any, Any]) -> FittedModel:
    """The model with these coefficients in place of its own. None may be left without a value."""
    estimates, known = Estimates(*map(np.copy, fitted.estimates)), cells(fitted)
    constants = {
        p.name: p for p in fitted.layout.family.predictors if p.natural and p.name not in fitted.layout.designs
    }
    for key, value in values.items():
        j = known[cell := _cell(key, known)]
        if not isinstance(value, int | float | np.number) or not np.isfinite(value):
            raise InputError(f"The coefficient {key!r} must be a number, a grid name or a function, not {value!r}.")
        estimates.params[0, j], estimates.state[0, j] = value, CoefStatus.ESTIMATED
        estimates.theta[0, j] = _linear(constants[cell[0]], float(value)) if cell[0] in constants else value
    if lacking := [cell for cell, j in known.items() if np.isnan(estimates.theta[0, j])]:
        raise InputError(f"Give a value to every coefficient. These have none: {', '.join(map(repr, lacking))}.")
    for block in fitted.layout.random_blocks:
        own = estimates.theta[0, block.span]
        if (own[: block.term.effects] < 0).any() or np.linalg.eigvalsh(block.correlation(own))[0] < -1e-9:
            raise InputError(
                f"The random effects of {block.term.group} need SDs of 0 or more, and possible correlations."
            )
    rising = not fitted.layout.family.sequential
    if (
        rising
        and (np.diff([estimates.theta[0, j] for (part, _), j in known.items() if part == "threshold"]) <= 0).any()
    ):
        raise InputError("The thresholds must increase.")
    return FittedModel(fitted.data, estimates)
