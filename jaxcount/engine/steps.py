"""Starts for a zero part that is a step: certain beyond the last positive count, and absent before it.

That limit beats the model without inflation whenever the most extreme row is a zero, yet a climb
from a gentle slope seldom finds it.
"""

from collections.abc import Iterator

import numpy as np

from ..families import rowwise
from .newton import Climb
from .problem import Problem, diagonal

_OBLIQUE_DIRECTIONS = 64
_STEPS_TRIED = 3


def zero_directions(problem: Problem, fits: np.ndarray) -> np.ndarray:
    """Coefficients of standardised zero predictors, (directions, fits, columns): each column's, then mixtures."""
    found = problem.surveys["zero"]
    centre, width = found.centre[fits], found.centre.shape[1]
    spread = diagonal(found.gram)[fits] - centre**2
    varies = spread > 1e-9 * diagonal(found.gram)[fits]
    mixtures = np.random.default_rng(0).normal(size=(_OBLIQUE_DIRECTIONS if width > 2 else 0, width))
    axes = np.eye(width)[varies.any(axis=0)]
    raw = np.concatenate([axes, mixtures])[:, None] * np.where(varies, spread**-0.5, 0)
    mean = np.einsum("dfi,fi->df", raw, centre)
    size = np.sqrt(np.einsum("dfi,fij,dfj->df", raw, found.gram[fits], raw) - mean**2)
    unit = np.nan_to_num((raw - mean[..., None] * problem.ones("zero")[fits]) / size[..., None])
    return np.stack([unit, -unit], axis=1).reshape(-1, *centre.shape)


def step_starts(
    problem: Problem, fits: np.ndarray, plain: Climb, to_beat: np.ndarray, directions: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The steps that gain most over the fit without inflation, if they come near the best so far."""
    if not len(directions):
        return
    batch, spans = problem.chunk.batch.take(fits), problem.layout.spans
    weights, y = batch.stacked_weights(), batch.stacked("y")
    at = batch.predictors(plain.theta)
    cost = np.where((y == 0) & (weights > 0), -weights * rowwise.log_prob(problem.family, np.zeros(len(y)), at), 0)
    design, ends = batch.stacked("zero"), np.cumsum(batch.size)
    owners, thetas = [], []
    for position, rows in enumerate(map(slice, ends - batch.size, ends)):
        zeros, positives = cost[rows] > 0, (y[rows] > 0) & (weights[rows] > 0)
        edge = (directions[:, position] @ design[rows][positives].T).max(axis=1)
        beyond = directions[:, position] @ design[rows][zeros].T - edge[:, None]
        gain = (beyond > 1e-9) @ cost[rows][zeros]
        # Refitting without those zeros gains some more.
        hopeful = (gain > 0) & (plain.loglik[position] + 2 * gain + 1 > to_beat[position])
        _, distinct = np.unique(-np.round(gain[hopeful], 9), return_index=True)
        for best in np.flatnonzero(hopeful)[distinct[:_STEPS_TRIED]]:
            gap = beyond[best][beyond[best] > 1e-9].min()
            theta = plain.theta[position].copy()
            step = directions[best, position] - (edge[best] + gap / 2) * problem.ones("zero")[fits[position]]
            theta[spans["zero"]] = step * 12 / gap
            owners.append(position)
            thetas.append(theta)
    if owners:
        yield np.array(owners), np.array(thetas)
