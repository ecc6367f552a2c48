"""One model with each of many columns added in turn. The design is built once, and the column swapped in."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..errors import InputError
from ..runtime.batch import Column
from ..runtime.computed import Computed
from .formula import variables, with_term
from .from_table import TableInput
from .model import Model
from .model_data import ModelData, Screen
from .names import columns_among

# The key that names each fit's column.
SCREENED = "predictor"


def _with_candidate(model: Model, name: str) -> Model:
    return replace(model, formula=with_term(model.formula, name))


def _missing_each(model_data: ModelData, gaps: np.ndarray) -> np.ndarray:
    """For each row of ``gaps`` and each fit, its rows that lack the outcome or are among those gaps."""
    (values, start), rows = model_data.batch.columns["y"], gaps.shape[1]
    starts = start[start < rows]
    counts = [np.add.reduceat(gaps | own, starts, axis=1, dtype=int) for own in np.isnan(values).reshape(-1, rows)]
    return np.concatenate(counts, axis=1).ravel()


def _masked(y: np.ndarray, candidates: np.ndarray, blocks: np.ndarray, rows: slice) -> np.ndarray:
    candidate, outcome = np.divmod(blocks, len(y))
    return np.where(np.isnan(candidates[candidate, rows]), np.nan, y[outcome, rows]).ravel()


def _swapped(design: np.ndarray, column: int, candidates: np.ndarray, blocks: np.ndarray, rows: slice) -> np.ndarray:
    found = np.empty((design.shape[1], len(blocks), rows.stop - rows.start))
    found[:] = design[rows].T[:, None]
    found[column] = candidates[blocks, rows]
    np.copyto(found[column], 0, where=np.isnan(found[column]))
    return found.reshape(len(found), -1).T


def _complete(table: TableInput, model: Model, name: str) -> ModelData:
    """As if the candidate had no gaps, so that every candidate's fits share the other terms' knots and levels."""
    return replace(table.filled(name).data_for(_with_candidate(model, name)), apart=(SCREENED,))


def _alone(table: TableInput, model: Model, name: str) -> ModelData:
    model_data, values = _complete(table, model, name), table.groups.arrange(table.frame.values(name))[None]
    if not (gaps := np.isnan(values)).any():
        return model_data
    batch, y = model_data.batch, model_data.batch.columns["y"]
    y = y._replace(values=np.where(gaps, np.nan, y.values.reshape(-1, gaps.size)).ravel())
    batch = replace(batch, columns=batch.columns | {"y": y})
    return replace(model_data, batch=batch, dropped=_missing_each(model_data, gaps))


def _together(table: TableInput, model: Model, names: list[str], values: np.ndarray) -> ModelData:
    """The fits run through the outcomes and groups for the first candidate, then for the next."""
    first, (count, rows) = _complete(table, model, names[0]), values.shape
    candidate, place = np.divmod(np.arange(count * len(first.batch)), len(first.batch))
    found = first.take(place)
    columns, dropped = dict(found.batch.columns), found.dropped
    for part in first.batch.layout.family.mean_parts:
        (design, start), column = columns[part], first.names[part].index(str(names[0]))
        made = Computed(partial(_swapped, design, column, values), count, rows, design.shape[1:])
        columns[part] = Column(made, start + candidate * rows)
    if values.dtype.kind == "f" and (gaps := np.isnan(values)).any():
        y, start = columns["y"].values.reshape(-1, rows), columns["y"].start
        columns["y"] = Column(Computed(partial(_masked, y, values), count * len(y), rows), start + candidate * y.size)
        dropped = _missing_each(first, gaps)
    screen = Screen(names, candidate, place, partial(_alone, table, model))
    return replace(found, batch=replace(found.batch, columns=columns), dropped=dropped, screen=screen)


def candidates(table: TableInput, models: Sequence[Model], patterns: list[str], taken: set[str]) -> list[str]:
    """The columns to screen. ``taken`` are those that the models and groups use, but for their outcomes."""
    left = (term for model in models for term in model.parsed().outcome or ())
    taken = taken | {*(table.outcomes or variables(left, table.frame.names))}
    names = columns_among(patterns, table.frame.names, taken)
    if clash := [name for name in names if name in taken]:
        raise InputError(f"{clash[0]!r} is in the model already, so it cannot be screened.")
    return names


def screened(table: TableInput, models: Sequence[Model], names: list[str]) -> list[tuple[ModelData, int, np.ndarray]]:
    """Each job, with its model's number and its candidates' numbers. A factor is a job of its own."""
    if any(model.parts((str(names[0]),)) != model.parts() for model in models):
        raise InputError("With screen=, name the formula's own terms. A '.' would hold every candidate.")
    plain, values = table.frame.plain_numbers(names)
    numbers, values, jobs = np.flatnonzero(plain), table.groups.arrange(values.T).T, []
    for number, model in enumerate(models):
        if len(numbers):
            jobs.append((_together(table, model, [names[own] for own in numbers], values), number, numbers))
        for own in np.flatnonzero(~plain):
            model_data = table.data_for(_with_candidate(model, names[own]))
            jobs.append((replace(model_data, apart=(SCREENED,)), number, np.array([own])))
    return jobs
