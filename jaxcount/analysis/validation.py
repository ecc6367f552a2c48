"""Log scores on rows that a fit has not seen."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..engine.batch import Column
from ..engine.estimates import Status
from ..errors import InputError
from ..tables import checks
from ..tables.from_arrays import numeric
from ..tables.from_table import TableJobs, weights_of
from ..tables.job import Run
from ..tables.predict import determined, new_rows
from ..tables.tidy import Columns
from .refit import refit, repeated, with_columns
from .rows import Rows, in_pieces


def _scores(rows: Rows, copies: int = 1) -> Columns:
    score = rows.log_prob()
    scored = ~np.isnan(score)
    n, total, square, offered = (
        rows.total(values).reshape(-1, copies).sum(axis=1)
        for values in (scored, np.where(scored, score, 0), np.where(scored, score**2, 0), 1.0)
    )
    error = np.sqrt((square / n - (total / n) ** 2) / (n - 1))
    return {"log_score": total / n, "std_error": error, "n_scored": n, "n_unscored": offered - n}


def _held_out_weights(run: Run, folds: int, rng: np.random.Generator) -> np.ndarray:
    """(rows, folds). Clusters stay whole, and the rows behind a frequency are dealt out singly."""
    batch, model = run.job.batch, run.job.model
    weights = batch.stacked_weights()
    if model.weights is not None and model.cluster is None:
        return rng.multinomial(weights.astype(np.int64), np.full(folds, 1 / folds)).astype(float)
    labels = batch.stacked("cluster") if model.cluster else np.arange(len(weights))
    units, keys = pd.factorize(batch.owners * (labels.max() + 1) + labels)
    fold = np.empty(len(keys), int)
    fold[np.lexsort((rng.random(len(keys)), np.bincount(units, weights) > 0, keys // (labels.max() + 1)))] = (
        np.arange(len(keys)) % folds
    )
    return weights[:, None] * (fold[units][:, None] == np.arange(folds))


def cross_validate(run: Run, folds: int, seed: int | None) -> Columns:
    if folds < 2:
        raise InputError(f"folds must be at least 2, not {folds}.")
    # Every model of a call gets the same folds, so that their scores can be compared.
    rng = np.random.default_rng(seed)

    def columns(fits: np.ndarray) -> Columns:
        part = run.take(fits)
        by_fit = np.split(_held_out_weights(part, folds, rng), np.cumsum(part.job.batch.size)[:-1])
        out, job = np.concatenate([weights.T.ravel() for weights in by_fit]), repeated(part.job, folds)
        if "weights" in job.batch.columns:
            training = with_columns(job, weights=job.batch.stacked_weights() - out)
        else:
            training = with_columns(job, y=np.where(out > 0, np.nan, job.batch.stacked("y")))
        (trained,) = refit(training)
        hard = (trained.estimates.status >= Status.SEPARATED).reshape(-1, folds).sum(axis=1)
        return _scores(Rows(trained, determined(trained, job.batch.with_stacked(weights=out))), folds) | {
            "hard_folds": hard
        }

    return in_pieces(run, columns, run.job.batch.size * folds, in_order=True)


def without_outcome(run: Run, new: Any) -> Any:
    return new if run.job.source or new is None else {name: values for name, values in new.items() if name != "y"}


def outcome_columns(run: Run, new: Any) -> dict[str, np.ndarray]:
    job = run.job
    if job.source is None:
        if not (isinstance(new, dict) and "y" in new):
            raise InputError("This fit came from arrays, so held-out rows are a dict with 'y' and 'X'.")
        y = numeric(new["y"], "y")
        checks.outcome(y, "y", run.layout.family)
        return {"y": y}
    if len(set(job.outcomes)) > 1:
        raise InputError("These fits have different outcomes. Choose one with select(outcome=...).")
    lacking = "These rows need the outcome too, and any weights. An outcome may be NaN."
    table, left = TableJobs(new, (), None, lacking=lacking), job.model.parsed().outcome
    weights = {name: np.nan_to_num(values) for name, values in weights_of(job.model, table.frame).items()}
    return {"y": table.outcome(job.model, job.outcomes[0], left)[0], **weights}


def log_score(run: Run, new: Any) -> Columns:
    outcome = outcome_columns(run, new)
    batch = new_rows(run, without_outcome(run, new))
    if outcome["y"].shape != (batch.size[0],):
        raise InputError(f"y must have shape ({batch.size[0]},), not {outcome['y'].shape}.")
    batch = replace(batch, columns=batch.columns | {name: Column(v, 0 * batch.size) for name, v in outcome.items()})
    return in_pieces(run, lambda fits: _scores(Rows(run.take(fits), batch.take(fits))), batch.size)
