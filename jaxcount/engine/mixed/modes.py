"""The most probable random effects at given coefficients, by Newton's method in each component."""

from collections.abc import Mapping

import numpy as np

from ...families.derivatives import RowTerms
from .precision import Pattern, Precision
from .rows import Rows

_MOST_STEPS, _MOST_FAILURES = 100, 12
# A step moves no level's predictors further than this, and one that fails is cut to this share.
_LONGEST, _RETREAT = 3.0, 0.3
# Where an inflated group's posterior bends the wrong way, a pivot is used as at least this.
LEAST_PIVOT = 0.1
# In squared posterior SDs: a step so short is taken on trust, since rounding may hide its gain.
_TRUSTED = 1e-3


def curvature(rows: Rows, pattern: Pattern, at: Mapping[str, np.ndarray], terms: RowTerms) -> np.ndarray:
    """What the rows add to the precision, packed."""
    pairs = [(rows.dimensions[d], rows.dimensions[e]) for d, e in pattern.pairs]
    return pattern.packed(np.stack([-at[d.name] * at[e.name] * terms.second[d.part, e.part] for d, e in pairs]))


def log_joint(pattern: Pattern, terms: RowTerms, effects: np.ndarray) -> np.ndarray:
    """Of each component's rows and effects, but for constants."""
    prior = np.bincount(pattern.of_effect, effects**2, pattern.components) / 2
    return np.bincount(pattern.of_row, terms.value, pattern.components) - prior


def find_modes(
    rows: Rows, pattern: Pattern, at: Mapping[str, np.ndarray], start: np.ndarray, tolerance: float
) -> tuple[np.ndarray, Precision]:
    """The last step is shorter than ``tolerance``, in posterior SDs. The precision is from before it."""
    owner, count = pattern.of_effect, pattern.components
    size = pattern.summed([np.ones(len(rows.y))] * len(rows.dimensions))
    leverage = np.sqrt(pattern.summed([at[own.name] ** 2 for own in rows.dimensions]) / np.maximum(size, 1))
    # A start that fails retreats towards 0.
    effects, step = np.zeros(pattern.size), np.nan_to_num(start, posinf=0, neginf=0)
    value, failures, done = np.full(count, -np.inf), np.zeros(count, int), np.zeros(count, bool)
    for _ in range(_MOST_STEPS):
        trial = effects + step
        terms = rows.terms(rows.moved_by(at, pattern.on_rows(trial)), rows.moved)
        score = pattern.summed([at[own.name] * terms.first[own.part] for own in rows.dimensions]) - trial
        precision = Precision(pattern, curvature(rows, pattern, at, terms), LEAST_PIVOT)
        newton, reached = precision.solve(score[None])[0], log_joint(pattern, terms, trial)
        decrement = np.bincount(owner, newton * score, count)
        better = (reached > value) & np.isfinite(decrement) & ~done
        shortened = np.sign(decrement)
        if len(far := np.flatnonzero((move := np.abs(newton) * leverage) > _LONGEST)):
            longest = np.full(count, _LONGEST)
            np.maximum.at(longest, owner[far], move[far])
            shortened *= _LONGEST / longest
        effects, step = np.where(better[owner], (trial, newton * shortened[owner]), (effects, _RETREAT * step))
        value = np.where(better, np.where(np.abs(decrement) < _TRUSTED, -np.inf, reached), value)
        failures = np.where(better, 0, failures + 1)
        settled = better & (np.abs(decrement) < tolerance**2)
        effects += step * settled[owner]
        done |= settled | (failures > _MOST_FAILURES)
        if done.all():
            break
        step *= ~done[owner]
    return effects, precision
