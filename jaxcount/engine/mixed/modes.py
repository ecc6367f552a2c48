"""The most probable random effects at given coefficients, by Newton's method in each component."""

from collections.abc import Mapping

import numpy as np

from ...families.derivatives import RowTerms
from .precision import Pattern, Precision
from .rows import Rows

_MOST_STEPS, _MOST_FAILURES = 100, 12
# A step moves no level's predictors further than this, and one that fails is cut to this share.
_LONGEST, _RETREAT = 3.0, 0.3
# The most that one step is taken to lower a mean by, as a share; and a step too short to need any allowance for that.
_MOST_FALL, _SHORT = -0.8, 0.3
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
    leverage = np.sqrt(pattern.summed([at[own.name] ** 2 for own in rows.dimensions]) * pattern.per_row)
    # Without a dispersion a level's curvature grows as its mean does, so Newton's step is one in the mean itself.
    exponential = rows.layout.family.link == "log" and not rows.layout.dispersions
    if alone := exponential and len(rows.dimensions) == 1 and rows.moved == ("count",):
        loading = pattern.summed([at[rows.dimensions[0].name]]) * pattern.per_row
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
        if alone:
            rise = np.maximum(newton * loading, _MOST_FALL)
            newton *= np.where(rise == 0, 1, np.log1p(rise) / rise)
        if len(far := np.flatnonzero((move := np.abs(newton) * leverage) > _SHORT)):
            longest = np.full(count, _SHORT)
            np.maximum.at(longest, owner[far], move[far])
            allowed = _SHORT + np.log1p(longest - _SHORT) if exponential and not alone else longest
            shortened *= np.minimum(allowed, _LONGEST) / longest
        effects, step = np.where(better[owner], (trial, newton * shortened[owner]), (effects, _RETREAT * step))
        value = np.where(better, np.where(np.abs(decrement) < _TRUSTED, -np.inf, reached), value)
        failures = np.where(better, 0, failures + 1)
        settled = better & (np.abs(decrement) < tolerance**2)
        effects += step * settled[owner]
        done |= settled | (failures > _MOST_FAILURES)
        step *= ~done[owner]
        if done.all():
            break
    return effects + step, precision
