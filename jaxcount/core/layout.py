"""Where each predictor's coefficients lie in the parameter vector."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from ..families.contract import THRESHOLD, Family

# A JAX array for one fit inside a kernel, and a NumPy array with a first axis of fits outside it.
Values: TypeAlias = Any


@dataclass(frozen=True)
class Layout:
    """Where each predictor's coefficients lie in the parameter vector. It keys compiled code."""

    family: Family
    widths: tuple[int, ...]
    # The predictors with a design matrix. Each of the others is a constant, or the thresholds.
    designs: tuple[str, ...]
    # How many of an ordinal design's first columns have a slope for each threshold.
    nominal: int = 0

    @classmethod
    def of(cls, family: Family, designs: Mapping[str, int], nominal: int = 0) -> "Layout":
        """From the width of each design. An ordinal model gains a column of ones, and has no thresholds yet."""
        widths = (
            0 if p is THRESHOLD else designs.get(p.name, 1) + family.implied_ones(p.name) for p in family.predictors
        )
        return cls(family, tuple(widths), tuple(p.name for p in family.predictors if p.name in designs), nominal)

    @cached_property
    def spans(self) -> dict[str, slice]:
        ends = zip(self.family.predictors, self.widths, accumulate(self.widths), strict=True)
        return {predictor.name: slice(end - width, end) for predictor, width, end in ends}

    @property
    def size(self) -> int:
        return sum(self.widths)

    @property
    def ordinal(self) -> bool:
        return THRESHOLD in self.family.predictors

    @property
    def block(self) -> int:
        """The coefficients of one threshold."""
        return 1 + self.nominal

    @property
    def cuts(self) -> int:
        return self.widths[-1] // self.block

    @property
    def tallies(self) -> bool:
        """Whether the family has a count term that is the same for all of a fit's rows with the same count."""
        has_one = type(self.family).count_term is not Family.count_term
        return has_one and not set(self.family.count_term_reads) & set(self.designs)

    @property
    def natural(self) -> np.ndarray:
        """Which coefficients are reported on a scale of their own, as a constant alpha is."""
        own = [p.natural is not None and p.name not in self.designs for p in self.family.predictors]
        return np.repeat(own, self.widths)

    @property
    def dispersions(self) -> list[str]:
        """The predictors that shape a count's distribution about its mean."""
        others = ("zero", THRESHOLD.name, *self.family.mean_parts, *self.family.by_weight())
        return [p.name for p in self.family.predictors if p.name not in others and not p.nuisance]

    def offsets(self, part: str, columns: Container[str]) -> list[str]:
        """Those of the columns that are added to a part's predictor."""
        names = ["offset"] * (part in self.offset_parts) + [offset_name(part)] * (part != "count")
        return [name for name in names if name in columns]

    @property
    def offset_parts(self) -> list[str]:
        return [predictor.name for predictor in self.family.predictors if predictor.takes_offset]


def offset_name(part: str) -> str:
    """The column that is added to one part's predictor. The count part's goes to all the ``offset_parts``."""
    return "offset" if part == "count" else f"{part} offset"
