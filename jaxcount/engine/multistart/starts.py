"""Extra starting points, each aimed at one way in which a likelihood has a second maximum."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from ...core.newton import NewtonResult
from ...families.links import Link
from ...runtime.records import take
from ..problem import Problem
from .directions import axes, mixes, standardised
from .zero_steps import smooth_zero, step_starts

# Random directions for steep count slopes, each tried both ways round.
_STEEP = 18

# Positions among the fits, and a start for each.
Starts = Iterator[tuple[np.ndarray, np.ndarray]]


def _link(problem: Problem) -> Link:
    return cast(Link, problem.family.zero_link)


def _mostly_structural(problem: Problem, fits: np.ndarray) -> np.ndarray:
    return _link(problem).near(np.clip(0.9 * problem.sketch.zero_share[fits], 0.01, 0.99))


def _dispersion(problem: Problem, fits: np.ndarray, base: NewtonResult, plain: NewtonResult | None) -> Starts:
    each, theta = np.arange(len(fits)), (plain or base).theta
    if plain is not None:
        # Barely overdispersed, at the scale of the largest counts.
        means = problem.stats["count"].means
        yield each, problem.with_constant(fits, theta, "dispersion", np.log(0.3 * means["y"] / means["y^2"])[fits])
    yield each, problem.with_constant(fits, theta, "dispersion", 1.5)


def _either_way(problem: Problem, fits: np.ndarray, without: tuple[str, ...]) -> Starts:
    for name in (name for name in problem.layout.spans if name not in ("count", "zero", *without)):
        for value in (-2.0, 2.0):
            yield np.arange(len(fits)), problem.with_constant(fits, problem.start[fits], name, value)


def _inflation(problem: Problem, fits: np.ndarray, plain: NewtonResult) -> Starts:
    """The zeros are mostly small counts, or they are mostly structural and the positives set the slopes."""
    each, link = np.arange(len(fits)), _link(problem)
    yield each, problem.with_constant(fits, plain.theta, "zero", link.near(np.array(0.05)))
    theta = problem.setup.start_from_positives[fits]
    yield each, problem.with_constant(fits, theta, "zero", _mostly_structural(problem, fits))


def _few_events(problem: Problem, fits: np.ndarray, plain: NewtonResult) -> Starts:
    """A few events can sit on a steep slope, with inflation taking the zeros above them."""
    link = _link(problem)
    few = np.flatnonzero(problem.positives.weight[fits] <= problem.layout.widths[0])
    span, centre = problem.layout.spans["count"], problem.positives.centre[fits[few]]
    for number, slope in enumerate(standardised(take(problem.stats["count"], fits[few]), mixes(8, centre.shape[1]))):
        theta = problem.with_constant(fits[few], plain.theta[few], "zero", 2 * link.unit)
        # Turn about the events, so that they keep their fitted means.
        level = 1 - (3 + number // 8 * 5) * np.einsum("fi,fi->f", slope, centre)
        theta[:, span] += (3 + number // 8 * 5) * slope + level[:, None] * problem.ones("count")[fits[few]]
        yield few, theta


def _tails(problem: Problem, fits: np.ndarray, base: NewtonResult, plain: NewtonResult) -> Starts:
    """Inflation confined to one tail of a covariate, gently, steeply or as a step."""
    span, link = problem.layout.spans["zero"], _link(problem)
    width, indicator = span.stop - span.start, problem.indicator[fits, span]
    for number, slope in enumerate(standardised(take(problem.stats["zero"], fits), axes(width))):
        for source, level, steepness, wanted in ((plain, -3.5, 3, True), (base, -9, 5, ~indicator[:, number // 2])):
            theta = problem.with_constant(fits, source.theta, "zero", level * link.unit)
            theta[:, span] += steepness * link.unit * slope
            usable = np.flatnonzero(slope.any(axis=1) & wanted)
            yield usable, theta[usable]
    yield from steps(problem, fits, base, plain)


def _turned(problem: Problem, fits: np.ndarray, some: np.ndarray, theta: np.ndarray, to_beat: np.ndarray) -> Starts:
    """Across several covariates, a step that turns a little can take in more zeros. ``theta`` is for ``some``."""
    span, smooth = problem.layout.spans["zero"], smooth_zero(problem, fits[some])
    if span.stop - span.start > 2 and smooth.any():
        some, theta = some[smooth], theta[smooth]
        uninflated = problem.with_constant(fits[some], theta, "zero", _link(problem).vanishes_at)
        owner, found = step_starts(problem, fits[some], uninflated, to_beat[some], True, theta[:, span])
        yield some[owner], found


def steps(problem: Problem, fits: np.ndarray, base: NewtonResult, plain: NewtonResult) -> Starts:
    """Zeros far out can drag the count slopes, so look for steps from both readings of them."""
    uninflated = problem.with_constant(fits, base.theta, "zero", _link(problem).vanishes_at)
    owner, theta = step_starts(problem, fits, plain.theta, base.loglik, oblique=True)
    yield owner, theta
    some, best = np.unique(owner, return_index=True)
    yield from _turned(problem, fits, some, theta[best], base.loglik)
    yield step_starts(problem, fits, uninflated, base.loglik, oblique=False)


def _steep(problem: Problem, fits: np.ndarray, base: NewtonResult) -> Starts:
    """The count predictor runs off on some rows, or on all, and the other parts explain those."""
    loose, span = (
        np.flatnonzero(problem.first.screening.loose_slopes[fits] | ~base.regular),
        problem.layout.spans["count"],
    )
    found, first = take(problem.stats["count"], fits[loose]), problem.start[fits[loose]]
    if problem.family.inflated:
        first = problem.with_constant(fits[loose], first, "zero", _mostly_structural(problem, fits[loose]))
    level = found.fits["ones"] * problem.family.settles
    for number, slope in enumerate(standardised(found, mixes(_STEEP, span.stop - span.start))):
        wider = "dispersion" in problem.layout.spans and number >= _STEEP
        theta = problem.with_constant(fits[loose], first, "dispersion", 1.5) if wider else first.copy()
        theta[:, span] += (2, 6)[number // 2 % 2] * slope + (0, 3, 8)[number // 4 % 3] * level
        yield loose, theta


def _retreat(problem: Problem, fits: np.ndarray, base: NewtonResult) -> Starts:
    """Coefficients that ran off may have overshot a finite maximum, so bring them back."""
    lost, theta = np.flatnonzero(~base.regular | ~base.finished), base.theta.copy()
    for name in set(problem.layout.designs) - {"count"}:
        span = problem.layout.spans[name]
        size = np.sqrt(np.einsum("fi,fij,fj->f", theta[:, span], problem.stats[name].gram[fits], theta[:, span]))
        theta[:, span] *= (3 / np.maximum(size, 3))[:, None]
    yield lost, theta[lost]


def turned(problem: Problem, fits: np.ndarray, result: NewtonResult) -> Starts:
    """A fitted step has moved the count slopes, and so what each zero is worth."""
    some = np.flatnonzero(~result.regular & np.isfinite(result.loglik))
    yield from _turned(problem, fits, some, result.theta[some], result.loglik)


def eventless(problem: Problem, fits: np.ndarray, result: NewtonResult) -> Starts:
    """A level with no events is best at minus infinity. Inflation can leave some of its rows stranded far above."""
    span = problem.layout.spans["count"]
    empty = (problem.positives.centre[fits] == 0) & (problem.whole.centre[fits] > 0) & problem.indicator[fits, span]
    some = np.flatnonzero(empty.any(axis=1) & ~result.regular & np.isfinite(result.loglik))
    theta, batch = result.theta[some], problem.chunk.batch.take(fits[some])
    if len(some):
        highest = batch.highest(batch.predictors(theta)["count"])
        theta[:, span] -= empty[some] * (highest[:, None] + 40)
        yield some[highest > 20], theta[highest > 20]


def extra(
    problem: Problem, fits: np.ndarray, base: NewtonResult, nested: dict[str, NewtonResult], without: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Starts for the model ``without`` some parts, given its first climb and the fits without one more."""
    found: list[tuple[np.ndarray, np.ndarray]] = [(np.zeros(0, int), base.theta[:0])]
    if "dispersion" in problem.layout.spans and "dispersion" not in without:
        found += _dispersion(problem, fits, base, nested.get("dispersion"))
    if problem.family.uncharted:
        found += _either_way(problem, fits, without)
    if problem.family.settles and not without:
        found += _steep(problem, fits, base)
    if "zero" in nested:
        found += _inflation(problem, fits, nested["zero"])
        if "dispersion" not in nested:
            found += _few_events(problem, fits, nested["zero"])
        if "zero" in problem.layout.designs:
            found += _tails(problem, fits, base, nested["zero"])
    if set(nested) & set(problem.layout.designs):
        found += _retreat(problem, fits, base)
    else:
        unfinished = np.flatnonzero(~base.finished)
        found.append((unfinished, base.theta[unfinished]))
    owners, thetas = zip(*found, strict=True)
    return np.concatenate(owners), np.concatenate(thetas)
