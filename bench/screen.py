"""Time a screen of 10,000 simulated predictors against the same fits from arrays.

    python bench/screen.py

Exits with 1 if it takes twice as long.
"""

import timeit

import numpy as np
import pandas as pd
from process import report

import jaxcount as jc

FITS, ROWS = 10_000, 1000


def compared(family, gaps):
    rng = np.random.default_rng(0)
    age, snps = rng.normal(size=ROWS), rng.binomial(2, 0.3, (FITS, ROWS)).astype(float)
    snps[rng.random(snps.shape) < gaps] = np.nan
    y = rng.poisson(np.exp(0.5 + 0.3 * age) * rng.gamma(2, 0.5, ROWS))
    data = pd.DataFrame({"y": y, "age": age}).join(pd.DataFrame(snps.T).add_prefix("snp"))
    X, outcomes = np.stack(np.broadcast_arrays(1.0, age, snps), axis=2), np.tile(y, (FITS, 1))
    calls = (
        lambda: jc.fit_many("y ~ age", data, family=family, screen="snp*").tidy(),
        lambda: jc.fit_arrays(outcomes, X, family=family).tidy(),
    )
    screen, arrays = (min(timeit.repeat(call, number=1, repeat=4)) for call in calls)
    text = f"{family}, {gaps:.0%} missing: {screen:.2f} s against {arrays:.2f}, {screen / arrays:.2f} times (2)"
    return text, screen < 2 * arrays


if __name__ == "__main__":
    raise SystemExit(report([compared("negbin", 0), compared("negbin", 0.02), compared("poisson", 0)]))
