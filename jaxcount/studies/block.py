"""Fit a run of one scenario's replicates, and reduce it to the tables that a study keeps."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..analysis.nesting import same_rows
from ..analysis.ranking import CRITERIA, rankable
from ..analysis.rows import Rows
from ..engine.batches import fit_batches
from ..results import tidy
from ..results.fitted import FittedModel
from ..results.predict import determined
from ..runtime.plan import Plan, default_plan
from ..xla.tiers import translation
from . import methods
from .recipe import Drawn, Recipe, Setting, blaming

# By name: "tidy", "glance" and, if there are any, "tests" and "methods". Each is in order of replicate.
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


def _keyed(keys: tidy.Columns, columns: tidy.Columns) -> tidy.Columns:
    fit = np.asarray(columns.pop("fit"))
    return {name: own.take(fit) for name, own in keys.items()} | columns


def _table(key: str, parts: Iterable[tuple[str, tidy.Columns]]) -> pa.Table:
    tables = []
    for name, columns in parts:
        columns = {"replicate": columns["replicate"], key: tidy.text([name], 0 * columns["replicate"])} | columns
        arrays = {name: pa.array(own, _LIMITS if name == "limits" else None) for name, own in columns.items()}
        texts = {name: array.dictionary_encode() for name, array in arrays.items() if array.type == pa.large_string()}
        tables.append(pa.table(arrays | texts))
    return pa.concat_tables(tables, promote_options="default").sort_by("replicate")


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


# A replicate must come out the same to the last digit, whatever its block and its worker.
@translation(False)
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
            | {"checksum": block.drawn.checksums[block.drawn.keys.replicate - replicates.start]}
            for number, fitted in enumerate(fitted_models)
        ]
    coefficients = [_coefficients(fitted, recipe.version) for fitted in fitted_models]
    within, keys = recipe.within, block.drawn.keys
    labels = {"replicate": keys.replicate.to_numpy()} | methods.labels(keys[[*within]])
    tables = {
        kind: _table("model", zip(recipe.models, (_keyed(labels, own) for own in parts), strict=True))
        for kind, parts in (("tidy", coefficients), ("glance", overviews))
    }
    fits = methods.ByModel(keys, dict(zip(recipe.models, fitted_models, strict=True)))

    def result(name: str, what: str, needed: str) -> tuple[str, tidy.Columns]:
        with blaming(scenario, replicates, f"The {what} {name!r}"):
            function = (recipe.tests if what == "test" else recipe.methods)[name]
            table = methods.called(function, lambda: fits, block.drawn.frame, lambda: dict(scenario.values))
            return name, methods.columns_of(table, needed, replicates, within, recipe.version)

    if recipe.tests:
        tables["tests"] = _table("test", (result(name, "test", "p_value") for name in recipe.tests))
    if recipe.methods:
        tables["methods"] = _table("model", (result(name, "method", "estimate") for name in recipe.methods))
    return tables


def run_block(recipe: Recipe, setting: Setting, replicates: range) -> Tables:
    return fit_block(recipe, draw_block(recipe, setting, replicates), default_plan())
