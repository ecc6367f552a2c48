"""Fitting random effects: formulas, interfaces, statuses and small-sample inference."""

import numpy as np
import pandas as pd
import pytest
from datasets import FOLDER, assert_same_table
from grouped import FORMULA, SD, row, sites
from scipy import stats

import jaxcount as jc
from jaxcount.engine.mixed import precision
from jaxcount.runtime import kernels

DATA = sites()


def fit(data=DATA, formula=FORMULA, **options):
    return jc.fit(formula, data, **{"family": "poisson"} | options)


@pytest.mark.parametrize(
    ("formula", "count", "bars"),
    [
        ("y ~ x + (1 | site)", "1 + x", [("count", "1", ("site",), True)]),
        ("y ~ (1|site) + x - 1", "x", [("count", "1", ("site",), True)]),
        ("y ~ 0 + x + (0 + t | factor(id))", "x", [("count", "t", ("id",), True)]),
        ("y ~ (a + b)^2 + (log(t) || `the id`)", "1 + a + b + a:b", [("count", "1 + log(t)", ("the id",), False)]),
        ("y ~ (1 | a/b)", "1", [("count", "1", ("a",), True), ("count", "1", ("a", "b"), True)]),
        ("y ~ I((x > 0) | (z > 0)) | (1 | a)", None, [("zero", "1", ("a",), True)]),
    ],
)
def test_bars_are_read(formula, count, bars):
    model = jc.Model(formula, family="zip")
    assert count in (None, str(model.parsed().count))
    assert [(bar.part, str(bar.effects), bar.group, bar.correlated) for bar in model.bars.values()] == bars


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x + (1 | x)", {}, "'x' looks continuous"),
        ("y ~ x + (1 | stie)", {}, "Did you mean 'site'"),
        ("y ~ x * (1 | site)", {}, "term of its own"),
        ("y ~ x + (| site)", {}, "Random effects are written"),
        ("y ~ x + (1 | log(site))", {}, "must be a column"),
        ("y ~ x + (C(site) | ward)", {}, "the limit is 30"),
        (FORMULA, {"family": "quasipoisson"}, "Use negbin1"),
        (FORMULA, {"family": "poisson_mixture"}, "not available"),
        (FORMULA, {"cluster": "site"}, "do not go with"),
        (FORMULA, {"quadrature": 0}, "from 1 to 100"),
        (FORMULA, {"family": "negbin", "dispersion": "~ (1 | site)"}, "not in the dispersion"),
        ("y ~ x + (1 | site/ward)", {"quadrature": 5}, "single grouping factor"),
        ("y ~ x", {"quadrature": 5}, "with random effects"),
    ],
)
def test_bad_input_is_named(formula, options, words):
    with pytest.raises(jc.InputError, match=words):
        fit(DATA, formula, **options)


def test_crossed_factors_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(precision, "MAX_CROSSED_EFFECTS", 3)
    with pytest.raises(jc.InputError, match="link 20 effects of the largest with 4 of the others"):
        fit(DATA, FORMULA + " + (1 | ward)")


@pytest.mark.usefixtures("compiled")
@pytest.mark.slow
def test_a_fit_is_the_same_in_any_batch_order_and_interface():
    alone = fit().tidy()
    others = [sites(1, (2,) * 150), DATA.sample(frac=1, random_state=0), sites(2, (5000, 3, 1))]
    compiled = len(kernels._programs)
    many = jc.fit_many(FORMULA, pd.concat(own.assign(id=i) for i, own in enumerate(others)), family="poisson", by="id")
    assert len(kernels._programs) == compiled
    assert_same_table(many.get(id=1).tidy(), alone, 1e-7)
    assert_same_table(fit(DATA.assign(site="s" + DATA.site.astype(str))).tidy(), alone, 1e-7)
    X = np.column_stack([np.ones(len(DATA)), DATA.x])
    arrays = jc.fit_arrays([DATA.y] * 2, X, family="poisson", groups={"site": DATA.site}, names=["Intercept", "x"])
    assert_same_table(arrays[1].tidy(), alone, 1e-7)
    np.testing.assert_allclose(arrays[0].predict({"X": X, "groups": {"site": DATA.site}}), fit().predict())


def test_rows_with_no_group_are_dropped_and_counted():
    gaps = fit(DATA.assign(site=DATA.site.where(DATA.index >= 7)))
    assert gaps.glance().n_dropped[0] == 7
    assert_same_table(gaps.tidy(), fit(DATA[7:]).tidy(), 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("quadrature", [None, 1])
def test_weights_are_repeated_rows_within_their_group(quadrature):
    times = np.arange(len(DATA)) % 3
    weighted = fit(DATA.assign(w=times), weights="w", quadrature=quadrature)
    repeated = fit(DATA.loc[DATA.index.repeat(times)], quadrature=quadrature)
    assert weighted.loglik == pytest.approx(repeated.loglik, abs=1e-7)
    assert_same_table(weighted.tidy(), repeated.tidy(), 1e-6)
    np.testing.assert_allclose(weighted.tidy().df, repeated.tidy().df, rtol=1e-5)


def test_an_sd_of_zero_is_the_model_without_it():
    data = pd.read_csv(FOLDER / "mixed/alike_sites.csv")
    mixed, plain = fit(data, small_sample=False), fit(data, "y ~ x")
    assert (mixed.status, row(mixed, SD).estimate, mixed.k) == ("boundary", 0, plain.k + 1)
    assert f"{SD} is 0" in mixed.message
    pd.testing.assert_frame_equal(mixed.tidy().iloc[:2, :-1], plain.tidy().iloc[:, :-1], rtol=1e-9)
    assert jc.lr_test(plain, mixed).p_value == 1
    assert not mixed.random_effects().estimate.any()


@pytest.mark.parametrize("sd", [0.0, 0.5])
def test_a_balanced_trial_has_students_t_on_its_sites_less_two(sd):
    data = sites(5, (30,) * 8, sd, level=4)
    data = data.assign(x=data.site % 2, y=data.y if sd else np.tile(data.y[:30], 8))
    found, error = row(trial := fit(data), "x"), row(trial, "x").std_error
    assert trial.status == ("converged" if sd else "boundary")
    assert found.df == pytest.approx(6, abs=0.05)
    assert found.conf_high - found.estimate == pytest.approx(stats.t.ppf(0.975, 6) * error * (8 / 6) ** 0.5, rel=0.01)


def test_the_sds_interval_is_the_chi_squares_where_sites_are_large():
    found = row(fit(sites(6, (200,) * 10, level=4)), SD)
    ends = found.estimate * np.sqrt(10 / stats.chi2.ppf([0.975, 0.025], 9))
    np.testing.assert_allclose([found.conf_low, found.conf_high], ends, rtol=0.01)


def test_an_sd_is_tested_against_half_a_chi_square():
    data = sites(2, sd=0.15)
    test = jc.lr_test(fit(data, "y ~ x"), fit(data))
    assert 0.1 < test.statistic < 30
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)
    with pytest.raises(jc.InputError, match="not nested"):
        jc.lr_test(fit(data, "y ~ x + (1 | ward)"), fit(data))


def test_a_profile_interval_ends_where_an_offset_says():
    ends = row(whole := fit(small_sample=False), "x", interval="profile")[["conf_low", "conf_high"]]
    for end in ends:
        held = fit(DATA.assign(o=end * DATA.x, x=0.0), offset="o")
        assert 2 * (whole.loglik - held.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=2e-3)
    faint = row(fit(sites(3, sd=0.1)), SD, interval="profile")
    assert 0 == faint.conf_low < faint.estimate < faint.conf_high < 0.5


def test_the_bootstrap_draws_new_effects():
    whole = fit()
    for term in ("Intercept", SD):
        drawn, wald = row(whole, term, interval="bootstrap", replicates=400), row(whole, term)
        np.testing.assert_allclose(
            drawn[["conf_low", "conf_high"]].astype(float), wald[["conf_low", "conf_high"]].astype(float), atol=0.08
        )
    with pytest.raises(jc.InputError, match="parametric"):
        whole.tidy(interval="bootstrap", bootstrap="case")


@pytest.mark.parametrize(
    ("changes", "formula", "words"),
    [
        ({"site": 1}, FORMULA, "only one level"),
        ({"ward": DATA.site + 100}, FORMULA + " + (1 | ward)", "cannot be told from each other"),
        ({"x": DATA.site % 2}, "y ~ x + (1 + x | site)", "cannot be told from each other"),
    ],
)
def test_what_cannot_be_estimated_says_why(changes, formula, words):
    found = fit(DATA.assign(**changes), formula)
    assert found.status == "degenerate"
    assert words in found.message


@pytest.mark.slow
def test_an_effect_for_each_row_needs_a_family_with_no_dispersion():
    single = DATA.assign(site=DATA.index)
    assert fit(single).status == "converged"
    assert "told from the dispersion" in fit(single, family="negbin").message


@pytest.mark.slow
def test_a_correlation_of_one_is_a_boundary():
    effects = np.random.default_rng(1).normal(0, 0.5, 20)
    data = DATA.assign(y=np.round(np.exp(2 + effects[DATA.site] * (1 + 0.5 * DATA.x))))
    fits = [fit(data, "y ~ x + (1 + x | site)", quadrature=points) for points in (None, 1)]
    for found in fits:
        assert found.status == "boundary"
        assert row(found, "cor(Intercept, x | site)").estimate == pytest.approx(1)
        assert np.isfinite(found.tidy().std_error).tolist() == [True] * 4 + [False]
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=0.1)


@pytest.mark.slow
def test_an_sd_that_runs_away_is_separated():
    found = fit(DATA.assign(y=DATA.site % 2), family="ordinal")
    assert (found.status, row(found, SD).estimate) == ("separated", np.inf)
    assert found.tidy().p_value.isna().all()


@pytest.mark.slow
def test_laplaces_approximation_says_so_and_says_when_it_is_doubtful():
    rng, sparse = np.random.default_rng(0), sites(0, (3,) * 400, sd=1.3, level=-2)
    year = rng.integers(8, size=len(sparse))
    sparse = sparse.assign(ward=year, y=sparse.y * rng.binomial(1, np.linspace(0.3, 1, 8)[year]))
    assert fit(sparse, FORMULA + " + (1 | ward)").status == "approximate"
    dense = fit(DATA.assign(y=DATA.y + DATA.ward), FORMULA + " + (1 | ward)")
    assert (dense.status, dense.glance().quadrature[0]) == ("converged", 1)
    assert "Laplace" in dense.message


@pytest.mark.slow
def test_a_calendar_year_as_a_slope_gives_the_centred_fit():
    data = DATA.assign(y=np.random.default_rng(2).poisson(np.exp(1 + DATA.site % 3 * 0.2 * DATA.x + DATA.site % 2)))
    centred, far = (fit(own, "y ~ x + (1 + x | site)") for own in (data, data.assign(x=data.x + 2000)))
    assert (centred.status, far.status) == ("converged", "converged")
    assert far.loglik == pytest.approx(centred.loglik, abs=1e-4)
    np.testing.assert_allclose(far.tidy().std_error[[1, 3]], centred.tidy().std_error[[1, 3]], rtol=0.01)


@pytest.mark.slow
def test_uncorrelated_effects_on_an_uncentred_covariate_reach_the_higher_maximum():
    """glmmTMB's log-likelihood and error. The other maximum is 8.9 lower, with half that error."""
    rng, site = np.random.default_rng(6), np.arange(40).repeat(12)
    x = rng.normal(size=480)
    y = rng.poisson(np.exp(1 + 0.2 * x + rng.normal(0, 0.6, 40)[site] + 0.35 * rng.normal(size=40)[site] * x))
    for random in ("(1 + x || site)", "(1 | site) + (0 + x | site)"):
        found = fit(pd.DataFrame({"y": y, "x": x + 12, "site": site}), f"y ~ x + {random}", quadrature=1)
        assert found.loglik == pytest.approx(-1017.96, abs=0.01)
        assert row(found, "x").std_error == pytest.approx(0.0482, rel=0.01)


@pytest.mark.slow
def test_a_dispersion_that_suits_the_small_counts_does_not_hide_the_poisson_maximum():
    data = pd.read_csv(FOLDER / "mixed/two_dispersions.csv")
    poisson, negbin = (fit(data, "y ~ x + v + g + (1 | site)", family=name) for name in ("poisson", "negbin"))
    assert negbin.loglik > poisson.loglik - 1e-4


@pytest.mark.slow
def test_an_inflated_fit_whose_modes_are_hard_to_find_is_no_false_boundary():
    data = pd.read_csv(FOLDER / "mixed/two_modes.csv")
    formula = "y ~ x + v + g + (1 | site/ward)"
    inflated = fit(data, formula, family="zip", quadrature=1)
    assert inflated.status == "not_converged" or inflated.loglik > fit(data, formula, quadrature=1).loglik
