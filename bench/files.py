"""Time `jaxcount fit` on a large CSV file, as a whole process, on its second run.

    python bench/files.py

Exits with 1 if a target is missed.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from process import measure, report


def hospitals(sites, rows):
    """Simulated sites of 20 to 20,000 rows, shuffled, with columns that the model does not need."""
    rng = np.random.default_rng(1)
    size = rng.lognormal(0, 1.3, sites)
    size = np.r_[20, 20_000, (size[2:] * (rows - 20_020) / size[2:].sum()).clip(20, 20_000).round()].astype(int)
    site = rng.permutation(np.arange(sites).repeat(size))
    age, male, months = rng.uniform(18, 90, len(site)), rng.integers(2, size=len(site)), rng.integers(1, 25, len(site))
    mean = months * np.exp(rng.normal(-2, 0.3, sites)[site] + 0.01 * age + 0.2 * male)
    return pd.DataFrame(
        {
            "patient": np.arange(len(site)),
            "site": np.char.add("H", np.arange(sites).astype(str))[site],
            "age": age.round(1),
            "sex": np.array(["female", "male"])[male],
            "months": months,
            "cost": rng.gamma(2, 500, len(site)).round(2),
            "visits": rng.poisson(mean * rng.gamma(2, 0.5, len(site))),
        }
    )


def second_run(folder, sites, rows):
    hospitals(sites, rows).to_csv(folder / "sites.csv", index=False)
    model = ["visits ~ age + sex", "--family", "negbin", "--exposure", "months", "--by", "site"]
    command = ["-m", "jaxcount", "fit", folder / "sites.csv", *model, "--out", folder / "fits.csv"]
    return [measure(*command, cache=folder / "cache") for _ in range(2)][1]


def main():
    with tempfile.TemporaryDirectory() as folder:
        whole, tenth = second_run(Path(folder), 2000, 2_000_000), second_run(Path(folder), 200, 200_000)
    line = "{:.1f} s, {:.0f} MB".format
    return report(
        [
            (f"2,000,000 rows in 2,000 sites: {line(*whole)} (15 s, 2,000 MB)", whole[0] < 15 and whole[1] < 2000),
            (f"a tenth of that: {line(*tenth)} (linear)", whole[0] < 10 * tenth[0] and whole[1] < 10 * tenth[1]),
        ]
    )


if __name__ == "__main__":
    raise SystemExit(main())
