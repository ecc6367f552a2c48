"""One step of Newton's method on a likelihood whose random or absorbed effects the host takes out between steps."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from . import newton
from .layout import Layout
from .likelihood import log_likelihood


def step(
    layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]
) -> tuple[newton.State, newton.NewtonResult]:
    """``layout`` and ``data`` are those without the random effects, and give the terms that no effect moves."""
    state, scales, trial = task["state"], task["scales"], task["integral"]
    if not layout.ordinal:
        theta = newton.trial_point(state)
        rest = log_likelihood(layout, data, task, task["penalty_weight"] * scales.weight, kernel=False)
        # The random effects' coefficients come last.
        padding = (0, len(theta) - layout.size)
        trial = jax.tree.map(
            lambda own, more: own + (jnp.pad(more, padding) if more.ndim else more), trial, rest(theta[: layout.size])
        )
    state = newton.advance(state, trial, scales, task["tolerance"])
    return state, newton.result_of(state, scales, task["limit"])
