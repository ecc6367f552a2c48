"""The sandwich over rows: HC2, and Satterthwaite's degrees of freedom for it.

A row with several predictors has a leverage for each, so that a hurdle's one positive count in an arm is seen to
decide the count part but not the zero part.
"""

from collections.abc import Mapping
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...core import likelihood, tiles
from ...core.layout import Layout
from ...families.derivatives import RowTerms, derivatives
from ...xla.fusion import NARROW, apart
from ...xla.products import Products, add_up, times
from ..problem import Problem

# A unit whose leverage is this close to 1 is fitted exactly, and its residual says nothing.
EXACT = 1e-6


class Meat(NamedTuple):
    """Sums over a fit's rows or clusters. Each matrix goes between two breads. ``Estimates`` says what they are."""

    scores: np.ndarray
    working: np.ndarray
    spread: np.ndarray
    lost: np.ndarray
    # Of each contrast.
    df: np.ndarray
    widening: np.ndarray


class _Matrix(IntEnum):
    SPREAD = 0
    LOST = 1
    WORKING = 2


class _Pass:
    """One pass over a tile: its derivatives and, if wanted, its leverages."""

    def __init__(self, layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any], number: Array, order: int):
        self.layout, self.number, self.names = layout, number, list(layout.row_blocks)
        self.tile, at = likelihood.load(layout, data, task, task["theta"], number)
        terms = derivatives(lambda at: layout.family.log_prob(self.tile["y"], at), at, self.names, order)
        self.first, self.second = tiles.weigh(1.0 * (self.tile["weights"] > 0), (terms.first, terms.second))
        ones = jnp.ones_like(self.tile["y"])[None]
        designs = likelihood.jacobians(layout, self.tile)
        self.designs = {name: ones if design is None else design for name, design in designs.items()}

    def span(self, name: str) -> slice:
        return self.layout.row_blocks[name].span

    def along(self, matrix: Array, name: str) -> Array:
        """How each of the matrix's rows, as a change of the coefficients, moves a predictor."""
        return apart(self.number, lambda: times(matrix[:, self.span(name)], self.designs[name]))

    def leverages(self, bread: Array, sampling: bool) -> dict[str, Array]:
        def compute() -> dict[str, Array]:
            found = dict.fromkeys(self.names, jnp.zeros_like(self.tile["y"]))
            for (a, b), bend in self.second.items():
                moved = self.along(bread[self.span(a)], b) * self.designs[a]
                share = -bend * (moved.sum(axis=0) if len(moved) > NARROW else reduce(jnp.add, moved))
                found |= {name: found[name] + share for name in {a, b}}
            if self.layout.thresholds:
                # Only the gaps between these three matter to a row.
                together = ("count", *self.layout.thresholds.row_names)
                found |= dict.fromkeys(together, reduce(jnp.add, (found[name] for name in together)))
            # A frequency stands for that many rows, whereas a sampling weight scales one row.
            scale = self.tile["weights"] if sampling else 1.0
            return {name: jnp.maximum(1 - jnp.abs(1 - scale * own), 0) for name, own in found.items()}

        return apart(self.number, compute)


def _stretch(leverage: Array) -> Array:
    return jnp.where(leverage < 1 - EXACT, lax.rsqrt(jnp.maximum(1 - leverage, EXACT)), 0.0)


def score_products(static: tuple[Layout, bool, bool], data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    layout, sampling, corrected = static
    stages = layout.stages

    def scores(number: Array) -> Array:
        own = _Pass(layout, data, task, number, order=1 + corrected)
        first = own.first
        if corrected:
            leverages = own.leverages(task["bread"], sampling)
            first = apart(number, lambda: {a: own.first[a] * _stretch(h) for a, h in leverages.items()})
        terms = {name: score * own.designs[name] for name, score in first.items()}
        return jnp.concatenate([reduce(jnp.add, map(terms.__getitem__, block.row_names)) for block in layout.blocks])

    def products(index: Array) -> Products:
        zeros = jnp.zeros((layout.size, tiles.length(data)))
        total = lax.fori_loop(index * stages, (index + 1) * stages, lambda number, sofar: sofar + scores(number), zeros)
        weights = apart(index, lambda: tiles.load(data, task, index)["weights"] ** (1 + sampling))
        return Products(weights, total, total)

    return add_up(products, tiles.in_fit(data, task))


def row_freedom(static: tuple[Layout, bool], data: Mapping[str, Array], task: Mapping[str, Any]) -> Any:
    """One of the matrices, the rows fitted exactly, and the mean and half the variance of each contrast's variance."""
    layout, sampling = static

    def products(number: Array) -> Any:
        own = _Pass(layout, data, task, number, order=2)
        weights, leverages = own.tile["weights"], own.leverages(task["bread"], sampling)
        again = weights if sampling else 1.0
        stretch = apart(number, lambda: {name: _stretch(h) for name, h in leverages.items()})
        moves = {name: own.along(task["directions"], name) for name in own.names}

        def share(scale: Mapping[str, Array]) -> Array:
            terms = (
                (-(1 + (a != b)) * again * bend * scale[a] * scale[b]) * moves[a] * moves[b]
                for (a, b), bend in own.second.items()
            )
            each = reduce(jnp.add, terms)
            return jnp.where(task["joint"], each.sum(axis=0), each)

        def factor(name: str) -> Array:
            spread = jnp.sqrt(leverages[name]) * stretch[name]
            kept = jnp.where(task["matrix"] == _Matrix.LOST, stretch[name] == 0, 1.0)
            return jnp.where(task["matrix"] == _Matrix.SPREAD, spread, kept)

        plain = apart(number, lambda: share({name: 1.0 * (value > 0) for name, value in stretch.items()}))
        squared = apart(number, lambda: plain * share(stretch))
        second = {(a, b): again * bend * factor(a) * factor(b) for (a, b), bend in own.second.items()}
        exact = 1.0 * (reduce(jnp.minimum, stretch.values()) == 0)
        terms = likelihood.by_coefficient(layout, own.tile, RowTerms(exact, {}, second))
        return terms, Products(weights, plain), Products(weights, squared)

    terms, mean, variance = add_up(products, layout.stages * tiles.in_fit(data, task))
    point = likelihood.assembled(layout, RowTerms(*terms))
    return point.information, point.value, mean[:, 0], variance[:, 0]


def scores(problem: Problem, fits: np.ndarray, theta: np.ndarray, bread: np.ndarray, corrected: bool) -> np.ndarray:
    static = problem.layout, problem.options.sampling, corrected
    return problem.chunk.run(score_products, static, fits, {"theta": theta} | ({"bread": bread} if corrected else {}))


def freedom(
    problem: Problem, fits: np.ndarray, theta: np.ndarray, bread: np.ndarray, contrasts: np.ndarray, joint: bool
) -> Meat:
    """All of the meat but its scores. The degrees of freedom are a lower bound, exact where leverages are equal."""
    size, count = problem.layout.size, contrasts.shape[1]
    # So many contrasts at a time, whatever their number, because each number would compile.
    directions = np.pad(contrasts @ bread, ((0, 0), (0, -count % size), (0, 0)))

    def run(matrix: _Matrix, some: Any = slice(None), first: int = 0) -> Any:
        task = {"theta": theta[some], "bread": bread[some], "directions": directions[some, first : first + size]}
        task |= {"matrix": np.full(len(fits[some]), int(matrix)), "joint": np.full(len(fits[some]), joint)}
        return problem.chunk.run(row_freedom, (problem.layout, problem.options.sampling), fits[some], task)

    found = [run(_Matrix.SPREAD, first=first) for first in range(0, count, size)]
    spread, exact = found[0][:2]
    mean, variance = (np.hstack([own[place] for own in found])[:, :count] for place in (2, 3))
    lost, working = np.zeros_like(bread), np.zeros((len(fits), 0, 0))
    if len(some := np.flatnonzero(exact > 0)):
        lost[some] = run(_Matrix.LOST, some)[0]
    if problem.options.sampling:
        working = run(_Matrix.WORKING)[0]
    # Hotelling's degrees of freedom, for contrasts that are uncorrelated and of variance 1.
    square = mean * (mean + 1) / 2 if joint else mean**2
    return Meat(np.zeros_like(bread), working, spread, lost, square / variance, np.ones(mean.shape))
