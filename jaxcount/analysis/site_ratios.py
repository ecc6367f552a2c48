"""Each site's observed count over the one that its rows' risks lead the model to expect."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, refuse_reserved, unknown
from ..families.averaged import spread_name
from ..inputs.grouping import coded
from ..inputs.table import Table
from ..results import tidy
from ..results.fitted import FittedModel
from ..results.messages import STATUS_NAMES
from ..results.predict import Matched, quantity
from ..results.tidy import Columns
from .funnel import Totals, between_sites
from .rows import Rows, in_pieces, labelled_units
from .validation import with_outcome

OVERDISPERSION, ADJUSTMENTS = ("sites", "rows", None), ("bonferroni", "bh", None)


def _labels(fitted: FittedModel, by: Any, new: Any) -> tuple[str, np.ndarray, pd.Series]:
    """The column's name, each row's code, and the codes' labels."""
    source, named = fitted.data.source, isinstance(by, str)
    if named == (source is None):
        raise InputError("by= is one column's name for a fit from a table, and an array of labels for one from arrays.")
    if source is None:
        frame = Table({"site": by})
    else:
        frame = source.frame if new is None else Table(new.table if isinstance(new, Matched) else new)
    codes, labels = coded(frame, [name := by if named else "site"])
    refuse_reserved([name], (*tidy.RESULT_COLUMNS, "fit", "observed", "expected", "ratio", "flagged"), "column")
    return name, codes, labels[name]


def _refuse_own_term(fitted: FittedModel, by: str) -> None:
    designs = fitted.data.source.designs if fitted.data.source else {}
    terms = {name for part in fitted.layout.designs if part in designs for name in designs[part].coding.variables}
    if by in terms or any(by in own for own in fitted.data.model.absorbed.values()):
        raise InputError(
            f"The model adjusts for {by!r} itself, so it expects each level's own count. Leave it out of the model, or "
            f"give it a random effect, (1 | {by})."
        )


class _Sites:
    """The sites of each fit among some rows."""

    def __init__(self, rows: Rows, codes: np.ndarray) -> None:
        used = (rows.weights > 0) & (codes >= 0)
        # A fit without estimates keeps its sites, so that it cannot vanish from the table.
        self.used = np.flatnonzero(used & ~(np.isnan(rows.at["count"]) & rows.usable[rows.owners]))
        self.cell, self.fit, self.code = labelled_units(rows.owners[self.used], codes[self.used], sort=True)
        self.weights = rows.weights[self.used]

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.cell, self.weights * values[self.used], len(self.fit))


def _within_sites(rows: Rows, sites: _Sites, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """For a family with no dispersion: how much more than it allows the rows vary about their own site's level."""
    if len(rows.fitted.layout.family.predictors) > 1 or rows.fitted.data.model.family == "quasipoisson":
        return np.ones(len(sites.fit))
    ratio = np.zeros(len(mean))
    ratio[sites.used] = (sites.total(rows.y) / sites.total(mean))[sites.cell]
    live = (ratio > 0) & (variance > 1e-9) & (rows.at.get("trials", 2) > 1)
    squares = sites.total(np.where(live, (rows.y - ratio * mean) ** 2 / (ratio * variance), 0))
    df = np.bincount(sites.fit, np.maximum(sites.total(1.0 * live) - 1, 0))
    return np.fmax(np.where(df > 0, np.bincount(sites.fit, squares) / df, 1), 1)[sites.fit]


def _own_factor(fitted: FittedModel, by: Any) -> str | None:
    return next((factor for factor, group in fitted.data.model.groupings.items() if group == (by,)), None)


def _at_usual_level(rows: Rows, factor: str) -> dict[str, np.ndarray]:
    """With this factor's effects at 0, and any others averaged over."""
    at = dict(rows.at)
    for block in (block for block in rows.effects.blocks if block.term.factor == factor):
        name = spread_name(block.term.part)
        at[name] = np.sqrt(np.maximum(at[name] ** 2 - rows.effects.variance(block), 0))
    return at


def _shrunken(rows: Rows, sites: _Sites, at: dict[str, np.ndarray], factor: str, level: float) -> Columns:
    """The count that a site's own effects predict. Its interval is that of those effects."""

    def total(shifts: dict[str, np.ndarray]) -> np.ndarray:
        return sites.total(quantity(rows.fitted, at | {part: at[part] + own for part, own in shifts.items()}, "mean"))

    shifts, errors = rows.effects.of_factor(factor)
    estimates, place = rows.fitted.estimates, next(b.span.start for b in rows.effects.blocks if b.term.factor == factor)
    reach, centre = tidy.critical_value(level, estimates.df[rows.owners, place]), total(shifts)
    moves = [
        [np.log(total(shifts | {part: shifts[part] + side * reach * own}) / centre) for part, own in errors.items()]
        for side in (-1, 1)
    ]
    low, high = np.linalg.norm(np.sort(moves, axis=0), axis=1)
    return {"shrunken": centre, "shrunken_low": centre * np.exp(-low), "shrunken_high": centre * np.exp(high)}


def _threshold(p_value: np.ndarray, fit: np.ndarray, share: float, adjust: str | None) -> np.ndarray:
    """For each site: the p-value at or below which those of its fit are flagged."""
    tests = np.bincount(fit, np.isfinite(p_value))[fit]
    if adjust != "bh":
        return share / tests if adjust else np.full(len(fit), share)
    rank = pd.Series(p_value).groupby(fit).rank(method="max")
    return share / tests * rank.where(p_value <= share * rank / tests, 1).groupby(fit).transform("max").to_numpy()


def observed_expected(
    fitted: FittedModel, new: Any, by: Any, level: float, overdispersion: str | None, adjust: str | None
) -> Columns:
    for what, value, known in (("overdispersion", overdispersion, OVERDISPERSION), ("adjust", adjust, ADJUSTMENTS)):
        if value not in known:
            raise unknown(what, value, known)
    if not fitted.layout.family.counts:
        raise InputError(f"Observed and expected totals are for counts, and not for {fitted.data.model.family}.")
    (name, codes, labels), share = _labels(fitted, by, new), 1 - tidy.checked_level(level)
    _refuse_own_term(fitted, name)
    factor, batch = _own_factor(fitted, name), None if new is None else with_outcome(fitted, new)
    if fitted.data.source is None and len(codes) != (fitted.data.batch if batch is None else batch).size[0]:
        raise InputError(f"by= needs a label for each row, and has {len(codes):,}.")

    def columns(fits: np.ndarray) -> Columns:
        rows = Rows(fitted.take(fits), None if batch is None else batch.take(fits))
        places = (
            new.order[new.start[fits][rows.owners] + rows.numbers()] if isinstance(new, Matched) else rows.numbers()
        )
        sites, at = _Sites(rows, codes[places]), rows.at if factor is None else _at_usual_level(rows, factor)
        mean, variance = (quantity(rows.fitted, at, kind) for kind in ("mean", "variance"))
        if overdispersion is None and not fitted.layout.family.row_data:
            variance = mean
        observed, expected = sites.total(rows.y), sites.total(mean)
        if fitted.layout.absorbed and len(expected) > len(fits) and np.allclose(observed, expected, 1e-5):
            raise InputError(
                f"The absorbed levels lie within those of {name!r}, so each is expected to have its own count."
            )
        scale = _within_sites(rows, sites, mean, variance) if overdispersion else 1
        totals, sd = Totals(expected, scale * sites.total(variance), np.full(len(expected), np.inf)), np.nan
        if overdispersion == "sites":
            totals, sd = between_sites(observed, totals, sites.fit)
        p_value = totals.p_values(observed)
        low, high = totals.limits(threshold := _threshold(p_value, sites.fit, share, adjust))
        shrunken = {} if factor is None else _shrunken(rows, sites, at, factor, level)
        statuses = np.array(STATUS_NAMES)[rows.fitted.estimates.status]
        return {
            "fit": sites.fit,
            name: labels.array.take(sites.code),
            "n_obs": sites.total(np.ones(len(mean))).round().astype(int),
            "observed": observed,
            "expected": expected,
            **{key: own / expected for key, own in {"ratio": observed, "limit_low": low, "limit_high": high}.items()},
            "p_value": p_value,
            "flagged": p_value <= threshold,
            **{key: own / expected for key, own in shrunken.items()},
            "sd_between": sd,
            "status": np.where(np.isnan(p_value) & rows.usable[sites.fit], "too_sparse", statuses[sites.fit]),
        }

    return in_pieces(fitted, columns, None if batch is None else batch.size)
