"""False inference from a Poisson model of overdispersed counts, after the air-pollution study.

    python study_misspecified_poisson.py [REPLICATES]

x3 has no effect. The paper shows one sample, in which Poisson finds it significant. This shows how often that happens.
"""

import sys

import jaxcount as jc


def covariates(rng):
    return dict(zip(["x1", "x2", "x3"], rng.normal(10, 1, (3, 1000)), strict=True))


full, true = "y ~ x1 + x2 + x3", "y ~ x1 + x2"
generate = jc.Simulator(true, covariates, {"Intercept": 1, "x1": 0.1, "x2": 0.1, "alpha": "alpha"}, family="negbin")
models = {
    "poisson": jc.Model(full, family="poisson"),
    "quasipoisson": jc.Model(full, family="quasipoisson"),
    "sandwich": jc.Model(full, family="poisson", cov="sandwich"),
    "negbin": jc.Model(full, family="negbin"),
    "poisson without x3": jc.Model(true, family="poisson"),
    "negbin without x3": jc.Model(true, family="negbin"),
}
# The paper's alpha is 0.5.
grid = {"alpha": [0.0, 0.05, 0.2, 0.5]}
truth = {"x1": 0.1, "x2": 0.1, "x3": 0.0}
replicates, seed = 1000, 1

if __name__ == "__main__":
    study = jc.sweep(generate, models, grid=grid, replicates=int([*sys.argv, replicates][1]), seed=seed, truth=truth)
    found = study.performance(alpha=0.5).set_index(["term", "model"])
    print("How often x3 is significant:", found.loc["x3", ["rejection_rate", "rejection_rate_mcse"]].round(3), sep="\n")
    print(
        "\nHow often the interval covers x1's effect:",
        found.loc["x1", ["coverage", "coverage_mcse"]].round(3),
        sep="\n",
    )

    scores = study.glance(alpha=0.5).pivot(index="replicate", columns="model", values=["aic", "bic"])
    print()
    for criterion in ("aic", "bic"):
        for family in ("poisson", "negbin"):
            kept = (scores[criterion, family] < scores[criterion, f"{family} without x3"]).mean()
            print(f"{criterion.upper()} keeps x3 under {family} in {kept:.1%} of replicates.")
    print("So the paper's warning holds. But even the right family's AIC admits about one null term in six.")

    study.plot("rejection_rate", term="x3").savefig("false_positives.png")
    study.plot("coverage", term="x1").savefig("coverage.png")
