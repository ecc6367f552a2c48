"""Binomial, mixture, ordinal and other families against R packages, and through every method."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from datasets import FOLDER, assert_same_fit, formula, public, simulated
from pandas.testing import assert_frame_equal
from scipy import optimize, special, stats

import jaxcount as jc
from jaxcount.api import comparison
from jaxcount.cli.main import main
from jaxcount.families.names import BASES, WRAPPERS, families

pytestmark = pytest.mark.slow
PINNED = json.loads((FOLDER / "packages.json").read_text())
BIO, HERDS, WINE = "art ~ fem + I(ment / 10)", "incidence ~ period", "rating ~ temp + contact"
CASES = {
    "genpoisson2": (BIO, "bioChemists", {}),
    "poisson_mixture": ("Days ~ Eth", "quine", {"components": 3}),
    "negbin_mixture": (BIO, "bioChemists", {}),
    "truncated_compoisson": ("Days ~ Eth", "quine", {}),
    **dict.fromkeys(
        ("binomial", "betabinomial", "zi_binomial", "hurdle_binomial"), (HERDS, "cbpp", {"trials": "size"})
    ),
    "cloglog hurdle": (
        "incidents ~ I(year - 68) | I(year - 68)",
        "ships",
        {"family": "hurdle_poisson", "zero_link": "cloglog", "exposure": "service"},
    ),
    **{link: (WINE, "wine", {"family": "ordinal", "link": link}) for link in ("probit", "cloglog")},
    "nominal": ("rating ~ temp", "wine", {"family": "ordinal", "nominal": "~ contact"}),
    "continuation_ratio": (WINE, "wine", {}),
    "continuation_ratio cloglog": (WINE, "wine", {"family": "continuation_ratio", "link": "cloglog"}),
    "zi_ordinal": ("np.minimum(art, 3) ~ fem + I(ment / 10) | I(ment / 10)", "bioChemists", {}),
}
FURTHER = {
    **{f"zi_{base}": (f"{BIO} | I(ment / 10)", "bioChemists", {}) for base in ("negbin1", "genpoisson2", "pig")},
    **{
        f"{wrapper}_{base}": (BIO, "bioChemists", {})
        for wrapper in ("hurdle", "truncated")
        for base in ("negbin1", "geometric", "genpoisson", "genpoisson2", "pig")
    },
    "zi_compoisson": ("brood3 ~ I(conc / 100)", "nitrofen", {}),
    "zi_geometric": ("nvisits ~ gender | gender", "NMES1988", {}),
    "hurdle_compoisson": CASES["truncated_compoisson"],
    **{f"{wrapper}_betabinomial": ("school ~ gender", "NMES1988", {"trials": 18}) for wrapper in WRAPPERS},
    "truncated_binomial": CASES["binomial"],
}


def case(name):
    terms, data, options = (CASES | FURTHER)[name]
    table = public(data).query(f"{terms.split()[0]} > 0") if name.startswith("truncated") else public(data)
    return jc.Model(terms, **{"family": name} | options), table


@pytest.mark.parametrize("name", CASES | FURTHER)
def test_matches_r(name):
    fit, want = jc.fit(*case(name)), PINNED[name]
    assert (fit.status, fit.k) == ("converged", len(want["estimate"]))
    assert fit.loglik == pytest.approx(want["loglik"], abs=1e-6)
    np.testing.assert_allclose((fit.tidy().estimate - want["estimate"]) / want["std_error"], 0, atol=2e-5)
    np.testing.assert_allclose(fit.tidy().std_error, want["std_error"], rtol=5e-5)


@pytest.mark.parametrize(
    "name", ["binomial", "poisson_mixture", "cloglog hurdle", "nominal", "continuation_ratio", "zi_ordinal"]
)
def test_the_methods_agree_with_the_fit(name, tmp_path):
    model, table = case(name)
    fit = jc.fit(model, table)
    assert fit.log_score(table).log_score[0] * fit.n_obs == pytest.approx(fit.loglik)
    chances = fit.distribution(table[:3], max_count=200).pivot(index="row", columns="count", values="probability")
    assert (chances.to_numpy() @ np.arange(201)).tolist() == pytest.approx(fit.predict()[:3])
    assert fit.simulate(200, seed=1).mean() == pytest.approx(fit.predict().mean(), rel=0.03)
    assert abs(fit.residuals("quantile").mean()) < 0.4
    assert np.isfinite(fit.goodness_of_fit().drop(columns="pseudo_r2").to_numpy()).all()
    wald, ratio = (fit.term_tests(method=method) for method in ("wald", "lr"))
    assert wald.df.tolist() == ratio.df.tolist()

    # The delta method against the spread of predictions over nearby coefficients.
    run, step = fit._fitted, 1e-5 * np.linalg.eigh(fit._fitted.estimates.covariance[0])[1]
    moved = [jc.Fit(type(run)(run.data, run.estimates._replace(theta=run.estimates.theta + move))) for move in step.T]
    slopes = np.array([(other.predict(table[:3]) - fit.predict(table[:3])) / 1e-5 for other in moved])
    errors = np.sqrt(np.linalg.eigvalsh(run.estimates.covariance[0]) @ slopes**2)
    assert fit.predictions(table[:3]).std_error.tolist() == pytest.approx(errors, rel=1e-3)
    assert np.isfinite(fit.marginal_effects().std_error).all()

    fit.save(tmp_path / "m.json")
    assert_frame_equal(jc.load(tmp_path / "m.json").predictions(table), fit.predictions(table))
    assert_frame_equal(jc.load(tmp_path / "m.json").tidy(exponentiate=True), fit.tidy(exponentiate=True))


@pytest.mark.parametrize("name", ["binomial", "nominal", "continuation_ratio"])
def test_a_sweep_from_the_fit_recovers_it(name):
    model, table = case(name)
    found = jc.sweep(jc.fit(model, table), grid={"n": [2000]}, replicates=100).performance()
    assert len(found) == len(PINNED[name]["estimate"])
    assert (found.bias.abs() < 4 * found.bias_mcse).all()
    assert 0.92 < found.coverage.mean() < 0.98


def test_a_continuation_ratio_is_logistic_regression_on_the_choices():
    wine = public("wine").assign(x=lambda d: 1.0 * (d.temp == "warm"))
    choices = wine.reset_index().merge(pd.DataFrame({"stage": range(1, 5)}), "cross").query("rating >= stage")
    design = np.column_stack([-choices.x, pd.get_dummies(choices.stage)])
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": choices["index"], "use_correction": False}}
    theirs = sm.Logit(choices.rating == choices.stage, design).fit(disp=0, **clusters)
    ours = jc.fit("rating ~ x", wine, family="continuation_ratio", cov="sandwich", small_sample=False).tidy()
    np.testing.assert_allclose(ours[["estimate", "std_error"]].T, [theirs.params, theirs.bse], rtol=1e-5)


def test_nominal_slopes_do_not_depend_on_the_units_or_on_the_interface():
    table = simulated("ordinal", 900).assign(year=lambda d: 2010 + d.x, b=lambda d: 1.0 * (d.g == "b"))
    plain, far = (jc.fit("y ~ b", table, family="continuation_ratio", nominal=f"~ {x}").tidy() for x in ("x", "year"))
    np.testing.assert_allclose(
        *(own.query("part != 'threshold'")[["estimate", "std_error"]] for own in (plain, far)), 1e-5
    )
    arrays = jc.fit_arrays(table.y, table[["x", "b"]], family="continuation_ratio", nominal=1)
    assert_frame_equal(arrays.tidy().drop(columns="fit"), plain)


def test_curves_that_cross_are_no_fit():
    wine = public("wine").query("rating != 3 or contact == 'no'")
    fit = jc.fit("rating ~ temp", wine, family="ordinal", nominal="~ contact")
    assert (fit.status, "curves cross" in fit.message, np.isnan(fit.aic)) == ("not_converged", True, True)


def test_text_levels_take_their_order():
    names = ["none", "mild", "bad", "worse", "worst"]
    wine = public("wine").assign(bitter=lambda d: np.array(names)[d.rating - 1])
    text = jc.fit("bitter ~ temp + contact", wine, family="ordinal", link="probit", order=names).tidy()
    assert text.term.tolist()[2:4] == ["none|mild", "mild|bad"]
    assert text.estimate.tolist() == pytest.approx(PINNED["probit"]["estimate"], abs=1e-5)
    for order, says in ((None, "lowest to highest as order="), (names[:4], "has 'worst' in row")):
        with pytest.raises(jc.InputError, match=says):
            jc.fit("bitter ~ temp", wine, family="ordinal", order=order)


def test_poisson_is_nested_in_the_cloglog_hurdle_with_its_terms():
    model, ships = case("cloglog hurdle")
    poisson = jc.fit("incidents ~ I(year - 68)", ships, family="poisson", exposure="service")
    test = jc.lr_test(poisson, jc.fit(model, ships))
    assert (test.statistic, test.df) == (pytest.approx(2 * (PINNED["cloglog hurdle"]["loglik"] - poisson.loglik)), 2)
    with pytest.raises(jc.InputError, match="not nested"):
        jc.lr_test(poisson, jc.fit(model, ships, exposure=None))


def test_the_geometric_is_nested_in_the_logit_hurdle_with_its_terms():
    rows = simulated()
    plain, hurdle = (jc.fit(formula(name), rows, family=name) for name in ("geometric", "hurdle_geometric"))
    with pytest.raises(jc.InputError, match="not nested"):
        jc.lr_test(plain, hurdle)
    test = jc.lr_test(plain := jc.fit("y ~ x", rows, family="geometric"), hurdle)
    assert (test.statistic, test.df) == (pytest.approx(2 * (hurdle.loglik - plain.loglik)), 4)


def test_a_vuong_test_of_equivalent_models_says_so():
    fits = (jc.fit(*case(name)) for name in ("cloglog", "continuation_ratio cloglog"))
    assert "give every row the same probability" in jc.vuong_test(*fits).conclusion


def test_a_truncated_count_out_of_one_trial_is_sure():
    rows = pd.DataFrame({"x": np.linspace(-1, 1, 12), "m": [1, 1, 1, 5, 5, 5] * 2, "y": [1, 1, 1, 2, 3, 4] * 2})
    fit, rest = (jc.fit("y ~ x", own, family="truncated_binomial", trials="m") for own in (rows, rows[rows.m > 1]))
    assert_frame_equal(*(own.goodness_of_fit() for own in (fit, rest)))
    assert fit.predictions(kind="outcome").loc[rows.m == 1, ["low", "high"]].eq(1).all(axis=None)
    assert fit.predictions().loc[rows.m == 1, ["conf_low", "conf_high"]].eq(1).all(axis=None)
    assert fit.predictions(kind="prob_zero").conf_high.eq(0).all()


def test_class_probabilities_follow_bayes_rule():
    model, quine = case("poisson_mixture")
    fit = jc.fit(model, quine)
    found = fit.class_probabilities()
    assert_frame_equal(fit.class_probabilities(quine), found)
    # At the maximum, each weight is its mean posterior.
    shares = found.groupby("component")[["prior", "posterior"]].mean()
    np.testing.assert_allclose(shares.prior, shares.posterior, atol=1e-6)
    assert found.query(f"row == {quine.Days.idxmax()}").posterior.tolist() == pytest.approx([0, 0, 1], abs=1e-4)


def test_a_mixtures_contrast_has_every_component():
    fit = jc.fit(*case("poisson_mixture"))
    slopes, found = fit.tidy().query("term == 'Eth[T.N]'"), fit.contrast("Eth")
    assert list(found.part) == ["count", "count2", "count3"]
    np.testing.assert_allclose(found[["estimate", "std_error"]], slopes[["estimate", "std_error"]])
    assert list(fit.contrast("Eth", part="count2").part) == ["count2"]
    with pytest.raises(jc.InputError, match="need the outcome too"):
        fit.class_probabilities({"Eth": ["A"]})
    with pytest.raises(jc.InputError, match="New rows need every covariate"):
        fit.predict({"Days": [1]})
    with pytest.raises(jc.InputError, match="It has: mean, variance, prob_zero, prob_positive"):
        fit.predict(kind="linear")


def test_genpoisson2_can_be_underdispersed():
    table = public("nitrofen").assign(dose=lambda d: d.conc / 100, odd=lambda d: d.index % 2)
    theirs = sm.GeneralizedPoisson(table.brood1, sm.add_constant(table[["dose", "odd"]]), p=2)
    theirs = theirs.fit([1.68, 0, -0.05, -0.08], method="newton", disp=0)
    ours = jc.fit("brood1 ~ dose + odd", table, family="genpoisson2").tidy()
    np.testing.assert_allclose(ours[["estimate", "std_error"]].T, [theirs.params, theirs.bse], rtol=1e-4)


@pytest.mark.usefixtures("compiled")
def test_a_truncated_beta_binomial_can_tend_to_its_log_series():
    rows = pd.DataFrame({"y": [1] * 30 + [2] * 5 + [3, 4, 7, 9, 12, 13]})
    fit = jc.fit("y ~ 1", rows, family="truncated_betabinomial", trials=13)

    def limit(b):
        k = np.arange(1, 14)
        weights = special.comb(13, k) * special.beta(k, 13 - k + b)
        return -np.log(weights / weights.sum())[rows.y - 1].sum()

    best = optimize.minimize_scalar(limit, bounds=(0.1, 50), options={"xatol": 1e-9})
    assert (fit.status, fit.loglik) == ("separated", pytest.approx(-best.fun, abs=1e-7))
    assert fit.tidy().estimate.tolist() == pytest.approx([-np.inf, 1 / best.x], rel=1e-5)


@pytest.mark.usefixtures("compiled")
def test_truncated_bursts_find_the_maximum_at_which_some_means_vanish():
    rows = simulated("truncated", n=25, seed=96, mean=1.0).assign(y=lambda d: np.where(d.y > 2, d.y**2, d.y))
    fit = jc.fit("y ~ x + g", rows, family="truncated_negbin1")
    *slopes, log_alpha = fit._fitted.estimates.theta[0]
    log_size = np.c_[np.ones(25), rows.x, rows.g == "b", rows.g == "c"] @ slopes - log_alpha
    base = stats.nbinom(np.exp(np.maximum(log_size, -40)), special.expit(-log_alpha))
    textbook = base.logpmf(rows.y) - np.log(base.sf(0))
    # Newton's method from gentle slopes converges at -68.055.
    assert [fit.loglik, textbook.sum()] == pytest.approx([-66.439824] * 2, abs=1e-6)
    assert (fit.status, "as mu runs to 0" in fit.message) == ("separated", True)


def test_one_trial_a_row_leaves_no_dispersion_to_estimate():
    with pytest.raises(jc.InputError, match="Use family='binomial'"):
        jc.fit("y ~ 1", {"y": [0, 1, 1]}, family="betabinomial", trials=1)


def test_one_number_of_trials_is_a_column_of_it():
    herds = public("cbpp").assign(size=40)
    assert_same_fit(*(jc.fit(HERDS, herds, family="binomial", trials=trials) for trials in (40, "size")))
    theirs = sm.GLM(
        np.c_[herds.incidence, 40 - herds.incidence], sm.add_constant(herds.period), sm.families.Binomial()
    ).fit()
    ours = jc.fit_arrays(herds.incidence, sm.add_constant(herds.period), family="binomial", trials=40)[0]
    assert (ours.loglik, ours.goodness_of_fit().deviance[0]) == pytest.approx((theirs.llf, theirs.deviance))


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"family": "binomial"}, "needs trials"),
        ({"family": "binomial", "trials": 3}, "more than its trials, but row 3 has 4"),
        ({"family": "binomial", "trials": "incidence"}, "whole numbers from 1"),
        ({"family": "binomial", "trials": "size", "exposure": "size"}, "'exposure' does not apply"),
        ({"family": "poisson", "trials": 13}, "'trials' does not apply"),
        ({"family": "zip", "zero_link": "cloglog"}, "does not apply to zip"),
        ({"family": "poisson_mixture", "components": 1}, "Choose from: 2"),
        ({"family": "zi_pgi"}, "Did you mean 'zi_pig'"),
    ],
)
def test_refusals(options, says):
    with pytest.raises(jc.InputError, match=says):
        jc.fit(HERDS, public("cbpp"), **options)


def test_all_families_are_those_that_suit_the_outcome(monkeypatch):
    few = {name: BASES[name] for name in ("poisson", "negbin", "binomial")}
    monkeypatch.setattr(
        comparison,
        "all_families",
        lambda: {
            name: own
            for name, own in families().items()
            if getattr(own, "base", own) in few.values() and name != "negbin_mixture"
        },
    )
    table = simulated(n=900)
    with_zeros = jc.compare("y ~ x + g | x", table, families="all")
    assert set(with_zeros.table().model) == {
        "poisson",
        "negbin",
        "poisson_mixture",
        "zip",
        "zinb",
        "hurdle_poisson",
        "hurdle_negbin",
    }
    assert with_zeros.best.family == "zinb"
    without = jc.compare("y ~ x + g", table[table.y > 0], families="all")
    assert set(without.table().model) == {
        "poisson",
        "negbin",
        "poisson_mixture",
        "truncated_poisson",
        "truncated_negbin",
    }


def test_trials_and_ordinal_options_on_the_command_line(tmp_path, capsys):
    public("cbpp").to_csv(herds := tmp_path / "herds.csv")
    assert main(["fit", str(herds), HERDS, "--family", "binomial", "--trials", "size", "--out", "-"]) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).estimate.tolist() == pytest.approx(
        PINNED["binomial"]["estimate"], abs=1e-5
    )
    public("wine").assign(rating=lambda d: np.array(list("edcba"))[d.rating - 1]).to_csv(wine := tmp_path / "wine.csv")
    assert (
        main(
            [
                "fit",
                str(wine),
                "rating ~ temp",
                "--family",
                "ordinal",
                "--nominal",
                "~ contact",
                "--order",
                "e,d,c,b,a",
                "--out",
                "-",
            ]
        )
        == 0
    )
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).estimate.tolist() == pytest.approx(
        PINNED["nominal"]["estimate"], abs=1e-5
    )


def test_a_new_row_beyond_the_bound_has_no_probabilities():
    table = public("nitrofen").assign(dose=lambda d: d.conc / 100, odd=lambda d: d.index % 2)
    fit, new = jc.fit("brood1 ~ dose + odd", table, family="genpoisson2"), {"dose": [0, 0], "odd": [0, -20]}
    assert np.isfinite(fit.predict(new)).all()
    found = fit.predict(new, "prob_zero"), fit.simulate(new=new), fit.predictions(new, "outcome").high
    assert np.isnan(found).tolist() == [[False, True]] * 3


def test_levels_that_are_not_counts_are_tabulated_as_they_are():
    whole, halves = (
        jc.fit(f"{y} ~ temp + contact", public("wine"), family="ordinal", link="probit")
        for y in ("rating", "I(rating / 2 - 1)")
    )
    columns, found = ["observed", "expected"], halves.expected_frequencies()
    assert found["count"].tolist() == [-0.5, 0, 0.5, 1, 1.5]
    np.testing.assert_allclose(found[columns], whole.expected_frequencies()[columns][1:])
    assert halves.distribution().query("count > 0").groupby("row").probability.sum().tolist() == pytest.approx(
        halves.predict(kind="prob_positive")
    )
    assert [label.get_text() for label in halves.plot().axes[0].get_xticklabels()] == found.level.tolist()


def test_a_bootstrap_that_loses_the_top_level_keeps_every_threshold():
    wine = public("wine").sort_values("rating")[:-6]
    found = jc.fit(WINE, wine, family="ordinal").tidy(interval="bootstrap", replicates=200).set_index("term")
    assert (found.replicates["2|3"], found.conf_high["4|5"]) == (200, np.inf)


def test_nominal_slopes_are_contrasted_and_reported(tmp_path):
    model, wine = case("nominal")
    fit, names = jc.fit(model, wine), ["contact[T.yes]:1|2", "contact[T.yes]:2|3"]
    found, covariance = (
        fit.contrast(dict(zip(names, (1, -1), strict=True))),
        fit.vcov().loc["nominal", "nominal"].iloc[:2, :2],
    )
    assert found.estimate[0] == pytest.approx(
        PINNED["nominal"]["estimate"][2] - PINNED["nominal"]["estimate"][4], abs=1e-5
    )
    assert found.std_error[0] ** 2 == pytest.approx([1, -1] @ covariance.to_numpy() @ [1, -1])
    with pytest.raises(jc.InputError, match="differs by threshold"):
        fit.contrast("contact")
    jc.fit_many(model, pd.concat([wine.assign(lab=1), wine.assign(lab=2)]), by="lab").report(
        tmp_path / "page.html", term=names[0]
    )
    assert names[1] in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(("counts", "status"), [([3] * 6, "degenerate"), ([2, 3, 3, 2, 2, 3], "separated")])
@pytest.mark.usefixtures("compiled")
def test_compoisson_with_the_least_possible_spread(counts, status):
    fit = jc.fit("y ~ x", {"y": counts * 5, "x": [0, 1] * 15}, family="truncated_compoisson")
    assert fit.status == status


@pytest.mark.usefixtures("compiled")
def test_compoisson_says_why_it_stops_on_events_that_never_repeat():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=2000), "site": np.arange(2000) % 40})
    rows["y"] = 1 * (rng.random(2000) < np.exp(rows.x - 1))
    rows.loc[rows.site == 0, "y"] = 1 * (rows.x == rows.x[rows.site == 0].max())
    glance = jc.fit_many("y ~ x", rows, family="compoisson", by="site").glance()
    assert glance.status[0] in ("degenerate", "separated")
    assert set(glance.message[glance.status == "not_converged"].str.contains("use binomial")) == {True}


def test_genpoisson2_finds_the_maximum_at_which_its_means_run_high():
    rows = simulated(n=25, mean=100)
    fit = jc.fit("y ~ x + g", rows, family="genpoisson2")
    y, mu, alpha = rows.y, fit.predict(), fit.tidy().estimate.iloc[-1]
    rate = mu / (1 + alpha * mu)
    textbook = y * np.log(rate) + (y - 1) * np.log1p(alpha * y) - rate * (1 + alpha * y) - special.gammaln(y + 1)
    # Newton's method from the Poisson fit stops at -149.525.
    assert [fit.loglik, textbook.sum()] == pytest.approx([-145.149954] * 2, abs=1e-6)
    assert "More than one maximum" in fit.message
