"""The normal distribution with an identity link: least squares, for comparison with count models."""

from dataclasses import dataclass

import numpy as np
from jax import Array

from .contract import COUNT, At, Family, Guess, Predictor, Sketch
from .special import HALF_LOG_2PI, exp


@dataclass(frozen=True)
class Normal(Family):
    predictors = (COUNT, Predictor("scale", term="sigma", natural=np.exp, nuisance=True))
    link = "identity"

    def kernel(self, y: Array, at: At) -> Array:
        return -0.5 * ((y - at["count"]) * exp(-at["scale"])) ** 2 - at["scale"] - HALF_LOG_2PI

    def moments(self, at: At) -> tuple[Array, Array]:
        return at["count"], exp(2 * at["scale"])

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        return rng.normal(at["count"], np.exp(at["scale"]))

    def guess(self, sketch: Sketch) -> Guess:
        return {"scale": np.log(sketch.residual_sd)}
