"""The size of van den Broek's test for excess zeros, on a simulated cohort like that of the HPV study.

    python study_score_test.py [REPLICATES]

No scenario has structural zeros. The counts are Poisson at alpha = 0, and the paper's estimate is 0.79.
"""

import sys

import numpy as np

import jaxcount as jc


def generate(rng, alpha, n=814):
    country, circumcised = np.arange(n) % 3, rng.binomial(1, 0.4, n)
    age, partners = np.round(np.minimum(70, 18 + rng.gamma(2, 7, n))), rng.negative_binomial(1.5, 0.5, n)
    months = np.where(rng.random(n) < 0.5, 48, 6 * rng.integers(1, 8, n))
    effects = np.array([0.1, -0.1, 0])[country] - 0.008 * (age - 32) + 0.04 * partners - 0.2 * circumcised
    y = rng.poisson(months * np.exp(effects - 3.96) * (rng.gamma(1 / alpha, alpha, n) if alpha else 1))
    return {"y": y, "country": country, "age": age, "partners": partners, "circumcised": circumcised, "months": months}


formula = "y ~ C(country) + age + partners + circumcised"
models = {name: jc.Model(formula, family=name, exposure="months") for name in ("poisson", "negbin", "zinb")}
models["one mean"] = jc.Model("y ~ 1", family="poisson")
tests = {
    "score test": lambda fits: jc.zero_inflation_test(fits["poisson"]),
    "score test with one mean": lambda fits: jc.zero_inflation_test(fits["one mean"]),
    "zinb against negbin": lambda fits: jc.lr_test(fits["negbin"], fits["zinb"]),
}
grid = {"alpha": [0.0, 0.1, 0.3, 0.79]}
replicates, seed = 4000, 1

if __name__ == "__main__":
    study = jc.sweep(generate, models, grid=grid, replicates=int([*sys.argv, replicates][1]), seed=seed, tests=tests)
    print(study, "\n")
    print(study.tests().set_index(["test", "alpha"]).sort_index()[["rejection_rate", "rejection_rate_mcse"]].round(3))
    print(
        "\nThe paper finds that the score test rejects too often. Used as defined, on Poisson counts, it does not.\n"
        "It does with one mean for every row, or with overdispersion. Against that, test zinb against negbin."
    )
    study.plot("tests").savefig("score_test.png")
