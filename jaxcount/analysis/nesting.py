"""Whether two runs share their rows, and whether one model is a special case of the other."""

from typing import NamedTuple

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


class Nesting(NamedTuple):
    # The larger model's parts that must vanish to give the smaller.
    vanishing: tuple[str, ...]


def same_rows(a: Run, b: Run) -> np.ndarray:
    """For each pair of fits, whether they have the same outcomes with the same weights."""
    one, other = a.job.batch, b.job.batch
    if not np.array_equal(one.size, other.size):
        return np.zeros(len(a), bool)
    if one.columns["y"].values is other.columns["y"].values and "weights" not in {*one.columns, *other.columns}:
        if np.array_equal(one.columns["y"].start, other.columns["y"].start):
            return np.ones(len(a), bool)
    weights = one.stacked_weights()
    differ = (weights != other.stacked_weights()) | ((weights > 0) & (one.stacked("y") != other.stacked("y")))
    return np.bincount(one.owners, differ, len(a)) == 0


def need_same_rows(a: Run, b: Run) -> None:
    if not (same := same_rows(a, b)).all():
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


def _base(family: Family) -> Family:
    return getattr(family, "base", family)


def nesting(null: Run, alternative: Run) -> Nesting | None:
    """How the null model lies within the alternative, or None if it does not."""
    small, large = null.layout.family, alternative.layout.family
    vanishing = []
    if _base(small) != _base(large):
        if (_base(small), _base(large)) not in _WITHIN:
            return None
        vanishing += ["dispersion"] * _WITHIN[_base(small), _base(large)]
    if isinstance(large, Inflated) and small is _base(small):
        vanishing.append("zero")
    elif (small is _base(small)) != (large is _base(large)) or (
        small is not _base(small) and type(small) is not type(large)
    ) or ("zero" in null.layout.designs and small.zero_link != large.zero_link):
        return None
    # A part that the smaller model lacks counts as a constant, which the larger must be able to be.
    parts = [part for part in alternative.layout.spans if part in {*null.layout.designs, *alternative.layout.designs}]
    if all(_spanned(null.job.batch, alternative.job.batch, part) for part in parts):
        return Nesting(tuple(vanishing))
    return None
