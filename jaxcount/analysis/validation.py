"""Log scores on rows that a fit has not seen."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core.status import Status
from ..errors import MAX_ROWS, InputError, checked_seed, whole_number
from ..inputs import checks
from ..inputs.from_arrays import numeric
from ..inputs.from_table import TableInput, weights_of
from ..results.fitted import FittedModel
from ..results.predict import Matched, determined, new_rows
from ..results.tidy import Columns
from ..runtime.batch import Batch, Column, pieces, span_rows
from .refit import refit, repeated, with_columns
from .rows import Rows, labelled_units


class _Scored(NamedTuple):
    fitted: FittedModel
    batch: Batch
    # Of each stacked row, and NaN for one that its fit cannot predict.
    log_prob: np.ndarray


class _Rivals:
    """The fits whose scores can be compared, which share one run of numbers for their rows."""

    def __init__(
        self, fitted_models: Sequence[FittedModel], groups: Sequence[np.ndarray], sizes: Sequence[np.ndarray]
    ) -> None:
        # A density is not a probability, and other weights make another mean.
        alike = [
            pd.DataFrame(
                {
                    "group": own,
                    "y": fitted.data.outcomes,
                    "size": size,
                    "weights": fitted.data.model.weights or fitted.data.model.sampling_weights or "",
                    "density": fitted.layout.family.link == "identity",
                }
            )
            for fitted, own, size in zip(fitted_models, groups, sizes, strict=True)
        ]
        table = pd.concat(alike)
        codes = table.groupby(list(table), sort=False).ngroup().to_numpy()
        size = table["size"].to_numpy()[np.unique(codes, return_index=True)[1]]
        self.count, self.rows, self.sets = (
            len(size),
            size.sum(),
            np.split(codes, np.cumsum(list(map(len, fitted_models)))[:-1]),
        )
        self.owners = np.arange(self.count).repeat(size)
        self.places = [span_rows((np.cumsum(size) - size)[own], size[own]) for own in self.sets]

    def any_of(self, flags: Iterable[np.ndarray]) -> list[np.ndarray]:
        """For each fitted model's rows, whether that row is flagged for any rival."""
        found = np.zeros(self.rows, bool)
        for places, own in zip(self.places, flags, strict=True):
            found[places[own]] = True
        return [found[places] for places in self.places]


@np.errstate(all="ignore")
def _compared(scored: Sequence[_Scored], rivals: _Rivals) -> list[Columns]:
    """Mean scores over the rows that every rival can score, and paired differences from the best."""
    gaps = [np.isnan(own.log_prob) | (own.batch.stacked_weights() == 0) for own in scored]
    # A model that scores no row at all does not take the others' rows away.
    usable = [np.bincount(own.batch.owners, ~gap)[own.batch.owners] > 0 for own, gap in zip(scored, gaps, strict=True)]
    common = rivals.any_of(gap & own for gap, own in zip(gaps, usable, strict=True))
    rows = [
        Rows(own.fitted, own.batch.with_stacked(weights=own.batch.stacked_weights() * (able & ~lacking)))
        for own, able, lacking in zip(scored, usable, common, strict=True)
    ]
    # A row that is impossible under every rival does not tell them apart.
    possible = rivals.any_of(own.log_prob > -np.inf for own in scored)
    telling = [np.where(some, own.log_prob, 0) for own, some in zip(scored, possible, strict=True)]
    means = list(map(Rows.mean, rows, telling, strict=True))
    highest, best = np.full(rivals.count, -np.inf), np.full(rivals.rows, np.nan)
    np.fmax.at(highest, np.concatenate(rivals.sets), np.concatenate(means))
    for own, values, mean, sets, places in zip(rows, telling, means, rivals.sets, rivals.places, strict=True):
        leads = (mean == highest[sets])[own.owners]
        best[places[leads]] = values[leads]
    return [
        {
            "fit": np.arange(len(mean)),
            "log_score": own.mean(log_prob),
            "std_error": np.sqrt(own.variance_of_mean(log_prob)[0]),
            "difference": mean - highest[sets],
            "difference_std_error": np.sqrt(own.variance_of_mean(values - best[places])[0]),
            "n_scored": own.total(1.0),
            "n_unscored": np.bincount(batch.owners, batch.stacked_weights()) - own.total(1.0),
        }
        for own, values, mean, (_, batch, log_prob), sets, places in zip(
            rows, telling, means, scored, rivals.sets, rivals.places, strict=True
        )
    ]


def _unseen_log_prob(fitted: FittedModel, batch: Batch) -> np.ndarray:
    """Minus infinity where a separated fit's chance for the outcome is on its way to 0, and not where that stopped."""
    log_prob, estimates = Rows(fitted, batch).log_prob(), fitted.estimates
    if not estimates.recession_direction.any():
        return log_prob
    further = estimates._replace(theta=estimates.theta + estimates.recession_direction / 2)
    return np.where(Rows(FittedModel(fitted.data, further), batch).log_prob() < log_prob - 1, -np.inf, log_prob)


class _Folds:
    """The same for all rivals. Clusters stay whole, and otherwise the rows behind a frequency are dealt out singly."""

    def __init__(self, fitted_models: Sequence[FittedModel], rivals: _Rivals, count: int, seed: int | None) -> None:
        rng, weights, self.count = np.random.default_rng(checked_seed(seed)), np.zeros(rivals.rows), count
        self.units, (self.clustered, frequent) = np.arange(rivals.rows), np.zeros((2, rivals.rows), bool)
        clusters = []
        for fitted, places in zip(fitted_models, rivals.places, strict=True):
            batch = fitted.data.batch
            weights[places], frequent[places] = batch.stacked_weights(), fitted.data.model.weights is not None
            if fitted.data.cluster_column in batch.columns:
                clusters.append((batch.stacked(fitted.data.cluster_column), places))
        # Where rivals' clusters differ, the fewest hold.
        for labels, places in sorted(clusters, key=lambda own: -own[0].max()):
            self.units[places], self.clustered[places] = labels, True
        self._dealt = frequent & ~self.clustered
        self._share_row = np.cumsum(self._dealt) - 1
        self._shares = rng.multinomial(weights[self._dealt].astype(np.int64), np.full(count, 1 / count))
        units, owner, _ = labelled_units(rivals.owners, self.units)
        fold = np.empty(len(owner), int)
        order = np.lexsort((rng.random(len(owner)), np.bincount(units, weights) > 0, owner))
        fold[order] = np.arange(len(owner)) % count
        self._fold, self._weights = fold[units], weights

    def held_out(self, places: np.ndarray) -> np.ndarray:
        """The weights of some of the rivals' rows: (rows, folds)."""
        found = self._weights[places, None] * (self._fold[places, None] == np.arange(self.count))
        dealt = self._dealt[places]
        found[dealt] = self._shares[self._share_row[places[dealt]]]
        return found


def _out_of_fold(fitted: FittedModel, split: _Folds, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log-probability when it is held out, and each fit's number of hard folds."""
    folds, sizes, scores, hard = split.count, fitted.data.batch.size, [], []
    for fits in pieces(sizes * folds):
        part, own = fitted.take(fits), places[span_rows((np.cumsum(sizes) - sizes)[fits], sizes[fits])]
        by_fit = np.split(split.held_out(own), np.cumsum(sizes[fits])[:-1])
        out, model_data = np.concatenate([weights.T.ravel() for weights in by_fit]), repeated(part.data, folds)
        if "weights" in model_data.batch.columns:
            training = with_columns(model_data, weights=model_data.batch.stacked_weights() - out)
        else:
            training = with_columns(model_data, y=np.where(out > 0, np.nan, model_data.batch.stacked("y")))
        (trained,) = refit(training)
        hard.append((trained.estimates.status >= Status.SEPARATED).reshape(-1, folds).sum(axis=1))
        size, held = part.data.batch.size, np.flatnonzero(out)
        row = span_rows(np.repeat(np.cumsum(size) - size, folds), model_data.batch.size)[held]
        unseen = replace(model_data.batch, size=np.bincount(model_data.batch.owners[held], minlength=len(trained)))
        unseen = unseen.with_stacked(**{name: part.data.batch.stacked(name)[row] for name in unseen.columns})
        with np.errstate(all="ignore"):
            log_prob = _unseen_log_prob(trained, determined(trained, unseen))
            scores.append(np.bincount(row, out[held] * log_prob, size.sum()) / np.bincount(row, out[held], size.sum()))
    return np.concatenate(scores), np.concatenate(hard)


def cross_validate(
    fitted_models: Sequence[FittedModel], groups: Sequence[np.ndarray], folds: int, seed: int | None
) -> list[Columns]:
    folds = whole_number(folds, "folds", 2, MAX_ROWS)
    if any(fitted.layout.absorbed for fitted in fitted_models):
        raise InputError("A held-out row's absorbed level may have no other events to predict it from. Compare by AIC.")
    rivals, scored, hard = _Rivals(fitted_models, groups, [fitted.data.batch.size for fitted in fitted_models]), [], []
    outcomes = [fitted.data.batch.stacked("y") for fitted in fitted_models]
    common = [
        FittedModel(with_columns(fitted.data, y=np.where(dropped, np.nan, y)), fitted.estimates)
        for fitted, y, dropped in zip(fitted_models, outcomes, rivals.any_of(map(np.isnan, outcomes)), strict=True)
    ]
    split = _Folds(common, rivals, folds, seed)
    for fitted, own, places in zip(fitted_models, common, rivals.places, strict=True):
        (log_prob, count), batch = _out_of_fold(own, split, places), fitted.data.batch
        if split.clustered[places].any():
            batch = batch.with_stacked(cluster=split.units[places])
        scored.append(_Scored(fitted, batch, log_prob))
        hard.append(count)
    return [table | {"hard_folds": own} for table, own in zip(_compared(scored, rivals), hard, strict=True)]


def without_outcome(fitted: FittedModel, new: Any) -> Any:
    return new if fitted.data.source or new is None else {name: values for name, values in new.items() if name != "y"}


def outcome_columns(fitted: FittedModel, new: Any) -> dict[str, np.ndarray]:
    model_data = fitted.data
    if model_data.source is None:
        if not (isinstance(new, dict) and "y" in new):
            raise InputError("This fit came from arrays, so held-out rows are a dict with 'y' and 'X'.")
        y = numeric(new["y"], "y")
        checks.outcome(y, "y", fitted.layout.family)
        return {"y": y}
    if len(set(model_data.outcomes)) > 1:
        raise InputError("These fits have different outcomes. Choose one with select(outcome=...).")
    lacking = "These rows need the outcome too, and any weights. An outcome may be NaN."
    table, left = TableInput(new, (), None, lacking=lacking), model_data.model.parsed().outcome
    weights = {name: np.nan_to_num(values) for name, values in weights_of(model_data.model, table.frame).items()}
    if model_data.model.cluster in table.frame.names:
        codes = table.frame.labels(str(model_data.model.cluster))[0]
        # A row with no cluster is one of its own.
        weights["cluster"] = np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)
    return {"y": table.outcome(model_data.model, model_data.outcomes[0], left)[0], **weights}


def with_outcome(fitted: FittedModel, new: Any) -> Batch:
    """``new_rows``, with their outcomes and any weights."""
    outcome = outcome_columns(fitted, new.table if isinstance(new, Matched) else new)
    batch = new_rows(fitted, without_outcome(fitted, new))
    if isinstance(new, Matched):
        return replace(
            batch, columns=batch.columns | {name: Column(own[new.order], new.start) for name, own in outcome.items()}
        )
    if outcome["y"].shape != (batch.size[0],):
        raise InputError(f"y must have shape ({batch.size[0]},), not {outcome['y'].shape}.")
    return replace(batch, columns=batch.columns | {name: Column(v, 0 * batch.size) for name, v in outcome.items()})


def _of_new_rows(fitted: FittedModel, new: Any) -> _Scored:
    batch = with_outcome(fitted, new)
    with np.errstate(all="ignore"):
        scores = [_unseen_log_prob(fitted.take(fits), batch.take(fits)) for fits in pieces(batch.size)]
    return _Scored(fitted, batch, np.concatenate(scores))


def log_score(fitted_models: Sequence[FittedModel], groups: Sequence[np.ndarray], new: Sequence[Any]) -> list[Columns]:
    scored = list(map(_of_new_rows, fitted_models, new, strict=True))
    return _compared(scored, _Rivals(fitted_models, groups, [own.batch.size for own in scored]))
