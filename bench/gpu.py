"""Check a GPU's answers against the CPU's, and time it.

    python bench/gpu.py [--fits 50000]

Exits with 1 if there is no GPU, an answer differs, or the target is missed.
"""

import argparse
import warnings

import jax
import numpy as np
from peers import best_of
from process import report
from workload import FAMILIES, simulate

import jaxcount as jc

# Fits of zinb a second, on an H100.
TARGET = 200_000


def agree(family, data):
    fast = jc.fit_arrays(family=family, **data)
    with jax.default_device(jax.devices("cpu")[0]):
        slow = jc.fit_arrays(family=family, **data)
    apart = np.abs(fast.params - slow.params) / slow.std_errors
    return ((fast.status == slow.status) & ~(np.abs(fast.loglik - slow.loglik) > 1e-6) & ~(apart > 1e-4).any(1)).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fits", type=int, default=50_000)
    fits, results = parser.parse_args().fits, []
    if jax.default_backend() == "cpu":
        raise SystemExit("JAX sees no GPU. Install the cuda12 or cuda13 extra.")
    print(jax.local_devices())
    warnings.simplefilter("ignore")
    for family in FAMILIES:
        for kind, options in {"ordinary": {}, "sparse": {"mean": 0.1, "truth": "poisson"}}.items():
            share = agree(family, simulate(family, 500, 300, **options))
            results.append((f"{family}, {kind} data: {share:.1%} of fits agree with the CPU's", share == 1))
        data = simulate(family, fits, 1000)
        rate = fits / best_of(lambda family=family, data=data: jc.fit_arrays(family=family, **data).tidy())[0]
        results.append((f"{family}: {rate:,.0f} fits of 1,000 rows a second", family != "zinb" or rate >= TARGET))
    return report(results)


if __name__ == "__main__":
    raise SystemExit(main())
