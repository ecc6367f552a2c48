"""What follows a fit with random effects: levels, predictions, checks, saved models and simulation."""

import numpy as np
import pandas as pd
import pytest
from grouped import FORMULA, SD, row, sites
from scipy import integrate, optimize, stats

import jaxcount as jc
from jaxcount.cli.main import main
from jaxcount.families import rowwise
from jaxcount.families.averaged import Averaged
from jaxcount.families.names import find

DATA = sites()
DAYS = pd.to_datetime(DATA.site, unit="D", utc=True)
NEW = pd.DataFrame({"x": [0.5, 0.5, 0.5], "site": [4, 99, np.nan]})


@pytest.fixture(scope="module")
def fit():
    return jc.fit(FORMULA, DATA, family="poisson")


def test_a_levels_effect_is_its_posterior_mode(fit):
    (intercept, slope, sd), table = fit.tidy().estimate, fit.random_effects()
    assert list(table.level) == list(range(20))
    for level in (0, 4):
        own = DATA[DATA.site == level]
        mean = np.exp(intercept + slope * own.x).sum()
        mode = optimize.brentq(lambda b, y, mean: y - mean * np.exp(b) - b / sd**2, -5, 5, (own.y.sum(), mean))
        assert table.estimate[level] == pytest.approx(mode, abs=1e-7)
        assert (mean * np.exp(mode) + sd**-2) ** -0.5 < table.std_error[level] < sd
    assert len(fit.plot("caterpillar").axes[0].get_yticks()) == 20


def test_predictions_for_a_known_site_the_population_and_a_typical_site(fit):
    intercept, slope, sd = fit.tidy().estimate
    typical = np.exp(intercept + 0.5 * slope)
    known, average = typical * np.exp(fit.random_effects().estimate[4]), typical * np.exp(sd**2 / 2)
    np.testing.assert_allclose(fit.predict(NEW), [known, average, average])
    np.testing.assert_allclose(fit.predict(NEW[["x"]], random="average"), average)
    np.testing.assert_allclose(fit.predict(NEW, random="zero"), typical)
    gradient = average * np.array([1, 0.5, sd])
    errors = fit.predictions(NEW).std_error
    assert errors[1] == pytest.approx(np.sqrt(gradient @ fit.vcov().to_numpy() @ gradient))
    # A large site's mean rests on its own count.
    assert errors[0] / known == pytest.approx(DATA.y[DATA.site == 4].sum() ** -0.5, rel=0.15)


@pytest.mark.parametrize(("count", "sd", "y"), [(0.0, 0.6, 0), (-2.0, 2.0, 3), (7.0, 1.0, 3000), (1.0, 0.0, 2)])
def test_a_rows_distribution_integrates_its_effects_out(count, sd, y):
    def mean_of(function):
        peak = [np.clip((np.log(y + 0.5) - count) / (sd or 1), -7, 7)]
        return integrate.quad(
            lambda u: function(y, np.exp(count + sd * u)) * stats.norm.pdf(u), -9, 9, points=peak, limit=200
        )[0]

    family, at = Averaged(find("poisson")), {"count": np.array([count]), "count sd": np.array([sd])}
    assert np.exp(rowwise.log_prob(family, np.array([y]), at))[0] == pytest.approx(mean_of(stats.poisson.pmf), rel=1e-4)
    assert family.cdf(np.array([[1.0 * y]]), at)[0, 0] == pytest.approx(mean_of(stats.poisson.cdf), abs=1e-5)
    mean = np.exp(count + sd**2 / 2)
    np.testing.assert_allclose(np.ravel(rowwise.moments(family, at)), [mean, mean + mean**2 * np.expm1(sd**2)])


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_effects_in_the_zero_part_are_integrated_out(link):
    at = {name: np.array([value]) for name, value in {"count": 1, "count sd": 0, "zero": -1, "zero sd": 1.5}.items()}
    family = find("zip", zero_link=link)
    share = stats.norm(-1, 1.5).expect(lambda zero: family.zero_link.probability(zero))
    assert rowwise.moments(Averaged(family), at)[0][0] == pytest.approx((1 - share) * np.e, rel=1e-6)


def test_effects_and_checks_are_for_the_population(fit):
    (_, slope, sd), mean = fit.tidy().estimate, fit.predict(random="average")
    assert fit.marginal_effects().estimate[0] == pytest.approx(slope * mean.mean())
    variance = mean + mean**2 * np.expm1(sd**2)
    np.testing.assert_allclose(fit.residuals(), (DATA.y - mean) / np.sqrt(variance))
    assert fit.expected_frequencies().expected[0] == pytest.approx(
        fit.predict(kind="prob_zero", random="average").sum()
    )
    found = fit.intraclass_correlation().iloc[0]
    assert found.icc == pytest.approx(np.mean(1 - mean / variance))
    assert found.median_ratio == pytest.approx(np.exp(stats.halfnorm.median() * sd * 2**0.5))


def test_cross_validation_keeps_groups_whole(fit):
    left_out = [
        jc.fit(FORMULA, DATA[DATA.site != site], family="poisson").log_score(own) for site, own in DATA.groupby("site")
    ]
    scores = pd.concat(left_out)
    assert fit.cross_validate(20).log_score[0] == pytest.approx(np.average(scores.log_score, weights=scores.n_scored))


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        (DATA.site.map("{:03}".format), DATA.site),
        ((DATA.site / 10).astype("float32"), DATA.site / 10),
        (DAYS.dt.tz_convert("America/New_York"), DAYS),
    ],
)
def test_a_level_is_known_however_new_rows_hold_it(fit, fitted, given):
    table = jc.fit(FORMULA, DATA.assign(site=fitted), family="poisson").predictions(DATA.assign(site=given))
    np.testing.assert_allclose(table.estimate, fit.predict())
    assert (table.random == "fitted").all()


def test_tests_that_need_independent_rows_are_refused(fit):
    for test in (
        jc.dispersion_test,
        jc.zero_inflation_test,
        jc.Fit.autocorrelation,
        lambda own: jc.vuong_test(own, own),
    ):
        with pytest.raises(jc.InputError, match=r"random( or absorbed)? effects"):
            test(fit)


def test_a_saved_model_keeps_its_levels(tmp_path):
    data = pd.concat([DATA.assign(study="a"), sites(1, (9,) * 5).assign(study="b"), DATA.assign(study="c", y=0)])
    fits = jc.fit_many(FORMULA, data, family="poisson", by="study")
    fits.save(tmp_path / "model.json")
    loaded = jc.load(tmp_path / "model.json")
    for table in (
        lambda own: own.tidy(),
        lambda own: own.glance(),
        lambda own: own.random_effects(),
        lambda own: own.predictions(NEW),
    ):
        pd.testing.assert_frame_equal(table(loaded), table(fits))
    np.testing.assert_allclose(loaded[1].predict(NEW.assign(site=10)), loaded[1].predict(NEW, random="average"))


def test_the_command_line_keeps_a_labels_spelling(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = DATA.assign(site=[f"1.{site + 1}" for site in DATA.site])
    data.to_csv("rows.csv", index=False)
    assert not main(
        ["fit", "rows.csv", FORMULA, "--family", "poisson", "--save", "m.json", "--random-effects", "e.csv"]
    )
    assert len(pd.read_csv("e.csv")) == 20
    assert not main(["predict", "m.json", "rows.csv", "--out", "p.csv"])
    np.testing.assert_allclose(pd.read_csv("p.csv").estimate, fit.predict(), rtol=1e-7)


def trial(**design):
    coefficients = {"Intercept": 1.0, "arm": 0.4, SD: 0.4}
    return jc.Simulator(
        "y ~ arm + (1 | site)", None, coefficients, family="poisson", per_cluster={"arm": [0, 1]}, **design
    )


def test_sizes_and_covariates_do_not_fall_in_step_with_the_arms():
    coefficients, rng = {"Intercept": 0, "arm": 0, SD: 0}, np.random.default_rng(0)
    design = {"per_cluster": {"arm": [0, 1], "sex": ["f", "m"]}, "clusters": 400, "cluster_size": [1, 9]}
    drawn = pd.DataFrame(jc.Simulator("y ~ arm + (1 | site)", None, coefficients, family="poisson", **design)(rng))
    assert drawn.arm.mean() == pytest.approx(0.5, abs=0.06)
    assert list(drawn.groupby(["arm", "sex"]).site.nunique()) == [100] * 4


def test_a_sweep_recovers_stated_effects():
    table = jc.sweep(trial(clusters=30, cluster_size=[5, 15]), replicates=200).performance().set_index("term")
    assert table.truth.to_dict() == {"Intercept": 1.0, "arm": 0.4, SD: 0.4}
    assert (table.bias.abs() < 0.04).all()
    assert table.coverage.between(0.9, 0.99).all()


def test_power_finds_the_clusters_that_the_formula_does():
    found = jc.power(trial(cluster_size=20), "arm", clusters=[24, 32, 44, 56], replicates=300).sample_size()
    # Two arms, each site's log rate with a variance of about 0.4^2 + 1 / 66, and two more for Student's t.
    assert found.clusters[0] == pytest.approx(4 * 2.8**2 * (0.16 + 1 / 66) / 0.16 + 2, rel=0.12)


def test_visits_repeat_in_each_subject_and_a_pilot_is_resampled_whole(fit):
    rng = np.random.default_rng(0)
    stated = jc.Simulator(FORMULA, {"x": [0, 1, 2]}, {"Intercept": 0, "x": 0, SD: 1}, family="poisson", clusters=4)(rng)
    assert (list(stated["x"]), list(stated["site"])) == ([0, 1, 2] * 4, list(np.repeat([1, 2, 3, 4], 3)))
    drawn = pd.DataFrame(jc.Simulator(fit, clusters=40)(rng))
    assert sorted(drawn.groupby("site").x.sum()) == pytest.approx(sorted([*DATA.groupby("site").x.sum()] * 2))
    assert (pd.DataFrame(jc.Simulator(fit, clusters=6, cluster_size=7)(rng)).site.value_counts() == 7).all()
    with pytest.raises(jc.InputError, match="SDs of 0 or more"):
        jc.Simulator(fit, coefficients={SD: -1})(rng)


@pytest.mark.slow
def test_a_comparison_of_families_allows_for_the_sites(tmp_path):
    comparison = jc.compare(FORMULA, DATA, families=["poisson", "negbin"])
    assert (comparison.best.family, comparison.adequate) == ("poisson", True)
    comparison.report(tmp_path / "page.html")
    assert "Satterthwaite" in (tmp_path / "page.html").read_text()
    assert row(comparison.best, SD).estimate > 0.3
