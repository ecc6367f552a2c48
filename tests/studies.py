"""A small study, which subprocesses and workers import too."""

import os
import time

import numpy as np

import jaxcount as jc


def generate(rng, n=60, alpha=0.5):
    time.sleep(float(os.environ.get("STUDY_PAUSE", 0)))
    x = rng.normal(size=n)
    return {"y": rng.poisson(np.exp(0.5 + 0.3 * x) * rng.gamma(1 / alpha, alpha, n)), "x": x}


models = {name: jc.Model("y ~ x", family=name) for name in ("poisson", "negbin")}
grid = {"n": [40, 80], "alpha": [0.5]}
truth = {"x": 0.3}
tests = {"lr": lambda fits: jc.lr_test(fits["poisson"], fits["negbin"])}
replicates, seed, chunk = 60, 1, 10


def run(function=generate, **changes):
    study = {"models": models, "grid": grid, "replicates": replicates, "seed": seed, "truth": truth, "tests": tests}
    return jc.sweep(function, **study | changes)


def simulated(**changes):
    covariates = {"arm": [0, 1], "site": {"a": 0.5, "b": 0.5}}
    simulator = jc.Simulator("y ~ arm", covariates, {"Intercept": 0.5, "arm": 0.3}, n=40, family="poisson")
    methods = {"effect": lambda fits: fits["poisson"].marginal_effects()}
    return jc.sweep(simulator, **{"by": "site", "methods": methods, "replicates": 8} | changes)
