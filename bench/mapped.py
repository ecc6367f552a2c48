"""Time jax.vmap of jaxcount.pure.fit beside fit_arrays, warm, on JAX's default device.

python bench/mapped.py [--fits 2000] [--rows 1000]
"""

import argparse
import warnings

import jax
from peers import best_of
from workload import simulate

import jaxcount as jc


def row(family, fits, rows):
    data = simulate(family, fits, rows)
    mapped, there = jax.jit(jax.vmap(lambda own: jc.pure.fit(family=family, **own))), jax.device_put(data)
    first, found = best_of(lambda: jax.block_until_ready(mapped(there)), 1)
    ours = best_of(lambda: jax.block_until_ready(mapped(there)), 5)[0]
    theirs = best_of(lambda: jc.fit_arrays(family=family, **data), 6)[0]
    converged = (found.status == jc.pure.Status.CONVERGED).mean()
    return f"| `{family}` | {first:.1f} | {1e3 * ours:,.0f} | {1e3 * theirs:,.0f} | {converged:.1%} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fits", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=1000)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", jc.FitWarning)
    print("| family | first call, s | `vmap`, ms | `fit_arrays`, ms | `CONVERGED` |\n" + "|---" * 5 + "|")
    for family in ("poisson", "negbin", "zinb"):
        print(row(family, args.fits, args.rows), flush=True)


if __name__ == "__main__":
    main()
