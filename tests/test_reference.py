"""Fits to public data, against values confirmed with other software."""

import numpy as np
import pytest
from datasets import cases, public, slow, slow_but

import jaxcount as jc

CASES, TESTS = cases("reference"), cases("statistics")
FAST = ["bio_poisson", "bio_poisson_sandwich", "bio_quasipoisson_pearson", "fir_poisson"]
# Each compiles. test_batches.py holds the other common families' programs against NumPy's.
COMPILED = [
    *("bio_poisson_sandwich", "bio_zinb", "bio_pig", "nmes_negbin_dispersion", "nmes_table_negbin_weights"),
    *("ships_negbin_exposure", "housing_ordinal_weights", "nitrofen_compoisson"),
]


def check(fit, want):
    assert (fit.status, fit.n_obs, fit.k) == ("converged", want["n"], want["k"])
    for name in ("loglik", "aic", "bic"):
        assert getattr(fit, name) == pytest.approx(np.nan if want[name] is None else want[name], abs=1e-6, nan_ok=True)
    table = fit.tidy().set_index(["part", "term"])
    assert len(table) == (len(want["coef"]) or want["k"])
    for coef in want["coef"]:
        row = table.loc[coef["part"], coef["term"]]
        assert row.estimate == pytest.approx(coef["estimate"], abs=2e-5 * coef["std_error"])
        assert row.std_error == pytest.approx(coef["std_error"], rel=5e-5)
    extra = want.get("extra") or {}
    for key, kind in {"predicted_means": "mean", "zero_probabilities": "prob_zero"}.items():
        if extra.get(key):
            np.testing.assert_allclose(fit.predict(kind=kind)[:5], extra[key], rtol=1e-6)
    if extra.get("expected_frequencies"):
        np.testing.assert_allclose(fit.expected_frequencies(9).expected, extra["expected_frequencies"], 1e-6, 1e-9)
    for name in {"pearson_chi2", "deviance"} & set(extra):
        assert fit.goodness_of_fit()[name][0] == pytest.approx(extra[name], rel=1e-6)
    if "scale" in extra or "sigma" in extra:
        assert fit.glance().scale[0] == pytest.approx(extra.get("scale") or extra["sigma"] ** 2, rel=1e-7)


@pytest.mark.parametrize("name", slow_but(CASES, *FAST))
def test_matches_reference(name):
    check_case(CASES[name])


@pytest.mark.parametrize("name", COMPILED)
@pytest.mark.usefixtures("compiled")
@pytest.mark.slow
def test_a_compiled_program_matches_reference(name):
    check_case(CASES[name])


def check_case(case):
    arguments = {"family": case["family"], "small_sample": False, **case["options"]}
    if "by" not in arguments:
        return check(jc.fit(case["formula"], public(case["data"]), **arguments), case)
    fits = jc.fit_many(case["formula"], public(case["data"]), **arguments)
    assert len(fits) == len(case["groups"])
    for level, want in case["groups"].items():
        check(fits.get(**{arguments["by"]: level}), want)
    return None


@pytest.mark.parametrize(
    "name", [name if set(own["cases"]) <= set(FAST) else slow(name) for name, own in TESTS.items()]
)
def test_matches_reference_statistic(name):
    test = TESTS[name]
    chosen, options = [CASES[name] for name in test["cases"]], test["options"]
    fits = [
        jc.fit(case["formula"], public(case["data"]), family=case["family"], small_sample=False, **case["options"])
        for case in chosen
    ]
    if test["test"] == "marginal_effects":
        table = fits[0].marginal_effects(**options).set_index("term")
        for want in test["effects"]:
            assert table.estimate[want["term"]] == pytest.approx(want["estimate"], abs=1e-5 * want["std_error"])
            assert table.std_error[want["term"]] == pytest.approx(want["std_error"], rel=5e-5)
    elif test["test"] == "profile_interval":
        table = fits[0].tidy(interval="profile", **options).set_index("term")
        for want in test["intervals"]:
            got = table.loc[want["term"], ["conf_low", "conf_high"]].astype(float)
            np.testing.assert_allclose(got, [want["lower"], want["upper"]], atol=1e-5 * (want["upper"] - want["lower"]))
    elif test["test"] == "vuong":
        for correction in (None, "aic", "bic"):
            got, want = jc.vuong_test(*fits, correction=correction), test[correction or "raw"]
            assert (got.statistic, got.p_value) == pytest.approx((want["statistic"], 2 * want["p_value"]), rel=1e-4)
    else:
        got = {
            "likelihood_ratio": jc.lr_test,
            "cameron_trivedi": lambda fit: jc.dispersion_test(fit, method="cameron_trivedi", **options),
            "dean": jc.dispersion_test,
            "van_den_broek": jc.zero_inflation_test,
            "proportional_odds": jc.proportional_odds_test,
        }[test["test"]](*fits)
        assert got.statistic == pytest.approx(test["statistic"], rel=1e-6)
        assert got.p_value == pytest.approx(test["p_value"], rel=1e-4, abs=0)
        assert got.df == pytest.approx(test.get("df", np.nan), nan_ok=True)
        for term, want in test.get("terms", {}).items():
            row = got.details["terms"].set_index("term").loc[term]
            assert (row.statistic, row.df) == pytest.approx((want["statistic"], want["df"]), rel=1e-6)


@pytest.mark.slow
def test_fir_seedlings_under_three_families():
    fits = jc.fit_many("count ~ row + col", public("fir"), family=["poisson", "genpoisson", "ordinal"])
    np.testing.assert_allclose(fits.loglik, [-88.66530, -88.57704, -86.51089], atol=1e-5)
    np.testing.assert_allclose(fits.rank().aic, [183.331, 185.154, 189.022], atol=1e-3)
    np.testing.assert_allclose(fits[1].tidy().estimate, [0.61364, -0.02004, 0.03661, 0.04252], atol=1e-5)
    np.testing.assert_allclose(fits[2].tidy().std_error[:2], [0.1856, 0.0892], atol=1e-4)
    assert jc.dispersion_test(fits[0]).statistic == pytest.approx(0.39858, abs=1e-5)
    assert jc.zero_inflation_test(fits[0]).statistic == pytest.approx(0.16831, abs=1e-5)
    assert fits.best()[0].family == "poisson"


@pytest.mark.parametrize("name", ["bio_poisson", "bio_zip", "nitrofen_genpoisson"])
@pytest.mark.slow
def test_lbfgs_reaches_the_same_fit_and_leaves_newton_little_to_do(name):
    case = CASES[name]
    fit = jc.fit(case["formula"], public(case["data"]), family=case["family"], solver="lbfgs", **case["options"])
    check(fit, case)
    if name == "bio_poisson":
        assert fit.glance().evaluations[0] == 1
