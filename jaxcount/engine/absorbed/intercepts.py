"""Each level's intercept after a fit, for predictions and residuals."""

import jax
import numpy as np

from ...core.status import Status
from ...runtime.batch import Batch
from ...runtime.records import take
from ..estimates import Estimates
from ..mixed.level_effects import LevelEffects, joined
from ..rows import Rows
from .blocks import pieces
from .concentrated import Concentrated
from .indicators import Indicators
from .prepare import centred_offset, with_events

_TOLERANCE = 1e-11
# Finer than slopes need, since a level's small counts may be all that links huge ones.
_PREDICTIONS = 1e-7
# The mean of a level with no events is 0. Its log stays finite, so that rows of zeros keep their probability of 1.
NO_EVENTS = -100.0


def _of_piece(batch: Batch, fits: np.ndarray, theta: np.ndarray, scale: np.ndarray) -> dict[str, LevelEffects]:
    """A second effect is 0 in sum for the combinations of levels that the rows can speak for, and for no others."""
    codes = {f"{factor} code": batch.stacked(factor) for factor in batch.layout.absorbed}
    grouped = with_events(batch.with_stacked(offset=batch.predictors(theta)["count"], **codes))[0]
    indicators, rows = Indicators(grouped), Rows(grouped)
    known, design = rows.batch.stacked("offset"), np.array(rows.batch.stacked("count"), float, order="C")
    alone = rows.batch.with_stacked(offset=centred_offset(indicators, known, rows.weights), count=design[:, :0])
    (concentrated := Concentrated(grouped._replace(batch=alone))).evaluate(theta[:, :0], exact=_PREDICTIONS)
    rng, weights = np.random.default_rng(0), rows.weights * np.exp(concentrated.predictor)
    probes = {factor: rng.random(count.sum()) for factor, count in rows.levels.items()}
    probed = sum(probes[factor][codes] for factor, codes in rows.level.items())

    def explaining(columns: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        return indicators.remove(columns, weights, _TOLERANCE**2 * indicators.sums_of_squares(columns, weights)).effects

    # Equal weights, because a row with a mean of nearly 0 still shows what its levels sum to.
    effects = explaining(np.column_stack([concentrated.predictor - known, probed]), rows.weights)
    moves, found = explaining(design, weights), {}
    for factor, own in effects.items():
        own[:, 1] -= probes[factor]
        owner, code = indicators.owners[factor], np.empty(len(own), int)
        code[rows.level[factor]] = rows.batch.stacked(f"{factor} code")
        covariance, sensitivity = np.zeros((len(own), 2, 2)), np.zeros((len(own), 2, theta.shape[1]))
        covariance[:, 0, 0], sensitivity[:, 0] = scale[owner] / np.bincount(rows.level[factor], weights), -moves[factor]
        stride, seen = batch.stacked(factor).max() + 1, batch.stacked_weights() > 0
        empty = np.setdiff1d((batch.owners * stride + batch.stacked(factor))[seen], owner * stride + code)
        rest = (np.zeros((len(empty), *values.shape[1:])) for values in (covariance, sensitivity))
        aside = LevelEffects(
            fits[empty // stride], empty % stride, np.tile([NO_EVENTS, np.nan], (len(empty), 1)), *rest
        )
        fitted = LevelEffects(fits[owner], code, own, covariance, sensitivity)
        whole = jax.tree.map(lambda *parts: np.concatenate(parts), fitted, aside)
        found[factor] = take(whole, np.lexsort((whole.code, whole.fit)))
    return found


@np.errstate(all="ignore")
def intercepts(batch: Batch, estimates: Estimates) -> dict[str, LevelEffects]:
    """By factor. With several, only a row's sum has a meaning."""
    usable, scale = np.flatnonzero(estimates.status < Status.NOT_CONVERGED), np.nan_to_num(estimates.scale, nan=1)
    chosen = [usable[piece] for piece in pieces(batch.size[usable]) if len(piece)]
    parts = [_of_piece(batch.take(fits), fits, estimates.theta[fits], scale[fits]) for fits in chosen]
    return joined(batch.layout, estimates.theta.shape[1], parts)
