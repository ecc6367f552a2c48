"""GEE's estimates, and its clusters in the form that the sandwich takes."""

from typing import NamedTuple

import jax
import numpy as np

from ...core.status import Status
from ...families.rowwise import SMALL_PIECE
from ...runtime.batch import pieces, span_rows
from .. import gee
from ..estimates import CoefStatus, Estimates
from ..problem import Problem
from ..rows import incidence
from .clusters import Clusters, root_of


class Whitened(Clusters):
    def __init__(self, problem: Problem, count: np.ndarray, found: gee.Gee, bread: np.ndarray) -> None:
        self.layout, self.count, self._found = problem.layout, count, found
        self._start, self._width = np.cumsum(found.lengths) - found.lengths, problem.layout.widths[0]
        # A dispersion's information is shared out by the rows.
        owners, variance = np.arange(len(count)).repeat(count), bread.diagonal(0, 1, 2)[:, self._width :]
        share = found.lengths / np.bincount(owners, found.lengths)[owners]
        self._others = share[:, None] * np.where(variance > 0, 1 / variance, 0)[owners]

    def _of_clusters(self, numbers: np.ndarray, theta: np.ndarray, order: int) -> list[np.ndarray]:
        lengths, width, size = self._found.lengths[numbers], self._width, self.layout.size
        rows = self._found.rows.take(span_rows(self._start[numbers], lengths), axis=1)
        sums = incidence(np.arange(len(numbers)).repeat(lengths), len(numbers)).tocsr()
        score = np.column_stack([sums @ own for own in (*rows[:width] * rows[width], *rows[width + 1 :])])
        information = np.zeros((len(numbers), size, size))
        for j, k in zip(*np.triu_indices(width * (order - 1)), strict=True):
            information[:, j, k] = information[:, k, j] = sums @ (rows[j] * rows[k])
        information[:, range(width, size), range(width, size)] = self._others[numbers]
        return [score, information][:order]


class Marginal(NamedTuple):
    theta: np.ndarray
    bread: np.ndarray
    clusters: Whitened | None


def estimated(
    problem: Problem, fits: np.ndarray, theta: np.ndarray, bread: np.ndarray, basis: np.ndarray, out: Estimates
) -> tuple[Marginal, Estimates]:
    """From the fit of independent rows, whose infinite coefficients stay so. ``out`` is changed to match."""
    span, theta = problem.layout.spans["count"], theta.copy()
    if not len(some := np.flatnonzero(out.status < Status.NOT_CONVERGED)):
        return Marginal(theta, bread, None), out
    root, metric = root_of(bread[some, span, span]), problem.scales.metric[fits[some], span, span]
    parts = [
        gee.solve(
            problem.batch.take(fits[some[own]]),
            str(problem.options.correlation),
            theta[some[own]],
            root[own],
            metric[own],
        )
        for own in pieces(problem.batch.size[fits[some]], SMALL_PIECE)
    ]
    rows = np.hstack([part.rows for part in parts])
    found = jax.tree.map(lambda *own: np.concatenate(own), *(part._replace(rows=None) for part in parts))
    found, bread = found._replace(rows=rows), bread * np.eye(theta.shape[1])
    theta[some], bread[some, span, span] = found.theta, found.bread
    out = out._replace(correlation=np.full((len(fits), 2), np.nan))
    out.theta[:], out.correlation[some] = np.einsum("fij,fj->fi", basis, theta), found.correlation
    out.params[:, span] = np.where(out.state == CoefStatus.ESTIMATED, out.theta, out.params)[:, span]
    out.status[some] = np.maximum(
        out.status[some], np.where(found.finished, found.correlation[:, 1], Status.NOT_CONVERGED)
    )
    count = np.zeros(len(fits), int)
    count[some] = found.clusters
    return Marginal(theta, bread, Whitened(problem, count, found, bread)), out
