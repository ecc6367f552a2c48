"""Which first climbs may have missed a better maximum. bench/stress.py measures what these rules let through."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from ...core import likelihood, tiles
from ...core.layout import Layout
from ...core.newton import NewtonResult
from ...families.derivatives import derivatives
from ...xla.fusion import apart
from ...xla.products import Products, add_up
from ..problem import Problem, diagonal
from .zero_steps import smooth_zero


def _mean_variance(problem: Problem, fits: np.ndarray, result: NewtonResult, name: str) -> np.ndarray:
    """The sampling variance of a predictor, averaged over rows."""
    span = problem.layout.spans[name]
    return np.einsum("fij,fij->f", result.covariance[:, span, span], problem.scales.metric[fits][:, span, span])


def loose_mean(problem: Problem, fits: np.ndarray, result: NewtonResult) -> np.ndarray:
    """Whether the count slopes are so ill determined that steep ones may do better."""
    span, centre = problem.layout.spans["count"], problem.stats["count"].centre[fits]
    level = np.einsum("fi,fij,fj->f", centre, result.covariance[:, span, span], centre)
    return ~result.regular | (_mean_variance(problem, fits, result, "count") - level > 0.07)


def _zeros_lie_apart(problem: Problem, fits: np.ndarray) -> np.ndarray:
    """Whether some covariate spreads much further over all rows than over the positive counts."""
    whole, positives = problem.whole.pivots[fits], problem.positives.pivots[fits]
    return ((whole > 1.5 * positives) & (diagonal(problem.whole.gram)[fits] > 0)).any(axis=1)


def curvature_scores(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Array:
    """For each zero covariate, roughly the score statistic for adding its square."""

    def products(index: Array) -> Any:
        tile, at = likelihood.load(layout, data, task, task["theta"], index)
        score = derivatives(lambda at: layout.family.kernel(tile["y"], at), at, ["zero"], 1).first["zero"]
        pull, variance = tiles.weigh(tile["weights"], (score, score**2))
        bend = apart(index, lambda: (tile["zero"] - task["centre"][:, None]) ** 2 - task["spread"][:, None])
        return Products(pull, bend), Products(variance, bend**2)

    pull, variance = add_up(products, tiles.in_fit(data, task))
    return (pull / variance**0.5)[:, 0]


def _inflated_in_both_tails(problem: Problem, fits: np.ndarray, theta: np.ndarray, least: np.ndarray) -> np.ndarray:
    """A gentle slope can then be a sharp maximum, though a steep one in either direction is far higher."""
    found = problem.stats["zero"]
    task = {"theta": theta, "centre": found.centre[fits], "spread": (diagonal(found.gram) - found.centre**2)[fits]}
    scores = problem.chunk.run(curvature_scores, problem.layout, fits, task)
    return ((scores > least[:, None]) & (task["spread"] > 1e-9 * task["centre"] ** 2)).any(axis=1)


class Doubt(NamedTuple):
    serious: np.ndarray
    # The maximum is sound but for a zero part that is a step, which is quick to look for.
    slight: np.ndarray


def _dispersion_doubt(problem: Problem, fits: np.ndarray, result: NewtonResult) -> Doubt:
    family, layout, sketch = problem.family, problem.layout, problem.sketch
    # One dispersion has several maxima only where groups of rows with unlike means each prefer their own.
    uneven = (problem.spread > 1) | (sketch.factorial_ratio > 20 * (sketch.mean + 1))
    # A hurdle's zero part is a model apart.
    size = sum(width for p, width in zip(family.predictors, layout.widths, strict=True) if p.positives_only)
    serious = (uneven | (problem.stats["count"].weight < 15 * (size or layout.size)))[fits]
    variance = _mean_variance(problem, fits, result, "dispersion")
    # A faint dispersion needs less of that for a few large counts to prefer none.
    serious |= (sketch.factorial_ratio > 3 * (sketch.mean + 1))[fits] & (~result.regular | (variance > 0.25))
    if family.smallest_count or "zero" in layout.spans or "dispersion" in layout.designs:
        most = 0.25 if "dispersion" in layout.designs else 1.0 if family.inflated else 0.5
        serious |= ~result.regular | (variance > most)
    slight = family.inflated & (variance > 0.25)
    # A dispersion that may be large can explain the zeros in another way.
    large = result.theta[:, layout.spans["dispersion"].start] + 2 * np.sqrt(variance) > 1
    return Doubt(serious | (slight & large), slight)


def doubts(problem: Problem, fits: np.ndarray, result: NewtonResult) -> Doubt:
    family, layout = problem.family, problem.layout
    serious, slight = ~result.finished | family.uncharted, np.zeros(len(fits), bool)
    if family.settles:
        serious |= loose_mean(problem, fits, result)
    if "dispersion" in layout.spans:
        own, slight = _dispersion_doubt(problem, fits, result)
        serious |= own
    if family.inflated:
        variance = _mean_variance(problem, fits, result, "zero")
        serious |= ~result.regular | (variance > 0.5) | _zeros_lie_apart(problem, fits)
        slight |= variance > 0.15
        if "zero" in layout.designs:
            smooth = smooth_zero(problem, fits)
            # With several covariates, a step can lie at an angle that only the whole search finds.
            serious |= slight & smooth & (problem.stats["zero"].centre.shape[1] > 2)
            if len(rest := np.flatnonzero(~serious & smooth)):
                least = np.where(slight[rest], 1.0, 2.5)
                serious[rest] = _inflated_in_both_tails(problem, fits[rest], result.theta[rest], least)
    return Doubt(serious, slight & ~serious)
