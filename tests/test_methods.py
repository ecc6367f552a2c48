"""Sweeps that compare methods."""

import numpy as np
import pandas as pd
import pytest
import studies
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jaxcount as jc


def least_squares(fits, data, scenario):
    x, y = (data[name].to_numpy().reshape(-1, scenario["n"]) for name in ("x", "y"))
    x, y = x - x.mean(axis=1, keepdims=True), y / y.mean(axis=1, keepdims=True)
    slope, error = (x * y).sum(axis=1) / (x**2).sum(axis=1), y.std(axis=1) / np.sqrt((x**2).sum(axis=1))
    return {"replicate": data.replicate.unique(), "term": "x", "estimate": slope, "std_error": error}


METHODS = {"moments": least_squares, "profile": lambda fits: fits["poisson"].tidy(interval="profile")}
TRUTH = {"x": 0.3, "moments": {"x": 0.3}, "profile": {"x": 0.3}}


def run(**changes):
    return studies.run(**{"methods": METHODS, "truth": TRUTH, "tests": None} | changes)


@pytest.fixture(scope="module")
def study():
    return run()


def test_measures_follow_the_formulas_of_morris_and_others(study):
    """They are rsimsum's too."""
    found = study.performance(n=40, against="negbin").query("model == 'moments'").iloc[0]
    ours, theirs = study.estimates(n=40).query("model == 'moments'"), study.tidy(n=40).query("model == 'negbin'")
    ours, theirs = (own[own.term == "x"].set_index("replicate") for own in (ours, theirs))
    n, variance, sd = len(ours), ours.std_error**2, ours.estimate.std()
    ratio, gain = variance.mean() ** 0.5 / sd, theirs.estimate.var() / sd**2
    width, gap = 2 * 1.959964 * ours.std_error, (ours.estimate - 0.3) ** 2 - (theirs.estimate - 0.3) ** 2
    covered = [own.eval("conf_low <= 0.3 <= conf_high") * 1 for own in (ours, theirs)]
    significant = 1 * (ours.estimate.abs() >= 1.959964 * ours.std_error)
    expected = {
        "bias": ours.estimate.mean() - 0.3,
        "bias_mcse": ours.estimate.sem(),
        "empirical_se": sd,
        "empirical_se_mcse": sd / (2 * (n - 1)) ** 0.5,
        "model_se": variance.mean() ** 0.5,
        "model_se_mcse": (variance.var() / (4 * n * variance.mean())) ** 0.5,
        "mse": ((ours.estimate - 0.3) ** 2).mean(),
        "mse_mcse": ((ours.estimate - 0.3) ** 2).sem(),
        "coverage": covered[0].mean(),
        "coverage_mcse": (covered[0].var(ddof=0) / n) ** 0.5,
        "rejection_rate": significant.mean(),
        "rejection_rate_mcse": (significant.var(ddof=0) / n) ** 0.5,
        "interval_width": width.mean(),
        "interval_width_mcse": width.sem(),
        "relative_se_error": 100 * (ratio - 1),
        "relative_se_error_mcse": 100
        * ratio
        * (variance.var() / (4 * n * variance.mean() ** 2) + 0.5 / (n - 1)) ** 0.5,
        "precision_gain": 100 * (gain - 1),
        "precision_gain_mcse": 200 * gain * ((1 - ours.estimate.corr(theirs.estimate) ** 2) / (n - 1)) ** 0.5,
        "mse_difference": gap.mean(),
        "mse_difference_mcse": gap.sem(),
        "coverage_difference": (covered[0] - covered[1]).mean(),
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected)


def test_replicates_that_a_method_leaves_out_count_against_it():
    half = {
        "half": lambda fits: fits["poisson"].tidy().query("replicate % 2 == 0 and term == 'x'").drop(columns="term")
    }
    table = run(methods=half, truth={"x": 0.3, "half": 0.3}).performance(n=40).set_index(["model", "term"])
    assert 0.3 < table.coverage["half", ""] <= 0.5
    half = {"half": lambda fits: fits["poisson"].tidy().query("replicate % 2 == 0")}
    study = run(methods=half, truth={"x": 0.3, "half": {"x": 0.3, "typo": 1}})
    with pytest.warns(jc.FitWarning, match="'typo'"):
        table = study.performance(n=40, against="poisson").query("term == 'x'").set_index("model")
    for name in ("coverage", "rejection_rate"):
        assert table[f"{name}_difference"].half == pytest.approx(table[name].half - table[name].poisson)


def test_a_method_keeps_its_own_interval(study):
    alone = jc.fit(studies.models["poisson"], study.data(3, n=80)).tidy(interval="profile")
    assert_allclose(study.estimates(n=80).query("model == 'profile' and replicate == 3").conf_low, alone.conf_low)


def test_methods_resume_and_a_changed_one_is_refused(study, tmp_path):
    run(checkpoint=tmp_path, replicates=25, chunk=7)
    run(checkpoint=tmp_path)
    assert_frame_equal(jc.open_study(tmp_path).performance(against="moments"), study.performance(against="moments"))
    with pytest.raises(jc.InputError, match="method 'profile' gave other results"):
        run(checkpoint=tmp_path, methods=METHODS | {"profile": lambda fits: fits["poisson"].tidy()})
    with pytest.raises(jc.InputError, match="its methods= has"):
        studies.run(checkpoint=tmp_path, tests=None)


@pytest.mark.parametrize(
    ("method", "said"),
    [(lambda fits: 3, "replicate and estimate"), (lambda fits: fits["poisson"].tidy().drop(columns="term"), "one row")],
)
def test_a_method_that_returns_no_usable_table_is_named(method, said):
    with pytest.raises(jc.ReplicateError, match=f"'mine'.*{said}"):
        run(methods={"mine": method}, truth=None, replicates=2)


def test_groups_and_outcomes_within_replicates_from_several_generators():
    def sites(rng, spread):
        site, x = np.arange(120) // 30, rng.normal(size=120)
        mean = np.exp(1 + x * rng.normal(0.2, spread, 4)[site])
        return {"site": site, "x": x, "y1": rng.poisson(mean), "y2": rng.poisson(mean)}

    study = jc.sweep(
        {"alike": lambda rng: sites(rng, 0), "unlike": lambda rng: sites(rng, 0.3)},
        "~ x",
        family=["poisson", "negbin"],
        by="site",
        outcomes="y*",
        replicates=6,
        chunk=4,
        truth={"x": 0.2, "y2": {"x": 0.1}},
        methods={
            "pool": lambda fits: fits["poisson"].pool("random"),
            "best": lambda fits: fits.best(amend=False).tidy(),
        },
    )
    fits = jc.fit_many("~ x", study.data(5, generator="unlike"), family=["poisson", "negbin"], by="site", outcomes="y*")
    rows = study.estimates(generator="unlike").query("replicate == 5").sort_values(["site", "outcome"], kind="stable")
    assert_allclose(rows.query("model == 'pool'").conf_low, fits.select(model="poisson").pool("random").conf_low)
    assert_allclose(rows.query("model == 'best'").estimate, fits.best(amend=False).tidy().estimate)
    own = study.tidy(generator="unlike").query("replicate == 5 and site == '2' and outcome == 'y2'")
    assert_allclose(own.estimate, fits.select(site=2, outcome="y2").tidy().estimate)
    table = study.performance().query("model == 'poisson' and term == 'x'")
    assert [set(study.performance(outcome=name).truth.dropna()) for name in ("y1", "y2")] == [{0.2}, {0.1}]
    with pytest.raises(jc.InputError, match="Give it by outcome"):
        jc.sweep(lambda rng: sites(rng, 0), "~ x", family="poisson", outcomes="y*", truth=lambda outcome: {"x": 0})
    assert (len(table), set(table.replicates), len(study.models())) == (16, {6}, 32)


def test_pictures_of_a_study(study):
    zipped, coverage = study.plot("zip", term="x", n=40), study.performance(n=40).query("term == 'x'").coverage
    for panel, share in zip(zipped.axes, coverage, strict=True):
        assert np.mean([low[0] <= 0 <= high[0] for low, high in panel.collections[0].get_segments()]) == pytest.approx(
            share
        )
    assert_allclose(study.plot("coverage", term="x", layout="lollipop").axes[0].lines[0].get_xdata(), coverage)
    steps = study.plot("coverage", term="x", layout="nested_loop").axes[0].patches
    assert_allclose(pd.Series([own.get_data().values[0] for own in steps]), coverage)


@pytest.mark.parametrize("options", [{}, {"within": ["replicate", "term"]}, {"within": "term"}])
def test_a_method_is_judged_by_p_values_that_are_adjusted_within_each_replicate(options):
    def generate(rng):
        return {"x": rng.normal(size=50), **{f"y{number}": rng.poisson(2, 50) for number in range(4)}}

    methods = {"adjusted": lambda fits: fits["poisson"].tidy(adjust="bonferroni", **options)}
    study = jc.sweep(generate, "~ x", family="poisson", outcomes="y*", replicates=12, methods=methods)
    assert_allclose(study.estimates().p_value, (4 * study.tidy().p_value).clip(upper=1), rtol=1e-10)


@pytest.mark.slow
def test_a_replicate_without_a_group_counts_for_models_and_methods_alike():
    def generate(rng):
        return {"site": rng.choice(["big", "small"], 40, p=[0.97, 0.03]), "y": rng.poisson(9, 40)}

    methods = {
        "same": lambda fits: fits["poisson"].tidy(),
        "none": lambda fits: fits["poisson"].tidy().assign(p_value=1),
    }
    study = jc.sweep(generate, "y ~ 1", family="poisson", by="site", replicates=30, methods=methods)
    found, present = (
        study.performance(against="poisson", site="small"),
        len(study.tidy(site="small").query("p_value < 0.05")),
    )
    assert found.replicates.tolist() == [30] * 3
    assert found.n_used[0] < 30
    assert_allclose(found.rejection_rate, [present / 30, present / 30, 0])
    assert_allclose(found.rejection_rate_difference, [0, 0, -present / 30])


def test_a_method_s_rows_go_to_their_own_replicate_and_group():
    def generate(rng):
        return {"site": np.arange(20) % 2, "y": rng.poisson(3, 20)}

    methods = {"rows": lambda fits, data: fits["poisson"].log_score(data).eval("estimate = n_scored")}
    study = jc.sweep(generate, "y ~ 1", family="poisson", by="site", replicates=3, methods=methods)
    assert study.estimates().estimate.tolist() == [10] * 6
