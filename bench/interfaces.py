"""Time each way of calling jaxcount, warm, on small and large inputs, with statsmodels beside the single fits.

python bench/interfaces.py [--only TEXT]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from peers import best_of
from workload import simulate

import jaxcount as jc

FORMULA = "y ~ a + b + g"


def table(family, fits, rows):
    data = simulate(family, fits, rows)
    _, a, b, g = data["X"].reshape(-1, 4).T
    levels = pd.array(["u", "v"], dtype="str").take(g.astype(int))
    return pd.DataFrame({"y": data["y"].ravel(), "a": a, "b": b, "g": levels, "site": np.arange(fits).repeat(rows)})


def by_site(family, fits, rows, change=lambda data: data, **options):
    data = change(table(family, fits, rows))
    return lambda: jc.fit_many(FORMULA, data, family=family, by="site", **options).tidy()


def unequal(data):
    share = np.random.default_rng(0).lognormal(0, 1.2, 2000)
    return data.assign(site=np.random.default_rng(1).choice(2000, len(data), p=share / share.sum()))


def by_outcome(family):
    data = table(family, 1, 1000)
    outcomes = pd.DataFrame(np.random.default_rng(0).poisson(2, (1000, 1000))).add_prefix("y")
    data = pd.concat([data, outcomes], axis=1)
    return lambda: jc.fit_many("~ a + b + g", data, family=family, outcomes=list(outcomes)).tidy()


def arrays(family, fits, rows, columns=4, mean=2.0):
    rng = np.random.default_rng(0)
    X = np.concatenate([np.ones((fits, rows, 1)), rng.normal(size=(fits, rows, columns - 1))], axis=2)
    y = rng.poisson(mean * np.exp(0.3 * X[..., 1]) * rng.gamma(2, 0.5, (fits, rows)))
    return lambda: jc.fit_arrays(y, X, family=family).tidy()


def one(family, rows, peer=False):
    data = table(family, 1, rows)
    if peer:
        return lambda: {"poisson": smf.poisson, "negbin": smf.negativebinomial}[family](FORMULA, data).fit(disp=0).bse
    return lambda: jc.fit(FORMULA, data, family=family).tidy()


def sparse_cohort(family):
    data = jc.hpv_cohort()
    options = {"family": family, "outcomes": list(data.filter(like="hpv")), "by": "country", "exposure": "months"}
    return lambda: jc.fit_many("~ age + partners + circumcised", data, **options).tidy()


def compare(rows):
    data = table("zinb", 1, rows)
    return lambda: jc.compare(FORMULA, data, zero="~ a").summary()


def bootstrap(kind):
    fit = jc.fit(FORMULA, table("zinb", 1, 1000), family="zinb", zero="~ a")
    return lambda: fit.tidy(interval="bootstrap", bootstrap=kind, replicates=2000)


def on_batch(method):
    fits = jc.fit_many(FORMULA, table("negbin", 500, 1000), family="negbin", by="site")
    return lambda: method(fits)


# In seconds, on two cores.
TARGETS = {"compare": 1, "bootstrap": 3}
CASES = {
    "compare, 5,000 rows, with its table and recommendation": lambda: compare(5000),
    "bootstrap, 2,000 zinb replicates of 1,000 rows, case": lambda: bootstrap("case"),
    "bootstrap, the same, parametric": lambda: bootstrap("parametric"),
    "500 negbin fits of 1,000 rows, goodness_of_fit": lambda: on_batch(jc.Fits.goodness_of_fit),
    "500 negbin fits of 1,000 rows, expected_frequencies": lambda: on_batch(jc.Fits.expected_frequencies),
    "500 negbin fits of 1,000 rows, marginal_effects": lambda: on_batch(jc.Fits.marginal_effects),
    "500 negbin fits of 1,000 rows, cross_validate": lambda: on_batch(jc.Fits.cross_validate),
    "500 negbin fits of 1,000 rows, profile intervals": lambda: on_batch(lambda fits: fits.tidy(interval="profile")),
    "table, 2,000 sites of 1,000 rows, poisson": lambda: by_site("poisson", 2000, 1000),
    "table, 2,000 sites of 1,000 rows, negbin": lambda: by_site("negbin", 2000, 1000),
    "table, the same with sandwich errors": lambda: by_site("negbin", 2000, 1000, cov="sandwich"),
    "table, the same with unequal, shuffled sites": lambda: by_site("negbin", 2000, 1000, unequal),
    "table, the same with a calendar year": lambda: by_site("negbin", 2000, 1000, lambda d: d.assign(a=2010 + 3 * d.a)),
    "table, 1,000 outcomes of 1,000 rows, poisson": lambda: by_outcome("poisson"),
    "table, 111 sparse HPV strata, zinb": lambda: sparse_cohort("zinb"),
    "arrays, 20,000 fits of 30 rows, poisson": lambda: arrays("poisson", 20_000, 30),
    "arrays, 20,000 fits of 200 rows, negbin": lambda: arrays("negbin", 20_000, 200),
    "arrays, 2,000 fits of 1,000 counts near 100,000, negbin": lambda: arrays("negbin", 2000, 1000, mean=1e5),
    "arrays, 200 fits of 1,000 rows and 15 columns, negbin": lambda: arrays("negbin", 200, 1000, 15),
    "arrays, 200 fits of 1,000 rows and 60 columns, negbin": lambda: arrays("negbin", 200, 1000, 60),
    "one fit of 200 rows, poisson": lambda: one("poisson", 200),
    "one fit of 200 rows, poisson, statsmodels": lambda: one("poisson", 200, peer=True),
    "one fit of 200 rows, negbin": lambda: one("negbin", 200),
    "one fit of 200 rows, negbin, statsmodels": lambda: one("negbin", 200, peer=True),
    "one fit of 1,000,000 rows, negbin": lambda: one("negbin", 1_000_000),
    "one fit of 1,000,000 rows, negbin, statsmodels": lambda: one("negbin", 1_000_000, peer=True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="the cases whose names contain this")
    only = parser.parse_args().only
    warnings.simplefilter("ignore", jc.FitWarning)
    missed = False
    for name, prepare in CASES.items():
        if only in name:
            call = prepare()
            call()
            seconds, target = best_of(call)[0], TARGETS.get(name.split(",")[0])
            verdict = "" if target is None else f"  target {target} s: {'met' if seconds < target else 'MISSED'}"
            print(f"{name:58}{1e3 * seconds:9.1f} ms{verdict}", flush=True)
            missed |= "MISSED" in verdict
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
