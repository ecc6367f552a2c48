"""Fit a model again to changed rows. Most refits keep the layout, and so compile nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core import firth
from ..engine.batches import fit_batches
from ..engine.coordinates import orthonormal
from ..engine.estimates import Estimates
from ..errors import InputError
from ..inputs.model_data import ModelData
from ..results.fitted import FittedModel
from ..runtime.batch import NO_ROWS, Batch, Column


def refit(*jobs: ModelData, profile: float | None = None) -> list[FittedModel]:
    """With model-based errors, which cost nothing extra."""
    return _refitted(jobs, cov="model", profile=profile, limits=False, freedom=profile is not None)


def with_errors(model_data: ModelData, cov: str, small_sample: bool) -> FittedModel:
    return _refitted([model_data], cov=cov, small_sample=small_sample, limits=False)[0]


def with_contrasts(
    model_data: ModelData, contrasts: np.ndarray, joint: bool = False, limits: bool = False
) -> Estimates:
    """The same fits, with the degrees of freedom and limits of these contrasts in place of the coefficients'."""
    model_data = replace(model_data, batch=replace(model_data.batch, contrasts=contrasts))
    return _refitted([model_data], joint=joint, limits=limits)[0].estimates


def without_penalty(*fitted_models: FittedModel) -> list[FittedModel]:
    jobs = (fitted.data for fitted in fitted_models)
    return refit(
        *(replace(own, model=replace(own.model, penalty=None), batch=own.batch.without_penalty()) for own in jobs)
    )


def under_one_penalty(null: FittedModel, alternative: FittedModel) -> list[FittedModel]:
    """Both with the larger model's penalty in their log-likelihoods, as Heinze and Schemper's (2002) test has them."""
    batch, ends = alternative.data.batch, np.cumsum(alternative.data.batch.size)
    design, counted = np.array(batch.stacked("count"), float), batch.stacked_weights() > 0
    for end, size in zip(ends, batch.size, strict=True):
        rows = design[end - size : end] * counted[end - size : end, None]
        design[end - size : end] = rows @ orthonormal(rows, None)[0]
    shared = {firth.DESIGN: design}
    if alternative.layout.dispersions:
        shared[firth.DISPERSION] = np.nan_to_num(without_penalty(alternative)[0].estimates.theta[:, -1]).repeat(
            batch.size
        )
    return _refitted([with_columns(own.data, **shared) for own in (null, alternative)], penalised=True, limits=False)


def _refitted(jobs: Sequence[ModelData], **changes: Any) -> list[FittedModel]:
    if any(model_data.supports is not None for model_data in jobs):
        raise InputError(NO_ROWS)
    work = [(model_data.batch, replace(model_data.model.options, solver="newton", **changes)) for model_data in jobs]
    return list(map(FittedModel, jobs, fit_batches(work), strict=True))


def with_columns(model_data: ModelData, **stacked: np.ndarray) -> ModelData:
    return replace(model_data, batch=model_data.batch.with_stacked(**stacked))


def repeated(model_data: ModelData, times: int) -> ModelData:
    """Each fit several times in a row. The copies share their rows."""
    return model_data.take(np.repeat(np.arange(len(model_data.batch)), times))


def _with_designs(model_data: ModelData, designs: dict[str, Column]) -> ModelData:
    batch: Batch = replace(model_data.batch, columns=model_data.batch.columns | designs, margins={})
    return replace(model_data, batch=batch)


def without_columns(model_data: ModelData, part: str, dropped: np.ndarray) -> ModelData:
    """A column of zeros is aliased, and so drops out."""
    values, start = model_data.batch.columns[part]
    copies = model_data.batch.layout.family.sharing(part)
    return _with_designs(model_data, dict.fromkeys(copies, Column(values * ~dropped, start)))


def with_nominal(model_data: ModelData, freed: np.ndarray) -> ModelData:
    """Ordinal data in which these columns also have a slope for each threshold."""
    (values, start), freed = (
        model_data.batch.columns["count"],
        freed | (np.arange(len(freed)) < model_data.batch.layout.nominal),
    )
    model_data = _with_designs(model_data, {"count": Column(values[:, np.argsort(~freed, kind="stable")], start)})
    return replace(
        model_data, batch=replace(model_data.batch, layout=replace(model_data.batch.layout, nominal=int(freed.sum())))
    )


def intercept_only(model_data: ModelData) -> ModelData:
    designs = {}
    for part in model_data.batch.layout.designs:
        first = np.arange(model_data.batch.columns[part].values.shape[1]) == (
            -1 if model_data.batch.layout.family.implied_ones(part) else 0
        )
        designs[part] = Column(
            np.broadcast_to(1.0 * first, (model_data.batch.size.max(), len(first))), 0 * model_data.batch.size
        )
    return _with_designs(model_data, designs)
