"""Tests of a factor of many sparse levels, and of a slope beside one."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import special, stats

import jaxcount as jc


def many_sites(y, sites, replicates=1):
    row = np.arange(len(y))
    return pd.DataFrame({"y": y, "site": pd.Categorical(row % sites), "replicate": row * replicates // len(y)})


def test_a_ratio_of_many_levels_has_williams_correction():
    data = many_sites(np.random.default_rng(0).poisson(0.7, 120), 40)
    events = data.groupby("site").y.sum()
    deviance, empty = 2 * special.xlogy(events, events / events.mean()).sum(), (events == 0).sum()
    null, fit = (jc.fit(formula, data, family="poisson") for formula in ("y ~ 1", "y ~ site"))
    expected = stats.chi2.sf(deviance / (1 + 41 / (6 * events.sum())), 39 + empty)
    assert empty > 1
    assert fit.term_tests().p_value[0] == pytest.approx(expected, rel=1e-5)
    test = jc.lr_test(null, fit)
    assert (test.statistic, test.p_value) == pytest.approx((deviance, expected), rel=1e-5)
    assert "Williams" in test.details["method"]
    plain = jc.fit("y ~ site", data, family="poisson", small_sample=False).term_tests(method="lr")
    assert plain.p_value[0] == pytest.approx(stats.chi2.sf(deviance, 39), rel=1e-5)


@pytest.mark.slow
def test_a_ratio_of_many_levels_treats_successes_and_failures_alike():
    data = many_sites(np.random.default_rng(0).binomial(1, 0.3, 240), 40)
    one, other = (
        jc.fit("y ~ site", own, family="binomial", trials=1).term_tests(method="lr")
        for own in (data, data.assign(y=1 - data.y))
    )
    assert one.p_value[0] == pytest.approx(other.p_value[0], rel=1e-5)


@pytest.mark.slow
def test_a_simulated_ratio_of_many_levels_is_centred_and_alike_in_any_batch():
    data = many_sites(np.random.default_rng(0).integers(0, 4, 60 * 160), 40, 60)
    together = jc.fit_many("y ~ site", data, family="ordinal", by="replicate").term_tests(method="lr")
    assert stats.chi2.sf(together.statistic, 39).mean() != pytest.approx(0.5, abs=0.1)
    assert together.p_value.mean() == pytest.approx(0.5, abs=0.1)
    alone = jc.fit("y ~ site", data[data.replicate == 7], family="ordinal").term_tests(method="lr")
    assert alone.p_value[0] == pytest.approx(together.p_value[7], rel=1e-4)


@pytest.mark.slow
def test_a_quasi_ratio_of_many_sparse_levels_takes_the_larger_scale():
    rng = np.random.default_rng(1)
    data = many_sites(rng.poisson(rng.gamma(0.6, 1, 200)), 40)
    null, fit = (jc.fit(formula, data, family="quasipoisson") for formula in ("y ~ 1", "y ~ site"))
    scale, own = (float(model.goodness_of_fit().dispersion[0]) for model in (null, fit))
    assert (fit.status, scale > own) == ("separated", True)
    events, test = data.groupby("site").y.sum(), fit.term_tests().iloc[0]
    ratio, df = test.statistic / (1 + 41 * own / (6 * events.sum())), 39 + (events == 0).sum()
    assert test.p_value == pytest.approx(stats.f.sf(ratio / scale / df, df, test.df_denominator), rel=1e-5)


@pytest.mark.slow
def test_a_wald_test_of_many_levels_allows_for_the_zeros_that_they_take_up():
    rng = np.random.default_rng(1)
    data = many_sites(rng.poisson(4, 240) * (rng.random(240) < 0.75), 20)
    small, large = (jc.fit("y ~ site", data, family="zip", small_sample=own).term_tests() for own in (True, False))
    assert small.statistic[0] == pytest.approx(large.statistic[0] * (1 - 19 / 240))


@pytest.mark.slow
def test_a_weighted_ratio_that_needs_no_simulation_is_that_of_the_rows_written_out():
    rng = np.random.default_rng(0)
    data = many_sites(rng.negative_binomial(2, 0.4, 400), 16).assign(times=rng.integers(1, 3, 400))
    poisson, negbin = (jc.fit("y ~ site", data, family=own, weights="times") for own in ("poisson", "negbin"))
    written_out = jc.fit("y ~ site", data.loc[data.index.repeat(data.times)], family="negbin")
    assert_frame_equal(negbin.term_tests(method="lr"), written_out.term_tests(method="lr"), rtol=1e-5)
    assert jc.lr_test(poisson, negbin, method="bootstrap", replicates=99).p_value == pytest.approx(0.01)


def matched_pairs(exposed_cases, exposed_controls, alike):
    x = [1, 0] * exposed_cases + [0, 1] * exposed_controls + [1, 1] * alike
    return pd.DataFrame({"y": [1, 0] * (len(x) // 2), "x": x, "pair": pd.Categorical(np.arange(len(x)) // 2)})


@pytest.mark.slow
def test_an_intercept_for_each_pair_gives_the_conditional_tests():
    data = matched_pairs(14, 6, 10)
    fit = jc.fit("y ~ x + pair", data, family="binomial", trials=1)
    slope, conditional = fit.tidy().set_index("term").loc["x"], np.log(14 / 6)
    assert slope.estimate == pytest.approx(2 * conditional)
    # The slope itself takes one of the 30 degrees of freedom.
    assert slope.statistic == pytest.approx(conditional / np.sqrt(1 / 14 + 1 / 6) * np.sqrt(29 / 30))
    assert slope.df == 29
    deviance = 2 * (14 * np.log(1.4) + 6 * np.log(0.6))
    assert fit.term_tests(method="lr").p_value[0] == pytest.approx(stats.f.sf(deviance, 1, 29))
    assert "biased away from 0" in fit.message
    plain = jc.fit("y ~ x + pair", data, family="binomial", trials=1, small_sample=False)
    assert plain.term_tests(method="lr").p_value[0] == pytest.approx(stats.chi2.sf(2 * deviance, 1))


@pytest.mark.slow
def test_a_hurdle_allows_for_pairs_in_its_zero_part_alone():
    data = matched_pairs(14, 6, 10)
    counts = data.assign(y=data.y * (1 + np.random.default_rng(0).poisson(3, len(data))))
    hurdle, logistic = (
        jc.fit("y ~ x | x + pair", counts, family="hurdle_poisson"),
        jc.fit("y ~ x + pair", data, family="binomial", trials=1),
    )
    truncated = jc.fit("y ~ x", counts[counts.y > 0], family="truncated_poisson")
    for method in ("wald", "lr"):
        apart = [own.term_tests(method=method).p_value[0] for own in (truncated, logistic)]
        assert list(hurdle.term_tests(method=method).p_value[:2]) == pytest.approx(apart, rel=1e-5)


@pytest.mark.slow
def test_crowding_counts_trials_and_not_rows():
    data = matched_pairs(14, 6, 10).assign(y=np.random.default_rng(0).binomial(50, 0.4, 60))
    fit = jc.fit("y ~ x + pair", data, family="binomial", trials=50)
    assert np.isinf(fit.tidy().df).all()
    assert "biased" not in fit.message


@pytest.mark.slow
def test_a_ratio_of_many_levels_within_wards_is_near_that_of_fixed_wards_with_an_empty_reference():
    rng = np.random.default_rng(0)
    data = many_sites(np.zeros(300), 60).assign(ward=rng.integers(10, size=300))
    data["y"] = rng.poisson(0.6 * rng.lognormal(0, 0.4, 10)[data.ward])
    random, fixed = (
        jc.fit(f"y ~ site + {own}", data, family="poisson").term_tests(method="lr").iloc[0]
        for own in ("(1 | ward)", "C(ward)")
    )
    assert (data.groupby("site").y.sum() == 0).loc[0]
    assert stats.norm.isf(random.p_value) == pytest.approx(stats.norm.isf(fixed.p_value), abs=0.2)
