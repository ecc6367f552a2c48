"""Fit one model, many models to a table, or many to arrays."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..core.status import FailureReason
from ..engine.batches import fit_batches
from ..engine.estimates import CoefStatus
from ..errors import FitWarning, InputError, refuse_reserved
from ..inputs.formula import parse
from ..inputs.from_arrays import ArrayInput, named_factors, named_groups
from ..inputs.from_table import TableInput
from ..inputs.model import Model, named_models, one_model
from ..inputs.model_data import ModelData
from ..inputs.names import columns_among, listed
from ..inputs.screen import SCREENED, candidates, screened
from ..options import COLUMN_OPTIONS
from ..results.fitted import FittedModel
from ..results.messages import MANY_LEVELS, without_robust_error
from ..results.tidy import RESULT_COLUMNS
from ..runtime.batch import UncheckedError
from .fit import Fit
from .fits import Fits
from .progress import progress_bar


def fit_all(jobs: Sequence[ModelData], progress: bool | None, executor: Any = None) -> list[FittedModel]:
    with progress_bar(sum(len(model_data.batch) for model_data in jobs), progress) as done:
        found = fit_batches(
            [(model_data.batch, model_data.model.options) for model_data in jobs], done=done, executor=executor
        )
    if all((own.failure == FailureReason.MANY_LEVELS).all() for own in found):
        raise InputError(MANY_LEVELS)
    return [
        FittedModel(replace(model_data, batch=replace(model_data.batch, checked=True)), own)
        for model_data, own in zip(jobs, found, strict=True)
    ]


def _lost_reference(fitted_models: Sequence[FittedModel]) -> int:
    return sum(int((fitted.estimates.state == CoefStatus.NO_REFERENCE).any(axis=1).sum()) for fitted in fitted_models)


def _lost_errors(fitted_models: Sequence[FittedModel]) -> int:
    return sum(
        int(without_robust_error(fitted).any(axis=1).sum())
        for fitted in fitted_models
        if fitted.data.model.options.cov != "model"
    )


def _crossed(keys: pd.DataFrame, name: str, values: Sequence[Any]) -> pd.DataFrame:
    """Each row of the keys with each value."""
    rows = keys.take(np.repeat(np.arange(len(keys)), len(values))).reset_index(drop=True)
    rows[name] = pd.Index(list(values), tupleize_cols=False).take(np.tile(np.arange(len(values)), len(keys)))
    return rows


def collect(
    keys: pd.DataFrame, names: list[Any], placed: list[tuple[FittedModel, np.ndarray]], notes: list[str]
) -> Fits:
    """The places are among the keys crossed with the models' ``names``."""
    fits = Fits(keys if names == [None] else _crossed(keys, "model", names), placed)
    fitted_models = [fitted for fitted, _ in placed]
    if hard := {status: count for status, count in fits.status_counts().items() if status != "converged"}:
        counts = ", ".join(f"{count:,} {status}" for status, count in hard.items())
        notes.append(f"Of {len(fits):,} fits: {counts}. glance() has each one's status and message.")
    if lost := _lost_reference(fitted_models):
        notes.append(f"A factor's reference level is absent in {lost:,} fits, so its contrasts there are NaN.")
    if lost := _lost_errors(fitted_models):
        notes.append(f"In {lost:,} fits a coefficient rests on one cluster or row, so it has no robust error.")
    if notes:
        warnings.warn(" ".join(notes), FitWarning, stacklevel=3)
    return fits


def fit(model: str | Model, data: Any, *, family: str | None = None, **options: Any) -> Fit:
    """Fit one model to a table: ``fit("y ~ age", df, family="negbin", exposure="months")``.

    ``data`` is a pandas, polars or pyarrow table, or a dict of arrays. The options are those of
    ``Model``. A hard fit does not raise: it warns, and its ``status`` and ``message`` say what happened.
    """
    model = one_model(model, family, options)
    (fitted,) = fit_all([TableInput(data, (), None).data_for(model)], progress=False)
    result = Fit(fitted)
    if result.status != "converged" or _lost_reference([fitted]) or _lost_errors([fitted]):
        warnings.warn(f"{result.status}: {result.message}", FitWarning, stacklevel=2)
    return result


def fit_many(
    models: str | Model | Mapping[Any, str | Model],
    data: Any,
    *,
    family: str | Sequence[str] | None = None,
    outcomes: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    screen: str | Sequence[str] | None = None,
    executor: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Fits:
    """Fit every model to every outcome in every group.

    Args:
        models: A formula, a ``Model``, or a dict of them by name.
        data: A pandas, polars or pyarrow table, or a dict of arrays.
        family: One family, or a list. With a list, each option goes to the families that have it.
        outcomes: Columns, or patterns such as "hpv*", to use in turn as the outcome of a formula such as "~ age".
        by: Columns whose values define the groups. Factors are coded once, for all groups.
        screen: Columns, or patterns such as "snp*", to add to the formula in turn. They make the key "predictor".
        executor: A ``dask.distributed.Client`` or a ``concurrent.futures.Executor``. A worker gets only its own rows.
        progress: Whether to show a bar. By default long calls show one at a terminal or in a notebook.
        options: Those of ``Model``.
    """
    named, by = named_models(models, family, options), listed(by, "by")
    outcomes = None if outcomes is None else listed(outcomes, "outcomes")
    screen = None if screen is None else listed(screen, "screen")
    if [] in (outcomes, screen):
        raise InputError(f"The list of {'outcomes' if outcomes == [] else 'columns to screen'} is empty.")
    refuse_reserved(by, (*RESULT_COLUMNS, "outcome", "model", *[SCREENED] * bool(screen)), "by column")
    table = TableInput(data, by, outcomes)
    if outcomes or screen:
        taken = {name for model in named.values() for name in model.columns(table.frame.names)} | set(by)
    if outcomes:
        table.outcomes = outcomes = columns_among(outcomes, table.frame.names, taken)
    keys = _crossed(table.groups.keys, "outcome", outcomes) if outcomes else table.groups.keys
    places = np.arange(len(keys)).reshape(len(table.groups.size), -1).T.ravel()
    if screen:
        screen = candidates(table, list(named.values()), screen, taken)
        keys, found = _crossed(keys, SCREENED, screen), screened(table, list(named.values()), screen)
        jobs = [(job, number, (places * len(screen) + own[:, None]).ravel()) for job, number, own in found]
    else:
        jobs = [(table.data_for(model), number, places) for number, model in enumerate(named.values())]
    fitted_models = fit_all([job for job, _, _ in jobs], progress, executor)
    placed = [(fitted, own * len(named) + number) for fitted, (_, number, own) in zip(fitted_models, jobs, strict=True)]
    ungrouped = table.frame.rows - table.groups.size.sum()
    notes = [f"{ungrouped:,} rows have no value for {' or '.join(by)} and are in no fit."] if ungrouped else []
    return collect(keys, list(named), placed, notes)


def _only_bars(text: str) -> str:
    parsed = parse(text, ())
    if not parsed.bars or str(parsed.count) != "1" or parsed.zero is not None or "~" in text:
        raise InputError(f"With arrays, random effects are written as in '(1 + x1 | group)', not {text!r}.")
    return text


def fit_arrays(
    y: Any,
    X: Any,
    *,
    family: str | Sequence[str] | None = None,
    Z: Any = None,
    D: Any = None,
    groups: Any = None,
    random: str | None = None,
    zero_random: str | None = None,
    nominal: int = 0,
    outcomes: Sequence[Any] | None = None,
    names: Mapping[str, Sequence[str]] | Sequence[str] | None = None,
    executor: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Fits:
    """Fit one model to each row of ``y``, which is (fits, n) and may be sparse, or (n,) for many designs.

    Args:
        X: The count design with its intercept (none for "ordinal"): (n, p) if shared, or (fits, n, p).
        Z: The zero part's design. The default is an intercept.
        D: A design for the log dispersion. The default is a constant.
        groups: Labels for random effects, (n,) or (fits, n), which are called "group"; or a dict of them by name.
        random, zero_random: The random effects of each part, on X's names: "(1 + x1 | site)". The default is an
            intercept in the count part for each of the groups.
        nominal: How many of X's first columns have an ordinal slope for each threshold.
        outcomes: A name for each row of ``y``, for the key "outcome". By default, a data frame's index of text.
        names: The names of X's columns, or a dict of names by part. The default is x0, x1, ...
        options: Those of ``Model``. One that names a column there, such as ``exposure`` or ``cluster``, is an array
            here: (n,) or (fits, n). ``trials`` may be one number, and ``absorb`` a list of such arrays.

    NaN in any array drops that row from that fit, which also serves to pad shorter fits.
    """
    if formulas := [option for option in ("zero", "dispersion") if option in options]:
        raise InputError(f"With arrays, give the {formulas[0]} part as a design: Z for zero, D for dispersion.")
    if "order" in options:
        raise InputError("With arrays, the outcome is numbers, and their order is their own.")
    given = {"count": X, "zero": Z, "dispersion": D} | {option: options.pop(option, None) for option in COLUMN_OPTIONS}
    given = {option: values for option, values in given.items() if values is not None or option == "count"}
    # The model names each array as if it were a column, so that one set of rules checks both interfaces.
    stand_ins = {option: option for option in given if option != "count"} | ({"nominal": "count"} if nominal else {})
    groups = named_groups(groups)
    if random is None and zero_random is None:
        random = " + ".join(f"(1 | `{name}`)" for name in groups)
    if absorbed := named_factors(options.pop("absorb", None)):
        groups, options["absorb"] = groups | absorbed, [f"`{name}`" for name in absorbed]
    if zero_random is not None:
        stand_ins["zero"] = f"{stand_ins.get('zero', 1)} + {_only_bars(zero_random)}"
    named = named_models(f"y ~ count + {_only_bars(random)}" if random else "y ~ count", family, options | stand_ins)
    by_part = names if isinstance(names, Mapping) else {} if names is None else {"count": names}

    if outcomes is None and isinstance(y, pd.DataFrame) and pd.api.types.is_string_dtype(y.index):
        outcomes = y.index

    def attempt(checked: bool) -> list[FittedModel]:
        arrays = ArrayInput(y, given, by_part, nominal, checked, groups, outcomes)
        return fit_all([arrays.data_for(model) for model in named.values()], progress, executor)

    # Checking a large X would cost a pass over it. The engine's first sums show whether it needs one.
    try:
        fitted_models = attempt(checked=False)
    except UncheckedError:
        fitted_models = None
    fitted_models = fitted_models or attempt(checked=True)
    places = np.arange(len(fitted_models[0]))
    keys = pd.DataFrame({"fit": places} | ({} if outcomes is None else {"outcome": [*outcomes]}))
    placed = [(fitted, places * len(named) + number) for number, fitted in enumerate(fitted_models)]
    return collect(keys, list(named), placed, [])
