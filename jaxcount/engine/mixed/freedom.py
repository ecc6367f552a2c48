"""Tests and intervals that allow for the SDs being estimated from few groups.

Satterthwaite's approximation gives the degrees of freedom, and one step towards the restricted likelihood gives what
maximum likelihood takes off each variance. In a balanced trial of G sites the two make the exact t test on G - 2.
"""

from typing import Any

import numpy as np

from ...families.rowwise import SMALL_PIECE
from ...runtime.batch import pieces
from ...runtime.records import take
from ..rows import Rows
from .laplace import AtMode, Influence
from .precision import Pattern
from .problem import MixedProblem

# Beyond this a contrast lies within the groups, and only rounding ties it to their SDs.
_MOST_DF = 1e7
# An SD that stands for 0, as a share of the error of the best known level's own estimate.
_JUST_ABOVE = 0.03


def _information_slopes(problem: MixedProblem, theta: np.ndarray, influence: Influence) -> np.ndarray:
    """Minus the derivative of the fixed coefficients' information by each random one: (fits, random, size, size)."""
    slopes, low = [], 0
    for block in problem.layout.random_blocks:
        own = slice(low, low := low + block.term.effects)
        change = np.linalg.pinv(block.root(theta[:, block.span]))[:, None] @ block.root(np.eye(block.width))
        slopes.append(np.einsum("fmde,fdeij->fmij", change + change.mT, influence.pull[:, own, own]))
    return np.concatenate(slopes, axis=1)


def _off_the_boundary(
    problem: MixedProblem, fits: np.ndarray, theta: np.ndarray, bread: np.ndarray, influence: Influence
) -> tuple[np.ndarray, np.ndarray, Influence]:
    """An SD of 0 is as unsure as a small one. So take one just above, with the variance that it is expected to have."""
    j = problem.layout.diagonals
    theta, bread, influence, spent = theta.copy(), bread.copy(), take(influence, np.arange(len(fits))), theta[:, j] == 0
    small = _JUST_ABOVE * problem.start[fits[:, None], j] / np.sqrt(1 + problem.sharpness[fits, None])
    theta[:, j] += spent * small
    at_zero = np.flatnonzero(spent.any(axis=1))
    for some in (
        at_zero[piece] for piece in pieces(problem.grouped.batch.size[fits[at_zero]], SMALL_PIECE) if len(piece)
    ):
        rows = Rows(problem.grouped.take(fits[some]))
        mode = AtMode(rows, pattern := Pattern(rows), theta[some], np.zeros(pattern.size))
        covariances = mode.covariances()
        reliability = 1 - np.stack([covariances[d, d] for d in range(len(j))])
        total, squares = (rows.total(reliability**power * mode.shares()) for power in (1, 2))
        influence.pull[some] = mode.influence(checked=False).pull
        influence.signal[some] = np.where(spent[some], total, influence.signal[some])
        bread[some[:, None], j, j] += np.where(spent[some] & (squares > 0), small[some] ** 2 / (2 * squares), 0)
    return theta, bread, influence


def for_few_groups(
    problem: MixedProblem,
    fits: np.ndarray,
    theta: np.ndarray,
    bread: np.ndarray,
    influence: Influence,
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The degrees of freedom and the widening of each of ``rows``: contrasts in the coordinates being solved."""
    layout, random = problem.layout, problem.layout.is_random
    theta, bread, influence = _off_the_boundary(problem, fits, np.nan_to_num(theta), bread, influence)
    fixed, spread = bread * ~(random | random[:, None]), bread[:, random][:, :, random]
    slopes, reach = _information_slopes(problem, theta, influence), rows @ fixed
    # How each contrast's log variance moves with each random coefficient.
    moves = np.einsum("fki,fmij,fkj->fkm", reach, slopes, reach) / np.einsum("fki,fki->fk", reach, rows)[..., None]
    shortfall = np.einsum("fkm,fmn,fn->fk", moves, spread, np.einsum("fij,fmji->fm", fixed, slopes) / 2)
    df = 2 / np.einsum("fkm,fmn,fkn->fk", moves, spread, moves)

    groups = np.stack([problem.grouped.levels[own.factor][fits] for own in layout.dimensions], axis=1)
    spent = groups * np.einsum("fij,fddji->fd", fixed, influence.pull) / influence.signal
    left = np.fmax(groups - spent, 1)
    # No contrast rests on less than the factor with the fewest groups.
    least = np.where(influence.signal > 0, left, np.inf).min(axis=1, keepdims=True)
    kept = 1 - np.clip(np.nan_to_num(shortfall), 0, np.nan_to_num(1 - left / groups).max(axis=1, keepdims=True))
    df, widening = np.where(df < _MOST_DF, np.fmax(df * kept, least), np.inf), kept**-0.5

    # An SD or a correlation has those of its own dimension, of which no coefficient takes more than one.
    left = np.fmax(left, groups - (fixed.diagonal(0, 1, 2) > 0).sum(axis=1, keepdims=True))
    firsts: Any = np.cumsum([0, *(block.term.effects for block in layout.random_blocks)])
    for block, first in zip(layout.random_blocks, firsts, strict=False):
        for place, (j, _) in enumerate(block.term.entries, block.span.start):
            own, d = rows[..., place] != 0, first + j
            df = np.where(own, left[:, d, None], df)
            widening = np.where(own, np.sqrt(groups / left)[:, d, None], widening)
    return df, widening
