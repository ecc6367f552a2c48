"""The likelihood of the slopes, with each level's intercept at its best. For Poisson that is the conditional one."""

import numpy as np

from ...core.objective import Point
from ...runtime.batch import Batch
from ..rows import Grouped, Rows
from .indicators import Indicators

# Root mean square moves of the predictor: the least and most that may be left to the intercepts after an evaluation.
EXACT, _ROUGH = 1e-6, 3e-2
# The most that one round moves any row, and the rounds that intercepts on their way to infinity may take.
_LONGEST_MOVE, _ROUNDS = 3.0, 60


class Concentrated:
    """Some fits' rows. It holds their predictors, and what the levels leave of their designs, and moves both along."""

    def __init__(self, grouped: Grouped) -> None:
        self.rows = rows = Rows(grouped)
        self.indicators, design = Indicators(rows), rows.batch.stacked("count")
        # The last column is for the working residuals.
        self._columns = np.zeros((len(rows.y), design.shape[1] + 1))
        self._columns[:, :-1] = design
        self.predictor = rows.batch.stacked("offset").copy()
        self._theta, self._fresh = np.zeros((len(rows.size), design.shape[1])), True
        self._events = self.indicators.sums(self.indicators.first, rows.weights * rows.y)

    def _linear(self, theta: np.ndarray) -> np.ndarray:
        return self.rows.times(self._columns, np.pad(theta, ((0, 0), (0, 1))))

    def _matched(self, predictor: np.ndarray) -> np.ndarray:
        """So that each level of the first factor has as many events as are expected, which is its maximum."""
        first = self.indicators.first
        expected = self.indicators.sums(first, self.rows.weights * np.exp(predictor))
        return predictor + np.log(self._events / expected)[self.indicators.codes[first]]

    def _round(self, predictor: np.ndarray, tolerance: np.ndarray) -> tuple[Point, np.ndarray, np.ndarray]:
        """The point after a Newton step of the intercepts, that step on each row, and each fit's length of it."""
        rows, columns = self.rows, self._columns
        value, first, second = rows.terms({"count": predictor}, ("count",))
        value, weights = rows.total(value), -second["count", "count"]
        residuals = first["count"] / np.maximum(weights, 1e-200)
        if len(lost := np.flatnonzero(~(np.abs(value) < 1e200))):
            # A trial that overflowed must leave the designs as they were.
            some = np.isin(rows.batch.owners, lost)
            weights[some], residuals[some], value[lost] = 1, 0, np.nan
        columns[:, -1] = residuals
        converged = self.indicators.remove(columns, weights, tolerance[:, None] / 10).converged
        sums, move, gain = rows.squares(columns, weights), residuals - columns[:, -1], np.zeros(len(value))
        if self.indicators.others:
            gain = rows.total(weights * move**2) / 2
        point = Point(np.where(converged, value + gain, np.nan), sums[:, :-1, -1], sums[:, :-1, :-1])
        return point, move, np.sqrt(2 * gain / rows.total(weights))

    def evaluate(self, theta: np.ndarray, rough: bool = False) -> Point:
        """If ``rough``, the intercepts are only as exact as a step of this length needs."""
        rows, tolerance = self.rows, np.full(len(theta), EXACT)
        change = self._linear(theta - self._theta)
        if rough and self.indicators.others:
            tolerance = (rows.total(change**2) / rows.size + self._fresh).clip(EXACT, _ROUGH)
        start = predictor = self.predictor + change
        for _ in range(_ROUNDS):
            point, move, length = self._round(predictor := self._matched(predictor), tolerance)
            predictor += move.clip(-_LONGEST_MOVE, _LONGEST_MOVE)
            if not (unfinished := length > tolerance).any():
                break
        if (lost := unfinished | np.isnan(point.value)).any():
            predictor, point.value[lost] = np.where(lost.repeat(rows.size), start, predictor), np.nan
        self.predictor, self._theta, self._fresh = predictor, theta.copy(), False
        return point

    def batch(self) -> Batch:
        """Ordinary rows with the same predictors, scores and information at the last coefficients."""
        offset = self.predictor - self._linear(self._theta)
        return self.rows.batch.with_stacked(count=self._columns[:, :-1], offset=offset)
