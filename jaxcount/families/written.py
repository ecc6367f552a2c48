"""A family from a plain function for its log-probability, and the checks that anyone's own family must pass."""

import inspect
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..errors import InputError, unknown
from ..xla.settings import own_settings
from ..xla.special import saturate
from . import rowwise
from .contract import COUNT, At, Family, Guess, Predictor, Sketch

_CHECKED_COUNTS, _CHECKED_TRIALS = 8192, 9
# Beyond this, rounding in a textbook formula, such as a difference of gammaln, can pass for a far higher likelihood.
_REACH = 15.0


@dataclass(frozen=True)
class Written(Family):
    function: Callable[..., Array] = field(compare=False)
    predictors: tuple[Predictor, ...]
    row_data: tuple[str, ...]
    # A copy that was sent to a worker is still the same family, and so compiles only once there.
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        object.__setattr__(self, "link", "logit" if self.row_data else "log")
        object.__setattr__(self, "uncharted", len(self.predictors) > 1)

    def kernel(self, y: Array, at: At) -> Array:
        arguments = {name: at[name] for name in ("count", *self.row_data)}
        for p in self.predictors[1:]:
            reach = -0.97 * (p.vanishes_at or 0)
            arguments[p.name] = saturate(saturate(at[p.name], 1, end=reach), -1, end=reach)
        value = self.function(y, **arguments)
        return jnp.where(y > at["trials"], -jnp.inf, value) if self.row_data else value


def from_function(function: Callable[..., Array], described: Sequence[Predictor]) -> Written:
    names = list(inspect.signature(function).parameters)[1:]
    if "count" not in names or {"zero", "threshold", "lower", "upper", "y", "weights", "offset", "cluster"} & {*names}:
        raise InputError(
            f"A family is a function of (y, count, ...), not of (y, {', '.join(names)}). Call the others dispersion, "
            "trials or a new name such as shape. A zero part comes from the wrappers, such as zi_<name>."
        )
    if odd := [predictor.name for predictor in described if predictor.name not in names]:
        raise unknown("predictor", odd[0], names)
    given = {predictor.name: predictor for predictor in described}
    others = [given.get(name, Predictor(name)) for name in names if name not in ("count", "trials")]
    told = "{} is at its lower limit, and the results are those of the limiting model."
    others = [
        replace(
            p,
            vanishes_at=p.vanishes_at or -_REACH,
            when_vanished=p.when_vanished or told.format(p.term if p.natural else p.name),
        )
        for p in others
    ]
    return Written(function, (COUNT, *others), ("trials",) if "trials" in names else ())


def _value_and_slope(family: Family, y: Array, at: At) -> Any:
    moving = {predictor.name: at[predictor.name] for predictor in family.predictors}
    return jax.jvp(lambda own: family.log_prob(y, {**at, **own}), (moving,), (jax.tree.map(jnp.ones_like, moving),))


def _traceable(guess: Callable[[Sketch], Guess]) -> bool:
    try:
        with own_settings():
            jax.eval_shape(guess, Sketch(*np.ones(len(Sketch._fields))))
    except TypeError:
        return False
    return True


def _no_guess(sketch: Sketch) -> Guess:
    return {}


def check(family: Family, name: str) -> dict[str, Any]:
    """Refuse what is no distribution, since its AIC would be wrong. Return the attributes that it shows."""
    y, on_scale, mark = np.arange(float(_CHECKED_COUNTS)), True, 0.0
    for count, other in ((0.2, -0.4), (1.1, -1.0)):
        values = {p.name: other for p in family.predictors} | dict.fromkeys(family.row_data, _CHECKED_TRIALS)
        values["count"] = count
        at = {key: np.full(len(y), value) for key, value in values.items()}
        try:
            log_prob, slope = rowwise.on_rows(_value_and_slope, family, y, at)
        except (TypeError, ValueError, NameError, KeyError) as error:
            raise InputError(
                f"The family {name!r} cannot be run on arrays of rows. Write it with jax.numpy, and with jnp.where in "
                f"place of if. {type(error).__name__}: {str(error).splitlines()[0]}"
            ) from error
        p = np.exp(np.minimum(log_prob, 50))
        if not abs(p.sum() - 1) < 1e-3:
            raise InputError(
                f"The probabilities of {name!r} add up to {p.sum():.4g} over the counts from 0, at {values}. Return "
                "the whole log-probability, with its constants, valid for every real value of each predictor."
            )
        if not np.isfinite(slope[p > 1e-12]).all():
            raise InputError(f"The family {name!r} has no finite derivative at {values}. Look for log(0) or sqrt(0).")
        mean = np.exp(count) if family.link == "log" else _CHECKED_TRIALS / (1 + np.exp(-count))
        on_scale, mark = on_scale and bool(abs(p @ y / mean - 1) < 1e-4), mark + p @ np.cos(y)
    shown = {"on_scale": on_scale, "marginal": on_scale and family.link == "log", "fingerprint": f"{mark:.7f}"}
    # Starts only save steps, so a guess that JAX cannot trace gives way to those that a plain function gets.
    return shown if _traceable(family.guess) else shown | {"guess": _no_guess, "uncharted": len(family.predictors) > 1}
