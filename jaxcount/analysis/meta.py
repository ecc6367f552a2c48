"""Inverse-variance pooling of estimates, with DerSimonian and Laird's variance between them."""

import numpy as np
from scipy import special

from ..tables.tidy import Columns


@np.errstate(all="ignore")
def combine(estimate: np.ndarray, error: np.ndarray, pool: np.ndarray, random: bool) -> Columns:
    """A row for each pool, from its members that have an estimate and an error."""
    used = np.isfinite(estimate) & np.isfinite(error) & (error > 0)
    estimate, weight = np.where(used, estimate, 0), np.where(used, error**-2.0, 0)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(pool, values)

    df = np.where(total(used) > 1, total(used) - 1, np.nan)
    q = total(weight * (estimate - (total(weight * estimate) / total(weight))[pool]) ** 2) + 0 * df
    tau2 = np.maximum(q - df, 0) / (total(weight) - total(weight**2) / total(weight))
    if random:
        weight = weight / (1 + weight * np.nan_to_num(tau2)[pool])
    return {
        "estimate": total(weight * estimate) / total(weight),
        "std_error": np.where(total(used) > 0, total(weight) ** -0.5, np.nan),
        "n_sites": np.bincount(pool),
        "n_estimated": total(used).astype(int),
        "q": q,
        "q_p_value": special.chdtrc(df, q),
        "i2": np.maximum(q - df, 0) / np.maximum(q, df),
        "tau2": tau2,
    }
