"""Fits with random effects, against values confirmed with other software and against a plain grid."""

import numpy as np
import pandas as pd
import pytest
from datasets import FOLDER, PACKAGES, cases, public, slow_but
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import jaxcount as jc
from jaxcount.families import rowwise
from jaxcount.results.predict import at_rows

CASES = cases("mixed")


def rows_of(case):
    name = case["data"].removesuffix(".csv")
    return public(name) if name in PACKAGES else pd.read_csv(FOLDER / "mixed" / case["data"])


@pytest.mark.parametrize("name", slow_but(CASES, "sparse_cohort", "sparse_cohort_laplace"))
def test_matches_reference(name):
    case = CASES[name]
    fit = jc.fit(case["formula"], rows_of(case), family=case["family"], small_sample=False, **case["options"])
    assert (fit.status, fit.n_obs, fit.k) == (case.get("status", "converged"), case["n"], case["k"])
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-4)
    table = fit.tidy().set_index(["part", "term"])
    for coef in case["coef"]:
        row, error = table.loc[coef["part"], coef["term"]], coef["std_error"] or np.nan
        assert row.estimate == pytest.approx(coef["estimate"], abs=2e-3 * np.nan_to_num(error))
        assert row.std_error == pytest.approx(error, rel=3e-3, nan_ok=True)
    for coef in case.get("unidentified", ()):
        assert np.isinf(table.estimate[coef["part"], coef["term"]])
    if name != "huge_counts":
        assert (fit.glance().quadrature[0] == 1) == (case["integral"] == "laplace")


def on_a_grid(fit, data, sd):
    """The log-likelihood by the trapezoid rule, from each row's predictors and the family's own probabilities."""

    at, grid, total = at_rows(fit._fitted), np.linspace(-8, 8, 321), []
    for u in grid:
        log_prob = rowwise.log_prob(
            fit.model.distribution, data.y.to_numpy(float), at | {"count": at["count"] + sd * u}
        )
        total.append(np.bincount(data.site, log_prob) - u * u / 2)
    return (special.logsumexp(total, axis=0) + np.log(0.05 / np.sqrt(2 * np.pi))).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("genpoisson", {}),
        ("continuation_ratio", {}),
        ("ordinal", {"nominal": "~ x"}),
    ],
)
def test_other_families_and_options_agree_with_a_grid(family, options):
    rng, site = np.random.default_rng(3), np.arange(400) % 25
    x, effects = rng.uniform(-1, 1, 400), rng.normal(0, 0.7, 25)
    y = rng.poisson(np.exp(0.5 + 0.4 * x + effects[site]) * rng.gamma(3, 1 / 3, 400))
    data = pd.DataFrame({"y": y if family.endswith(("poisson", "bin")) else y.clip(0, 3), "x": x, "site": site})
    fit = jc.fit("y ~ x + (1 | site)", data, family=family, **options)
    sd = fit.tidy().query("part == 'random'").estimate.item()
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(on_a_grid(fit, data, sd), abs=1e-4)
    assert max(on_a_grid(fit, data, sd * factor) for factor in (0.98, 1.02)) < fit.loglik
    assert np.corrcoef(fit.random_effects().estimate, effects)[0, 1] > 0.8


@pytest.mark.slow
def test_a_sparse_cohort_in_sites_is_integrated_exactly():
    rng, man = np.random.default_rng(1), np.arange(1500) // 3
    site, x = man % 10, rng.normal(size=1500)
    y = rng.poisson(np.exp(-2.8 + 0.3 * x + rng.normal(0, 0.6, 10)[site] + rng.normal(0, 1.3, 500)[man]))
    data, grid = pd.DataFrame({"y": y, "x": x, "site": site, "man": man}), np.linspace(-7, 7, 71)
    weights = np.log(0.2) + stats.norm.logpdf(grid)

    def loglik(params):
        effects, linear = params[2] * grid[:, None] + params[3] * grid, params[0] + params[1] * x
        men = np.bincount(man, y)[:, None, None] * effects - np.bincount(man, np.exp(linear))[:, None, None] * np.exp(
            effects
        )
        sites = special.logsumexp(men + weights, axis=2).reshape(50, 10, -1).sum(axis=0)
        return special.logsumexp(sites + weights, axis=1).sum() + (y * linear - special.gammaln(y + 1)).sum()

    fit, laplace = (jc.fit("y ~ x + (1 | site/man)", data, family="poisson", quadrature=own) for own in (None, 1))
    params, errors = fit.tidy()[["estimate", "std_error"]].to_numpy().T
    assert (fit.status, fit.glance().quadrature[0] > 1) == ("converged", True)
    assert fit.loglik == pytest.approx(loglik(params), abs=1e-4)
    assert np.abs(approx_fprime(params, loglik, centered=True) * errors).max() < 1e-3
    np.testing.assert_allclose(errors, np.diag(np.linalg.inv(-approx_hess(params, loglik))) ** 0.5, rtol=3e-3)
    assert abs(laplace.loglik - fit.loglik) > 1
