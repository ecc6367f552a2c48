"""Starts for a zero part that is a step: certain beyond the last positive count, and absent before it.

That limit beats the model without inflation whenever the most extreme row is a zero, yet a climb
from a gentle slope seldom finds it.
"""

from collections.abc import Iterator

import numpy as np

from ..families import rowwise
from ..families.ordinal import FAR
from . import thresholds
from .problem import Problem

_STEPS_TRIED = 3


def step_starts(
    problem: Problem, fits: np.ndarray, plain: np.ndarray, to_beat: np.ndarray, directions: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The steps that add most to the coefficients ``plain``, which have no inflation, if they come near the best."""
    batch, span = problem.chunk.batch.take(fits), problem.layout.spans["zero"]
    weights, y, design, ends = batch.stacked_weights(), batch.stacked("y"), batch.stacked("zero"), np.cumsum(batch.size)
    at = batch.predictors(plain)
    if batch.layout.ordinal:
        cuts = thresholds.on_rows(batch, plain * np.where(thresholds.slopes(batch.layout), -1, 1))
        cuts, level = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-FAR, FAR)), np.nan_to_num(y).astype(int)
        at |= {side: cuts[np.arange(len(y)), level + step] for step, side in enumerate(thresholds.SIDES)}
    cost = np.where(weights > 0, -weights * rowwise.log_prob(problem.family, y, at), 0)
    owners, thetas = [], []
    for position, rows in enumerate(map(slice, ends - batch.size, ends)):
        zeros, positives = ((weights[rows] > 0) & kind for kind in (y[rows] == 0, y[rows] > 0))
        edge = (directions[:, position] @ design[rows][positives].T).max(axis=1)
        beyond = directions[:, position] @ design[rows][zeros].T - edge[:, None]
        gain = (beyond > 1e-9) @ cost[rows][zeros]
        # Refitting without those zeros gains some more.
        hopeful = (gain > 0) & (2 * gain + 3 - cost[rows].sum() > to_beat[position])
        _, distinct = np.unique(-np.round(gain[hopeful], 9), return_index=True)
        for best in np.flatnonzero(hopeful)[distinct[:_STEPS_TRIED]]:
            gap = beyond[best][beyond[best] > 1e-9].min()
            step = directions[best, position] - (edge[best] + gap / 2) * problem.ones("zero")[fits[position]]
            owners.append(position)
            thetas.append(plain[position].copy())
            thetas[-1][span] = step * 12 / gap
    if owners:
        yield np.array(owners), np.array(thetas)
