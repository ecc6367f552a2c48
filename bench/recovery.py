"""Whether each family recovers its parameters, with 95% intervals that cover, on data drawn from itself.

python bench/recovery.py [--replicates 400]
"""

import argparse
import warnings

from process import report
from scipy import stats

import jaxcount as jc

COUNT = {"Intercept": 1.0, "x": 0.3}
ODDS = {"Intercept": -1.0, "x": 0.3}
LEVELS = {"x": 0.8, "0|1": -1.0, "1|2": 0.3, "2|3": 1.2}
ZERO = {("zero", "Intercept"): -0.7, ("zero", "x"): 0.5}
SECOND = {("count2", "Intercept"): 3.0, ("count2", "x"): -0.2, ("weight2", "Intercept"): -0.5}
# A name, then the family's options and true coefficients.
TRUTHS = {
    "genpoisson2": ({}, COUNT | {"alpha": 0.2}),
    "pig": ({}, COUNT | {"alpha": 0.6}),
    "zi_pig": ({"zero": "~ x"}, COUNT | ZERO | {"Intercept": 2.0, "alpha": 0.4}),
    "compoisson": ({}, COUNT | {"nu": 1.8}),
    "binomial": ({"trials": 13}, ODDS),
    "betabinomial": ({"trials": 13}, ODDS | {"sigma": 0.15}),
    "hurdle_binomial": ({"trials": 13, "zero": "~ x"}, ODDS | ZERO),
    "hurdle_poisson, cloglog": ({"zero": "~ x", "zero_link": "cloglog"}, COUNT | ZERO),
    "poisson_mixture": ({}, COUNT | SECOND),
    "negbin_mixture": ({}, COUNT | SECOND | {("dispersion", "alpha"): 0.3, ("dispersion2", "alpha"): 0.08}),
    "ordinal, probit": ({"link": "probit"}, LEVELS),
    "ordinal, cloglog": ({"link": "cloglog"}, LEVELS),
    "ordinal, nominal": ({"nominal": "~ w"}, LEVELS | {"w:0|1": 0.5, "w:1|2": 0.1, "w:2|3": -0.3}),
    "continuation_ratio": ({}, LEVELS),
    "zi_ordinal": ({"zero": "~ w"}, LEVELS | {"x": 2.0, ("zero", "Intercept"): -0.7, ("zero", "w"): 0.8}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replicates", type=int, default=400)
    replicates, results = parser.parse_args().replicates, []
    warnings.simplefilter("ignore", jc.FitWarning)
    for name, (options, truth) in TRUTHS.items():
        model = jc.Model("y ~ x", family=name.split(",")[0], **options)
        simulator = jc.Simulator(model, {"x": stats.norm(), "w": {0: 0.5, 1: 0.5}}, truth, n=1000)
        found = jc.sweep(simulator, replicates=replicates, seed=1).performance()
        bias, coverage = (found.bias / found.empirical_se).abs().max(), 100 * found.coverage
        line = f"{name}: coverage {coverage.min():.1f} to {coverage.max():.1f}%, bias up to {bias:.2f} of an error"
        near = (coverage - 95).abs().max() < 3.3 * (95 * 5 / replicates) ** 0.5
        results.append((f"{line}, {found.n_converged[0]} of {replicates} converged", near and bias < 0.25))
    return report(results)


if __name__ == "__main__":
    raise SystemExit(main())
