"""Predictions with all rows at each level of a factor in turn, where a level only adds a number to a predictor.

Its dummy columns are then never read, so the time grows with the levels and not with their square.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from ..results.fitted import FittedModel
from ..results.predict import drift, in_the_limit, quantity
from .predictions import slopes_of
from .rows import Rows


class AtEachLevel:
    """``codings`` has, for each design, one row at each level."""

    def __init__(self, fitted: FittedModel, codings: Mapping[str, np.ndarray], kind: str) -> None:
        layout, estimates = fitted.layout, fitted.estimates
        self.fitted, self.kind = fitted, kind
        # As coefficients, by level. The columns that the factor does not move are 0.
        self.coding = np.zeros((len(codings["count"]), layout.size))
        own, places = np.zeros(layout.size, bool), {}
        for part, rows in codings.items():
            places[part] = np.arange(layout.spans[part].stop - rows.shape[1], layout.spans[part].stop)
            own[places[part]] = (rows != rows[0]).any(axis=0)
            self.coding[:, places[part]] = rows * own[places[part]]
        without = estimates._replace(theta=estimates.theta * ~own)
        self.rows = Rows(FittedModel(fitted.data, without))
        self._others = {
            part: (columns[~own[columns]], self.rows.batch.stacked(part)[:, ~own[columns]])
            for part, columns in places.items()
        }
        self._designs = {part: design for part, (_, design) in self._others.items()} | self.rows.effects.spread_slopes()
        self._drifts = drift(fitted, self.rows.batch, kind, ~own)

    def _moved(self, values: Mapping[str, np.ndarray], by: np.ndarray) -> dict[str, np.ndarray]:
        spans, size = self.fitted.layout.spans, self.rows.batch.size
        shifts = {part: by[:, spans[part]].sum(axis=1).repeat(size) for part in self._others}
        return {name: own + shifts[name] if name in shifts else own for name, own in values.items()}

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each level: the rows' predictions, and each fit's mean of their gradients."""
        estimates, rows = self.fitted.estimates, self.rows
        for coding in self.coding:
            at, gradient = self._moved(rows.at, estimates.theta * coding), np.zeros(estimates.theta.shape)
            slopes = slopes_of(rows.family, self.kind, at)
            for block in self.fitted.layout.blocks:
                if block.name in self._others:
                    columns, design = self._others[block.name]
                    gradient[:, block.span] = np.outer(rows.mean(slopes[block.name]), coding[block.span])
                    gradient[:, columns] = rows.mean(slopes[block.name][:, None] * design)
                else:
                    gradient[:, block.span] = rows.mean(block.chain_rule(slopes, self._designs))
            drifts = self._moved(self._drifts, estimates.recession_direction * coding)
            yield in_the_limit(quantity(self.fitted, at, self.kind), drifts), gradient
