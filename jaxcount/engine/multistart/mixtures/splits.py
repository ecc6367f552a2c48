"""Starts for a mixture's newest component, each aimed at one kind of maximum."""

from collections.abc import Iterator
from itertools import combinations, permutations, product
from typing import Any, cast

import numpy as np

from ....families.mixture import Mixture
from ....runtime.records import take
from ...coordinates import Coordinates
from ...problem import Problem, diagonal
from ..directions import axes, mixes, standardised
from .order import weights

# The new component's log odds against the one that it leaves, and its distance in log mean.
_SPLITS = ((0.0, 1.0), (-2.0, 1.2), (-2.0, -2.0), (-4.0, 2.0))


def spans(problem: Problem, component: int) -> list[slice]:
    """Of one component's predictors, its mean first."""
    return [problem.layout.spans[name] for name in cast(Mixture, problem.family).names(component)]


def _split(problem: Problem, theta: np.ndarray, old: int, new: int, odds: Any, move: np.ndarray) -> np.ndarray:
    """A component gives some of its weight to the new one, whose coefficients differ by ``move``."""
    start, first = theta.copy(), weights(problem.layout).start
    for source, target in zip(spans(problem, old), spans(problem, new), strict=True):
        start[:, target] = theta[:, source]
    start[:, spans(problem, new)[0]] += move
    start[:, first + new - 1] = odds + (theta[:, first + old - 1] if old else 0)
    return start


def tilted(problem: Problem, fits: np.ndarray, theta: np.ndarray, new: int, tilts: range) -> Iterator[np.ndarray]:
    """The new component has another level or other slopes, and the one that it leaves moves the other way."""
    ones = problem.ones("count")[fits]
    slopes = standardised(take(problem.stats["count"], fits), mixes(tilts.stop, ones.shape[1])[tilts.start :])
    moves = [(odds, shift * ones) for odds, shift in _SPLITS if not tilts.start]
    for number, slope in enumerate(slopes):
        odds, shift = _SPLITS[number // 2 % len(_SPLITS)]
        moves.append((odds, (0.5, 1.0, 2.0)[number // 2 % 3] * slope + shift * (number // 8 % 3) / 2 * ones))
    for number, (odds, move) in enumerate(moves):
        for old in range(new) if number < len(_SPLITS) else [number % new]:
            start = _split(problem, theta, old, new, odds, move)
            for component in (old, new):
                start[:, spans(problem, component)[0]] -= move / (1 + np.exp(-odds))
            yield start


def of_zeros(problem: Problem, fits: np.ndarray, theta: np.ndarray, new: int) -> Iterator[np.ndarray]:
    """The new component takes most of the zeros, and no other rows. NaN where there are none."""
    ones, share = problem.ones("count")[fits], 0.9 * problem.sketch.zero_share[fits]
    start = _split(problem, theta, 0, new, np.where(share > 0, np.log(share / (1 - share)), np.nan), 0 * ones)
    start[:, spans(problem, 0)[0]] -= np.log1p(-share)[:, None] * ones
    start[:, spans(problem, new)[0]] = -(4 + problem.sketch.log_exposure[fits])[:, None] * ones
    yield start


def _through_rows(problem: Problem, fit: int, theta: np.ndarray, count: int) -> np.ndarray:
    """Changes of the first mean that each take it through a few rows, chosen mostly among the worst fitted."""
    batch = problem.batch.take([fit])
    y, linear = batch.stacked("y"), batch.predictors(theta[None])["count"].clip(-30, 30)
    gap = np.where(y > 0, np.log(y) - linear, np.minimum(-1 - linear, -1))
    worst = np.argsort(-np.abs(np.sqrt(y + 0.1) - np.sqrt(np.exp(linear) + 0.1)), kind="stable")
    rng, gram = np.random.default_rng(0), problem.stats["count"].gram[fit]
    rows = worst[(len(y) * rng.random((count, len(gram))) ** rng.choice([1, 3, 6], (count, 1))).astype(int)]
    kept = np.arange(len(gram)) < rng.integers(2, len(gram) + 2, (count, 1))
    chosen = batch.stacked("count")[rows] * kept[..., None]
    ridge = 0.03 * gram + np.diag(np.diagonal(gram) == 0)
    return np.linalg.solve(chosen.mT @ chosen + ridge, chosen.mT @ gap[rows][..., None])[..., 0]


def on_few_rows(problem: Problem, fits: np.ndarray, theta: np.ndarray, new: int, count: int) -> Iterator[np.ndarray]:
    """The new component is small, and fits a few rows exactly."""
    moves = np.stack([_through_rows(problem, *own, count) for own in zip(fits, theta, strict=True)], axis=1)
    for number, move in enumerate(moves):
        yield _split(problem, theta, 0, new, (-2.0, -3.5)[number % 2], move)


def nudged(problem: Problem, fits: np.ndarray, theta: np.ndarray, new: int, tilts: range) -> Iterator[np.ndarray]:
    """Neighbours of a maximum, in which a few rows change their component."""
    found = take(problem.stats["count"], fits)
    for number, slope in enumerate(standardised(found, mixes(tilts.stop, found.centre.shape[1])[tilts.start :])):
        start, span = theta.copy(), spans(problem, number // 2 % (new + 1))[0]
        size = np.sqrt(np.einsum("fi,fij,fj->f", theta[:, span], found.gram, theta[:, span]))[:, None]
        start[:, span] += (0.05, 0.2, 0.7)[number // 2 // (new + 1) % 3] * np.maximum(size, 2) * slope
        yield start


def factor_levels(problem: Problem, fits: np.ndarray, coordinates: Coordinates) -> np.ndarray:
    """Coefficients that pick out the rows of each of the caller's indicators, and then the rest. Some are all 0."""
    span = spans(problem, 0)[0]
    basis, varying = coordinates.basis[:, span, span], coordinates.indicator[:, span] & ~coordinates.intercept[:, span]
    absent = diagonal(basis) == 0
    columns = np.linalg.inv(basis + absent[:, None] * np.eye(span.stop)).mT * (varying & ~absent)[..., None]
    levels = axes(span.stop) @ columns
    return np.concatenate([levels, (problem.ones("count")[fits] - levels.sum(axis=1))[:, None]], axis=1)


def _traded(
    problem: Problem,
    fits: np.ndarray,
    theta: np.ndarray,
    levels: np.ndarray,
    pair: tuple[int, int],
    shares: tuple[int, int],
) -> np.ndarray:
    """For each level of a factor: on its rows, each of two components moves by its share towards the other."""
    one, other = (spans(problem, k)[0] for k in pair)
    pull = levels @ problem.whole.gram[fits]
    gap = np.einsum("fli,fi->lf", pull, theta[:, other] - theta[:, one]) / np.einsum("fli,fli->lf", pull, levels)
    starts, move = np.tile(theta, (len(gap), 1, 1)), gap[..., None] * levels.swapaxes(0, 1)
    starts[..., one] += shares[0] * move
    starts[..., other] -= shares[1] * move
    return starts


def exchanged(
    problem: Problem, fits: np.ndarray, theta: np.ndarray, new: int, levels: np.ndarray
) -> Iterator[np.ndarray]:
    """On the rows of one level of a factor, two components trade means, or both take one."""
    for pair, shares in product(combinations(range(new + 1), 2), ((1, 1), (1, 0), (0, 1))):
        yield from _traded(problem, fits, theta, levels, pair, shares)


def halved(problem: Problem, fits: np.ndarray, theta: np.ndarray, new: int, levels: np.ndarray) -> Iterator[np.ndarray]:
    """The new component is half of an old one, and on one level of a factor trades means with another."""
    for old, other in permutations(range(new), 2):
        start = _split(problem, theta, old, new, 0.0, 0.1 * problem.ones("count")[fits])
        yield from _traded(problem, fits, start, levels, (other, new), (1, 1))
