"""Quadrature within quadrature, for one factor nested in another, where Laplace's approximation will not do.

At each node of an outer level, that level's effect is a known slope, and its rows are a fit with one factor. Louis's
identities then combine those fits as they combine rows.
"""

import threading
from dataclasses import replace

import numpy as np

from ...core.layout import Layout
from ...core.objective import Point
from ...core.quadrature import LANES
from ...families.averaged import normal_rule
from ...runtime.batch import Column, span_rows
from ...runtime.plan import Plan
from ...runtime.records import put
from ..rows import Grouped, Rows, numbered
from .laplace import FURTHEST_GUESS, AtMode, Influence, change_of
from .precision import Pattern
from .quadrature import Quadrature

# The outer nodes that go with each of the inner ladder's first rules.
_LADDER = (5, 9, 13, 19)
# How far the nodes may miss a posterior, as in ``quadrature``; and the most that one placing narrows them.
_MISPLACED, _NARROWING, _MOST_PLACINGS = 0.5, 0.25, 8
# Of a fit's rows once they are laid out in slabs. Each outer node has its own copy.
MOST_CELLS = 250_000


def outer_term(layout: Layout, levels: dict[str, np.ndarray]) -> np.ndarray:
    """For each fit, the place among the random terms of the one with fewer levels."""
    first, second = (levels[term.factor] for term in layout.random)
    return (second < first).astype(int)


def nested_cells(grouped: Grouped) -> np.ndarray:
    """About how many each fit's slabs would have, or infinity unless it has one effect nested in another."""
    layout = grouped.batch.layout
    if [own.part for own in layout.dimensions] != ["count"] * 2 or len(layout.factors) != 2:
        return np.full(len(grouped.batch), np.inf)
    rows, (fewer, more) = Rows(grouped), np.sort(list(grouped.levels.values()), axis=0)
    first, second = rows.level.values()
    pairs = np.zeros(len(first))
    pairs[np.unique(first * (second.max() + 1) + second, return_index=True)[1]] = 1
    return np.where(rows.total(pairs) == more, rows.size * (1 + LANES * fewer / more), np.inf)


class Nested:
    """The integral for some runs of Newton's method, whose ``outer`` term is the same."""

    def __init__(self, grouped: Grouped, outer: int, plan: Plan, cancelled: threading.Event) -> None:
        self.grouped, self.plan, self.cancelled, rows = grouped, plan, cancelled, Rows(grouped)
        self.layout = layout = rows.layout
        block, inner = layout.random_blocks[outer], layout.random_blocks[1 - outer]
        level, self.count = rows.level[block.term.factor], grouped.levels[block.term.factor]
        order, size = np.argsort(level, kind="stable"), np.bincount(level)
        columns = {name: rows.batch.stacked(name)[order] for name in rows.batch.columns if name != block.term.factor}
        columns["count"] = np.hstack([columns["count"], columns.pop(block.name)])
        # The outer SD becomes the count part's last coefficient.
        self.slope = layout.widths[0]
        self.places = np.insert(np.delete(np.arange(layout.size), block.span.start), self.slope, block.span.start)
        widths = [own.width + (own.name == "count") for own in layout.blocks if own is not block]
        within = replace(layout, widths=tuple(widths), random=(inner.term,))
        stacked = {name: Column(own, np.cumsum(size) - size) for name, own in columns.items()}
        self.sites = numbered(replace(rows.batch, layout=within, size=size, columns=stacked))
        self.centre, self.sd, self.sensitivity = (
            np.zeros(len(size)),
            np.ones(len(size)),
            np.zeros((len(size), layout.size)),
        )
        self.theta, self.rung = np.zeros((len(self.count), layout.size)), np.full(len(self.count), -1)
        self.nodes = np.zeros(len(self.count), int)
        self.refine(np.arange(len(self.count)))

    def _sites(self, runs: np.ndarray) -> np.ndarray:
        return span_rows((np.cumsum(self.count) - self.count)[runs], self.count[runs])

    def refine(self, runs: np.ndarray) -> bool:
        """Take the next rule for these runs, which are the only ones from here on. It says whether there is another."""
        self.rung[runs] = rung = self.rung[runs[0]] + 1
        self.rule, self.held = normal_rule(_LADDER[rung]), self._sites(runs)
        self.inner = Quadrature(self.sites.take(self.held.repeat(_LADDER[rung])), None, self.plan, self.cancelled)
        self.inner.rung[:], self.nodes[runs] = rung, self.inner.rules.points[rung]
        return rung + 1 < len(_LADDER)

    def _integrated(self, sites: np.ndarray, theta: np.ndarray) -> tuple[Point, np.ndarray]:
        """Of each site, and whether its nodes were misplaced. They are moved to its posterior."""
        (z, weights), size = self.rule, self.layout.size
        u, scale = self.centre[sites, None] + self.sd[sites, None] * z, np.ones((len(sites), len(z), size))
        scale[..., self.slope] = u
        copies = (self.held.searchsorted(sites)[:, None] * len(z) + np.arange(len(z))).ravel()
        found = self.inner.evaluate(copies, (theta[:, None, self.places] * scale).reshape(-1, size))
        joint = (
            np.nan_to_num(found.value.reshape(u.shape), nan=-np.inf, neginf=-np.inf)
            + (z * z - u * u) / 2
            + np.log(weights)
        )
        total = np.logaddexp.reduce(joint, axis=1)
        shares, back = np.exp(joint - total[:, None]), np.argsort(self.places)
        scores = (np.nan_to_num(found.gradient).reshape(scale.shape) * scale)[..., back]
        gradient = np.einsum("sk,skp->sp", shares, scores)
        scores -= gradient[:, None]
        information = np.nan_to_num(found.information).reshape(*scale.shape, size)
        information = np.einsum("sk,skp,skq,skpq->spq", shares, scale, scale, information)[:, back[:, None], back]
        information -= np.einsum("sk,skp,skq->spq", shares, scores, scores)
        point = Point(total + np.log(self.sd[sites]), gradient, information)
        mean = np.nan_to_num(shares @ z)
        variance = np.fmax(np.nan_to_num(shares @ z**2, nan=1) - mean**2, _NARROWING**2)
        self.sensitivity[sites] = np.nan_to_num(np.einsum("sk,sk,skp->sp", shares, u, scores))
        self.centre[sites] += self.sd[sites] * mean
        # A posterior that lies beyond the nodes is not narrow, but far.
        self.sd[sites] *= np.where(np.abs(mean) > 0.9 * z.max(), 1, np.sqrt(variance))
        return point, mean**2 + np.abs(np.log(variance)) > _MISPLACED

    def evaluate(self, runs: np.ndarray, theta: np.ndarray) -> Point:
        sites, count = self._sites(runs), self.count[runs]
        change = change_of(self.layout, self.theta[runs], theta).repeat(count, axis=0)
        self.centre[sites] += (self.sensitivity[sites] * change).sum(axis=1).clip(-FURTHEST_GUESS, FURTHEST_GUESS)
        self.theta[runs], each = theta, theta.repeat(count, axis=0)
        (found, misplaced), todo = self._integrated(sites, each), np.arange(len(sites))
        for _ in range(_MOST_PLACINGS):
            if not len(todo := todo[misplaced]):
                break
            point, misplaced = self._integrated(sites[todo], each[todo])
            put(found, todo, point)
        return Point(*(np.add.reduceat(own, np.cumsum(count) - count) for own in found))

    def influence(self) -> Influence:
        rows = Rows(self.grouped)
        return AtMode(rows, pattern := Pattern(rows), self.theta, np.zeros(pattern.size)).influence(checked=False)
