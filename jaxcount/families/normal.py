"""The normal distribution with an identity link: least squares, for comparison with count models."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr

from ..xla.special import HALF_LOG_2PI, exp
from .contract import COUNT, At, Family, Guess, Predictor, Sketch


@dataclass(frozen=True)
class Normal(Family):
    title = "least-squares"
    predictors = (COUNT, Predictor("scale", term="sigma", natural=np.exp, nuisance=True))
    link, marginal = "identity", False

    def kernel(self, y: Array, at: At) -> Array:
        return -0.5 * ((y - at["count"]) * exp(-at["scale"])) ** 2 - at["scale"] - HALF_LOG_2PI

    def moments(self, at: At) -> tuple[Array, Array]:
        return at["count"], exp(2 * at["scale"])

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        """Of the outcome rounded to a count, with everything below one half at 0."""
        return np.where(y < 0, 0, ndtr((y + 0.5 - at["count"][:, None]) * np.exp(-at["scale"])[:, None]))

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        return rng.normal(at["count"], np.exp(at["scale"]), len(at["count"]))

    def guess(self, sketch: Sketch) -> Guess:
        return {"scale": jnp.log(sketch.residual_sd)}
