"""Time `jaxcount sweep` as whole processes with nothing compiled, summaries included.

    python bench/sweeps.py

Exits with 1 if a target is missed.
"""

import tempfile
from pathlib import Path

import numpy as np
from process import measure, report

PAPER = Path(__file__).parent.parent / "examples/study_generalized_poisson_or_ordinal.py"


# This file is also the large study.
def generate(rng):
    x, arm = rng.normal(size=200), rng.integers(2, size=200)
    return {"y": rng.poisson(np.exp(0.8 + 0.3 * x - 0.2 * arm) * rng.gamma(2, 0.5, 200)), "x": x, "arm": arm}


models, family, truth = "y ~ x + arm", "negbin", {"x": 0.3, "arm": -0.2}


def sweep(study, *flags):
    with tempfile.TemporaryDirectory() as folder:
        return measure("-m", "jaxcount", "sweep", study, "--out", folder, *flags)


def main():
    paper = sweep(PAPER)
    tenth, whole = (sweep(__file__, "--replicates", count) for count in (100_000, 1_000_000))
    line = "{:.1f} s, {:.0f} MB".format
    return report(
        [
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
