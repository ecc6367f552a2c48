"""Whether two fitted models share their rows, and whether one model is a special case of the other."""

import numpy as np

from ..errors import InputError
from ..families.contract import Family
from ..families.links import LOGIT, NO_EVENT
from ..families.mixture import Mixture
from ..families.names import BASES
from ..families.ordinal import InflatedOrdinal, Ordinal
from ..families.wrappers import Hurdle, Inflated
from ..results.fitted import FittedModel
from ..runtime.batch import Batch, pieces
from .rows import labelled_units

# A base whose own chance of a zero is a hurdle's zero part with this link.
_OWN_ZEROS = {(BASES["poisson"], NO_EVENT), (BASES["geometric"], LOGIT)}


def same_rows(a: FittedModel, b: FittedModel) -> np.ndarray:
    """For each pair of fits, whether they have the same outcomes with the same weights."""
    one, other = a.data.batch, b.data.batch
    if not np.array_equal(one.size, other.size):
        return np.zeros(len(a), bool)
    (y, start), (other_y, other_start) = one.columns["y"], other.columns["y"]
    if y is other_y and np.array_equal(start, other_start) and "weights" not in {*one.columns, *other.columns}:
        return np.ones(len(a), bool)
    weights = one.stacked_weights()
    differ = (weights != other.stacked_weights()) | ((weights > 0) & (one.stacked("y") != other.stacked("y")))
    return np.bincount(one.owners, differ, len(a)) == 0


def need_same_rows(a: FittedModel, b: FittedModel) -> None:
    if not (same := same_rows(a, b)).all():
        if (names := [fitted.data.outcomes[same.argmin()] for fitted in (a, b)])[0] != names[1]:
            raise InputError(f"These fits have different outcomes, {names[0]!r} and {names[1]!r}. Choose one.")
        sizes = (f"{fitted.estimates.n_obs[same.argmin()]:,.0f}" for fitted in (a, b))
        raise InputError(
            f"Only fits to the same rows can be compared, and these differ (n = {' and '.join(sizes)}). "
            + (
                "Make the outcome missing on the rows that either model lacks, such as those before the longer lag."
                if a.data.model.lagged or b.data.model.lagged
                else "Drop the rows that are incomplete for either model, and fit both again."
            )
        )


def _spanned(small: Batch, large: Batch, part: str, within: str, first: bool = False) -> bool:
    """Whether a part of the larger model can reproduce every value of one of the smaller model's.

    With ``first``, it is asked only of the columns whose slopes differ by threshold.
    """

    def columns(batch: Batch, name: str) -> np.ndarray:
        ones = np.ones((batch.size.sum(), 1))
        design = batch.stacked(name) if name in batch.columns else ones
        design = np.hstack([ones, design]) if batch.layout.family.implied_ones(name) else design
        return design[:, : batch.layout.per_threshold] if first else design

    def offset(batch: Batch, name: str) -> np.ndarray:
        taken = () if first else batch.layout.offsets(name, batch.columns)
        return sum(map(batch.stacked, taken), np.zeros(batch.size.sum()))

    for fits in pieces(small.size):
        inner, outer = small.take(fits), large.take(fits)
        gap, used = offset(inner, part) - offset(outer, within), inner.stacked_weights()[:, None] > 0
        targets = np.column_stack([columns(inner, part), np.where(np.abs(gap) > 1e-12, gap, 0)]) * used
        designs = columns(outer, within) * used
        # Nearly always each column is simply among the larger model's.
        known = {own.tobytes() for own in designs.T}
        targets = targets[:, [own.any() and own.tobytes() not in known for own in targets.T]]
        for rows in np.split(np.arange(len(gap)), np.cumsum(inner.size)[:-1]) if targets.size else ():
            design = designs[rows] / np.abs(designs[rows]).max(axis=0, initial=1e-300)
            left = targets[rows] - design @ np.linalg.lstsq(design, targets[rows], rcond=1e-11)[0]
            if (np.linalg.norm(left, axis=0) > 1e-8 * np.linalg.norm(targets[rows], axis=0)).any():
                return False
    return True


def _unwrapped(family: Family) -> tuple[type | None, Family]:
    if isinstance(family, InflatedOrdinal):
        return Inflated, Ordinal(family.curve)
    base = getattr(family, "base", family)
    return None if base is family else type(family), base


def _division(batch: Batch, factor: str) -> bytes:
    counted = batch.stacked_weights() > 0
    return labelled_units(batch.owners[counted], batch.stacked(factor)[counted])[0].tobytes()


def absorbed_divisions(fitted: FittedModel) -> set[bytes]:
    return {_division(fitted.data.batch, factor) for factor in fitted.layout.absorbed}


def _variances(fitted: FittedModel) -> set[tuple]:
    """Each SD and correlation by its part, its effects and how its factor divides the rows, whatever that is called."""
    found = set[tuple]()
    for block in fitted.layout.random_blocks:
        division, names = _division(fitted.data.batch, block.term.factor), fitted.data.names[block.name]
        found |= {(block.part, division, frozenset({names[j], names[k]})) for j, k in block.term.entries}
    return found


def nesting(null: FittedModel, alternative: FittedModel) -> set[str] | None:
    """The alternative's parts and SDs that must vanish to give the null model, or None if it is not nested."""
    small, large = null.layout.family, alternative.layout.family
    (wrapper, base), (larger_wrapper, larger_base) = _unwrapped(small), _unwrapped(large)
    on_boundary = dict(larger_base.contains)
    if (base != larger_base and base not in on_boundary) or small.components > large.components:
        return None
    vanishing = {"dispersion"} if on_boundary.get(base) else set()
    if not (fewer := _variances(null)) <= (more := _variances(alternative)):
        return None
    vanishing |= {f"sd {number}" for number, (*_, effects) in enumerate(more - fewer) if len(effects) == 1}
    vanishing |= {f"weight{number + 1}" for number in range(small.components, large.components)}
    # A part that the smaller model lacks counts as a constant, which the larger must be able to be.
    copies = {p.name for p in large.predictors if p.like}
    pairs = {part: part for part in (*null.layout.designs, *alternative.layout.designs) if part not in copies}
    if (wrapper, larger_wrapper) == (None, Inflated):
        vanishing.add("zero")
    elif larger_wrapper is Hurdle and (small, large.zero_link) in _OWN_ZEROS:
        pairs["zero"] = "count"
    elif wrapper != larger_wrapper and (wrapper, larger_wrapper) != (None, Mixture):
        return None
    elif small.zero_link and small.zero_link != large.zero_link:
        # A constant probability is the same under any link.
        if "zero" in null.layout.designs:
            return None
        pairs["zero"] = "zero"
    one, other = null.data.batch, alternative.data.batch
    if any(not np.array_equal(one.stacked(name), other.stacked(name)) for name in small.row_data):
        return None
    if one.layout.nominal and not _spanned(one, other, "count", "count", first=True):
        return None
    return vanishing if all(_spanned(one, other, part, within) for within, part in pairs.items()) else None
