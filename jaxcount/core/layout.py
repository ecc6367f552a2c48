"""Where each predictor's coefficients lie in the parameter vector."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from ..families.contract import THRESHOLD, Family, Predictor
from .blocks import Block, Constant, Linear, Thresholds
from .random_effects import Dimension, RandomEffects, RandomTerm

# A JAX array for one fit inside a kernel, and a NumPy array with a first axis of fits outside it.
type Values = Any


def _predictors(family: Family, random: Iterable[RandomTerm]) -> list[Predictor]:
    return sorted([*family.predictors, *(Predictor(term.name) for term in random)], key=lambda p: p == THRESHOLD)


@dataclass(frozen=True)
class Layout:
    """Where each predictor's coefficients lie in the parameter vector. It keys compiled code."""

    family: Family
    widths: tuple[int, ...]
    # The predictors with a design matrix. Each of the others is a constant, or the thresholds.
    designs: tuple[str, ...]
    # How many of an ordinal design's first columns have a slope for each threshold.
    nominal: int = 0
    # Their coefficients follow the family's own, but for an ordinal model's thresholds.
    random: tuple[RandomTerm, ...] = ()
    # The columns of codes whose levels each have an intercept, which is no coefficient.
    absorbed: tuple[str, ...] = ()
    # The objective has Firth's penalty.
    firth: bool = False
    # Columns of the count design of which no row has two, as a factor's. Only a kernel is told, for speed.
    exclusive: range = range(0)

    @classmethod
    def of(
        cls, family: Family, designs: Mapping[str, int], nominal: int = 0, random: tuple[RandomTerm, ...] = ()
    ) -> Layout:
        """From the width of each design. An ordinal model gains a column of ones, and has no thresholds yet."""
        widths = {p.name: designs.get(p.name, 1) + family.implied_ones(p.name) for p in family.predictors}
        widths |= {term.name: len(term.entries) for term in random} | {THRESHOLD.name: 0}
        ordered = tuple(widths[p.name] for p in _predictors(family, random))
        return cls(family, ordered, tuple(p.name for p in family.predictors if p.name in designs), nominal, random)

    @cached_property
    def spans(self) -> dict[str, slice]:
        ends = zip(_predictors(self.family, self.random), self.widths, accumulate(self.widths), strict=True)
        return {predictor.name: slice(end - width, end) for predictor, width, end in ends}

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        def block(predictor: Predictor) -> Block:
            span = self.spans[predictor.name]
            if predictor == THRESHOLD:
                return Thresholds(predictor, span, self.per_threshold, self.family.sequential)
            if term := next((term for term in self.random if term.name == predictor.name), None):
                return RandomEffects(predictor, span, term)
            return (Linear if predictor.name in self.designs else Constant)(predictor, span)

        return tuple(map(block, _predictors(self.family, self.random)))

    @cached_property
    def random_blocks(self) -> tuple[RandomEffects, ...]:
        return tuple(block for block in self.blocks if isinstance(block, RandomEffects))

    @cached_property
    def dimensions(self) -> tuple[Dimension, ...]:
        """The standard normal variables behind a row's random effects."""
        blocks = self.random_blocks
        return tuple(Dimension(name, own.term.part, own.term.factor) for own in blocks for name in own.row_names)

    @property
    def factors(self) -> list[str]:
        return list(dict.fromkeys(term.factor for term in self.random))

    @property
    def is_random(self) -> np.ndarray:
        return self.by_coefficient(lambda block: isinstance(block, RandomEffects))

    @property
    def diagonals(self) -> np.ndarray:
        """The place of each dimension's own coefficient, which is that of an SD once it is reported."""
        return np.array([own.span.start + k for own in self.random_blocks for k in range(own.term.effects)], int)

    def without_random(self) -> Layout:
        widths = tuple(block.width for block in self.blocks if not isinstance(block, RandomEffects))
        return replace(self, widths=widths, random=())

    @cached_property
    def row_blocks(self) -> dict[str, Block]:
        """The predictors as a row sees them, each with its block."""
        return {name: block for block in self.blocks for name in block.row_names}

    def places(self, names: Iterable[str]) -> np.ndarray:
        """Of these predictors' coefficients, one predictor after another."""
        return np.concatenate([np.arange(self.size)[self.spans[name]] for name in names])

    def by_coefficient(self, value: Callable[[Block], Any]) -> np.ndarray:
        return np.repeat([value(block) for block in self.blocks], self.widths)

    @property
    def size(self) -> int:
        return sum(self.widths)

    @property
    def thresholds(self) -> Thresholds | None:
        return last if isinstance(last := self.blocks[-1], Thresholds) else None

    @property
    def ordinal(self) -> bool:
        return self.thresholds is not None

    @property
    def per_threshold(self) -> int:
        """The coefficients of one threshold."""
        return 1 + self.nominal

    @property
    def cuts(self) -> int:
        return self.thresholds.cuts if self.thresholds else 0

    @property
    def stages(self) -> int:
        """The passes that the likelihood makes over each tile."""
        return self.thresholds.stages if self.thresholds else 1

    @property
    def tallies(self) -> bool:
        """Whether the family has a count term that is the same for all of a fit's rows with the same count."""
        has_one = type(self.family).count_term is not Family.count_term
        return has_one and not set(self.family.count_term_reads) & set(self.designs)

    @property
    def natural(self) -> np.ndarray:
        """Which coefficients are reported on a scale of their own, as a constant alpha is."""
        return self.by_coefficient(lambda block: block.transform is not None)

    @property
    def dispersions(self) -> list[str]:
        """The predictors that shape a count's distribution about its mean."""
        others = ("zero", THRESHOLD.name, *self.family.mean_parts, *self.family.by_weight())
        return [p.name for p in self.family.predictors if p.name not in others and not p.nuisance]

    def offsets(self, part: str, columns: Container[str]) -> list[str]:
        """Those of the columns that are added to a part's predictor."""
        names = ["offset"] if part in self.offset_parts else []
        if part != "count":
            names.append(offset_name(part))
        return [name for name in names if name in columns]

    @property
    def offset_parts(self) -> list[str]:
        return [predictor.name for predictor in self.family.predictors if predictor.takes_offset]


def offset_name(part: str) -> str:
    """The column that is added to one part's predictor. The count part's goes to all the ``offset_parts``."""
    return "offset" if part == "count" else f"{part} offset"
