"""Change the coordinates of collinear designs, and find which of their columns are aliased."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..core.design_stats import independent, whitening
from ..core.setup import WHITENABLE
from ..runtime.batch import Batch
from .estimates import CoefStatus
from .problem import Problem, diagonal

# A column is aliased if this share of it, or less, is left after the earlier columns. A calendar year's
# square leaves about 1e-6, so the test needs QR: X'X would square that into the rounding noise.
_ALIASED = 1e-9


class Coordinates(NamedTuple):
    """How the coordinates being solved relate to the caller's."""

    basis: np.ndarray  # the caller's coefficients are basis @ solved
    state: np.ndarray
    # The caller's column holds only 0 and 1, or only 1.
    indicator: np.ndarray
    intercept: np.ndarray


def plain_coordinates(problem: Problem) -> Coordinates:
    size = diagonal(problem.scales.metric)
    indicator, intercept = problem.indicator, problem.indicator.copy()
    for name, found in problem.stats.items():
        intercept[:, problem.layout.spans[name]] &= np.abs(found.centre - 1) < 1e-12
    basis = np.broadcast_to(np.eye(size.shape[1]), problem.scales.metric.shape)
    return Coordinates(
        basis, np.where(size == 0, CoefStatus.ALIASED, CoefStatus.ESTIMATED).astype(np.int8), indicator, intercept
    )


def orthonormal(design: np.ndarray, margins: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """A triangular basis in which the kept columns are orthonormal, and each column's state."""
    width = design.shape[1]
    unit = np.abs(design).max(axis=0, initial=0)
    kept = list(np.flatnonzero(unit))
    full = np.asarray(np.linalg.qr(design / np.where(unit > 0, unit, 1), mode="r"))
    norms, state = np.linalg.norm(full, axis=0), np.full(width, CoefStatus.ALIASED)
    changed = np.zeros(width, bool)
    while True:
        root = np.asarray(np.linalg.qr(full[:, kept], mode="r"))
        left = np.pad(np.abs(np.diagonal(root)), (0, len(kept) - len(root))) / norms[kept]
        if not (left <= _ALIASED).any():
            break
        place = int(np.argmax(left <= _ALIASED))
        column, earlier = kept.pop(place), np.array(kept[:place])
        mix = scipy.linalg.solve_triangular(root[:place, :place], root[:place, place])
        involved = earlier[np.abs(mix) * norms[earlier] > 1e-7 * norms[column]]
        if margins is not None and margins[column, involved].all():
            changed[[*involved, column]] = True
    state[kept] = CoefStatus.ESTIMATED
    basis = np.zeros((width, width))
    basis[np.ix_(kept, kept)] = np.linalg.inv(root) / unit[kept, None]
    return basis, np.where(changed, CoefStatus.NO_REFERENCE, state)


def orthonormal_coordinates(problem: Problem, fits: np.ndarray, coordinates: Coordinates) -> Coordinates:
    basis, state, batch = coordinates.basis.copy(), coordinates.state.copy(), problem.batch
    for predictor in problem.family.predictors:
        if (name := predictor.name) not in problem.stats:
            continue
        span, gram = problem.layout.spans[name], problem.stats[name].gram[fits]
        clear = independent(problem.stats[name], WHITENABLE)[fits]
        basis[clear, span, span] = whitening(gram[clear])
        for place in np.flatnonzero(~clear):
            own = batch.take(fits[place : place + 1])
            weights = own.stacked_weights() * ((own.stacked("y") > 0) if predictor.positives_only else 1)
            scaled = own.stacked(name) * np.sqrt(weights / weights.sum())[:, None]
            basis[place, span, span], state[place, span] = orthonormal(scaled, batch.margins.get(name))
    return coordinates._replace(basis=basis, state=state)


def information_basis(problem: Problem, fits: np.ndarray, information: np.ndarray) -> np.ndarray:
    """A basis in which each design's well and poorly determined directions are separate columns."""
    basis = np.tile(np.eye(problem.layout.size), (len(fits), 1, 1))
    for name, found in problem.stats.items():
        span = problem.layout.spans[name]
        for position, fit in enumerate(fits):
            kept = np.flatnonzero(diagonal(found.gram)[fit] > 0)
            block = np.ix_(kept + span.start, kept + span.start)
            basis[position][block] = scipy.linalg.eigh(
                information[position][block], found.gram[fit][np.ix_(kept, kept)]
            )[1]
    return basis


def rebased(batch: Batch, basis: np.ndarray) -> Batch:
    designs, ends = {}, np.cumsum(batch.size)
    for name in batch.layout.designs:
        span, (values, start) = batch.layout.spans[name], batch.columns[name]
        columns = np.empty((span.stop - span.start, ends[-1]))
        for own, first, size, end in zip(basis[:, span, span], start, batch.size, ends, strict=True):
            np.matmul(own.T, values[first : first + size].T, out=columns[:, end - size : end])
        designs[name] = columns.T
    return batch.with_stacked(**designs)
