"""The most probable random effects at given coefficients, by Newton's method in each component."""

from collections.abc import Mapping

import numpy as np

from ...families.derivatives import RowTerms
from ..rows import Rows
from .precision import Pattern, Precision

_MOST_STEPS, _MOST_FAILURES = 60, 10
# A step moves no level's predictors further than this, and one that fails is cut to this share.
_LONGEST, _RETREAT = 3.0, 0.3
# The most that one step is taken to lower a mean by, as a share; and a step too short to need any allowance for that.
_MOST_FALL, _SHORT = -0.8, 0.3
# Where an inflated group's posterior bends the wrong way, a pivot is used as at least this.
_LEAST_PIVOT = 0.1
# In squared posterior SDs: a step that is taken on trust, since rounding may hide its gain; and one that is still far.
_TRUSTED, _FAR = 1e-3, 25.0
# Steps double after so many far ones in a row, as down the side of an exponential.
_PATIENCE = 2


def curvature(rows: Rows, pattern: Pattern, at: Mapping[str, np.ndarray], terms: RowTerms) -> np.ndarray:
    """What each row adds to the precision: (pairs, rows)."""
    found = np.empty(pattern.places.shape)
    for own, (d, e) in zip(found, ((rows.dimensions[d], rows.dimensions[e]) for d, e in pattern.pairs), strict=True):
        np.multiply(-at[d.name] * at[e.name], terms.second[d.part, e.part], out=own)
    return found


class _Steps:
    """Makes Newton's steps safe."""

    def __init__(self, rows: Rows, pattern: Pattern, at: Mapping[str, np.ndarray]) -> None:
        self.owner, self.count, layout = pattern.of_effect, pattern.components, rows.layout
        self.leverage = np.sqrt(pattern.summed([at[own.name] ** 2 for own in rows.dimensions]) * pattern.per_row)
        # Without a dispersion a level's curvature grows as its mean does, so Newton's step is one in the mean itself.
        self.exponential, self.loading = layout.family.link == "log" and not layout.dispersions, None
        if self.exponential and [own.part for own in rows.dimensions] == ["count"]:
            self.loading = pattern.summed([at[rows.dimensions[0].name]]) * pattern.per_row

    def safe(self, newton: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Shortened where it is long, and then multiplied by each component's factor."""
        if self.loading is not None:
            rise = np.maximum(newton * self.loading, _MOST_FALL)
            newton = newton * np.where(rise == 0, 1, np.log1p(rise) / rise)
        if len(far := np.flatnonzero((move := np.abs(newton) * self.leverage) > _SHORT)):
            longest = np.full(self.count, _SHORT)
            np.maximum.at(longest, self.owner[far], move[far])
            allowed = _SHORT + np.log1p(longest - _SHORT) if self.exponential and self.loading is None else longest
            factor = factor * np.minimum(allowed, _LONGEST) / longest
        return newton * factor[self.owner]


def find_modes(
    rows: Rows, pattern: Pattern, at: Mapping[str, np.ndarray], start: np.ndarray, tolerance: float
) -> tuple[np.ndarray, Precision]:
    """The last step is shorter than ``tolerance``, in posterior SDs. The precision is from before it."""
    owner, count, steps = pattern.of_effect, pattern.components, _Steps(rows, pattern, at)
    # A start that fails retreats towards 0.
    effects, step = np.zeros(pattern.size), np.nan_to_num(start, posinf=0, neginf=0)
    value, done, (failures, far) = np.full(count, -np.inf), np.zeros(count, bool), np.zeros((2, count), int)
    set_aside: np.ndarray | float = 0.0
    for _ in range(_MOST_STEPS):
        trial = effects + step
        terms = rows.terms(rows.moved_by(at, pattern.on_rows(trial)), rows.moved)
        score = pattern.summed([at[own.name] * terms.first[own.part] for own in rows.dimensions]) - trial
        precision = Precision(
            pattern, set_aside + pattern.packed(bends := curvature(rows, pattern, at, terms)), _LEAST_PIVOT
        )
        newton = precision.solve(score[None])[0]
        reached = np.bincount(pattern.of_row, terms.value, count) - np.bincount(owner, trial**2, count) / 2
        decrement = np.bincount(owner, newton * score, count)
        better = (reached > value) & np.isfinite(decrement) & ~done
        failures, far = np.where(better, 0, failures + 1), np.where(better & (decrement > _FAR), far + 1, 0)
        onward = steps.safe(newton, np.sign(decrement) * 2.0 ** np.maximum(far - _PATIENCE, 0))
        effects, step = np.where(better[owner], (trial, onward), (effects, _RETREAT * step))
        value = np.where(better, np.where(np.abs(decrement) < _TRUSTED, -np.inf, reached), value)
        settled = better & (np.abs(decrement) < tolerance**2)
        effects += np.where(settled[owner], step, 0)
        done |= settled | (failures > _MOST_FAILURES)
        if done.all():
            break
        step[done[owner]] = 0
        if 2 * len(going := np.flatnonzero(~(finished := done[pattern.of_row]))) < len(finished):
            set_aside += pattern.packed(np.where(finished, bends, 0))
            rows, pattern, at = rows.only(going), pattern.only(going), {name: own[going] for name, own in at.items()}
    return effects, precision
