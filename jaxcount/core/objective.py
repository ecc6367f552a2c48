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


def penalised(objective: Objective, penalty: ProfilePenalty) -> Objective:
    def evaluate(theta: Array) -> Point:
        (value, gradient, information), direction = objective(theta), penalty.direction
        strain = (direction * theta).sum() - penalty.anchor
        return Point(value - strain**2 / 2, gradient - strain * direction, information + direction * direction[:, None])

    return evaluate
