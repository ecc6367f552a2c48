"""Each kind of hard fit gets its status, the limiting model's numbers, and a message that says so."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from datasets import FAMILIES, assert_same_table, formula, simulated, slow_but
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize, special, stats

import jaxcount as jc
from jaxcount.engine import problem


def fit(data, family, text=None, **options):
    return jc.fit(text or formula(family), data, family=family, **options)


def rows(result, part="count"):
    return result.tidy().query("part == @part").set_index("term", drop=False)


def underdispersed(n=300):
    data = simulated(n=n)
    return data.assign(y=np.random.default_rng(1).binomial(8, 0.45 + 0.03 * np.clip(data.x, -3, 3)).clip(1))


@pytest.mark.parametrize(
    ("family", "reduced", "said"),
    [
        ("negbin", "poisson", ["alpha is 0"]),
        ("negbin1", "poisson", ["alpha is 0"]),
        ("zip", "poisson", ["inflation probability is 0"]),
        ("zinb", "poisson", ["alpha is 0", "inflation probability is 0"]),
        ("truncated_negbin", "truncated_poisson", ["alpha is 0"]),
    ],
)
def test_a_boundary_gives_the_reduced_model(family, reduced, said):
    full, small = fit(underdispersed(), family), fit(underdispersed(), reduced)
    assert full.status == "boundary"
    assert all(words in full.message for words in said)
    assert full.loglik == pytest.approx(small.loglik, abs=1e-8)
    assert_same_table(rows(full), rows(small))
    rest = full.tidy().query("part != 'count'")
    assert rest.std_error.isna().all()
    np.testing.assert_array_equal(rest.estimate, rest.term.map({"alpha": 0, "Intercept": -np.inf}))
    np.testing.assert_allclose(full.predict(), small.predict())


@pytest.mark.slow
def test_a_dispersion_formula_can_vanish_wholly_or_for_one_level():
    assert fit(underdispersed(), "negbin", dispersion="~ g").status == "boundary"
    data = simulated()
    partly = fit(data.assign(y=np.where(data.g == "b", underdispersed().y, data.y)), "negbin", dispersion="~ g")
    assert partly.status == "separated"
    assert rows(partly, "dispersion").estimate["g[T.b]"] == -np.inf
    assert rows(partly).std_error.notna().all()


@pytest.mark.parametrize(
    ("seed", "far", "draw", "steep"),
    [
        (1, 12, lambda rng, x: rng.binomial(2, np.minimum(0.3 * np.exp(-0.3 * x), 1)), False),
        (77, 8, lambda rng, x: rng.binomial(np.ceil(np.exp(-0.5 * x)).astype(int), 0.5), True),
    ],
)
@pytest.mark.slow
def test_the_generalized_poisson_finds_the_higher_of_two_maxima_on_its_bound(seed, far, draw, steep):
    rng = np.random.default_rng(seed)
    x = np.append(far, rng.normal(size=599))
    y = draw(rng, x)

    def loss(p):
        mu = np.exp(p[0] + p[1] * x)
        delta = -mu.min() / (4 - mu.min())
        rate = mu * (1 - delta) + delta * y
        return -(np.log(mu * (1 - delta)) + (y - 1) * np.log(rate) - rate - special.gammaln(y + 1)).sum()

    options = {"method": "Nelder-Mead", "options": {"xatol": 1e-9, "fatol": 1e-9}}
    lower, higher = sorted((optimize.minimize(loss, [-0.5, b], **options) for b in (-0.02, -0.4)), key=lambda r: -r.fun)
    result = fit({"y": y, "x": x}, "genpoisson", "y ~ x")
    assert (lower.fun > higher.fun + 0.3, higher.x[1] < lower.x[1]) == (True, steep)
    assert (result.status, result.loglik) == ("boundary", pytest.approx(-higher.fun, abs=1e-5))


@pytest.mark.parametrize(
    ("family", "seed", "far", "draw"),
    [
        ("genpoisson2", 3, 60, lambda rng, x: np.append(8, rng.binomial(3, 0.3 * np.exp(0.15 * x[1:])))),
        ("negbin", 13, 7, lambda rng, x: rng.poisson(np.exp(8.5 + 0.55 * x + rng.normal(0, 0.004, len(x))))),
    ],
)
@pytest.mark.slow
def test_one_far_row_does_not_leave_a_family_below_poisson(family, seed, far, draw):
    rng = np.random.default_rng(seed)
    x = np.append(far, rng.normal(size=199 if family == "negbin" else 299))
    y = draw(rng, x)
    result = fit({"y": y, "x": x}, family, "y ~ x")
    assert result.status == "boundary"
    assert result.loglik > sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit().llf - 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_the_generalized_poisson_keeps_to_its_bound_on_sparse_data(seed):
    data = simulated(n=120, seed=seed).assign(y=np.random.default_rng(seed).binomial(1, 0.3, 120))
    result, X = fit(data, "genpoisson"), np.column_stack([np.ones(120), data.x, data.g == "b", data.g == "c"])

    def theta(p):
        return np.exp(X @ p[:4]) * (1 - p[4])

    def loss(p):
        return -(data.y * (np.log(theta(p)) - p[4]) - theta(p)).sum()

    bound = {"type": "ineq", "fun": lambda p: p[4] + theta(p) / 4}
    best = optimize.minimize(
        loss, [-1, 0, 0, 0, 0], method="SLSQP", bounds=[(-9, 9)] * 4 + [(-1, 0.9)], constraints=bound, tol=1e-13
    )
    found = result.tidy().estimate.to_numpy()
    assert (result.status, "lower bound" in result.message) == ("boundary", True)
    assert found[4] == pytest.approx(-theta(found).min() / 4, abs=1e-9)
    assert result.loglik == pytest.approx(-best.fun, abs=1e-6)


@pytest.mark.parametrize(
    "family", slow_but([name for name in FAMILIES if not name.startswith(("ols", "hurdle"))], "poisson", "quasipoisson")
)
@pytest.mark.parametrize("options", [{}, {"cov": "sandwich"}])
def test_a_separated_level_leaves_the_fit_without_its_rows(family, options):
    data = simulated(family, 500).assign(w=1)
    data.loc[data.g == "c", "y"] = int(family.startswith("truncated"))
    result = fit(data, family, weights="w", **options)
    without = fit(data.assign(w=1 * (data.g != "c")), family, weights="w", **options)
    assert (result.status, rows(result).estimate["g[T.c]"]) == ("separated", -np.inf)
    assert "g[T.c]" in result.message
    assert_same_table(*(own.tidy().query("term != 'g[T.c]'") for own in (result, without)))


@pytest.mark.slow
def test_a_hurdle_level_of_zeros_is_separated_in_one_part_and_aliased_in_the_other():
    data = simulated()
    result = fit(data.assign(y=data.y * (data.g != "c")), "hurdle_poisson", "y ~ x + g | g")
    assert result.status == "separated"
    assert rows(result, "zero").estimate["g[T.c]"] == np.inf
    assert list(rows(result).std_error.notna()) == [True, True, True, False]
    assert result.k == 6


@given(seed=st.integers(0, 10**6))
@pytest.mark.slow
def test_infinite_coefficients_are_those_that_linear_programming_finds(seed):
    rng = np.random.default_rng(seed)
    X = np.stack([np.ones((40, 14)), rng.normal(size=(40, 14)), *rng.integers(2, size=(2, 40, 14))], axis=2)
    y = rng.poisson(0.35, (40, 14)) * rng.choice([1, 10**6], (40, 1))
    fits = jc.fit_arrays(y, X, family="poisson")
    for design, counts, params, status in zip(X, y, fits.params, fits.status, strict=True):
        if status == "degenerate" or np.linalg.matrix_rank(design) < 4:
            continue
        zero, m = counts == 0, (counts == 0).sum()
        pushed = optimize.linprog(
            np.r_[np.zeros(4), -np.ones(m)],
            np.c_[design[zero], np.eye(m)],
            np.zeros(m),
            np.c_[design[~zero], np.zeros((14 - m, m))],
            np.zeros(14 - m),
            bounds=[(None, None)] * 4 + [(0, 1)] * m,
        ).x[4:]
        live = np.delete(design, np.flatnonzero(zero)[pushed > 0.5], axis=0)
        infinite = np.abs(linalg.null_space(live, rcond=1e-10)).sum(axis=1) > 1e-8
        assert list(~np.isfinite(params)) == list(infinite)
        assert status == ("separated" if infinite.any() else "converged")


@pytest.mark.parametrize("mean", [1e3, 1e6, 1e9])
def test_one_event_in_the_reference_level_is_finite_beside_huge_counts(mean):
    data = simulated(mean=mean)
    data["y"] *= data.g != "a"
    assert fit(data, "poisson").status == "separated"
    data.loc[data.g.eq("a").idxmax(), "y"] = 1
    result = fit(data, "poisson")
    assert result.status == "converged"
    assert rows(result).std_error["Intercept"] == pytest.approx(1, rel=1e-5)


def test_a_step_in_the_zero_part_beats_no_inflation():
    data = underdispersed()
    top = data.x.nlargest(2).index
    data.loc[top, "y"] = 0
    result = fit(data, "zip")
    assert result.status == "separated"
    assert result.loglik == pytest.approx(fit(data.drop(top), "poisson").loglik, abs=1e-6)
    assert_same_table(rows(result), rows(fit(data.drop(top), "poisson")))


def test_inflation_in_both_tails_is_not_mistaken_for_a_gentle_slope():
    rng = np.random.default_rng(3)
    data = simulated(n=1500).assign(x=rng.uniform(-1.7, 1.7, 1500))
    data["y"] = rng.poisson(2.2, 1500) * (rng.random(1500) > np.where(np.abs(data.x) > 1.1, 0.9, 0))
    X = np.column_stack([np.ones(1500), data.x, data.g == "b", data.g == "c"])

    def loss(p):
        pi = stats.logistic.cdf(X[:, :2] @ p[4:])
        return -np.log(pi * (data.y == 0) + (1 - pi) * stats.poisson.pmf(data.y, np.exp(X @ p[:4]))).sum()

    maxima = [-optimize.minimize(loss, [0.7, 0, 0, 0, *zero]).fun for zero in ([-1, 0], [-8, 7], [-8, -7])]
    result = fit(data, "zip")
    assert max(maxima) > min(maxima) + 1
    assert result.loglik == pytest.approx(max(maxima), abs=1e-5)
    assert "More than one maximum" in result.message


@pytest.mark.parametrize(
    ("seed", "steep", "status"),
    [(3787, [-7, 4], "converged"), (5347, [-7, 4], "converged"), (45, None, "separated"), (677, None, "separated")],
)
def test_a_sound_looking_inflation_is_beaten_by_a_steep_tail_or_a_step(seed, steep, status):
    data = simulated(n=200, seed=seed, mean=2.0)
    X, positive = np.column_stack([np.ones(200), data.x, data.g == "b", data.g == "c"]), data.x[data.y > 0]

    def loss(p, pi):
        counted = stats.nbinom.pmf(data.y, np.exp(-p[4]), 1 / (1 + np.exp(p[4] + X @ p[:4])))
        return -np.log(pi * (data.y == 0) + (1 - pi) * counted).sum()

    def smooth(zero):
        return optimize.minimize(lambda p: loss(p, stats.logistic.cdf(X[:, :2] @ p[5:])), [0.5, 0, 0, 0, -1, *zero]).fun

    steps = data.x > positive.max(), data.x < positive.min()
    best = smooth(steep) if steep else min(optimize.minimize(loss, np.zeros(5), (1.0 * pi,)).fun for pi in steps)
    result = fit(data, "zinb")
    assert best < smooth([-1, 0.5]) - 0.1
    assert (result.status, result.loglik) == (status, pytest.approx(-best, abs=1e-5))


@pytest.mark.parametrize("seed", [7, 13, 170, 243, 270])
@pytest.mark.slow
def test_a_step_across_two_covariates_is_the_best_of_all_half_planes(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(2, 150)).T
    y = rng.poisson(np.exp(0.4 * z[:, 0] - 0.5))
    # The zeros beyond the last positive count change only at the angles where a zero and a positive are level.
    gaps = (z[y == 0][:, None] - z[y > 0]).reshape(-1, 2)
    angles = np.add.outer([1e-9, 1e-9 + np.pi], np.arctan2(gaps[:, 0], -gaps[:, 1])).ravel()
    along = np.column_stack([np.cos(angles), np.sin(angles)]) @ z.T
    kept = np.unique(along <= along[:, y > 0].max(axis=1, keepdims=True), axis=0)
    best = max(sm.GLM(y[own], sm.add_constant(z[own]), sm.families.Poisson()).fit().llf for own in kept)
    result = fit({"y": y, "x": z[:, 0], "v": z[:, 1]}, "zip", "y ~ x + v | x + v")
    assert (result.status, result.loglik) == ("separated", pytest.approx(best, abs=1e-5))


@given(seed=st.integers(0, 10**6), mean=st.sampled_from([0.03, 0.3, 3]))
@pytest.mark.slow
def test_no_model_scores_below_one_nested_in_it(seed, mean):
    data = simulated(n=300, seed=seed, mean=mean)
    fits = jc.fit_many("y ~ x + g | x", data, family=["poisson", "negbin", "genpoisson", "zip", "zinb"], by="site")
    assert "not_converged" not in fits.status
    loglik = fits.glance().pivot(index="site", columns="model", values="loglik").dropna()
    for small, large in [
        ("poisson", "negbin"),
        ("poisson", "genpoisson"),
        ("poisson", "zip"),
        ("negbin", "zinb"),
        ("zip", "zinb"),
    ]:
        assert (loglik[small] <= loglik[large] + 1e-6).all()


@pytest.mark.parametrize(
    ("family", "change", "said"),
    [
        ("zinb", lambda data: data.assign(y=0), "Every count is zero"),
        ("truncated_negbin", lambda data: data.assign(y=1), "Every count is 1"),
        ("ordinal", lambda data: data.assign(y=3), "only one value"),
        ("negbin", lambda data: data.assign(y=np.nan), "No row is complete"),
        ("negbin", lambda data: data.query("y > 0").groupby("g").head(1), "too few rows"),
        ("ols", lambda data: data.assign(y=2 * data.x + 1), "fits every row exactly"),
        ("quasipoisson", lambda data: data.assign(y=4), "fits every row exactly"),
    ],
)
def test_a_degenerate_fit_says_why_and_keeps_its_rows(family, change, said):
    result = fit(change(simulated(family)), family)
    assert (result.status, said in result.message, said in " ".join(result.summary().split())) == (
        "degenerate",
        True,
        True,
    )
    assert np.isnan([result.loglik, result.aic, *result.tidy().estimate, *result.predict()]).all()
    assert "x" in set(result.tidy().term)


def test_a_fit_that_runs_out_of_steps_reports_no_inference(monkeypatch):
    monkeypatch.setattr("jaxcount.core.fit.MOST_EVALUATIONS", 1)
    maximize = problem.Problem.maximize
    monkeypatch.setattr(problem.Problem, "maximize", lambda self, *task, **_: maximize(self, *task[:3], limit=1))
    result = fit(simulated(), "poisson")
    assert result.status == "not_converged"
    assert np.isnan([result.aic, result.bic, *result.tidy().std_error, *result.tidy().p_value]).all()


@pytest.mark.parametrize("family", ["poisson", "zinb", "ordinal"])
def test_absent_levels_never_change_what_a_coefficient_means(family):
    data = simulated(family, 1500)
    data = data[~((data.site == 0) & (data.g == "b")) & ~((data.site == 1) & (data.g == "a"))]
    data = data.assign(x=data.x.where(data.site != 2, 3.0))
    with pytest.warns(jc.FitWarning, match="reference level is absent in 1 fits"):
        fits = jc.fit_many(formula(family), data, family=family, by="site")
    lost = [set(rows(fits.get(site=site)).query("estimate.isna()").term) - {"Intercept"} for site in range(4)]
    assert lost == [{"g[T.b]"}, {"g[T.b]", "g[T.c]"}, {"x"}, set()]
    assert "reference level" in fits.get(site=1).message
    with pytest.raises(jc.InputError, match="'g' has the level 'b'"):
        fits.get(site=0).predict({"x": [0.0], "g": ["b"]})
    np.testing.assert_allclose(fits.get(site=1).predict(data[data.site == 1]), fits.get(site=1).predict())
    assert list(np.isnan(fits.get(site=2).predict({"x": [3.0, 0.0], "g": ["a", "a"]}))) == [False, True]


def test_an_empty_reference_cell_voids_only_the_contrasts_that_need_it():
    data = simulated(n=900).assign(h=lambda d: np.where(d.site < 3, "u", "v"))
    result = fit(data[~((data.g == "b") & (data.h == "u"))], "poisson", "y ~ g * h")
    assert set(rows(result).query("estimate.isna()").term) == {"g[T.b]", "g[T.b]:h[T.v]"}


def test_a_call_with_hard_fits_warns_once_and_prints_the_counts():
    data = simulated(n=900)
    data["y"] *= data.site > 1
    with pytest.warns(jc.FitWarning, match="4 degenerate") as caught:
        fits = jc.fit_many("y ~ x + g", data, family=["poisson", "negbin"], by="site")
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert "8 converged, 4 degenerate" in repr(fits)
    assert list(pd.unique(fits.tidy().status)) == ["degenerate", "converged"]


@pytest.mark.parametrize("family", ["poisson", "negbin", "zip", "ordinal"])
@pytest.mark.parametrize("code", [-1e8, -999999999, -1e15])
def test_a_wild_covariate_on_a_zero_row_is_not_separation(family, code):
    data = simulated(family)
    zero = data.y.eq(0).idxmax()
    result, without = fit(data.assign(x=data.x.mask(data.index == zero, code)), family), fit(data.drop(zero), family)
    assert (result.status, result.n_obs) == ("converged", 300)
    assert_same_table(result.tidy(), without.tidy())


@pytest.mark.slow
def test_offsets_too_large_to_exponentiate_still_give_the_maximum():
    result = fit({"y": [1, 2, 3, 4], "days": [30, 90, 365, 1095]}, "poisson", "y ~ 1", offset="days")
    assert result.status == "converged"
    assert result.tidy().estimate[0] == pytest.approx(np.log(10) - 1095)
    assert result.tidy().std_error[0] == pytest.approx(10**-0.5, rel=1e-5)


def test_a_factor_with_one_level_is_named():
    assert "only one level: arm" in fit(simulated().assign(arm="a"), "poisson", "y ~ x + g + arm").message


@pytest.mark.slow
def test_separation_holds_delta_at_exactly_zero():
    """Here a negative delta gains almost exactly what it costs to keep the empty level's mean above 0."""
    data = pd.read_csv(Path(__file__).parent / "data/genpoisson_corner.csv")
    poisson, general = (fit(data, family, "y ~ x + v + g") for family in ("poisson", "genpoisson"))
    assert (general.status, general.tidy().estimate.tolist()[-2:]) == ("separated", [-np.inf, 0])
    assert general.loglik == pytest.approx(poisson.loglik, abs=1e-9)


@pytest.mark.slow
def test_a_level_without_events_is_not_stranded_by_inflation():
    data = pd.read_csv(Path(__file__).parent / "data/stranded_level.csv")
    small, large = (fit(data, family, "y ~ x + v + g | x + v").loglik for family in ("zip", "zinb"))
    assert large == pytest.approx(small, abs=1e-7)
    assert small > -14.66765


def test_a_level_of_zeros_among_large_counts_is_separated_downwards():
    data = simulated(n=30, mean=300).query("y > 0").assign(y=lambda d: d.y * (d.g != "b"))
    poisson, inflated = fit(data, "poisson", "y ~ x + g"), fit(data, "zip", "y ~ x + g | x")
    assert (inflated.tidy().estimate[2], inflated.loglik) == (-np.inf, pytest.approx(poisson.loglik, abs=1e-7))
