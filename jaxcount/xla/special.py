"""Elementary functions in plain arithmetic, accurate to a few units in the last place.

XLA's float64 ``log`` and ``exp`` are slow on CPU. Each of these is one short vectorised loop, of which a core can
overlap several rounds. Each has its textbook derivative rule, so autodiff never walks through a polynomial.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import betainc, betaincc, erfcx, expit

from .fusion import together

# log 2 in two parts, the first short enough for its multiples to be exact.
_LOG2_HIGH, _LOG2_LOW = 0.693145751953125, 1.42860682030941723212e-6
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_STIRLING_SERIES = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400]
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def _economised(series: list[float], terms: int, low: float, high: float) -> list[float]:
    """A power series cut short, with what was cut off folded into the rest as well as it can be on an interval."""
    tail = Polynomial([0] * terms + series[terms:]).convert([low, high], Chebyshev)
    return np.add(series[:terms], tail.truncate(terms).convert(kind=Polynomial).coef).tolist()


_EXPM1_SERIES = _economised([1 / math.factorial(k) for k in range(1, 20)], 11, -0.347, 0.347)
# Of 2 atanh(s) / s in powers of s^2, for the logs of ratios within a factor of sqrt(2) of 1, and of 2.
_ATANH_SERIES, _WIDER_ATANH_SERIES = (
    _economised([2 / k for k in range(1, 50, 2)], terms, 0, most) for terms, most in ((8, 0.0295), (10, 1 / 9))
)


def polynomial(x: Array, coefficients: Sequence[Any]) -> Array:
    """Lowest power first. Estrin's scheme, whose short dependency chains suit a pipelined core."""
    terms: list = list(coefficients)
    while True:
        terms = [terms[i] + terms[i + 1] * x if i + 1 < len(terms) else terms[i] for i in range(0, len(terms), 2)]
        if len(terms) == 1:
            return terms[0]
        x = x * x


def of_one(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Differentiate a long function by its own argument, once, and not by each predictor that reaches it."""
    slope = cache(lambda: of_one(lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]))
    wrapped = jax.custom_jvp(jax.jit(lambda x: together(function(x))))
    wrapped.defjvp(lambda primals, tangents: (wrapped(*primals), slope()(*primals) * tangents[0]))
    return wrapped


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1 / x, with derivatives that need no further division and do not overflow."""
    return 1 / x


@reciprocal.defjvp
def _reciprocal_rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = reciprocal(primals[0])
    return inverse, -inverse * (inverse * tangents[0])


@jax.custom_jvp
def inverse_root(x: Array) -> Array:
    return 1 / jnp.sqrt(x)


@inverse_root.defjvp
def _root_rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = inverse_root(primals[0])
    return root, -0.5 * root * (root * (root * tangents[0]))


def _refuse_narrow(x: Array) -> None:
    if x.dtype != jnp.float64:
        raise TypeError(f"jaxcount's exp and log work on the bits of 64-bit floats, and were given {x.dtype}.")


@jax.custom_jvp
@jax.jit
def exp_and_expm1(x: Array) -> tuple[Array, Array]:
    _refuse_narrow(x)
    # At these ends the power of two below is exactly 0 or infinity.
    x = lax.clamp(-709.0, x, 710.0)
    power = jnp.floor(x * (1 / math.log(2)) + 0.5)
    rest = x - power * _LOG2_HIGH - power * _LOG2_LOW
    excess = rest * polynomial(rest, _EXPM1_SERIES)
    # Adding 2**52 leaves an integer in the low bits, which is quicker than a conversion.
    bits = lax.bitcast_convert_type(power + (2.0**52 + 1023), jnp.int64) << 52
    scale = lax.bitcast_convert_type(bits, jnp.float64)
    return together((scale * (1 + excess), scale * excess + (scale - 1)))


@exp_and_expm1.defjvp
def _exp_rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values = exp_and_expm1(primals[0])
    change = values[0] * tangents[0]
    return values, (change, change)


def exp(x: Array) -> Array:
    return exp_and_expm1(x)[0]


def expm1(x: Array) -> Array:
    return exp_and_expm1(x)[1]


@jax.custom_jvp
@jax.jit
def log_ratio(ratio: Array, excess: Array) -> Array:
    """log(ratio), given also ``excess = ratio - 1`` computed without cancellation. Only the ratio is differentiated."""
    _refuse_narrow(ratio)
    bits = lax.bitcast_convert_type(ratio, jnp.int64)
    # AVX2 can neither shift a signed integer right nor convert it, so the exponent keeps its bias.
    biased = lax.shift_right_logical(bits + ((1023 << 52) - _SQRT_HALF_BITS), jnp.int64(52))
    power = lax.bitcast_convert_type(biased | (1075 << 52), jnp.float64) - (2.0**52 + 1023)
    mantissa = lax.bitcast_convert_type(bits - (biased << 52) + (1023 << 52), jnp.float64)
    small = jnp.where(power == 0, excess, mantissa - 1)
    s = small * reciprocal(2 + small)
    value = power * math.log(2) + s * polynomial(s * s, _ATANH_SERIES)
    ends = jnp.where(ratio == 0, -jnp.inf, jnp.nan)
    return together(jnp.where(ratio > 0, jnp.where(ratio < jnp.inf, value, jnp.inf), ends))


log_ratio.defjvp(lambda primals, tangents: (log_ratio(*primals), tangents[0] * reciprocal(primals[0])))


def log_excess(ratio: Array, excess: Array) -> Array:
    """``log_ratio`` where the excess has the more accurate derivative."""
    still = lax.stop_gradient
    return log_ratio(still(ratio) + (excess - still(excess)), excess)


def log(x: Array) -> Array:
    return log_ratio(x, x - 1)


def log1p(x: Array) -> Array:
    return log_ratio(1 + x, x)


@jax.custom_jvp
@jax.jit
def log1p_of_share(x: Array) -> Array:
    """``log1p`` for x from 0 to 1, where there is no exponent to take out."""
    s = x * reciprocal(2 + x)
    return together(s * polynomial(s * s, _WIDER_ATANH_SERIES))


log1p_of_share.defjvp(lambda x, change: (log1p_of_share(x[0]), change[0] * reciprocal(1 + x[0])))


def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)) for x < 0."""
    value, excess = exp_and_expm1(x)
    return log_ratio(-excess, -value)


def _lesser_odds(x: Array) -> Array:
    return exp(-jnp.abs(x))


@jax.custom_jvp
def _sigmoids(x: Array) -> tuple[Array, Array]:
    larger = 1 / (1 + (odds := _lesser_odds(x)))
    return jnp.where(x > 0, larger, odds * larger), jnp.where(x > 0, odds * larger, larger)


@_sigmoids.defjvp
def _sigmoids_rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    p, q = _sigmoids(primals[0])
    change = p * q * tangents[0]
    return (p, q), (change, -change)


@jax.custom_jvp
def _log_sigmoids(x: Array) -> tuple[Array, Array]:
    shared = log1p_of_share(_lesser_odds(x))
    return jnp.where(x > 0, 0.0, x) - shared, jnp.where(x > 0, -x, 0.0) - shared


@_log_sigmoids.defjvp
def _log_sigmoids_rule(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    p, q = _sigmoids(primals[0])
    return _log_sigmoids(primals[0]), (q * tangents[0], -p * tangents[0])


def log_sigmoids(x: Array) -> tuple[Array, Array]:
    """log p and log(1 - p) for p = 1 / (1 + exp(-x)). A plain function, so that a link can be pickled."""
    return _log_sigmoids(x)


def _mills_series() -> list[float]:
    """Of (z + 5) times Mills's ratio, in (z - 5) / (z + 5)."""

    def scaled(t: Any) -> Any:
        z = 5 * (1 + t) / (1 - t)
        return (z + 5) * math.sqrt(math.pi / 2) * erfcx(z / math.sqrt(2))

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(scaled, 21)).tolist()


@jax.custom_jvp
@jax.jit
def _mills_ratio(z: Array) -> Array:
    """The normal tail beyond z >= 0, over the density there."""
    shrink = reciprocal(z + 5)
    return together(shrink * polynomial((z - 5) * shrink, _mills_series()))


_mills_ratio.defjvp(lambda z, change: (ratio := _mills_ratio(z[0]), (z[0] * ratio - 1) * change[0]))


def log_normal_tails(x: Array) -> tuple[Array, Array]:
    """log p and log(1 - p) for the standard normal distribution function."""
    high = x > 0
    z = jnp.where(high, x, -x)
    small = log(_mills_ratio(z)) - 0.5 * z * z - HALF_LOG_2PI
    large = log1p(-exp(small))
    return jnp.where(high, large, small), jnp.where(high, small, large)


def logaddexp(a: Array, b: Array) -> Array:
    high = a > b
    return jnp.where(high, a, b) + log1p_of_share(exp(jnp.where(high, b - a, a - b)))


@of_one
def stirling_error(x: Array) -> Array:
    """log Gamma(x) less Stirling's formula. Differences of it stay accurate where those of lgamma cancel."""
    low = x < 8
    inverse = reciprocal(jnp.where(low, x + 8, x))
    series = inverse * polynomial(inverse * inverse, _STIRLING_SERIES)
    # Below 8, step up by the recurrence: (x + 1) ... (x + 7), multiplied in pairs.
    x = jnp.where(low, x, 1.0)
    pair = x * (x + 8)
    product = (pair + 7) * (pair + 12) * (pair + 15) * (x + 4) * jnp.where(low, inverse, 1.0) ** 7
    return series + jnp.where(low, (x + 0.5) * log1p(8 * reciprocal(x)) - 8 - log(product), 0.0)


# Where to saturate a log mean that is divided by, or whose ratio to a dispersion is.
NEARER_END = 110.0


def saturate(log_mean: Array, side: int, rows: Any = True, end: float = 250.0) -> Array:
    """Stop a log mean short of overflow on one side, on rows whose probability has long since settled there.

    Separated fits go that far: their nearest row may need -30 and their farthest -30,000.
    """
    return jnp.where(rows & (side * log_mean > end), side * end, log_mean)


def beta_tail(a: np.ndarray, b: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """The chance that a beta variable is above a share with these log odds, on the host."""
    a, b, log_odds = np.broadcast_arrays(a, b, log_odds)
    found = betainc(b, a, expit(-log_odds))
    # SciPy's complement takes ten times as long, so it is kept for where one less the share has lost its digits.
    tiny = log_odds < -7
    found[tiny] = betaincc(a[tiny], b[tiny], expit(log_odds[tiny]))
    return found


def at_least_one(y: ArrayLike) -> Array:
    """A count made safe for logs and division."""
    return jnp.maximum(y, 1.0)
