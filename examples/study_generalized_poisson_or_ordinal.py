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
    study = jc.sweep(generate, models, grid=grid, replicates=int([*sys.argv, replicates][1]), seed=seed, truth=truth)
    print(study, "\n")
    slopes, fits = study.performance().query("term == 'x'"), study.models()
    print(slopes.pivot(index=["n", "pi"], columns="model", values=["median_estimate", "median_bias"]).round(2), "\n")
    table = fits.pivot(index=["n", "pi"], columns="model", values=["median_aic", "median_bic", "prediction_mse"])
    print(table.round(1), "\n")

    bias = slopes.query("model == 'genpoisson'").groupby("pi").median_bias.mean()
    print(
        f"The paper finds the generalized Poisson's slope nearly unbiased. Here GP-1's bias grows to {bias.min():.2f}."
    )
    for criterion in ("aic", "bic"):
        wins = (table[f"median_{criterion}"].idxmin(axis=1) == "genpoisson").sum()
        print(f"GP-1 has the lower median {criterion.upper()} in {wins} of 25 scenarios.")
    print("The paper has it lower by BIC in 23. But the ordinal model's gain grows like n, and its penalty like log n.")

    study.plot("median_bic", x="n").savefig("gp_bic.png")
    study.plot("median_squared_error", term="x", x="pi").savefig("gp_squared_error.png")
    study.plot("chosen_bic", x="pi").savefig("gp_chosen.png")
