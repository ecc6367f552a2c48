"""The bias and coverage of each way of pooling, on simulated sites whose true rate ratio is 2.

python bench/pooling.py
"""

import warnings

import numpy as np
from process import report

import jaxcount as jc

REPLICATES, SITES, PER_ARM = 2000, 40, 30
# The rate in the control arm, the negative binomial's alpha, and the spread of the sites' log ratios.
SETTINGS = {"sparse": (0.08, 0, 0), "sparse, overdispersed": (0.08, 1, 0), "dense": (3, 0, 0), "unlike": (3, 0, 0.2)}
METHODS = {"default": {}, "cluster_sites": {"cluster_sites": True}, "fixed": {"method": "fixed"}}
METHODS["random"] = {"method": "random"}


def fits_of(rate, alpha, spread):
    rng, row = np.random.default_rng(1), np.arange(2 * SITES * PER_ARM)
    arm, site = row % 2, row // (2 * PER_ARM)
    # The ratio of the mean counts is 2 whatever the spread.
    mean = rate * (2 * rng.lognormal(-(spread**2) / 2, spread, (REPLICATES, SITES))[:, site]) ** arm
    y = rng.poisson(mean * (rng.gamma(1 / alpha, alpha, mean.shape) if alpha else 1))
    table = {f"y{number}": column for number, column in enumerate(y)} | {"arm": arm, "site": site}
    return jc.fit_many("~ arm", table, family="poisson", outcomes="y*", by="site")


def main():
    warnings.simplefilter("ignore", jc.FitWarning)
    results = []
    for setting, values in SETTINGS.items():
        fits = fits_of(*values)
        for method, options in METHODS.items():
            pooled = fits.pool(exponentiate=True, **options).query("term == 'arm'")
            ratio, covered = np.exp(np.log(pooled.estimate).mean()), (pooled.conf_low < 2) & (pooled.conf_high > 2)
            line = f"{setting:22}{method:14}ratio {ratio:.2f}, coverage {100 * covered.mean():.1f}%"
            print(line, f"(Monte Carlo error {100 * covered.sem():.1f})")
            if method == ("cluster_sites" if setting == "unlike" else "default"):
                results.append((line, abs(ratio - 2) < 0.03 and abs(covered.mean() - 0.95) < 0.015))
    return report(results)


if __name__ == "__main__":
    raise SystemExit(main())
