"""Predictions with their uncertainty, and whole predicted distributions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from ..core.status import Status
from ..errors import InputError
from ..families import rowwise, sums
from ..families.averaged import spread_name
from ..families.contract import At, Family
from ..families.mixture import Mixture
from ..results.fitted import FittedModel
from ..results.predict import NEGLIGIBLE, Matched, check_kind, needs_distribution, new_rows, value_of, within_bound
from ..results.tidy import Columns, checked_level, critical_value
from ..runtime.records import take
from . import contrasts
from .checks import block_probabilities, graded, last_count, level_columns, level_probabilities
from .ranges import outcome_range
from .rows import Rows, by_size, in_pieces
from .validation import outcome_columns, without_outcome


def _slopes(static: tuple[Family, str], at: At) -> dict[str, Array]:
    """The derivative of a prediction by each predictor, in forward mode, which no unused branch can spoil."""
    parts = [predictor.name for predictor in static[0].predictors]
    names = [name for name in ("cuts", *parts, *map(spread_name, parts)) if name in at]

    def one_row(moving: At, fixed: At) -> Array:
        return value_of(static, {name: value[None] for name, value in {**fixed, **moving}.items()})[0]

    return jax.vmap(jax.jacfwd(one_row))({name: at[name] for name in names}, at)


def slopes_of(family: Family, kind: str, at: At) -> dict[str, np.ndarray]:
    return rowwise.on_rows(_slopes, (family, kind), at)


def gradients(rows: Rows, kind: str) -> np.ndarray:
    """The derivative of each row's prediction by the coefficients: (rows, coefficients)."""
    slopes, layout = slopes_of(rows.family, kind, rows.at), rows.fitted.layout
    designs = {name: rows.batch.stacked(name) for name in layout.designs} | rows.effects.spread_slopes()
    found = np.empty((len(rows.owners), layout.size), order="F")
    for block in layout.blocks:
        found[:, block.span] = block.chain_rule(slopes, designs)
    rows.effects.add_gradients(found, slopes)
    return found


def _on_rows(
    fitted: FittedModel,
    new: Any,
    columns: Callable[[Rows, np.ndarray], Columns],
    pmf: str | None = None,
    kind: str = "outcome",
    random: str = "fitted",
) -> Columns:
    """Per-row columns for new rows, or for the rows that each fit used."""
    batch = None if new is None else new_rows(fitted, new)

    def piece(fits: np.ndarray) -> Columns:
        rows = Rows(fitted.take(fits), None if batch is None else batch.take(fits), pmf, random)
        if new is not None and needs_distribution(rows.family, kind):
            rows.at = within_bound(rows.family, rows.at)
        table = columns(rows, fits)
        place = table.pop("place", slice(None))
        table |= {"random": rows.effects.taken()[place]} if fitted.layout.random else {}
        table = {"fit": rows.owners[place], "row": rows.numbers()[place], **table}
        if new is not None or rows.present.all():
            return table
        used = rows.present[place]
        return {name: values[used] for name, values in table.items()}

    table = in_pieces(fitted, piece, None if batch is None else batch.size)
    return table | {"row": new.order[new.start[table["fit"]] + table["row"]]} if isinstance(new, Matched) else table


def _errors(rows: Rows, slopes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's standard error, degrees of freedom and widening, and how fast a separated fit moves it."""
    found = np.zeros((4, len(slopes)))
    for fits, places in by_size(rows.batch.size):
        own, weights = take(rows.fitted.estimates, fits), slopes[places]
        error = np.sqrt(contrasts.variance(weights, own.covariance))
        error[contrasts.rests_on_one(own, weights, contrasts.MOST_LOST)] = np.nan
        recession_direction = np.einsum("fri,fi->fr", weights, own.recession_direction)
        found[:, places] = error, *contrasts.without_rows(own, weights), recession_direction
    return tuple(found)


def _within(estimate: np.ndarray, margin: np.ndarray, top: Any) -> list[np.ndarray]:
    """An interval's ends between 0 and ``top``, by way of the log odds."""
    odds = special.logit(estimate / top)
    return [top * special.expit(odds + side * margin / (estimate * (1 - estimate / top))) for side in (-1, 1)]


def with_intervals(fitted: FittedModel, new: Any, kind: str, level: float, random: str) -> Columns:
    outcome, kind = kind == "outcome", "mean" if kind == "outcome" else kind
    check_kind(fitted, kind)
    checked_level(level)

    def columns(rows: Rows, _: np.ndarray) -> Columns:
        estimate, estimates = rows.reported(kind), rows.fitted.estimates
        error, df, widening, recession_direction = _errors(rows, gradients(rows, kind))
        slopes = slopes_of(rows.family, kind, rows.at) if outcome or fitted.data.levels else {}
        error = np.sqrt(error**2 + rows.effects.uncertainty(slopes)) if fitted.data.levels else error
        if outcome:
            low, high = outcome_range(rows, level, error, np.sum([slopes[p] for p in rows.family.mean_parts], axis=0))
            return {"estimate": estimate, "std_dev": np.sqrt(rows.reported("variance")), "low": low, "high": high}
        margin = critical_value(level, df) * widening * error
        # Each interval is formed on a scale where it cannot leave the possible range.
        top = 1.0 if "prob" in kind or kind == "zero_part" else rows.at.get("trials") if kind == "mean" else None
        if kind == "mean" and fitted.layout.ordinal and fitted.data.model.small_sample:
            least, most = np.fmin.reduce(rows.at["levels"], axis=1), np.fmax.reduce(rows.at["levels"], axis=1)
            ends = [least + end for end in _within(estimate - least, margin, most - least)]
        elif top is not None:
            ends = _within(estimate, margin, top)
        elif kind == "linear" or not rows.family.counts:
            ends = [estimate - margin, estimate + margin]
        else:
            ends = [estimate * np.exp(s * margin / estimate) for s in (-1, 1)]
        ends = [np.where(error == 0, estimate, end) for end in ends]
        # A prediction at a separated limit, or on its way to one, has no Wald interval: it would claim certainty.
        edge = np.minimum(estimate, np.inf if top is None else top - estimate)
        separated = np.isin(estimates.status, (Status.SEPARATED, Status.BOUNDARY))[rows.owners] | bool(
            fitted.layout.absorbed
        )
        moving = np.abs(recession_direction) > 0.01 * error
        lost = np.where(separated & ((np.abs(edge) < NEGLIGIBLE) | np.isinf(estimate) | moving), np.nan, 1)
        return {
            "estimate": estimate,
            "std_error": error * lost,
            "conf_low": ends[0] * lost,
            "conf_high": ends[1] * lost,
        }

    return _on_rows(fitted, new, columns, kind="outcome" if outcome else kind, random=random)


def distribution(fitted: FittedModel, new: Any, max_count: int | None, pmf: str | None, random: str) -> Columns:
    def columns(rows: Rows, _: np.ndarray) -> Columns:
        if graded(fitted):
            place, level = np.nonzero(~np.isnan(rows.at["levels"]))
            names = level_columns(rows.fitted, rows.owners[place], level)
            return {"place": place, **names, "probability": level_probabilities(rows)[place, level]}
        top = last_count(rows.fitted, max_count)
        sums.check_sum(20.0 * len(rows.owners) * (top.max() + 1))
        table = np.hstack([block_probabilities(rows, first) for first in range(0, top.max() + 1, sums.COUNT_BLOCK)])
        wanted = np.arange(top.max() + 1) <= top[rows.owners, None]
        place, count = np.nonzero(wanted)
        return {"place": place, "count": count, "probability": table[:, : top.max() + 1][wanted]}

    return _on_rows(fitted, new, columns, pmf, random=random)


def _shares(family: Mixture, y: Array, at: At) -> tuple[Array, Array]:
    return jnp.exp(jnp.stack(family.log_weights(at), 1)), jax.nn.softmax(jnp.stack(family.joint(y, at), 1))


def class_probabilities(fitted: FittedModel, new: Any) -> Columns:
    if fitted.layout.family.components < 2:
        raise InputError(f"Class probabilities are for a mixture, not {fitted.data.model.family}.")
    table = new.table if isinstance(new, Matched) else new
    outcome = None if new is None else outcome_columns(fitted, table)["y"]

    def columns(rows: Rows, fits: np.ndarray) -> Columns:
        if outcome is None:
            y = rows.batch.stacked("y")
        else:
            y = outcome[
                new.order[new.start[fits][rows.owners] + rows.numbers()] if isinstance(new, Matched) else rows.numbers()
            ]
        prior, posterior = rowwise.on_rows(_shares, rows.family, y, rows.at)
        posterior[np.isnan(y + rows.at["count"])] = np.nan
        place, component = np.indices(prior.shape).reshape(2, -1)
        return {"place": place, "component": component + 1, "prior": prior.ravel(), "posterior": posterior.ravel()}

    return _on_rows(fitted, without_outcome(fitted, new), columns)
