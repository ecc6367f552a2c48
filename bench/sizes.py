"""How often each test rejects a true null at 5%, by simulation.

python bench/sizes.py [--replicates 4000]
"""

import argparse
import warnings

import numpy as np
from scipy import stats

import jaxcount as jc


def studies(rng, replicates, n):
    """Each test's name and its table of results."""
    X = np.concatenate([np.ones((replicates, n, 1)), rng.normal(size=(replicates, n, 3))], axis=2)
    small, eta = X[..., :2], 0.3 + 0.5 * X[..., 1]
    y, wide = rng.poisson(np.exp(eta)), rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, eta.shape))

    def fit(y, family, X=small, **options):
        return jc.fit_arrays(y, X[: len(y)], family=family, **options)

    poisson, negbin = fit(y, "poisson"), fit(wide, "negbin")
    yield "LR, two more terms (negbin)", jc.lr_test(negbin, fit(wide, "negbin", X))
    yield "LR, poisson in genpoisson", jc.lr_test(poisson, fit(y, "genpoisson"))
    yield "LR mixture, poisson in negbin", jc.lr_test(poisson, fit(y, "negbin"))
    yield "LR mixture, poisson in zip", jc.lr_test(poisson, fit(y, "zip"))
    yield "LR mixture, negbin in zinb", jc.lr_test(negbin, fit(wide, "zinb"))
    few = y[: replicates // 8]
    larger = fit(few, "zip", Z=small[: len(few)])
    yield "LR bootstrap, poisson in zip with a zero slope", jc.lr_test(fit(few, "poisson"), larger, replicates=39)
    for method in ("dean", "cameron_trivedi"):
        for form in ("nb2", "nb1"):
            yield f"dispersion, {method}, {form}", jc.dispersion_test(poisson, method, form)
    yield "van den Broek", jc.zero_inflation_test(poisson)
    grades = np.digitize(rng.logistic(eta), [-0.7, 0.3, 1.3])
    yield "proportional odds", jc.proportional_odds_test(fit(grades, "ordinal", X[..., 1:3])).query("term == 'all'")
    for method in ("wald", "lr"):
        yield f"term test, {method} (negbin)", fit(wide, "negbin", X).term_tests(method=method).query("term == 'x3'")
    yield "Ljung-Box, 10 lags", poisson.autocorrelation().query("lag == 10")
    # The two covariates are alike, so neither one's model is closer to the truth.
    both = rng.poisson(np.exp(0.3 + 0.3 * X[..., 1] + 0.3 * X[..., 2]))
    yield "Vuong, two equally wrong models", jc.vuong_test(fit(both, "poisson"), fit(both, "poisson", X[..., [0, 2]]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replicates", type=int, default=4000)
    replicates = parser.parse_args().replicates
    warnings.simplefilter("ignore", jc.FitWarning)
    rng = np.random.default_rng(1)
    print("| test | n = 100 | n = 500 |\n|---|---|---|")
    for found in zip(studies(rng, replicates, 100), studies(rng, replicates, 500), strict=True):
        rejected = [table.p_value.dropna() <= 0.05 for _, table in found]
        cells = [f"{100 * share.mean():.1f} ± {100 * stats.sem(share.astype(float)):.1f}" for share in rejected]
        print(f"| {found[0][0]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
