"""Contrasts, marginal effects, predictions and intervals."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from datasets import FAMILIES, assert_same_table, formula, simulated, slow, slow_but
from scipy import stats

import jaxcount as jc
from jaxcount.analysis.what_if import WhatIf

DATA = simulated(n=900).assign(arm=np.arange(900) % 2, t=np.random.default_rng(0).uniform(1, 3, 900))
ENDS = ["conf_low", "conf_high"]


def test_a_contrast_at_each_level_is_the_effect_within_that_level():
    fit = jc.fit("y ~ arm * g", DATA, family="poisson")
    got = fit.contrast("arm", by="g", exponentiate=True)
    want = jc.fit_many("y ~ arm", DATA, family="poisson", by="g").tidy(exponentiate=True).query("term == 'arm'")
    assert list(got.g) == ["a", "b", "c"]
    assert set(got.measure) == {"rate ratio"}
    np.testing.assert_allclose(got[["estimate", "std_error", *ENDS]], want[["estimate", "std_error", *ENDS]], rtol=1e-5)
    assert fit.contrast({"arm": 1, "arm:g[T.b]": 1}).std_error[0] == pytest.approx(got.std_error[1])
    at_zero = fit.tidy().query("term in ['g[T.b]', 'g[T.c]']")
    assert_same_table(fit.contrast("g", at={"arm": 0}), at_zero)


@pytest.mark.parametrize("family", slow_but(FAMILIES, "poisson", "negbin", "zinb", "ordinal"))
def test_marginal_effects_are_differences_of_predictions(family):
    data = simulated(family, 600)
    fit = jc.fit(formula(family), data, family=family)
    for kind in ["mean"] if family == "ols" else ["mean", "prob_positive"]:

        def average(kind=kind, **changes):
            return fit.predict(data.assign(**changes), kind).mean()

        want = [
            (average(x=data.x + 1e-5) - average(x=data.x - 1e-5)) / 2e-5,
            *(average(g=g) - average(g="a") for g in "bc"),
        ]
        table = fit.marginal_effects(kind=kind)
        assert list(table.term) == ["x", "g[T.b]", "g[T.c]"]
        np.testing.assert_allclose(table.estimate, want, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("family", ["zinb", "hurdle_negbin", "ordinal", "negbin1"])
@pytest.mark.slow
def test_delta_method_errors_match_the_spread_over_replicates(family):
    data = simulated(family, 2000)
    truth = jc.fit(formula(family), data, family=family)
    copies = data.loc[np.tile(data.index, 200)].assign(
        y=truth.simulate(200, seed=1).ravel(), copy=np.arange(200).repeat(2000)
    )
    fits = jc.fit_many(formula(family), copies, family=family, by="copy")
    spread = fits.marginal_effects().groupby("term", sort=False).estimate.std()
    np.testing.assert_allclose(truth.marginal_effects().std_error, spread, rtol=0.17)
    spread = fits.predictions(data.head(3), "prob_zero").groupby("row").estimate.std()
    np.testing.assert_allclose(truth.predictions(data.head(3), "prob_zero").std_error, spread, rtol=0.17)


def test_marginal_effects_go_through_powers_interactions_and_exposure():
    data = DATA.assign(x=DATA.x.mask(DATA.index < 5))
    fit = jc.fit("y ~ x + I(x ** 2) + x:arm", data, family="poisson", exposure="t")
    (_, b1, b2, b3), rows = fit.tidy().estimate, data[5:]
    table = fit.marginal_effects().set_index("term")
    assert list(table.index) == ["x", "arm"]
    assert table.estimate["x"] == pytest.approx(
        (fit.predict() * (b1 + 2 * b2 * rows.x + b3 * rows.arm)).mean(), rel=1e-6
    )


@pytest.mark.parametrize("term", ["I(site > 0)", "I(site // 2)", "np.sqrt(site)"])
def test_a_term_with_no_derivative_has_no_marginal_effect(term):
    table = jc.fit(f"y ~ log(t) + {term} + bs(x, df=3)", DATA, family="poisson").marginal_effects()
    assert dict(zip(table.term, table.estimate.isna(), strict=True)) == {"t": False, "site": True, "x": False}


def test_effects_in_a_batch_are_those_alone_and_nan_where_a_level_is_absent():
    data = DATA[~((DATA.site == 0) & (DATA.g == "c"))]
    table = jc.fit_many("y ~ x + g", data, family="negbin", by="site").marginal_effects()
    assert list(table.estimate.isna()) == [False, False, True] + [False] * 15
    assert_same_table(
        table.query("site == 3"), jc.fit("y ~ x + g", data[data.site == 3], family="negbin").marginal_effects()
    )


def test_prediction_intervals():
    fit, new = jc.fit("y ~ x + g", DATA, family="poisson"), DATA.head(20)
    theirs = smf.poisson("y ~ x + g", DATA).fit(disp=0).get_prediction(new).conf_int()
    np.testing.assert_allclose(fit.predictions(new)[ENDS], theirs, rtol=1e-6)
    fit = jc.fit("y ~ x + g", DATA.assign(y=DATA.y * 300), family="negbin", small_sample=False)
    size = 1 / fit.tidy().estimate.iloc[-1]
    want = stats.nbinom.ppf([[0.05, 0.95]], size, size / (size + fit.predict(new)[:, None]))
    np.testing.assert_array_equal(fit.predictions(new, "outcome", level=0.9)[["low", "high"]], want)
    got = fit.distribution(new, max_count=20).pivot(index="row", columns="count", values="probability")
    np.testing.assert_allclose(got, stats.nbinom.pmf(np.arange(21), size, size / (size + fit.predict(new)[:, None])))


@pytest.mark.parametrize(
    "family", slow_but(["poisson", "negbin", "genpoisson", "zinb", "hurdle_negbin", "ordinal"], "poisson")
)
def test_at_each_end_of_a_profile_interval_the_likelihood_has_dropped_enough(family):
    data = simulated(family, 150).assign(x=lambda d: 2000 + d.x)
    text = formula(family).replace("| x", "| I(x - 2000)")
    fit = jc.fit(text, data, family=family, small_sample=False)
    table = fit.tidy(interval="profile")
    assert ((table.conf_low < table.estimate) & (table.estimate < table.conf_high)).all()
    for end in table.query("part == 'count' and term == 'x'")[ENDS].iloc[0]:
        tied = jc.fit(text.replace("x + g", f"g + offset({end!r} * (x - 2000))"), data, family=family)
        assert 2 * (fit.loglik - tied.loglik) == pytest.approx(3.841459, abs=1e-4)


def test_a_profile_that_never_drops_enough_reaches_the_boundary():
    data = DATA.assign(y=np.random.default_rng(1).poisson(2 * np.random.default_rng(2).gamma(60, 1 / 60, 900)))
    fit = jc.fit("y ~ x + g", data, family="negbin")
    assert 0 < jc.lr_test(jc.fit("y ~ x + g", data, family="poisson"), fit).statistic < 3.84
    alpha = fit.tidy(interval="profile").iloc[-1]
    assert 0 == alpha.conf_low < alpha.estimate < alpha.conf_high < 1


@pytest.mark.parametrize(
    ("kind", "options"),
    [("parametric", {}), ("case", {"cov": "sandwich"}), ("cluster", {"cluster": "ward"})],
)
def test_each_bootstrap_agrees_with_the_errors_that_it_stands_for(kind, options):
    data = DATA.assign(w=1 + DATA.arm, ward=np.arange(900) // 6, y=np.sort(DATA.y))
    fit = jc.fit("y ~ x + g", data, family="poisson", weights="w", **options)
    wald, table = fit.tidy(), fit.tidy(interval="bootstrap", bootstrap=kind, replicates=1000)
    np.testing.assert_allclose(table.conf_high - table.conf_low, wald.conf_high - wald.conf_low, rtol=0.12)
    assert set(table.replicates) == {1000}
    assert table.equals(fit.tidy(interval="bootstrap", bootstrap=kind, replicates=1000))


def test_separated_replicates_make_a_bootstrap_interval_infinite():
    data = DATA.assign(y=DATA.y * (DATA.g != "c"), w=1)
    data.loc[data.g.eq("c").idxmax(), "y"] = 1
    fits = jc.fit_many("~ x + g", data.assign(none=0), family="poisson", outcomes=["none", "y"], weights="w")
    table = fits.tidy(interval="bootstrap", replicates=200)
    assert table.conf_low.iloc[-1] == -np.inf
    assert table.conf_low[:4].isna().all()


def test_exact_rate_intervals_and_count_summaries():
    data = {"events": [0, 0, 3, 4, np.nan], "years": [1.0, 2, 4, 6, 9], "arm": list("aabbb")}
    rates = jc.incidence_rates(data, "events", exposure="years", by="arm", per=100)
    np.testing.assert_allclose(rates.rate, [0, 70])
    np.testing.assert_allclose(rates.conf_low, [0, stats.chi2.ppf(0.025, 14) * 5])
    np.testing.assert_allclose(rates.conf_high, stats.chi2.ppf(0.975, [2, 16]) / [6, 20] * 100)
    summary = jc.describe_counts(data, "events").iloc[0]
    assert list(summary[["n_obs", "n_missing", "mean", "variance", "zero_share", "max"]]) == [4, 1, 1.75, 4.25, 0.5, 4]


def test_a_mean_that_runs_to_infinity_is_infinite_and_has_no_interval(tmp_path):
    # Events only at the largest x, so the slope is infinite.
    fit = jc.fit("y ~ x", {"y": [0, 0, 0, 0, 2, 4], "x": [0, 0, 1, 1, 2, 2]}, family="poisson")
    fit.save(tmp_path / "m.json")
    new = {"x": [0, 1.9, 2, 2.1, 3]}
    for model in (fit, jc.load(tmp_path / "m.json")):
        found = model.predictions(new)
        assert found.estimate.tolist() == model.predict(new).tolist()
        assert found.estimate[[0, 2, 3, 4]].tolist() == pytest.approx([0, 3, np.inf, np.inf], abs=1e-7)
        assert found.std_error.tolist() == pytest.approx([np.nan, np.nan, 1.5**0.5, np.nan, np.nan], nan_ok=True)
    assert fit.predictions(new, "linear").conf_low.notna().tolist() == [False, False, True, False, False]
    assert fit.predictions(new, "outcome").high.isna().tolist() == [True, False, False, True, True]


@pytest.mark.slow
def test_an_ordinal_fit_keeps_its_errors_in_a_batch_with_more_levels():
    rows = simulated(n=10_000).assign(site=np.arange(10_000) // 5000)
    rows["y"] = np.minimum(rows.y, 2 + 5 * rows.site)
    among = jc.fit_many("y ~ x", rows, family="ordinal", by="site").get(site=0)
    alone = jc.fit("y ~ x", rows[:5000], family="ordinal")
    for table in (lambda f: f.predictions(rows[:3]), lambda f: f.marginal_effects(), lambda f: f.contrast("x")):
        assert table(among).std_error.tolist() == pytest.approx(table(alone).std_error.tolist())


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + g + C(site) | g", "zinb"),
        ("y ~ 0 + g + x + C(site, Sum)", "poisson"),
        ("y * (g != 'a') ~ x + g", "poisson"),
        ("y * (g != 'b') ~ x + g", "negbin"),
        ("y > 2 ~ x + g", "ordinal"),
        slow("y ~ g + (1 + x | site)", "poisson"),
        slow("y ~ x + g", "poisson_mixture"),
    ],
)
def test_a_factor_that_only_adds_to_the_predictors_needs_no_design_for_each_level(formula, family, monkeypatch):
    data = pd.concat(simulated(seed=seed).assign(study=seed) for seed in range(2))
    data = data.assign(x=data.x.where(data.index > 5), outcome=data.eval(formula.partition("~")[0]) * 1)
    fits = jc.fit_many("outcome ~" + formula.partition("~")[2], data, family=family, by="study")
    quick = fits.marginal_effects(), fits.contrast("g")
    monkeypatch.setattr(WhatIf, "one_row", lambda *_: None)
    for ours, theirs in zip(quick, (fits.marginal_effects(), fits.contrast("g")), strict=True):
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-7)


@pytest.mark.parametrize("family", ["negbin", "truncated_poisson"])
def test_many_rows_have_the_ranges_that_a_few_at_a_time_do(family):
    fit = jc.fit("y ~ x + g", simulated(n=80).query("y > 0"), family=family)
    new = simulated(n=8000)
    whole = fit.predictions(new, "outcome")[["low", "high"]]
    np.testing.assert_array_equal(whole[:1000], fit.predictions(new[:1000], "outcome")[["low", "high"]])
