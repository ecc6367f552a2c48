"""Simulated data. By default: four count coefficients, two zero ones, and a new design for every fit."""

import numpy as np
import pandas as pd

FAMILIES = ["poisson", "negbin", "genpoisson", "zip", "zinb", "hurdle_negbin", "ordinal"]
TWO_PART = ("zip", "zinb", "hurdle_negbin")
ORDINAL = ("ordinal", "continuation_ratio", "zi_ordinal")
TRIALS = 13


def simulate(family, fits, rows, columns=4, mean=2.2, factor=False, unequal=False, truth=None, seed=1):
    """``truth`` is the family to draw from, if not the one to fit. A short fit is padded with NaN in y."""
    rng, truth = np.random.default_rng(seed), truth or family
    X = np.ones((fits, rows, columns))
    if factor:
        X[..., 1:] = rng.integers(columns, size=(fits, rows, 1)) == np.arange(1, columns)
    else:
        X[..., 1:], X[..., -1] = rng.normal(size=(fits, rows, columns - 1)), rng.integers(2, size=(fits, rows))
    slopes = np.resize([0.3, -0.2, 0.25], columns - 1) * (1 if factor else min(1, (3 / (columns - 1)) ** 0.5))
    Z, eta = X[..., :2].copy(), np.log(mean) + X[..., 1:] @ slopes
    if truth in ORDINAL:
        y = np.digitize(rng.logistic(eta), [-0.5, 0.4, 1.3, 2.4])
    elif truth.endswith("binomial"):
        y = rng.binomial(TRIALS, 1 / (1 + np.exp(rng.normal(1.5 - eta, 0.6 * (truth != "binomial")))))
    elif truth.endswith("mixture"):
        spread = 1 if truth.startswith("poisson") else rng.gamma(8, 1 / 8, eta.shape)
        y = rng.poisson(np.exp(eta + 2 * (rng.random(eta.shape) < 0.3)) * spread)
    else:
        y = rng.poisson(
            np.exp(eta) * (1 if truth in ("poisson", "zip", "compoisson") else rng.gamma(2, 0.5, eta.shape))
        )
    if truth.startswith(("zi", "hurdle")):
        y = np.where(rng.logistic(size=y.shape) < Z @ [-0.7, 0.5], 0, y)
    if unequal:
        y = np.where(np.arange(rows) < np.geomspace(20, rows, fits)[rng.permutation(fits), None], y, np.nan)
    data = {"y": y, "X": X[..., 1:].copy() if family in ORDINAL else X}
    return data | ({"Z": Z} if family.startswith(("zi", "hurdle")) else {})


def as_table(data, text=False, shuffle=False):
    """The same fits as sites of one table, and its formula. With ``text`` the last covariate is a text factor."""
    X, present = data["X"], ~np.isnan(data["y"])
    columns = {f"x{j}": X[..., j][present] for j in range(X.shape[2]) if (X[0, :, j] != 1).any()}
    if text:
        last = list(columns)[-1]
        columns[last] = pd.array(["female", "male"], dtype="str").take(columns[last].astype(int))
    formula = f"y ~ {' + '.join(columns)}" + f" | {next(iter(columns))}" * ("Z" in data)
    table = pd.DataFrame({"y": data["y"][present].astype(int), "site": np.nonzero(present)[0], **columns})
    return formula, table.sample(frac=1, random_state=1, ignore_index=True) if shuffle else table
