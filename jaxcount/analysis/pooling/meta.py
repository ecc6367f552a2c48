"""Inverse-variance pooling of estimates, with DerSimonian and Laird's variance between them."""

import numpy as np
from scipy import special

from ...results.tidy import Columns

# With the weight spread over more sites than this, a few large ones do no harm.
_ENOUGH_SITES = 8


def jackknife(pool: np.ndarray, weight: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """The variance of each pool's weighted mean. A site's ``pull`` is its weight times its residual."""
    count = np.bincount(pool, weight > 0)
    moves = pull / (np.bincount(pool, weight)[pool] - weight)
    return np.bincount(pool, moves**2) * (count - 1) / count


def hartung_knapp(pool: np.ndarray, weight: np.ndarray, pull: np.ndarray) -> np.ndarray:
    scatter = np.bincount(pool, np.where(weight > 0, pull**2 / weight, 0))
    return scatter / (np.bincount(pool, weight > 0) - 1) / np.bincount(pool, weight)


def _effective_sites(pool: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.bincount(pool, weight) ** 2 / np.bincount(pool, weight**2)


def allowing_for_large_sites(
    variance: np.ndarray, pool: np.ndarray, precision: np.ndarray, weight: np.ndarray, pull: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The variance of a mean effect and its degrees of freedom, which are one fewer than the sites as a rule.

    Where a few sites hold most of the ``precision``, an underestimate of tau2 lets their own effects pass for the
    mean. Hartung and Knapp's interval then misses up to 22% of the time, and the jackknife's 11%. They fail on
    different data, so the larger variance is used. Satterthwaite's degrees of freedom would cover 99.5%, and their
    geometric mean with the usual ones 93 to 99%.
    """
    count = np.bincount(pool, weight > 0)
    dominated = _effective_sites(pool, precision) < np.minimum((count + 1) / 2, _ENOUGH_SITES)
    larger = np.max([variance, jackknife(pool, weight, pull), hartung_knapp(pool, weight, pull)], axis=0)
    fewer = np.maximum((count - 1) * np.sqrt(_effective_sites(pool, weight) / count), 1)
    return np.where(dominated, larger, variance), np.where(dominated, fewer, count - 1)


@np.errstate(all="ignore")
def combine(
    estimate: np.ndarray, error: np.ndarray, df: np.ndarray, pool: np.ndarray, random: np.ndarray, small: np.ndarray
) -> Columns:
    """A row for each pool, from its members that have an estimate and an error with ``df`` degrees of freedom.

    ``random`` and ``small`` say of each pool whether its effects may differ, and whether to allow for small samples.
    """
    used = np.isfinite(estimate) & np.isfinite(error) & (error > 0)
    estimate, weight = np.where(used, estimate, 0), np.where(used, error**-2.0, 0)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(pool, values)

    def scatter(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = total(weight * estimate) / total(weight)
        return mean, total(weight * (estimate - mean[pool]) ** 2)

    count = total(used)
    others = np.where(count > 1, count - 1, np.nan)
    q = scatter(weight)[1] + 0 * others
    tau2 = np.maximum(q - others, 0) / (total(weight) - total(weight**2) / total(weight))
    # The weights are themselves estimates. Meier's variance allows for that, as does Welch's test in place of Q's.
    share, noise = weight / total(weight)[pool], np.where(used & small[pool], 1 / df, 0)
    meier, welch = 1 + 4 * total(share * (1 - share) * noise), total((1 - share) ** 2 * noise) / (count**2 - 1)
    as_f = special.fdtrc(others, 1 / (3 * welch), q / others / (1 + 2 * (count - 2) * welch))

    precision, weight = weight, weight / (1 + weight * np.nan_to_num(tau2 * random)[pool])
    mean, spread = scatter(weight)
    pull, by_model = weight * (estimate - mean[pool]), 1 / total(weight)
    # Estimates that agree exactly have no scatter to go by.
    knapp = np.where(spread > 1e-12, hartung_knapp(pool, weight, pull), by_model) + 0 * others
    knapp, knapp_df = allowing_for_large_sites(knapp, pool, precision, weight, pull)
    return {
        "estimate": mean,
        "std_error": np.where(count > 0, np.sqrt(np.where(random & small, knapp, meier * by_model)), np.nan),
        "df": np.where(random & small, knapp_df + 0 * others, 1 / total(share**2 * noise)),
        "n_sites": np.bincount(pool),
        "n_estimated": count.astype(int),
        "q": q,
        "q_p_value": np.where(welch > 0, as_f, special.chdtrc(others, q)),
        "i2": np.maximum(q - others, 0) / np.maximum(q, others),
        "tau2": tau2,
    }


def prediction_interval(table: Columns, level: float) -> tuple[np.ndarray, np.ndarray]:
    """For the effect in one more site, as Higgins, Thompson and Spiegelhalter give it. It needs three sites."""
    df = np.where(table["n_estimated"] > 2, table["n_estimated"] - 2.0, np.nan)
    margin = special.stdtrit(df, 0.5 + level / 2) * np.sqrt(table["tau2"] + table["std_error"] ** 2)
    return table["estimate"] - margin, table["estimate"] + margin
