"""Time fits with random effects against the fastest peer's Laplace fit with standard errors, on simulated data.

    python bench/mixed.py [--only TEXT]

Ours is the whole warm call with default settings, from a data frame to tidy(). A peer has a process on each
core. The peers are the package glmm, and glmmTMB if Rscript has it. Exits with 1 if a target is
missed.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import glmm
import numpy as np
import pandas as pd
from peers import best_of
from process import peak_megabytes, report

import jaxcount as jc

FIXED = "y ~ x1 + x2 + x3"
# The random part, the levels of its one or two factors, and the options that make both sides Laplace's.
DESIGNS = {
    "40 sites of 25": ("(1 | a)", 40, 1, {}),
    "250 subjects of 4": ("(1 | a)", 250, 1, {}),
    "slopes, 100 of 10": ("(1 + x1 | a)", 100, 1, {"quadrature": 1}),
    "100 nested in 10": ("(1 | a/b)", 10, 10, {}),
    "50 crossed with 20": ("(1 | a) + (1 | b)", 50, 20, {}),
}
LARGE = {
    "1,000,000 rows in 100,000 subjects": ("(1 | a)", 100_000, 1),
    "1,000,000 rows, 5,000 crossed with 200": ("(1 | a) + (1 | b)", 5000, 200),
}
GLMM_FAMILIES = {"poisson": "poisson", "negbin": "negativebinomial"}
GLMMTMB = """
library(glmmTMB); a <- commandArgs(TRUE); d <- read.csv(a[1])
one <- function(own) logLik(glmmTMB(as.formula(a[2]), own, family = nbinom2, ziformula = ~1))
parts <- split(d, d$id); cores <- as.integer(a[3]); invisible(one(parts[[1]]))
spent <- system.time(found <- unlist(parallel::mclapply(parts, one, mc.cores = cores)))
cat(spent[["elapsed"]] / length(parts), found)
"""


def simulate(family, random, first, second, fits, rows=1000):
    rng = np.random.default_rng(0)
    a, x = np.arange(rows) * first // rows, rng.normal(size=(3, fits, rows))
    b = np.arange(rows) % second if "/" in random else rng.integers(second, size=rows)
    eta = 0.5 + 0.3 * x[0] - 0.2 * x[1] + 0.1 * x[2] + rng.normal(0, 0.5, (fits, first))[:, a]
    if "x1" in random:
        eta += rng.normal(0, 0.3, (fits, first))[:, a] * x[0]
    if second > 1:
        eta += rng.normal(0, 0.4, (fits, first * second))[:, a * second + b if "/" in random else b]
    y = rng.poisson(np.exp(eta) * (1 if family == "poisson" else rng.gamma(2, 0.5, eta.shape)))
    y *= rng.random(y.shape) > 0.25 * (family == "zinb")
    columns = {"id": np.arange(fits).repeat(rows), "y": y.ravel(), "a": np.tile(a, fits), "b": np.tile(b, fits)}
    return pd.DataFrame(columns | {f"x{j + 1}": own.ravel() for j, own in enumerate(x)})


def glmm_loglik(formula, family, data):
    return glmm.fit(data, formula, GLMM_FAMILIES[family], anova_test="Wald").loglik


def by_glmm(formula, data, family):
    """Seconds a fit, and the log-likelihoods."""
    parts = [dict(own.astype({"a": str, "b": str}).items()) for _, own in data.groupby("id")]
    one, cores = partial(glmm_loglik, formula, family), os.process_cpu_count()
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        found = pool.map(one, parts)
        return min(seconds(lambda: pool.map(one, parts)) for _ in range(3)) / len(parts), np.array(found)


def by_glmmtmb(formula, data):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        data.to_csv(file.name)
        printed = subprocess.check_output(
            ["Rscript", "-e", GLMMTMB, file.name, formula, str(os.process_cpu_count())], text=True
        ).split()
    return float(printed[0]), np.array(printed[1:], float)


def seconds(call):
    return best_of(call, 1)[0]


def batch(name, family):
    random, first, second, options = DESIGNS[name]
    formula, data = (
        f"{FIXED} + {random}",
        simulate(family, random, first, second, fits := 1000 if random == "(1 | a)" else 400),
    )
    ours = (
        min(seconds(lambda: jc.fit_many(formula, data, family=family, by="id", **options).tidy()) for _ in range(3))
        / fits
    )
    few = data[data.id < (12 if family == "zinb" else 80)]
    theirs, loglik = by_glmmtmb(formula, few) if family == "zinb" else by_glmm(formula, few, family)
    gap = np.abs(jc.fit_many(formula, few, family=family, by="id", quadrature=1).loglik - loglik).max()
    target = 100 if family == "zinb" else 10 if random == "(1 | a)" else 5
    line = f"{name}, {family}: {1e3 * ours:.2f} ms against {1e3 * theirs:.1f}, {theirs / ours:.1f} times ({target})"
    return f"{line}; Laplace log-likelihoods within {gap:.0e}", theirs / ours >= target


def alone(name, side):
    """In a process of its own: print the seconds of a first call and of a second, and the peak megabytes."""
    random, first, second = LARGE.get(name) or DESIGNS[name][:3]
    family, formula = "poisson" if side == "poisson" else "negbin", f"{FIXED} + {random}"
    data = simulate(family, random, first, second, 1, 1_000_000 if name in LARGE else 1000)
    if side == "peer":
        labelled = dict(data.astype({"a": str, "b": str}).items())
        times = [seconds(lambda: glmm_loglik(formula, family, labelled))] * 2
    else:
        times = [seconds(lambda: jc.fit(formula, data, family=family).tidy()) for _ in range(2)]
    print(*times, peak_megabytes())


def child(name, side, patience=None):
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, __file__, "--alone", name, side]
    return map(float, subprocess.check_output(command, env=environment, timeout=patience).split())


def large(name):
    first, warm, peak = child(name, "negbin")
    try:
        theirs = f"{(peer := next(child(name, 'peer', patience=5 * first))):.1f}"
    except subprocess.TimeoutExpired:
        theirs = f"over {(peer := 4 * first):.0f}"
    return (
        f"{name}: {warm:.1f} s ({first:.1f} with compiling) against {theirs}, in {peak:,.0f} MB (2,000)",
        warm < peer and peak < 2000,
    )


def first_fit(family):
    first, warm, _ = child("40 sites of 25", family)
    return f"first fit, {family}: {first:.1f} s (8), and then {1e3 * warm:.0f} ms", first < 8


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="the cases with this text")
    parser.add_argument("--alone", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.alone:
        return alone(*args.alone)
    cases = {f"{name}, {family}": (batch, name, family) for name in DESIGNS for family in GLMM_FAMILIES}
    if shutil.which("Rscript"):
        cases |= {f"{name}, zinb": (batch, name, "zinb") for name in list(DESIGNS)[:2]}
    cases |= {name: (large, name) for name in LARGE}
    cases |= {f"first fit, {family}": (first_fit, family) for family in GLMM_FAMILIES}
    return max(report([function(*given)]) for name, (function, *given) in cases.items() if args.only in name)


if __name__ == "__main__":
    raise SystemExit(main())
