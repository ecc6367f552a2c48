"""The Conway-Maxwell-Poisson distribution by its mean: f is proportional to lambda^y / y!^nu, with E[Y] = mu.

Its variance is about mu / nu. It is Poisson at nu = 1 and geometric at nu = 0. Here it is written as a
Poisson probability to the power nu, times exp(tilt * y), which keeps every term small. The sum over counts
thins out where the terms are smooth, so it has at most a few hundred of them however large the mean.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtr

from ..xla.fusion import together
from ..xla.special import exp, log, log1p, log_ratio, reciprocal, saturate
from .contract import COUNT, At, Family, Guess, Predictor, Sketch, SpecialCase
from .geometric import Geometric
from .order import limited, order_asked
from .poisson import Poisson

NU = Predictor(
    "dispersion",
    term="nu",
    natural=np.exp,
    vanishes_at=-70.0,
    when_vanished="nu is 0: the counts vary at least as much as geometric counts, the most that this family allows. "
    "The results are the geometric model's. Try negbin or pig.",
)
# Terms below exp(-_TAIL) of the largest are left out.
_TAIL = 42.0
_WHOLE, _GROWTH, _NODES = 16, 0.09, 384
_LARGEST_LOG_MEAN = 30.0


def _widening_nodes() -> tuple[np.ndarray, np.ndarray]:
    """0, 1, 2, ... and then ever wider steps, with their weights.

    The spacing changes analytically, so the weighted sum of a smooth function equals its sum over all counts.
    """
    k = np.arange(_NODES)
    z = (k - _WHOLE) / 2
    ramp = 2 * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
    growth = np.expm1(_GROWTH * ramp)
    return k + np.round(growth / _GROWTH - ramp, 15), 1 + ndtr(z) * growth


class _Sum(NamedTuple):
    """The sum over counts at fixed parameters, with counts measured from the one nearest the mean."""

    centre: Array
    log_mean: Array
    tilt: Array
    # The sums of powers: of the count, and of its Poisson log-probability.
    moments: dict[tuple[int, int], Array]
    # Of the sum over 1. Near a mean of 0, it has all the digits.
    excess: Array

    def shape(self, y: Array) -> Array:
        at = {"count": self.log_mean}
        return Poisson().log_prob(y, at) - Poisson().log_prob(self.centre, at)

    def series(self, power: int, tilt: Array, nu: Array, degree: int) -> Array:
        """The change in a moment of the count for small changes in the tilt and in nu, by the exponential series."""
        terms = (
            moment * tilt ** (a - power) * nu**b / (math.factorial(a - power) * math.factorial(b))
            for (a, b), moment in self.moments.items()
            if a >= power and 0 < a - power + b <= degree
        )
        return sum(terms, jnp.zeros(()))

    def mean_and_variance(self) -> tuple[Array, Array]:
        mean = self.moments[1, 0] / self.moments[0, 0]
        return mean, self.moments[2, 0] / self.moments[0, 0] - mean * mean


def _solve(log_mu: Array, nu: Array, degree: int) -> _Sum:
    """Find the tilt that gives the mean, by Newton's method. Nothing here is differentiated."""
    mu = exp(log_mu)
    # Bennett's inequality bounds the tails, and so does the geometric distribution's.
    reach, skew = 2 * _TAIL * mu / nu, _TAIL / (3 * nu)
    low = jnp.floor(mu - jnp.sqrt(reach)) - 2
    high = mu + jnp.minimum(skew + jnp.sqrt(reach + skew * skew), 1.1 * _TAIL * (1 + mu)) + 2
    stride = jnp.maximum(jnp.floor(0.7 * jnp.sqrt(mu / nu)), 1)
    widening = jnp.minimum(high, _WHOLE + log1p(_GROWTH * jnp.maximum(high - _WHOLE, 0)) / _GROWTH)
    nodes = jnp.nan_to_num(jnp.where(low > 0, (high - low) / stride, widening) + 2).clip(0, _NODES)
    zero, (counts, weights) = jnp.zeros_like(mu), map(jnp.asarray, _widening_nodes())
    # Newton's method itself needs the variance.
    powers = {(a, b) for a in range(degree + 1) for b in range(degree + 1 - a)} | {(1, 0), (2, 0)}
    blank = _Sum(jnp.round(mu), jnp.maximum(log_mu, 0), zero, dict.fromkeys(sorted(powers), zero), zero - 1)
    at = {"count": blank.log_mean}
    peak = Poisson().log_prob(blank.centre, at)

    def add(k: Array, state: tuple[_Sum, Array, Array]) -> tuple[_Sum, Array, Array]:
        # The nodes come from the last round, so that XLA cannot fuse the lookup into the long loop.
        found, y, weight = state
        away, shape = y - found.centre, jnp.where(y == found.centre, 0.0, Poisson().log_prob(y, at) - peak)
        term, shape = together((weight * exp(jnp.minimum(found.tilt * away + nu * shape, 500)), shape))
        moments = {(a, b): total + term * away**a * shape**b for (a, b), total in found.moments.items()}
        return found._replace(moments=moments, excess=found.excess + term), *node(k + 1)

    def node(k: Array | int) -> tuple[Array, Array]:
        weight = jnp.where(k < nodes, jnp.where(low > 0, stride, weights.at[k].get(mode="clip")), 0.0)
        return jnp.where(low > 0, low + k * stride, counts.at[k].get(mode="clip")), weight

    def improve(state: tuple[_Sum, Array, Array, Array]) -> tuple[_Sum, Array, Array, Array]:
        last, moved, radius, rounds = state
        start = blank._replace(tilt=last.tilt + moved), *node(0)
        found = lax.fori_loop(0, jnp.ceil(nodes.max()).astype(int), add, start)[0]
        away, variance = found.mean_and_variance()
        mean = away + found.centre
        step = log_ratio(mu / mean, (mu - found.centre - away) / mean) * mean / jnp.maximum(variance, 1e-300)
        # With a large nu the mean rises in stairs, and Newton's method would leap to and fro.
        radius = jnp.where(step * moved < 0, jnp.minimum(radius, jnp.abs(moved)) / 2, 1.2 * radius)
        close = ~(step * step * jnp.maximum(variance, 1) > jnp.where(mu < 1e-3, 1e-26, 1e-14))
        return found, jnp.where(close, 0.0, step.clip(-radius, radius)), radius, rounds + 1

    # Exact at nu = 0 and nu = 1, and nearly so for small and for large means.
    lift = jnp.where(nu < 1, (nu - 1) * log1p(1 / mu), nu * log1p((nu - 1) / (2 * nu * mu)))
    first = jnp.where(mu > 1, lift, log_mu + (nu - 1) / jnp.maximum(nu, 1) * log(1 + mu))
    start = blank._replace(tilt=first), zero, 2 + nu / (1 + mu), jnp.zeros((), int)
    found, moved, *_ = lax.while_loop(lambda s: (s[3] == 0) | ((s[1] != 0).any() & (s[3] < 60)), improve, start)
    return found._replace(tilt=jnp.where(jnp.abs(moved) < 1e-5, found.tilt, jnp.nan))


def _degree() -> int:
    """Of the series. It also takes up what ``_solve`` left of the tilt's error, so even a value needs some terms."""
    return max(order_asked(), 2)


def _nearby(log_mu: Array, nu: Array, highest_moment: int) -> tuple[_Sum, Array, Array]:
    """The sum at these parameters, and changes of the tilt and of nu that are 0 but carry the derivatives."""
    log_mu, nu = limited((jnp.where(log_mu <= _LARGEST_LOG_MEAN, log_mu, jnp.nan), nu), order_asked())
    found = _solve(lax.stop_gradient(log_mu), lax.stop_gradient(nu), _degree() + highest_moment)
    more_nu, more_tilt, target = nu - lax.stop_gradient(nu), jnp.zeros_like(nu), exp(log_mu) - found.centre
    per_variance = reciprocal(found.mean_and_variance()[1])
    # Each round makes one more derivative of the tilt exact.
    for degree in range(1, _degree() + 1):
        total, first = (found.moments[power, 0] + found.series(power, more_tilt, more_nu, degree) for power in (0, 1))
        more_tilt += (target - first * reciprocal(total)) * per_variance
    return found, more_tilt, more_nu


def _nu(at: At) -> Array:
    """Stopped where only the two counts around the mean are left. Beyond that there is only rounding."""
    nu, most = exp(at["dispersion"]), 36 * (2 + exp(saturate(at["count"], 1)))
    return jnp.where(nu < most, nu, most)


@dataclass(frozen=True)
class ComPoisson(Family):
    title = "Conway-Maxwell-Poisson"
    contains = (SpecialCase(Poisson(), on_boundary=False), SpecialCase(Geometric(), on_boundary=True))
    predictors = (COUNT, NU)
    normalised_by_sum = True
    when_stuck = (
        "A handful of events, or counts that are nearly all 0 or 1, can send nu to infinity, where the likelihood "
        "has corners. For a few events use poisson, and for 0s and 1s use binomial."
    )

    def kernel(self, y: Array, at: At) -> Array:
        # The sum does not depend on y, so that a row's counts can share it.
        nu, log_mu = _nu(at), saturate(at["count"], 1, end=_LARGEST_LOG_MEAN)
        found, more_tilt, more_nu = _nearby(saturate(log_mu, -1), nu, 1)
        change = found.series(0, more_tilt, more_nu, _degree())
        log_total = log_ratio(found.moments[0, 0] + change, found.excess + change)
        beyond = jnp.where((y > 0) & (log_mu < at["count"]), jnp.nan, y * (log_mu - saturate(log_mu, -1)))
        return (found.tilt + more_tilt) * (y - found.centre) + nu * found.shape(y) - log_total + beyond

    def moments(self, at: At) -> tuple[Array, Array]:
        found, more_tilt, more_nu = _nearby(saturate(at["count"], -1), _nu(at), 2)
        changes = [found.series(power, more_tilt, more_nu, _degree()) for power in range(3)]
        total, first, second = (found.moments[power, 0] + change for power, change in enumerate(changes))
        return exp(at["count"]), second / total - (first / total) ** 2

    def guess(self, sketch: Sketch) -> Guess:
        return {"dispersion": -jnp.log(jnp.maximum(1 + sketch.factorial_ratio - sketch.mean, 0.3))}
