"""Time `jaxcount sweep` as whole processes with nothing compiled, summaries included, and a warm sweep's overhead.

    python bench/sweeps.py

Exits with 1 if a target is missed.
"""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from peers import best_of
from process import measure, report
from scipy import stats

PAPER = Path(__file__).parent.parent / "examples/study_generalized_poisson_or_ordinal.py"


# This file is also the large study.
def generate(rng, n=200):
    x, arm = rng.normal(size=n), rng.integers(2, size=n)
    return {"y": rng.poisson(np.exp(0.8 + 0.3 * x - 0.2 * arm) * rng.gamma(2, 0.5, n)), "x": x, "arm": arm}


models, family, truth = "y ~ x + arm", "negbin", {"x": 0.3, "arm": -0.2}


def sweep(study, *flags):
    with tempfile.TemporaryDirectory() as folder:
        return measure("-m", "jaxcount", "sweep", study, "--out", folder, *flags)


def overheads(replicates=20_000, n=100):
    """A function's sweep and a simulator's, as multiples of the function's draws plus ``fit_arrays``."""
    import jaxcount as jc

    rng = np.random.default_rng(0)
    drawing, tables = best_of(lambda: [generate(rng, n) for _ in range(replicates)], 3)
    y, x, arm = (np.array([own[name] for own in tables]) for name in ("y", "x", "arm"))
    X = np.stack([np.ones_like(x), x, arm], axis=2)
    least = drawing + best_of(lambda: jc.fit_arrays(y, X, family=family), 3)[0]
    covariates = {"x": stats.norm(), "arm": {0: 0.5, 1: 0.5}}
    simulator = jc.Simulator(models, covariates, truth | {"Intercept": 0.8, "alpha": 0.5}, family=family)
    for name, own in (("a function", generate), ("a simulator", simulator)):
        call = partial(jc.sweep, own, models, family=family, grid={"n": [n]}, replicates=replicates)
        ratio = best_of(call, 3)[0] / least
        yield (
            f"{replicates:,} replicates of {n} rows from {name}: {ratio:.2f} times drawing and fitting (1.3)",
            ratio < 1.3,
        )


def main():
    warnings.simplefilter("ignore")
    paper = sweep(PAPER)
    tenth, whole = (sweep(__file__, "--replicates", count) for count in (100_000, 1_000_000))
    line = "{:.1f} s, {:.0f} MB".format
    return report(
        [
            *overheads(),
            (f"generalized Poisson against ordinal: {line(*paper)} (target 30 s)", paper[0] < 30),
            (
                f"1,000,000 negbin fits of 200 rows: {line(*whole)} (180 s, 1,500 MB)",
                whole[0] < 180 and whole[1] < 1500,
            ),
            (f"a tenth of that: {line(*tenth)} (linear, flat)", whole[0] < 11 * tenth[0] and whole[1] < 1.2 * tenth[1]),
        ]
    )


if __name__ == "__main__":
    raise SystemExit(main())
