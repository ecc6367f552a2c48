"""Fit random hard grouped data with absorbed effects, GEE, Firth's penalty and Newey-West errors.

    python bench/stress_designs.py [--datasets 1500] [--seed 1]

Absorbed fits are set against those with a column for each level. Exits with 1 if a target is missed.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from process import report
from stress_mixed import table

import jaxcount as jc

FORMULA = "y ~ x + v + g"
BINOMIAL = {"formula": "y_capped ~ x + v + g", "family": "binomial", "trials": 10}
FAMILIES = {"poisson": {"family": "poisson"}, "negbin": {"family": "negbin"}, "binomial": BINOMIAL}
DESIGNS = {
    "exchangeable": {"correlation": "exchangeable", "cluster": "site"},
    "ar1": {"correlation": "ar1", "cluster": "site", "time": "t"},
    "firth": {"penalty": "firth"},
    "hac": {"cov": "hac", "time": "t"},
}
ABSORBED = {
    "absorbed": {"absorb": "site"},
    "absorbed, clusters": {"absorb": "site", "cluster": "year"},
    "absorbed, three factors": {"absorb": ["site", "year", "ward"]},
    "absorbed, quasipoisson": {"absorb": ["site:ward", "year"], "family": "quasipoisson"},
}


def against_columns(data):
    """How many slopes differ, among the data sets with up to 12 sites."""
    data, terms = data[data.groupby("id").site.transform("max") < 12], ["x", "g[T.b]", "g[T.c]"]
    absorbed = jc.fit_many("y ~ x + g", data, family="poisson", absorb=["site", "year"], by="id")
    whole = jc.fit_many("y ~ C(site) + C(year) + x + g", data, family="poisson", by="id")
    ours, theirs = (
        own.tidy().loc[lambda own: own.term.isin(terms)].set_index(["id", "term"]) for own in (absorbed, whole)
    )
    both = ours.join(theirs.add_suffix("_whole")).query("std_error_whole < 1e3")
    alike = (abs(both.estimate - both.estimate_whole) < 1e-3 * both.std_error) & (
        abs(both.std_error / both.std_error_whole - 1) < 1e-3
    )
    differ = both[~alike & both.estimate.notna() | (both.status == "not_converged")]
    return (
        f"absorbed slopes unlike those beside columns: {len(differ)} of {len(both):,} {list(differ.index[:9])}",
        differ.empty,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    warnings.simplefilter("ignore", jc.FitWarning)
    data = table(rng := np.random.default_rng(args.seed), args.datasets)
    data["t"] = rng.choice([1, 2, 5], len(data), p=[0.8, 0.15, 0.05]).cumsum()
    options = {f"{design}, {name}": own | more for design, more in DESIGNS.items() for name, own in FAMILIES.items()}
    models = {
        name: jc.Model(**{"formula": FORMULA, "family": "poisson"} | own) for name, own in (options | ABSORBED).items()
    }
    fits = jc.fit_many(models, data, by="id")
    glance, tidy = fits.glance(), fits.tidy().query("status == 'converged'").dropna(subset="std_error")
    print(pd.crosstab(glance.model, glance.status, margins=True).to_string(), "\n")
    bad = tidy[~np.isfinite(tidy.estimate) | ~(tidy.conf_low <= tidy.estimate) | ~(tidy.estimate <= tidy.conf_high)]
    infinite = (glance.model.str.startswith("firth") & (glance.status == "separated")).sum()
    failed = (glance.status == "not_converged").mean()
    return report(
        [
            (f"converged with an estimate outside its interval: {len(bad)} {set(bad.model) or ''}", bad.empty),
            (f"separated under Firth's penalty: {infinite}", infinite == 0),
            (f"not_converged: {100 * failed:.2f}% of {len(glance):,} (target under 1%)", failed < 0.01),
            against_columns(data),
        ]
    )


if __name__ == "__main__":
    raise SystemExit(main())
