"""What any distribution of counts gets by summing its probabilities."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..errors import MAX_PROBABILITIES, MAX_SUMMED_COUNT, InputError
from ..xla.special import exp
from .order import to_order
from .rowwise import on_rows, take

COUNT_BLOCK = 16


def _at_each_count(static: tuple[Any, str], first: Array, at: Any) -> Array:
    """A loop over the counts, so that the rows are what is vectorised, unless they have a costly sum to share."""

    def at_count(step: Array) -> Array:
        return exp(getattr(*static)(first + step, at))

    steps = jnp.arange(float(COUNT_BLOCK))
    with to_order(0):
        return (jax.vmap(at_count)(steps) if static[0].normalised_by_sum else lax.map(at_count, steps)).T


def probabilities(family: Any, first: Any, at: Any, sizes: np.ndarray | None = None) -> np.ndarray:
    """Each row's probabilities of a run of counts: (rows, COUNT_BLOCK). Groups of ``sizes`` share a count term."""
    first = np.zeros(len(at["count"])) + first
    if sizes is None or not len(first):
        return on_rows(_at_each_count, (family, "log_prob"), first, dict(at))
    found, leaders = on_rows(_at_each_count, (family, "kernel"), first, dict(at)), (np.cumsum(sizes) - sizes)[sizes > 0]
    found *= on_rows(_at_each_count, (family, "count_term"), first[leaders], take(at, leaders)).repeat(
        sizes[sizes > 0], 0
    )
    return found


def check_sum(terms: float) -> None:
    if terms > MAX_PROBABILITIES:
        raise InputError(
            f"This needs {terms:.1e} probabilities, one per row and count, and the limit is {MAX_PROBABILITIES:.0e}. "
            "Ask for fewer rows or a lower max_count."
        )


def _next_stretch(family: Any, first: int, at: Any, rows: np.ndarray) -> np.ndarray:
    """Some rows' probabilities from a count on. The stretch grows with the count, so a long tail takes few calls."""
    blocks = max(1, min(first // COUNT_BLOCK, 2**15 // len(rows)))
    starts = np.tile(first + COUNT_BLOCK * np.arange(blocks), len(rows))
    return probabilities(family, starts, take(at, np.repeat(rows, blocks))).reshape(len(rows), -1)


def cumulative(family: Any, y: np.ndarray, at: Any) -> np.ndarray:
    top = np.nan_to_num(y).max(axis=1, initial=0)
    check_sum(top.sum())
    found, below, first = np.zeros(y.shape), np.zeros(len(y)), 0
    while len(rows := np.flatnonzero(top >= first)):
        running = below[rows, None] + _next_stretch(family, first, at, rows).cumsum(axis=1)
        place = np.nan_to_num(y[rows]).astype(int) - first
        reached = np.take_along_axis(running, place.clip(0, running.shape[1] - 1), axis=1)
        found[rows], below[rows] = np.where(place >= 0, reached, found[rows]), running[:, -1]
        first += running.shape[1]
    return np.minimum(found, 1)


def moments(family: Any, at: Any) -> tuple[Array, Array]:
    """NaN for a row whose tail is still heavy at the largest count that is summed."""

    def add(state: tuple[Array, ...]) -> tuple[Array, ...]:
        y, total, mean, square, _ = state
        p = jnp.exp(family.log_prob(jnp.full_like(total, y), at))
        total, mean, square = total + p, mean + p * y, square + p * y * y
        return y + 1, total, mean, square, (total < 1 - 1e-6) | (p * y**3 > 1e-13 * square) | (y < 2)

    zero = jnp.zeros_like(at["count"])
    start: tuple[Array, ...] = jnp.zeros(()), zero, zero, zero, zero == 0
    _, total, mean, square, going = lax.while_loop(lambda s: s[-1].any() & (s[0] < MAX_SUMMED_COUNT), add, start)
    mean = jnp.where(going, jnp.nan, mean / total)
    return mean, square / total - mean**2


def draw(family: Any, rng: np.random.Generator, at: Any) -> np.ndarray:
    """Walk up each row's distribution function until it passes a uniform number."""
    waiting = np.arange(len(at["count"]))
    draws, left, first, spent = np.zeros(len(waiting), np.int64), rng.random(len(waiting)), 0, 0
    while len(waiting):
        passed = _next_stretch(family, first, at, waiting).cumsum(axis=1)
        check_sum(spent := spent + passed.size)
        # Rounding, or a negative delta, leaves a sliver of probability beyond the last possible count.
        ended = np.isnan(passed[:, -1]) | ((passed[:, -1] == 0) & (draws[waiting] > 0))
        last = first + (passed < np.minimum(left, passed[:, -1])[:, None]).sum(axis=1)
        draws[waiting] = np.where(passed[:, -1] > 0, last, draws[waiting])
        going = (passed[:, -1] < left) & ~ended
        waiting, left, first = waiting[going], (left - passed[:, -1])[going], first + passed.shape[1]
    return draws
