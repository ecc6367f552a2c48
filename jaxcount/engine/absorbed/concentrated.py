"""The likelihood of the slopes, with each level's intercept at its best. For Poisson that is the conditional one."""

from functools import partial

import numpy as np

from ...core.objective import Point
from ...runtime.batch import Batch
from ..rows import Grouped
from .blocks import Block
from .indicators import Indicators

# Root mean square moves of the predictor: the least and most that may be left to the intercepts after an evaluation.
_EXACT, _ROUGH = 1e-6, 3e-2
# The most that a round raises the log of a mean past 0, and the rounds that intercepts may take if they run off.
_LONGEST_MOVE, _ROUNDS = 3.0, 60
# Below what Newton's method takes for no information. It stops intercepts that run off from spoiling the others.
_LEAST_WEIGHT = 1e-17
# For each row, the most weight that those mean squares are over. Huge counts would hide the levels with small ones.
_MOST_WEIGHT = 10


class Concentrated:
    """Some fits' rows. It holds their predictors, and what the levels leave of their designs, and moves both along."""

    def __init__(self, grouped: Grouped) -> None:
        self._batch, self.indicators, design = grouped.batch, Indicators(grouped), grouped.batch.stacked("count")
        self._theta, self._size = (
            np.zeros((len(grouped.batch), design.shape[1])),
            np.full((len(grouped.batch), 1), np.nan),
        )
        # The intercept's column is zeros. A last one is for the working residuals.
        self._used = np.flatnonzero([column.any() for column in design.T])
        self._columns, (self._weights, self._residuals) = (
            np.zeros((len(design), len(self._used) + 1)),
            np.zeros((2, len(design))),
        )
        self.indicators.each(lambda block: np.copyto(self._columns[block.span, :-1], design[block.span, self._used]))
        self.predictor = grouped.batch.stacked("offset").copy()
        self._events = {
            factor: self.indicators.sums(factor, lambda block: block.rows.weights * block.rows.y)
            for factor in self.indicators.others
        }
        self._own_events = {own: own.sums(own.first, own.rows.weights * own.rows.y) for own in self.indicators.blocks}

    def _linear(self, theta: np.ndarray, block: Block) -> np.ndarray:
        return block.rows.times(self._columns[block.span], np.pad(theta[:, self._used], ((0, 0), (0, 1))))

    def _expected(self, block: Block) -> np.ndarray:
        return block.rows.weights * np.exp(self.predictor[block.span])

    def _add(self, moves: np.ndarray, factor: str, block: Block) -> None:
        self.predictor[block.span] += moves[block.codes[factor]]

    def _match_first(self, block: Block) -> None:
        """Give each level as many events as it has, which is its maximum given all else."""
        self._add(np.log(self._own_events[block] / block.sums(block.first, self._expected(block))), block.first, block)

    def _match_others(self) -> None:
        self.indicators.each(self._match_first)
        for factor, events in self._events.items():
            moves = np.log(events / self.indicators.sums(factor, self._expected))
            self.indicators.each(partial(self._add, moves, factor))

    def _terms(self, block: Block) -> np.ndarray:
        self._match_first(block)
        value, first, second = block.rows.terms({"count": self.predictor[block.span]}, ("count",))
        value, weights = block.rows.total(value), np.maximum(-second["count", "count"], _LEAST_WEIGHT)
        residuals = first["count"] / weights
        if (lost := ~(np.abs(value) < 1e200)).any():
            # A trial that overflowed must leave the designs as they were.
            some = lost.repeat(block.rows.size)
            weights[some], residuals[some], value[lost] = 1, 0, np.nan
        self._weights[block.span] = weights
        self._columns[block.span, -1] = self._residuals[block.span] = residuals
        return value

    def _explained(self, block: Block) -> np.ndarray:
        """Put the Newton step in the residuals' place. It gives its weighted sum of squares, and its overreach."""
        move = np.subtract(self._residuals[block.span], self._columns[block.span, -1], out=self._residuals[block.span])
        reach = move / np.maximum(-self.predictor[block.span], _LONGEST_MOVE)
        return np.array([block.rows.total(block.weights * move**2), np.maximum.reduceat(reach, block.rows.start)])

    def _step(self) -> np.ndarray:
        """Take as much of it as is safe, and give the weighted sum of squares of the whole."""
        squares, reach = np.stack(self.indicators.each(self._explained), axis=1)
        if (share := 1 / np.maximum(reach.max(axis=0), 1)).min() < 1:
            self._residuals *= share.repeat(self._batch.size)
        self.predictor += self._residuals
        return squares.sum(axis=0)

    def _round(self, tolerance: np.ndarray) -> tuple[Point, np.ndarray]:
        """The point after a Newton step of the intercepts, and each fit's length of that step."""
        indicators, columns = self.indicators, self._columns
        value, squares = indicators.total(self._terms), np.zeros(len(tolerance))
        weight = indicators.total(lambda block: block.rows.total(self._weights[block.span]))
        weight = np.minimum(weight, _MOST_WEIGHT * self._batch.size)
        if indicators.others and np.isnan(self._size).any():
            self._size = indicators.sums_of_squares(columns, self._weights)
        size = np.column_stack([self._size[:, :-1], weight])
        solved = indicators.remove(columns, self._weights, size * (tolerance[:, None] / 10) ** 2).converged
        sums = indicators.total(lambda block: block.rows.squares(columns[block.span], block.weights))
        if indicators.others:
            squares, self._size = self._step(), np.fmax(sums.diagonal(0, 1, 2), 1e-3 * self._size)
        gradient, information = np.zeros(self._theta.shape), np.zeros((*self._theta.shape, self._theta.shape[1]))
        gradient[:, self._used], information[:, *np.ix_(self._used, self._used)] = sums[:, :-1, -1], sums[:, :-1, :-1]
        return Point(value + squares / 2, gradient, information), np.where(solved, np.sqrt(squares / weight), np.inf)

    def evaluate(self, theta: np.ndarray, rough: bool = False, exact: float = _EXACT) -> Point:
        """If ``rough``, the intercepts are only as exact as a step of this length needs."""
        change, fresh = (
            np.concatenate(self.indicators.each(partial(self._linear, theta - self._theta))),
            np.isnan(self._size).any(),
        )
        start, tolerance, size = self.predictor + change, np.full(len(theta), exact), self._batch.size
        self.predictor, self._theta = start.copy(), theta.copy()
        if rough and self.indicators.others:
            tolerance = (np.add.reduceat(change**2, np.cumsum(size) - size) / size + fresh).clip(_EXACT, _ROUGH)
        # These sweeps cost far less than a round, and save some.
        for _ in range(bool(self.indicators.others) * (1 + 2 * fresh)):
            self._match_others()
        for _ in range(_ROUNDS):
            point, length = self._round(tolerance)
            if not (unfinished := length > tolerance).any():
                break
        if (lost := unfinished | np.isnan(point.value)).any():
            self.predictor, point.value[lost] = np.where(lost.repeat(size), start, self.predictor), np.nan
        return point

    def only(self, fits: np.ndarray) -> Concentrated:
        """Some of the fits, from where they are."""
        levels = {factor: count[fits] for factor, count in self.indicators.levels.items()}
        return Concentrated(Grouped(self.batch().take(fits), levels))

    def batch(self) -> Batch:
        """Ordinary rows with the same predictors, scores and information at the last coefficients."""
        design = np.zeros((self._theta.shape[1], len(self.predictor)))
        design[self._used] = self._columns[:, :-1].T
        offset = self.predictor - np.concatenate(self.indicators.each(partial(self._linear, self._theta)))
        return self._batch.with_stacked(count=design.T, offset=offset)
