"""Residuals, frequencies, baselines and held-out scores."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from datasets import FAMILIES, formula, simulated, slow_but
from scipy import stats

import jaxcount as jc

DATA = simulated(n=900)


def test_residuals_and_pseudo_r2_match_statsmodels():
    fit, theirs = (
        jc.fit("y ~ x + g", DATA, family="poisson"),
        smf.glm("y ~ x + g", DATA, family=sm.families.Poisson()).fit(),
    )
    for kind in ("response", "pearson", "deviance"):
        np.testing.assert_allclose(fit.residuals(kind), getattr(theirs, f"resid_{kind}"), atol=1e-6)
    assert fit.goodness_of_fit().pseudo_r2[0] == pytest.approx(theirs.pseudo_rsquared("mcf"))
    want = sm.stats.acorr_ljungbox(theirs.resid_pearson, 5)
    np.testing.assert_allclose(fit.autocorrelation(5)[["ljung_box", "p_value"]], want, rtol=1e-5)


@pytest.mark.parametrize("family", slow_but([name for name in FAMILIES if name != "quasipoisson"], "poisson", "negbin"))
def test_data_simulated_from_a_fit_pass_its_checks(family):
    data = simulated(family, 3000)
    data["y"] = jc.fit(formula(family), data, family=family).simulate(seed=1)
    fit = jc.fit(formula(family), data, family=family)
    assert stats.kstest(fit.residuals("quantile"), "norm").pvalue > 0.01
    goodness = fit.goodness_of_fit().iloc[0]
    assert goodness.dispersion == pytest.approx(1, abs=0.12) or family == "ols"
    assert goodness.deviance == pytest.approx((fit.residuals("deviance") ** 2).sum())
    assert goodness.baseline_loglik < fit.loglik
    if family != "ols":
        table = fit.expected_frequencies()
        assert table.observed.sum() == 3000
        assert np.abs(table.observed - table.expected).sum() < 0.1 * 3000


@pytest.mark.slow
def test_the_baseline_is_the_intercept_only_model_with_the_same_exposure():
    data = DATA.assign(t=1 + DATA.site)
    fit, empty = (jc.fit(text, data, family="zip", exposure="t") for text in ("y ~ x + g | x", "y ~ 1"))
    assert fit.goodness_of_fit().baseline_aic[0] == pytest.approx(empty.aic)


def test_separated_rows_do_not_dilute_the_dispersion():
    data = DATA.assign(y=DATA.y * (DATA.g != "c"))
    full, rest = (
        jc.fit("y ~ x + g", rows, family="poisson") for rows in (data, data.assign(y=data.y.mask(data.g == "c")))
    )
    assert full.goodness_of_fit().dispersion[0] == pytest.approx(rest.goodness_of_fit().dispersion[0])


def test_a_logit_hurdle_expects_exactly_the_observed_zeros():
    first = jc.fit("y ~ x + g | x", DATA, family="hurdle_poisson").expected_frequencies(0).iloc[0]
    assert first.expected == pytest.approx(first.observed)


def test_quasi_poisson_has_frequencies_only_under_a_stated_pmf():
    fit = jc.fit("y ~ x + g", DATA, family="quasipoisson")
    with pytest.raises(jc.InputError, match="no distribution"):
        fit.expected_frequencies()
    scale = fit.glance().scale[0]
    want = stats.nbinom.pmf(np.arange(4)[:, None], fit.predict() / (scale - 1), 1 / scale).sum(axis=1)
    np.testing.assert_allclose(fit.expected_frequencies(3, pmf="negbin1").expected, want)


def test_batched_checks_are_each_fits_own_and_point_to_the_tables_rows():
    data = DATA.assign(y=DATA.y.mask(DATA.index % 9 == 0) * ~DATA.site.isin([3, 5]))  # Its neighbours fail.
    fits, alone = (
        jc.fit_many("y ~ x + g", data, family="negbin", by="site"),
        jc.fit("y ~ x + g", data[data.site == 4], family="negbin"),
    )
    residuals = fits.residuals().query("site == 4")
    assert list(residuals.row) == list(data[data.site == 4].dropna().index)
    np.testing.assert_allclose(residuals.residual, alone.residuals(), rtol=1e-6)
    for method in ("expected_frequencies", "goodness_of_fit", "autocorrelation"):
        table = getattr(fits, method)()
        np.testing.assert_allclose(table.query("site == 4").drop(columns="site"), getattr(alone, method)(), rtol=1e-6)
        assert table.query("site == 3").iloc[:, -1].isna().all()
    for method in ("marginal_effects", "term_tests", "predictions"):
        found, own = (getattr(model, method)().select_dtypes(float) for model in (fits.select(site=[3, 4, 5]), alone))
        np.testing.assert_allclose(found.dropna(), own, rtol=1e-5)


def test_leave_one_out_is_a_refit_for_each_row():
    data = simulated(n=40)
    scores = [jc.fit("y ~ x + g", data.drop(row), family="poisson").predict(data.loc[[row]])[0] for row in data.index]
    got = jc.fit("y ~ x + g", data, family="poisson").cross_validate(40).iloc[0]
    assert got.log_score == pytest.approx(stats.poisson.logpmf(data.y, scores).mean())
    assert (got.n_scored, got.n_unscored, got.hard_folds) == (40, 0, 0)


@pytest.mark.slow
def test_cross_validation_prefers_the_true_family_and_scores_every_weighted_row():
    fits = jc.fit_many("y ~ x + g | x", DATA.assign(w=1 + DATA.site % 2), family=["poisson", "zinb"], weights="w")
    table = fits.cross_validate(5)
    assert table.log_score[1] > table.log_score[0] + 0.1
    assert list(table.n_scored) == list(fits.glance().n_obs)


@pytest.mark.slow
def test_the_held_out_score_of_the_training_rows_is_the_mean_log_likelihood():
    fits = jc.fit_many("y ~ x + g", DATA, family=["negbin", "ordinal"])
    np.testing.assert_allclose(fits.log_score(DATA).log_score, fits.loglik / 900)
    assert list(np.isfinite(fits.log_score(DATA.assign(y=500)).log_score)) == [True, False]


def test_new_rows_that_name_their_site_are_scored_by_its_fit_alone():
    train, new = DATA[::2], DATA[1::2].query("site != 2")
    fits = jc.fit_many("y ~ x", train, family=["poisson", "negbin"], by="site")
    table = fits.log_score(new)
    assert 2 not in set(table.site)
    for row in table.itertuples():
        alone = fits.get(site=row.site, model=row.model).log_score(new[new.site == row.site])
        assert (row.log_score, row.n_scored) == pytest.approx((alone.log_score[0], alone.n_scored[0]))
    assert set(fits.log_score(new.drop(columns="site")).n_scored) == {len(new)}


@pytest.mark.parametrize("seed", [0, None])
def test_rivals_share_their_folds_though_only_one_has_clusters(seed):
    models = {
        "plain": jc.Model("y ~ x", family="poisson"),
        "clustered": jc.Model("y ~ x", family="poisson", cluster="site"),
    }
    found = jc.fit_many(models, DATA).cross_validate(3, seed=seed)
    assert found.log_score[0] == pytest.approx(found.log_score[1], rel=1e-10)
    assert found.std_error[0] == pytest.approx(found.std_error[1], rel=1e-8)


def test_rivals_share_their_folds_though_one_lacks_a_group():
    fits = jc.fit_many({"a": "y ~ x", "b": "y ~ x"}, DATA, family="poisson", by="site")
    assert fits[1:].cross_validate(folds=5.0).difference.abs().max() < 1e-10
    with pytest.raises(jc.InputError, match="folds must be a whole number"):
        fits.cross_validate(2.5)


def test_an_event_in_a_separated_arm_is_impossible_and_does_not_decide_between_rivals():
    data = {"arm": [*"a" * 10, *"b" * 10], "x": np.arange(20) % 3, "y": [1, 0, 2, 1, 0, 1, 3, 0, 1, 1, *[0] * 9, 1]}
    fits = jc.fit_many({"arm": "y ~ arm", "both": "y ~ arm + x", "none": "y ~ 1"}, data, family="poisson")
    assert np.isneginf(fits.cross_validate(20).difference).tolist() == [True, True, False]
    found = fits[:2].cross_validate(20)
    assert np.isneginf(found.log_score).all()
    assert -1 < found.difference.min() < found.difference.max() == 0
