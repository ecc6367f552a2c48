"""Extra starting points, each aimed at one way in which a likelihood has a second maximum."""

from collections.abc import Iterator
from itertools import cycle, product
from typing import cast

import numpy as np

from ...core.newton import NewtonResult
from ...families.links import Link
from ...runtime.records import take
from ..problem import Problem
from .directions import axes, mixes, standardised
from .zero_steps import smooth_zero, step_starts

# Where each start puts its predictors. bench/stress.py counts the maxima that these miss.
# An alpha that adds this share to the variance of the largest counts; and a log alpha that can explain most zeros.
_FAINT, _WIDE = 0.3, 1.5
# For a predictor whose meaning is unknown.
_EITHER_WAY = (-2.0, 2.0)
# The inflation if few zeros are structural; and the share of the zeros that are, if most.
_FEW_STRUCTURAL, _MOSTLY = 0.05, 0.9
# For a few events: random directions, the count slopes along them in standard deviations, and the inflation's logit.
_EVENT_DIRECTIONS, _EVENT_SLOPES, _EVENT_INFLATION = 4, (3, 8), 2
# Inflation in one tail, as a logit at the covariate's mean and a slope for each standard deviation.
_GENTLE_TAIL, _STEEP_TAIL = (-3.5, 3), (-9, 5)
# For steep count slopes: random directions, the slopes along them, and how far the whole predictor has run off.
_STEEP_DIRECTIONS, _STEEP_SLOPES, _RUN_OFF = 18, (2, 6), (0, 3, 8)
# The root mean square that a predictor is brought back to.
_BACK_IN_RANGE = 3
# A row is stranded if its count predictor is above the first. Its level is then put this far below 0.
_STRANDED, _FAR_BELOW = 20, 40

# Positions among the fits, and a start for each.
Starts = Iterator[tuple[np.ndarray, np.ndarray]]


def _link(problem: Problem) -> Link:
    return cast(Link, problem.family.zero_link)


def _mostly_structural(problem: Problem, fits: np.ndarray) -> np.ndarray:
    return _link(problem).near(np.clip(_MOSTLY * problem.sketch.zero_share[fits], 0.01, 0.99))


def _dispersion(problem: Problem, fits: np.ndarray, base: NewtonResult, plain: NewtonResult | None) -> Starts:
    each, theta = np.arange(len(fits)), (plain or base).theta
    if plain is not None:
        means = problem.stats["count"].means
        yield each, problem.with_constant(fits, theta, "dispersion", np.log(_FAINT * means["y"] / means["y^2"])[fits])
    yield each, problem.with_constant(fits, theta, "dispersion", _WIDE)


def _either_way(problem: Problem, fits: np.ndarray, without: tuple[str, ...]) -> Starts:
    for name in (name for name in problem.layout.spans if name not in ("count", "zero", *without)):
        for value in _EITHER_WAY:
            yield np.arange(len(fits)), problem.with_constant(fits, problem.start[fits], name, value)


def _inflation(problem: Problem, fits: np.ndarray, plain: NewtonResult) -> Starts:
    """The zeros are mostly small counts, or they are mostly structural and the positives set the slopes."""
    each, link = np.arange(len(fits)), _link(problem)
    yield each, problem.with_constant(fits, plain.theta, "zero", link.near(np.array(_FEW_STRUCTURAL)))
    theta = problem.setup.start_from_positives[fits]
    yield each, problem.with_constant(fits, theta, "zero", _mostly_structural(problem, fits))


def _few_events(problem: Problem, fits: np.ndarray, plain: NewtonResult) -> Starts:
    """A few events can sit on a steep slope, with inflation taking the zeros above them."""
    link = _link(problem)
    few = np.flatnonzero(problem.positives.weight[fits] <= problem.layout.widths[0])
    span, centre = problem.layout.spans["count"], problem.positives.centre[fits[few]]
    ways = mixes(len(_EVENT_SLOPES) * _EVENT_DIRECTIONS, centre.shape[1])
    slopes = standardised(take(problem.stats["count"], fits[few]), ways)
    for slope, steepness in zip(slopes, np.repeat(_EVENT_SLOPES, 2 * _EVENT_DIRECTIONS), strict=True):
        theta = problem.with_constant(fits[few], plain.theta[few], "zero", _EVENT_INFLATION * link.unit)
        # Turn about the events, so that they keep their fitted means.
        level = 1 - steepness * np.einsum("fi,fi->f", slope, centre)
        theta[:, span] += steepness * slope + level[:, None] * problem.ones("count")[fits[few]]
        yield few, theta


def _tails(problem: Problem, fits: np.ndarray, base: NewtonResult, plain: NewtonResult) -> Starts:
    """Inflation confined to one tail of a covariate, gently, steeply or as a step."""
    span, link = problem.layout.spans["zero"], _link(problem)
    width, indicator = span.stop - span.start, problem.indicator[fits, span]
    for number, slope in enumerate(standardised(take(problem.stats["zero"], fits), axes(width))):
        smooth = ~indicator[:, number // 2]
        for source, (level, steepness), wanted in ((plain, _GENTLE_TAIL, True), (base, _STEEP_TAIL, smooth)):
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
    loose = np.flatnonzero(problem.first.screening.loose_slopes[fits] | ~base.regular)
    span = problem.layout.spans["count"]
    stats, first = take(problem.stats["count"], fits[loose]), problem.start[fits[loose]]
    if problem.family.inflated:
        first = problem.with_constant(fits[loose], first, "zero", _mostly_structural(problem, fits[loose]))
    level = stats.fits["ones"] * problem.family.settles
    slopes = standardised(stats, mixes(_STEEP_DIRECTIONS, span.stop - span.start))
    # Each direction comes both ways round, and the later half start from a wide dispersion.
    settings = cycle(product(_RUN_OFF, _STEEP_SLOPES, range(2)))
    for number, (slope, (run_off, steepness, _)) in enumerate(zip(slopes, settings, strict=False)):
        wider = "dispersion" in problem.layout.spans and number >= _STEEP_DIRECTIONS
        theta = problem.with_constant(fits[loose], first, "dispersion", _WIDE) if wider else first.copy()
        theta[:, span] += steepness * slope + run_off * level
        yield loose, theta


def _retreat(problem: Problem, fits: np.ndarray, base: NewtonResult) -> Starts:
    """Coefficients that ran off may have overshot a finite maximum, so bring them back."""
    lost, theta = np.flatnonzero(~base.regular | ~base.finished), base.theta.copy()
    for name in set(problem.layout.designs) - {"count"}:
        span = problem.layout.spans[name]
        size = np.sqrt(np.einsum("fi,fij,fj->f", theta[:, span], problem.stats[name].gram[fits], theta[:, span]))
        theta[:, span] *= (_BACK_IN_RANGE / np.maximum(size, _BACK_IN_RANGE))[:, None]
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
    theta, batch = result.theta[some], problem.batch.take(fits[some])
    if len(some):
        highest = batch.highest(batch.predictors(theta)["count"])
        theta[:, span] -= empty[some] * (highest[:, None] + _FAR_BELOW)
        yield some[highest > _STRANDED], theta[highest > _STRANDED]


def extra(
    problem: Problem, fits: np.ndarray, base: NewtonResult, nested: dict[str, NewtonResult], without: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Starts for the model ``without`` some parts, given its first maximum and the fits without one more."""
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
