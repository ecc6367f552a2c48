"""Absorbed effects, against fixest and against the same model with a column for each level."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from datasets import assert_pinned, assert_same_fit, assert_same_table, cities, public, slow
from numpy.testing import assert_allclose

import jaxcount as jc

ROADS = "fatal ~ beertax + unemp", "Fatalities", {"absorb": ["state", "year"], "exposure": "pop"}
CASES = {
    "two factors": ROADS,
    "two factors, cluster": (*ROADS[:2], ROADS[2] | {"cluster": "state"}),
    "two factors, sandwich": (*ROADS[:2], ROADS[2] | {"cov": "sandwich"}),
    "strata": ("rare ~ pm + temp", None, {"absorb": "city:month:weekday"}),
    "three factors": ("rare ~ pm + temp", None, {"absorb": ["city", "month", "weekday"]}),
    "quasipoisson": ("y ~ V4 + I(period * lbase)", "epil", {"absorb": "subject", "family": "quasipoisson"}),
    "hac, panel": (*ROADS[:2], {"absorb": "state", "cov": "hac", "lags": 2, "time": "year", "cluster": "state"}),
}


def panel(seed=0, mean=2.0):
    """Twelve wards in six years. The first ward has no events."""
    rng = np.random.default_rng(seed)
    ward, year = np.divmod(np.arange(216) // 3, 6)
    x, z = rng.normal(size=(2, 216))
    y = rng.poisson(mean * np.exp(0.3 * x + rng.normal(0, 0.5, 12)[ward] + 0.1 * year)) * (ward > 0)
    return pd.DataFrame({"y": y, "x": x, "z": z, "ward": ward, "year": year, "w": rng.integers(3, size=216)})


def fitted(data, formula="y ~ x + z", **options):
    return jc.fit(formula, data, **{"family": "poisson", "absorb": ["ward", "year"]} | options)


@pytest.mark.parametrize("name", [name if "," not in name else slow(name) for name in CASES])
def test_they_match_fixest(name):
    formula, data, options = CASES[name]
    fit = jc.fit(formula, public(data) if data else cities(), small_sample=False, **{"family": "poisson"} | options)
    assert_pinned(fit.tidy(), name, loglik=fit.loglik, n=fit.n_obs - fit.glance().n_rows_aside[0])


@pytest.mark.slow
@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_they_are_the_model_with_a_column_for_each_level(family):
    data = panel()
    kept, fit = data[data.ward > 0], fitted(data, family=family)
    whole = jc.fit("y ~ x + z + C(ward) + C(year)", kept, family=family)
    assert_same_table(fit.tidy(), whole.tidy()[1:3])
    assert (fit.k, fit.n_obs, fit.status) == (whole.k + 1, whole.n_obs + 18, "converged")
    assert list(fit.glance().loc[0, ["n_absorbed", "n_levels_aside", "n_rows_aside"]]) == [16, 1, 18]
    assert_allclose(fit.predict(), np.r_[np.zeros(18), whole.predict()], 1e-6, 1e-30)
    assert_allclose(
        fit.goodness_of_fit()[["dispersion", "deviance"]], whole.goodness_of_fit()[["dispersion", "deviance"]]
    )
    assert_allclose(fit.tidy(interval="profile").conf_low, whole.tidy(interval="profile").conf_low[1:3], 1e-4)
    if family == "poisson":
        assert fit.bic == pytest.approx(jc.fit("y ~ x + z + C(ward) + C(year)", data, family=family).bic)
        assert_allclose(fit.term_tests(method="lr").statistic, whole.term_tests(method="lr").statistic[:2], 1e-5)
        one = fitted(data, absorb="ward").predictions(kept)
        assert_same_table(
            one.assign(term=0), jc.fit("y ~ x + z + C(ward)", kept, family=family).predictions().assign(term=0)
        )


def test_huge_effects_of_levels_that_are_barely_linked():
    rng, row = np.random.default_rng(0), np.arange(180)
    data = pd.DataFrame(
        {"ward": row // 12, "year": (row + 6) // 12, "x": rng.normal(size=180), "z": rng.normal(size=180)}
    )
    data["y"] = rng.poisson(np.exp(9 + 2 * data.x + rng.normal(0, 2, 15)[data.ward] + rng.normal(0, 2, 16)[data.year]))
    whole = sm.GLM.from_formula("y ~ x + z + C(ward) + C(year)", data, family=sm.families.Poisson()).fit(tol=1e-12)
    assert_allclose(fitted(data).predict(), whole.fittedvalues, 1e-6)


def test_what_the_levels_explain_is_aliased():
    data = panel().eval("size = ward * 1.5 + year ** 2").eval("twin = x + year")
    fit = fitted(data, "y ~ size + x")
    assert "absorbed levels" in fit.message
    assert list(fit.tidy().term) == ["size", "x"]
    assert np.isnan(fit.tidy().estimate[0])
    assert fitted(data, "y ~ x + twin").tidy().estimate[0] == pytest.approx(fit.tidy().estimate[1])
    assert np.isnan(fitted(data, "y ~ x + twin").tidy().estimate[1])


@pytest.mark.slow
def test_separation_has_its_sign_test_and_limit():
    data = panel().assign(z=lambda own: 1.0 * ((own.year > 3) & (own.ward == 5)))
    data = data.assign(y=data.y * (1 - data.z))[data.ward > 0]
    found, whole = fitted(data).tidy(), jc.fit("y ~ x + z + C(ward) + C(year)", data, family="poisson").tidy()
    assert (found.estimate[1], found.status[1]) == (-np.inf, "separated")
    assert_allclose(found[["estimate", "p_value", "conf_high"]], whole[["estimate", "p_value", "conf_high"]][1:3], 5e-3)
    assert fitted(data, cov="sandwich").tidy().conf_high[1] < 0


def test_a_batch_gives_each_fit_its_own_answer():
    tables = [panel(1), panel(2, 0.05), panel(3, 1e6), panel().assign(y=0), panel().assign(y=np.nan), panel()[30:31]]
    whole = pd.concat(own.assign(site=number) for number, own in enumerate(tables)).sample(frac=1, random_state=0)
    fits = jc.fit_many("y ~ x + z", whole, family="poisson", absorb=["ward", "year"], by="site")
    assert list(fits.status) == ["converged"] * 3 + ["degenerate"] * 2 + ["converged"]
    assert fits[5].tidy().estimate.isna().all()
    for fit, own in zip(fits, tables[:3], strict=False):
        assert_same_fit(fit, fitted(own))
    X, labels = np.stack([np.ones(216), tables[0].x, tables[0].z], 1), [tables[0].ward, tables[0].year]
    assert_allclose(jc.fit_arrays(tables[0].y, X, family="poisson", absorb=labels).params, fits.params[:1], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("cov", ["model", "sandwich"])
def test_weights_are_repeated_rows(cov):
    data = panel()
    assert_same_fit(fitted(data, weights="w", cov=cov), fitted(data.loc[data.index.repeat(data.w)], cov=cov))


def test_levels_that_no_rows_link_are_counted_and_not_predicted(tmp_path):
    data = panel().query("ward > 0 and (ward < 6) == (year < 3)")
    fit, new = fitted(data), pd.DataFrame({"x": 0, "z": 0, "ward": [1, 1, 99], "year": [0, 5, 0]})
    assert fit.k == 2 + 11 + 6 - 2
    assert list(np.isnan(fit.predict(new))) == [False, True, True]
    fit.save(tmp_path / "m.json")
    again = jc.load(tmp_path / "m.json")
    pd.testing.assert_frame_equal(again.predictions(new), fit.predictions(new))
    pd.testing.assert_frame_equal(again.glance(), fit.glance())
