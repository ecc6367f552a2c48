"""Normal random effects, as a block of coefficients.

A level's effects are L u, with L a Cholesky factor of their covariance and u standard normal. The coefficients are the
entries of L, so that an SD of 0 or a correlation of 1 is an ordinary point (Bates and others, 2015). Each element of
u is a *dimension*, and its *loading* on a row is the row's covariates times that column of L.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..families.averaged import spread_name
from ..xla.settings import namespace
from .blocks import Block, linear_combination

# A pivot below this share of its variance is 0.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class RandomTerm:
    """One ``(effects | group)`` of a formula."""

    # The columns of a batch that hold its design and each row's level.
    name: str
    factor: str
    # The predictor that it is added to.
    part: str
    effects: int
    correlated: bool
    # What the user calls the factor, which compiled code need not know.
    group: str = field(compare=False, repr=False)

    @cached_property
    def entries(self) -> list[tuple[int, int]]:
        """The row and column in L of each coefficient: the diagonal first, as the SDs are reported."""
        below = [(j, k) for k, j in combinations(range(self.effects), 2)] if self.correlated else []
        return [(j, j) for j in range(self.effects)] + below


class Dimension(NamedTuple):
    # Of its loading, among a row's predictors.
    name: str
    part: str
    factor: str


def semidefinite_root(covariance: np.ndarray) -> np.ndarray:
    """The Cholesky factors of many small matrices. A singular one gets a column of zeros."""
    left, root = covariance, np.zeros_like(covariance)
    for k in range(covariance.shape[-1]):
        pivot = left[..., k, k, None]
        spent = ~(pivot > _ROUNDING * covariance[..., k, k, None])
        root[..., k:, k] = np.where(spent, 0, left[..., k:, k] / np.sqrt(np.where(spent, 1, pivot)))
        left = left - root[..., k, None] * root[..., None, :, k]
    return root


@dataclass(frozen=True)
class RandomEffects(Block):
    term: RandomTerm

    @property
    def part(self) -> str:
        return "random" if self.term.part == "count" else f"{self.term.part}_random"

    @property
    def row_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name} loading {k}" for k in range(self.term.effects))

    def labels(self, columns: Sequence[str]) -> list[str]:
        group = self.term.group
        return [
            f"sd({columns[j]} | {group})" if j == k else f"cor({columns[k]}, {columns[j]} | {group})"
            for j, k in self.term.entries
        ]

    def values(self, tile: Mapping[str, Any], coefficients: Any) -> dict[str, Any]:
        jacobians = self.jacobians(tile).items()
        return {name: linear_combination(coefficients, jacobian) for name, jacobian in jacobians}

    def jacobians(self, tile: Mapping[str, Any]) -> dict[str, Any]:
        design = tile[self.name]
        xp = namespace(design)
        return {
            name: xp.stack([design[j] if k == column else xp.zeros_like(design[j]) for j, k in self.term.entries])
            for column, name in enumerate(self.row_names)
        }

    def root(self, coefficients: np.ndarray) -> np.ndarray:
        """L, from (..., width) to (..., effects, effects)."""
        found = np.zeros((*coefficients.shape[:-1], self.term.effects, self.term.effects), coefficients.dtype)
        found[..., *np.transpose(self.term.entries)] = coefficients
        return found

    def sds_and_correlations(self, coefficients: np.ndarray) -> np.ndarray:
        """What is reported. A correlation with an effect that does not vary is given as 0."""
        root, (j, k) = self.root(coefficients), np.transpose(self.term.entries)
        covariance = root @ root.mT
        sd = np.sqrt(covariance.diagonal(0, -2, -1))
        product = sd[..., j] * sd[..., k]
        return np.where(j == k, sd[..., j], covariance[..., j, k] / np.where(product == 0, 1, product))

    def correlation(self, reported: np.ndarray) -> np.ndarray:
        below = np.tril(self.root(reported), -1)
        return below + below.mT + np.eye(self.term.effects)

    def covariance(self, reported: np.ndarray) -> np.ndarray:
        sd = reported[..., : self.term.effects]
        return sd[..., None] * self.correlation(reported) * sd[..., None, :]

    def from_covariance(self, covariance: np.ndarray) -> np.ndarray:
        return semidefinite_root(covariance)[..., *np.transpose(self.term.entries)]

    def chain_rule(self, slopes: Mapping[str, np.ndarray], designs: Mapping[str, np.ndarray]) -> np.ndarray:
        """``designs`` holds the derivatives of the part's spread by the reported coefficients."""
        return slopes[spread_name(self.term.part)][:, None] * designs[self.name]
