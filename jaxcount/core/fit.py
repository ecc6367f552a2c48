"""One fit, from its rows to estimates, covariance and status, as a pure function."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..xla.fusion import only_if
from ..xla.internals import portable
from . import newton
from .firth import with_penalty
from .layout import Layout, Values
from .likelihood import log_likelihood
from .objective import ProfilePenalty, penalised
from .screening import Screening, screen
from .setup import Setup, set_up
from .status import FailureReason, FirstStatus

MOST_EVALUATIONS = 300
# Of the penalty on rows beyond a family's bound, per unit of weight. It is 0 inside, so a maximum there is exact.
FIRST_PENALTY_WEIGHT = 10.0


class Request(NamedTuple):
    """What is asked of ``fit_one``. The host's search uses the same compiled program for its further starts."""

    # Work out the setup and screen the result. Otherwise both are zeros, and ``scales`` must be given.
    first: Values
    scales: newton.Scales
    # Start from ``theta``, and not from the setup's start.
    has_start: Values
    theta: Values
    limit: Values
    # A collinear design is not worth solving if the caller will change its coordinates.
    even_if_collinear: Values
    penalty_weight: Values
    profile_penalty: ProfilePenalty


def first_request(xp: Any, size: int, *fits: int) -> Request:
    """The usual one, in the arrays of ``xp``, with a leading axis if a number of ``fits`` is given."""
    yes, zero, vector = xp.ones(fits, bool), xp.zeros(fits), xp.zeros((*fits, size))
    scales = newton.Scales(xp.zeros((*fits, size, size)), vector, zero)
    limit = xp.full(fits, MOST_EVALUATIONS)
    return Request(yes, scales, ~yes, vector, limit, ~yes, zero + FIRST_PENALTY_WEIGHT, ProfilePenalty(vector, zero))


@portable
class OneFit(NamedTuple):
    setup: Setup
    result: newton.NewtonResult
    screening: Screening
    status: Values


def _status(setup: Setup, result: newton.NewtonResult, screening: Screening) -> Array:
    sound = result.finished & result.regular & ~setup.collinear
    sound &= ~(screening.near_bound | screening.needs_multistart | screening.needs_zero_steps)
    status = jnp.where(sound, int(FirstStatus.CONVERGED), int(FirstStatus.NEEDS_SEARCH))
    return jnp.where(setup.failure == FailureReason.NOT, status, int(FirstStatus.DEGENERATE))


def fit_one(
    layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any], small_step: float = newton.SMALL_STEP
) -> OneFit:
    """``data`` has the columns, with rows on the last axis, and ``task`` says which rows are this fit's.

    The task holds "start" by column and "size"; the "request"; a "shift" to take off huge offsets; whether the caller
    "estimates_scale", which takes a row more; and for an ordinal fit its "level_weights" and "too_many_levels".
    """
    request: Request = task["request"]
    setup = only_if(request.first, lambda: set_up(layout, data, task))
    scales = jax.tree.map(lambda new, given: jnp.where(request.first, new, given), setup.scales, request.scales)
    hopeless = (setup.failure != FailureReason.NOT) | (setup.collinear & ~request.even_if_collinear)
    objective = log_likelihood(layout, data, task, request.penalty_weight * scales.weight)
    objective = with_penalty(objective, layout, data, task) if layout.firth else objective
    result = newton.maximize(
        lambda theta: penalised(objective(theta), theta, request.profile_penalty),
        jnp.where(request.has_start, request.theta, setup.start),
        scales,
        jnp.where(hopeless, 0, request.limit),
        small_step,
    )
    screening = only_if(request.first, lambda: screen(layout, data, task, setup, result))
    return OneFit(setup, result, screening, _status(setup, result, screening))
