"""Replicates from stated and fitted models, and power."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import jaxcount as jc

NORMAL = {"x": lambda rng, n: rng.normal(size=n)}
COUNT = {"Intercept": 1.0, "x": 0.4}
STATED = {
    "poisson": COUNT,
    "negbin": COUNT | {"alpha": 0.5},
    "genpoisson": COUNT | {"delta": 0.3},
    "zinb": COUNT | {("zero", "Intercept"): -0.5, "alpha": 0.3},
    "truncated_poisson": COUNT,
    "ordinal": {"x": 0.4, "none|mild": -1, "mild|severe": 0.7},
    "ols": COUNT | {"sigma": 2},
}


@pytest.mark.parametrize("family", STATED)
@pytest.mark.slow
def test_a_stated_model_is_recovered(family):
    found = jc.sweep(jc.Simulator("y ~ x", NORMAL, STATED[family], family=family, n=600), replicates=400).performance()
    assert sorted(found.truth) == sorted(value for term, value in STATED[family].items() if term != "sigma")
    assert (found.median_bias.abs() < 4 * found.median_bias_mcse).all()
    assert found.coverage.between(0.91, 0.985).all()


@pytest.mark.slow
def test_each_kind_of_covariate():
    covariates = {
        "arm": ["control", "treated"],
        "age": stats.uniform(20, 40),
        "site": {"west": 0.7, "east": 0.3},
        "dose": lambda rng, n, top: rng.uniform(0, top, n),
        "months": "follow_up",
    }
    coefficients = {"Intercept": -2, "arm[T.treated]": lambda top: top / 10, "age": 0, "site[T.east]": 0.5, "dose": 0}
    simulator = jc.Simulator(
        "y ~ arm + age + site + dose", covariates, coefficients, family="poisson", exposure="months"
    )
    study = jc.sweep(simulator, grid={"n": 4000, "top": 3, "follow_up": 12}, replicates=7)
    data = study.data(5)
    assert data.arm.value_counts().tolist() == [2000, 2000]
    assert (data.site == "east").mean() == pytest.approx(0.3, abs=0.03)
    assert [data.age.min(), data.age.max(), data.dose.max(), data.months.mean()] == pytest.approx([20, 60, 3, 12], 0.01)
    assert data.query("arm == 'treated' and site == 'west'").y.mean() == pytest.approx(12 * np.exp(-1.7), rel=0.05)
    alone = jc.fit(simulator.model, data).tidy()
    assert study.tidy().query("replicate == 5").estimate.tolist() == pytest.approx(alone.estimate.tolist())
    assert study.performance().truth.tolist() == [-2, 0.3, 0, 0.5, 0]


def test_a_simulator_inside_a_function_draws_the_same():
    simulator = jc.Simulator("y ~ x", NORMAL, STATED["zinb"], family="zinb")
    direct, wrapped = (
        jc.sweep(generate, "y ~ x", family="poisson", grid={"n": 50}, replicates=6).tidy()
        for generate in (simulator, lambda rng, n: simulator(rng, n=n))
    )
    assert_frame_equal(direct, wrapped)


@pytest.mark.slow
def test_a_fit_is_drawn_from_on_its_own_rows_and_coding():
    cohort = jc.hpv_cohort().assign(w=lambda table: 1 + table.index % 2)
    cohort.loc[3, "age"] = np.nan
    fits = jc.fit_many("~ scale(age)", cohort, family="poisson", outcomes="hpv51", by="country", weights="w")
    fit, own = fits.get(country="Brazil"), cohort.query("country == 'Brazil'").dropna()
    study = jc.sweep(jc.Simulator(fit, coefficients={"scale(age)": 0.8, "Intercept": 1}), replicates=300)
    assert study.data(0).age.tolist() == own.age.repeat(own.w).tolist()
    found = study.performance()
    assert found.truth.tolist() == [1, 0.8]
    assert (found.bias.abs() < 4 * found.bias_mcse).all()
    assert jc.sweep(fit, replicates=2).performance().truth.tolist() == fit.tidy().estimate.tolist()


@pytest.mark.parametrize(
    ("family", "coefficients", "says"),
    [
        ("negbin", COUNT, r"These have none: \('dispersion', 'alpha'\)"),
        ("negbin", COUNT | {"alpha": -1}, "not a possible value of alpha"),
        ("poisson", COUNT | {"X": 1}, "Did you mean 'x'"),
        ("poisson", COUNT | {"x": "beta"}, "a number, a grid name or a function"),
        ("genpoisson", COUNT | {"delta": -0.9}, "below its bound"),
        ("ordinal", {"x": 1}, "needs its thresholds"),
        ("ordinal", {"x": 1, "0|1": 1, "1|2": 0}, "must increase"),
        ("quasipoisson", COUNT, "needs a distribution"),
    ],
)
def test_bad_statements_are_refused(family, coefficients, says):
    with pytest.raises(jc.InputError, match=says):
        jc.sweep(jc.Simulator("y ~ x", NORMAL, coefficients, family=family, n=50), replicates=2)


def two_arms(rate=2.0):
    return jc.Simulator("y ~ x", {"x": [0, 1]}, {"Intercept": np.log(rate), "x": "effect"}, family="poisson")


@pytest.mark.slow
def test_power_and_sample_size_match_the_large_sample_formula():
    found = jc.power(two_arms(), "x", grid={"effect": [0.2, 0.3]}, replicates=600)
    table, sizes = found.table(), found.sample_size()

    def unit_variance(effect):
        return 2 / 2.0 + 2 / (2.0 * np.exp(effect))

    z = table.effect * np.sqrt(table.n / unit_variance(table.effect))
    expected = stats.norm.cdf(z - 1.96) + stats.norm.cdf(-z - 1.96)
    assert (np.abs(table.power - expected) < 4 * np.sqrt(expected * (1 - expected) / 600) + 0.005).all()
    needed = (1.96 + 0.8416) ** 2 * unit_variance(sizes.effect) / sizes.effect**2
    assert ((sizes.n - needed).abs() < 4 * sizes.n_mcse).all()
    assert (sizes.n_mcse < 0.05 * sizes.n).all()
    assert np.isnan(found.sample_size(0.01).n).all()
    assert "effect = 0.2: 80% power at the 5% level needs n = " in repr(found)
    assert found.plot().axes[0].lines[0].get_ydata().tolist() == table.power[table.effect == 0.2].tolist()


def test_a_replicate_without_a_test_counts_against_power():
    found = jc.power(two_arms(0.02), "x", n=[40], grid={"effect": 4.0}, replicates=200)
    row, p_values = found.table().iloc[0], found.study.p_values().p_value
    assert row.n_separated > 100
    assert row.power == pytest.approx((p_values < 0.05).sum() / 200)
    by_ratio = jc.power(two_arms(0.02), "x", n=[40], grid={"effect": 4.0}, replicates=200, method="lr")
    assert by_ratio.table().power[0] > 0.99


@pytest.mark.slow
def test_power_from_a_fit_for_a_factor_and_for_one_level():
    rng = np.random.default_rng(1)
    pilot = pd.DataFrame({"site": ["a", "b", "c"] * 30, "y": rng.poisson([2, 2, 5] * 30)})
    fit = jc.fit("y ~ site", pilot, family="poisson")
    joint, level = (jc.power(fit, term, n=[60, 900], replicates=50) for term in ("site", "site[T.c]"))
    assert (joint.study.p_values().df == 2).all()
    assert joint.table().power[1] == level.table().power[1] == 1
    with pytest.raises(jc.InputError, match="Did you mean 'site'"):
        jc.power(fit, "sight", n=60, replicates=2)


def test_replicates_drawn_in_runs_are_independent_and_the_same_however_the_study_is_cut():
    covariates = {"arm": [0, 1, 2], "x": stats.norm(), "g": {"a": 0.5, "b": 0.5}}
    simulator = jc.Simulator("y ~ x", covariates, {"Intercept": 1, "x": 0.3}, n=31, family="poisson")
    whole, cut = jc.sweep(simulator, replicates=200), jc.sweep(simulator, replicates=150, chunk=37)
    pd.testing.assert_frame_equal(whole.tidy()[:300], cut.tidy(), check_exact=True)
    slopes = whole.tidy().query("term == 'x'").estimate.to_numpy()
    assert len(set(slopes)) == 200
    data = whole.data(130)
    assert sorted(data.arm.value_counts()) == [10, 10, 11]
    assert jc.fit("y ~ x", data, family="poisson").params["x"] == pytest.approx(slopes[130], rel=1e-10)
