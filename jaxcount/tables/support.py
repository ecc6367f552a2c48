"""Which new rows a fit can speak for. A saved fit keeps this in place of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from ..engine.estimates import State, Status
from .job import Run


@dataclass(frozen=True)
class Support:
    # The levels that each factor had.
    levels: dict[str, list[Any]]
    # For each part with aliasing: a scale for its columns, and the directions of them that no row had.
    blind: dict[str, tuple[np.ndarray, ...]]


def aliased(run: Run, part: str) -> np.ndarray:
    states = run.estimates.state[:, run.layout.spans[part]]
    usable = run.estimates.status < Status.NOT_CONVERGED
    return np.isin(states, (State.ALIASED, State.NO_REFERENCE)).any(axis=1) & usable


def _with_ones(run: Run, part: str, rows: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(rows)), rows]) if run.layout.family.implied_ones(part) else rows


def blind(run: Run, part: str) -> tuple[np.ndarray, ...]:
    """Of a run's one fit."""
    if run.job.supports is not None:
        return run.job.supports[0].blind[part]
    batch = run.job.batch
    positives_only = next(p.positives_only for p in run.layout.family.predictors if p.name == part)
    used = (batch.stacked_weights() > 0) & ((batch.stacked("y") > 0) | (not positives_only))
    seen = _with_ones(run, part, batch.stacked(part)[used])
    # A power of two, so that nobody's own value is saved.
    unit = 2.0 ** np.frexp(np.abs(seen).max(axis=0, initial=0))[1]
    directions = scipy.linalg.null_space(np.linalg.qr(seen / unit, mode="r"), rcond=1e-10)
    return unit, directions @ directions.T


def estimable(run: Run, part: str, rows: np.ndarray) -> np.ndarray:
    """Whether each row of a design is a combination of those that a run's one fit saw."""
    unit, projection = blind(run, part)
    rows = _with_ones(run, part, rows) / unit
    return np.abs(rows @ projection).sum(axis=1) <= 1e-7 * np.abs(rows).sum(axis=1)


def seen_levels(run: Run) -> dict[str, list[Any]]:
    """Of a run's one fit. The coding knows every group's levels, but this fit can speak only for its own."""
    job, found = run.job, {}
    if job.supports is not None:
        return job.supports[0].levels
    own = job.table_rows()[job.batch.stacked_weights() > 0]
    for design in job.source.designs.values() if job.source and len(own) else ():
        for name, values in design.levels.items():
            codes = values.codes[design.places[own]]
            found[name] = values.categories[np.unique(codes)].tolist()
    return found


def support(run: Run) -> Support:
    return Support(seen_levels(run), {part: blind(run, part) for part in run.layout.designs if aliased(run, part)[0]})
