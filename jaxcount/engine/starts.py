"""Extra starting points, each aimed at one way in which a likelihood has a second maximum."""

from collections.abc import Iterator

import numpy as np

from .newton import Climb
from .problem import Problem
from .steps import step_starts, zero_directions

# Positions among the fits, and a start for each.
Starts = Iterator[tuple[np.ndarray, np.ndarray]]


def _dispersion(problem: Problem, fits: np.ndarray, base: Climb, plain: Climb | None) -> Starts:
    each, theta = np.arange(len(fits)), (plain or base).theta
    if plain is not None:
        # Barely overdispersed, at the scale of the largest counts.
        means = problem.surveys["count"].means
        yield each, problem.with_constant(fits, theta, "dispersion", np.log(0.3 * means["y"] / means["y^2"])[fits])
    yield each, problem.with_constant(fits, theta, "dispersion", 1.5)


def _inflation(problem: Problem, fits: np.ndarray, base: Climb, plain: Climb) -> Starts:
    each, span = np.arange(len(fits)), problem.layout.spans["zero"]
    link = problem.family.zero_link  # type: ignore[attr-defined]
    # The zeros are mostly small counts, or they are mostly structural and the positives set the slopes.
    rare = problem.with_constant(fits, plain.theta, "zero", link.near(np.array(0.05)))
    yield each, rare
    share = np.clip(0.9 * problem.sketch.zero_share[fits], 0.01, 0.99)
    common = problem.with_constant(fits, problem.first_start(problem.positives)[0][fits], "zero", link.near(share))
    yield each, common
    if "zero" not in problem.layout.designs:
        return
    # Inflation confined to one tail of a covariate.
    directions = zero_directions(problem, fits)
    for direction in directions[:12]:
        theta = problem.with_constant(fits, plain.theta, "zero", -3.5 * link.unit)
        theta[:, span] += 3 * link.unit * direction
        usable = np.flatnonzero(direction.any(axis=1))
        yield usable, theta[usable]
    yield from step_starts(problem, fits, plain, base.loglik, directions)


def _retreat(problem: Problem, fits: np.ndarray, base: Climb) -> Starts:
    """Coefficients that ran off may have overshot a finite maximum, so bring them back."""
    lost, theta = np.flatnonzero(~base.regular | ~base.finished), base.theta.copy()
    for name in set(problem.layout.designs) - {"count"}:
        span = problem.layout.spans[name]
        size = np.sqrt(np.einsum("fi,fij,fj->f", theta[:, span], problem.surveys[name].gram[fits], theta[:, span]))
        theta[:, span] *= (3 / np.maximum(size, 3))[:, None]
    yield lost, theta[lost]


def extra(
    problem: Problem, fits: np.ndarray, base: Climb, nested: dict[str, Climb], without: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Starts for the model ``without`` some parts, given its first climb and the fits without one more."""
    found = [(np.zeros(0, int), base.theta[:0])]
    if "dispersion" in problem.layout.spans and "dispersion" not in without:
        found += _dispersion(problem, fits, base, nested.get("dispersion"))
    if "zero" in nested:
        found += _inflation(problem, fits, base, nested["zero"])
    if set(nested) & set(problem.layout.designs):
        found += _retreat(problem, fits, base)
    else:
        unfinished = np.flatnonzero(~base.finished)
        found.append((unfinished, base.theta[unfinished]))
    owners, thetas = zip(*found, strict=True)
    return np.concatenate(owners), np.concatenate(thetas)
