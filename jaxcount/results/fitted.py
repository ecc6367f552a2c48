"""The one record of a fitted model, which every table and analysis starts from."""

from dataclasses import dataclass, replace
from typing import Any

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
