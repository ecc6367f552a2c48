"""Tell a covariate's wild value from separation.

One value such as 999999999 sets the scale of its whole column. If its row is fitted perfectly, what
the other rows say about the coefficient then looks like no information at all.
"""

import numpy as np

from ..runtime.batch import Batch
from .estimates import CoefStatus, Estimates

# In typical distances from the median: where values are pulled in to, and then again as a check.
REACHES = (1e4, 1e5)


def pulled_in(batch: Batch, found: Estimates, suspect: np.ndarray) -> tuple[np.ndarray, list[Batch]]:
    """The fits with a wild value in a suspect column that seems infinite, and those fits with it tamed."""
    suspect = suspect & (found.state == CoefStatus.INFINITE)
    fits = np.flatnonzero(suspect.any(axis=1))
    if not len(fits):
        return fits, []
    batch, wild = batch.take(fits), np.zeros(len(fits), bool)
    used, ends = batch.stacked_weights() > 0, np.cumsum(batch.size)
    designs = [{name: batch.stacked(name).astype(float) for name in batch.layout.designs} for _ in REACHES]
    for name in batch.layout.designs:
        for place, column in zip(*np.nonzero(suspect[fits, batch.layout.spans[name]]), strict=True):
            rows = slice(ends[place] - batch.size[place], ends[place])
            values = designs[0][name][rows, column][used[rows]]
            distance = np.abs(values - (centre := np.median(values)))
            if distance.any() and distance.max() > REACHES[-1] * (typical := np.median(distance[distance > 0])):
                wild[place] = True
                for reach, design in zip(REACHES, designs, strict=True):
                    own = design[name][rows, column]
                    own[:] = own.clip(centre - reach * typical, centre + reach * typical)
    return fits[wild], [batch.with_stacked(**design).take(wild) for design in designs]
