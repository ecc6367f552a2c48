"""What each of formulaic's transforms would learn from rows that were repeated as often as their frequencies say."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from . import splines

State = dict[str, Any]


def _scale(x: np.ndarray, counts: np.ndarray, center: Any = True, scale: Any = True, ddof: float = 1) -> State:
    center = np.average(x, 0, counts) if center is True else None if center is False else np.array(center)
    spread = np.sqrt(counts @ (x if center is None else x - center) ** 2 / (counts.sum() - ddof))
    return {"center": center} | ({"scale": spread} if scale is True else {})


def _standardize(x: np.ndarray, counts: np.ndarray, center: Any = True, rescale: Any = True, ddof: float = 0) -> State:
    return _scale(x, counts, center, rescale, ddof)


def _poly(x: np.ndarray, counts: np.ndarray, degree: int = 1, raw: bool = False) -> State:
    """Stieltjes' recurrence for orthogonal polynomials."""
    alpha, norms, before, now = {}, dict[int, float](), 0 * x, np.ones(len(x))
    for k in range(degree + 1):
        norms[k] = counts @ now**2
        alpha[k] = counts @ (x * now**2) / norms[k]
        before, now = now, (x - alpha[k]) * now - norms[k] / norms.get(k - 1, 1) * before
    return {} if raw else {"alpha": alpha, "norms2": norms}


def _quantiles(x: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    order = np.argsort(x)
    ends, place = np.cumsum(counts[order]), shares * (counts.sum() - 1)
    low, high = (x[order][np.searchsorted(ends, own, "right")] for own in (np.floor(place), np.ceil(place)))
    return low + place % 1 * (high - low)


def _b_spline(x: np.ndarray, counts: np.ndarray, **options: Any) -> State:
    state: State = {}
    TRANSFORMS["bs"](x[counts > 0], _state=state, **options)
    inside = (x >= state["lower_bound"]) & (x <= state["upper_bound"])
    if options.get("df"):
        ends = options.get("degree", 3) + 1
        shares = np.linspace(0, 1, len(state["knots"]) - 2 * ends + 2)[1:-1]
        state["knots"][ends:-ends] = _quantiles(x[inside], counts[inside], shares).tolist()
    # Rows that stand for nobody may lie beyond the others.
    return state | ({} if inside[counts == 0].all() else {"extend": True})


def _natural_spline(x: np.ndarray, counts: np.ndarray, **options: Any) -> State:
    kept = splines.inside(x, options.get("bounds")) & (counts > 0)
    return splines.learned(x[kept], _quantiles(x[kept], counts[kept], splines.knot_shares(**options)), **options)


def _cubic_spline(name: str, x: np.ndarray, counts: np.ndarray, **options: Any) -> State:
    """Its knots come from the distinct values, so only its centre depends on how often they occur."""
    state: State = {}
    TRANSFORMS[name](x[counts > 0], _state=state, **options)
    if isinstance(options.get("constraints"), str):
        free = TRANSFORMS[name](x, _state=state | {"constraints": None}, **options)
        state["constraints"] = np.array([[np.average(column, weights=counts) for column in free.values()]])
    return state


LEARNERS: dict[str, Callable[..., State]] = {
    "center": partial(_scale, scale=False),
    "scale": _scale,
    "standardize": _standardize,
    "poly": _poly,
    "bs": _b_spline,
    "ns": _natural_spline,
    **{name: partial(_cubic_spline, name) for name in ("cr", "cs", "cc")},
}
