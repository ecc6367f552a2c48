"""The simulation of the Oman Medical Journal study: 5 sizes x 5 shares of structural zeros x 1,000 replicates.

    python study_generalized_poisson_or_ordinal.py [REPLICATES]
    jaxcount sweep study_generalized_poisson_or_ordinal.py --out runs/gp

The data are zero-inflated Poisson, so every model is wrong. The paper leaves open how often x is 1; here it is half.
"""

import sys

import numpy as np

import jaxcount as jc


def generate(rng, n, pi):
    x = rng.integers(2, size=n)
    y = rng.poisson(np.exp(0.5 + x + rng.normal(0, 0.03**0.5, n)))
    return {"y": y * (rng.random(n) >= pi), "x": x}


models = {name: jc.Model("y ~ x", family=name) for name in ("genpoisson", "ordinal")}
grid = {"n": [100, 250, 500, 750, 1000], "pi": [0.1, 0.2, 0.3, 0.4, 0.5]}
# A flat truth is for log-link models. The ordinal slope is a log odds ratio, whose true value is not 1.
truth = {"x": 1.0}
replicates, seed = 1000, 1

if __name__ == "__main__":
    # The paper prints GP-1's moments, but does not say which of the two it ran.
    models["genpoisson2"] = jc.Model("y ~ x", family="genpoisson2")
    study = jc.sweep(generate, models, grid=grid, replicates=int([*sys.argv, replicates][1]), seed=seed, truth=truth)
    print(study, "\n")
    slopes, fits = study.performance().query("term == 'x'"), study.models()
    print(slopes.pivot(index=["n", "pi"], columns="model", values=["median_estimate", "median_bias"]).round(2), "\n")
    table = fits.pivot(index=["n", "pi"], columns="model", values=["median_aic", "median_bic", "prediction_mse"])
    print(table.round(1), "\n")

    print("The paper finds the generalized Poisson's slope nearly unbiased.")
    for name, model in (("GP-1", "genpoisson"), ("GP-2", "genpoisson2")):
        bias = slopes[slopes.model == model].groupby("pi").median_bias.mean()
        print(f"{name}'s bias grows to {bias[bias.abs().idxmax()]:.2f}.")
        for criterion in ("aic", "bic"):
            wins = (table[f"median_{criterion}", model] < table[f"median_{criterion}", "ordinal"]).sum()
            print(f"{name} has a lower median {criterion.upper()} than the ordinal model in {wins} of 25 scenarios.")
    print("The paper has it lower by BIC in 23. But the ordinal model's gain grows like n, and its penalty like log n.")

    study.plot("median_bic", x="n").savefig("gp_bic.png")
    study.plot("median_squared_error", term="x", x="pi").savefig("gp_squared_error.png")
    study.plot("chosen_bic", x="pi").savefig("gp_chosen.png")
