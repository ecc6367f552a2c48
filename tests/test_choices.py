"""Where jaxcount chooses a model, a set of tests, a set of rows or a way to pool, the choice makes no effect."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from datasets import simulated
from pandas.testing import assert_frame_equal
from scipy import stats
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.stats.multitest import multipletests

import jaxcount as jc

DATA = simulated(n=600)


def unequal_dispersions():
    rng, arm = np.random.default_rng(0), np.arange(400) % 2
    alpha = np.where(arm, 1.5, 0.2)
    return pd.DataFrame({"the arm": arm, "t": 2.0, "y": rng.poisson(5 * rng.gamma(1 / alpha, alpha))})


@pytest.mark.slow
def test_a_winner_with_a_rejected_constant_dispersion_is_amended(tmp_path):
    data, formula = unequal_dispersions(), "y ~ `the arm` + offset(log(t))"
    comparison = jc.compare(formula, data, families=["poisson", "genpoisson"])
    best = comparison.best
    assert comparison.fits.get(model="genpoisson").tidy().p_value[1] < 0.001 < 0.05 < best.tidy().p_value[1]
    assert best.model.dispersion == "~ `the arm`"
    assert_frame_equal(best.tidy().drop(columns="model"), jc.fit(best.model, data).tidy())
    assert "against a constant dispersion" in comparison.recommendation
    best.save(tmp_path / "m.json")
    assert jc.load(tmp_path / "m.json").message == best.message
    np.testing.assert_allclose(jc.load(tmp_path / "m.json").predict(data), best.predict())
    assert comparison.fits.best(amend=False)[0].model.dispersion is None
    stated = jc.compare(formula, data, families=["poisson", "genpoisson"], dispersion="~ 1")
    assert stated.best.message == "Converged."


@pytest.mark.slow
def test_a_winner_whose_zeros_depend_on_a_covariate_is_amended():
    rng, X = np.random.default_rng(0), np.column_stack([np.ones(1000), np.arange(1000) % 2])
    y = rng.poisson(1.5, (20, 1000)) * (
        rng.random((20, 1000)) > np.where(np.arange(20)[:, None] < 10, 0.1 + 0.5 * X[:, 1], 0.3)
    )
    best = jc.fit_arrays(y, X, family=["poisson", "zip"]).best()
    amended = best.glance().message.str.contains("constant zero part")
    assert (amended[:10].all(), amended[10:].sum() <= 2) == (True, True)
    assert (best.tidy().query("part == 'count' and term == 'x1'").p_value < 0.05).sum() <= 3
    np.testing.assert_allclose(best[0].predict(X), best[0].predict())


def test_a_small_sample_that_prefers_poisson_keeps_the_width_of_the_negative_binomial():
    data = {"x": np.arange(12) % 2, "y": [2, 9, 5, 4, 1, 6, 7, 12, 3, 5, 4, 8]}
    fits = jc.fit_many("y ~ x", data, family=["poisson", "negbin"])
    best, (poisson, negbin) = fits.best()[0].tidy(), (fit.tidy()[:2] for fit in fits)
    assert_frame_equal(best[["model", "estimate", "std_error"]], poisson[["model", "estimate", "std_error"]])
    np.testing.assert_allclose(best[["conf_low", "conf_high"]], negbin[["conf_low", "conf_high"]], rtol=1e-5)


def test_a_report_does_not_interpret_a_model_that_it_does_not_recommend(tmp_path):
    comparison = jc.compare("y ~ x + g", DATA.assign(y=10 * DATA.y), families=["poisson"])
    comparison.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert (comparison.adequate, "None of these" in page, "model says" in page, "95% interval" in page) == (
        False,
        True,
        False,
        False,
    )


def test_one_model_for_each_predictor_is_one_set_of_tests():
    data = DATA.assign(**{f"z{j}": np.random.default_rng(10 + j).normal(size=600) for j in range(8)})
    table = jc.fit_many({j: f"y ~ x + z{j}" for j in range(8)}, data, family="poisson").tidy(adjust="holm")
    screened = table[table.term.str.startswith("z")]
    np.testing.assert_allclose(screened.p_adjusted, multipletests(screened.p_value, method="holm")[1])
    assert set(table.n_tests) == {8}
    one = jc.fit("y ~ x + g", DATA, family="negbin")
    assert one.tidy(adjust="holm").n_tests.tolist() == [1, 3, 3, 3, 0]
    with pytest.warns(jc.FitWarning, match="nothing is adjusted"):
        one.tidy(adjust="holm", within="term")


@pytest.mark.slow
def test_a_term_is_tested_without_the_interactions_that_contain_it():
    theirs = smf.ols("y ~ x * g", DATA).fit()
    wanted = smf.ols("y ~ x + g", DATA).fit().wald_test_terms(scalar=True).table.statistic["x"]
    wanted *= smf.ols("y ~ x + g", DATA).fit().scale / theirs.scale
    assert jc.fit("y ~ x * g", DATA, family="ols").term_tests().statistic[0] == pytest.approx(wanted, rel=1e-5)
    for options, method in (({}, "wald"), ({}, "lr"), ({"cluster": "site"}, "wald")):
        one, other = (
            jc.fit("y ~ x * g", data, family="poisson", reference={"g": level}, **options).term_tests(method=method)
            for data, level in ((DATA, "a"), (DATA.assign(x=DATA.x + 7), "c"))
        )
        assert_frame_equal(one, other, rtol=1e-4)


def test_a_contrast_is_at_its_own_variables_values_or_at_each_fits_mean():
    data = DATA.assign(part=DATA.y.where(DATA.x < 0))
    fits = jc.fit_many("~ x + I(x**2)", data, family="poisson", outcomes=["y", "part"])
    slope, bend = fits.params[:, 1:].T
    np.testing.assert_allclose(
        fits.contrast("x").estimate, slope + 2 * bend * [data.x.mean(), data.x[data.x < 0].mean()]
    )
    np.testing.assert_allclose(
        fits[0].contrast("x", at={"x": [-1, 2]}).estimate, slope[0] + 2 * bend[0] * np.array([-1, 2])
    )
    with pytest.raises(jc.InputError, match="leave it out of by="):
        jc.fit("y ~ x + g", DATA, family="poisson").contrast("g", by="g")


@pytest.mark.parametrize("spline", ["bs(t, df=4)", "cr(t, df=4, constraints='center')"])
@pytest.mark.slow
def test_each_group_has_its_own_knots(spline, tmp_path):
    data = DATA.assign(t=np.arange(600.0), year=np.arange(600) // 200).sample(frac=1, random_state=0)
    fits, own = jc.fit_many(f"y ~ x + {spline}", data, family="poisson", by="year"), data[data.year == 1]
    alone, second = jc.fit(f"y ~ x + {spline}", own, family="poisson"), fits.get(year=1)
    np.testing.assert_allclose(second.predict(own), alone.predict())
    for call in (
        lambda fit: fit.marginal_effects(),
        lambda fit: fit.contrast("t"),
        lambda fit: fit.contrast("x", at={"t": 250}),
    ):
        np.testing.assert_allclose(
            call(second)[["estimate", "std_error"]], call(alone)[["estimate", "std_error"]], 1e-4
        )
    np.testing.assert_allclose(
        fits.marginal_effects().query("year == 1").estimate, alone.marginal_effects().estimate, 1e-4
    )
    fits.save(tmp_path / "m.json")
    found = jc.load(tmp_path / "m.json").predictions(data).query("year == 1").sort_values("row")
    np.testing.assert_allclose(found.estimate, alone.predict())
    assert set(fits.pool().term) == set(fits.pool("random").term) - {"Intercept"} == {"x"}
    assert jc.Simulator(second).truth(jc.studies.scenarios.Scenario.of({}))["count", "x"] == pytest.approx(
        alone.tidy().estimate[1]
    )
    if spline.startswith("bs"):
        assert fits.predictions(own.drop(columns="year")[:1]).estimate.isna().tolist() == [True, False, True]


@pytest.mark.parametrize("name", ["model", "outcome"])
def test_a_group_column_cannot_take_a_keys_name(name):
    with pytest.raises(jc.InputError, match=name):
        jc.fit_many("y ~ x", DATA.rename(columns={"g": name}), family="poisson", by=name)


@pytest.mark.slow
def test_models_are_scored_on_the_same_rows_with_paired_errors():
    data = DATA.assign(junk=[*"abcdefghij", *["common"] * 590], gaps=DATA.x.where(DATA.index % 20 > 0))
    fits = jc.fit_many({"x": "y ~ x", "junk": "y ~ x + junk", "gaps": "y ~ gaps"}, data, family="poisson")
    scores = fits.cross_validate(5)
    assert scores.n_scored.tolist() == [561] * 3
    assert scores.log_score[0] == pytest.approx(scores.log_score[2])

    fits = jc.fit_many({"small": "y ~ 1", "large": "y ~ x + g"}, DATA, family="poisson", cluster="site")
    scores = fits.log_score(DATA)
    gap = np.subtract(*(stats.poisson.logpmf(DATA.y, fit.predict()) for fit in fits))
    by_site = pd.Series(gap - gap.mean()).groupby(DATA.site).sum()
    assert scores.difference.tolist() == pytest.approx([gap.mean(), 0])
    assert scores.difference_std_error.tolist() == pytest.approx([np.sqrt((by_site**2).sum() * 6 / 5) / 600, 0])


def test_the_first_bin_of_a_histogram_holds_only_zeros():
    y = 1 + np.random.default_rng(4).negative_binomial(1, 0.05, 1000)
    assert jc.fit("y ~ 1", {"y": y}, family="poisson").plot().axes[0].lines[0].get_ydata()[0] == 0


def test_random_effects_have_hartung_and_knapps_interval():
    fits = jc.fit_many("y ~ x", DATA.assign(x=DATA.x * (1 + DATA.site)), family="poisson", by="site")
    own, pooled = fits.tidy().query("term == 'x'"), fits.pool("random", term="x").iloc[0]
    theirs = combine_effects(own.estimate.to_numpy(), own.std_error.to_numpy() ** 2, method_re="dl", use_t=True)
    assert [pooled.conf_low, pooled.conf_high] == pytest.approx(theirs.conf_int(use_t=True)[3])
    reach = stats.t.ppf(0.975, 4) * np.sqrt(theirs.tau2 + theirs.var_hksj_re)
    assert [pooled.prediction_low, pooled.prediction_high] == pytest.approx(
        theirs.mean_effect_re + np.array([-1, 1]) * reach
    )


def test_a_pool_keeps_each_groups_other_coefficients_its_own():
    """Seasons that differ by city, and a pollutant that follows them, once gave an effect that was not there."""
    rng, city, winter = np.random.default_rng(0), np.repeat(np.arange(6), 300), np.tile(np.cos(np.arange(300) / 48), 6)
    swing = 0.04 * (1 + city) * winter
    data = {
        "city": city,
        "winter": winter,
        "pm": 10 * swing + rng.normal(size=1800),
        "y": rng.poisson(40 * np.exp(swing)),
    }
    fits = jc.fit_many("y ~ pm + winter", data, family="poisson", by="city")
    theirs = smf.poisson("y ~ pm + C(city) * winter", pd.DataFrame(data)).fit(disp=0)
    # The profile likelihood's modification moves it by a thousandth of an error.
    assert fits.pool(cluster_sites=False).estimate[0] == pytest.approx(theirs.params["pm"], abs=1e-3 * theirs.bse["pm"])
    pooled = fits.pool(adjust="bonferroni")
    assert (pooled.p_value[0] > 0.05, pooled.df[0], pooled.n_tests[0]) == (True, 5, 2)
    assert fits.select(city=0).pool().status.tolist() == ["too_sparse"] * 2


@pytest.mark.parametrize(("family", "rate", "sd"), [("poisson", 20, 0.3), ("poisson", 0.4, 0), ("binomial", 0.5, 0)])
@pytest.mark.slow
def test_a_pool_with_a_row_for_each_arm_is_unbiased_and_covers(family, rate, sd):
    rng, site, arm = np.random.default_rng(0), np.arange(200) // 2, np.arange(200) % 2
    mean = rate * np.exp((arm - 0.5) * (0.7 + sd * rng.normal(size=(400, 100))[:, site]))
    y, options = (
        (rng.binomial(6, mean / (1 + mean)), {"trials": 6}) if family == "binomial" else (rng.poisson(mean), {})
    )
    data = pd.concat([pd.DataFrame(y.T).add_prefix("y"), pd.DataFrame({"site": site, "arm": arm})], axis=1)
    pooled = jc.fit_many("~ arm", data, family=family, outcomes="y*", by="site", **options).pool()
    assert pooled.estimate.median() == pytest.approx(0.7, abs=0.03)
    assert 0.92 < ((pooled.conf_low < 0.7) & (pooled.conf_high > 0.7)).mean() < 0.98


@pytest.mark.parametrize("cluster_sites", [True, False])
@pytest.mark.slow
def test_a_pool_of_matched_pairs_is_the_ratio_of_the_discordant_ones(cluster_sites):
    y = np.repeat([[0, 1], [1, 0], [0, 0], [1, 1]], [90, 30, 50, 40], axis=0).ravel()
    data = {"y": y, "x": np.arange(len(y)) % 2, "pair": np.arange(len(y)) // 2}
    pooled = jc.fit_many("y ~ x", data, family="binomial", trials=1, by="pair").pool(cluster_sites=cluster_sites)
    assert pooled.estimate[0] == pytest.approx(np.log(3), rel=0.01)
    assert pooled.std_error[0] == pytest.approx(np.sqrt(1 / 90 + 1 / 30), rel=0.02)


def test_a_pool_of_small_binomial_groups_has_the_exact_conditional_estimate():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"set": np.arange(1200) // 4, "x": rng.normal(size=1200)})
    data["y"] = 1 * (rng.logistic(data.x + rng.normal(size=300)[data.set]) > 0)
    pooled = jc.fit_many("y ~ x", data, family="binomial", trials=1, by="set").pool(cluster_sites=False)
    with pytest.warns(UserWarning, match="no within-group variance"):
        theirs = ConditionalLogit(data.y, data[["x"]], groups=data.set).fit(method="newton", disp=0)
    assert pooled.estimate[0] == pytest.approx(theirs.params["x"], abs=0.01 * theirs.bse["x"])


@pytest.mark.parametrize("method", ["joint", "random"])
def test_one_large_site_does_not_pass_for_the_mean(method):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(8), 2)
    months, arm = np.where(site == 0, 3000, 100), np.arange(16) % 2
    y = rng.poisson(months * np.exp((arm - 0.5) * 0.07 * rng.normal(size=(1500, 8))[:, site]))
    data = pd.DataFrame(y.T).add_prefix("y").assign(site=site, arm=arm, months=months)
    fits = jc.fit_many("~ arm", data, family="poisson", outcomes="y*", by="site", exposure="months")
    assert 0.02 < (fits.pool(method, term="arm").p_value < 0.05).mean() < 0.07


@pytest.mark.slow
def test_a_small_samples_winner_allows_for_the_models_that_came_close():
    y = [0, 10, 7, 1, 0, 6, 0, 6, 7, 9, 0, 4, 0, 7, 0, 11, 4, 0, 3, 1]
    fits = jc.fit_many("y ~ arm", {"y": y, "arm": np.arange(20) % 2}, family=["genpoisson", "zinb"], dispersion="~ 1")
    own, weight = fits.tidy().query("term == 'arm'"), fits.rank().aic_weight.to_numpy()
    winner = fits.best().tidy().query("term == 'arm'").iloc[0]
    variance = weight @ ((own.estimate / own.statistic) ** 2 + (own.estimate - winner.estimate) ** 2)
    assert winner.statistic == pytest.approx(winner.estimate / np.sqrt(variance))
    assert fits.best(amend=False).tidy().query("term == 'arm'").p_value.item() < 0.05 < winner.p_value


def test_a_pool_of_empty_arms_has_a_test_and_a_limit():
    data = {"site": np.repeat(range(4), 2), "arm": [0, 1] * 4, "y": [3, 0, 5, 0, 0, 0, 2, 0]}
    fits = jc.fit_many("y ~ arm", data, family="poisson", by="site")
    one = fits.pool(cluster_sites=False, exponentiate=True).iloc[0]
    assert [one.estimate, one.p_value, one.conf_high] == pytest.approx([0, 0.5**10, 20**0.1 - 1], rel=1e-4)
    assert one.p_value < fits.pool().p_value[0] < 0.2


def trial(rng, ratio):
    arm = np.arange(100) % 2
    return {"y": rng.poisson(0.3 * np.where(arm, ratio, 1)), "arm": arm}


def test_summaries_count_every_replicate(tmp_path):
    truth = {"negbin": {("count", "arm"): np.log(0.03), ("dispersion", "alpha"): 0.0}}
    study = jc.sweep(
        trial, "y ~ arm", family="negbin", grid={"ratio": [0.03]}, replicates=200, truth=truth, checkpoint=tmp_path
    )
    table, found = jc.open_study(tmp_path).tidy(), study.performance().set_index("term")
    arm, alpha = (table[table.term == term] for term in ("arm", "alpha"))
    assert found.n_used["arm"] < 100
    assert found.rejection_rate["arm"] == pytest.approx((arm.p_value <= 0.05).mean())
    assert (found.rejection_rate["arm"] > 0.9, found.coverage["arm"] > 0.9) == (True, True)
    assert found.median_estimate["arm"] == -np.inf
    assert (found.bias["alpha"], found.n_used["alpha"]) == (pytest.approx(alpha.estimate.mean()), 200)
