"""Large input is read in place, so its owner can change it after the fit. The stored log-likelihood tells."""

from typing import Any

import numpy as np

from ..core.status import Status
from ..errors import InputError
from ..families import rowwise
from ..results.fitted import FittedModel
from ..results.support import aliased
from .rows import Rows, by_pieces

CHANGED = "The data have changed since they were fitted. Fit them again, or fit a copy if they are to be reused."
# Of the sum of the rows' terms: rounding, and what a limit that the solver only approached leaves open.
_ROUNDING, _AT_A_LIMIT = 1e-9, 1e-5


def refuse_changed(fitted: FittedModel, new: Any = None) -> None:
    """``new`` rows need the fitted ones only to know what aliasing left out."""
    if (new is None or any(aliased(fitted, part).any() for part in fitted.layout.designs)) and has_changed(fitted):
        raise InputError(CHANGED)


def has_changed(fitted: FittedModel) -> bool:
    if not fitted.data.batch.borrowed:
        return False

    def loglik(fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = Rows(fitted.take(fits))
        unit = rows.total(1.0) / rows.total(1 / rows.weights) if fitted.data.model.options.sampling else 1.0
        # Large counts' terms are small differences of large numbers.
        return rows.total(rowwise.log_prob(rows.family, rows.y, rows.at)) / unit, rows.total(np.abs(rows.y)) / unit

    (found, counts), estimates = by_pieces(fitted, loglik), fitted.estimates
    slack = np.where(estimates.status == Status.CONVERGED, _ROUNDING, _AT_A_LIMIT) * (1e3 + np.abs(estimates.loglik))
    same = np.abs(found - estimates.loglik) <= slack + 1e-13 * counts
    return bool((~same & (estimates.status < Status.NOT_CONVERGED) & np.isfinite(estimates.loglik)).any())
