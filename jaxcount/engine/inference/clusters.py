"""The sandwich over clusters: CR2, with Bell and McCaffrey's degrees of freedom, or Tipton's for a joint test.

It needs only each cluster's score and information, so it serves every family. In coordinates where the whole
information is the identity, a cluster's is its leverage H, and its score is stretched by (1 - H)^(-1/2).
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from ...core import likelihood
from ...core.layout import Layout
from ...families.derivatives import derivatives
from ...runtime.batch import Batch, Column, span_rows
from ...runtime.chunk import Chunk
from ...runtime.records import take
from ..problem import Problem, diagonal
from .leverage import EXACT, Meat

# Entries of the clusters' information matrices that are held at once.
_CELLS = 1 << 19
# Below this leverage the series of (1 - H)^(-1/2) is good to 1e-7, and is many times quicker than eigenvalues.
_LIGHT, _SERIES = 0.02, (5 / 16, 3 / 8, 1 / 2, 1)
# With more clusters, or more products to sum, the degrees of freedom are a close lower bound.
_EXACT_CLUSTERS, _EXACT_CELLS = 200, 1 << 18
# A first guess at the rank of one cluster's information in a wide model, where each site may have its own column.
_RANK = 16
# CR2 hides the effect of a cluster that dwarfs the rest. One with this leverage may do so, and does if the jackknife
# has less than this share of CR2's degrees of freedom.
_HEAVY, _DWARFED = 0.3, 0.75


def cluster_terms(static: tuple[Layout, int], data: Mapping[str, Array], task: Mapping[str, Any]) -> Any:
    """The score and, with an order of 2, the information of the task's rows."""
    (layout, order), names = static, list(static[0].row_blocks)

    def row_terms(tile: Mapping[str, Array], at: Any) -> Any:
        return derivatives(lambda at: layout.family.log_prob(tile["y"], at), at, names, order)

    return likelihood.total(layout, data, task, task["theta"], row_terms)[1 : 1 + order]


def by_cluster(batch: Batch) -> tuple[Batch, np.ndarray]:
    """A batch whose fits are this one's clusters, and how many each fit has."""
    used, labels = np.flatnonzero(batch.stacked_weights() > 0), batch.stacked("cluster")
    stride = int(labels.max(initial=0)) + 1
    keys = (batch.owners * stride + labels)[used]
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys, kind="stable")
        used, keys = used[order], keys[order]
    start = np.flatnonzero(np.diff(keys, prepend=-1))
    columns = {
        name: Column(column.values.take(span_rows(column.start, batch.size)[used], axis=0), start)
        for name, column in batch.columns.items()
        if name != "cluster"
    }
    clusters = replace(batch, size=np.diff(start, append=len(keys)), columns=columns, contrasts=None)
    return clusters, np.bincount(keys[start] // stride, minlength=len(batch))


class Clusters:
    """Some fits' rows, in order of cluster."""

    def __init__(self, problem: Problem, fits: np.ndarray) -> None:
        batch, self.count = by_cluster(problem.batch.take(fits))
        # A GPU's tile is many times the size of a cluster.
        self.layout, self._chunk = batch.layout, Chunk(batch, problem.chunk.plan.suited(0), problem.chunk.cancelled)

    def _of_clusters(self, numbers: np.ndarray, theta: np.ndarray, order: int) -> list[np.ndarray]:
        """As ``cluster_terms``, for some clusters."""
        return self._chunk.run(cluster_terms, (self.layout, order), numbers, {"theta": theta})

    def _groups(self) -> Iterator[np.ndarray]:
        """Fits with about the same number of clusters, few enough to work on together."""
        scale = np.frexp(np.maximum(self.count - 1, 1))[1]
        for own in np.unique(scale):
            fits, step = np.flatnonzero(scale == own), max(_CELLS // self.layout.size**2 >> own, 1)
            yield from np.split(fits, range(step, len(fits), step))

    def _terms(self, fits: np.ndarray, theta: np.ndarray, order: int) -> Iterator[list[np.ndarray]]:
        """For some clusters at a time: (fits, clusters, ...), with zeros for those that a fit lacks."""
        layout, first, most = self.layout, (np.cumsum(self.count) - self.count)[fits], self.count[fits].max()
        step = max(_CELLS // layout.size**2, 1)
        for low in range(0, most, step):
            present = np.arange(low, min(low + step, most)) < self.count[fits, None]
            fit, number = np.nonzero(present)
            found = self._of_clusters(first[fit] + low + number, theta[fit], order)
            padded = [np.zeros((*present.shape, *own.shape[1:])) for own in found]
            for target, own in zip(padded, found, strict=True):
                target[present] = np.where(np.abs(own) < 1e150, own, 0)
            yield padded

    def scores(self, theta: np.ndarray) -> np.ndarray:
        """The plain meat, times G / (G - 1)."""
        meat = np.zeros((*theta.shape, theta.shape[1]))
        for fits in self._groups():
            meat[fits] = sum(score.mT @ score for (score,) in self._terms(fits, theta[fits], 1))
        return meat * np.where(self.count > 1, self.count / (self.count - 1), np.nan)[:, None, None]

    def corrected(self, theta: np.ndarray, root: np.ndarray, contrasts: np.ndarray, joint: bool) -> Meat:
        """The matrices go between two ``root``, whose product is the bread."""
        scores, spread, lost = np.zeros((3, *root.shape))
        df, widening = np.zeros(contrasts.shape[:2]), np.ones(contrasts.shape[:2])
        whitened = (contrasts @ root)[:, None] if joint else (contrasts @ root)[:, :, None]
        for fits in self._groups():
            if not self.count[fits].any():
                continue
            sums, df[fits] = self._summed(fits, theta, root, whitened, jackknife=False)
            scores[fits], spread[fits], lost[fits] = sums.scores, sums.spread, sums.lost
            if (heavy := sums.heavy > 0).any():
                # Hansen's test: the jackknife's variance, scaled to be unbiased if the model is right.
                fits, sums = fits[heavy], take(sums, heavy)
                other, fewer = self._summed(fits, theta, root, whitened, jackknife=True)
                ratio = _relative_variance(other, whitened[fits]) / _relative_variance(sums, whitened[fits])
                dwarfed = fewer < _DWARFED * df[fits]
                df[fits] = np.where(dwarfed, fewer, df[fits])
                widening[fits] = np.where(dwarfed, np.sqrt(np.fmax(ratio, 1)), 1)
        return Meat(scores, np.zeros((len(theta), 0, 0)), spread, lost, df, widening)

    def _summed(
        self, fits: np.ndarray, theta: np.ndarray, root: np.ndarray, sets: np.ndarray, jackknife: bool
    ) -> tuple[_Sums, np.ndarray]:
        """Also each set's degrees of freedom."""
        layout, sums = self.layout, None
        cells = sets.shape[1] * (sets.shape[2] * layout.size) ** 2
        exact = (self.count[fits] <= _EXACT_CLUSTERS) & (cells <= _EXACT_CELLS)
        # The variance of least squares has no bearing on the slopes' leverages.
        nuisance = layout.by_coefficient(lambda block: block.predictor.nuisance)
        for score, information in self._terms(fits, theta[fits], 2):
            information[..., nuisance != nuisance[:, None]] = 0
            own = _sums(score, information, root[fits], sets[fits], exact.any(), jackknife)
            sums = own if sums is None else jax.tree.map(np.add, sums, own)
        assert sums is not None
        return sums, _freedom(sums, exact)


def root_of(bread: np.ndarray) -> np.ndarray:
    """A square root of a covariance that may be singular."""
    unit = np.sqrt(np.abs(diagonal(bread)))
    scale = np.where(unit > 0, 1 / unit, 0)
    values, vectors = np.linalg.eigh(bread * scale[:, None] * scale[..., None])
    return unit[..., None] * vectors * np.sqrt(values.clip(0))[:, None]


def _leverages(information: np.ndarray, root: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """Each cluster's H. In a wide model it is within an orthonormal basis of its few directions, which comes first."""
    size, rank, root = root.shape[1], _RANK, root[:, None]
    while 2 * rank < size:
        probes = root @ np.random.default_rng(0).normal(size=(size, rank))
        basis = np.linalg.qr(root.mT @ (information @ probes))[0]
        leverage = (inner := root @ basis).mT @ information @ inner
        if (np.abs(np.linalg.eigvalsh(leverage)).min(axis=-1) < 1e-10).all():
            return basis, leverage
        rank *= 2
    return None, root.mT @ information @ root


def _stretched(leverage: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """H kept within 0 and 1; (1 - H)^(-1/2); and the projection on what the cluster alone decides."""
    eye, lost = np.eye(leverage.shape[-1]), np.zeros_like(leverage)
    stretch = _SERIES[0] * leverage + _SERIES[1] * eye
    for term in _SERIES[2:]:
        stretch = stretch @ leverage + term * eye
    if (heavy := np.einsum("fgij,fgij->fg", leverage, leverage) > _LIGHT**2).any():
        values, vectors = np.linalg.eigh(leverage[heavy])
        # A cluster's observed information can be negative, or more than the whole.
        values = np.maximum(1 - np.abs(1 - values), 0)
        alone = values > 1 - EXACT
        for target, own in ((leverage, values), (stretch, np.where(alone, 0, (1 - values) ** -0.5)), (lost, alone)):
            target[heavy] = (vectors * own[:, None]) @ vectors.mT
    return leverage, stretch, lost


class _Sums(NamedTuple):
    scores: np.ndarray
    spread: np.ndarray
    lost: np.ndarray
    # For each set of contrasts: the mean of their estimated covariance, and the total variance of its entries.
    mean: np.ndarray
    most_variance: np.ndarray
    # The exact variance is this, and what the products of all clusters' ``pulls`` add.
    own_variance: np.ndarray
    pulls: np.ndarray
    heavy: np.ndarray  # the number of clusters with a great leverage on a contrast


def _wishart(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """tr(a) tr(b) + tr(ab), over the last two axes."""
    return np.einsum("...ii", a) * np.einsum("...ii", b) + np.einsum("...ij,...ji", a, b)


def _sums(
    score: np.ndarray, information: np.ndarray, root: np.ndarray, sets: np.ndarray, exact: bool, jackknife: bool
) -> _Sums:
    """Over the clusters. ``sets`` is (fits, sets, contrasts in each, coefficients)."""
    (fits, clusters, size), shape = score.shape, (*score.shape[:2], *sets.shape[1:3], -1)
    basis, leverage = _leverages(information, root)
    leverage, stretch, lost = _stretched(leverage)
    stretch = stretch @ stretch if jackknife else stretch

    def inward(rows: np.ndarray) -> np.ndarray:
        return rows if basis is None else rows @ basis

    def outward(rows: np.ndarray) -> np.ndarray:
        return rows if basis is None else rows @ basis.mT

    def squares(rows: np.ndarray) -> np.ndarray:
        stacked = outward(rows).reshape(fits, -1, size)
        return stacked.mT @ stacked

    stretched = inward(sets.reshape(fits, 1, -1, size)) @ stretch
    pulls = stretched @ leverage
    whole = np.einsum("fgkai,fgkbi->fgkab", pulls.reshape(shape), stretched.reshape(shape))
    fitted = np.einsum("fgkai,fgkbi->fgkab", pulls.reshape(shape), pulls.reshape(shape))
    own, products = whole - fitted, np.zeros((*sets.shape[:2], 0, 0))
    if exact:
        flat = outward(pulls).reshape(fits, clusters, sets.shape[1], -1).swapaxes(1, 2)
        products = flat.mT @ flat
    return _Sums(
        squares(inward((score @ root)[:, :, None]) @ stretch),
        squares(stretch @ leverage),
        squares(lost),
        own.sum(axis=1),
        _wishart(own, whole).sum(axis=1),
        (_wishart(own, own) - _wishart(fitted, fitted)).sum(axis=1),
        products,
        (np.einsum("...ii", fitted - _HEAVY * whole) > EXACT * np.einsum("fkai,fkai->fk", sets, sets)[:, None]).sum(
            (1, 2)
        ),
    )


def _relative_variance(sums: _Sums, sets: np.ndarray) -> np.ndarray:
    """Each set's estimated variance, over the mean that the model gives it."""
    return np.einsum("fkai,fkai->fk", sets @ sums.scores[:, None], sets) / np.einsum("...ii", sums.mean)


def _freedom(sums: _Sums, exact: np.ndarray) -> np.ndarray:
    variance = sums.most_variance
    if exact.any():
        each, size = sums.mean.shape[-1], sums.scores.shape[-1]
        pulls = sums.pulls.reshape(*variance.shape, each, size, each, size)
        between = np.einsum("fkaibj,fkaibj->fk", pulls, pulls) + np.einsum("fkaibj,fkbiaj->fk", pulls, pulls)
        variance = np.where(exact[:, None], sums.own_variance + between, variance)
    return _wishart(sums.mean, sums.mean) / variance
