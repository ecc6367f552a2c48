"""The kinds of coefficients. A block knows its predictor, that predictor's Jacobian, its labels and its transform.

Inside a kernel a tile maps column names to arrays with the rows on the last axis: a design is (columns, rows).
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..families.contract import Predictor
from ..families.ordinal import FAR
from ..xla.fusion import NARROW
from ..xla.settings import namespace

# Up to so many thresholds are looked up by comparisons, which vectorise where a gather does not.
_FEW_THRESHOLDS = 10
# An imaginary step this small gives the derivative of a block's transform exactly.
COMPLEX_STEP = 1e-100


@dataclass(frozen=True)
class Block(ABC):
    predictor: Predictor
    # Its place in the parameter vector.
    span: slice

    @property
    def name(self) -> str:
        return self.predictor.name

    @property
    def part(self) -> str:
        """As tables give it."""
        return self.name

    @property
    def width(self) -> int:
        return self.span.stop - self.span.start

    @property
    def row_names(self) -> tuple[str, ...]:
        """The predictors that it gives a row."""
        return (self.name,)

    @property
    def transform(self) -> Callable[[Any], Any] | None:
        """From a coefficient to what is reported, if they differ."""
        return None

    def reported(self, coefficients: Any) -> Any:
        """In NumPy or in JAX, as they come."""
        if isinstance(self.transform, np.ufunc):
            return getattr(namespace(coefficients), self.transform.__name__)(coefficients)
        return self.transform(coefficients) if self.transform else coefficients

    def labels(self, columns: Sequence[str]) -> list[str]:
        """A name for each coefficient, given those of the design's columns."""
        return [self.predictor.term] * self.width

    @abstractmethod
    def values(self, tile: Mapping[str, Array], coefficients: Array) -> dict[str, Array]:
        """Each of ``row_names`` on the tile's rows, before any offset."""

    @abstractmethod
    def jacobians(self, tile: Mapping[str, Any]) -> dict[str, Any]:
        """The derivative of each of those by the coefficients: (width, rows), or None for a row of ones."""

    def chain_rule(self, slopes: Mapping[str, np.ndarray], designs: Mapping[str, np.ndarray]) -> np.ndarray:
        """On the host: from derivatives by the predictors to those by its reported coefficients, (rows, width)."""
        jacobian = self.jacobians({name: design.T for name, design in designs.items()})[self.name]
        if jacobian is None:
            return slopes[self.name][:, None]
        found = slopes[self.name][:, None] * jacobian.T
        # An ordinal design's column of ones is not reported.
        return np.pad(found, ((0, 0), (unseen, 0))) if (unseen := self.width - len(jacobian)) else found

    def curvature_columns(self, tile: Mapping[str, Array], name: str) -> Array | None:
        """The right-hand factor in the sums that ``curvature`` takes."""
        return self.jacobians(tile)[name]

    def curvature(self, sums: Array, same: bool) -> Array:
        """Its own square of the Hessian, from the sums for one row name with itself or with another."""
        return sums


class Constant(Block):
    """One number for all rows, such as a dispersion without a formula."""

    @property
    def transform(self) -> Callable[[Any], Any] | None:
        return self.predictor.natural

    def values(self, tile: Mapping[str, Array], coefficients: Array) -> dict[str, Array]:
        return {self.name: coefficients}

    def jacobians(self, tile: Mapping[str, Array]) -> dict[str, Array | None]:
        return {self.name: None}


def linear_combination(coefficients: Iterable[Any], columns: Iterable[Any]) -> Any:
    return reduce(operator.add, map(operator.mul, coefficients, columns, strict=True))


class Linear(Block):
    """A design matrix times its coefficients."""

    def labels(self, columns: Sequence[str]) -> list[str]:
        # An ordinal design has a first column of ones that its caller never sees.
        return ["Intercept"] * (self.width - len(columns)) + list(columns)

    def values(self, tile: Mapping[str, Array], coefficients: Array) -> dict[str, Array]:
        design = tile[self.name]
        return {self.name: coefficients @ design if self.width > NARROW else linear_combination(coefficients, design)}

    def jacobians(self, tile: Mapping[str, Array]) -> dict[str, Array | None]:
        # A tally of the counts has no design, and no term that needs one.
        return {self.name: tile.get(self.name)}


def _look_up(table: Array, place: Array) -> Array:
    if len(table) > _FEW_THRESHOLDS:
        return table.at[place.astype(jnp.int32)].get(mode="clip")
    return reduce(lambda value, k: jnp.where(place >= k, table[k], value), range(1, len(table)), table[0])


@dataclass(frozen=True)
class Thresholds(Block):
    """An ordinal model's cut points, of which a row sees the two around its level.

    The count design starts with a column of ones, and then the nominal columns, whose slopes differ by threshold.
    Those columns carry the first threshold. Each threshold has ``each`` departures from it, the first's held at 0.
    """

    each: int
    # A continuation ratio takes a row as a series of choices to stop or go on.
    sequential: bool

    @property
    def row_names(self) -> tuple[str, ...]:
        return "lower", "upper"

    @property
    def cuts(self) -> int:
        return self.width // self.each

    @property
    def stages(self) -> int:
        """The passes over each tile."""
        return self.cuts if self.sequential else 1

    def around(self, tile: Mapping[str, Array], stage: Array) -> dict[str, Array]:
        """The number of the threshold on each side of each row. One that does not exist is infinite."""
        y = tile["y"]
        if self.stages == 1:
            return {"lower": y - 1, "upper": y}
        xp = namespace(y)
        return {
            "lower": xp.where(y > stage, stage, -1.0),
            "upper": xp.where(y > stage, 1.0 * self.cuts, stage),
            "weights": xp.where(y >= stage, tile["weights"], 0.0),
        }

    def values(self, tile: Mapping[str, Array], coefficients: Array) -> dict[str, Array]:
        levels, *slopes = coefficients.reshape(self.cuts, self.each).T
        tables = [jnp.pad(levels, 1, constant_values=(-FAR, FAR)), *(jnp.pad(slope, 1) for slope in slopes)]

        def value(number: Array) -> Array:
            level, *departures = (_look_up(table, number + 1) for table in tables)
            return reduce(jnp.add, (slope * tile["count"][j] for j, slope in enumerate(departures, 1)), level)

        return {side: value(tile[side]) for side in self.row_names}

    def jacobians(self, tile: Mapping[str, Array]) -> dict[str, Array | None]:
        numbers, jacobians = np.arange(self.cuts, dtype=float)[:, None], dict[str, Array | None]()
        for side in self.row_names:
            chosen, columns = 1.0 * (tile[side] == numbers), self.curvature_columns(tile, side)
            jacobians[side] = chosen if columns is None else (chosen[:, None] * columns).reshape(self.width, -1)
        return jacobians

    def chain_rule(self, slopes: Mapping[str, np.ndarray], designs: Mapping[str, np.ndarray]) -> np.ndarray:
        """A prediction sees all the thresholds, as "cuts"."""
        nominal = designs["count"][:, : self.each - 1]
        columns = np.column_stack([np.ones(len(nominal)), -nominal])
        return (np.nan_to_num(slopes["cuts"][:, 1:-1, None]) * columns[:, None]).reshape(len(nominal), self.width)

    def curvature_columns(self, tile: Mapping[str, Array], name: str) -> Array | None:
        """What one threshold's coefficients multiply."""
        if self.each == 1:
            return None
        xp = namespace(tile["y"])
        return xp.concatenate([xp.ones_like(tile["y"])[None], tile["count"][1 : self.each]])

    def curvature(self, sums: Array, same: bool) -> Array:
        """A row has one lower and one upper threshold, so their second derivatives lie in a band of blocks."""
        band = np.kron(np.eye(self.cuts, k=0 if same else 1), np.ones((self.each, self.each)))
        return jnp.tile(sums, self.cuts) * band

    def reporting_basis(self, basis: np.ndarray) -> np.ndarray:
        """From departures to each threshold and its own slopes, which have the sign of the other slopes.

        ``basis`` is (fits, parameters, parameters), and takes the coordinates being solved to the design's.
        """
        basis, each = basis.copy(), self.each
        first, sign = basis[:, :each, :each].copy(), np.r_[1, -np.ones(each - 1)][:, None]
        first[..., 0] = np.eye(each)[0]
        for low in range(self.span.start, self.span.stop, each):
            basis[:, low : low + each, low : low + each] = first
            basis[:, low : low + each] = sign * (basis[:, low : low + each] - basis[:, :each])
        basis[:, 1:each] = 0
        return basis
