"""What Newton's method maximises: a log-likelihood, plus any penalties."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from ..xla.internals import portable
from .layout import Values


@portable
class Point(NamedTuple):
    value: Values
    gradient: Values  # (parameters,)
    information: Values  # minus the Hessian: (parameters, parameters)


Objective = Callable[[Array], Point]


class ProfilePenalty(NamedTuple):
    """Half the square of ``direction @ theta - anchor``, which holds one combination of parameters near a value."""

    direction: Values
    anchor: Values


def penalised(point: Point, theta: Values, penalty: ProfilePenalty) -> Point:
    """On the host there is a first axis of fits."""
    direction, strain = penalty.direction, (penalty.direction * theta).sum(axis=-1) - penalty.anchor
    return Point(
        point.value - strain**2 / 2,
        point.gradient - strain[..., None] * direction,
        point.information + direction[..., None] * direction[..., None, :],
    )
