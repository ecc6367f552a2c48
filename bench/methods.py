"""Time each public method and command, warm, as a multiple of the fit that it follows.

    python bench/methods.py [--only TEXT] [--jobs TEXT]

It prints a Markdown table for each job, and exits with 1 if a target is missed.
"""

import argparse
import io
import tempfile
import warnings
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from peers import best_of

import jaxcount as jc
from jaxcount.cli.main import main as command

FORMULA = "y ~ age + arm + ward"
# Sites, rows in each, and levels of the factor.
JOBS = {
    "one fit of 400 rows": (1, 400, 4),
    "one of 300,000": (1, 300_000, 4),
    "600 of 700": (600, 700, 4),
    "one of 20,000 with 300 levels": (1, 20_000, 300),
}
TARGETS = {
    ("quantile residuals", "600 of 700"): 15,
    ("contrast", "one of 20,000 with 300 levels"): 3,
    ("marginal_effects", "one of 20,000 with 300 levels"): 3,
}


def simulate(sites, rows, levels):
    rng, n = np.random.default_rng(5), sites * rows
    age, arm, ward = rng.uniform(20, 80, n), rng.integers(2, size=n), rng.integers(levels, size=n)
    mean = np.exp(0.2 + 0.015 * age - 0.2 * arm + 0.2 * np.sin(ward))
    columns = {"y": rng.poisson(mean * rng.gamma(2, 0.5, n)), "age": age, "arm": arm, "site": np.arange(n) // rows}
    return pd.DataFrame(columns | {"ward": [f"w{own}" for own in ward], "unit": rng.integers(20, size=n)})


def fitted(data, formula=FORMULA, family="negbin"):
    if data.site.max():
        return jc.fit_many(formula, data, family=family, by="site")
    return jc.fit(formula, data, family=family)


def quietly(*arguments):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        command(list(map(str, arguments)))


def methods(data, folder):
    """What is timed, by name."""
    fit, poisson, smaller = fitted(data), fitted(data, family="poisson"), fitted(data, "y ~ age + ward")
    many, by = isinstance(fit, jc.Fits), ["--by", "site"] * int(data.site.max() > 0)
    fit.save(saved := folder / "model.json")
    data.to_parquet(file := folder / "data.parquet")
    plain = (
        *("tidy", "glance", "summary", "term_tests", "marginal_effects", "predictions", "augment", "residuals"),
        *("expected_frequencies", "goodness_of_fit", "autocorrelation", "cross_validate"),
        *(("pool",) if many else ("predict", "simulate")),
    )
    found = {name: getattr(fit, name) for name in plain} | {
        "quantile residuals": lambda: fit.residuals("quantile"),
        "deviance residuals": lambda: fit.residuals("deviance"),
        "term_tests by likelihood ratio": lambda: fit.term_tests(method="lr"),
        "contrast": lambda: fit.contrast("ward"),
        "contrast by a factor": lambda: fit.contrast("arm", by="ward"),
        "curve": lambda: fit.curve("age"),
        "predictions of outcomes": lambda: fit.predictions(kind="outcome"),
        "distribution": lambda: fit.distribution(max_count=10),
        "observed_expected": lambda: fit.observed_expected("unit"),
        "log_score": lambda: fit.log_score(data),
        "lr_test": lambda: jc.lr_test(smaller, fit),
        "vuong_test": lambda: jc.vuong_test(smaller, poisson),
        "dispersion_test": lambda: jc.dispersion_test(poisson),
        "zero_inflation_test": lambda: jc.zero_inflation_test(poisson),
        "describe_counts": lambda: jc.describe_counts(data, "y", by="site"),
        "incidence_rates": lambda: jc.incidence_rates(data, "y", exposure="age", by="site"),
        "table": lambda: str(jc.table(fit[:6] if many else fit)),
        "plot": lambda: (fit.plot("overview", term="arm") if many else fit.plot()).savefig(io.BytesIO()),
        "save": lambda: fit.save(folder / "again.json"),
        "load": lambda: jc.load(saved),
        "jaxcount fit": lambda: quietly("fit", file, FORMULA, "--family", "negbin", *by, "--no-cache"),
        "jaxcount predict": lambda: quietly("predict", saved, file, "--out", folder / "out.parquet", "--no-cache"),
    }
    if data.ward.nunique() < 10:
        found["profile intervals"] = lambda: fit.tidy(interval="profile")
    return found | ({"report": lambda: fit.report(folder / "report.html")} if many else {})


def seconds(call):
    first = best_of(call, 1)[0]
    return min(first, best_of(call, int(np.clip(0.5 / first, 2 if first < 3 else 1, 10)))[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default=[""], nargs="+", help="the methods whose names contain one of these")
    parser.add_argument("--jobs", default=[""], nargs="+", help="the same for the jobs")
    args, missed = parser.parse_args(), False
    warnings.simplefilter("ignore")
    for job in (job for job in JOBS if any(text in job for text in args.jobs)):
        with tempfile.TemporaryDirectory() as folder:
            data = simulate(*JOBS[job])
            calls, unit = methods(data, Path(folder)), seconds(partial(fitted, data))
            print(f"\n| {job} | ms | times the fit |\n|---|---|---|\n| the fit | {1e3 * unit:,.0f} | 1 |")
            for name in (name for name in calls if any(text in name for text in args.only)):
                own = seconds(calls[name])
                missed |= (over := own / unit > TARGETS.get((name, job), np.inf))
                print(f"| {name} | {1e3 * own:,.0f} | {own / unit:.1f}{', MISSED' * over} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
