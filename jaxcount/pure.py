"""One fit as a pure JAX function, for your own ``jit``, ``vmap``, ``scan`` and ``grad``."""

from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import block_diag
from jax.typing import ArrayLike

from .core.design_stats import independent, of_designs, whitening
from .core.fit import first_request, fit_one
from .core.implicit import Maximum, as_one_tile, differentiable
from .core.layout import Layout
from .core.scale import NO_SCALE, NO_VARIANCE, misfit
from .core.setup import COLLINEAR, HUGE_OFFSET, WHITENABLE
from .core.status import FirstStatus
from .errors import InputError
from .inputs.from_jax import Rows, columns_of, levels_among, ranked, usable
from .inputs.model import Model, one_model
from .xla.settings import own_rules

__all__ = ["Result", "Status", "fit"]

# The covariance is from before the last step. This short a step leaves it smooth enough to differentiate.
_SMALL_STEP = 1e-9


class Status(IntEnum):
    """Only CONVERGED is a finished fit."""

    CONVERGED = FirstStatus.CONVERGED
    # The estimates are Newton's first maximum, which may be infinite, on a boundary or not the highest.
    NEEDS_SEARCH = FirstStatus.NEEDS_SEARCH
    # Nothing can be estimated, as when every count is 0.
    DEGENERATE = FirstStatus.DEGENERATE
    # Some value is one that ``fit_arrays`` refuses, such as a negative count.
    INVALID = 3


class Result(NamedTuple):
    params: Array  # (coefficients,), in the order and on the scales of ``fit_arrays``
    covariance: Array  # (coefficients, coefficients), of the params
    loglik: Array
    status: Array  # a ``Status``, as an integer


def _whitened(layout: Layout, rows: Rows, task: dict[str, Any]) -> tuple[Rows, Array]:
    """Other coordinates for collinear designs, such as a calendar year's, and the basis that leads back from them."""
    stats = of_designs(layout, lax.stop_gradient(rows), task).by_part(layout)
    sound = jnp.all(jnp.stack([independent(own, COLLINEAR) for own in stats.values()]))
    bases = {block.name: jnp.eye(block.width) for block in layout.blocks}
    for name, own in stats.items():
        bases[name] = jnp.where(~sound & independent(own, WHITENABLE), whitening(own.gram), bases[name])
    return rows | {name: bases[name].T @ rows[name] for name in stats}, block_diag(*bases.values())


def _residual_df(layout: Layout, rows: Rows, free: Array) -> Array:
    return rows["weights"].sum() - free.sum() + (layout.family.link == "identity")


def _scale(layout: Layout, scale: str | None, rows: Rows, task: dict[str, Any], theta: Array, free: Array) -> Any:
    """The covariance's factor for an estimated variance."""
    if scale is not None:
        return misfit((layout, scale), rows, {**task, "theta": theta}) / _residual_df(layout, rows, free)
    return rows["weights"].sum() / _residual_df(layout, rows, free) if layout.family.link == "identity" else 1.0


def _fits_exactly(layout: Layout, scale: str | None, rows: Rows, theta: Array, free: Array, factor: Array) -> Array:
    """Whether a variance is to be estimated, and no residual is left for that."""
    few = _residual_df(layout, rows, free) < 1
    if layout.family.link == "identity":
        square = jnp.average((rows["y"] - rows.get("offset", 0)) ** 2, weights=rows["weights"])
        return few | ~(jnp.exp(2 * theta[-1]) >= NO_VARIANCE * square)
    return (scale is not None) & (few | ~(jnp.asarray(factor) >= NO_SCALE))


def _moving_if(regular: Array, values: Any) -> Any:
    """Otherwise their derivatives are 0, so that one failed fit does not put NaN into a whole batch's gradient."""
    return jax.tree.map(lambda leaf: jnp.where(regular, leaf, lax.stop_gradient(leaf)), values)


def _reported(layout: Layout, basis: Array, maximum: Maximum, estimated: Array) -> tuple[Array, Array]:
    """The listed coefficients on their own scales, and their covariance by the delta method."""
    listed = ~layout.by_coefficient(lambda block: block.predictor.nuisance)
    if thresholds := layout.thresholds:
        basis = thresholds.reporting_basis(np.eye(layout.size)[None])[0] @ basis
        # The first threshold takes the place of the column of ones.
        listed[0], estimated = False, estimated.at[thresholds.span.start].set(True)

    def natural(theta: Array) -> Array:
        return jnp.concatenate([block.reported(theta[block.span]) for block in layout.blocks])

    params, slope = jax.jvp(natural, (basis @ maximum.theta,), (jnp.ones(layout.size),))
    jacobian, estimated = (slope[:, None] * basis)[listed], estimated[listed]
    covariance = jacobian @ maximum.covariance @ jacobian.T
    return jnp.where(estimated, params[listed], jnp.nan), jnp.where(estimated & estimated[:, None], covariance, jnp.nan)


@partial(jax.jit, static_argnums=(0, 1))
def _fit(layout: Layout, scale: str | None, given: Rows) -> Result:
    family = layout.family
    with as_one_tile(given) as task:
        rows, invalid = usable(family, given)
        weights = rows["weights"]
        # The solver's tolerances take a weight for a number of rows, so small ones are raised to a mean of 1.
        unit = lax.stop_gradient(jnp.where(weights.any(), jnp.minimum(weights.sum() / jnp.sum(weights > 0), 1), 1))
        largest = lax.stop_gradient(jnp.where(weights > 0, rows.get("offset", 0.0), -jnp.inf).max())
        task["shift"] = jnp.where((jnp.abs(largest) > HUGE_OFFSET) & weights.any(), largest, 0.0)
        task["estimates_scale"], task["request"] = scale is not None, first_request(jnp, layout.size)
        if layout.ordinal:
            rows, level_weights, too_many = ranked(rows, layout.cuts + 1)
            task["level_weights"], task["too_many_levels"] = lax.stop_gradient(level_weights / unit), too_many
            invalid |= too_many
        task["start"] = dict.fromkeys(rows, 0)
        rows, basis = _whitened(layout, rows, task)
        still = lax.stop_gradient(rows | {"weights": weights / unit})
        setup, result, _, status = fit_one(layout, still, task, _SMALL_STEP)

        free = setup.scales.pivots > 0
        solved = (result.evaluations > 0) & (status < int(Status.DEGENERATE)) & ~invalid
        regular = solved & result.finished & result.regular

        # A count has no derivative. A weight of 0 has one, which the sums see only if the row counts a little.
        moving = _moving_if(regular, rows | {"weights": weights + rows["present"] * np.finfo(float).tiny})
        discrete = ["present", *family.row_data, *([] if family.link == "identity" else ["y"])]
        fixed = lax.stop_gradient({name: moving.pop(name) for name in discrete})
        found = Maximum(result.theta, result.covariance / unit, result.loglik * unit)
        maximum = differentiable(layout, found, moving, fixed)
        factor = _scale(layout, scale, moving | fixed, task, maximum.theta, free)
        exact = solved & _fits_exactly(layout, scale, rows, result.theta, free, factor)
        status = jnp.select([invalid, exact], [int(Status.INVALID), int(Status.DEGENERATE)], status)
        solved, regular = solved & ~exact, regular & ~exact
        params, covariance = _reported(layout, basis, maximum, free)
        return Result(
            jnp.where(solved, _moving_if(regular, params), jnp.nan),
            jnp.where(regular, factor * covariance, jnp.nan),
            jnp.where(solved & (scale is None), _moving_if(regular, maximum.loglik), jnp.nan),
            status,
        )


def _layout(model: Model, rows: Rows, levels: int | None) -> Layout:
    family = model.distribution
    if family.components > 1:
        raise InputError("A mixture is found by a search from many starts, which runs on the host. Use fit_arrays.")
    layout = Layout.of(family, {p.name: len(rows[p.name]) for p in family.predictors if p.name in rows})
    if layout.ordinal:
        return replace(layout, widths=(*layout.widths[:-1], levels - 1 if levels else 1))
    if levels is not None:
        raise InputError(f"levels= is for an ordinal family, and does not apply to {model.family}.")
    return layout


def fit(
    y: ArrayLike,
    X: ArrayLike,
    *,
    family: str,
    Z: ArrayLike | None = None,
    D: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    levels: int | None = None,
    zero_link: str | None = None,
    link: str | None = None,
) -> Result:
    """Fit one model by Newton's method. It needs JAX's 64-bit mode.

    Args:
        y: The outcome: (n,). NaN here or in any other array drops that row.
        X: The count design with its intercept (none for an ordinal family): (n, p).
        Z, D: Designs for the zero part and the log dispersion. The defaults are constants.
        offset, weights, trials: (n,), or one number. A weight multiplies its row's log-probability.
        levels: The most distinct values that an ordinal outcome has. It is needed if ``y`` is traced.

    The result can be differentiated by the designs, the offset and the weights.
    """
    arrays = {"y": y, "count": X, "zero": Z, "dispersion": D, "offset": offset, "weights": weights, "trials": trials}
    arrays = {name: values for name, values in arrays.items() if values is not None or name in ("y", "count")}
    # The model names each array as if it were a column, so that one set of rules checks every interface.
    stand_ins = {name: name for name in arrays if name not in ("y", "count")}
    model = one_model("y ~ count", family, {"zero_link": zero_link, "link": link} | stand_ins)
    with own_rules():
        rows = columns_of(arrays, model.distribution)
    if model.distribution.link == "cumulative":
        levels = levels_among(y, levels)
    return _fit(_layout(model, rows, levels), model.options.scale, rows)
