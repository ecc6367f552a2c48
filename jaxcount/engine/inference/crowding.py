"""Many coefficients for few binary or graded outcomes, as with an intercept for each small stratum.

Maximum likelihood then stretches a squared statistic by n / (n - p), as it does with an estimated variance. For matched
pairs that is exactly 2. A Poisson or geometric mean is not affected.
"""

from collections.abc import Iterator

import numpy as np

from ..estimates import Estimates
from ..problem import Problem

# With so many trials for each coefficient the widening would be about 5%, and is left out.
_COEFFICIENTS, _TRIALS_EACH = 6, 10


def is_crowded(trials: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return (coefficients >= _COEFFICIENTS) & (trials < _TRIALS_EACH * coefficients)


def _parts_and_trials(problem: Problem, fits: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each set of coefficients that rests on the same trials, and how many those are."""
    layout, family, rows = problem.layout, problem.family, problem.whole.weight[fits]
    if family.inflated or layout.ordinal:
        yield layout.by_coefficient(lambda block: block.name in ("count", "zero")), rows
        return
    if family.zero_link:
        yield layout.by_coefficient(lambda block: block.name == "zero"), rows
    if family.link == "logit":
        counted = problem.positives if family.zero_link else problem.whole
        trials = counted.weight * counted.means["y"] / counted.means["share"]
        yield layout.by_coefficient(lambda block: block.name == "count"), trials[fits]


def allow_for_crowding(problem: Problem, fits: np.ndarray, contrasts: np.ndarray | None, out: Estimates) -> None:
    """Amend the degrees of freedom and widening, of the contrasts if there are any."""
    free = problem.scales.pivots[fits] > 0
    for part, trials in _parts_and_trials(problem, fits):
        trials, coefficients = np.round(trials), free[:, part].sum(axis=1)
        own = np.flatnonzero(is_crowded(trials, coefficients))
        moved = part if contrasts is None else (contrasts[own][..., part] != 0).any(axis=2)
        df = np.maximum(trials - coefficients, 1)[own, None]
        out.df[own] = np.minimum(out.df[own], np.where(moved, df, np.inf))
        out.widening[own] = np.maximum(out.widening[own], np.where(moved, np.sqrt(trials[own, None] / df), 1))
