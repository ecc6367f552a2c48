"""Which first climbs may have missed a better maximum. bench/stress.py measures what these rules let through."""

import numpy as np

from .newton import Climb
from .problem import Problem, diagonal


def _mean_variance(problem: Problem, fits: np.ndarray, climb: Climb, name: str) -> np.ndarray:
    """The sampling variance of a predictor, averaged over rows."""
    span = problem.layout.spans[name]
    return np.einsum("fij,fij->f", climb.covariance[:, span, span], problem.geometry.metric[fits][:, span, span])


def _zeros_lie_apart(problem: Problem, fits: np.ndarray) -> np.ndarray:
    """Whether some covariate spreads much further over all rows than over the positive counts."""
    whole, positives = problem.whole.pivots[fits], problem.positives.pivots[fits]
    return ((whole > 1.5 * positives) & (diagonal(problem.whole.gram)[fits] > 0)).any(axis=1)


def doubtful(problem: Problem, fits: np.ndarray, climb: Climb) -> np.ndarray:
    family, layout = problem.family, problem.layout
    doubt = ~climb.finished
    if "dispersion" in layout.spans:
        # One dispersion has several maxima only where groups of rows with unlike means each prefer their own.
        sketch, counted = problem.sketch, problem.surveys["count"]
        uneven = (problem.spread > 1) | (sketch.factorial_ratio > 20 * (sketch.mean + 1))
        doubt |= (uneven | (counted.rows < 15 * layout.size))[fits]
        if family.smallest_count or "zero" in layout.spans or "dispersion" in layout.designs:
            doubt |= ~climb.regular | (_mean_variance(problem, fits, climb, "dispersion") > 0.25)
    if family.inflated:
        doubt |= ~climb.regular | (_mean_variance(problem, fits, climb, "zero") > 0.15) | _zeros_lie_apart(problem, fits)
    return doubt
