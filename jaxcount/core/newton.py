"""Newton's method with a trust region, for one fit (Nocedal and Wright, 2006, chapter 4).

Steps are measured by how far they move the linear predictors (root mean square over rows), so the path does not
depend on a covariate's units. A step that is too long is shortened by Levenberg-Marquardt damping. Where the maximum
lies at infinity, the solver follows that direction until its information is lost in rounding, holds it there, and
finishes the rest.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..xla.fusion import worth_waiting
from ..xla.internals import portable
from ..xla.settings import namespace
from .design_stats import quadratic
from .layout import Values
from .objective import Objective, Point
from .sweep_operator import solve_by_sweeping

# Information below this share of a coefficient's usual size is rounding noise.
NOISE = 1e-13
# The rounding of one operation, with a margin.
_ROUNDING = 1e-15
# The share of huge residuals' size that counts towards that noise, as with counts in the billions.
_RESIDUAL_SHARE = 3e-3
# A coefficient beyond this has saturated its rows, so its own rounding no longer moves the value.
_SATURATED = 100.0
# A regular maximum's variances owe less than this share to noise.
_NOISY_VARIANCE = 1e-4
# Keeps the reciprocal of a pivot of exactly 0 finite.
_LEAST_PIVOT = 1e-30

# A first step may multiply the means by about e^2. A radius below the last is a search that has stalled.
_FIRST_RADIUS, _LEAST_RADIUS = 2.0, 1e-12
# A step's gain over the quadratic model's: enough to take it, too little to keep the radius, and enough to widen it.
_ACCEPTED, _POOR, _GOOD = 1e-4, 0.1, 0.75
# The next radius over a poor step's length, and over a good one's.
_SHRINK, _GROW = 0.3, 3.0
# Damping aims at a step this much shorter than the radius, and at least doubles with each try.
_INSIDE, _DAMPING_TRIES = 1.2, 30

# The last step is taken but not evaluated, so this bounds the relative error of the information.
SMALL_STEP = 3e-6
# The gain that may be left: in all, and for each row if the steps stay long because a direction is flat.
_SMALL_GAIN, _NO_GAIN = 1e-6, 1e-19
# A log-likelihood beyond this has no digits left for a gain.
_HUGE_VALUE = 1e100

# Steps are on their way to infinity if their lengths agree within this share, are over this, and gain less than this.
_SAME_LENGTH, _LONG_STEP, _FADING_GAIN = 0.3, 0.02, 0.05
# Such a step is multiplied, within these limits, to land a few steps past where its gain is noise.
_LEAST_MULTIPLIER, _MOST_MULTIPLIER, _STEPS_PAST = 2.0, 40.0, 3.0
# What a multiplied step that failed divides the limit by.
_RETREAT = 4.0


@portable
class Scales(NamedTuple):
    """The scale of one fit's parameters."""

    metric: Values  # (parameters, parameters): step' metric step is the mean square change of the predictors
    pivots: Values  # (parameters,): its pivots, and 0 for a parameter that is held
    weight: Values  # the total weight of the rows


@portable
class NewtonResult(NamedTuple):
    theta: Values  # (parameters,)
    loglik: Values
    information: Values  # (parameters, parameters), as is its inverse
    covariance: Values
    rounding_scale: Values
    finished: Values
    # Every pivot was positive and far above the noise.
    regular: Values
    evaluations: Values
    # It has further to go, as one of a GPU's last few has: they start again together.
    left_behind: Values


@portable
class Tolerance(NamedTuple):
    """The last step is shorter than ``step``, and gains less than ``gain``."""

    step: Values = SMALL_STEP
    gain: Values = _SMALL_GAIN
    # How far the values of an approximate integral may disagree with its derivatives.
    slack: Values = None


@portable
class _Step(NamedTuple):
    direction: Array
    length: Array
    damping: Array  # what it took to fit the radius
    inverse: Array
    regular: Array


@portable
class State(NamedTuple):
    theta: Array
    point: Point
    step: _Step
    multiplier: Array
    largest_multiplier: Array
    trust_radius: Array
    evaluations: Array
    finished: Array


def _rounding_scale(point: Point, scales: Scales) -> Array:
    """The size of the sums whose rounding the gradient carries: the rows, and any huge residuals."""
    scale = jnp.diagonal(scales.metric)
    curvature = jnp.max(jnp.where(scale > 0, jnp.abs(jnp.diagonal(point.information)) / scale, 0.0))
    return scales.weight + _RESIDUAL_SHARE * jnp.sqrt(jnp.abs(point.value)) * jnp.sqrt(curvature)


def _value_noise(point: Point, theta: Array, scales: Scales) -> Array:
    """How far rounding disturbs the value: in its sum, and through the predictors."""
    spread = jnp.sum(jnp.abs(jnp.diagonal(point.information)) * jnp.minimum(theta**2, _SATURATED**2))
    return NOISE * (jnp.abs(point.value) + scales.weight) + _ROUNDING * jnp.sqrt(spread * scales.weight)


def _propose(point: Point, scales: Scales, trust_radius: Array) -> _Step:
    """The Newton step, damped until it fits the radius. A negative pivot is used by its size."""
    free = scales.pivots > 0
    diagonal = jnp.abs(jnp.diagonal(point.information))
    floor = NOISE * (diagonal + _rounding_scale(point, scales) * scales.pivots)
    least = _ROUNDING * diagonal + _LEAST_PIVOT * scales.pivots

    def inverse_pivot(pivots: Array, residuals: Array) -> Array:
        flat = (jnp.abs(pivots) <= floor) & (jnp.abs(residuals) * jnp.sqrt(scales.pivots) <= floor)
        return jnp.where(flat | ~free, 0.0, 1 / jnp.maximum(jnp.abs(pivots), least))

    def attempt(state: tuple[_Step, Array, Array]) -> tuple[_Step, Array, Array]:
        _, damping, tries = state
        direction, inverse, pivots = solve_by_sweeping(
            point.information + damping * scales.metric, point.gradient, inverse_pivot
        )
        length = jnp.sqrt(jnp.abs(quadratic(scales.metric, direction)))
        regular = jnp.all(~free | ((pivots > floor) & (jnp.diagonal(inverse) * floor < _NOISY_VARIANCE)))
        # This would put the step just inside the radius if it were an eigenvector.
        more = jnp.sum(point.gradient * direction) / length * (_INSIDE / trust_radius - 1 / length)
        return _Step(direction, length, damping, inverse, regular), jnp.maximum(damping + more, 2 * damping), tries + 1

    def too_long(state: tuple[_Step, Array, Array]) -> Array:
        step, _, tries = state
        return (step.length > trust_radius) & (tries < _DAMPING_TRIES)

    zero = jnp.zeros(())
    unset = _Step(point.gradient, zero + jnp.inf, zero, point.information, zero > 0)
    return lax.while_loop(too_long, attempt, (unset, zero, zero))[0]


def _gain(point: Point, direction: Array) -> Array:
    """By the quadratic model."""
    return jnp.sum(point.gradient * direction) - 0.5 * quadratic(point.information, direction)


def _after_trial(state: State, trial: Point, scales: Scales, slack: Array | None) -> tuple[Array, Array]:
    """Whether to move to the trial point, and the next radius."""
    first, length = state.evaluations == 0, state.step.length
    expected, gained = _gain(state.point, state.step.direction), trial.value - state.point.value
    if slack is not None:
        # The trapezoid rule on the gradients, which are the surer guide to a small gain.
        by_slopes = state.multiplier * jnp.sum((state.point.gradient + trial.gradient) * state.step.direction) / 2
        gained = jnp.where(jnp.abs(gained - by_slopes) < slack, by_slopes, gained)
    noise = _value_noise(state.point, state.theta, scales)
    finite = jnp.isfinite(trial.value + jnp.sum(trial.gradient) + jnp.sum(trial.information))
    accept = finite & (first | (gained > _ACCEPTED * expected - noise))
    good = gained > _GOOD * expected - noise
    poor = ~accept | (gained < _POOR * expected - noise)
    radius = jnp.where(good, jnp.maximum(state.trust_radius, _GROW * length), state.trust_radius)
    radius = jnp.where(poor, _SHRINK * length, radius)
    # A multiplied step says nothing of the quadratic model.
    return accept, jnp.where(first | (state.multiplier > 1), state.trust_radius, radius)


def _multiplier(state: State, accept: Array, step: _Step, gain: Array, scales: Scales) -> tuple[Array, Array]:
    """The next step's, and its limit. On the way to infinity, steps keep their length and each gains e times less."""
    multiplied, last_length = state.multiplier > 1, state.step.length
    receding = accept & ~multiplied & (step.damping == 0) & (gain > 0) & (gain < _FADING_GAIN)
    receding &= (jnp.abs(step.length - last_length) < _SAME_LENGTH * last_length) & (step.length > _LONG_STEP)
    to_go = jnp.log(gain / (NOISE * scales.weight * jnp.minimum(step.length, 1) ** 2)) + _STEPS_PAST
    largest = jnp.where(multiplied & ~accept, state.multiplier / _RETREAT, state.largest_multiplier)
    # The step also holds the finite coefficients' last corrections, which must not be multiplied past their errors.
    multiplier = jnp.minimum(jnp.minimum(to_go, lax.rsqrt(gain)), largest)
    return jnp.where(receding & (multiplier > _LEAST_MULTIPLIER), multiplier, 1.0), largest


def begin(theta: Values) -> State:
    """The first round evaluates the start, as a step of 0 from nowhere. On the host there is a first axis of fits."""
    xp: Any = namespace(theta)
    zero, zeros, square = xp.zeros(theta.shape[:-1]), xp.zeros_like(theta), xp.zeros((*theta.shape, theta.shape[-1]))
    return State(
        theta=theta,
        point=Point(zero - jnp.inf, zeros, square),
        step=_Step(zeros, zero, zero, square, zero > 0),
        multiplier=zero + 1,
        largest_multiplier=zero + _MOST_MULTIPLIER,
        trust_radius=zero + _FIRST_RADIUS,
        evaluations=xp.zeros(zero.shape, int),
        finished=zero > 0,
    )


def trial_point(state: State) -> Values:
    return state.theta + state.multiplier[..., None] * state.step.direction


def advance(state: State, trial: Point, scales: Scales, tolerance: Tolerance) -> State:
    """One round, given the objective at the trial point."""
    accept, trust_radius = _after_trial(state, trial, scales, tolerance.slack)
    theta, point = jax.tree.map(
        lambda new, old: jnp.where(accept, new, old), (trial_point(state), trial), (state.theta, state.point)
    )
    step = _propose(point, scales, trust_radius)
    gain = _gain(point, step.direction)
    settled = (step.length < tolerance.step) | (gain < _NO_GAIN * scales.weight)
    finished = (step.damping == 0) & settled & (gain < tolerance.gain) & (jnp.abs(point.value) < _HUGE_VALUE)
    multiplier, largest = _multiplier(state, accept, step, gain, scales)
    return State(theta, point, step, multiplier, largest, trust_radius, state.evaluations + 1, finished)


def _unfinished(state: State, limit: Array) -> Array:
    stuck = (state.evaluations > 0) & ~(jnp.isfinite(state.point.value) & (state.trust_radius > _LEAST_RADIUS))
    return ~state.finished & ~stuck & (state.evaluations < limit)


def result_of(end: State, scales: Scales, limit: Array) -> NewtonResult:
    last = jnp.where(end.finished, end.step.direction, 0.0)
    return NewtonResult(
        theta=end.theta + last,
        loglik=end.point.value + _gain(end.point, last),
        information=end.point.information,
        covariance=end.step.inverse,
        rounding_scale=_rounding_scale(end.point, scales),
        finished=end.finished,
        regular=end.step.regular,
        evaluations=end.evaluations,
        left_behind=_unfinished(end, limit),
    )


def maximize(
    evaluate: Objective, theta: Array, scales: Scales, limit: Array, small_step: float = SMALL_STEP
) -> NewtonResult:
    """Maximise from ``theta`` in at most ``limit`` evaluations."""
    end = lax.while_loop(
        lambda state: worth_waiting(_unfinished(state, limit), limit > 0),
        lambda state: advance(state, evaluate(trial_point(state)), scales, Tolerance(small_step)),
        begin(jnp.asarray(theta)),
    )
    return result_of(end, scales, limit)
