"""Predictions from fitted runs, on their own rows or on new ones."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg

from ..engine.batch import Batch, Column
from ..engine.estimates import State, Status
from ..errors import InputError, unknown
from ..families import rowwise
from ..families.ordinal import FAR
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
    if run.layout.ordinal:
        cuts = np.where(np.isnan(estimates.levels[:, 1:]), FAR, theta[:, run.layout.spans["threshold"]])
        at["cuts"] = np.repeat(np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-FAR, FAR)), batch.size, axis=0)
        at["levels"] = np.repeat(estimates.levels, batch.size, axis=0)
    return at


def quantity(run: Run, at: dict[str, np.ndarray], kind: str) -> np.ndarray:
    family = run.layout.family
    if kind not in KINDS:
        raise unknown("kind of prediction", kind, KINDS)
    lacking = {
        "zero_part": "zero" not in at,
        "count_mean": family.link != "log",
        "prob_zero": family.link == "identity",
        "prob_positive": family.link == "identity",
    }
    if lacking.get(kind):
        raise InputError(f"The family {run.job.model.family!r} has no prediction of kind {kind!r}.")
    if kind in ("mean", "variance"):
        values = rowwise.moments(family, at)[kind == "variance"]
    elif kind in ("prob_zero", "prob_positive"):
        log_zero = rowwise.log_prob(family, np.zeros(len(at["count"])), at)
        values = np.exp(log_zero) if kind == "prob_zero" else -np.expm1(log_zero)
    elif kind == "zero_part":
        values = rowwise.on_rows(type(family).zero_part, family, at)  # type: ignore[attr-defined]
    else:
        values = np.exp(at["count"]) if kind == "count_mean" else at["count"]
    return np.where(np.isnan(at["count"]), np.nan, values)


def _table_columns(run: Run, source: Source, frame: Frame) -> tuple[dict[str, np.ndarray], np.ndarray]:
    job = run.job
    own = job.table_rows()[job.batch.stacked_weights() > 0]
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


def estimable(run: Run, part: str, rows: np.ndarray) -> np.ndarray:
    """Whether each row of a design is a combination of those that the fit saw. Only aliasing can prevent it."""
    span, batch = run.layout.spans[part], run.job.batch
    if not np.isin(run.estimates.state[0, span], (State.ALIASED, State.NO_REFERENCE)).any():
        return np.ones(len(rows), bool)
    positives_only = next(p.positives_only for p in run.layout.family.predictors if p.name == part)
    seen = batch.stacked(part)[(batch.stacked_weights() > 0) & ((batch.stacked("y") > 0) | (not positives_only))]
    if rows.shape[1] < span.stop - span.start:
        seen, rows = (np.column_stack([np.ones(len(design)), design]) for design in (seen, rows))
    unit = np.abs(seen).max(axis=0)
    unit[unit == 0] = 1
    unknowable = scipy.linalg.null_space(np.linalg.qr(seen / unit, mode="r"), rcond=1e-10)
    return np.abs(rows / unit @ unknowable).sum(axis=1) <= 1e-7 * np.abs(rows / unit).sum(axis=1)


def new_rows(run: Run, new: Any) -> Batch:
    """New rows for a run of one fit. A row that cannot be predicted has a NaN offset."""
    source = run.job.source
    columns, known = _array_columns(run, new) if source is None else _table_columns(run, source, Frame(new))
    for part in run.layout.designs:
        known &= estimable(run, part, columns[part]) & ~np.isnan(columns[part]).any(axis=1)
    columns["offset"] = np.where(known, columns.get("offset", 0.0), np.nan)
    start = np.zeros(1, int)
    placed = {name: Column(values, start) for name, values in columns.items()}
    return replace(run.job.batch, size=np.array([len(known)]), columns=placed)


def predict(run: Run, new: Any, kind: str) -> np.ndarray:
    if new is not None:
        return quantity(run, at_rows(run, new_rows(run, new)), kind)
    return quantity(run, at_rows(run), kind)[~np.isnan(run.job.batch.stacked("y"))]
