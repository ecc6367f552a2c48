"""Adjustment, reference levels, pooling and the batch's pictures."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from datasets import simulated
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.stats.multitest import multipletests

import jaxcount as jc


@pytest.fixture(scope="module")
def types():
    return jc.fit_many(
        "~ circumcised", jc.hpv_cohort(), family="poisson", outcomes="HPV*", by="country", exposure="months"
    )


@pytest.mark.parametrize(("method", "theirs"), [("holm",) * 2, ("bonferroni",) * 2, ("bh", "fdr_bh"), ("BY", "fdr_by")])
@pytest.mark.parametrize("count_untested", [False, True])
def test_adjustment_matches_statsmodels(types, method, theirs, count_untested):
    for _, rows in types.tidy(adjust=method, count_untested=count_untested).groupby("term"):
        counted, tested = rows.p_value.fillna(1) if count_untested else rows.p_value.dropna(), rows.p_value.notna()
        expected = pd.Series(multipletests(counted, method=theirs)[1], counted.index)
        assert rows.p_adjusted[tested].tolist() == pytest.approx(expected[tested].tolist())
        assert rows.p_adjusted[~tested].isna().all()
        assert {*zip(rows.n_tests, rows.n_untested, strict=True)} == {(len(counted), (~tested).sum())}
        assert len(rows) == 111 > tested.sum()


def test_other_sets_of_tests(types):
    assert types.tidy(adjust="holm", within=["country", "term"], count_untested=True).n_tests.unique().tolist() == [37]
    assert types.tidy(adjust="holm", within=[], count_untested=True).n_tests.unique().tolist() == [222]


def test_a_pattern_passes_over_the_models_own_columns():
    table = simulated().rename(columns={"x": "y_mass", "site": "y_site"})
    assert set(jc.fit_many("~ y_mass", table, family="poisson", outcomes="y*", by="y_site").keys.outcome) == {"y"}


@pytest.mark.slow
def test_reference_levels():
    table = simulated(n=900)
    ours = jc.fit("y ~ g * x + C(site)", table, family="poisson", reference={"g": "c", "site": "2"})
    theirs = smf.poisson("y ~ C(g, Treatment('c')) * x + C(site, Treatment(2))", table).fit(disp=0)
    assert ours.tidy().term.tolist()[:3] == ["Intercept", "g[T.a]", "g[T.b]"]
    assert sorted(ours.tidy().estimate) == pytest.approx(sorted(theirs.params))
    assert ours.predict(table[:5]) == pytest.approx(theirs.predict(table[:5]))
    assert ours.marginal_effects().term.tolist()[:2] == ["g[T.a]", "g[T.b]"]
    for reference, says in (
        ({"g": "d"}, "Choose from: a, b, c"),
        ({"x": 1}, r"write C\(x\)"),
        ({"G": "a"}, "mean 'g'"),
    ):
        with pytest.raises(jc.InputError, match=says):
            jc.fit("y ~ g + x", table, family="poisson", reference=reference)


def sites():
    table = simulated(n=900).assign(t=lambda d: 1 + d.index % 3, size=lambda d: 1e3 + 0.1 * d.site)
    table.loc[3, "x"] = np.nan
    return table.assign(y=table.y * (table.site != 5), y2=table.y[::-1].to_numpy())


@pytest.mark.parametrize("cluster", [None, "t"])
@pytest.mark.slow
def test_one_effect_is_poisson_with_every_other_coefficient_by_site(cluster):
    table = sites()
    fits = jc.fit_many(
        "~ x + size",
        table,
        family=["poisson", "negbin"],
        outcomes=["y", "y2"],
        by="site",
        exposure="t",
        cluster=cluster,
    )
    for (outcome, _), rows in fits.pool(cluster_sites=False).groupby(["outcome", "model"]):
        own = table.dropna(subset="x").groupby("site").filter(lambda site, name=outcome: site[name].any())
        theirs = smf.glm(f"{outcome} ~ x + C(site)", own, family=sm.families.Poisson(), exposure=own.t).fit(tol=1e-12)
        rows = rows.set_index("term")
        assert (np.isnan(rows.estimate["size"]), rows.status["size"]) == (True, "degenerate")
        assert rows.estimate["x"] == pytest.approx(theirs.params["x"], abs=1e-7)
        # Each unit's score is stretched by the share of its variance that the fit has taken.
        X, mu, units = theirs.model.exog, theirs.mu, own.t.to_numpy() if cluster else np.arange(len(own))
        influence = X @ theirs.cov_params()["x"].to_numpy()
        hat = (X * mu[:, None]) @ theirs.cov_params().to_numpy() @ (X * mu[:, None]).T
        parts = [influence * (units == unit) for unit in np.unique(units)]
        want = sum((a @ (own[outcome] - mu)) ** 2 / (1 - a @ hat @ a / (a**2 @ mu)) for a in parts)
        assert rows.std_error["x"] == pytest.approx(want**0.5, rel=1e-4)


@pytest.mark.slow
def test_a_pool_of_few_events_keeps_its_size():
    """With three events, a plain sandwich rejects several times too often."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(0.01, (300, 400))).add_prefix("y")
    table = pd.concat([table, pd.DataFrame({"x": rng.normal(size=300), "site": np.arange(300) % 3})], axis=1)
    found = (
        jc.fit_many("~ x", table, family="poisson", outcomes="y*", by="site")
        .pool(cluster_sites=False)
        .dropna(subset="p_value")
    )
    assert len(found) > 300
    assert (found.p_value < 0.05).mean() < 0.07


@pytest.mark.slow
def test_the_joint_fit_reports_separation():
    table = sites().assign(y=lambda d: d.y * (d.g != "c"))
    found = jc.fit_many("y ~ x + g", table, family="poisson", by="site").pool().set_index("term")
    rest = jc.fit_many("y ~ x + g", table[table.g != "c"], family="poisson", by="site").pool()
    assert (found.status["g[T.c]"], found.estimate["g[T.c]"]) == ("separated", -np.inf)
    assert found[["estimate", "std_error"]][:2].to_numpy() == pytest.approx(
        rest[["estimate", "std_error"]][:2].to_numpy(), 1e-5
    )


def test_fixed_and_random_effects_match_statsmodels():
    table = simulated(n=3000).assign(x=lambda d: d.x * (1 + d.site))
    fits = jc.fit_many("y ~ x", table, family="negbin", by="site", small_sample=False)
    own = fits.tidy().query("term == 'x'")
    theirs = combine_effects(own.estimate.to_numpy(), own.std_error.to_numpy() ** 2, method_re="dl")
    fixed, random = (fits.pool(method).set_index("term").loc["x"] for method in ("fixed", "random"))
    assert [fixed.estimate, fixed.std_error] == pytest.approx([theirs.mean_effect_fe, theirs.sd_eff_w_fe])
    assert [random.estimate, random.std_error] == pytest.approx([theirs.mean_effect_re, theirs.sd_eff_w_re])
    assert [random.q, random.i2, random.tau2] == pytest.approx([theirs.q, theirs.i2, theirs.tau2])


@pytest.mark.slow
def test_the_default_is_right_on_sparse_sites():
    arm, rng = np.arange(2400) % 2, np.random.default_rng(1)
    table = {f"y{i}": rng.poisson(0.08 * 2**arm) for i in range(200)} | {"arm": arm, "site": np.arange(2400) // 60}
    fits = jc.fit_many("~ arm", table, family="poisson", outcomes="y*", by="site")
    default, fixed = (fits.pool(method).query("term == 'arm'") for method in (None, "fixed"))
    assert np.exp(default.estimate.mean()) == pytest.approx(2, abs=0.06)
    assert ((default.conf_low < np.log(2)) & (np.log(2) < default.conf_high)).mean() > 0.91
    assert np.exp(fixed.estimate.mean()) < 1.8


@pytest.mark.slow
def test_estimands_are_not_mixed():
    rng, site = np.random.default_rng(1), np.arange(2000) % 4
    y = np.where(site < 2, rng.poisson(6, 2000) * rng.integers(2, size=2000), rng.negative_binomial(1, 0.2, 2000))
    table = {"y": y, "x": rng.normal(size=2000), "site": site}
    fits = jc.fit_many("y ~ x", table, family=["poisson", "negbin", "zip"], by="site")
    assert fits.pool().groupby("model").method.first().to_dict() == {
        "negbin": "joint",
        "poisson": "joint",
        "zip": "random",
    }
    for method in (None, "fixed"):
        with pytest.raises(jc.InputError, match=r"different things.*latent"):
            fits.best().pool(method)
    with pytest.raises(jc.InputError, match="A joint fit estimates"):
        fits.select(model="zip").pool("joint")
    table["y"] = np.where(site < 2, rng.binomial(20, 0.2, 2000), y)
    chosen = jc.fit_many("y ~ x", table, family=["poisson", "negbin"], by="site")
    assert chosen.best().keys.model.nunique() == 2
    assert chosen.best().pool().estimate[0] == pytest.approx(chosen.pool().estimate[0])


@pytest.mark.slow
def test_sparse_sites_get_no_default_where_there_is_no_joint_fit():
    fits = jc.fit_many(
        "hpv16 ~ circumcised", jc.hpv_cohort().assign(site=lambda d: d.index % 12), family="zip", by="site"
    )
    default, asked = (fits.pool(method).set_index("term").loc["circumcised"] for method in (None, "random"))
    assert (default.status, np.isnan(default.estimate)) == ("too_sparse", True)
    assert np.isfinite(asked.estimate)


def test_pictures_show_the_tables(types):
    one = types.select(outcome="hpv51")
    axes = one.plot("forest").axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["Brazil", "Mexico", "USA", "Pooled (joint)"]
    assert axes.lines[1].get_xdata() == pytest.approx(np.exp(one.tidy().estimate[1::2]).dropna())
    cells, tidy = types.plot("heatmap").axes[0].images[0].get_array(), types.tidy().query("term == 'circumcised'")
    # An infinite estimate is drawn beyond the end of the scale.
    drawn = tidy.estimate.where(tidy.p_value.notna()).replace({np.inf: cells.max(), -np.inf: cells.min()})
    assert cells.T.filled(np.nan).ravel() == pytest.approx(drawn, nan_ok=True)
    assert [axes.get_title() for axes in one.plot("poch_grid").axes] == ["Brazil", "Mexico", "USA"]


def test_the_report_leads_with_the_answer_and_escapes_names(tmp_path):
    table = sites().assign(site=lambda d: d.site.map("<script>{}".format))
    jc.fit_many("y ~ x", table, family="poisson", by="site").report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert (
        page.index("the rate ratio is")
        < page.index("1 of 6 fits need attention")
        < page.index("<img")
        < page.index("&lt;script&gt;5")
        < page.index("Poisson regression of y on x")
    )
    assert page.count("<script") == 1
