"""The damped Newton solver for one fit.

Steps are measured by how far they move the linear predictors (root mean square over rows), so the
path does not depend on a covariate's units. Where the maximum lies at infinity, the solver follows
that direction until its information is lost in rounding, holds it there, and finishes the rest.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..xla.fusion import TASKS, gpu_tile
from ..xla.internals import portable
from .layout import Values
from .likelihood import Point
from .sweep_operator import solve_by_sweeping

# Information below this share of a coefficient's usual size is rounding noise.
NOISE = 1e-13
_FIRST_TRUST_RADIUS = 2.0
# The last step is taken but not evaluated, so this bounds the relative error of the information.
_SMALL_STEP = 3e-6
_SMALL_GAIN = 1e-6


class Scales(NamedTuple):
    """The scale of one fit's parameters."""

    metric: Values  # step' metric step is the mean square change of the predictors
    pivots: Values  # its pivots, and 0 for a parameter that is held
    weight: Values  # the total weight of the rows


@portable
class NewtonResult(NamedTuple):
    theta: Values
    loglik: Values
    information: Values
    covariance: Values
    rounding_scale: Values
    finished: Values
    # Every pivot was positive and far above the noise.
    regular: Values
    evaluations: Values
    # It was one of a GPU's last few, and must start again among them.
    left_behind: Values


class _Step(NamedTuple):
    direction: Array
    length: Array
    damping: Array  # the Levenberg damping that it took to fit the radius
    inverse: Array
    regular: Array


class _State(NamedTuple):
    theta: Array
    point: Point
    step: _Step
    multiplier: Array
    trust_radius: Array
    largest_multiplier: Array
    evaluations: Array
    finished: Array


def _quadratic(matrix: Array, vector: Array) -> Array:
    return jnp.sum(vector[:, None] * matrix * vector)


def _rounding_scale(point: Point, scales: Scales) -> Array:
    """The size of the sums whose rounding the gradient carries: the rows, and any huge residuals."""
    scale = jnp.diagonal(scales.metric)
    curvature = jnp.max(jnp.where(scale > 0, jnp.abs(jnp.diagonal(point.information)) / scale, 0.0))
    return scales.weight + 3e-3 * jnp.sqrt(jnp.abs(point.value)) * jnp.sqrt(curvature)


def _propose(point: Point, scales: Scales, trust_radius: Array) -> _Step:
    """The Newton step, damped until it fits the radius. A negative pivot is used by its size."""
    free = scales.pivots > 0
    diagonal = jnp.abs(jnp.diagonal(point.information))
    floor = NOISE * (diagonal + _rounding_scale(point, scales) * scales.pivots)
    least = 1e-15 * diagonal + 1e-30 * scales.pivots

    def inverse_pivot(pivots: Array, residuals: Array) -> Array:
        flat = (jnp.abs(pivots) <= floor) & (jnp.abs(residuals) * jnp.sqrt(scales.pivots) <= floor)
        return jnp.where(flat | ~free, 0.0, 1 / jnp.maximum(jnp.abs(pivots), least))

    def attempt(state: tuple[_Step, Array, Array]) -> tuple[_Step, Array, Array]:
        _, damping, tries = state
        direction, inverse, pivots = solve_by_sweeping(
            point.information + damping * scales.metric, point.gradient, inverse_pivot
        )
        length = jnp.sqrt(jnp.abs(_quadratic(scales.metric, direction)))
        regular = jnp.all(~free | ((pivots > floor) & (jnp.diagonal(inverse) * floor < 1e-4)))
        # This would put the step just inside the radius if it were an eigenvector.
        more = jnp.sum(point.gradient * direction) / length * (1.2 / trust_radius - 1 / length)
        return _Step(direction, length, damping, inverse, regular), jnp.maximum(damping + more, 2 * damping), tries + 1

    zero = jnp.zeros(())
    unset = _Step(point.gradient, zero + jnp.inf, zero, point.information, zero > 0)
    step, _, _ = lax.while_loop(lambda s: (s[0].length > trust_radius) & (s[2] < 30), attempt, (unset, zero, zero))
    return step


def _gain(point: Point, direction: Array) -> Array:
    return jnp.sum(point.gradient * direction) - 0.5 * _quadratic(point.information, direction)


def maximize(evaluate: Callable[[Array], Point], theta: Array, scales: Scales, limit: Array) -> NewtonResult:
    """Maximise from ``theta`` in at most ``limit`` evaluations."""

    def iterate(state: _State) -> _State:
        last, multiplied, first = state.step, state.multiplier > 1, state.evaluations == 0
        trial_theta = state.theta + state.multiplier * last.direction
        trial = evaluate(trial_theta)
        expected, gained = _gain(state.point, last.direction), trial.value - state.point.value
        # Rounding the predictors disturbs the value by about this much.
        spread = jnp.sum(jnp.abs(jnp.diagonal(state.point.information)) * jnp.minimum(state.theta**2, 1e4))
        noise = 1e-13 * (jnp.abs(state.point.value) + scales.weight) + 1e-15 * jnp.sqrt(spread * scales.weight)
        finite = jnp.isfinite(trial.value + jnp.sum(trial.gradient) + jnp.sum(trial.information))
        accept = finite & (first | (gained > 1e-4 * expected - noise))
        theta, point = jax.tree.map(
            lambda new, old: jnp.where(accept, new, old), (trial_theta, trial), (state.theta, state.point)
        )

        good, poor = gained > 0.75 * expected - noise, ~accept | (gained < 0.1 * expected - noise)
        trust_radius = jnp.where(good, jnp.maximum(state.trust_radius, 3 * last.length), state.trust_radius)
        trust_radius = jnp.where(
            first | multiplied, state.trust_radius, jnp.where(poor, 0.3 * last.length, trust_radius)
        )
        step = _propose(point, scales, trust_radius)
        gain = _gain(point, step.direction)
        settled = (step.length < _SMALL_STEP) | (gain < 1e-19 * scales.weight)
        finished = (step.damping == 0) & settled & (gain < _SMALL_GAIN) & (jnp.abs(point.value) < 1e100)

        # On the way to infinity, Newton steps keep their length and gain e times less each. Skip ahead.
        marching = accept & ~multiplied & (step.damping == 0) & (jnp.abs(step.length - last.length) < 0.3 * last.length)
        marching &= (gain < 0.05) & (gain > 0) & (step.length > 0.02)
        to_go = jnp.log(gain / (NOISE * scales.weight * jnp.minimum(step.length, 1) ** 2)) + 3
        longest = jnp.where(multiplied & ~accept, state.multiplier / 4, state.largest_multiplier)
        multiplier = jnp.minimum(jnp.minimum(to_go, lax.rsqrt(gain)), longest)
        multiplier = jnp.where(marching & (multiplier > 2), multiplier, 1.0)
        return _State(theta, point, step, multiplier, trust_radius, longest, state.evaluations + 1, finished)

    def unfinished(state: _State) -> Array:
        stuck = (state.evaluations > 0) & ~(jnp.isfinite(state.point.value) & (state.trust_radius > 1e-12))
        return ~state.finished & ~stuck & (state.evaluations < limit)

    def going(state: _State) -> Array:
        own = unfinished(state)
        # Fits that advance together do not wait for the slowest hundredth.
        return own & (lax.psum(100 * own - (limit > 0), TASKS) > 0) if gpu_tile.value else own

    zero, zeros, square = jnp.zeros(()), jnp.zeros_like(theta), jnp.zeros_like(scales.metric)
    nowhere, no_step = Point(zero - jnp.inf, zeros, square), _Step(zeros, zero, zero, square, zero > 0)
    start = _State(
        theta, nowhere, no_step, zero + 1, zero + _FIRST_TRUST_RADIUS, zero + 40, jnp.zeros((), int), zero > 0
    )
    theta, point, step, *_, evaluations, finished = end = lax.while_loop(going, iterate, start)
    last = jnp.where(finished, step.direction, 0.0)
    return NewtonResult(
        theta + last,
        point.value + _gain(point, last),
        point.information,
        step.inverse,
        _rounding_scale(point, scales),
        finished,
        step.regular,
        evaluations,
        unfinished(end),
    )
