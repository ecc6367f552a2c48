"""Whether each family recovers its parameters, with 95% intervals that cover, on data drawn from itself.

python bench/recovery.py [--replicates 400]
"""

import argparse
import warnings

from process import report
from scipy import stats
from workload import TRIALS, parts, wrapped

import jaxcount as jc
from jaxcount.families.names import BASES

COUNT = {"Intercept": 1.5, "x": 0.3}
ODDS = {"Intercept": -0.5, "x": 0.3}
DISPERSIONS = {
    **{"negbin": {"alpha": 0.4}, "negbin1": {"alpha": 1.0}, "pig": {"alpha": 0.4}, "compoisson": {"nu": 1.8}},
    **{"genpoisson": {"delta": 0.3}, "genpoisson2": {"alpha": 0.1}, "betabinomial": {"sigma": 0.15}},
}
LEVELS = {"x": 0.8, "0|1": -1.0, "1|2": 0.3, "2|3": 1.2}
ZERO = {("zero", "Intercept"): -0.7, ("zero", "x"): 0.5}
SECOND = {("count2", "Intercept"): 3.5, ("count2", "x"): -0.2, ("weight2", "Intercept"): -0.5}


def truth_of(family):
    wrapper, base = parts(family)
    options, truth = ({"trials": TRIALS}, ODDS) if base.endswith("binomial") else ({}, COUNT)
    if wrapper in ("zi", "hurdle"):
        options, truth = options | {"zero": "~ x"}, truth | ZERO
    return options, truth | DISPERSIONS.get(base, {})


# A name, then the family's options and true coefficients.
TRUTHS = {
    **{family: truth_of(family) for family in wrapped(BASES)},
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
