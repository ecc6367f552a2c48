"""Fit random hard data with every family, and count what goes wrong.

    python bench/stress.py [--datasets 7200] [--sample 2000] [--seed 1] [--further | --families poisson,zip]

Exits with 1 if a target is missed.
"""

import argparse
import threading
import time
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from process import report
from workload import ORDINAL, TRIALS, wrapped

import jaxcount as jc
from jaxcount.engine import bound
from jaxcount.engine.levels import recode
from jaxcount.engine.problem import Problem
from jaxcount.families.names import BASES
from jaxcount.runtime.chunk import Chunk
from jaxcount.runtime.plan import default_plan

FAMILIES = [
    *("poisson", "quasipoisson", "negbin", "negbin1", "geometric", "genpoisson", "zip", "zinb"),
    *("hurdle_poisson", "hurdle_negbin", "truncated_poisson", "truncated_negbin", "ordinal", "ols"),
]
# The first three are there to be nested in the others.
FURTHER = [
    *("poisson", "geometric", "negbin", "poisson_mixture", "negbin_mixture", *ORDINAL),
    *(family for family in wrapped(BASES) if family not in FAMILIES),
]
NESTED = [
    *[("poisson", larger) for larger in ("genpoisson2", "pig", "compoisson", "poisson_mixture")],
    *[("geometric", "compoisson"), ("binomial", "betabinomial")],
    *[(base, f"zi_{base}") for base in BASES],
    *[(f"{w}_binomial", f"{w}_betabinomial") for w in ("zi", "hurdle", "truncated")],
    *[("poisson_mixture", "negbin_mixture"), ("negbin", "negbin_mixture"), ("ordinal", "zi_ordinal")],
    *[("poisson", larger) for larger in ("negbin", "negbin1", "genpoisson", "zip", "zinb")],
    *[("geometric", "negbin"), ("negbin", "zinb"), ("zip", "zinb")],
    *[("hurdle_poisson", "hurdle_negbin"), ("truncated_poisson", "truncated_negbin")],
]
ZERO_PARTS = ["~ 1", "~ x", "~ g", "~ x + v"]
STARTS = 100


def dataset(rng):
    n = int(np.exp(rng.uniform(np.log(10), np.log(5001))))
    x = [rng.normal(size=n), rng.uniform(-1.7, 1.7, n), rng.standard_t(3, n) / 1.5, rng.exponential(size=n) - 1][
        rng.integers(4)
    ]
    v = rng.normal(size=n)
    g = rng.choice(3, n, p=[[0.34, 0.33, 0.33], [0.7, 0.25, 0.05], [0.03, 0.95, 0.02]][rng.integers(3)])
    # Two thirds have the small means at which the families are hard to tell apart.
    level = rng.uniform(np.log(0.005), np.log(1e6 if rng.random() < 1 / 3 else 20))
    effects = rng.normal(0, 0.4) * x + rng.normal(0, 0.3) * v + rng.normal(0, rng.choice([0.3, 1.5]), 3)[g]
    mu = np.exp(level + np.clip(effects, -8, 8))
    base = rng.choice(["poisson", "negbin", "lognormal", "under"], p=[0.3, 0.45, 0.1, 0.15])
    if base == "negbin":
        alpha = np.exp(rng.uniform(np.log(0.01), np.log(10)))
        y = rng.poisson(mu * rng.gamma(1 / alpha, alpha, n))
    elif base == "under":
        y = rng.binomial(np.ceil(mu * rng.uniform(1.1, 4)).astype(int), 0.5)
    else:
        y = rng.poisson(mu * np.exp(rng.normal(0, 1.0 * (base == "lognormal"), n)))
    odds = [-np.inf, -np.inf, rng.normal(-1, 1), rng.normal(-1, 1) + rng.normal(0, 1.5) * x, 2 * np.abs(x) - 4][
        rng.integers(5)
    ]
    y = np.where(rng.logistic(size=n) < odds, 0, y)
    return {"y": y, "x": x, "v": v, "g": g}


def table(rng, count):
    sets = [dataset(rng) for _ in range(count)]
    data = pd.DataFrame({name: np.concatenate([one[name] for one in sets]) for name in sets[0]})
    data["id"] = np.repeat(np.arange(count), [len(one["y"]) for one in sets])
    data["g"] = pd.Categorical.from_codes(data.g, ["a", "b", "c"])
    data["positive"] = data.y.where(data.y > 0)
    data["grade"] = np.floor(np.log2(data.y + 1))
    data["y_capped"], data["positive_capped"] = data.y.clip(upper=TRIALS), data.positive.clip(upper=TRIALS)
    return data


def models(zero, families):
    def model(family):
        outcome = "positive" if family.startswith("truncated") else "grade" if family in ORDINAL else "y"
        trials = TRIALS if family.endswith("binomial") else None
        part = zero if family.startswith(("zi", "hurdle")) else None
        return jc.Model(f"{outcome}{'_capped' * bool(trials)} ~ x + v + g", family=family, zero=part, trials=trials)

    return {family: model(family) for family in families}


def many_starts(fit, rng):
    """The best log-likelihood that the solver reaches from random starts, with none of the targeted search."""
    batch, levels = fit._fitted.data.batch, None
    if batch.layout.ordinal:
        batch, levels = recode(batch)
    with np.errstate(all="ignore"):
        problem = Problem(Chunk(batch, default_plan(), threading.Event()), fit.model.options, levels, "none")
        fits = np.zeros(STARTS, int)
        theta = problem.start[fits]
        for name, span in problem.layout.spans.items():
            if name != "threshold":
                size = {"count": rng.choice([0.1, 0.5, 1.0], (STARTS, 1)), "zero": rng.choice([1, 3, 8], (STARTS, 1))}
                theta[:, span] += size.get(name.rstrip("2"), 2.5) * rng.normal(size=theta[:, span].shape)
        if problem.family.bound:
            theta[:, -1] = np.abs(theta[:, -1])
        held = problem.scales.pivots[fits] <= 1e-11
        found = bound.maximize_within_bound(problem, fits, theta, held).result
    return np.nanmax(found.loglik)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=int, default=7200, help="each is fitted with every family")
    parser.add_argument("--sample", type=int, default=2000, help="fits to check against a many-start search")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--further", action="store_true", help="the less common families, which are slower")
    parser.add_argument("--families", type=lambda text: text.split(","), default=FAMILIES)
    args = parser.parse_args()
    warnings.simplefilter("ignore", jc.FitWarning)
    (rng, starts_rng), began = np.random.default_rng(args.seed).spawn(2), time.perf_counter()
    glances, beaten, bad_errors, disordered = [], Counter(), 0, Counter()
    for zero in ZERO_PARTS:
        fits = jc.fit_many(
            models(zero, FURTHER if args.further else args.families),
            table(rng, args.datasets // len(ZERO_PARTS)),
            by="id",
        )
        glance, tidy = fits.glance(), fits.tidy()
        glances.append(glance)
        estimated = tidy[(tidy.status == "converged") & tidy.estimate.notna()]
        bad_errors += (~np.isfinite(estimated.std_error) | ~np.isfinite(estimated.estimate)).sum()
        loglik = glance[glance.status != "not_converged"].pivot(index="id", columns="model", values="loglik")
        for small, large in (pair for pair in NESTED if set(pair) <= set(loglik)):
            disordered[small, large] += (loglik[small] > loglik[large] + 1e-6 + 1e-12 * loglik[small].abs()).sum()
        eligible = np.flatnonzero(glance.loglik.notna())
        for place in starts_rng.choice(eligible, args.sample // len(ZERO_PARTS), replace=False):
            beaten[glance.model[place]] += many_starts(fits[place], starts_rng) > glance.loglik[place] + 1e-4

    glance = pd.concat(glances, ignore_index=True)
    print(pd.crosstab(glance.model, glance.status, margins=True).to_string(), "\n")
    failed = (glance.status == "not_converged").mean()
    results = [
        (f"converged with a non-finite estimate or error: {bad_errors}", bad_errors == 0),
        (f"nested pairs out of order: {disordered.total()} {dict(+disordered) or ''}", disordered.total() == 0),
        (f"not_converged: {100 * failed:.3f}% of {len(glance):,} (target under 0.1%)", failed < 0.001),
        (
            f"beaten by {STARTS} random starts: {beaten.total()} of {args.sample:,} (target under 0.5%) "
            f"{ {name: int(count) for name, count in (+beaten).items()} or '' }",
            beaten.total() < 0.005 * args.sample,
        ),
    ]
    print(f"{time.perf_counter() - began:.0f} s")
    return report(results)


if __name__ == "__main__":
    raise SystemExit(main())
