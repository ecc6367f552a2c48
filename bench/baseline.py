"""Record the fits of a seeded stress sample, and hold other code against the record.

    python bench/baseline.py record FILE      before a change to the engine
    python bench/baseline.py compare FILE     after it

A comparison exits with 1 if a status differs, a log-likelihood by 1e-6, or an estimate by 1e-4 of its error.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from stress import FAMILIES, ZERO_PARTS, models, table

import jaxcount as jc

FURTHER = ["binomial", "genpoisson2", "pig", "continuation_ratio"]
# These search for long, so they get a tenth of the data sets.
COSTLY = ["poisson_mixture", "zi_ordinal", "zi_betabinomial"]
KEYS = ["zero", "id", "model", "part", "term"]


def sample(datasets):
    """A row for each coefficient, with its fit's status, log-likelihood and evaluations."""
    rng, tables = np.random.default_rng(0), []
    for zero in ZERO_PARTS[:2]:
        for families, count in ((FAMILIES + FURTHER, datasets // 2), (COSTLY, datasets // 20)):
            fits = jc.fit_many(models(zero, families), table(rng, count), by="id")
            overview = fits.glance()[["id", "model", "loglik", "evaluations"]]
            tables.append(fits.tidy().merge(overview).assign(zero=zero))
    return pd.concat(tables).set_index(KEYS)


def differences(before, after):
    """By family: how many fits differ in each way, and the ratio of the evaluations."""
    before, after = before.align(after)
    finite = np.isfinite(before.std_error)
    apart = pd.DataFrame(
        {
            "status": before.status != after.status,
            "loglik": ~np.isclose(before.loglik, after.loglik, 1e-12, 1e-6, equal_nan=True),
            "estimate": finite & ~((before.estimate - after.estimate).abs() < 1e-4 * before.std_error),
            "std_error": ~np.isclose(before.std_error, after.std_error, 1e-3, 0, equal_nan=True),
            "p_value": ~np.isclose(before.p_value, after.p_value, 0, 1e-3, equal_nan=True),
        }
    )
    counts = apart.groupby(KEYS[:3]).any().groupby("model").sum()
    spent = [own.evaluations.groupby(KEYS[:3]).first().groupby("model").sum() for own in (before, after)]
    return counts, spent[1] / spent[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("file")
    parser.add_argument("--datasets", type=int, default=200, help="each is fitted with every family")
    args = parser.parse_args()
    warnings.simplefilter("ignore", jc.FitWarning)
    found = sample(args.datasets)
    if args.action == "record":
        found.to_parquet(args.file)
        return 0
    counts, work = differences(pd.read_parquet(args.file), found)
    print(counts.assign(evaluations=work.round(3)).to_string())
    return int(counts.any(axis=None))


if __name__ == "__main__":
    raise SystemExit(main())
