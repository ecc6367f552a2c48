"""Simulated Poisson data in sites. Models of an intercept and one covariate share compiled code."""

import numpy as np
import pandas as pd

FORMULA, SD = "y ~ x + (1 | site)", "sd(Intercept | site)"


def sites(seed=0, sizes=(1, 3, 8, 20, 40) * 4, sd=0.6, level=0.5):
    rng = np.random.default_rng(seed)
    site = np.arange(len(sizes)).repeat(sizes)
    x, ward = rng.normal(size=len(site)), rng.integers(4, size=len(site))
    y = rng.poisson(np.exp(level + 0.3 * x + rng.normal(0, sd, len(sizes))[site]))
    return pd.DataFrame({"y": y, "x": x, "site": site, "ward": ward})


def row(fit, term, **options):
    return fit.tidy(**options).set_index("term").loc[term]
