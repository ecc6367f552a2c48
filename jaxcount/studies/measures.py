"""How well one term is estimated, with Monte Carlo errors. The formulas are Morris, White and Crowther's (2019)."""

import math
from collections import defaultdict

import numpy as np

from ..results.tidy import Columns
from .tally import Tally

Row = dict[str, float]
# Those that are means over replicates, so that two methods' can be compared in pairs.
_PAIRED = ("bias", "mse", "coverage", "rejection_rate", "interval_width")
# Of all the replicates: one that gave nothing counts as 0.
_SHARES = ("coverage", "rejection_rate")


def with_errors(**measures: tuple[float, float]) -> Row:
    return {
        name + end: value for name, pair in measures.items() for end, value in zip(("", "_mcse"), pair, strict=True)
    }


def rejected(p_values: np.ndarray, level: float) -> np.ndarray:
    # A bootstrap's p-value can equal the level exactly, and then rejects.
    return np.where(np.isnan(p_values), np.nan, p_values <= round(1 - level, 12))


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


@np.errstate(all="ignore")
def scores(found: Columns, truth: float, level: float) -> Columns:
    """Each replicate's part in each measure, and NaN where it has none."""
    estimate, error, low, high = (found[name] for name in ("estimate", "std_error", "conf_low", "conf_high"))
    return {
        "replicate": found["replicate"],
        "estimate": estimate,
        "finite": _finite(estimate),
        "error": np.where(np.isinf(estimate), np.inf, error),
        "variance": error**2,
        "squared": (estimate - truth) ** 2,
        "bias": _finite(estimate) - truth,
        "mse": (_finite(estimate) - truth) ** 2,
        # An estimate on its boundary has no interval but itself.
        "coverage": (((low <= truth) & (truth <= high)) | (estimate == truth)) + 0 * truth,
        "rejection_rate": rejected(found["p_value"], level),
        "interval_width": _finite(high - low),
    }


class Performance:
    def __init__(self, truth: float) -> None:
        self.truth = truth
        self.tallies = {name: Tally(median=True) for name in ("estimate", "error", "squared")}
        self.tallies |= {name: Tally() for name in ("finite", "variance", *_PAIRED)}

    def add(self, scores: Columns) -> None:
        for name, tally in self.tallies.items():
            tally.add(scores[name])

    def row(self, replicates: int = 1) -> Row:
        own = self.tallies
        n, sd, (variance, variance_error) = own["finite"].n, own["finite"].sd, own["variance"].mean()
        sd_error, error = 1 / math.sqrt(2 * max(n - 1, 1)), math.sqrt(variance)
        ratio, error_error = error / (sd or math.nan), variance_error / (2 * variance or math.nan)
        median, median_error = own["estimate"].median()
        return {"truth": self.truth, "n_used": n} | with_errors(
            mean_estimate=own["finite"].mean(),
            bias=own["bias"].mean(),
            empirical_se=(sd, sd * sd_error),
            model_se=(error, error * error_error),
            relative_se_error=(100 * (ratio - 1), 100 * ratio * math.hypot(error_error, sd_error)),
            mse=own["mse"].mean(),
            coverage=own["coverage"].share(replicates),
            interval_width=own["interval_width"].mean(),
            rejection_rate=own["rejection_rate"].share(replicates),
            median_estimate=(median, median_error),
            median_bias=(median - self.truth, median_error + 0 * self.truth),
            median_model_se=own["error"].median(),
            median_squared_error=own["squared"].median(),
        )


class Difference:
    """One method less another, in the same replicates."""

    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = defaultdict(Tally)

    @np.errstate(all="ignore")
    def add(self, ours: Columns, theirs: Columns) -> None:
        _, here, there = np.intersect1d(ours["replicate"], theirs["replicate"], True, True)
        either = np.union1d(ours["replicate"], theirs["replicate"])
        for name in _PAIRED:
            if name not in _SHARES:
                self.tallies[name].add(ours[name][here] - theirs[name][there])
            elif not any(np.isnan(own[name]).all() for own in (ours, theirs)):
                a, b = (
                    np.bincount(either.searchsorted(own["replicate"]), np.nan_to_num(own[name]), len(either))
                    for own in (ours, theirs)
                )
                self.tallies[name].add(a - b)
        a, b = ours["finite"][here], theirs["finite"][there]
        for name, values in (("ours", a + 0 * b), ("theirs", b + 0 * a), ("gap", a - b)):
            self.tallies[name].add(values)

    def row(self, replicates: int = 1) -> Row:
        for tally in (self.tallies[name] for name in _SHARES if self.tallies[name].n):
            tally.add(np.zeros(max(replicates - tally.n, 0)))
        ours, theirs = (self.tallies[name].sd or math.nan for name in ("ours", "theirs"))
        correlation = (ours**2 + theirs**2 - self.tallies["gap"].sd ** 2) / (2 * ours * theirs)
        ratio, spread = (theirs / ours) ** 2, max(1 - correlation**2, 0) / max(self.tallies["gap"].n - 1, 1)
        return with_errors(
            **{f"{name}_difference": self.tallies[name].mean() for name in _PAIRED},
            precision_gain=(100 * (ratio - 1), 200 * ratio * math.sqrt(spread)),
        )


MEASURES, DIFFERENCES = (
    [name for name in row if f"{name}_mcse" in row] for row in (Performance(0).row(), Difference().row())
)
