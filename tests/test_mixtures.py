"""A mixture's search finds the best of its many maxima."""

import numpy as np
import pandas as pd
import pytest
from datasets import simulated, slow
from scipy import special, stats

import jaxcount as jc

pytestmark = pytest.mark.slow


def test_a_mixture_of_one_population_says_so():
    table = pd.DataFrame({"Days": [2, 3, 4, 3] * 20, "Eth": ["A"] * 40 + ["N"] * 40})
    fit = jc.fit("Days ~ Eth", table, family="poisson_mixture", components=3)
    assert (fit.status, "no sign of component 2" in fit.message) == ("boundary", True)
    assert fit.tidy().estimate.tolist() == pytest.approx(
        [np.log(3), 0, *[np.nan] * 4, -np.inf, -np.inf], nan_ok=True, abs=1e-7
    )
    assert fit.predict()[0] == pytest.approx(3)


@pytest.mark.parametrize(("seed", "loglik"), [(15, -100.494087), (68, -93.385666)])
def test_a_mixture_finds_the_maximum_that_rests_on_a_few_rows(seed, loglik):
    """Splits of the level and the slope stop over 2 lower."""
    rows = simulated(n=40, seed=seed, mean=8.0)
    fit = jc.fit("y ~ x", rows, family="poisson_mixture", components=3)
    found = fit.tidy().estimate.to_numpy()
    means, weights = np.exp(found[:6:2] + np.outer(rows.x, found[1:6:2])), special.softmax([0, *found[6:]])
    assert np.log(stats.poisson.pmf(rows[["y"]], means) @ weights).sum() == pytest.approx(fit.loglik, abs=1e-7)
    assert fit.loglik > loglik - 1e-6
    assert "a few rows" in fit.message


def test_a_mixture_tries_each_pairing_of_its_components_across_a_factor():
    rng, level = np.random.default_rng(67), np.arange(300) % 2
    rows = {"y": rng.poisson(np.exp(1 + 0.3 * level + 2 * (rng.random(300) < 0.3))), "level": level}
    # Splitting either of the two true components stops at -858.559.
    assert jc.fit("y ~ level", rows, family="poisson_mixture", components=3).loglik > -857.493777


def mixture_loglik(fit, rows):
    """From the reported coefficients and SciPy. It needs them all finite."""
    found = fit.tidy().set_index(["part", "term"]).estimate
    design = np.c_[np.ones(len(rows)), rows.x, rows.g == "b", rows.g == "c"]
    means = np.exp(np.c_[design @ found["count"], design @ found["count2"]])
    return np.log(stats.poisson.pmf(rows[["y"]], means) @ special.softmax([0, *found["weight2"]])).sum()


@pytest.mark.parametrize(
    ("n", "seed", "origin", "loglik"), [(671, 147, 0, -3796.600512), (483, 59, 2000, -2783.136148)]
)
def test_a_mixture_finds_which_levels_its_zeros_share_with_low_counts(n, seed, origin, loglik):
    """Other choices are 15 and 8 lower. The second has a covariate like a calendar year."""
    rows = simulated(n=n, seed=seed, mean=30).assign(x=lambda d: d.x + origin)
    fit = jc.fit("y ~ x + g", rows, family="poisson_mixture")
    assert mixture_loglik(fit, rows) == pytest.approx(fit.loglik, abs=1e-6)
    assert fit.loglik > loglik - 1e-6


@pytest.mark.parametrize(
    ("family", "n", "seed", "mean", "loglik"),
    [
        ("poisson_mixture", 228, 103, 30, -1309.368545),
        slow("negbin_mixture", 126, 6, 300, -632.427457),
        slow("negbin_mixture", 3000, 0, 300, -16049.733332),
    ],
)
def test_a_mixtures_component_of_zeros_takes_the_best_of_the_outermost_rows(family, n, seed, mean, loglik):
    """Starts that ignore where the zeros lie stop at least 3 lower."""
    assert jc.fit("y ~ x + g", simulated(n=n, seed=seed, mean=mean), family=family).loglik > loglik - 1e-6


def test_a_mixture_is_the_same_to_the_last_bit_however_its_rows_are_written():
    rows = simulated(n=60, seed=2, mean=300).assign(w=np.arange(60) % 3)
    repeated = rows.loc[rows.index.repeat(rows.w)].sample(frac=1, random_state=0)
    weighted = jc.fit("y ~ x + g", rows, family="poisson_mixture", weights="w")
    spelled_out = jc.fit("y ~ x + g", pd.concat([rows.assign(y=np.nan), repeated]), family="poisson_mixture")
    pd.testing.assert_frame_equal(weighted.tidy(), spelled_out.tidy(), check_exact=True)
    assert (spelled_out.n_obs, spelled_out.glance().n_dropped[0]) == (60, 60)


def test_a_negbin_mixture_is_never_below_the_poisson_one():
    rng = np.random.default_rng(0)
    table = simulated(n=1200).assign(site=np.arange(1200) // 100)
    table["y"] = rng.poisson(100 * np.exp(table.x)) * (rng.random(1200) < 0.5)
    models = {name: jc.Model("y ~ x + g", family=f"{name}_mixture") for name in ("poisson", "negbin")}
    loglik = jc.fit_many(models, table, by="site").glance().pivot(index="site", columns="model", values="loglik")
    assert (loglik.negbin > loglik.poisson - 1e-7).all()


def test_a_mixtures_component_of_zeros_comes_first():
    tables = [simulated(n=80, seed=seed, mean=300).assign(site=seed) for seed in (15, 42)]
    found = jc.fit_many("y ~ x + g", pd.concat(tables), family="negbin_mixture", by="site").tidy()
    assert found.query("part == 'count2' and term == 'Intercept'").estimate.between(4.5, 6.5).all()


def test_a_component_that_runs_off_on_a_row_gives_it_an_infinite_mean():
    # One component holds the zeros at x = 0 and the 60s at x = 1, so it must pass far above x = 2.
    rows = {"y": [0, 9, 11] * 4 + [60, 9, 11] * 4 + [9, 11] * 4, "x": [0] * 12 + [1] * 12 + [2] * 8}
    fit = jc.fit("y ~ x", rows, family="poisson_mixture")
    assert fit.status == "separated"
    assert np.isinf(fit.predict()).tolist() == [False] * 24 + [True] * 8
    assert not np.isfinite(fit.marginal_effects().estimate).any()


def test_a_simulators_truth_follows_the_order_of_the_fitted_components():
    stated = {"Intercept": 0.3, "x": 0.3, ("count2", "Intercept"): "other", ("count2", "x"): 0.1}
    model = jc.Model("y ~ x", family="poisson_mixture")
    generate = jc.Simulator(model, {"x": stats.norm(8, 1)}, stated | {("weight2", "Intercept"): 0.7}, n=300)
    found = jc.sweep(generate, model, grid={"other": [0.4, 3.4]}, replicates=20).performance()
    assert found.truth.tolist() == [0.4, 0.1, 0.3, 0.3, -0.7, 0.3, 0.3, 3.4, 0.1, 0.7]
    assert found.coverage.min() > 0.7
