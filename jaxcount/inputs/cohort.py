"""A simulated cohort for trying the package."""

import numpy as np
import pandas as pd

from ..errors import MAX_ROWS, checked_seed, whole_number

_TYPES = (
    *(6, 11, 16, 18, 26, 31, 33, 35, 39, 40, 42, 44, 45, 51, 52, 53, 54, 56, 58),
    *(59, 61, 62, 64, 66, 67, 68, 69, 70, 71, 72, 73, 81, 82, 83, 84, 89, 90),
)


def hpv_cohort(men: int = 814, *, seed: int = 1) -> pd.DataFrame:
    """Simulated counts of new infections with 37 HPV types ("hpv6", ...) in men from three countries.

    The covariates are country, age, partners and circumcised, and the exposure is months. The types'
    mean counts run from 0.005 to 0.15, in no relation to their real prevalence. They share a gamma
    frailty, so each is negative binomial with alpha = 0.79. Circumcision's true rate ratio is 0.82.
    """
    men, rng = whole_number(men, "men", 1, MAX_ROWS), np.random.default_rng(checked_seed(seed))
    country = np.arange(men) % 3
    age = np.round(np.minimum(70, 18 + rng.gamma(2, 7, men))).astype(int)
    partners = rng.negative_binomial(1.5, 0.5, men)
    circumcised = rng.binomial(1, 0.4, men)
    months = np.where(rng.random(men) < 0.5, 48, 6 * rng.integers(1, 8, men))
    risk = months * np.exp(np.array([0.1, -0.1, 0])[country] - 0.008 * (age - 32) + 0.04 * partners - 0.2 * circumcised)
    risk *= rng.gamma(1 / 0.79, 0.79, men) / risk.mean()
    means = rng.permutation(np.geomspace(0.005, 0.15, len(_TYPES)))
    counts = {f"hpv{kind}": rng.poisson(mean * risk) for kind, mean in zip(_TYPES, means, strict=True)}
    covariates = {"age": age, "partners": partners, "circumcised": circumcised, "months": months}
    return pd.DataFrame({"country": np.array(["Brazil", "Mexico", "USA"])[country], **covariates, **counts})
