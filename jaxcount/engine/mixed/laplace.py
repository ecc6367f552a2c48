"""Laplace's approximation: the log joint at the effects' mode, less half the log determinant of their precision H.

The mode moves with the coefficients. With H^-1 held fixed and a multiplier for the mode's equations, the objective is
again a sum over rows (Skaug and Fournier, 2006), whose derivatives are carried through the designs as usual.
"""

from collections.abc import Mapping
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import jax
import numpy as np

from ...core.layout import Layout
from ...core.objective import Point
from ...families.averaged import normal_rule
from ...families.derivatives import RowTerms
from ...runtime.records import put, take
from ..rows import Grouped, Rows
from .modes import curvature, find_modes
from .precision import Pattern, Precision

# Of the central differences along a random predictor. They are right to about 1e-7.
_NUDGE = 1e-3
# The last step to a mode, in posterior SDs, whose square is the error that is left. A loose one serves Newton's method,
# because each evaluation goes on from the last, and they come closer and closer together.
EXACT_MODE, LOOSE_MODE = 1e-4, 0.2
# The nodes of the quadrature that estimates the approximation's error, and the flattest posterior that they spread to.
_CHECKING_NODES, _LEAST_PRECISION = 7, 0.01
# In prior SDs: the most that a linear guess may move an effect.
FURTHEST_GUESS = 2.0


def change_of(layout: Layout, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The change to guess the effects by. A well known effect goes as 1 over its loading, which bends sharply."""
    change = after - before
    for block in layout.random_blocks:
        if block.width == block.term.effects:
            change[:, block.span] *= np.nan_to_num(before[:, block.span] / after[:, block.span]).clip(0, 2)
    return change


class Influence(NamedTuple):
    """How the levels bear on the coefficients, for each fit. A sum is over the levels of one factor."""

    # The sum of the products of two dimensions' derivatives: (dimensions, dimensions, coefficients, coefficients).
    pull: np.ndarray
    # The sum of each dimension's squared estimates.
    signal: np.ndarray
    # What Laplace's approximation leaves out of the gradient, if that was estimated.
    error: np.ndarray


def _higher_terms(rows: Rows, at: Mapping[str, np.ndarray], centre: RowTerms) -> tuple[dict[str, Any], dict[Any, Any]]:
    """The first and second derivatives of the rows' Hessians along the random predictors.

    They are differences of autodiff's Hessians. Its own fourth derivatives take minutes to compile for some families.
    """

    def either_side(*parts: str) -> list[Any]:
        nudged = ({**at, **{part: at[part] + step for part in parts}} for step in (_NUDGE, -_NUDGE))
        return [rows.terms(own, rows.names).second for own in nudged]

    def bend(up: np.ndarray, down: np.ndarray, middle: np.ndarray) -> np.ndarray:
        return (up + down - 2 * middle) / _NUDGE**2

    third, fourth = {}, {}
    for part in rows.moved:
        sides = either_side(part)
        third[part] = jax.tree.map(lambda up, down: (up - down) / (2 * _NUDGE), *sides)
        fourth[part, part] = jax.tree.map(bend, *sides, centre.second)
    for a, b in combinations_with_replacement(rows.moved, 2):
        if a != b:
            both = jax.tree.map(bend, *either_side(a, b), centre.second)
            fourth[a, b] = fourth[b, a] = jax.tree.map(
                lambda s, x, y: (s - x - y) / 2, both, fourth[a, a], fourth[b, b]
            )
    return third, fourth


class AtMode:
    """The effects' mode, and the rows' terms there."""

    def __init__(
        self, rows: Rows, pattern: Pattern, theta: np.ndarray, start: np.ndarray, tolerance: float = EXACT_MODE
    ) -> None:
        self.rows, self.pattern, self.theta, self.dimensions = rows, pattern, theta, rows.dimensions
        at = rows.predictors(theta)
        self.effects = find_modes(rows, pattern, at, start, tolerance)[0]
        self.on_rows = pattern.on_rows(self.effects)
        self.at = rows.moved_by(at, self.on_rows)
        self.terms = rows.terms(self.at, rows.names)
        self.precision = Precision(pattern, pattern.packed(curvature(rows, pattern, at, self.terms)))
        # Each predictor's derivatives by some coefficients, and which. Here the effects stand still.
        self.jacobians = {name: (block.span, rows.jacobians[name]) for name, block in rows.layout.row_blocks.items()}
        for part in rows.moved:
            moves = [(own.name, u) for own, u in zip(self.dimensions, self.on_rows, strict=True) if own.part == part]
            self.jacobians[part] = slice(None), self.along([(part, 1.0), *moves])
        pulls = [
            self.along(
                [(own.name, self.terms.first[own.part])]
                + [(name, at[own.name] * self.terms.second[own.part, name]) for name in rows.names]
            )
            for own in self.dimensions
        ]
        # The mode's derivatives, by the implicit function theorem: (coefficients, effects).
        self.sensitivity = self.precision.solve(np.stack(list(map(pattern.summed, zip(*pulls, strict=True)))))

    def along(self, slopes: list[tuple[str, Any]]) -> np.ndarray:
        """The chain rule, from slopes by predictors and loadings to (coefficients, rows)."""
        found = np.zeros((self.rows.layout.size, len(self.rows.y)))
        for name, slope in slopes:
            span, jacobian = self.jacobians[name]
            found[span] += slope * jacobian
        return found

    def shares(self) -> list[np.ndarray]:
        """With these, a sum over rows counts each level once."""
        return self.pattern.on_rows(self.pattern.per_row)

    def covariances(self) -> dict[tuple[int, int], np.ndarray]:
        """Of every two dimensions, on each row."""
        found = dict(zip(self.pattern.pairs, self.precision.covariances(), strict=True))
        return found | {(e, d): own for (d, e), own in found.items()}

    def _lagrangian(self, third: dict[str, Any], fourth: dict[Any, Any]) -> tuple[dict, dict, list[np.ndarray]]:
        """The derivatives of each row's term by its predictors and loadings, and each dimension's multiplier.

        The term is l + t'l' + tr(s l'') / 2, with t the multipliers and s the covariance of the random predictors.
        """
        rows, at, (_, slope, bend), covariance = self.rows, self.at, self.terms, self.covariances()
        numbered, moved = list(enumerate(self.dimensions)), list(product(rows.moved, repeat=2))
        # The covariance of each dimension with each random predictor.
        shared = {
            (d, part): sum(covariance[d, e] * at[other.name] for e, other in numbered if other.part == part)
            for (d, _), part in product(numbered, rows.moved)
        }
        s = {(a, b): sum(at[own.name] * shared[d, b] for d, own in numbered if own.part == a) for a, b in moved}
        skew = {name: sum(s[a, b] * third[a][b, name] for a, b in moved) / 2 for name in rows.names}
        pull = self.pattern.summed([at[own.name] * skew[own.part] for own in self.dimensions])
        v = self.pattern.on_rows(self.precision.solve(pull[None])[0])
        t = {part: sum(at[own.name] * v[d] for d, own in numbered if own.part == part) for part in rows.moved}

        first = {name: slope[name] + sum(t[a] * bend[a, name] for a in t) + skew[name] for name in rows.names}
        second = {}
        for one, other in combinations_with_replacement(rows.names, 2):
            pair = one, other
            tilted = bend[pair] + sum(t[a] * third[a][pair] for a in t)
            second[pair] = tilted + sum(s[a, b] * fourth[a, b][pair] for a, b in moved) / 2
        for d, own in numbered:
            first[own.name] = v[d] * slope[own.part] + sum(shared[d, a] * bend[own.part, a] for a in t)
            for name in rows.names:
                pair = own.part, name
                second[own.name, name] = v[d] * bend[pair] + sum(shared[d, a] * third[a][pair] for a in t)
            second |= {(own.name, next_.name): covariance[d, e] * bend[own.part, next_.part] for e, next_ in numbered}
        return first, second | {(b, a): term for (a, b), term in second.items()}, v

    def _precision_changes(self, third: dict[str, Any]) -> np.ndarray:
        """The derivative of H by each coefficient, packed and with its sign turned."""
        rows, at = self.rows, self.at
        found = np.zeros((rows.layout.size, self.pattern.entries))
        for places, pair in zip(self.pattern.places, self.pattern.pairs, strict=True):
            d, e = (self.dimensions[own] for own in pair)
            bend, both = self.terms.second[d.part, e.part], at[d.name] * at[e.name]
            slopes = [(d.name, at[e.name] * bend), (e.name, at[d.name] * bend)]
            slopes += [(name, both * third[d.part][e.part, name]) for name in rows.names]
            for packed, change in zip(found, self.along(slopes), strict=True):
                np.add.at(packed, places, change)
        return found

    def point(self) -> Point:
        """It can be asked for once."""
        rows, pattern = self.rows, self.pattern
        third, fourth = _higher_terms(rows, self.at, self.terms)
        first, second, multipliers = self._lagrangian(third, fourth)
        del fourth
        hessian, gradient = np.zeros((pattern.fits, *[rows.layout.size] * 2)), np.zeros(self.theta.shape)
        each = zip(self.dimensions, pattern.index, self.on_rows, multipliers, self.shares(), strict=True)
        for own, index, u, v, share in each:
            moves = self.sensitivity.take(index, axis=1, mode="clip")
            # From here on the effects follow their mode.
            self.jacobians[own.part][1][:] += self.at[own.name] * moves
            span, jacobian = self.jacobians[own.name]
            crossed = rows.products(first[own.part] * jacobian, moves)
            hessian[:, span] += crossed
            hessian[:, :, span] += crossed.mT
            hessian -= rows.products(share * moves, moves)
            gradient -= rows.products(moves, (share * (u + v))[None])[..., 0]
        for name, (span, jacobian) in self.jacobians.items():
            gradient[:, span] += rows.products(jacobian, first[name][None])[..., 0]
            hessian[:, span] += rows.products(jacobian, self.along([(b, second[name, b]) for b in self.jacobians]))
        del first, second
        hessian += self.precision.traces(self._precision_changes(third)) / 2
        rest = np.bincount(pattern.of_effect, self.effects**2, pattern.components) + self.precision.log_determinants()
        return Point(rows.total(self.terms.value) - pattern.by_fit(rest) / 2, gradient, -(hessian + hessian.mT) / 2)

    def _error(self, d: int, place: int) -> np.ndarray:
        """In the gradient, from one dimension with the others at their modes. Its own coefficient has this place.

        A level's score for a shift of its effect is the posterior mean of u, and for its scale that of u^2. Quadrature
        gives both, and the approximation stands for them by the mode, the curvature and the skew.
        """
        rows, pattern, own = self.rows, self.pattern, self.dimensions[d]
        index, loading, u, pair = pattern.index[d], self.at[own.name], self.effects, (own.part, own.part)

        def moved_by(change: Any) -> RowTerms:
            return rows.terms(self.at | {own.part: self.at[own.part] + change}, rows.moved)

        def by_level(values: np.ndarray) -> np.ndarray:
            return np.bincount(index, values, pattern.size)

        information = -by_level(loading**2 * (bend := self.terms.second[pair]))
        sd = np.maximum(1 + information, _LEAST_PRECISION) ** -0.5
        skew = by_level(loading**3 * (moved_by(_NUDGE / 100).second[pair] - bend)) / (_NUDGE / 100) * sd**4 / 2
        sums = np.zeros((3, pattern.size))
        for z, weight in zip(*normal_rule(_CHECKING_NODES), strict=True):
            gain = by_level(moved_by(loading * z * sd[index]).value - self.terms.value) if z else 0
            height = weight * np.nan_to_num(np.exp(gain - z * sd * (u + z * sd / 2) + z**2 / 2))
            sums += height, height * z * sd, height * (z * sd) ** 2
        shift = sums[1] / sums[0] - skew
        scale = sums[2] / sums[0] - sd**2 + 2 * u * shift
        error, (span, jacobian) = np.zeros(self.theta.shape), (rows.layout.spans[own.part], rows.jacobians[own.part])
        pull = -loading * bend * np.where(information > _LEAST_PRECISION**4, shift / information, 0)[index]
        error[:, span] = rows.products(jacobian, pull[None])[..., 0]
        error[:, place] = rows.total((scale * pattern.per_row)[index]) / self.theta[:, place]
        return np.where(np.abs(self.theta[:, place, None]) > 0, error, 0)

    def influence(self, checked: bool) -> Influence:
        rows, shares, count = self.rows, self.shares(), len(self.dimensions)
        moves, pull = (
            self.pattern.on_rows(self.sensitivity),
            np.zeros((len(rows.size), count, count, *[rows.layout.size] * 2)),
        )
        for d, e in product(range(count), repeat=2):
            if self.dimensions[d].factor == self.dimensions[e].factor:
                pull[:, d, e] = rows.products(shares[d] * moves[d], moves[e])
        errors = (self._error(d, place) for d, place in enumerate(rows.layout.diagonals) if checked)
        return Influence(pull, rows.total(np.square(self.on_rows) * shares), sum(errors, np.zeros(self.theta.shape)))


class Laplace:
    """The integral for some runs of Newton's method. Each evaluation starts from the last one's modes."""

    def __init__(self, grouped: Grouped, tolerance: float, checked: bool) -> None:
        """The error is estimated only if it is ``checked``."""
        self.grouped, self.rows, self.tolerance, self.checked = grouped, Rows(grouped), tolerance, checked
        self.pattern = Pattern(self.rows)
        self._mode: AtMode | None = None
        # Once few runs are still going, they go on by themselves.
        self._few: tuple[np.ndarray, Laplace] | None = None

    def evaluate(self, runs: np.ndarray, theta: np.ndarray) -> Point:
        """The first call has every run, and each later one some of the last's."""
        if self._few is None and 4 * len(runs) <= self.pattern.fits:
            self._few = runs, Laplace(self.grouped.take(runs), EXACT_MODE, self.checked)
        if self._few is not None:
            return self._few[1].evaluate(self._few[0].searchsorted(runs), theta)
        start, everyone = np.zeros(self.pattern.size), theta
        if (last := self._mode) is not None:
            everyone = last.theta.copy()
            everyone[runs] = theta
            change = change_of(self.rows.layout, last.theta, everyone)[self.pattern.fit[self.pattern.of_effect]]
            start = last.effects + np.einsum("pe,ep->e", last.sensitivity, change).clip(-FURTHEST_GUESS, FURTHEST_GUESS)
        self._mode = last = None
        self._mode = AtMode(self.rows, self.pattern, everyone, start, self.tolerance)
        return take(self._mode.point(), runs)

    def influence(self) -> Influence:
        """At each run's last evaluation."""
        assert self._mode is not None
        found = self._mode.influence(self.checked)
        if self._few is not None:
            put(found, self._few[0], self._few[1].influence())
        return found
