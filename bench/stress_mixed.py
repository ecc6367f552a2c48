"""Fit random hard grouped data with random effects, and count what goes wrong.

    python bench/stress_mixed.py [--datasets 4500] [--seed 1] [--families poisson,negbin] [--only 0 1]

Exits with 1 if a target is missed.
"""

import argparse
import time
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from process import report
from stress import NESTED, models

import jaxcount as jc

FAMILIES = ["poisson", "negbin", "zip", "binomial", "zinb", "ordinal"]
# These search for long, so they get the first quarter of the data sets.
COSTLY = ["zinb", "ordinal"]
# Each with its share of the data sets, and the random part that is nested in it.
STRUCTURES = {
    "(1 | site)": (0.75, ""),
    "(1 + x | site)": (0.05, "(1 | site)"),
    "(1 | site/ward)": (0.1, ""),
    "(1 | site) + (1 | year)": (0.1, ""),
}
# In log-likelihood, as each integral is.
ACCURACY = 1e-3


def dataset(rng):
    """2 to 150 groups of 1 to 200 rows, equal or not, with SDs from 0 to 3 and means from 0.02 to 100,000."""
    count, usual = int(np.exp(rng.uniform(np.log(2), np.log(151)))), np.exp(rng.uniform(np.log(1.5), np.log(40)))
    usual = min(max(usual, 20 / count), 600 / count)
    site = np.arange(count).repeat(
        np.ceil(usual * rng.lognormal(0, rng.choice([0, 0.5, 1.2]), count)).clip(1, 200).astype(int)
    )
    n, sd = len(site), rng.choice([0, 0.1, 0.3, 0.6, 1, 2, 3], p=[0.15, 0.1, 0.2, 0.25, 0.2, 0.07, 0.03])
    x = [rng.normal(size=n), rng.standard_t(3, n) / 1.5, rng.exponential(size=n) - 1][rng.integers(3)]
    v, ward, year = rng.normal(size=count)[site], rng.integers(3, size=n), rng.integers(rng.integers(3, 12), size=n)
    g = rng.choice(3, n, p=[[0.34, 0.33, 0.33], [0.7, 0.25, 0.05]][rng.integers(2)])
    slopes, wards, years = rng.choice([0, 0.3], 3)
    effects = sd * [rng.normal(size=count), rng.standard_t(3, count) / 1.5][rng.integers(2)][site]
    effects += (
        rng.normal(rng.normal(0, 0.4), slopes, count)[site] * x + rng.normal(0, 0.3) * v + rng.normal(0, 0.5, 3)[g]
    )
    effects += rng.normal(0, wards, (count, 3))[site, ward] + rng.normal(0, years, 12)[year]
    mu = np.exp(rng.uniform(np.log(0.02), np.log(1e5 if rng.random() < 0.15 else 20)) + effects.clip(-8, 8))
    alpha = rng.choice([1e-9, 0.1, 0.5, 3], p=[0.4, 0.2, 0.3, 0.1])
    y = rng.poisson(mu * rng.gamma(1 / alpha, alpha, n)) * (rng.random(n) > rng.choice([0, 0, 0.1, 0.4]))
    return pd.DataFrame({"y": y, "x": x, "v": v, "g": g, "site": site, "ward": ward, "year": year})


def table(rng, count):
    data = pd.concat([dataset(rng).assign(id=number) for number in range(count)], ignore_index=True)
    data["g"] = pd.Categorical.from_codes(data.g, ["a", "b", "c"])
    data["positive"], data["grade"] = data.y.where(data.y > 0), np.floor(np.log(data.y + 1)).clip(upper=4)
    return data.assign(y_capped=data.y.clip(upper=10), positive_capped=data.positive.clip(upper=10))


def fitted(data, families, random):
    plain = models("~ 1", families)
    with_effects = {
        name: jc.Model(**own.arguments() | {"formula": own.formula + random}) for name, own in plain.items()
    }
    return jc.fit_many(with_effects, data, by="id")


def logliks(glance):
    return glance[glance.status != "not_converged"].pivot(index="id", columns="model", values="loglik")


def checked(data, families, random, smaller):
    """The fits' overview, how many converged rows are not finite, and the nested pairs that are out of order."""
    fits, disordered = fitted(data, families, f" + {random}"), Counter()
    estimated, loglik = fits.tidy().query("status == 'converged'").dropna(subset="estimate"), logliks(fits.glance())
    for small, large in (pair for pair in NESTED if set(pair) <= set(loglik)):
        disordered.update((random, small, large, own) for own in loglik.index[loglik[small] > loglik[large] + ACCURACY])
    for fewer in {"", smaller}:
        below = logliks(fitted(data, families, fewer and f" + {fewer}").glance()) - loglik > ACCURACY
        disordered.update((random, fewer or "none", *cell) for cell in below.stack().loc[lambda own: own].index)
    bad = (~np.isfinite(estimated[["estimate", "std_error", "conf_low", "conf_high"]])).any(axis=1).sum()
    return fits.glance(), bad, disordered


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=int, default=4500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--families", type=lambda text: text.split(","), default=FAMILIES)
    parser.add_argument("--only", type=int, nargs="+", help="some of the random parts, by their places from 0")
    args = parser.parse_args()
    warnings.simplefilter("ignore", jc.FitWarning)
    glances, bad_errors, disordered, began = [], 0, Counter(), time.perf_counter()
    for number, (random, (share, smaller)) in enumerate(STRUCTURES.items()):
        if args.only and number not in args.only:
            continue
        data = table(np.random.default_rng([args.seed, number]), count := round(share * args.datasets))
        cheap, first = [name for name in args.families if name not in COSTLY], data.id < count / 4
        for rows, families in ((data[first], args.families), (data[~first], cheap)):
            if families:
                glance, bad, pairs = checked(rows, families, random, smaller)
                glances.append(glance.assign(random=random))
                bad_errors, disordered = bad_errors + bad, disordered + pairs

    glance = pd.concat(glances, ignore_index=True)
    print(pd.crosstab([glance.random, glance.model], glance.status, margins=True).to_string(), "\n")
    failed = (glance.status == "not_converged").mean()
    print(f"{time.perf_counter() - began:.0f} s")
    return report(
        [
            (f"converged with a non-finite estimate, error or limit: {bad_errors}", bad_errors == 0),
            (f"nested pairs out of order: {disordered.total()} {list(disordered) or ''}", disordered.total() == 0),
            (f"not_converged: {100 * failed:.3f}% of {len(glance):,} (target under 0.2%)", failed < 0.002),
        ]
    )


if __name__ == "__main__":
    raise SystemExit(main())
