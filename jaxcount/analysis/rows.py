"""A fitted model's rows with their fitted distributions, a bounded piece at a time."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd

from ..core.status import Status
from ..errors import InputError, unknown
from ..families import rowwise
from ..families.names import BASES
from ..results.effects_on_rows import EffectsOnRows
from ..results.fitted import FittedModel
from ..results.predict import at_rows, drift, in_the_limit, quantity
from ..results.tidy import Columns, joined
from ..runtime.batch import Batch, pieces, places_within
from ..runtime.workers import side_by_side
from ..xla.tiers import may_translate, translation

# A quasi-Poisson fit's scale, as the dispersion predictor of a distribution with the same variance.
_ASSUMED: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "poisson": np.log,
    "negbin1": lambda scale: np.log(np.maximum(scale - 1, 1e-30)),
    "genpoisson": np.log,
}
_CACHED_ROWS = 1 << 13


class Rows:
    """The stacked rows of a fitted model's fits, or other rows for them. Rows that do not count have weight 0."""

    def __init__(
        self, fitted: FittedModel, batch: Batch | None = None, pmf: str | None = None, random: str = "average"
    ) -> None:
        self.fitted, self.batch, self.family = fitted, fitted.data.batch if batch is None else batch, fitted.family
        self.effects = EffectsOnRows(fitted, self.batch, random)
        self.owners, self.at = self.batch.owners, self.effects.applied(at_rows(fitted, self.batch))
        self.usable = fitted.estimates.status < Status.NOT_CONVERGED
        self._assumed = pmf is not None
        if pmf is not None and fitted.data.model.family == "quasipoisson":
            if pmf not in _ASSUMED:
                raise unknown("pmf", pmf, _ASSUMED)
            self.family, self.at["dispersion"] = BASES[pmf], _ASSUMED[pmf](self.at["variance_scale"])

    @cached_property
    def weights(self) -> np.ndarray:
        return self.batch.stacked_weights()

    @cached_property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.batch.stacked("y"))

    @cached_property
    def y(self) -> np.ndarray:
        return np.where(self.present, self.batch.stacked("y"), 1.0)

    def predicted(self, kind: str) -> np.ndarray:
        """Always finite, so that a residual can reach its own limit."""
        return quantity(self.fitted, self.at, kind)

    def reported(self, kind: str) -> np.ndarray:
        return in_the_limit(self.predicted(kind), drift(self.fitted, self.batch, kind))

    def total(self, values: np.ndarray | float) -> np.ndarray:
        """Each fit's weighted sum, of one column or of several."""
        weights, size = self.weights.reshape(-1, *[1] * (np.ndim(values) - 1)), self.batch.size
        if not (self._unweighted and np.ndim(values)):
            with np.errstate(invalid="ignore"):
                values = np.where(weights > 0, weights * values, 0)
        found = np.zeros((len(size), *np.shape(values)[1:]))
        found[size > 0] = np.add.reduceat(values, (np.cumsum(size) - size)[size > 0], dtype=float)
        return found

    @cached_property
    def _unweighted(self) -> bool:
        return bool((self.weights == 1).all())

    def mean(self, values: np.ndarray) -> np.ndarray:
        return (self.total(values).T / (self.batch.size if self._unweighted else self.total(1.0))).T

    def variance_of_mean(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From one sample of rows or clusters to the next, with its degrees of freedom."""
        model, weights, total = self.fitted.data.model, self.weights, self.total(1.0)
        gaps = np.where(weights > 0, values - self.mean(values)[self.owners], 0)
        if (cluster := self.fitted.data.cluster_column) in self.batch.columns:
            used = weights > 0
            units, owner, _ = labelled_units(self.owners[used], self.batch.stacked(cluster)[used])
            squares = np.bincount(owner, np.bincount(units, (weights * gaps)[used]) ** 2, len(total))
            count = np.bincount(owner, minlength=len(total))
        elif model.sampling_weights:
            squares, count = self.total(weights * gaps**2), np.bincount(self.owners, weights > 0, len(total))
        else:
            squares, count = self.total(gaps**2), total
        return squares / total**2 * count / (count - 1), count - 1

    @property
    def share_count_terms(self) -> bool:
        """Within each fit. Only a built-in kernel and count term are known not to overflow apart."""
        return self.fitted.layout.tallies and not (self.family.row_data or self.family.fingerprint)

    def need_distribution(self) -> None:
        if self.fitted.data.model.family == "quasipoisson" and not self._assumed:
            raise InputError(
                "A quasi-Poisson fit has a mean and a variance but no distribution. Where pmf= is offered, state one: "
                f"{', '.join(_ASSUMED)}. Otherwise fit negbin1, which has the same variance."
            )

    def log_prob(self) -> np.ndarray:
        self.need_distribution()
        return np.where(np.isnan(self.at["count"]), np.nan, rowwise.log_prob(self.family, self.y, self.at))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        self.need_distribution()
        known, found = np.flatnonzero(~np.isnan(self.at["count"])), np.full(y.shape, np.nan)
        found[known] = self.family.cdf(y[known], rowwise.take(self.at, known))
        return found

    def numbers(self) -> np.ndarray:
        """Each row's position in the table or array that it came from."""
        if self.batch is self.fitted.data.batch and self.fitted.data.source is not None:
            return self.fitted.data.table_rows()
        return places_within(self.batch.size)


def labelled_units(owners: np.ndarray, labels: np.ndarray, sort: bool = False) -> tuple[np.ndarray, ...]:
    """Each row's unit, where the rows of one owner and one label are a unit. Also each unit's owner and label."""
    stride = labels.max(initial=0) + 1
    units, keys = pd.factorize(owners * stride + labels, sort=sort)
    return units, *np.divmod(keys, stride)


def by_size(size: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Fits with the same number of rows, as many as stay in a core's cache, and their stacked rows' places."""
    order, start = np.argsort(size, kind="stable"), np.cumsum(size) - size
    for alike in np.split(order, np.flatnonzero(np.diff(size[order])) + 1):
        rows = np.arange(size[alike[0]])
        step = _CACHED_ROWS // (len(rows) + 1) + 1
        for fits in (alike[low : low + step] for low in range(0, len(alike), step)):
            yield fits, start[fits, None] + rows


def _each_piece(function: Callable[[np.ndarray], Any], sizes: np.ndarray) -> list[Any]:
    chosen = list(pieces(sizes, rowwise.SMALL_PIECE))
    # Several pieces are no small job, and would wait for each other in NumPy.
    with translation(may_translate() and len(chosen) == 1):
        return side_by_side(function, chosen)


def in_pieces(
    fitted: FittedModel, columns: Callable[[np.ndarray], Columns], sizes: np.ndarray | None = None
) -> Columns:
    """The columns for each piece of the fitted model's fits, joined. Without a "fit" column there is a row per fit."""

    @np.errstate(all="ignore")
    def table(fits: np.ndarray) -> Columns:
        found = columns(fits)
        return found | {"fit": fits[found.get("fit", slice(None))]}

    tables = _each_piece(table, fitted.data.batch.size if sizes is None else sizes)
    return {name: np.asarray(column) for name, column in joined(tables).items()}


def by_pieces(fitted: FittedModel, arrays: Callable[[np.ndarray], Any]) -> Any:
    """As ``in_pieces``, for a tuple of arrays with a row per fit."""
    found = _each_piece(np.errstate(all="ignore")(arrays), fitted.data.batch.size)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *found)


def on_own_rows(fitted: FittedModel, columns: Callable[[Rows], Columns], pmf: str | None = None) -> Columns:
    return in_pieces(fitted, lambda fits: columns(Rows(fitted.take(fits), pmf=pmf)))


def long_table(rows: list[Columns], fits: int) -> Columns:
    """Stack tables that each have a row per fit, and single values as labels."""
    if not rows:
        raise InputError("The model has no covariates.")
    return joined([{"fit": np.arange(fits), **row} for row in rows])
