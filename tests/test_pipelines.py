"""Screens, sparse outcomes, and what a pipeline reads from a fit."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from datasets import simulated, slow
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse, stats

import jaxcount as jc
from jaxcount.cli.main import main

SNPS = ["snp1", "snp 2:a", "snp3", "snp4"]


@pytest.fixture(scope="module")
def data():
    table, rng = simulated(n=600), np.random.default_rng(0)
    table[SNPS] = rng.binomial(2, 0.3, (600, 4)).astype(np.int8)
    table["snp3"], table["snp4"] = table.snp3.mask(rng.random(600) < 0.1), 1
    return table.assign(y2=table.y[::-1].mask(rng.random(600) < 0.05).to_numpy())


def one_by_one(formula, data, names=SNPS, **options):
    return jc.fit_many({name: formula.format(f"`{name}`") for name in names}, data, **options)


def assert_alike(found, wanted):
    assert_frame_equal(found.rename(columns={"predictor": "model"}), wanted, rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + {}", {"family": "poisson"}),
        ("~ x + {}", {"family": "poisson", "outcomes": ["y", "y2"], "by": "site"}),
        slow("y ~ x * g + {} | x", {"family": "zip"}),
        slow("y ~ x + {}", {"family": "poisson", "absorb": "site"}),
    ],
)
def test_a_screen_is_a_model_for_each_column(data, formula, options):
    found = jc.fit_many(formula.replace(" + {}", ""), data, screen="snp*", **options)
    wanted = one_by_one(formula, data, **options)
    assert_alike(found.tidy(adjust="holm"), wanted.tidy(adjust="holm"))
    assert_alike(found.glance(), wanted.glance())
    assert_alike(found[1:].residuals(), wanted[1:].residuals())
    assert_allclose(found[2].predict(data[:5]), wanted[2].predict(data[:5]))
    assert found[2].model == jc.Model(
        formula.format("snp3"), **{k: options[k] for k in {"family", "absorb"} & {*options}}
    )


def test_a_screen_is_pooled_and_saved_by_column(data, tmp_path):
    found = jc.fit_many("y ~ x", pl.from_pandas(data), screen=SNPS[:3], family="poisson", by="site")
    wanted = one_by_one("y ~ x + {}", data, SNPS[:3], family="poisson", by="site").pool("random")
    found.save(tmp_path / "m.json")
    for own in (found, jc.load(tmp_path / "m.json")):
        assert_alike(own.pool("random"), wanted)
        assert set(own.tidy(adjust="bh").query("term == 'snp1'").n_tests) == {len(found)}


def test_a_screen_takes_factors_and_files(data, tmp_path):
    data.to_csv(path := tmp_path / "data.csv", index=False)
    assert main(["fit", str(path), "y ~ x", "--family=poisson", "--screen=g,snp1", "--out", f"{path}.csv"]) == 0
    wanted = one_by_one("y ~ x + {}", data, ["g", "snp1"], family="poisson").tidy()
    assert_allclose(pd.read_csv(f"{path}.csv").estimate, wanted.estimate)


@pytest.mark.parametrize(
    ("formula", "screen", "said"),
    [
        ("y ~ x", ["x"], "in the model already"),
        ("y ~ x", ["y"], "in the model already"),
        ("y ~ x", "gene*", "gene"),
        ("y ~ x", [], "empty"),
        ("y ~ .", "snp*", "own terms"),
        ("y ~ x", ["snp1", "wild"], "'wild'"),
    ],
)
def test_a_screen_that_cannot_be_run_says_why(data, formula, screen, said):
    with pytest.raises(jc.InputError, match=said):
        jc.fit_many(formula, data.assign(wild=np.inf), screen=screen, family="poisson")


def test_sparse_outcomes_give_the_dense_ones_fits():
    rng = np.random.default_rng(1)
    y, X = rng.poisson(0.2, (700, 500)), np.column_stack([np.ones(500), rng.normal(size=500)])
    X[3, 1], names = np.nan, [f"gene{number}" for number in range(700)]
    found = jc.fit_arrays(sparse.coo_matrix(y), X, family="poisson", outcomes=names)
    wanted = jc.fit_arrays(pd.DataFrame(y, names), X, family="poisson")
    for table in (jc.Fits.tidy, jc.Fits.glance, lambda fits: fits[[9, 2]].augment(), lambda fits: fits.pool("random")):
        assert_frame_equal(table(found), table(wanted))
    assert_allclose(found.get(outcome="gene5").params, wanted.params[5])
    assert len(found.pool("random")) == 2
    y[650, 7] = -1
    with pytest.raises(jc.InputError, match="must be a count"):
        jc.fit_arrays(sparse.csr_array(y), X, family="poisson")


def test_one_outcome_serves_many_designs():
    rng = np.random.default_rng(2)
    y, X = rng.poisson(2, 50), np.concatenate([np.ones((4, 50, 1)), rng.normal(size=(4, 50, 1))], axis=2)
    assert_allclose(jc.fit_arrays(y, X, family="poisson").params, jc.fit_arrays([y] * 4, X, family="poisson").params)


def test_a_fit_has_named_coefficients(data):
    fit = jc.fit("y ~ x | x", data, family="zinb")
    assert list(fit.params.index) == ["Intercept", "x", "zero:Intercept", "zero:x", "alpha"]
    assert_allclose([fit.params, fit.std_errors], fit.tidy()[["estimate", "std_error"]].T)


def test_augment_keeps_the_rows_labels_and_columns(data):
    data = data.set_axis([f"p{number}" for number in range(600)])
    fits = jc.fit_many("y2 ~ x", data, family=["poisson", "negbin"], by="site")
    found = fits.augment(residuals="response")
    assert list(found.columns) == ["model", *data.columns, ".fitted", ".residual"]
    assert_frame_equal(
        found.query("model == 'poisson'")[data.columns].sort_index(), data.dropna(subset="y2").sort_index()
    )
    assert_allclose(found[".fitted"] + found[".residual"], found.y2)
    assert_allclose(fits[3].augment()[".fitted"], fits[3].predict())


def test_the_estimator_takes_exposure_and_weights(data):
    from jaxcount.sklearn import CountRegressor

    rows = data.assign(t=1 + data.snp1, w=1 + np.arange(600) % 3)
    X, fit = rows[["x"]], jc.fit("y ~ x", rows, family="poisson", exposure="t", weights="w")
    found = pickle.loads(pickle.dumps(CountRegressor().fit(X, rows.y, sample_weight=rows.w / 7, exposure=rows.t)))
    assert_allclose([found.intercept_, *found.coef_], fit.params)
    assert_allclose(found.predict(X, exposure=rows.t), fit.predict())
    assert found.score(X, rows.y, exposure=rows.t) == pytest.approx(stats.poisson.logpmf(rows.y, fit.predict()).mean())
    with pytest.raises(jc.InputError, match="needs one too"):
        found.score(X, rows.y)


@pytest.mark.slow
def test_the_estimator_passes_scikit_learns_checks():
    from sklearn.utils.estimator_checks import check_estimator

    from jaxcount.sklearn import CountRegressor

    assert {own["status"] for own in check_estimator(CountRegressor(), on_skip=None)} <= {"passed", "skipped"}


def test_a_screens_forest_pools_each_column_over_the_sites():
    data = simulated(n=600).assign(u=np.random.default_rng(1).normal(size=600)).query("site < 3")
    fits = jc.fit_many("y ~ 1", data, family="poisson", by="site", screen=["x", "u", "g"])
    axes = fits.plot("forest").axes[0]
    names, figures = ([own.get_text() for own in texts] for texts in (axes.get_yticklabels(), axes.texts))
    assert names[::5] == ["x", "u", "G: b vs a", "G: c vs a"]
    assert set(names[4::5]) == {"Pooled (joint)"}
    pooled = [float(text.split()[0]) for text in figures[5 : len(names) + 1 : 5]]
    np.testing.assert_allclose(pooled, fits.pool(exponentiate=True).estimate, atol=0.006)


def test_the_estimator_predicts_and_scores_a_feature_that_was_constant():
    from jaxcount.sklearn import CountRegressor

    rng = np.random.default_rng(0)
    X, y = np.c_[rng.normal(size=60), np.arange(60) == 0], rng.poisson(2, 60)
    model = CountRegressor().fit(X[1:], y[1:], exposure=np.full(59, 2.0))
    mean = 3 * np.exp(model.intercept_ + X[:2] @ model.coef_)
    assert_allclose(model.predict(X[:2], exposure=3), mean)
    assert model.score(X[:2], y[:2], exposure=3) == pytest.approx(stats.poisson.logpmf(y[:2], mean).mean())
