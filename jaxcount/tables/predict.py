"""Predictions from fitted runs, on their own rows or on new ones."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from ..engine.batch import Batch, Column
from ..engine.estimates import State, Status
from ..errors import InputError, unknown
from ..families import rowwise
from ..families.contract import At, Family
from ..families.ordinal import FAR
from ..families.wrappers import TwoPart
from .design import rebuild, refuse_unseen
from .frame import Frame
from .from_arrays import DESIGN_ARGUMENTS, numeric
from .from_table import offset_of
from .job import Run, Source

KINDS = ("mean", "variance", "prob_zero", "prob_positive", "count_mean", "zero_part", "linear")


def at_rows(run: Run, batch: Batch | None = None, theta: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """What the family needs on each stacked row: of the run's own rows and estimates, unless others are given."""
    batch, estimates = run.job.batch if batch is None else batch, run.estimates
    theta = np.where(
        (estimates.status < Status.NOT_CONVERGED)[:, None], estimates.theta if theta is None else theta, np.nan
    )
    at = batch.predictors(theta)
    if run.job.model.family in ("quasipoisson", "ols"):
        at["variance_scale"] = np.repeat(estimates.scale, batch.size)
    if run.layout.ordinal:
        cuts = np.where(np.isnan(estimates.levels[:, 1:]), FAR, theta[:, run.layout.spans["threshold"]])
        at["cuts"] = np.repeat(np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-FAR, FAR)), batch.size, axis=0)
        at["levels"] = np.repeat(estimates.levels, batch.size, axis=0)
    return at


def value_of(static: tuple[Family, str], at: At) -> Array:
    """One kind of prediction from the linear predictors."""
    family, kind = static
    if kind in ("mean", "variance"):
        return family.moments(at)[kind == "variance"]
    if kind in ("prob_zero", "prob_positive"):
        log_zero = family.log_prob(jnp.zeros_like(at["count"]), at)
        return jnp.exp(log_zero) if kind == "prob_zero" else -jnp.expm1(log_zero)
    if isinstance(family, TwoPart) and kind == "zero_part":
        return family.zero_part(at)
    return jnp.exp(at["count"]) if kind == "count_mean" else at["count"]


def check_kind(run: Run, kind: str) -> None:
    family = run.layout.family
    if kind not in KINDS:
        raise unknown("kind of prediction", kind, KINDS)
    lacking = {"zero_part": not isinstance(family, TwoPart), "count_mean": family.link != "log"}
    if lacking.get(kind) or (kind.startswith("prob") and family.link == "identity"):
        raise InputError(f"The family {run.job.model.family!r} has no prediction of kind {kind!r}.")


def quantity(run: Run, at: dict[str, np.ndarray], kind: str) -> np.ndarray:
    check_kind(run, kind)
    values = rowwise.on_rows(value_of, (run.layout.family, kind), at)
    if kind == "variance" and run.job.model.family in ("quasipoisson", "ols"):
        values = at["variance_scale"] * (values if run.job.model.family == "quasipoisson" else 1)
    return np.where(np.isnan(at["count"]), np.nan, values)


def _table_columns(run: Run, source: Source, frame: Frame) -> tuple[dict[str, np.ndarray], np.ndarray]:
    job = run.job
    # Among many fits, one that lacks a level gives NaN for it instead.
    own = job.table_rows()[job.batch.stacked_weights() > 0] if len(run) == 1 else np.zeros(0, int)
    columns, complete = {}, np.ones(frame.rows, bool)
    for part, fitted in source.designs.items():
        design = rebuild(fitted.coding, frame)
        # The coding knows every group's levels, but this fit can speak only for its own.
        places = (np.cumsum(fitted.complete) - 1)[own]
        for name, values in design.levels.items():
            if len(own):
                refuse_unseen(name, values, fitted.levels[name][places].remove_unused_categories().categories.tolist())
        columns[part], complete = design.matrix[:, int(run.layout.ordinal) :], complete & design.complete
        if part == "count" and (offset := offset_of(job.model, frame, design)) is not None:
            columns["offset"] = offset
    return columns, complete


def _array_columns(run: Run, new: Any) -> tuple[dict[str, np.ndarray], np.ndarray]:
    given, own = dict(new) if isinstance(new, dict) else {"X": new}, run.job.batch.columns
    needed = [DESIGN_ARGUMENTS[part] for part in run.layout.designs]
    needed += [option for option in ("offset", "exposure") if getattr(run.job.model, option)]
    if sorted(given) != sorted(needed):
        raise InputError(
            f"This fit came from arrays, so new rows are a dict of the arrays {needed}, not {list(given)}."
        )
    arrays = {name: numeric(values, name) for name, values in given.items()}
    columns, rows = {}, len(arrays["X"])
    for part in run.layout.designs:
        columns[part], shape = arrays[DESIGN_ARGUMENTS[part]], (rows, own[part].values.shape[1])
        if columns[part].shape != shape:
            raise InputError(f"The new {DESIGN_ARGUMENTS[part]} must have shape {shape}, not {columns[part].shape}.")
    if "offset" in own:
        columns["offset"] = np.zeros(rows) + arrays.get("offset", 0.0) + np.log(arrays.get("exposure", 1.0))
    return columns, np.ones(rows, bool)


def _estimable(run: Run, part: str, rows: np.ndarray) -> np.ndarray:
    """Whether each row of a design is a combination of those that a run's one fit saw."""
    span, batch = run.layout.spans[part], run.job.batch
    positives_only = next(p.positives_only for p in run.layout.family.predictors if p.name == part)
    seen = batch.stacked(part)[(batch.stacked_weights() > 0) & ((batch.stacked("y") > 0) | (not positives_only))]
    if rows.shape[1] < span.stop - span.start:
        seen, rows = (np.column_stack([np.ones(len(design)), design]) for design in (seen, rows))
    unit = np.abs(seen).max(axis=0)
    unit[unit == 0] = 1
    unknowable = scipy.linalg.null_space(np.linalg.qr(seen / unit, mode="r"), rcond=1e-10)
    return np.abs(rows / unit @ unknowable).sum(axis=1) <= 1e-7 * np.abs(rows / unit).sum(axis=1)


def determined(run: Run, batch: Batch) -> Batch:
    """The batch with a NaN offset on the rows that aliasing leaves each fit unable to predict."""
    offset = batch.stacked("offset").copy() if "offset" in batch.columns else np.zeros(batch.size.sum())
    ends = np.cumsum(batch.size)
    for part in run.layout.designs:
        aliased = np.isin(run.estimates.state[:, run.layout.spans[part]], (State.ALIASED, State.NO_REFERENCE))
        for fit in np.flatnonzero(aliased.any(axis=1) & (run.estimates.status < Status.NOT_CONVERGED)):
            known = _estimable(run.take([fit]), part, batch.take([fit]).stacked(part))
            offset[ends[fit] - batch.size[fit] : ends[fit]][~known] = np.nan
    return batch.with_stacked(offset=offset)


def new_rows(run: Run, new: Any) -> Batch:
    """The same new rows for each of a run's fits. A row that cannot be predicted has a NaN offset."""
    source = run.job.source
    columns, known = _array_columns(run, new) if source is None else _table_columns(run, source, Frame(new))
    columns["offset"] = np.where(known, columns.get("offset", 0.0), np.nan)
    placed = {name: Column(values, np.zeros(len(run), int)) for name, values in columns.items()}
    return determined(run, replace(run.job.batch, size=np.full(len(run), len(known)), columns=placed))


def predict(run: Run, new: Any, kind: str) -> np.ndarray:
    if new is not None:
        return quantity(run, at_rows(run, new_rows(run, new)), kind)
    return quantity(run, at_rows(run), kind)[~np.isnan(run.job.batch.stacked("y"))]
