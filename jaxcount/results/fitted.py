"""The one record of a fitted model, which every table and analysis starts from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..core.layout import Layout
from ..engine.estimates import Estimates
from ..families.averaged import Averaged
from ..families.contract import Family
from ..inputs.model_data import ModelData
from ..runtime.records import take


@dataclass(frozen=True)
class FittedModel:
    """One model's data and estimates, for any number of fits. The rows are optional: a saved model has none."""

    data: ModelData
    estimates: Estimates

    def __len__(self) -> int:
        return len(self.data.batch)

    def take(self, fits: Any) -> FittedModel:
        return FittedModel(self.data.take(fits), take(self.estimates, fits))

    def by_candidate(self) -> Iterator[tuple[FittedModel, np.ndarray]]:
        """A screen as an ordinary model for each of its columns, with the places of their fits. Any other is itself."""
        if (screen := self.data.screen) is None:
            yield self, np.arange(len(self))
            return
        for candidate, fits in pd.Series(screen.candidate).groupby(screen.candidate).indices.items():
            model_data = screen.alone(screen.names[candidate]).take(screen.place[fits])
            yield FittedModel(model_data, take(self.estimates, fits)), fits

    @property
    def family(self) -> Family:
        """The distribution of one row, with any random effects integrated out."""
        layout = self.data.batch.layout
        return Averaged(layout.family) if layout.random else layout.family

    @property
    def layout(self) -> Layout:
        """The batch's layout, with the thresholds that the engine found."""
        layout = self.data.batch.layout
        return replace(layout, widths=(*layout.widths[:-1], self.estimates.theta.shape[1] - sum(layout.widths[:-1])))

    @property
    def mean_coefficients(self) -> np.ndarray:
        """How many each fit spent on its mean, which an estimate of the variance must allow for."""
        layout, fitted = self.layout, ~self.estimates.left_out
        return np.sum([fitted[:, layout.spans[part]].sum(axis=1) for part in layout.family.mean_parts], axis=0)
