"""Tests and intervals with few rows, events or clusters, against textbook formulas written with whole hat matrices."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from datasets import simulated
from pandas.testing import assert_frame_equal
from scipy import linalg, stats

import jaxcount as jc
from jaxcount.results.tidy import wald

DATA = simulated("poisson", n=300).assign(site=lambda d: np.floor(8 * (d.index / 300) ** 1.5).astype(int))
DATA = DATA.assign(g=np.array(["a", "b", "c"])[DATA.site % 3], row=np.arange(300))
INFERENCE = ["estimate", "std_error", "statistic", "df", "p_value", "conf_low", "conf_high"]


def design(data):
    return np.column_stack([np.ones(len(data)), data.x, data.g == "b", data.g == "c"])


def cr2(X, y, mu, labels, contrasts):
    """Bell and McCaffrey's covariance of a Poisson fit's contrasts, and Tipton's degrees of freedom for them."""
    Z, residuals = X * np.sqrt(mu)[:, None], (y - mu) / np.sqrt(mu)
    bread = np.linalg.inv(Z.T @ Z)
    left, pulls = np.eye(len(y)) - Z @ bread @ Z.T, []
    for own in (labels == label for label in np.unique(labels)):
        pull = np.zeros((len(y), len(contrasts)))
        pull[own] = (
            linalg.sqrtm(linalg.pinvh(left[np.ix_(own, own)], atol=1e-8) + 1e-14 * np.eye(own.sum())).real
            @ Z[own]
            @ bread
            @ contrasts.T
        )
        pulls.append(pull)
    covariance = sum(np.outer(residuals @ pull, residuals @ pull) for pull in pulls)
    unit = np.linalg.inv(linalg.sqrtm(contrasts @ bread @ contrasts.T))
    pulls, q = np.array([left @ pull @ unit for pull in pulls]), len(contrasts)
    products = np.einsum("gia,hib->ghab", pulls, pulls)
    return covariance, q * (q + 1) / (
        np.einsum("ghab,ghba", products, products) + np.einsum("ghaa,ghbb", products, products)
    )


def textbook(fit, data, labels, contrasts):
    return cr2(design(data), data.y.to_numpy(), fit.predict(), data[labels].to_numpy(), np.atleast_2d(contrasts))


def test_cluster_errors_are_cr2_with_bell_and_mccaffreys_degrees_of_freedom():
    fit = jc.fit("y ~ x + g", DATA.sample(frac=1, random_state=0).sort_values("x"), family="poisson", cluster="site")
    data, table = DATA.sort_values("x"), fit.tidy()
    np.testing.assert_allclose(fit.vcov(), textbook(fit, data, "site", np.eye(4))[0], rtol=1e-4)
    np.testing.assert_allclose(table.df, [textbook(fit, data, "site", own)[1] for own in np.eye(4)], rtol=1e-4)
    np.testing.assert_allclose(table.p_value, 2 * stats.t.sf(abs(table.estimate / table.std_error), table.df))

    contrast, (variance, df) = fit.contrast({"g[T.b]": 1, "g[T.c]": -1}), textbook(fit, data, "site", [0, 0, 1, -1])
    assert [contrast.std_error[0] ** 2, contrast.df[0]] == pytest.approx([variance.item(), df], rel=1e-4)

    (covariance, df), slopes = textbook(fit, data, "site", np.eye(4)[2:]), table.estimate[2:].to_numpy()
    hotelling = slopes @ np.linalg.solve(covariance, slopes) * (df - 1) / (2 * df)
    test = fit.term_tests().iloc[1]
    assert [test.df_denominator, test.p_value] == pytest.approx([df - 1, stats.f.sf(hotelling, 2, df - 1)], rel=1e-4)


def test_sandwich_errors_are_hc2_and_their_degrees_of_freedom_a_close_lower_bound():
    fit = jc.fit("y ~ x + g", DATA, family="poisson", cov="sandwich")
    np.testing.assert_allclose(fit.vcov(), textbook(fit, DATA, "row", np.eye(4))[0], rtol=1e-4)
    share = fit.tidy().df / [textbook(fit, DATA, "row", own)[1] for own in np.eye(4)]
    assert share.between(0.95, 1 + 1e-6).all()
    ours = jc.fit("y ~ x + g", DATA, family="ols", cov="sandwich").tidy().set_index("term").std_error
    assert ours.to_dict() == pytest.approx(smf.ols("y ~ x + g", DATA).fit(cov_type="HC2").bse.to_dict(), rel=1e-5)


@pytest.mark.parametrize("errors", [{"cov": "sandwich"}, {"cluster": "site"}])
def test_frequencies_are_repeated_rows(errors):
    data = DATA.assign(w=1 + DATA.row % 3)
    one, other = (
        jc.fit("y ~ x + g", rows, family="poisson", weights="w", **errors).tidy()[INFERENCE]
        for rows in (data, data.loc[data.index.repeat(data.w)].assign(w=1))
    )
    assert_frame_equal(one, other, rtol=1e-5)


@pytest.mark.slow
def test_a_coefficient_that_rests_on_one_cluster_has_no_error_and_the_others_keep_theirs():
    """Forty sites make the model wide, so that each cluster's leverage is found in its own few directions."""
    data = DATA.assign(site=DATA.row % 40, y=DATA.y + 1)
    with pytest.warns(jc.FitWarning, match="rests on one cluster"):
        fit = jc.fit("y ~ x + C(site)", data, family="poisson", cluster="site")
    table, X = fit.tidy().set_index("term"), np.column_stack([data.x, pd.get_dummies(data.site)])
    assert list(table.dropna(subset="p_value").index) == ["x"]
    variance, df = cr2(X, data.y.to_numpy(), fit.predict(), data.site.to_numpy(), np.eye(41)[:1])
    assert [table.std_error["x"] ** 2, table.df["x"]] == pytest.approx([variance.item(), df], rel=1e-3)
    assert fit.term_tests().p_value.isna().tolist() == [False, True]
    assert np.isnan(fit.contrast({"C(site)[T.1]": 1, "C(site)[T.2]": -1}).p_value[0])
    with pytest.warns(jc.FitWarning, match="In 1 fits a coefficient rests on one"):
        jc.fit_many(
            "y ~ x + g",
            DATA.assign(g=["c"] + ["a", "b", "a"] * 99 + ["b"] * 2, y=DATA.y + 1),
            family="poisson",
            cov="sandwich",
        )


def test_a_cluster_that_dwarfs_the_others_gets_hansens_jackknife():
    rng, size = np.random.default_rng(0), np.array([300] + [10] * 20)
    data = pd.DataFrame({"site": np.repeat(np.arange(21), size)})
    data = data.assign(arm=data.site % 2, y=rng.poisson(np.exp(1 + 0.3 * rng.normal(size=21))[data.site]))
    jackknife = mean = square = true = 0
    for _, own in data.groupby("arm"):
        events, share = own.groupby("site").y.sum().to_numpy(), own.site.value_counts(True).sort_index().to_numpy()
        products = (np.diag(share) - np.outer(share, share)) / np.outer(1 - share, 1 - share) / events.sum()
        jackknife += (((events / events.sum() - share) / (1 - share)) ** 2).sum()
        mean, square, true = mean + products.trace(), square + (products**2).sum(), true + 1 / events.sum()
    row = jc.fit("y ~ arm", data, family="poisson", cluster="site").tidy().iloc[1]
    expected = [row.estimate / np.sqrt(jackknife * true / mean), mean**2 / square]
    assert [row.statistic, row.df] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("small_sample", [True, False])
def test_a_separated_level_leaves_the_other_marginal_effects_their_wald_tests(small_sample):
    row = np.arange(60)
    data = pd.DataFrame({"x": row % 2, "a": np.array(list("abc"))[row % 3]})
    data["y"] = np.where(data.a == "c", 0, 1 + 4 * data.x + row // 6 % 3)
    fit = jc.fit("y ~ x + a", data, family="poisson", cov="sandwich", small_sample=small_sample)
    effect = fit.marginal_effects().iloc[0]
    assert effect.statistic == pytest.approx(effect.estimate / effect.std_error)
    assert 2 < effect.conf_low < effect.estimate < effect.conf_high < 3.5
    assert np.isfinite(effect.df) == small_sample


def test_a_scale_from_few_events_has_few_degrees_of_freedom():
    data = {"x": np.linspace(-1, 1, 100), "y": np.where(np.arange(100) % 20 == 3, 2, 0)}
    assert jc.fit("y ~ x", data, family="quasipoisson").tidy().df[1] == 10
    assert jc.fit("y ~ x", data, family="quasipoisson", small_sample=False).tidy().df[1] == 98


def test_a_likelihood_ratio_of_terms_refuses_sandwich_errors():
    small, large = (jc.fit(formula, DATA, family="poisson", cov="sandwich") for formula in ("y ~ x", "y ~ x + g"))
    for test in (lambda: jc.lr_test(small, large), lambda: large.term_tests(method="lr")):
        with pytest.raises(jc.InputError, match="trusts the family"):
            test()


def test_an_estimated_dispersion_widens_tests_and_leaves_the_errors():
    data = simulated("negbin", n=16, mean=30)
    small, large = (jc.fit("y ~ x + g", data, family="negbin", small_sample=own) for own in (True, False))
    assert_frame_equal(small.vcov(), large.vcov())
    table, z = small.tidy()[:4], large.tidy().statistic[:4]
    np.testing.assert_allclose(table.p_value, 2 * stats.t.sf(abs(z) * np.sqrt(12 / 16), 12))
    np.testing.assert_allclose(large.tidy().p_value[:4], 2 * stats.norm.sf(abs(z)))
    assert small.term_tests().p_value[0] == pytest.approx(table.p_value[1])
    assert small.contrast("x").p_value[0] == pytest.approx(table.p_value[1])
    assert " df " in small.summary()
    with pytest.raises(jc.InputError, match="True or False"):
        jc.Model("y ~ x", family="negbin", small_sample="no")


def test_students_tail_is_right_at_any_size():
    statistic, df = (own.ravel() for own in np.meshgrid([0, 0.3, 2, 6, 12, 30], [1, 9.5, 99, 100, 400, 1e7, np.inf]))
    np.testing.assert_allclose(
        wald(statistic, np.ones(len(df)), df, 0.95)["p_value"], 2 * stats.t.sf(statistic, df), 1e-7
    )


def empty_arm(events=12, **columns):
    arm = np.arange(60) % 3 == 0
    y = np.zeros(60, int)
    y[np.flatnonzero(~arm)[:events]] = 1
    return pd.DataFrame({"y": y, "arm": 1 * arm, **columns})


@pytest.mark.parametrize(("level", "tolerance"), [(0.95, 1e-3), (0.99, 1e-3), (0.975, 5e-3)])
def test_an_empty_arm_has_the_chance_of_being_empty_as_its_p_value(level, tolerance):
    """Given 12 events, each falls among the controls with chance 2 / (2 + ratio)."""
    row = jc.fit("y ~ arm", empty_arm(), family="poisson").tidy(level=level, exponentiate=True).iloc[1]
    assert (row.estimate, row.conf_low, np.isnan(row.std_error)) == (0, 0, True)
    assert row.p_value == pytest.approx((2 / 3) ** 12, rel=1e-5)
    assert row.conf_high == pytest.approx(2 * ((1 - level) ** (-1 / 12) - 1), rel=tolerance)


def test_a_limit_beyond_the_stored_levels_errs_outwards():
    limit = jc.fit("y ~ arm", empty_arm(), family="poisson").tidy(level=0.9999, exponentiate=True).conf_high[1]
    assert 1 < limit / (2 * (1e4 ** (1 / 12) - 1)) < 1.15


def test_an_empty_arm_in_large_samples_and_from_the_other_side():
    deviance, data = -24 * np.log(2 / 3), empty_arm()
    row = jc.fit("y ~ arm", data, family="poisson", small_sample=False).tidy().iloc[1]
    assert row.p_value == pytest.approx(stats.chi2.sf(deviance, 1), rel=1e-5)
    assert row.conf_high == pytest.approx(np.log(2 * np.expm1(stats.chi2.ppf(0.95, 1) / 24)), abs=1e-3)
    fit, turned = (jc.fit("y ~ arm", own, family="poisson") for own in (data, data.assign(arm=1 - data.arm)))
    assert turned.tidy().conf_low[1] == pytest.approx(-fit.tidy().conf_high[1], abs=1e-3)
    for table in (fit.contrast("arm"), fit.term_tests(), fit.term_tests(method="lr"), fit.tidy(interval="profile")[1:]):
        assert table.p_value.item() == pytest.approx((2 / 3) ** 12, rel=1e-5)
    # The treated rate itself is a sum of two coefficients, and its limit is the rule of three.
    rate = fit.contrast({"Intercept": 1, "arm": 1}, exponentiate=True).iloc[0]
    assert rate.conf_high == pytest.approx(-np.log(0.05) / 20, rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [{"family": "quasipoisson"}, {"family": "negbin"}, {"family": "zip"}, {"family": "poisson", "cov": "sandwich"}],
)
@pytest.mark.slow
def test_an_empty_arm_is_no_surprise_if_the_events_come_in_bursts(options):
    steady = empty_arm(24)
    assert jc.fit("y ~ arm", steady, **options).tidy().p_value[1] < 0.002
    assert jc.fit("y ~ arm", empty_arm(2).eval("y = 12 * y"), **options).tidy().p_value[1] > 0.1


def test_an_empty_arm_among_clusters():
    data = empty_arm(24, site=np.arange(60) % 12)
    assert 1e-4 < jc.fit("y ~ arm", data, family="poisson", cluster="site").tidy().p_value[1] < 0.05
    one_site = data.assign(site=data.site * (1 - data.arm))
    assert np.isnan(jc.fit("y ~ arm", one_site, family="poisson", cluster="site").tidy().p_value[1])


def test_an_empty_arm_takes_part_in_adjustment_pictures_reports_and_saved_models(tmp_path):
    data = pd.concat([empty_arm(events, site=events) for events in (12, 20, 30)])
    data.loc[(data.site == 30) & (data.index < 4), "y"] = 1
    fits = jc.fit_many("y ~ arm", data, family="poisson", by="site")
    table = fits.tidy(adjust="bonferroni").query("term == 'arm'")
    np.testing.assert_allclose(table.p_adjusted, 3 * table.p_value)
    figures = [label.get_text() for label in fits.plot("forest").axes[0].texts]
    assert figures[1] == f"0 (0 to {np.exp(table.conf_high.iloc[0]):.2f})"
    assert any(line.get_marker() == "<" for line in fits[0].plot("coefficients").axes[0].lines)
    fits.save(tmp_path / "m.json")
    assert_frame_equal(jc.load(tmp_path / "m.json").tidy(level=0.9), fits.tidy(level=0.9), check_exact=True)
    jc.compare("y ~ arm", empty_arm(30).eval("y = y * (1 + index % 2)"), families=["poisson"]).report(
        tmp_path / "r.html"
    )
    assert "The estimated ratio for arm is 0, and it is at most" in (tmp_path / "r.html").read_text()


def test_a_saved_robust_fit_errs_on_the_safe_side(tmp_path):
    fit = jc.fit("y ~ x + g", DATA, family="poisson", cluster="site")
    fit.save(tmp_path / "m.json")
    live, saved = (own.contrast({"g[T.b]": 1, "g[T.c]": -1}) for own in (fit, jc.load(tmp_path / "m.json")))
    assert saved.std_error[0] == live.std_error[0]
    assert 1 <= saved.df[0] <= live.df[0]


@pytest.mark.slow
def test_the_cluster_bootstrap_refuses_few_clusters_and_stretches_with_more():
    with pytest.raises(jc.InputError, match=r"needs 10 clusters.*interval='wald'"):
        jc.fit("y ~ x + g", DATA, family="poisson", cluster="site").tidy(interval="bootstrap", replicates=99)
    small, large = (
        jc.fit("y ~ x + g", DATA.assign(site=DATA.row % 12), family="poisson", cluster="site", small_sample=own)
        .tidy(interval="bootstrap", replicates=99)
        .eval("conf_high - conf_low")
        for own in (True, False)
    )
    assert (small / large).between(1.15, 1.5).all()


def test_the_range_of_a_new_outcome_allows_for_estimation():
    data, new = simulated(n=15), pd.DataFrame({"x": [0.0, 3.0], "g": "b"})
    theirs = smf.ols("y ~ x + g", data).fit().get_prediction(new).conf_int(obs=True)
    np.testing.assert_allclose(
        jc.fit("y ~ x + g", data, family="ols").predictions(new, "outcome")[["low", "high"]], theirs
    )
    fit = jc.fit("y ~ x + g", data.assign(y=5 * data.y + 20), family="poisson")
    for mean, ends in zip(fit.predictions(new).itertuples(), fit.predictions(new, "outcome").itertuples(), strict=True):
        means = mean.estimate * np.exp(mean.std_error / mean.estimate * stats.norm.ppf((np.arange(4000) + 0.5) / 4000))
        below = stats.poisson.cdf(np.arange(400)[:, None], means).mean(axis=1)
        assert [ends.low, ends.high] == below.searchsorted([0.025, 0.975]).tolist()


def test_marginal_effects_are_for_the_population_unless_asked():
    fit = jc.fit("y ~ x + g", DATA, family="poisson")
    population, sample = (fit.marginal_effects(over=over).iloc[0] for over in (None, "sample"))
    assert (population.over, sample.over) == ("population", "sample")
    each = fit.predict() * fit.tidy().estimate[1]
    assert population.std_error**2 - sample.std_error**2 == pytest.approx(stats.sem(each) ** 2, rel=1e-5)


@pytest.mark.slow
def test_a_profile_interval_is_students_for_a_dispersion_near_the_normal():
    """At huge counts the generalized Poisson is least squares, whose t interval is exact."""
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(1e6, 3e3, 12).round()})
    row = jc.fit("y ~ 1", data, family="genpoisson").tidy(interval="profile", exponentiate=True).iloc[0]
    want = stats.t.interval(0.95, 11, data.y.mean(), stats.sem(data.y))
    assert row.conf_high - row.conf_low == pytest.approx(want[1] - want[0], rel=5e-3)


@pytest.mark.parametrize(
    ("n", "options"),
    [
        (10, {"family": "negbin"}),
        (12, {"family": "poisson", "cov": "sandwich"}),
        (60, {"family": "poisson", "cluster": np.arange(60) % 4}),
    ],
)
def test_a_true_null_is_rejected_about_one_time_in_twenty(n, options):
    rng, X = (
        np.random.default_rng(0),
        np.column_stack([np.ones(n), np.arange(n) % 2, np.random.default_rng(1).normal(size=(n, 2))]),
    )
    frailty = rng.gamma(3, 1 / 3, (2000, n))[:, options.get("cluster", slice(None))]
    small, large = (
        (jc.fit_arrays(y, X, small_sample=own, **options).tidy().query("term == 'x1'").p_value < 0.05).mean()
        for y in [rng.poisson(20 * frailty)]
        for own in (True, False)
    )
    assert 0.025 < small < 0.085 < 0.12 < large


WARDS = pd.DataFrame({"ward": list("aaaabbbbccccdddd"), "y": [2, 1, 9, 0, 0, 0, 0, 0, 1, 7, 1, 0, 3, 0, 1, 1]})


@pytest.mark.parametrize(
    "options", [{"family": "poisson"}, {"family": "negbin"}, {"family": "poisson", "cov": "sandwich"}]
)
def test_a_separated_term_is_tested_alike_alone_and_in_a_batch(options):
    groups = {wards: WARDS[WARDS.ward.isin(list(wards))] for wards in ("ab", "abc", "abcd", "abd")}
    data = pd.concat(own.assign(group=wards) for wards, own in groups.items())
    together = jc.fit_many("y ~ ward", data, by="group", **options).term_tests()
    alone = pd.concat(jc.fit("y ~ ward", own, **options).term_tests() for own in groups.values())
    columns = ["statistic", "df", "df_denominator", "p_value"]
    np.testing.assert_allclose(together[columns], alone[columns], rtol=1e-4)


def test_a_saved_model_gives_no_other_test_of_a_separated_term(tmp_path):
    fit = jc.fit("y ~ ward", WARDS, family="poisson")
    fit.save(tmp_path / "model.json")
    assert fit.term_tests().p_value[0] < 0.05
    assert np.isnan(jc.load(tmp_path / "model.json").term_tests().p_value[0])


def test_a_separated_group_without_the_reference_level_is_tested_and_says_so():
    rest = WARDS[WARDS.ward != "a"]
    fit = jc.fit_many(
        "y ~ ward", pd.concat([WARDS.assign(group=1), rest.assign(group=2)]), family="poisson", by="group"
    )[1]
    assert fit.term_tests().p_value[0] == pytest.approx(
        jc.fit("y ~ ward", rest, family="poisson").term_tests().p_value[0]
    )
    assert "exists for a coefficient that is not reported" in fit.message


@pytest.mark.parametrize("options", [{}, {"cov": "sandwich"}])
@pytest.mark.parametrize("absent", ["ward == 'a'", "ward == 'a' and arm == 'p'"])
def test_term_tests_do_not_need_the_reference_level(absent, options):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(
        {"ward": rng.choice(list("abcd"), 200), "arm": rng.choice(list("pq"), 200), "y": rng.poisson(3, 200)}
    )
    data = data.astype({"ward": "category"}).query(f"not ({absent})")
    lacking, having = (
        jc.fit("y ~ ward * arm", data, family="poisson", reference=reference, **options)
        for reference in ({"ward": "a", "arm": "p"}, {"ward": "b", "arm": "q"})
    )
    assert "reference level" in lacking.message
    assert "reference level" not in having.message
    columns = ["statistic", "df", "p_value"]
    np.testing.assert_allclose(lacking.term_tests()[columns], having.term_tests()[columns], rtol=1e-6, equal_nan=False)


@pytest.mark.parametrize("reference", ["a", "b", "c"])
def test_degrees_of_freedom_do_not_depend_on_the_reference_level(reference):
    """Ward a is absent, and b has no events."""
    data = WARDS.astype({"ward": "category"}).query("ward != 'a'")
    poisson, negbin = (
        jc.fit("y ~ ward", data, family=own, reference={"ward": reference}) for own in ("poisson", "negbin")
    )
    goodness = poisson.goodness_of_fit().iloc[0]
    assert goodness.pearson_chi2 / goodness.dispersion == pytest.approx(8 - 2)
    assert negbin.term_tests(method="lr").df_denominator[0] == 12 - 3


@pytest.mark.parametrize("options", [{}, {"cov": "sandwich"}])
def test_a_term_without_its_reference_level_keeps_its_test_when_another_is_separated(options):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"ward": list("bcd") * 12, "vaccine": np.arange(36) >= 27})
    data["y"] = rng.poisson(4, 36) * ~data.vaccine
    lacking, having = (
        jc.fit("y ~ ward + vaccine", own, family="poisson", **options, **reference).term_tests()
        for own, reference in [
            (data.assign(ward=pd.Categorical(data.ward, list("abcd"))), {"reference": {"ward": "a"}}),
            (data, {}),
        ]
    )
    columns = ["statistic", "df", "p_value"]
    np.testing.assert_allclose(lacking[columns], having[columns], rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize("empty", ["a", "c", "ab", "bc", "abd"])
@pytest.mark.parametrize("covariates", ["1", "x", "x + year"])
def test_each_level_without_events_counts_once_whatever_else_is_in_the_model(empty, covariates):
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"ward": list("abcde") * 10, "x": rng.normal(size=50), "year": rng.integers(2010, 2020, 50)})
    data["y"] = rng.poisson(0.9, 50) * ~data.ward.isin(list(empty))
    null, fit = (jc.fit(f"y ~ {covariates}{more}", data, family="poisson") for more in ("", " + ward"))
    test = fit.term_tests(method="lr").set_index("term").loc["ward"]
    assert test.p_value == pytest.approx(stats.chi2.sf(2 * (fit.loglik - null.loglik), 4 + len(empty)), rel=1e-4, abs=0)
    limiting = jc.fit(f"y ~ {covariates} + ward", data[~data.ward.isin(list(empty))], family="poisson")
    assert fit.goodness_of_fit().dispersion[0] == pytest.approx(limiting.goodness_of_fit().dispersion[0], rel=1e-5)
