"""Time absorbed effects, GEE and Firth's penalty against the fastest peers, on simulated data.

    python bench/designs.py [--only TEXT]

Ours is the whole warm call, from a data frame to tidy(). A peer has a process on each core, or for one large fit a
thread. It needs Rscript with fixest, geepack, brglm2 and logistf. Exits with 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers import best_of
from process import peak_megabytes, report

import jaxcount as jc

FORMULA, FITS, ROWS, PEER_FITS, LARGE = "y ~ x1 + x2 + x3", 1000, 1000, 200, 5_000_000
# Our options, the peer's name, and the target.
CASES = {
    "absorbed, 250 strata of 4": ({"absorb": "a"}, "fixest", 10),
    "absorbed, 40 strata of 25": ({"absorb": "site"}, "fixest by site", 10),
    "absorbed, 40 crossed with 20": ({"absorb": ["site", "b"]}, "fixest crossed", 10),
    "GEE, exchangeable, 250 clusters of 4": ({"cluster": "a", "correlation": "exchangeable"}, "exchangeable", 20),
    "GEE, ar1, 250 clusters of 4": ({"cluster": "a", "correlation": "ar1", "time": "t"}, "ar1", 20),
    "GEE, exchangeable, 250 clusters of 4, the peer's plain errors": (
        {"cluster": "a", "correlation": "exchangeable", "small_sample": False},
        "exchangeable",
        20,
    ),
    "GEE, exchangeable, 40 clusters of 25": ({"cluster": "site", "correlation": "exchangeable"}, "by site", 20),
    "Firth, Poisson, Wald intervals": ({"penalty": "firth", "small_sample": False}, "brglm2", 20),
    "Firth, logistic, profile intervals": ({"penalty": "firth", "family": "binomial", "trials": 1}, "logistf", 20),
}


def simulate(fits, rows=ROWS, strata=250, second=20, binary=False):
    rng = np.random.default_rng(0)
    row, x, b = np.arange(rows), rng.normal(size=(3, fits, rows)), rng.integers(second, size=(fits, rows))
    a = row * strata // rows if fits > 1 else rng.integers(strata, size=rows)
    eta = (
        0.3 * x[0] - 0.2 * x[1] + 0.1 * x[2] + rng.normal(0, 0.5, (fits, strata))[:, a] + rng.normal(0, 0.3, second)[b]
    )
    y = rng.poisson(np.exp(eta)).clip(0, 1 if binary else None)
    columns = {"y": y.ravel(), "a": np.tile(a, fits), "b": b.ravel()}
    if fits > 1:
        columns |= {"id": np.arange(fits).repeat(rows), "t": np.tile(row % 4, fits), "site": np.tile(row // 25, fits)}
    return pd.DataFrame(columns | {f"x{j + 1}": own.ravel() for j, own in enumerate(x)})


def by_peer(name, data):
    """Its seconds, and each fit's slope for x1."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_numpy(float).T.tofile(path := Path(folder) / "columns")
        script, cores = Path(__file__).with_suffix(".R"), str(os.process_cpu_count())
        command = ["Rscript", script, path, name, cores, str(len(data)), *data]
        spent, *slopes = map(float, subprocess.check_output(command, stderr=subprocess.DEVNULL).split())
    return spent, np.array(slopes)


def batch(name):
    options, peer, target = CASES[name]
    data = simulate(FITS, binary="trials" in options)
    ours, table = best_of(lambda: jc.fit_many(FORMULA, data, by="id", **{"family": "poisson"} | options).tidy(), 3)
    theirs, slopes = by_peer(peer, data[data.id < PEER_FITS])
    own, ratio = table.query("term == 'x1'")[:PEER_FITS], theirs / PEER_FITS / (ours / FITS)
    times = f"{1e3 * ours / FITS:.2f} ms against {1e3 * theirs / PEER_FITS:.1f}, {ratio:.1f} times ({target})"
    return (
        f"{name}: {times}; slopes within {(abs(own.estimate - slopes) / own.std_error).max():.0e} errors",
        ratio >= target,
    )


def large_data():
    return simulate(1, LARGE, 500_000, 5000)


def large_alone():
    """In a process of its own, so that its peak memory is known."""
    data = large_data()
    spent, table = best_of(lambda: jc.fit(FORMULA, data, family="poisson", absorb=["a", "b"]).tidy(), 2)
    print(spent, peak_megabytes(), table.estimate[0], table.std_error[0])


def large(name):
    ours, peak, slope, error = map(float, subprocess.check_output([sys.executable, __file__, "--alone"]).split())
    theirs, slopes = by_peer("fixest large", large_data())
    line = f"{name}: {ours:.1f} s against {theirs:.1f}, {theirs / ours:.1f} times (2), in {peak:,.0f} MB (3,000)"
    return f"{line}; slopes within {abs(slopes[0] - slope) / error:.0e} errors", theirs / ours >= 2 and peak < 3000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="the cases with this text")
    parser.add_argument("--alone", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.alone:
        return large_alone()
    cases = dict.fromkeys(CASES, batch) | {"5,000,000 rows, 500,000 crossed with 5,000": large}
    return max(report([function(name)]) for name, function in cases.items() if args.only in name)


if __name__ == "__main__":
    raise SystemExit(main())
