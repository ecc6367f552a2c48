"""Time a GPU beside the same machine's cores, warm and as far as tidy(), and check that their answers agree.

    python bench/gpu.py [--only TEXT]

It prints a Markdown table, and exits with 1 if there is no GPU, an answer differs, or a target is missed.
"""

import argparse
import os
import tempfile
import time
import warnings
from functools import partial

import jax
import numpy as np
import startup
from matrix import arrays, table
from peers import best_of
from process import report
from workload import FAMILIES, simulate

# Fits a second, on an H100.
TARGETS = {"200,000 x 1,000 rows, zinb": 300_000}
# So many rows are simulated, and then repeated to make up the batch. The cores fit them once.
DISTINCT = 10_000_000
# Each case's family, fits, rows, interface and kind of data.
CASES = {
    f"{fits:,} x {rows:,} rows{remark}, {family}": (family, fits, rows, interface, kind)
    for families, fits, rows, remark, interface, kind in (
        (["zinb"], 200_000, 1000, "", arrays, {}),
        (FAMILIES, 50_000, 1000, "", arrays, {}),
        (["zinb"], 5000, 1000, "", arrays, {}),
        (["zinb"], 20_000, 200, "", arrays, {}),
        (["zinb"], 500, 100_000, "", arrays, {}),
        (["zinb"], 1, 5_000_000, "", arrays, {}),
        (["zinb"], 10_000, 1000, " in a table", table, {}),
        (["negbin"], 4000, 1000, " of 60 columns", arrays, {"columns": 60}),
        (["zip"], 4000, 1000, " of Poisson data", arrays, {"truth": "poisson"}),
        (["negbin"], 20_000, 300, ", separated", arrays, {"columns": 12, "factor": True, "mean": 0.05}),
    )
    for family in families
}


def differing(fast, slow):
    """How many fits differ in status, or beyond rounding in their likelihood or an estimate."""
    own = slice(len(slow))
    apart = (np.abs(fast.params[own] - slow.params) / slow.std_errors > 1e-4).any(axis=1)
    return ((fast.status[own] != slow.status) | (np.abs(fast.loglik[own] - slow.loglik) > 1e-6) | apart).sum()


def timed(call):
    """The fits, the seconds of a first call, and fits a second after it."""
    began, fits = time.perf_counter(), call()
    return fits, time.perf_counter() - began, len(fits) / best_of(lambda: call().tidy(), 2)[0]


def host_memory():
    """The megabytes that 200,000 zinb fits take beyond their input and results, in a process of their own."""
    with tempfile.TemporaryDirectory() as folder:
        _, peak, held = startup.child(folder, "batch", "zinb", 200_000)
    return peak - held


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default=[""], nargs="+", help="the cases whose names contain one of these")
    only, missed = parser.parse_args().only, False
    # The command line does the same. It leaves room for the second process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if jax.default_backend() == "cpu":
        raise SystemExit("JAX sees no GPU. Install the cuda12 or cuda13 extra.")
    warnings.simplefilter("ignore")
    print(jax.local_devices()[0].device_kind, "with JAX", jax.__version__)
    print("| work | first call, s | fits a second | on the cores | ratio | fits that differ |\n" + "|---" * 6 + "|")
    for name, (family, fits, rows, interface, kind) in CASES.items():
        if any(text in name for text in only):
            data, call = simulate(family, min(fits, DISTINCT // rows), rows, **kind), partial(interface, family)
            with jax.default_device("cpu"):
                slow, _, cores = timed(call(data))
            fast, first, rate = timed(
                call({key: np.concatenate([own] * (fits // len(own))) for key, own in data.items()})
            )
            wrong, short = differing(fast, slow), rate < TARGETS.get(name, 0)
            speeds = f"{rate:,.0f}{', MISSED' * short} | {cores:,.0f} | {rate / cores:.1f}"
            print(f"| {name} | {first:.1f} | {speeds} | {wrong} of {len(slow):,} |", flush=True)
            missed |= short or wrong > 0
    if any(text in "host memory" for text in only):
        extra = host_memory()
        missed |= report([(f"host memory beyond input and results: {extra:,.0f} MB (1,000)", extra < 1000)])
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
