"""Which reference a test chooses, what it refuses, and that a batch gives each fit's own answer."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from datasets import simulated
from scipy import stats

import jaxcount as jc

DATA = simulated(n=900)
PLAIN = DATA.assign(y=np.random.default_rng(2).poisson(np.exp(0.5 + 0.3 * DATA.x)))


def fit(family, text="y ~ x + g", data=DATA, **options):
    return jc.fit(text, data, family=family, **options)


@pytest.mark.parametrize(
    ("null", "alternative", "method"),
    [
        (("poisson",), ("genpoisson",), "chi-square"),
        (("poisson",), ("negbin",), "half-and-half chi-square mixture"),
        (("poisson",), ("zip", "y ~ x + g | x"), "parametric bootstrap"),
        (("poisson",), ("zinb",), "parametric bootstrap"),
        (("zip", "y ~ x + g | x"), ("zinb", "y ~ x + g | x"), "half-and-half chi-square mixture"),
        (("poisson", "y ~ I(2 * x + 1)"), ("poisson",), "chi-square"),
    ],
)
@pytest.mark.slow
def test_the_likelihood_ratio_chooses_its_reference(null, alternative, method):
    test = jc.lr_test(fit(*null), fit(*alternative), replicates=19)
    assert test.details["method"] == method
    assert method in str(test)
    assert test.p_value == 0.05 if "bootstrap" in method else test.p_value < 0.01


def test_a_boundary_with_more_terms_mixes_two_chi_squares():
    test = jc.lr_test(fit("poisson", "y ~ I(2 * x + 1)", PLAIN), fit("negbin", data=PLAIN))
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, [2, 3]).mean())


def test_no_gain_at_a_boundary_has_a_p_value_of_one():
    data = DATA.assign(y=np.random.default_rng(0).binomial(4, 0.5, 900))
    assert jc.lr_test(fit("poisson", data=data), fit("negbin", data=data)).p_value == 1


def test_the_bootstrap_agrees_with_the_chi_square_where_that_holds():
    pair = fit("poisson", "y ~ I(2 * x + 1)", PLAIN), fit("poisson", data=PLAIN)
    assert jc.lr_test(*pair, method="bootstrap", replicates=2000).p_value == pytest.approx(
        jc.lr_test(*pair).p_value, abs=0.04
    )


def test_too_few_replicates_are_not_a_lack_of_evidence():
    said = str(jc.lr_test(fit("poisson"), fit("negbin"), method="bootstrap", replicates=9))
    assert said.endswith("the smallest p-value that 9 replicates can give, so use more of them.")


@pytest.mark.parametrize(
    ("pair", "said"),
    [
        (lambda: (fit("poisson"), fit("hurdle_poisson", "y ~ x + g | x")), "not nested"),
        (lambda: (fit("negbin"), fit("genpoisson")), "not nested"),
        (lambda: (fit("poisson", "y ~ site"), fit("poisson")), "not nested"),
        (lambda: (fit("poisson", exposure="t", data=DATA.assign(t=DATA.site + 1)), fit("negbin")), "not nested"),
        (lambda: (fit("negbin"), fit("poisson")), "smaller one first"),
        (lambda: (fit("poisson", data=DATA[1:]), fit("negbin")), "same rows"),
        (lambda: (fit("poisson", data=PLAIN), fit("negbin")), "same rows"),
        (lambda: (fit("quasipoisson"), fit("negbin")), "needs a likelihood"),
    ],
)
def test_the_likelihood_ratio_refuses(pair, said):
    with pytest.raises(jc.InputError, match=said):
        jc.lr_test(*pair())


def test_vuong_warns_of_nested_models():
    with pytest.warns(jc.FitWarning, match="nested") as caught:
        assert jc.vuong_test(fit("negbin"), fit("poisson")).statistic > 0
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "test",
    [
        lambda get: jc.lr_test(get("poisson"), get("negbin")),
        lambda get: jc.vuong_test(get("genpoisson"), get("negbin"), "bic"),
        lambda get: jc.dispersion_test(get("poisson"), "cameron_trivedi"),
        lambda get: jc.zero_inflation_test(get("poisson")),
        lambda get: jc.proportional_odds_test(get("ordinal")),
    ],
)
@pytest.mark.slow
def test_a_batch_gives_each_fits_own_test(test):
    data = simulated("ordinal", 900)
    data["y"] *= data.site != 2
    fits = jc.fit_many("y ~ x + g", data, family=["poisson", "negbin", "genpoisson", "ordinal"], by="site")
    table = test(lambda model: fits.select(model=model)).drop_duplicates("site")
    alone = [test(lambda model, site=site: fits.get(model=model, site=site)) for site in range(6)]
    assert list(table.site) == list(range(6))
    np.testing.assert_allclose(table.p_value, [one.p_value for one in alone], rtol=1e-6)
    assert list(table.p_value.isna()) == [site == 2 for site in range(6)]
    assert "no result" in str(alone[2])


def test_score_tests_treat_weights_as_repeated_rows():
    data = DATA.assign(w=1 + DATA.site)
    weighted, repeated = (
        fit("poisson", data=data, weights="w"),
        fit("poisson", data=data.loc[data.index.repeat(data.w)]),
    )
    for test in (
        jc.dispersion_test,
        jc.zero_inflation_test,
        lambda fit: jc.dispersion_test(fit, "cameron_trivedi", "nb1"),
    ):
        assert test(weighted).statistic == pytest.approx(test(repeated).statistic)


def test_van_den_broek_without_an_intercept_and_with_huge_means():
    result = fit("poisson", "y ~ 0 + I(x + 3)")
    mu, x = result.predict(), DATA.x.to_numpy() + 3
    want = ((DATA.y == 0) * np.exp(mu) - 1).sum() ** 2 / (np.expm1(mu).sum() - (mu @ x) ** 2 / (mu @ x**2))
    assert jc.zero_inflation_test(result).statistic == pytest.approx(want)
    assert jc.zero_inflation_test(fit("poisson", data=simulated(mean=2000))).p_value == 0
    assert jc.zero_inflation_test(fit("poisson", data=PLAIN.assign(y=PLAIN.y + 2000))).p_value == pytest.approx(1)


def test_van_den_broek_says_when_large_means_leave_it_no_power():
    y = np.random.default_rng(0).poisson(np.exp(2 + 0.8 * DATA.x)) * (DATA.x.rank() > 300)
    test = jc.zero_inflation_test(fit("poisson", data=DATA.assign(y=y)))
    assert test.p_value > 0.05
    assert "no power" in str(test)


def test_term_tests_match_statsmodels():
    theirs = smf.poisson("y ~ x + g", DATA).fit(disp=0)
    wald, lr = (fit("poisson").term_tests(method=method).set_index("term") for method in ("wald", "lr"))
    np.testing.assert_allclose(
        wald.statistic, theirs.wald_test_terms(scalar=True).table.statistic[wald.index], rtol=1e-5
    )
    assert lr.statistic["g"] == pytest.approx(2 * (theirs.llf - smf.poisson("y ~ x", DATA).fit(disp=0).llf))
    assert list(wald.df) == list(lr.df) == [1, 2]
    f_test = smf.ols("y ~ x + g", DATA).fit().wald_test_terms(scalar=True).table.pvalue["g"]
    assert fit("ols").term_tests().p_value[1] == pytest.approx(f_test, rel=1e-4)


def test_a_separated_term_gets_a_likelihood_ratio_in_place_of_a_wald_test():
    result = fit("poisson", data=DATA.assign(y=DATA.y * (DATA.g != "c")))
    assert result.term_tests().p_value[1] == result.term_tests(method="lr").p_value[1]
    assert result.term_tests(method="lr").p_value[1] < 1e-10


def test_a_poisson_summary_says_when_the_data_are_overdispersed():
    assert "overdispersed" in fit("poisson").summary()
    assert "overdispersed" not in fit("poisson", data=PLAIN).summary()


@pytest.mark.slow
def test_a_ratio_of_zero_needs_no_bootstrap_and_leaves_the_others_as_they_are():
    y = np.stack([np.tile([2, 3], 20), np.random.default_rng(0).negative_binomial(8, 0.7, 40)])

    def p_values(y):
        fits = (jc.fit_arrays(y, np.ones((40, 1)), family=family) for family in ("poisson", "negbin"))
        return jc.lr_test(*fits, method="bootstrap", replicates=49).p_value.tolist()

    assert p_values(y) == [*p_values(y[:1]), *p_values(y[1:])]
    assert p_values(y)[0] == 1 > p_values(y)[1]


def test_a_ratio_out_of_reach_has_the_least_p_value_without_a_draw(monkeypatch):
    monkeypatch.delattr("jaxcount.analysis.ratios.draw")
    assert jc.lr_test(fit("poisson"), fit("negbin"), method="bootstrap", replicates=99_999).p_value == 1e-5


def test_a_ratio_with_an_empty_arm_names_its_reference():
    data = {"arm": [*"a" * 10, *"b" * 10], "y": [1, 1, *[0] * 18]}
    test = jc.lr_test(*(jc.fit(formula, data, family="poisson") for formula in ("y ~ 1", "y ~ arm")))
    assert test.p_value == pytest.approx(0.25)
    assert "one more df for each infinite estimate" in str(test)
