"""Simulated data. By default: four count coefficients, two zero ones, and a new design for every fit."""

import numpy as np
import pandas as pd

FAMILIES = ["poisson", "negbin", "genpoisson", "zip", "zinb", "hurdle_negbin", "ordinal"]
TWO_PART = ("zip", "zinb", "hurdle_negbin")
ORDINAL = ("ordinal", "continuation_ratio", "zi_ordinal")
SHORT_NAMES = {"zi_poisson": "zip", "zi_negbin": "zinb"}
TRIALS = 13


def wrapped(bases, wrappers=("", "zi_", "hurdle_", "truncated_")):
    return [SHORT_NAMES.get(wrapper + base, wrapper + base) for base in bases for wrapper in wrappers]


def parts(family):
    """Its wrapper, if any, and its base."""
    full = {short: name for name, short in SHORT_NAMES.items()}.get(family, family)
    return full.rpartition("_")[::2] if full.startswith(("zi_", "hurdle_", "truncated_")) else ("", full)


def lindley(y, count, xp):
    """The manual's example of a user's own family, in NumPy or JAX."""
    mu = xp.exp(count)
    theta = 4 / (mu - 1 + xp.sqrt((mu - 1) ** 2 + 8 * mu))
    return 2 * xp.log(theta) + xp.log(y + theta + 2) - (y + 3) * xp.log1p(theta)


def _draw(rng, base, eta):
    if base in ORDINAL:
        return np.digitize(rng.logistic(eta), [-0.5, 0.4, 1.3, 2.4])
    if base.endswith("binomial"):
        return rng.binomial(TRIALS, 1 / (1 + np.exp(rng.normal(1.5 - eta, 0.6 * (base != "binomial")))))
    if base.endswith("mixture"):
        spread = 1 if base.startswith("poisson") else rng.gamma(8, 1 / 8, eta.shape)
        return rng.poisson(np.exp(eta + 2 * (rng.random(eta.shape) < 0.3)) * spread)
    size = {"poisson": 0, "compoisson": 0, "geometric": 1}.get(base, 2)
    return rng.poisson(np.exp(eta) * (rng.gamma(size, 1 / size, eta.shape) if size else 1))


def simulate(family, fits, rows, columns=4, z_width=2, mean=2.2, factor=False, unequal=False, truth=None, seed=1):
    """``truth`` is the family to draw from, if not the one to fit. A short fit is padded with NaN in y."""
    rng, truth = np.random.default_rng(seed), truth or family
    X = np.ones((fits, rows, columns))
    if factor:
        X[..., 1:] = rng.integers(columns, size=(fits, rows, 1)) == np.arange(1, columns)
    else:
        X[..., 1:], X[..., -1] = rng.normal(size=(fits, rows, columns - 1)), rng.integers(2, size=(fits, rows))
    slopes = np.resize([0.3, -0.2, 0.25], columns - 1) * (1 if factor else min(1, (3 / (columns - 1)) ** 0.5))
    Z, eta = X[..., :z_width].copy(), np.log(mean) + X[..., 1:] @ slopes
    wrapper, base = parts(truth)
    y = _draw(rng, base, eta)
    while wrapper == "truncated" and (zeros := y == 0).any():
        y[zeros] = _draw(rng, base, eta[zeros])
    if wrapper in ("zi", "hurdle"):
        y = np.where(rng.logistic(size=y.shape) < Z[..., :2] @ [-0.7, 0.5], 0, y)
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
