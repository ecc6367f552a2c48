"""What a sweep draws, and how it summarises."""

import numpy as np
import pandas as pd
import pytest
import studies
from pandas.testing import assert_frame_equal

import jaxcount as jc
from jaxcount.studies.tally import Tally


@pytest.fixture(scope="module")
def study():
    return studies.run(replicates=300)


def test_a_replicate_is_the_fit_of_its_regenerated_data(study):
    alone = jc.fit(studies.models["negbin"], study.data(17, n=80))
    rows = study.tidy(n=80).query("replicate == 17 and model == 'negbin'")
    assert list(rows.columns[:4]) == ["n", "alpha", "replicate", "model"]
    assert_frame_equal(rows.iloc[:, 4:].reset_index(drop=True), alone.tidy())
    glance = study.glance(n=80).query("replicate == 17 and model == 'negbin'").iloc[0]
    assert glance.aic == pytest.approx(alone.aic, rel=1e-14)
    assert glance.prediction_mse == pytest.approx(np.mean((study.data(17, n=80).y - alone.predict()) ** 2))
    ratios = study.tidy(n=80, level=0.9, exponentiate=True).query("replicate == 17 and model == 'negbin'")
    assert_frame_equal(ratios.iloc[:, 4:].reset_index(drop=True), alone.tidy(level=0.9, exponentiate=True))


def test_numbers_depend_only_on_the_seed_the_scenario_and_the_replicate(study):
    other = studies.run(grid={"alpha": [2, np.float64(0.5)], "n": np.array([80])}, replicates=50, chunk=7)
    expected = study.tidy(n=80).query("replicate < 50")
    assert_frame_equal(other.tidy(alpha=0.5)[expected.columns], expected, check_exact=True)
    assert not np.array_equal(studies.run(seed=2, replicates=1).data(0, n=80).x, study.data(0, n=80).x)
    assert not np.array_equal(study.data(0, n=40).x, study.data(0, n=80).x[:40])
    assert not np.array_equal(study.data(0, n=40).x, study.data(1, n=40).x)


def test_a_value_is_the_same_however_it_is_spelt():
    def generate(rng, n, rate):
        return {"y": rng.poisson(rate, int(n)), "x": np.arange(int(n))}

    one, other = (
        jc.sweep(generate, "y ~ x", family="poisson", grid=grid, replicates=2).tidy().estimate
        for grid in ({"n": 30, "rate": [0.3]}, [{"rate": 0.1 + 0.2, "n": 30.0}])
    )
    assert one.tolist() == other.tolist()


def test_performance_follows_its_definitions(study):
    found = study.performance(level=0.9).query("n == 40 and model == 'negbin' and term == 'x'").iloc[0]
    rows = study.tidy(level=0.9, n=40).query("model == 'negbin' and term == 'x'")
    error, n, variance = rows.estimate - 0.3, len(rows), rows.std_error**2
    covered = ((rows.conf_low <= 0.3) & (rows.conf_high >= 0.3)).mean()
    expected = {
        "bias": error.mean(),
        "bias_mcse": error.std() / n**0.5,
        "empirical_se": error.std(),
        "empirical_se_mcse": error.std() / (2 * (n - 1)) ** 0.5,
        "model_se": variance.mean() ** 0.5,
        "model_se_mcse": (variance.var() / (4 * n * variance.mean())) ** 0.5,
        "mse": (error**2).mean(),
        "mse_mcse": (error**2).std() / n**0.5,
        "coverage": covered,
        "coverage_mcse": (covered * (1 - covered) / n) ** 0.5,
        "rejection_rate": (rows.p_value < 0.1).mean(),
        "median_bias": error.median(),
        "median_model_se": rows.std_error.median(),
        "median_squared_error": (error**2).median(),
        "n_used": 300,
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected, rel=1e-10)
    assert found.median_bias_mcse == pytest.approx(1.2533 * found.bias_mcse, rel=0.4)


def test_models_and_tests_follow_their_definitions(study):
    scores = study.glance(n=40).pivot(index="replicate", columns="model", values="bic")
    found = study.models(n=40).set_index("model")
    assert found.median_bic.to_dict() == scores.median().to_dict()
    assert found.chosen_bic.negbin == pytest.approx((scores.negbin < scores.poisson).mean())
    assert found.chosen_aic.sum() == pytest.approx(1)
    alone = jc.lr_test(*(jc.fit(model, study.data(5, n=40)) for model in studies.models.values()))
    assert study.p_values(n=40).p_value[5] == pytest.approx(alone.p_value)
    assert study.tests(n=40).rejection_rate[0] == pytest.approx((study.p_values(n=40).p_value < 0.05).mean())


@pytest.mark.parametrize("draw", ["standard_cauchy", "poisson"])
def test_a_streamed_median_is_exact_in_bounded_memory(draw):
    values, tally = getattr(np.random.default_rng(1), draw)(size=600_001).astype(float), Tally(median=True)
    for window in np.array_split(values, 70):
        tally.add(window)
    assert tally.median()[0] == np.median(values)
    assert (tally.mean()[0], tally.sd) == pytest.approx((values.mean(), values.std(ddof=1)))
    assert len(tally._values) < 45_000


def test_hard_fits_are_counted_and_left_out_of_the_measures():
    def generate(rng):
        return {"y": rng.poisson(0.08, 24), "x": np.arange(24) % 2}

    with pytest.warns(jc.FitWarning, match=r"Of 200 fits: \d+ separated, \d+ degenerate") as caught:
        study = jc.sweep(generate, "y ~ x", family="poisson", replicates=200, truth={"x": 0})
    assert len(caught) == 1
    row, rows = study.performance().iloc[1], study.tidy().query("term == 'x'")
    assert rows.replicate.tolist() == list(range(200))
    assert {status: row[f"n_{status}"] for status in rows.status.unique()} == rows.status.value_counts().to_dict()
    assert row.n_used == row.n_converged < 150
    assert row.bias == pytest.approx(rows.estimate[rows.status == "converged"].mean())


def test_truth_by_model_and_by_scenario():
    models = studies.models | {"ols": jc.Model("y ~ x", family="ols")}

    def truths(truth):
        found = studies.run(models=models, truth=truth, replicates=3).performance()
        assert (found.bias.isna() == found.truth.isna()).all()
        assert found.coverage[found.truth.isna()].isna().all()
        return found.dropna(subset="truth").set_index(["n", "model", "term"]).truth.to_dict()

    flat = {(n, model, "x"): n / 100 for n in (40, 80) for model in ("poisson", "negbin")}
    assert truths(lambda n, alpha: {"x": n / 100}) == flat
    assert truths(lambda scenario: {"x": scenario["n"] / 100}) == flat
    assert truths({"x": lambda n: n / 100}) == flat
    full = {"negbin": {("dispersion", "alpha"): "alpha"}, "ols": lambda **scenario: {("count", "x"): 2}}
    assert truths(full) == {(n, *cell): v for n in (40, 80) for *cell, v in [("negbin", "alpha", 0.5), ("ols", "x", 2)]}
    assert truths(None) == {}


@pytest.mark.slow
def test_levels_and_knots_are_fixed_for_the_scenario():
    def generate(rng):
        x, site = rng.normal(size=25), rng.choice(["a", "b", "c"], 25, p=[0.06, 0.88, 0.06])
        return pd.DataFrame({"y": rng.poisson(5 * np.exp(0.2 * x)), "x": x, "site": site})

    def run(**options):
        return jc.sweep(generate, "y ~ site + bs(x, df=4)", family="poisson", **options)

    study = run(replicates=900, chunk=400)
    assert_frame_equal(run(replicates=5, chunk=1).tidy(), study.tidy().query("replicate < 5"), check_exact=True)
    estimates = study.tidy().pivot(index="replicate", columns="term", values="estimate")
    for replicate in range(40):
        sites = set(study.data(replicate).site)
        assert np.isnan(estimates["site[T.c]"][replicate]) == (not {"a", "c"} <= sites)


def test_holdout_scores_are_of_fresh_data():
    def generate(rng):
        return {"y": rng.poisson(4, 12), "x": rng.normal(size=12)}

    found = jc.sweep(generate, "y ~ x", family="poisson", replicates=2000, holdout=True).models().iloc[0]
    # Two coefficients take 2 / 12 of the variance off in the sample, and add more than that outside it.
    assert found.prediction_mse == pytest.approx(4 * 10 / 12, abs=0.12)
    assert found.holdout_mse > 4 * 14 / 12
    assert -2.5 < found.holdout_log_score < -2.087


def test_a_function_may_fill_the_same_arrays_again(study):
    kept = {"x": np.zeros(40), "y": np.zeros(40)}

    def generate(rng, n, alpha):
        for name, values in studies.generate(rng, n, alpha).items():
            kept[name][:] = values
        return kept | {"constant": 1}

    again = studies.run(generate, grid={"n": 40, "alpha": 0.5}, replicates=300)
    assert_frame_equal(again.tidy(), study.tidy(n=40))


def test_a_bootstrap_test_does_not_depend_on_the_blocks():
    tests = {"lr": lambda fits: jc.lr_test(fits["poisson"], fits["negbin"], method="bootstrap", replicates=19)}
    one, other = (
        studies.run(grid={"alpha": 0.01}, tests=tests, replicates=12, chunk=chunk).p_values() for chunk in (12, 5)
    )
    assert_frame_equal(one, other)
    assert one.p_value.nunique() > 3


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda table: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda table: table | {"y": -1 - table["y"]}, "must be a count, but row 1 has"),
        (lambda table: table | {"x": table["x"][1:]}, "one length"),
        (lambda table: {"y": table["y"]}, "Unknown column 'x'"),
        (lambda table: None, "returned a NoneType"),
    ],
)
def test_an_error_names_its_scenario_and_replicate(study, spoil, says):
    marker = study.data(23, n=80).x[0]

    def generate(rng, n, alpha):
        table = studies.generate(rng, n, alpha)
        return spoil(table) if table["x"][0] == marker else table

    with pytest.raises(jc.ReplicateError, match=f"replicate 23 of n=80, alpha=0.5.*{says}") as caught:
        studies.run(generate)
    assert caught.value.__cause__ is not None


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"function": lambda rng, **_: studies.generate(np.random.default_rng())}, "different data twice"),
        ({"grid": {"n": [40, 40.0]}}, "twice"),
        ({"grid": {"n": []}}, "0 scenarios"),
        ({"grid": {"bias": [1]}}, "'bias' has the name of a result column"),
        ({"grid": {"n": [len]}}, "Give anything else a name"),
        ({"grid": {"size": [40]}}, "unexpected keyword argument 'size'"),
        ({"grid": dict.fromkeys("abcdefghijkl", range(10))}, "1,000,000,000,000 scenarios"),
        ({"replicates": 0}, "replicates must be a whole number"),
        ({"seed": None}, "seed must be a whole number"),
        ({"truth": {"X": 0.3}}, "Did you mean 'x'"),
        ({"truth": {"negbn": {"x": 0.3}}}, "Did you mean 'negbin'"),
        ({"truth": {"x": lambda n, beta: beta}}, "asks for 'beta'"),
        ({"tests": {"mean": lambda fits: 0.5}}, "The test 'mean' failed.*must return a table"),
        ({"shard": "1/2"}, "need a checkpoint"),
        ({"executor": "tcp://somewhere"}, "give Client"),
    ],
)
def test_bad_studies_are_refused(changes, says):
    with pytest.raises(jc.InputError, match=says):
        studies.run(**changes)


def test_pictures_show_the_tables(study):
    for figure, expected in (
        (study.plot("coverage"), study.performance().query("term == 'x' and model == 'poisson'").coverage),
        (study.plot("chosen_aic"), study.models().query("model == 'poisson'").chosen_aic),
        (study.plot("tests"), study.tests().rejection_rate),
    ):
        assert figure.axes[0].lines[0].get_xydata().tolist() == [[40, expected.iloc[0]], [80, expected.iloc[1]]]
    with pytest.raises(jc.InputError, match="Did you mean 'coverage'"):
        study.plot("covrage")
    assert "1,200 fits" in repr(study)
    assert "<table>" in study._repr_html_()
