"""The benchmark's data: four count coefficients, two zero coefficients, and a new design for every fit."""

import numpy as np

FAMILIES = ["poisson", "negbin", "genpoisson", "zip", "zinb", "hurdle_negbin", "ordinal"]
TWO_PART = ("zip", "zinb", "hurdle_negbin")


def simulate(family, fits, rows, seed=1):
    rng = np.random.default_rng(seed)
    X = np.ones((fits, rows, 4))
    X[..., 1:3], X[..., 3] = rng.normal(size=(fits, rows, 2)), rng.integers(2, size=(fits, rows))
    Z = X[..., :2].copy()
    eta = X @ [0.8, 0.3, -0.2, 0.25]
    if family == "ordinal":
        return {"y": np.digitize(rng.logistic(eta), [-0.5, 0.4, 1.3, 2.4]), "X": X[..., 1:].copy()}
    mu = np.exp(eta)
    y = rng.poisson(mu if family in ("poisson", "zip") else mu * rng.gamma(2, 0.5, mu.shape))
    if family not in TWO_PART:
        return {"y": y, "X": X}
    return {"y": np.where(rng.logistic(size=y.shape) < Z @ [-0.7, 0.5], 0, y), "X": X, "Z": Z}
