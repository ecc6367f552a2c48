"""The Poisson inverse Gaussian: variance mu + alpha mu^2, with a longer tail than the negative binomial's.

Its probability is a Poisson's at a mean of mu w, times a Bessel function K of order y - 1/2. For small
counts that is a short recurrence. For the others it is Debye's expansion, good to 1e-11, in which w is the
likeliest value of the inverse Gaussian. So there is no sum over counts, and nothing large cancels.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Polynomial

from ..xla.special import exp, inverse_root, log, log1p, log_excess, polynomial, reciprocal
from .contract import COUNT, At, Family, Guess, Sketch, SpecialCase
from .negbin import ALPHA, NegBin
from .poisson import Poisson, saturated

_LARGE = 16


def _debye_polynomials(count: int) -> list[list[float]]:
    """Each u_k(p) / p^k from k = 1, in powers of p^2."""
    u, square, found = Polynomial([1]), Polynomial([0, 0, 1]), []
    for k in range(1, count + 1):
        u = square * (1 - square) * u.deriv() / 2 + ((1 - 5 * square) * u).integ() / 8
        found.append(u.coef[k::2].tolist())
    return found


_DEBYE = _debye_polynomials(8)


def _bessel_polynomial(y: Array, t: Array) -> Array:
    """K of order y - 1/2 over K of order 1/2, at 1 / t."""
    before = now = found = jnp.ones_like(t)
    for count in range(2, _LARGE):
        before, now = now, before + (2 * count - 3) * t * now
        found = jnp.where(y == count, now, found)
    return found


@dataclass(frozen=True)
class PoissonInverseGaussian(Family):
    title = "Poisson inverse Gaussian"
    contains = (SpecialCase(Poisson(), on_boundary=True),)
    predictors = (COUNT, ALPHA)

    def kernel(self, y: Array, at: At) -> Array:
        mu, alpha, large = exp(at["count"]), exp(at["dispersion"]), y >= _LARGE
        spread = 2 * alpha * mu
        shrink = inverse_root(1 + spread)
        # At order 0, w is the shrinkage itself, which is what small counts need.
        t, order = alpha * shrink, jnp.where(large, y - 0.5, 0.0)
        q = order * t
        cosine = inverse_root(1 + q * q)
        r = (1 + q * q) * cosine
        w = (q + r) * shrink
        per_w = reciprocal(w)
        gap = 2 * (order - mu) * reciprocal(1 + spread + per_w)
        poisson = Poisson().kernel(
            y, {**at, "count": at["count"] + jnp.where(w < 0.5, log(w), log_excess(w, alpha * gap))}
        )
        series = [polynomial((q * cosine) ** 2, coefficients) for coefficients in _DEBYE]
        debye = 1 - t * cosine * polynomial(-t * cosine, series)
        bessel = log(jnp.where(large, debye, _bessel_polynomial(y, t))) - 0.5 * log1p(q * (q + r))
        return poisson - 0.5 * alpha * gap * gap * per_w + bessel

    def count_term(self, y: Array, at: At) -> Array:
        return saturated(y)

    def moments(self, at: At) -> tuple[Array, Array]:
        return NegBin().moments(at)

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        return rng.poisson(np.exp(at["count"]) * rng.wald(1, np.exp(-at["dispersion"]), len(at["count"])))

    def guess(self, sketch: Sketch) -> Guess:
        return NegBin().guess(sketch)
