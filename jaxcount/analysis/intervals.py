"""The tidy table with each kind of interval."""

import numpy as np

from ..engine.estimates import PROFILE_LEVEL
from ..errors import InputError, unknown
from ..results import tidy
from ..results.fitted import FittedModel
from .refit import refit
from .resample import bootstrap_interval
from .unchanged import refuse_changed

KINDS = ("wald", "profile", "bootstrap")


def _with_ends(table: tidy.Columns, low: np.ndarray, high: np.ndarray) -> tidy.Columns:
    """An infinite estimate keeps its profile limit, since every resample of an empty cell is empty too."""
    kept = np.isinf(table["estimate"])
    return table | {name: np.where(kept, table[name], own) for name, own in (("conf_low", low), ("conf_high", high))}


def coefficients(
    fitted: FittedModel, level: float, interval: str, bootstrap: str | None, replicates: int, seed: int | None
) -> tidy.Columns:
    if interval not in KINDS:
        raise unknown("interval", interval, KINDS)
    if bootstrap is not None and interval != "bootstrap":
        raise InputError("bootstrap= goes with interval='bootstrap'.")
    table = tidy.coefficients(fitted, level)
    if interval == "wald" and fitted.estimates.profile.size and level != PROFILE_LEVEL and fitted.data.supports is None:
        refuse_changed(fitted)
        exact, slopes = (
            coefficients(fitted, level, "profile", None, replicates, seed),
            np.asarray(table["part"] == "count"),
        )
        return _with_ends(table, *(np.where(slopes, exact[end], table[end]) for end in ("conf_low", "conf_high")))
    if interval == "wald":
        return table
    cells = tidy.listed(fitted)
    if interval == "bootstrap":
        low, high, used = bootstrap_interval(fitted, level, bootstrap, replicates, seed)
        # Replicates of an SD stop at 0, so they cannot show how far above its estimate the truth may lie.
        sds = np.isin(cells[1], fitted.layout.diagonals) & fitted.data.model.small_sample
        return _with_ends(
            table, low[cells], np.where(sds, np.maximum(high[cells], table["conf_high"]), high[cells])
        ) | {"replicates": used[cells]}
    if fitted.data.model.options.cov != "model":
        raise InputError(
            "Profile intervals trust the likelihood, which sandwich, cluster and hac errors do not. Use the default."
        )
    # For least squares, the t interval is already exact.
    if fitted.layout.family.link != "identity":
        found = refit(fitted.data, profile=level)[0].estimates
        if found.low.size:
            return _with_ends(table, found.low[cells], found.high[cells])
    return table
