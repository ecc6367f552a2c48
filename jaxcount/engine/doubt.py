"""Which first climbs may have missed a better maximum. bench/stress.py measures what these rules let through."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array

from ..families.derivatives import derivatives
from . import likelihood, tiles
from .batch import Layout
from .newton import Climb
from .problem import Problem, diagonal
from .products import Products, add_up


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


def _inflated_in_both_tails(problem: Problem, fits: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """A gentle slope can then be a sharp maximum, though a steep one in either direction is far higher."""
    found = problem.surveys["zero"]
    task = {"theta": theta, "centre": found.centre[fits], "spread": (diagonal(found.gram) - found.centre**2)[fits]}
    scores = problem.chunk.run(curvature_scores, problem.layout, fits, task)
    return ((scores > 2.5) & (task["spread"] > 1e-9 * task["centre"] ** 2)).any(axis=1)


def doubtful(problem: Problem, fits: np.ndarray, climb: Climb) -> np.ndarray:
    family, layout = problem.family, problem.layout
    doubt = ~climb.finished | family.uncharted
    if family.settles:
        doubt |= loose_mean(problem, fits, climb)
    if "dispersion" in layout.spans:
        # One dispersion has several maxima only where groups of rows with unlike means each prefer their own.
        sketch, counted = problem.sketch, problem.surveys["count"]
        uneven = (problem.spread > 1) | (sketch.factorial_ratio > 20 * (sketch.mean + 1))
        # A hurdle's zero part is a model apart.
        size = sum(width for p, width in zip(family.predictors, layout.widths, strict=True) if p.positives_only)
        doubt |= (uneven | (counted.weight < 15 * (size or layout.size)))[fits]
        if family.smallest_count or "zero" in layout.spans or "dispersion" in layout.designs:
            most = 0.25 if family.inflated or "dispersion" in layout.designs else 0.5
            doubt |= ~climb.regular | (_mean_variance(problem, fits, climb, "dispersion") > most)
    if family.inflated:
        doubt |= (
            ~climb.regular | (_mean_variance(problem, fits, climb, "zero") > 0.15) | _zeros_lie_apart(problem, fits)
        )
        if "zero" in layout.designs:
            smooth = ~problem.indicator[fits, layout.spans["zero"]].all(axis=1)
            if len(rest := np.flatnonzero(~doubt & smooth)):
                doubt[rest] = _inflated_in_both_tails(problem, fits[rest], climb.theta[rest])
    return doubt
