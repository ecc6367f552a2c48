"""Natural cubic splines in the basis of R's ns(), and dlnm's product of two such bases."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from formulaic.materializers import FactorValues
from scipy.interpolate import BSpline

_DEFAULT_LAG_DF = 4


def _as_columns(columns: dict[Any, np.ndarray], spans_intercept: bool = False) -> Any:
    return FactorValues(
        columns,
        kind="numerical",
        spans_intercept=spans_intercept,
        drop_field=1,
        format="{name}[{field}]",
        encoded=False,
    )


def knot_shares(df: Any = None, knots: Any = None, intercept: bool = False, **_: Any) -> np.ndarray:
    """The quantiles at which the inner knots lie, unless they are given."""
    if knots is not None or df is None:
        return np.zeros(0)
    if isinstance(df, bool) or df != int(df) or df < 1 + intercept:
        raise ValueError(f"df must be a whole number of at least {1 + intercept}, not {df!r}")
    return np.linspace(0, 1, int(df) + 1 - intercept)[1:-1]


def inside(x: np.ndarray, bounds: Any) -> np.ndarray:
    if bounds is not None and np.shape(bounds) != (2,):
        raise ValueError("bounds are the lowest and the highest knot, as in bounds=[0, 30]")
    return np.isfinite(x) if bounds is None else (x >= min(bounds)) & (x <= max(bounds))


def learned(x: np.ndarray, quantiles: np.ndarray, knots: Any = None, bounds: Any = None, **_: Any) -> dict[str, Any]:
    low, high = (x.min(), x.max()) if bounds is None else sorted(bounds)
    inner = quantiles if knots is None else np.sort(np.ravel(knots).astype(float))
    if knots is None and len(within := inner[(inner > low) & (inner < high)]):
        # As R does, a quantile that ties with an end is moved an eighth of the way to the next knot.
        inner = inner.clip(low + (within[0] - low) / 8, high - (high - within[-1]) / 8)
    if not (np.diff(np.r_[low, inner][:2]) > 0).all() or not np.r_[low, inner][-1] < high:
        raise ValueError(
            f"its knots must lie between {low:g} and {high:g}. For a column with few distinct values, use a smaller df"
        )
    return {"knots": inner.tolist(), "lower_bound": float(low), "upper_bound": float(high)}


def _basis(x: np.ndarray, state: dict[str, Any], intercept: bool) -> np.ndarray:
    ends = [state["lower_bound"], state["upper_bound"]]
    knots = np.r_[[ends[0]] * 4, state["knots"], [ends[1]] * 4]
    kept = np.eye(len(knots) - 4)[:, int(not intercept) :]
    # The combinations of B-splines that are straight at both ends.
    straight = np.linalg.qr(BSpline(knots, kept, 3)(ends, nu=2).T, mode="complete")[0][:, 2:]
    spline, within = BSpline(knots, kept @ straight, 3), x.clip(*ends)
    values, beyond = spline(within), x != within
    values[beyond] += (x - within)[beyond, None] * spline(within[beyond], nu=1)
    return values


def ns(
    x: Any, df: Any = None, knots: Any = None, intercept: bool = False, bounds: Any = None, _state: Any = None
) -> Any:
    x = np.asarray(x, float)
    if not _state:
        if not len(own := x[inside(x, bounds)]):
            raise ValueError("it has no values to place its knots among")
        _state |= learned(own, np.quantile(own, knot_shares(df, knots, intercept)), knots, bounds)
    return _as_columns(dict(enumerate(_basis(x, _state, intercept).T, 1)), intercept)


def lag_basis(steps: range, lag_df: Any = None, lag_knots: Any = None) -> np.ndarray:
    """(lags, columns). One degree of freedom is a moving sum, and one for each lag leaves them free."""
    df = min(len(steps), _DEFAULT_LAG_DF) if lag_df is None else lag_df
    if lag_knots is None and df in (1, len(steps)):
        return np.ones((len(steps), 1)) if df == 1 else np.eye(len(steps))
    if (df if lag_knots is None else np.size(lag_knots) + 2) > len(steps):
        raise ValueError(f"its {len(steps)} lags allow no more degrees of freedom than that")
    return np.column_stack(list(ns(np.array(steps), df, lag_knots, True, _state={}).values()))


def crossed(exposures: Iterable[Any], lags: np.ndarray) -> Any:
    """Given the exposure's columns at each lag in turn."""
    total: Any = 0
    for columns, weights in zip(exposures, lags, strict=True):
        total += np.array(list(columns))[:, None] * weights[:, None]
    return _as_columns({f"v{v + 1}.l{k + 1}": total[v, k] for v, k in np.ndindex(total.shape[:2])})
