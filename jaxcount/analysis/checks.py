"""How well fits describe their rows: residuals, frequencies and summary statistics."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from ..core.status import Status
from ..errors import MAX_ROWS, InputError, checked_seed, is_whole, unknown, whole_number
from ..families import rowwise, sums
from ..families.averaged import Averaged
from ..families.contract import At, Family
from ..families.derivatives import derivatives
from ..families.wrappers import TwoPart
from ..results import tidy
from ..results.fitted import FittedModel
from ..results.terms import level_name
from ..results.tidy import Columns
from ..runtime.batch import PIECE
from .refit import intercept_only, refit
from .rows import Rows, in_pieces, long_table, on_own_rows

RESIDUALS = ("response", "pearson", "deviance", "quantile")
_DEFAULT_MOST_COUNT = 10_000
_MOST_BARS = 36


def _saturated(family: Family, y: Array, at: At) -> Array:
    """The highest log-probability that any mean and zero part can give a count, at the fitted dispersion."""
    counted = family.rest if isinstance(family, TwoPart) else family

    def with_mean(linear: Array) -> At:
        return {**at, **dict.fromkeys(counted.mean_parts, linear)}

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        linear, _, rounds = state
        _value, first, second = derivatives(
            lambda at: counted.kernel(y, with_mean(at["count"])), {"count": linear}, ["count"]
        )
        move = jnp.clip(jnp.nan_to_num(first["count"] / jnp.abs(second["count", "count"])), -3, 3)
        going = interior & (jnp.abs(move) > 1e-9)
        return jnp.where(going, linear + move, linear), going, rounds + 1

    # At either end of the counts, some mean makes the count certain.
    interior = (y > counted.smallest_count) & (y < at.get("trials", jnp.inf))
    start = jnp.log(jnp.maximum(y, 1) / jnp.maximum(at.get("trials", y) - y, 1))
    state = start, interior, jnp.zeros((), int)
    best, *_ = lax.while_loop(lambda state: state[1].any() & (state[2] < 20), step, state)
    return jnp.where(interior, counted.log_prob(y, with_mean(best)), 0.0)


def _unit_deviance(family: Family, y: Array, at: At) -> Array:
    if family.link == "identity":
        return (y - at["count"]) ** 2
    best = _saturated(family.base if isinstance(family, Averaged) else family, y, at) if family.counts else 0.0
    return jax.nn.relu(2 * (best - family.log_prob(y, at)))


def residuals(rows: Rows, kind: str, seed: Any = None) -> np.ndarray:
    if kind not in RESIDUALS:
        raise unknown("kind of residual", kind, RESIDUALS)
    response = rows.y - rows.predicted("mean")
    if kind == "response":
        return response
    if kind == "deviance":
        return np.sign(response) * np.sqrt(rowwise.on_rows(_unit_deviance, rows.family, rows.y, rows.at))
    if kind == "pearson" or rows.family.link == "identity":
        with np.errstate(all="ignore"):
            return np.where(response == 0, 0, response / np.sqrt(rows.predicted("variance")))
    below = rows.cdf((np.nextafter(rows.y, -np.inf) if rows.fitted.layout.ordinal else rows.y - 1)[:, None])[:, 0]
    share = below + np.random.default_rng(checked_seed(seed)).random(len(below)) * np.exp(rows.log_prob())
    # Beyond 8, a probability cannot be told from 0 or 1.
    return special.ndtri(np.minimum(share, 1)).clip(-8, 8)


def residual_table(fitted: FittedModel, kind: str, seed: int | None, means: bool = False) -> Columns:
    """With the ``means``, both are given each level's own random effects."""

    def columns(fits: np.ndarray) -> Columns:
        rows = Rows(fitted.take(fits), random="fitted" if means else "average")
        values = {
            "fit": rows.owners,
            "row": rows.numbers(),
            **({"fitted": rows.reported("mean")} if means else {}),
            "residual": residuals(rows, kind, np.random.SeedSequence(checked_seed(seed), spawn_key=[fits[0]])),
        }
        return {name: column[rows.present] for name, column in values.items()}

    return in_pieces(fitted, columns)


def _in_time(rows: Rows, lags: int) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows, and their times on one clock, on which the series are more than ``lags`` apart."""
    batch, series = rows.batch, rows.owners
    if "time" not in batch.columns:
        return np.arange(len(series)), np.arange(len(series)) + lags * series
    if "cluster" in batch.columns:
        series = series * (batch.stacked("cluster").max() + 1) + batch.stacked("cluster")
    order = (order := np.lexsort((batch.stacked("time"), series)))[rows.present[order]]
    gaps = np.diff(batch.stacked("time")[order], prepend=0).round()
    return order, np.cumsum(np.where(np.diff(series[order], prepend=-1) != 0, lags + 1, gaps))


def autocorrelation(fitted: FittedModel, lags: int, kind: str, seed: int | None) -> Columns:
    lags = whole_number(lags, "lags", 1, MAX_ROWS)
    if fitted.layout.random:
        raise InputError("With random effects a level's residuals are alike by design, so this test does not apply.")
    if "weights" in fitted.data.batch.columns:
        raise InputError("Autocorrelation needs one row per time point, so it is not defined with weights.")

    def columns(rows: Rows) -> Columns:
        values, n = residuals(rows, kind, seed), rows.total(1.0)
        # A dropped row keeps its place in time, and adds nothing.
        values = np.where(rows.present, values - rows.mean(values)[rows.owners], 0)
        found, statistic, (order, times) = [], np.zeros(len(n)), _in_time(rows, lags)
        values, owners = values[order], rows.owners[order]
        for lag in range(1, lags + 1):
            earlier = times.searchsorted(times - lag)
            products = np.where(times[earlier] == times - lag, values * values[earlier], 0)
            value = np.bincount(owners, products, len(n)) / np.where(
                n > lag, np.bincount(owners, values**2, len(n)), np.nan
            )
            statistic = statistic + n * (n + 2) * value**2 / (n - lag)
            found.append(
                {
                    "lag": lag,
                    "autocorrelation": value,
                    "ljung_box": statistic,
                    # Each level's residuals sum to 0, which is a correlation of its own.
                    "p_value": special.chdtrc(np.nan if fitted.layout.absorbed else lag, statistic),
                }
            )
        return long_table(found, len(n))

    return on_own_rows(fitted, columns)


def block_probabilities(rows: Rows, first: int) -> np.ndarray:
    """P(Y = first), P(Y = first + 1), ... for each row. A least-squares fit's normal is rounded to counts."""
    if rows.family.link == "identity":
        edges = first + np.arange(-1, sums.COUNT_BLOCK)
        return np.diff(rows.cdf(np.broadcast_to(edges, (len(rows.owners), len(edges)))), axis=1)
    rows.need_distribution()
    found = sums.probabilities(rows.family, first, rows.at, rows.batch.size if rows.share_count_terms else None)
    found[np.isnan(rows.at["count"])] = np.nan
    return found


def graded(fitted: FittedModel) -> bool:
    """Whether an ordinal outcome's values are not counts, so that it is tabulated by its own levels."""
    levels = np.nan_to_num(fitted.estimates.levels)
    return bool(fitted.data.labels or (levels < 0).any() or (levels % 1).any())


def level_probabilities(rows: Rows) -> np.ndarray:
    return np.diff(rows.cdf(rows.at["levels"]), axis=1, prepend=0)


def level_columns(fitted: FittedModel, fit: np.ndarray, level: np.ndarray) -> Columns:
    names = [
        [level_name(fitted, f, value) for value in np.nan_to_num(own)] for f, own in enumerate(fitted.estimates.levels)
    ]
    return {"count": fitted.estimates.levels[fit, level], "level": np.array(names, object)[fit, level]}


def last_count(fitted: FittedModel, max_count: int | None) -> np.ndarray:
    """Each fit's last count to tabulate: by default its largest."""
    if max_count is not None and not is_whole(max_count, 0, np.inf):
        raise InputError(f"max_count must be a count, not {max_count}.")
    top = np.full(len(fitted), max_count or 0.0)
    if max_count is None and fitted.layout.ordinal:
        top = np.nan_to_num(fitted.estimates.levels).max(axis=1).clip(0, _DEFAULT_MOST_COUNT)
    elif max_count is None and fitted.data.supports is not None:
        raise InputError("A saved model does not know its largest count. Give max_count.")
    elif max_count is None:
        size = fitted.data.batch.size
        top[size > 0] = np.fmax.reduceat(fitted.data.batch.stacked("y"), (np.cumsum(size) - size)[size > 0])
        top = np.nan_to_num(top).clip(0, _DEFAULT_MOST_COUNT)
    return top.astype(int)


def frequencies(fitted: FittedModel, max_count: int | None, pmf: str | None) -> Columns:
    by_level = graded(fitted)

    def columns(rows: Rows) -> Columns:
        if by_level:
            cells = np.nonzero(~np.isnan(rows.fitted.estimates.levels))
            observed, expected = rows.total(rows.y[:, None] == rows.at["levels"]), rows.total(level_probabilities(rows))
            return {
                "fit": cells[0],
                **level_columns(rows.fitted, *cells),
                "observed": observed[cells],
                "expected": expected[cells],
            }
        top = last_count(rows.fitted, max_count)
        sums.check_sum(min(fitted.data.batch.size.sum(), max(len(rows.owners), PIECE)) * (top.max() + 1.0))
        expected, own = np.zeros((len(top), top.max() + sums.COUNT_BLOCK)), rows
        for first in range(0, top.max() + 1, sums.COUNT_BLOCK):
            if len(reaching := np.flatnonzero(top >= first)) < len(own.fitted):
                own = Rows(rows.fitted.take(reaching), pmf=pmf)
            expected[reaching, first : first + sums.COUNT_BLOCK] = own.total(block_probabilities(own, first))
        observed, whole = np.zeros(expected.shape), (rows.y % 1 == 0) & (rows.y >= 0) & (rows.y <= top.max())
        np.add.at(observed, (rows.owners[whole], rows.y[whole].astype(int)), rows.weights[whole])
        expected[~rows.usable] = np.nan
        fit, count = np.nonzero(np.arange(expected.shape[1]) <= top[:, None])
        return {"fit": fit, "count": count, "observed": observed[fit, count], "expected": expected[fit, count]}

    return on_own_rows(fitted, columns, pmf)


def binned(rows: Rows, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One fit's observed and expected frequencies from each edge up to the next. The last bin is open."""
    observed = np.bincount(np.searchsorted(edges[1:], rows.y, side="right"), rows.weights, len(edges))
    if rows.family.counts and edges[-1] == len(edges) - 1:
        # A distribution function can cost a hundred times what a probability does.
        blocks = [rows.total(block_probabilities(rows, first)) for first in range(0, len(edges), sums.COUNT_BLOCK)]
        upto = np.cumsum(blocks)[: len(edges) - 1]
    else:
        ends = edges[:-1] if graded(rows.fitted) else edges[1:] - 1.0
        upto = rows.total(rows.cdf(np.broadcast_to(ends, (len(rows.y), len(ends)))))[0]
    return observed, np.diff([0, *upto, rows.weights.sum()]).clip(0)


def bin_edges(rows: Rows) -> np.ndarray:
    """A bin per count if that shows nearly all rows. Otherwise equal bins, or doubling ones for a long tail."""
    if graded(rows.fitted):
        return np.unique(rows.y[rows.weights > 0])
    y, weights = np.maximum(rows.y[rows.weights > 0], 0), rows.weights[rows.weights > 0]
    if (high := np.quantile(y, 0.99, weights=weights, method="inverted_cdf")) < _MOST_BARS:
        return np.arange(np.ceil(high) + 2)
    low, middle = np.quantile(y[y > 0], [0.005, 0.5], weights=weights[y > 0], method="inverted_cdf")
    if high > 10 * middle:
        return np.r_[0, 2 ** np.arange(max(np.floor(np.log2(low)), 0), np.log2(high) + 1)]
    rough = max((high - low) / 25, 1)
    width = next(size for size in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if size >= rough)
    steps = np.arange(low // width, high // width + 2) * width
    # Zeros keep a bin of their own, since the families differ most there.
    return np.unique(np.r_[0, 1, steps + 1] if (y == 0).any() else np.r_[0, 1, steps])


def pearson_dispersion(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Pearson's statistic, before any estimated scale, and its ratio to the residual degrees of freedom."""
    estimates = rows.fitted.estimates
    statistic = rows.total(residuals(rows, "pearson") ** 2) * np.nan_to_num(estimates.scale, nan=1)
    if rows.fitted.data.model.sampling_weights is not None:
        statistic *= estimates.n_obs / rows.total(1.0)
    # Separated rows are fitted exactly whatever the dispersion, so they are no degrees of freedom.
    separated = estimates.status == Status.SEPARATED
    exact = rows.total(rows.predicted("variance") < 1e-9) * separated if separated.any() else 0
    if rows.fitted.layout.absorbed:
        _, levels, aside = tidy.entries(estimates.absorbed, 3)
        exact = np.fmax(exact, aside) - levels
    if rows.family.smallest_count and "trials" in rows.at:
        # So is a truncated count out of one trial.
        exact = np.maximum(exact, rows.total(rows.at["trials"] == 1))
    spent = estimates.k - estimates.infinite_directions
    df = np.where(np.isnan(estimates.df_residual), estimates.n_obs - exact - spent, estimates.df_residual)
    return np.where(rows.usable, statistic, np.nan), statistic / np.where(df > 0, df, np.nan)


def misfit(fitted: FittedModel, deviance: bool = True) -> Columns:
    """The deviance is the slow column, because it maximises on each row."""

    def columns(rows: Rows) -> Columns:
        statistic, dispersion = pearson_dispersion(rows)
        zeros = rows.predicted("prob_zero") if rows.family.link != "identity" else rows.cdf(0 * rows.y[:, None])[:, 0]
        no_distribution = ~rows.usable | (rows.fitted.data.model.family == "quasipoisson")
        return {
            "pearson_chi2": statistic,
            "dispersion": dispersion,
            "deviance": np.where(rows.usable, rows.total(residuals(rows, "deviance") ** 2), np.nan)
            if deviance
            else np.nan,
            "observed_zeros": rows.total(rows.y == 0),
            "expected_zeros": np.where(no_distribution, np.nan, rows.total(zeros)),
        }

    return on_own_rows(fitted, columns)


def against_baseline(fitted: FittedModel) -> Columns:
    own, baseline = tidy.criteria(fitted), tidy.criteria(refit(intercept_only(fitted.data))[0])
    # McFadden's ratio means nothing for a density, whose log can have either sign.
    ratio = np.nan if fitted.layout.family.link == "identity" else own["loglik"] / baseline["loglik"]
    return {
        "fit": np.arange(len(fitted)),
        "baseline_loglik": baseline["loglik"],
        "baseline_aic": baseline["aic"],
        "pseudo_r2": np.where(np.isnan(own["aic"]), np.nan, 1 - ratio),
    }


def goodness(fitted: FittedModel) -> Columns:
    return misfit(fitted) | against_baseline(fitted)
