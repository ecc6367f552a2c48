"""Whether two runs share their rows, and whether one model is a special case of the other."""

import numpy as np

from ..engine.batch import Batch
from ..errors import InputError
from ..families.contract import Family
from ..families.genpoisson import GenPoisson
from ..families.geometric import Geometric
from ..families.negbin import NegBin
from ..families.negbin1 import NegBin1
from ..families.poisson import Poisson
from ..families.wrappers import Inflated
from ..tables.job import Run

# A base within another, and whether it lies on the boundary of the larger one's parameters.
_WITHIN = {
    (Poisson(), NegBin()): True,
    (Poisson(), NegBin1()): True,
    (Poisson(), GenPoisson()): False,
    (Geometric(), NegBin()): False,
}


def same_rows(a: Run, b: Run) -> np.ndarray:
    """For each pair of fits, whether they have the same outcomes with the same weights."""
    one, other = a.job.batch, b.job.batch
    if not np.array_equal(one.size, other.size):
        return np.zeros(len(a), bool)
    (y, start), (other_y, other_start) = one.columns["y"], other.columns["y"]
    if y is other_y and np.array_equal(start, other_start) and "weights" not in {*one.columns, *other.columns}:
        return np.ones(len(a), bool)
    weights = one.stacked_weights()
    differ = (weights != other.stacked_weights()) | ((weights > 0) & (one.stacked("y") != other.stacked("y")))
    return np.bincount(one.owners, differ, len(a)) == 0


def need_same_rows(a: Run, b: Run) -> None:
    if not (same := same_rows(a, b)).all():
        if (names := [run.job.outcomes[same.argmin()] for run in (a, b)])[0] != names[1]:
            raise InputError(f"These fits have different outcomes, {names[0]!r} and {names[1]!r}. Choose one.")
        sizes = (f"{run.estimates.n_obs[same.argmin()]:,.0f}" for run in (a, b))
        raise InputError(
            f"Only fits to the same rows can be compared, and these differ (n = {' and '.join(sizes)}). "
            "Drop the rows that are incomplete for either model, and fit both again."
        )


def _spanned(small: Batch, large: Batch, part: str) -> bool:
    """Whether the larger model can reproduce every value of the smaller one's predictor."""
    ordinal, shift = small.layout.ordinal, part == "count"

    def columns(batch: Batch, rows: np.ndarray) -> np.ndarray:
        ones = np.ones((rows.sum(), 1))
        design = batch.stacked(part)[rows] if part in batch.columns else ones
        return np.hstack([ones, design]) if ordinal else design

    for fit in range(len(small)):
        inner, outer = small.take([fit]), large.take([fit])
        rows = inner.stacked_weights() > 0
        targets, design = columns(inner, rows), columns(outer, rows)
        if shift:
            offsets = [batch.stacked("offset") if "offset" in batch.columns else 0 * rows for batch in (inner, outer)]
            gap = (offsets[0] - offsets[1])[rows]
            targets = np.column_stack([targets, np.where(np.abs(gap) > 1e-12, gap, 0)])
        if targets.shape[1] - shift == design.shape[1] and np.array_equal(
            targets, np.pad(design, ((0, 0), (0, shift)))
        ):
            continue
        design = design / np.abs(design).max(axis=0, initial=1e-300)
        left = targets - design @ np.linalg.lstsq(design, targets, rcond=1e-11)[0]
        if (np.linalg.norm(left, axis=0) > 1e-8 * np.linalg.norm(targets, axis=0)).any():
            return False
    return True


def _unwrapped(family: Family) -> tuple[type | None, Family]:
    base = getattr(family, "base", family)
    return None if base is family else type(family), base


def nesting(null: Run, alternative: Run) -> set[str] | None:
    """The alternative's parts that must vanish to give the null model, or None if it is not nested."""
    (wrapper, base), (larger_wrapper, larger_base) = (_unwrapped(run.layout.family) for run in (null, alternative))
    if base != larger_base and (base, larger_base) not in _WITHIN:
        return None
    vanishing = {"dispersion"} if _WITHIN.get((base, larger_base)) else set()
    if (wrapper, larger_wrapper) == (None, Inflated):
        vanishing.add("zero")
    elif wrapper != larger_wrapper:
        return None
    # A constant probability is the same under any link.
    if "zero" in null.layout.designs and len({run.job.model.zero_link or "logit" for run in (null, alternative)}) > 1:
        return None
    # A part that the smaller model lacks counts as a constant, which the larger must be able to be.
    parts = {*null.layout.designs, *alternative.layout.designs}
    return vanishing if all(_spanned(null.job.batch, alternative.job.batch, part) for part in parts) else None
