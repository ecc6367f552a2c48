"""The range in which a site's total would fall if it were like the others (Spiegelhalter, 2005)."""

from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy import stats

# No site adds more than this squared residual to the variance between sites, so that outliers do not hide themselves.
# The second is the mean of a normal square that is cut off there, and the third that estimate's efficiency.
_CUT, _MEAN_CUT, _EFFICIENCY = 4.0, 0.92054, 0.88
_LEAST_SD, _MOST_SD, _HALVINGS = 1e-4, 30.0, 30
_LEAST_TAIL = 1e-14


class Totals(NamedTuple):
    """Each site's null distribution: a count with these moments, whose variance has so many degrees of freedom."""

    mean: np.ndarray
    variance: np.ndarray
    df: np.ndarray

    def _of_counts(self, method: str, values: np.ndarray) -> np.ndarray:
        """Negative binomial, or binomial where the variance is below the mean."""
        excess = np.where(
            self.variance > (1 - 1e-6) * self.mean, np.maximum(self.variance / self.mean - 1, 1e-6), np.nan
        )
        trials = np.ceil(np.where(np.isnan(excess), self.mean**2 / (self.mean - self.variance), np.nan) - 1e-6)
        wide = getattr(stats.nbinom, method)(values, self.mean / excess, 1 / (1 + excess))
        return np.where(np.isnan(excess), getattr(stats.binom, method)(values, trials, self.mean / trials), wide)

    def p_values(self, observed: np.ndarray) -> np.ndarray:
        tail = np.minimum(self._of_counts("cdf", observed), self._of_counts("sf", observed - 1))
        return np.minimum(2 * special.stdtr(self.df, special.ndtri(tail)), 1)

    def limits(self, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest total whose p-value is above that share."""
        tail = special.ndtr(special.stdtrit(self.df, share / 2))
        low, high = (self._of_counts(method, np.maximum(tail, _LEAST_TAIL)) for method in ("ppf", "isf"))
        return np.where(tail < _LEAST_TAIL, 0, low), np.where(tail < _LEAST_TAIL, np.inf, high)


def between_sites(observed: np.ndarray, totals: Totals, fit: np.ndarray) -> tuple[Totals, np.ndarray]:
    """About each fit's overall ratio, and with the variance of the sites' true ratios added. Also its root."""
    overall, sites = (
        (np.bincount(fit, observed) / np.bincount(fit, totals.mean))[fit],
        np.bincount(fit, totals.mean > 0)[fit],
    )
    mean, within = overall * totals.mean, overall * totals.variance
    low, high = (np.full(len(fit), np.log(end)) for end in (_LEAST_SD, _MOST_SD))
    for _ in range(_HALVINGS):
        sd = np.exp(middle := (low + high) / 2)
        variance = within + (sd * mean) ** 2
        # The expected counts were fitted to these very sites.
        squares = np.minimum((observed - mean) ** 2 / variance * sites / (sites - 1), _CUT)
        weights = np.nan_to_num(mean**2 / variance)
        larger = np.bincount(fit, weights * np.nan_to_num(squares - _MEAN_CUT))[fit] > 0
        low, high = np.where(larger, middle, low), np.where(larger, high, middle)
    df = _EFFICIENCY * np.bincount(fit, weights**2)[fit] / weights**2 * (sites - 1) / sites
    sd = np.where(sites > 1, sd * (sd > 1.01 * _LEAST_SD), np.nan)
    return Totals(mean, within + (sd * mean) ** 2, np.where(sites > 1, np.maximum(df, 1), np.nan)), sd
