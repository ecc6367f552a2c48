"""Fitted models as JSON, without their rows. docs/saved-models.md gives the format."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.parser.types import Factor, Term

from .. import __version__
from ..core.layout import Layout
from ..core.status import FailureReason, Status
from ..engine.estimates import LIMIT_LEVELS, CoefStatus, Estimates
from ..engine.mixed.level_effects import LevelEffects, joined
from ..errors import InputError
from ..families.names import families
from ..inputs import transforms
from ..inputs.design import Coding, Design, refuse_whole_column
from ..inputs.formula import codes_of, parse
from ..inputs.grouping import as_text
from ..inputs.model import Model
from ..inputs.model_data import ModelData, Source
from ..inputs.timeline import Step
from ..results.fitted import FittedModel
from ..results.support import Support, support
from ..runtime.batch import Batch
from .allowed import check_code
from .atomic import replacing
from .format_1 import upgraded
from .stored import opened

FORMAT, VERSION = "jaxcount model", 2
FittedModels = Sequence[tuple[FittedModel, np.ndarray]]
_KINDS = {"integer": np.int64, "boolean": bool, "real": float}
_NAMED: dict[str, Any] = {"status": Status, "failure": FailureReason, "state": CoefStatus}
# The fields that the format knows by other names.
_KEYS = {"failure": "void", "recession_direction": "drift", "jacobian": "slope"}
_ESTIMATES = (
    *("params", "theta", "covariance", "recession_direction", "jacobian", "levels", "loglik", "runner_up"),
    *("n_obs", "k", "scale", "df_residual", "clusters", "evaluations", "df", "widening"),
)
# Stored only where some fit has them.
_OPTIONAL = ("limits", "profile", "working", "spread", "lost", "absorbed", "correlation", "lags")


def _numbers(values: Any) -> Any:
    values = np.asarray(values, float)
    spelt = values.astype(object)
    spelt[np.isnan(values)], spelt[values == np.inf], spelt[values == -np.inf] = None, "inf", "-inf"
    return spelt.tolist()


def _pack(state: Any) -> Any:
    """A transform's state, whose dicts may have numbers for keys."""
    if isinstance(state, dict):
        return {"items": [[_pack(key), _pack(value)] for key, value in state.items()]}
    if isinstance(state, np.ndarray):
        return {"array": _numbers(state)}
    return list(map(_pack, state)) if isinstance(state, list | tuple) else getattr(state, "item", lambda: state)()


def _unpack(state: Any) -> Any:
    if isinstance(state, dict):
        return np.array(state["array"], float) if "array" in state else {k: _unpack(v) for k, v in state["items"]}
    return list(map(_unpack, state)) if isinstance(state, list) else state


def _coding_out(coding: Coding, groups: np.ndarray | None) -> dict[str, Any]:
    refuse_whole_column(coding, "cannot be saved")
    state = coding.spec.transform_state
    return {
        "terms": [
            [[f.expr, f.eval_method.value, *f.metadata.values()] for f in term.factors] for term in coding.spec.formula
        ],
        "variables": coding.variables,
        "numeric": {name: next(k for k in _KINDS if _KINDS[k] is kind) for name, kind in coding.kinds.items()},
        "levels": {name: _pack(list(levels)) for name, levels in coding.levels.items()},
        "transforms": _pack(state if groups is None else transforms.of_groups(state, set(groups.tolist()))),
        "column_terms": coding.terms,
        "switches": coding.switches,
    }


def _check_code(stored: dict[str, Any]) -> None:
    codings = (stored["codings"] or {}).values()
    columns = {*stored["outcomes"], *(name for coding in codings for name in coding["variables"])}
    for option in ("formula", "zero", "dispersion", "nominal"):
        parsed = parse(stored["model"].get(option) or "1", ())
        for code in codes_of(
            term
            for part in (
                parsed.outcome,
                parsed.trials,
                parsed.count,
                parsed.zero,
                *(bar.effects for bar in parsed.bars),
            )
            for term in part or ()
        ):
            check_code(code, columns)
    for coding in codings:
        for code in codes_of(_terms_in(coding)):
            check_code(code, coding["variables"])


def _terms_in(stored: dict[str, Any]) -> list[Term]:
    def factor(name: str, method: str, code: str = "") -> Factor:
        return Factor(name, eval_method=method, metadata={"code": code} if code else {})

    return [Term([factor(*own) for own in term]) for term in stored["terms"]]


def _design_in(stored: dict[str, Any], names: Sequence[str]) -> Design:
    spec = ModelSpec(
        SimpleFormula(_terms_in(stored), _ordering="none"),
        transform_state=_unpack(stored["transforms"]),
        encoder_state={name: (Factor.Kind.CATEGORICAL, {"categories": own}) for name, own in stored["levels"].items()},
    )
    kinds = {name: _KINDS[kind] for name, kind in stored["numeric"].items()}
    own = ("Intercept",) * (len(stored["column_terms"]) - len(names)) + tuple(names)
    coding = Coding(
        spec,
        tuple(stored["variables"]),
        kinds,
        own,
        tuple(stored["column_terms"]),
        np.zeros((0, 0), bool),
        tuple(stored["switches"]),
    )
    levels = {name: pd.Categorical([], own) for name, own in stored["levels"].items()}
    return Design(coding, np.zeros((0, len(own))), None, np.zeros(0, bool), levels)


def _random_out(fitted: FittedModel, supports: list[Support]) -> dict[str, Any]:
    def labels(column: pd.Series) -> list[Any]:
        return column.tolist() if column.dtype.kind in "iufb" else as_text(column).tolist()

    levels = fitted.data.levels
    return {
        "quadrature": fitted.estimates.nodes.tolist(),
        "levels": {factor: {name: labels(own) for name, own in table.items()} for factor, table in levels.items()},
        "effects": [
            {
                factor: {name: _numbers(getattr(own, name)) for name in own._fields[1:]}
                for factor, own in one.effects.items()
            }
            for one in supports
        ],
    }


def _effects_in(stored: dict[str, Any], layout: Layout, size: int) -> dict[str, LevelEffects]:
    """Of one fit. The shapes are those of a table with no levels, but for the first axis."""
    found = {}
    for factor, none in joined(layout, size, []).items():
        count, forms = len(stored[factor]["code"]), zip(none._fields[1:], none[1:], strict=True)
        arrays = (np.array(stored[factor][name], form.dtype).reshape(count, *form.shape[1:]) for name, form in forms)
        found[factor] = LevelEffects(np.zeros(count, int), *arrays)
    return found


def _fitted_out(fitted: FittedModel, places: np.ndarray) -> dict[str, Any]:
    model_data, estimates, supports = (
        fitted.data,
        fitted.estimates,
        [support(fitted.take([fit])) for fit in range(len(fitted))],
    )
    present = [name for name in _OPTIONAL if getattr(estimates, name).size]
    stored = {
        "places": places.tolist(),
        "model": model_data.model.record(),
        "outcomes": model_data.outcomes.tolist(),
        "n_dropped": model_data.dropped.tolist(),
        "columns": model_data.names,
        "ordinal_labels": model_data.labels,
        **({"nominal": model_data.batch.layout.nominal} if model_data.batch.layout.nominal else {}),
        **({} if model_data.groups is None else {"groups": model_data.groups.tolist()}),
        **({"amendment": model_data.amendment} if model_data.amendment else {}),
        **({"apart": model_data.apart} if model_data.apart else {}),
        "codings": model_data.source
        and {part: _coding_out(d.coding, model_data.groups) for part, d in model_data.source.designs.items()},
        "seen_levels": [own.levels for own in supports],
        "unestimable": [
            {part: list(map(_numbers, pair)) for part, pair in own.nonestimable.items()} for own in supports
        ],
        "estimates": {_KEYS.get(name, name): _numbers(getattr(estimates, name)) for name in (*_ESTIMATES, *present)},
    }
    if model_data.step is not None:
        stored["step"] = model_data.step
    if model_data.levels:
        stored["random"] = _random_out(fitted, supports)
    for name, kind in _NAMED.items():
        stored[_KEYS.get(name, name)] = np.array([member.name.lower() for member in kind])[
            getattr(estimates, name)
        ].tolist()
    _check_code(stored)
    return stored


def _fitted_in(stored: dict[str, Any]) -> tuple[FittedModel, np.ndarray]:
    _check_code(stored)
    mark = stored["model"].pop("fingerprint", "")
    if mark and (family := stored["model"]["family"]) not in families():
        raise InputError(
            f"This model's family, {family!r}, is not built in. Load it in Python, after jc.add_family has defined it."
        )
    model, names = Model(**stored["model"]), {part: tuple(own) for part, own in stored["columns"].items()}
    if model.distribution.fingerprint != mark:
        raise InputError(f"The family {model.family!r} is not the one that this model was fitted with. Add that one.")
    arrays = {name: np.array(stored["estimates"][_KEYS.get(name, name)], float) for name in _ESTIMATES}
    for name, kind in _NAMED.items():
        arrays[name] = np.vectorize({member.name.lower(): member.value for member in kind}.__getitem__)(
            stored[_KEYS.get(name, name)]
        )
    estimates = Estimates.blank(len(arrays["params"]), arrays["params"].shape[1], arrays["levels"].shape[1])
    fits, size = estimates.params.shape
    for name in (name for name in _OPTIONAL if name in stored["estimates"]):
        arrays[name] = np.array(stored["estimates"][name], float)
        shapes = {
            "limits": (size, 1 + len(LIMIT_LEVELS)),
            "profile": (size, 3),
            "absorbed": (3,),
            "correlation": (2,),
            "lags": (1,),
        }
        estimates = estimates._replace(**{name: np.zeros((fits, *shapes.get(name, (size, size))))})
    for name, values in arrays.items():
        if values.shape != getattr(estimates, name).shape:
            raise ValueError(f"{name} has the shape {values.shape}")
        getattr(estimates, name)[:] = values
    widths = {part: len(own) for part, own in names.items()}
    layout = model.layout(widths, stored.get("nominal", 0))
    factors = (*layout.factors, *layout.absorbed)
    random: Any = stored["random"] if factors else {"quadrature": 0, "levels": {}, "effects": [{}] * fits}
    estimates.nodes[:] = random["quadrature"]
    if not layout.ordinal and layout.size != estimates.theta.shape[1]:
        raise ValueError("its coefficients do not match its columns")
    designs = {part: _design_in(coding, names[part]) for part, coding in (stored["codings"] or {}).items()}
    supports = np.empty(len(estimates.status), object)
    supports[:] = [
        Support(
            levels,
            {part: tuple(np.array(one, float) for one in pair) for part, pair in nonestimable.items()},
            _effects_in(effects, layout, size),
        )
        for levels, nonestimable, effects in zip(
            stored["seen_levels"], stored["unestimable"], random["effects"], strict=True
        )
    ]
    model_data = ModelData(
        model,
        Batch(layout, np.zeros(len(supports), int), {}),
        names,
        np.array(stored["n_dropped"], int),
        np.array(stored["outcomes"], object),
        Source(None, designs, None) if designs else None,
        {name: tuple(own) for name, own in stored["ordinal_labels"].items()},
        supports,
        np.array(stored["groups"], int).reshape(fits) if "groups" in stored else None,
        str(stored.get("amendment", "")),
        {factor: pd.DataFrame(random["levels"][factor]) for factor in factors},
        Step(*stored["step"]) if "step" in stored else None,
        tuple(map(str, stored.get("apart", ()))),
    )
    return FittedModel(model_data, estimates), np.array(stored["places"], int)


def save(path: str | os.PathLike[str], single: bool, keys: pd.DataFrame, fitted_models: FittedModels) -> None:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"jaxcount {__version__}",
        "single": single,
        "keys": {name: values.tolist() for name, values in keys.items()},
        "runs": [_fitted_out(fitted, places) for fitted, places in fitted_models],
    }
    text = json.dumps(content, allow_nan=False, default=lambda value: getattr(value, "item", value.__str__)())
    with replacing(path) as partial:
        partial.write_text(text, "utf-8")


def load(path: str | os.PathLike[str]) -> tuple[bool, pd.DataFrame, FittedModels]:
    if (file := Path(path).expanduser()).is_dir():
        raise InputError(f"{path} is a folder, and a saved model is one file. A sweep's folder opens with open_study.")
    with opened(file, FORMAT, VERSION, "a saved jaxcount model") as stored:
        fitted_models = [
            _fitted_in(upgraded(fitted) if stored["version"] == 1 else fitted) for fitted in stored["runs"]
        ]
        places = np.sort(np.concatenate([places for _, places in fitted_models]))
        if any(len(fitted) != len(own) for fitted, own in fitted_models) or (places != np.arange(len(places))).any():
            raise ValueError("its fits do not match its keys")
        return bool(stored["single"]), pd.DataFrame(stored["keys"], range(len(places))), fitted_models
