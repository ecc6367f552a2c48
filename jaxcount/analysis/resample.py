"""Simulated and resampled copies of a fitted model's fits, and intervals from them."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..core.random_effects import semidefinite_root
from ..core.status import Status
from ..engine.mixed.reporting import ranges
from ..errors import MAX_REPLICATES, MAX_ROWS, InputError, checked_seed, unknown, whole_number
from ..families import rowwise
from ..inputs.model_data import ModelData
from ..results.fitted import FittedModel
from ..results.predict import within_bound
from ..results.tidy import critical_value, standard_errors, variance_of_group_mean
from ..runtime.batch import Batch, Column, pieces
from ..xla.tiers import translation
from .refit import refit, with_columns, with_errors
from .rows import Rows, labelled_units

KINDS = ("parametric", "case", "cluster")
# Rows of replicates held at once.
_CELLS = 1 << 21
# With fewer, too many resamples hold one kind of cluster only, and no stretch of their spread mends that.
_LEAST_CLUSTERS = 10


# Generators, each with the number of consecutive fits that it serves.
Streams = Sequence[tuple[np.random.Generator, int]]


def _drawn_effects(rows: Rows, some: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """New random effects for each level, and what each term then adds to its part on some rows."""
    for block in rows.effects.blocks if len(some) else ():
        owners, codes = rows.owners[some], rows.batch.columns[block.term.factor]
        places = some - (np.cumsum(rows.batch.size) - rows.batch.size)[owners]
        design, labels = rows.batch.columns[block.name], codes.values[codes.start[owners] + places]
        level, owner, _ = labelled_units(owners, labels)
        root = semidefinite_root(block.covariance(rows.fitted.estimates.theta[owner, block.span]))
        effects = np.einsum("lij,lj->li", root, rng.standard_normal(root.shape[:2]))
        yield block.term.part, np.einsum("ri,ri->r", design.values[design.start[owners] + places], effects[level])


def draw(rows: Rows, streams: Streams) -> np.ndarray:
    """A simulated outcome for each row that has a fitted distribution, and NaN for the others."""
    rows.need_distribution()
    layout = rows.fitted.data.batch.layout
    known = np.flatnonzero(
        ~np.isnan(within_bound(rows.family, rows.at)["count"]) & (rows.present if "y" in rows.batch.columns else True)
    )
    y, ends = (
        np.full(len(rows.owners), np.nan),
        np.cumsum(rows.batch.size)[np.cumsum([fits for _, fits in streams]) - 1],
    )
    for (rng, _), own in zip(streams, np.split(known, known.searchsorted(ends[:-1])), strict=True):
        at = rowwise.take(rows.at, own)
        for part, effects in _drawn_effects(rows, own, rng):
            at[part] += effects
        y[own] = (layout.family if layout.random else rows.family).sample(rng, at)
    return y


def frequencies(batch: Batch) -> np.ndarray:
    """How many simulated rows each stacked row stands for."""
    times = batch.stacked_weights().astype(np.int64)
    if times.sum() > MAX_ROWS:
        raise InputError(f"The weights stand for {times.sum():,} rows, and at most {MAX_ROWS:,} can be simulated.")
    return times


def one_row_each(model_data: ModelData) -> ModelData:
    """Frequency weights written out, because each of the rows that they stand for needs its own draw."""
    batch = model_data.batch
    if "weights" not in batch.columns:
        return model_data
    if model_data.model.sampling_weights is not None:
        raise InputError("A fit with sampling weights has no model for its sample. Use the case or cluster bootstrap.")
    times = frequencies(batch)
    size = np.bincount(batch.owners, times, len(batch)).astype(np.int64)
    columns = {
        name: Column(np.repeat(batch.stacked(name), times, axis=0), np.cumsum(size) - size) for name in batch.columns
    }
    columns["weights"] = Column(np.ones(size.max()), 0 * size)
    return replace(model_data, batch=replace(batch, size=size, columns=columns))


def copies(fitted: FittedModel, times: int, seed: int | None) -> Iterator[tuple[np.ndarray, Streams]]:
    """The fit behind each replicate, for a bounded block of replicates at a time. Hopeless fits get none.

    A fit's random numbers come from the seed and its own outcomes, so they are the same in any batch.
    """
    batch, entropy, runs = fitted.data.batch, np.random.SeedSequence(checked_seed(seed)).entropy, []
    for fit in np.flatnonzero(fitted.estimates.status < Status.NOT_CONVERGED):
        own = zlib.crc32(np.nan_to_num(batch.take([fit]).stacked("y").astype(float)))
        rng = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=[own]))
        step = -(-_CELLS // batch.size[fit])
        runs += [(fit, rng, min(step, times - low)) for low in range(0, times, step)]
    for block in pieces(np.array([batch.size[fit] * count for fit, _, count in runs]), _CELLS) if runs else ():
        fits, rngs, counts = zip(*(runs[place] for place in block), strict=True)
        yield np.repeat(fits, counts), list(zip(rngs, counts, strict=True))


def _resampled(model_data: ModelData, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Rows or clusters drawn with replacement, as weights."""
    batch, sampling = model_data.batch, model_data.model.sampling_weights is not None
    weights = batch.stacked_weights()
    used = np.flatnonzero(weights > 0)
    owners, drawn = batch.owners[used], np.zeros(len(weights))
    if kind == "case" and "weights" in batch.columns and not sampling:
        for rows in np.split(used, np.flatnonzero(np.diff(owners)) + 1):
            drawn[rows] = rng.multinomial(int(weights[rows].sum()), weights[rows] / weights[rows].sum())
        return drawn
    units, owner = np.arange(len(used)), owners
    if kind == "cluster":
        units, owner, _ = labelled_units(owners, batch.stacked("cluster")[used], sort=True)
    count = np.bincount(owner)
    picks = (np.cumsum(count) - count)[owner] + rng.integers(count[owner])
    # One cluster resampled is itself, which would give an interval of no width.
    drawn[used] = weights[used] * np.bincount(picks, minlength=len(owner))[units] * (count[owners] > 1)
    return drawn


def _replicated(block: FittedModel, kind: str, streams: Streams) -> ModelData:
    if kind == "parametric":
        return with_columns(block.data, y=draw(Rows(block), streams))
    shares = np.split(np.arange(len(block)), np.cumsum([fits for _, fits in streams])[:-1])
    weights = [_resampled(block.data.take(fits), kind, rng) for (rng, _), fits in zip(streams, shares, strict=True)]
    return with_columns(block.data, weights=np.concatenate(weights))


def _kind(fitted: FittedModel, kind: str | None) -> str:
    model = fitted.data.model
    if model.absorb or model.correlation or model.penalty or model.cov == "hac":
        raise InputError(
            "No bootstrap here keeps its coverage with absorb=, correlation=, penalty= or cov='hac'. Use the default."
        )
    if fitted.layout.random:
        if kind not in (None, "parametric"):
            raise InputError("With random effects the bootstrap is parametric, and draws new effects for each level.")
        return "parametric"
    if kind is None:
        return "cluster" if fitted.data.model.cluster else "case"
    if kind not in KINDS:
        raise unknown("bootstrap", kind, KINDS)
    if kind == "cluster" and not fitted.data.model.cluster:
        raise InputError("The cluster bootstrap needs a fit with cluster=.")
    return kind


def _same_thresholds(fitted: FittedModel, levels: np.ndarray, params: np.ndarray) -> np.ndarray:
    """A replicate that lost a level has fewer thresholds. Each of the fit's is one of those, or infinite."""
    layout, lower = fitted.layout, fitted.estimates.levels[:, :-1]
    blocks = params[:, layout.spans["threshold"]].reshape(len(fitted), layout.cuts, layout.per_threshold)
    below = (levels[:, None] <= lower[..., None]).sum(axis=2)
    found = np.take_along_axis(blocks, (below - 1).clip(0, layout.cuts - 1)[..., None], axis=1)
    lost = ~(levels[:, None] == lower[..., None]).any(axis=2) & layout.family.sequential
    nothing, has_levels = [np.nan] * layout.nominal, np.isfinite(levels[:, 1:2])
    found[(below == np.isfinite(levels).sum(axis=1, keepdims=True)) & has_levels] = np.inf, *nothing
    found[((below == 0) | lost) & has_levels] = -np.inf, *nothing
    return found.reshape(len(fitted), -1)


def _stretch(fitted: FittedModel, kind: str, level: float) -> np.ndarray:
    """Resamples scatter as the large-sample errors say. This is how much wider the small-sample interval is."""
    model = fitted.data.model
    if not model.small_sample:
        return np.ones(fitted.estimates.params.shape)
    cov = {"parametric": "model", "case": "sandwich", "cluster": "cluster"}[kind]
    small, large = (with_errors(fitted.data, cov, own) for own in (True, False))
    clusters, usable = small.estimates.clusters, small.estimates.status < Status.NOT_CONVERGED
    if (clusters[usable] < _LEAST_CLUSTERS).any():
        raise InputError(
            f"The cluster bootstrap needs {_LEAST_CLUSTERS} clusters to keep its coverage, and a fit has "
            f"{clusters[usable].min():.0f}. Use the default, interval='wald', which holds with so few."
        )
    with np.errstate(all="ignore"):
        ratio = (
            standard_errors(small)
            / standard_errors(large)
            * np.nan_to_num(clusters / (clusters - 1), nan=1)[:, None] ** 0.5
        )
    student = critical_value(level, small.estimates.df) / critical_value(level, np.array(np.inf))
    found: np.ndarray = np.full(fitted.estimates.params.shape, np.nan)
    found[:, : ratio.shape[1]] = (np.maximum(ratio, 1) * student * small.estimates.widening)[:, : found.shape[1]]
    return found


@np.errstate(all="ignore")
def _stretched(fitted: FittedModel, ends: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """About the estimate, and on the log scale for a positive parameter."""
    params = fitted.estimates.params
    positive = fitted.layout.by_coefficient(lambda block: block.transform is np.exp)
    moved = np.where(positive, params * (ends / params) ** stretch, params + stretch * (ends - params))
    return np.where(stretch == 1, ends, moved.clip(*ranges(fitted.layout)))


@np.errstate(all="ignore")
def _pivoted(fitted: FittedModel, other_end: np.ndarray) -> np.ndarray:
    """An SD's replicates fall short, as it does. The variance of a group's mean errs by a factor, so invert that."""
    estimates = fitted.estimates
    total = variance_of_group_mean(estimates.params, standard_errors(fitted), estimates.df * estimates.widening**2)
    rows_share = np.maximum(total - estimates.params**2, 0)
    return np.sqrt(np.maximum((estimates.params**2 + rows_share) ** 2 / (other_end**2 + rows_share) - rows_share, 0))


# The replicates compile the program, so a second call would otherwise differ from the first in its last digits.
@translation(False)
def bootstrap_interval(
    fitted: FittedModel, level: float, kind: str | None, replicates: int, seed: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Percentile intervals stretched for small samples, and how many replicates gave each coefficient a value."""
    kind, width = _kind(fitted, kind), fitted.estimates.params.shape[1]
    replicates = whole_number(replicates, "replicates", 1, MAX_REPLICATES)
    if replicates * (1 - level) < 2 - 1e-9:
        raise InputError(f"{replicates} replicates are too few for a {100 * level:g}% interval. Use 1,000 or more.")
    stretch = _stretch(fitted, kind, level)
    if kind == "parametric":
        fitted = FittedModel(one_row_each(fitted.data), fitted.estimates)
    found = []
    for fits, streams in copies(fitted, replicates, seed):
        block = fitted.take(fits)
        (again,) = refit(_replicated(block, kind, streams))
        params = np.full((len(fits), width), np.nan)
        params[:, : again.estimates.params.shape[1]] = again.estimates.params
        params[again.estimates.status >= Status.NOT_CONVERGED] = np.nan
        if fitted.layout.ordinal:
            params[:, fitted.layout.spans["threshold"]] = _same_thresholds(block, again.estimates.levels, params)
        found.append(params)

    low, high, used = np.full((3, len(fitted), width), np.nan)
    if found:
        # Infinite estimates stay in: leaving them out would shorten the interval.
        ordered = np.sort(np.concatenate(found).reshape(-1, replicates, width), axis=1)
        usable, count = fitted.estimates.status < Status.NOT_CONVERGED, (~np.isnan(ordered)).sum(axis=1, keepdims=True)
        tail = np.floor((count + 1) * (1 - level) / 2 + 1e-9).astype(int)
        for ends, place in ((low, tail - 1), (high, count - tail)):
            ends[usable] = np.where(tail > 0, np.take_along_axis(ordered, place.clip(0, replicates - 1), 1), np.nan)[
                :, 0
            ]
        used[usable] = count[:, 0]
    pivoted = np.isin(np.arange(width), fitted.layout.diagonals) & fitted.data.model.small_sample
    missing, (low, high) = (
        np.isnan(fitted.estimates.jacobian),
        (
            np.where(pivoted, _pivoted(fitted, other), _stretched(fitted, own, stretch))
            for own, other in ((low, high), (high, low))
        ),
    )
    return np.where(missing, np.nan, low), np.where(missing, np.nan, high), np.nan_to_num(used).astype(int)
