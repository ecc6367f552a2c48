"""Each level's effects after a fit: their posterior mode, and how sure it is."""

from typing import NamedTuple

import jax
import numpy as np

from ...core.layout import Layout
from ...core.status import Status
from ...families.rowwise import SMALL_PIECE
from ...runtime.batch import Batch, pieces
from ...runtime.records import take
from ..estimates import Estimates
from ..levels import recode
from ..rows import Rows, grouped
from .laplace import AtMode
from .precision import Pattern
from .reporting import reported_coordinates


class LevelEffects(NamedTuple):
    """Of one grouping factor: a row for each fit and level, in that order, with the effects of all its terms."""

    fit: np.ndarray
    code: np.ndarray
    estimate: np.ndarray  # (levels, effects)
    # Given the coefficients: (levels, effects, effects). And the derivatives by those: (levels, effects, coefficients).
    covariance: np.ndarray
    sensitivity: np.ndarray

    def by_coefficients(self, covariance: np.ndarray) -> np.ndarray:
        """What the coefficients' own errors add to each level's covariance (Kass and Steffey, 1989)."""
        found = np.zeros(self.covariance.shape)
        for rows in np.split(np.arange(len(found)), np.flatnonzero(np.diff(self.fit)) + 1) if len(found) else ():
            found[rows] = self.sensitivity[rows] @ covariance[self.fit[rows[0]]] @ self.sensitivity[rows].mT
        return found


def _solved(layout: Layout, reported: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients in the engine's form, and their derivatives by the reported ones."""
    signs = np.ones(layout.size)
    if layout.thresholds:
        signs[: layout.per_threshold] = 0
        signs[layout.thresholds.span] = np.tile(np.r_[1, -np.ones(layout.nominal)], layout.cuts)
    theta = signs * reported[:, : layout.size]
    for block in layout.random_blocks:
        theta[:, block.span] = block.from_covariance(block.covariance(theta[:, block.span]))
    return theta, np.linalg.pinv(reported_coordinates(layout, theta)[1]) * signs


def _of_piece(batch: Batch, fits: np.ndarray, reported: np.ndarray) -> dict[str, LevelEffects]:
    batch = recode(batch)[0] if batch.layout.ordinal else batch
    layout, found = batch.layout, {}
    rows = Rows(grouped(batch.with_stacked(**{f"{name} code": batch.stacked(name) for name in layout.factors})))
    (theta, slopes), pattern = _solved(layout, reported), Pattern(rows)
    mode = AtMode(rows, pattern, theta, np.zeros(pattern.size))
    covariances = mode.covariances()
    for factor, count in rows.levels.items():
        own = [d for d, dimension in enumerate(layout.dimensions) if dimension.factor == factor]
        owner, row = np.arange(len(fits)).repeat(count), np.empty(count.sum(), int)
        row[rows.level[factor]] = np.arange(len(rows.y))
        places = np.column_stack([pattern.index[d][row] for d in own])
        u, root, low = mode.effects[places], np.zeros((len(row), len(own), len(own))), 0
        direct = np.zeros((len(row), len(own), layout.size))
        for block in (block for block in layout.random_blocks if block.term.factor == factor):
            span = slice(low, low := low + block.term.effects)
            root[:, span, span] = block.root(theta[owner, block.span])
            direct[:, span, block.span] = np.einsum("mjk,lk->ljm", block.root(np.eye(block.width)), u[:, span])
        covariance = np.array([[covariances[d, e][row] for e in own] for d in own]).transpose(2, 0, 1)
        moves = (root @ mode.sensitivity.T[places] + direct) @ slopes[owner]
        moves = np.pad(moves, ((0, 0), (0, 0), (0, reported.shape[1] - layout.size)))
        code, estimate = rows.batch.stacked(f"{factor} code")[row], (root @ u[..., None])[..., 0]
        effects = LevelEffects(fits[owner], code, estimate, root @ covariance @ root.mT, moves)
        found[factor] = take(effects, np.lexsort((code, owner)))
    return found


def joined(layout: Layout, size: int, parts: list[dict[str, LevelEffects]]) -> dict[str, LevelEffects]:
    counts = {factor: sum(own.factor == factor for own in layout.dimensions) for factor in layout.factors}
    counts |= dict.fromkeys(layout.absorbed, 2)
    empty = np.zeros(0, int)
    none = {
        factor: LevelEffects(empty, empty, np.zeros((0, q)), np.zeros((0, q, q)), np.zeros((0, q, size)))
        for factor, q in counts.items()
    }
    return jax.tree.map(lambda *own: np.concatenate(own), none, *parts)


@np.errstate(all="ignore")
def level_effects(batch: Batch, estimates: Estimates) -> dict[str, LevelEffects]:
    """By factor. A fit without estimates has no levels."""
    usable = np.flatnonzero(estimates.status < Status.NOT_CONVERGED)
    chosen = [usable[piece] for piece in pieces(batch.size[usable], SMALL_PIECE) if len(piece)]
    parts = [_of_piece(batch.take(fits), fits, estimates.theta[fits]) for fits in chosen]
    return joined(batch.layout, estimates.theta.shape[1], parts)
