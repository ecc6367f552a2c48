"""Fit a run of one scenario's replicates, and reduce it to the tables that a study keeps."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ..analysis.nesting import same_rows
from ..analysis.ranking import CRITERIA, rankable
from ..analysis.rows import Rows
from ..api.fits import Fits
from ..engine.batches import fit_batches
from ..errors import InputError
from ..results import tidy
from ..results.fitted import FittedModel
from ..results.predict import determined
from ..runtime.plan import Plan, default_plan
from .recipe import Drawn, Recipe, Setting, blaming

# By name: "tidy", "glance" and, if there are tests, "tests". Each is in order of replicate.
Tables = dict[str, pa.Table]
_LIMITS = pa.list_(pa.float64())


class Block(NamedTuple):
    setting: Setting
    replicates: range
    drawn: Drawn
    fresh: Drawn | None


def draw_block(recipe: Recipe, setting: Setting, replicates: range) -> Block:
    drawn = recipe.draw(setting.scenario, replicates, setting.codings)
    fresh = recipe.draw(setting.scenario, replicates, setting.codings, holdout=True) if recipe.holdout else None
    return Block(setting, replicates, drawn, fresh)


def _chosen(fitted_models: list[FittedModel], criterion: str) -> np.ndarray:
    """1 for each replicate's best model, 0 for the others, and NaN for those that cannot take part."""
    chosen, ranked = (
        np.full((len(fitted_models), len(fitted_models[0])), np.nan),
        [i for i, fitted in enumerate(fitted_models) if rankable(fitted)],
    )
    if len(ranked) > 1:
        scores = np.nan_to_num([tidy.criteria(fitted_models[i])[criterion] for i in ranked], nan=np.inf)
        # Models that are one and the same tie, and the first named wins.
        best = (scores <= scores.min(axis=0) + 1e-6).argmax(axis=0)
        sound = np.all([same_rows(fitted_models[ranked[0]], fitted_models[i]) for i in ranked[1:]], axis=0) & (
            scores < np.inf
        ).any(axis=0)
        chosen[ranked] = np.where(sound, np.arange(len(ranked))[:, None] == best, np.nan)
    return chosen


def _mean(rows: Rows, values: np.ndarray) -> np.ndarray:
    """Over the rows that can be predicted."""
    known = ~np.isnan(values)
    return rows.total(np.where(known, values, 0)) / rows.total(known)


def _prediction(fitted: FittedModel, block: Block, number: int) -> tidy.Columns:
    rows = Rows(fitted)
    found = {"prediction_mse": _mean(rows, (rows.y - rows.predicted("mean")) ** 2)}
    if block.fresh is not None:
        rows = Rows(fitted, determined(fitted, block.fresh.jobs[number].batch))
        found["holdout_mse"] = _mean(rows, (rows.y - rows.predicted("mean")) ** 2)
        found["holdout_log_score"] = _mean(rows, rows.log_prob()) if rankable(fitted) else np.full(len(fitted), np.nan)
    return found


def _table(replicates: range, key: str, parts: Iterable[tuple[str, tidy.Columns]]) -> pa.Table:
    tables = []
    for name, columns in parts:
        fit = np.asarray(columns.pop("fit"))
        columns = {"replicate": fit + replicates.start, key: tidy.text([name], 0 * fit), **columns}
        arrays = {name: pa.array(own, _LIMITS if name == "limits" else None) for name, own in columns.items()}
        texts = {name: array.dictionary_encode() for name, array in arrays.items() if array.type == pa.large_string()}
        tables.append(pa.table(arrays | texts))
    return pa.concat_tables(tables, promote_options="default").sort_by("replicate")


def _test(function: Callable[..., Any], fits: dict[str, Fits], replicates: range) -> tidy.Columns:
    table = function(fits)
    if not isinstance(table, pd.DataFrame) or not {"replicate", "p_value"} <= set(table):
        raise InputError(
            "A test must return a table with the columns replicate and p_value, as in "
            "lambda fits: jc.lr_test(fits['poisson'], fits['negbin'])."
        )
    if not table.replicate.between(replicates.start, replicates.stop - 1).all():
        raise InputError("The test's table has replicates that are not among its fits.")
    labels = table.reindex(columns=["part", "term"]).astype("str").fillna("")
    if labels.assign(replicate=table.replicate).duplicated().any():
        raise InputError("A test may have only one row for each replicate, part and term. Keep the rows that you want.")
    numbers = table.reindex(columns=["statistic", "df", "p_value"]).astype(float)
    columns = {name: values.array for name, values in labels.items()}
    columns |= {name: values.to_numpy() for name, values in numbers.items()}
    return {"fit": table.replicate.to_numpy(np.int64) - replicates.start, **columns}


def _coefficients(fitted: FittedModel, version: int) -> tidy.Columns:
    columns = tidy.bare(fitted) | {"measure": tidy.measure_column(fitted)}
    if version == 1:
        del columns["widening"], columns["limits"]
        columns["df"] = np.where(np.isinf(columns["df"]), np.nan, columns["df"])
    return columns


def stored_inference(columns: tidy.Columns, level: float) -> tidy.Columns:
    """The tidy table from a block's, in either format."""
    rows = len(columns["df"])
    lacking = {"widening": np.ones(rows), "limits": np.full(rows, None)}
    return tidy.inference(lacking | columns | {"df": np.nan_to_num(columns["df"], nan=np.inf, posinf=np.inf)}, level)


def fit_block(recipe: Recipe, block: Block, plan: Plan) -> Tables:
    scenario, replicates, jobs = block.setting.scenario, block.replicates, block.drawn.jobs
    with blaming(scenario, replicates, "Fitting"):
        # Blocks run side by side, so a block's own threads are only for its models to compile together.
        plan = plan.with_threads(min(len(jobs), 4))
        work = [(model_data.batch, replace(model_data.model.options, limits=recipe.version > 1)) for model_data in jobs]
        fitted_models = list(map(FittedModel, jobs, fit_batches(work, plan), strict=True))
    chosen = {criterion: _chosen(fitted_models, criterion) for criterion in CRITERIA}
    with np.errstate(all="ignore"):
        overviews = [
            tidy.overview(fitted)
            | {f"chosen_{criterion}": chosen[criterion][number] for criterion in CRITERIA}
            | _prediction(fitted, block, number)
            | {"checksum": block.drawn.checksums}
            for number, fitted in enumerate(fitted_models)
        ]
    coefficients = [_coefficients(fitted, recipe.version) for fitted in fitted_models]
    tables = {
        "tidy": _table(replicates, "model", zip(recipe.models, coefficients, strict=True)),
        "glance": _table(replicates, "model", zip(recipe.models, overviews, strict=True)),
    }
    keys, tested = pd.DataFrame({"replicate": replicates}), []
    fits = {
        name: Fits(keys, [(fitted, np.arange(len(fitted)))])
        for name, fitted in zip(recipe.models, fitted_models, strict=True)
    }
    for name, function in recipe.tests.items():
        with blaming(scenario, replicates, f"The test {name!r}"):
            tested.append((name, _test(function, fits, replicates)))
    return tables | ({"tests": _table(replicates, "test", tested)} if tested else {})


def run_block(recipe: Recipe, setting: Setting, replicates: range) -> Tables:
    return fit_block(recipe, draw_block(recipe, setting, replicates), default_plan())
