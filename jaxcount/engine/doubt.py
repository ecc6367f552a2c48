"""Which first climbs may have missed a better maximum. bench/stress.py measures what these rules let through."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from ..families.derivatives import derivatives
from . import likelihood, tiles
from .batch import Layout
from .newton import Climb
from .problem import Problem, diagonal
from .products import Products, add_up
from .steps import smooth_zero


def _mean_variance(problem: Problem, fits: np.ndarray, climb: Climb, name: str) -> np.ndarray:
    """The sampling variance of a predictor, averaged over rows."""
    span = problem.layout.spans[name]
    return np.einsum("fij,fij->f", climb.covariance[:, span, span], problem.geometry.metric[fits][:, span, span])


def loose_mean(problem: Problem, fits: np.ndarray, climb: Climb) -> np.ndarray:
    """Whether the count slopes are so ill determined that steep ones may do better."""
    span, centre = problem.layout.spans["count"], problem.surveys["count"].centre[fits]
    level = np.einsum("fi,fij,fj->f", centre, climb.covariance[:, span, span], centre)
    return ~climb.regular | (_mean_variance(problem, fits, climb, "count") - level > 0.07)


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
        bend = tiles.apart(index, lambda: (tile["zero"] - task["centre"][:, None]) ** 2 - task["spread"][:, None])
        return Products(pull, bend), Products(variance, bend**2)

    pull, variance = add_up(products, tiles.in_fit(data, task))
    return (pull / variance**0.5)[:, 0]


def _inflated_in_both_tails(problem: Problem, fits: np.ndarray, theta: np.ndarray, least: np.ndarray) -> np.ndarray:
    """A gentle slope can then be a sharp maximum, though a steep one in either direction is far higher."""
    found = problem.surveys["zero"]
    task = {"theta": theta, "centre": found.centre[fits], "spread": (diagonal(found.gram) - found.centre**2)[fits]}
    scores = problem.chunk.run(curvature_scores, problem.layout, fits, task)
    return ((scores > least[:, None]) & (task["spread"] > 1e-9 * task["centre"] ** 2)).any(axis=1)


class Doubt(NamedTuple):
    serious: np.ndarray
    # The maximum is sound but for a zero part that is a step, which is quick to look for.
    slight: np.ndarray


def _dispersion_doubt(problem: Problem, fits: np.ndarray, climb: Climb) -> Doubt:
    family, layout, sketch = problem.family, problem.layout, problem.sketch
    # One dispersion has several maxima only where groups of rows with unlike means each prefer their own.
    uneven = (problem.spread > 1) | (sketch.factorial_ratio > 20 * (sketch.mean + 1))
    # A hurdle's zero part is a model apart.
    size = sum(width for p, width in zip(family.predictors, layout.widths, strict=True) if p.positives_only)
    serious = (uneven | (problem.surveys["count"].weight < 15 * (size or layout.size)))[fits]
    variance = _mean_variance(problem, fits, climb, "dispersion")
    # A faint dispersion needs less of that for a few large counts to prefer none.
    serious |= (sketch.factorial_ratio > 3 * (sketch.mean + 1))[fits] & (~climb.regular | (variance > 0.25))
    if family.smallest_count or "zero" in layout.spans or "dispersion" in layout.designs:
        most = 0.25 if "dispersion" in layout.designs else 1.0 if family.inflated else 0.5
        serious |= ~climb.regular | (variance > most)
    slight = family.inflated & (variance > 0.25)
    # A dispersion that may be large can explain the zeros in another way.
    large = climb.theta[:, layout.spans["dispersion"].start] + 2 * np.sqrt(variance) > 1
    return Doubt(serious | (slight & large), slight)


def doubts(problem: Problem, fits: np.ndarray, climb: Climb) -> Doubt:
    family, layout = problem.family, problem.layout
    serious, slight = ~climb.finished | family.uncharted, np.zeros(len(fits), bool)
    if family.settles:
        serious |= loose_mean(problem, fits, climb)
    if "dispersion" in layout.spans:
        own, slight = _dispersion_doubt(problem, fits, climb)
        serious |= own
    if family.inflated:
        variance = _mean_variance(problem, fits, climb, "zero")
        serious |= ~climb.regular | (variance > 0.5) | _zeros_lie_apart(problem, fits)
        slight |= variance > 0.15
        if "zero" in layout.designs:
            smooth = smooth_zero(problem, fits)
            # With several covariates, a step can lie at an angle that only the whole search finds.
            serious |= slight & smooth & (problem.surveys["zero"].centre.shape[1] > 2)
            if len(rest := np.flatnonzero(~serious & smooth)):
                least = np.where(slight[rest], 1.0, 2.5)
                serious[rest] = _inflated_in_both_tails(problem, fits[rest], climb.theta[rest], least)
    return Doubt(serious, slight & ~serious)
