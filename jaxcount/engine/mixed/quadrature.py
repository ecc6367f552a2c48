"""Lay groups out in slabs for ``core.quadrature``, and keep each one's nodes on its posterior."""

import threading
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ...core.objective import Point
from ...core.quadrature import LANES, Posterior, integrate, rules
from ...core.random_effects import semidefinite_root
from ...families.rowwise import SMALL_PIECE
from ...runtime.batch import Batch, Column, pieces, span_rows
from ...runtime.chunk import Chunk
from ...runtime.plan import Plan
from ...runtime.records import put, take
from ...runtime.workers import side_by_side
from ..rows import Grouped, Rows
from .laplace import EXACT_MODE, FURTHEST_GUESS, Influence, change_of
from .modes import find_modes
from .precision import Pattern

# In posterior SDs: the last step towards a mode, where the posterior's moments will take over.
_ROUGH_MODE = 1.0
# Nodes miss a posterior by its squared distance plus the log of its variance, in their units. Past the first they are
# moved to its moments, and past the second those cannot be trusted, so its mode is sought.
_MISPLACED, _LOST = 1.2, 3.0
_MOST_PLACINGS = 5
# The slabs in one call of the kernel, and the rows past which one fit's slabs are shared among the cores.
_SLOTS, _SHARED_ROWS = 512, 1 << 17
# The entries of a Hessian that count as one of those rows.
_SQUARES_A_ROW = 16


def _in_slabs(rows: Rows) -> tuple[Batch, np.ndarray, np.ndarray]:
    """A batch of slabs, each fit's number of them, and each level's place among all their lanes."""
    ((factor, count),) = rows.levels.items()
    level, slabs = rows.level[factor], -(-count // LANES)
    size = np.bincount(level)
    # Groups of like sizes go together, since a slab is as deep as its largest.
    order = np.argsort(np.arange(len(count)).repeat(count) * (size.max() + 1) - size, kind="stable")
    lane = np.empty(len(size), int)
    lane[order] = span_rows((np.cumsum(slabs) - slabs) * LANES, count)
    cells = LANES * size[order][lane[order] % LANES == 0]
    start = np.cumsum(cells) - cells
    # NumPy sorts 16-bit keys in linear time.
    by_level = np.argsort(level.astype(np.uint16) if len(size) < 2**16 else level, kind="stable")
    first = start[lane // LANES] + lane % LANES - LANES * (np.cumsum(size) - size)
    source = np.full(cells.sum(), -1)
    source[first.repeat(size) + LANES * np.arange(len(level))] = by_level
    columns = {name: rows.batch.stacked(name).take(source, axis=0) for name in rows.batch.columns if name != factor}
    columns["y"] = np.where(source < 0, np.nan, columns["y"])
    return replace(rows.batch, size=cells, columns={n: Column(own, start) for n, own in columns.items()}), slabs, lane


def _root(covariance: np.ndarray) -> np.ndarray:
    """Of (slabs, dimensions, dimensions, LANES)."""
    return np.moveaxis(semidefinite_root(np.moveaxis(covariance, -1, 1)), 1, -1)


class Quadrature:
    """The integral for some runs of Newton's method. ``rung`` is each one's rule on the ladder.

    Nodes follow each posterior's mean and covariance from the last evaluation (Naylor and Smith, 1982). A stated
    number of ``points`` may be too few to show those, and is placed by the mode and its curvature.
    """

    def __init__(self, grouped: Grouped, points: int | None, plan: Plan, cancelled: threading.Event) -> None:
        self.grouped, self.points, self.layout = grouped, points, grouped.batch.layout
        batch, self.count, self.lane = _in_slabs(Rows(grouped))
        self.chunk, self.first = Chunk(batch, plan, cancelled), np.cumsum(self.count) - self.count
        (self.levels,) = grouped.levels.values()
        runs, slabs, q = len(self.count), len(batch), len(self.layout.dimensions)
        self.rules, self.rung = rules(q, points), np.zeros(runs, int)
        self.used = np.zeros((slabs, LANES), bool)
        self.used.flat[self.lane] = True
        self.centre, self.sensitivity = np.zeros((slabs, q, LANES)), np.zeros((slabs, q, self.layout.size, LANES))
        self.root = np.tile(np.eye(q)[..., None], (slabs, 1, 1, LANES))
        self.theta, self.placed = np.zeros((runs, self.layout.size)), np.zeros(runs, bool)

    @property
    def nodes(self) -> np.ndarray:
        return self.rules.points[self.rung]

    def refine(self, runs: np.ndarray) -> bool:
        """Take the next rule for these runs, which all have the same. It says whether there is another."""
        self.rung[runs] += 1
        return self.rung[runs[0]] + 1 < len(self.rules.points)

    def _slabs(self, runs: np.ndarray) -> np.ndarray:
        return span_rows(self.first[runs], self.count[runs])

    def _by_run(self, runs: np.ndarray, values: np.ndarray, reduction: Any = np.add) -> np.ndarray:
        return reduction.reduceat(values, np.cumsum(self.count[runs]) - self.count[runs])

    def _to_modes(self, runs: np.ndarray) -> None:
        for piece in pieces(self.grouped.batch.size[runs], SMALL_PIECE) if len(runs) else ():
            own = runs[piece]
            rows, levels = (
                Rows(self.grouped.take(own)),
                span_rows((self.levels.cumsum() - self.levels)[own], self.levels[own]),
            )
            slab, lane = np.divmod(self.lane[levels], LANES)
            start, tolerance = self.centre[slab, :, lane].T.ravel(), EXACT_MODE if self.points else _ROUGH_MODE
            effects, precision = find_modes(rows, Pattern(rows), rows.predictors(self.theta[own]), start, tolerance)
            self.centre[slab, :, lane] = effects.reshape(-1, len(levels)).T
            self.root[slab, :, :, lane] = semidefinite_root(precision.parts[0].inverse[..., 0].transpose(2, 0, 1))

    def _integrated(self, runs: np.ndarray, slabs: np.ndarray) -> tuple[Point, Posterior]:
        owner = runs.repeat(self.count[runs])
        tasks = {"theta": self.theta[owner], "centre": self.centre[slabs], "root": self.root[slabs]}
        tasks |= {"rule": self.rules.start[self.rung[owner]], "blocks": self.rules.blocks[self.rung[owner]]}
        tasks["used"] = self.used[slabs]

        def run(some: np.ndarray) -> tuple[np.ndarray, Point, Posterior]:
            static = self.layout, self.points
            point, posterior = self.chunk.run(
                integrate, static, slabs[some], take(tasks, some), slots=_SLOTS, padded=False
            )
            firsts = np.flatnonzero(np.diff(owner[some], prepend=-1))
            return owner[some][firsts], Point(*(np.add.reduceat(own, firsts) for own in point)), posterior

        # A wide design's Hessians are added up a few slabs at a time, and one large fit's slabs share the cores.
        work = self.chunk.batch.size[slabs] * (alone := len(self.count) == 1) + self.layout.size**2 // _SQUARES_A_ROW
        shares = list(pieces(work, _SHARED_ROWS))
        found = side_by_side(run, shares) if alone else map(run, shares)
        owners, point, posterior = jax.tree.map(lambda *parts: np.concatenate(parts), *found)
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        return Point(*(np.add.reduceat(own, firsts) for own in point)), posterior

    def _follow(self, runs: np.ndarray, slabs: np.ndarray, posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
        """Move the nodes to the posteriors, and say which runs' were misplaced, and which lost."""
        root, unused = self.root[slabs], ~self.used[slabs]
        shape = _root(posterior.covariance + np.eye(root.shape[1])[..., None] * unused[:, None, None])
        miss = (posterior.mean**2).sum(axis=1) + 2 * np.abs(np.log(shape.diagonal(0, 1, 2))).sum(axis=2)
        # Louis's information is a difference, which magnifies the error of a narrow posterior's variance.
        allowed = _MISPLACED * np.minimum(root.diagonal(0, 1, 2).min(axis=2), 1) ** (2 / 7)
        self.sensitivity[slabs] = np.nan_to_num(np.einsum("sdel,sepl->sdpl", root, posterior.sensitivity))
        if self.points is None:
            sound = miss < _LOST
            self.centre[slabs] += np.where(sound[:, None], np.einsum("sdel,sel->sdl", root, posterior.mean), 0)
            self.root[slabs] = np.where(sound[:, None, None], np.einsum("sdel,sefl->sdfl", root, shape), root)
        return tuple(self._by_run(runs, ~(miss < most).all(axis=1), np.logical_or) for most in (allowed, _LOST))

    def evaluate(self, runs: np.ndarray, theta: np.ndarray) -> Point:
        slabs, size = self._slabs(runs), self.layout.size
        change = change_of(self.layout, self.theta[runs], theta).repeat(self.count[runs], axis=0)
        self.centre[slabs] += np.einsum("sdpl,sp->sdl", self.sensitivity[slabs], change).clip(
            -FURTHEST_GUESS, FURTHEST_GUESS
        )
        self.theta[runs] = theta
        found = Point(np.zeros(len(runs)), np.zeros(theta.shape), np.zeros((len(runs), size, size)))
        todo, lost, sought = np.arange(len(runs)), ~self.placed[runs], np.zeros(len(runs), bool)
        for _ in range(_MOST_PLACINGS):
            self._to_modes(runs[todo[lost]])
            sought[todo[lost]] = True
            slabs = self._slabs(own := runs[todo])
            point, posterior = self._integrated(own, slabs)
            put(found, todo, point)
            misplaced, lost = self._follow(own, slabs, posterior)
            again = misplaced & ~(lost & sought[todo]) & (self.points is None)
            if not len(todo := todo[again]):
                break
            lost = lost[again]
        self.placed[runs] = self.points is None
        return found

    def influence(self) -> Influence:
        """At each run's last evaluation."""
        runs, (slabs, q, size, _) = np.arange(len(self.count)), self.sensitivity.shape
        moves = self.sensitivity.reshape(slabs, q * size, LANES)
        pull = self._by_run(runs, moves @ moves.mT).reshape(-1, q, size, q, size).swapaxes(2, 3)
        return Influence(pull, self._by_run(runs, (self.centre**2).sum(axis=2)), np.zeros((len(runs), size)))
