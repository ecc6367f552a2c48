"""Newton's method on an objective that the host works out between the steps."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ..core import newton, stepwise
from ..core.fit import Request
from ..core.newton import NewtonResult, Tolerance
from ..core.objective import Point
from ..runtime.chunk import Chunk
from ..runtime.records import put, take

# The runs in one call of a step.
_SLOTS = 128


def maximize(
    chunk: Chunk,
    fits: np.ndarray,
    request: Request,
    evaluate: Callable[[np.ndarray, np.ndarray], Point],
    tolerance: Tolerance,
    first_radius: float,
    worthwhile: Callable[[np.ndarray, np.ndarray], Any] = lambda runs, theta: True,
) -> NewtonResult:
    """Both functions take some of the runs and their coefficients. ``chunk`` adds the terms that hold no mean."""
    zeros = np.zeros(len(fits))
    given = {"scales": request.scales, "penalty_weight": request.penalty_weight, "limit": request.limit}
    given["tolerance"] = Tolerance(*(zeros + own for own in tolerance))
    # Each field of ``begin`` needs memory of its own.
    state = jax.tree.map(np.copy, newton.begin(request.theta)._replace(trust_radius=zeros + first_radius))
    going, result = np.arange(len(fits)), None
    while len(going):
        own = take(state, going)
        task = {"state": own, "integral": evaluate(going, newton.trial_point(own))}
        own, found = chunk.run(
            stepwise.step, chunk.layout, fits[going], task | take(given, going), slots=_SLOTS, padded=False
        )
        put(state, going, own)
        put(result := found if result is None else result, going, found)
        going = going[found.left_behind & worthwhile(going, found.theta)]
    assert result is not None
    return result
