"""Time: lags, splines, curves, Newey-West errors and GEE, against dlnm, metafor, sandwich and geepack."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from datasets import DESIGNS, assert_pinned, assert_same_fit, assert_same_table, cities, public, slow
from numpy.testing import assert_allclose

import jaxcount as jc
from jaxcount.inputs.from_table import TableInput
from jaxcount.inputs.splines import ns

LAGGED = "deaths ~ crossbasis(temp, lag=7, {}, lag_df=3) + ns(day, df=5)"
ONE = cities().query("city == 'a'")
DAYS = pd.to_datetime(["2024-03-29", "2024-03-30", "2024-03-31", "2024-04-02", "2024-04-03"])
MONTHS = pd.to_datetime(["2023-11-30", "2023-12-31", "2024-01-31", "2024-03-31", "2024-04-30"])


def lagged(data, term="lag(x, 1)", by=(), **options):
    model_data = TableInput(data, by, None).data_for(jc.Model(f"y ~ {term}", family="poisson", time="t", **options))
    found = np.where(np.isnan(model_data.batch.stacked("y")), np.nan, model_data.batch.stacked("count")[:, 1])
    return found[np.argsort(model_data.table_rows())]


@pytest.mark.parametrize(
    "times",
    [
        [1, 2, 3, 5, 6],
        [0, 7, 14, 28, 35],
        [1969, 1969.083, 1969.167, 1969.333, 1969.417],
        [202311, 202312, 202401, 202403, 202404],
        [20231230, 20231231, 20240101, 20240103, 20240104],
        *(
            DAYS,
            DAYS.date,
            DAYS.tz_localize("Europe/Paris"),
            DAYS - DAYS[0],
            DAYS.astype(str),
            DAYS.strftime("%d/%m/%Y"),
        ),
        *(
            MONTHS,
            MONTHS.to_period("M"),
            MONTHS.strftime("%Y-%m"),
            MONTHS.strftime("%b %Y"),
            DAYS.strftime("%d-%b-%y"),
            DAYS.tz_localize("Europe/Paris").astype(str),
            ["2023Q3", "2023Q4", "2024Q1", "2024Q3", "2024Q4"],
            pd.Categorical([*"edcAB"], [*"edcbAB"], True),
            pd.Categorical(MONTHS.strftime("%d%b%Y")),
        ),
    ],
)
def test_a_lag_stops_at_a_gap_however_time_is_written(times):
    data = pd.DataFrame({"y": 1, "x": [10.0, 20, 30, 40, 50], "t": times})
    assert_allclose(lagged(data), [np.nan, 10, 20, np.nan, 40])
    assert_allclose(lagged(data[::-1], "lag(x, 2)"), [np.nan, 30, 10, np.nan, np.nan])


def test_a_lag_stays_in_its_series_and_reads_rows_that_are_dropped():
    data = pd.DataFrame({"y": [np.nan, 1, 1, 1], "x": [1.0, 2, 3, np.nan], "t": [1, 2, 3, 4], "id": [*"aabb"]})
    assert_allclose(lagged(data), [np.nan, 1, 2, 3])
    assert_allclose(lagged(data, "log(lag(x, -1))"), np.log([np.nan, 3, np.nan, np.nan]))
    for found in (lagged(data, by=["id"]), lagged(data, cluster="id"), lagged(data, "lag(x) + (1 | id)")):
        assert_allclose(found, [np.nan, 1, np.nan, 3])
    assert_allclose(lagged(data, "lag(id)"), [np.nan, 0, 0, 1])


def test_the_natural_spline_is_rs_even_beyond_its_ends():
    ns(public("Seatbelts").PetrolPrice, 4, _state=(state := {}))
    assert_allclose(np.transpose([*ns([0.05, 0.09, 0.11, 0.2], _state=state).values()]), DESIGNS["ns"], 1e-8, 1e-10)


def test_a_splines_knots_count_frequencies():
    data = ONE.assign(w=ONE.day % 3)
    fit = jc.fit("deaths ~ ns(temp, 2)", data, family="poisson", weights="w")
    assert_same_fit(fit, jc.fit("deaths ~ ns(temp, 2)", data.loc[data.index.repeat(data.w)], family="poisson"))


@pytest.mark.slow
def test_distributed_lags_match_dlnm_and_survive_saving(tmp_path):
    fits = jc.fit_many(
        LAGGED.format("df=3"), cities().sample(frac=1, random_state=0), family="poisson", time="date", by="city"
    )
    fits.save(tmp_path / "m.json")
    for fit in (
        jc.fit(LAGGED.format("df=3"), ONE, family="poisson", time="day"),
        fits[0],
        jc.load(tmp_path / "m.json")[0],
    ):
        assert_pinned(fit.curve("temp", reference=18, at=[5, 25], exponentiate=False), "cumulative")
        assert_pinned(each := fit.curve("temp", reference=18, at=[5, 25], lag="each", exponentiate=False), "each lag")
        assert fit.curve("temp", reference=18, at=25, lag=(0, 2)).estimate[0] == pytest.approx(
            np.exp(each.estimate[8:11].sum())
        )
    own = fits.predictions().set_index("row").estimate.sort_index()
    new = jc.load(tmp_path / "m.json").predictions(cities().sample(frac=1, random_state=0))
    assert_allclose(new.dropna(subset="estimate").sort_values("row").estimate, own, 1e-9)
    grid = fits.curve("temp", reference=18).query("city == 'a'")
    assert ONE.temp.min() <= grid.temp.min() < grid.temp.max() <= ONE.temp.max()
    assert list(grid.query("temp == 18").iloc[0][["estimate", "conf_low", "conf_high"]]) == [1, 1, 1]


@pytest.mark.slow
def test_a_pooled_curve_matches_metafor():
    formula = LAGGED.format("knots=15, Boundary.knots=c(0, 30)")
    fits = jc.fit_many(formula, cities(), family="poisson", time="day", by="city", small_sample=False)
    pooled = fits.curve("temp", reference=18, at=[5, 25], pool=True, exponentiate=False)
    assert_pinned(pooled, "pooled", 1e-3, q=pooled.q[0])
    # Each city's own knots change the curve but little.
    own = jc.fit_many(LAGGED.format("df=2"), cities(), family="poisson", time="day", by="city")
    found = own.curve("temp", reference=18, at=[5, 25], pool=True, exponentiate=False)
    assert (np.abs(found.estimate - pooled.estimate) < pooled.std_error / 3).all()
    assert list(found.df) == [5, 5]
    assert list(own.curve("temp", reference=18, at=25, lag="each", pool=True).lag) == list(range(8))
    assert len(own.plot("curve", x="temp", pool=True).axes[0].lines) == 2 + 6


@pytest.mark.slow
def test_cities_with_unlike_ranges_each_inform_their_own_part():
    rng, city = np.random.default_rng(1), np.arange(8).repeat(3000)
    temp, at = rng.normal(5 + 3 * city, 4), np.array([0, 25, 30])
    data = {"city": city, "temp": temp, "y": rng.poisson(100 * np.exp(0.002 * (temp - 18) ** 2))}
    pooled = jc.fit_many("y ~ ns(temp, df=4)", data, family="poisson", by="city").curve(
        "temp", reference=18, at=at, pool=True
    )
    assert_allclose(pooled.estimate, np.exp(0.002 * (at - 18) ** 2), 0.02)


@pytest.mark.parametrize(
    ("times", "words"),
    [([*range(201545, 201553), 201601], "a year and a week"), ([*range(0, 200, 2), 201], "row 101 does not")],
)
def test_times_that_would_make_lags_wrong_are_refused(times, words):
    with pytest.raises(jc.InputError, match=words):
        lagged(pd.DataFrame({"y": 1, "x": 1, "t": times}))


def test_a_curve_sums_plain_lags_and_follows_interactions():
    fit = jc.fit("deaths ~ temp + lag(temp, 1)", ONE, family="poisson", time="day")
    summed = fit.contrast({"temp": 5, "lag(temp, 1)": 5}, exponentiate=True)
    assert_same_table(fit.curve("temp", reference=20, at=25).assign(term=0), summed.assign(term=0), 1e-9)
    fit = jc.fit("deaths ~ temp + temp:pm", ONE, family="poisson")
    with pytest.raises(jc.InputError, match="depends on 'pm'"):
        fit.curve("temp")
    found = fit.curve("temp", reference=0, at={"temp": 1, "pm": [1, 3]}, exponentiate=False)
    assert_allclose(found.estimate, fit.contrast("temp", at={"pm": [1, 3]}).estimate)


@pytest.mark.parametrize(("name", "family", "lags"), [("hac", "poisson", 4), slow("hac, least squares", "ols", 12)])
def test_newey_west_errors_match_sandwich(name, family, lags):
    data, options = public("Seatbelts").sample(frac=1, random_state=0), {"cov": "hac", "time": "rownames", "lags": lags}
    fit = jc.fit("DriversKilled ~ law + PetrolPrice", data, family=family, small_sample=False, **options)
    assert_pinned(fit.tidy(), name)


def test_newey_west_errors_know_gaps():
    data = ONE[ONE.weekday < 5]
    fit = jc.fit("deaths ~ temp + pm", data, family="poisson", cov="hac", time="date", lags=3, small_sample=False)
    scores = np.column_stack([np.ones(len(data)), data.temp, data.pm]) * fit.residuals("response")[:, None]
    weights = np.maximum(1 - np.abs(data.day.to_numpy()[:, None] - data.day.to_numpy()) / 4, 0)
    bread = jc.fit("deaths ~ temp + pm", data, family="poisson").vcov().to_numpy()
    assert_allclose(fit.vcov(), bread @ scores.T @ weights @ scores @ bread, 1e-5)
    residuals = pd.Series(fit.residuals(), data.day).reindex(range(364))
    centred = residuals - residuals.mean()
    assert fit.autocorrelation(1).autocorrelation[0] == pytest.approx(
        (centred * centred.shift()).sum() / (centred**2).sum()
    )


def test_an_interrupted_series_keeps_its_error_rate():
    rng, t = np.random.default_rng(0), np.arange(100.0)
    noise = rng.normal(size=(1000, 100)) @ np.linalg.cholesky(0.55 ** np.abs(t[:, None] - t)).T
    y, X = rng.poisson(100 * np.exp(0.3 * noise)), np.column_stack([t**0, t, t >= 50])
    fits = jc.fit_arrays(y, X, family="poisson", cov="hac", time=t)
    assert 0.02 < (fits.tidy().query("term == 'x2'").p_value < 0.05).mean() < 0.075
    assert_same_fit(fits[7], jc.fit_arrays(y[7], X, family="poisson", cov="hac", time=t)[0])


@pytest.mark.parametrize(("n", "correlation", "level", "sd"), [(100, 0.9, 5, 0.3), (200, 0.9, 1, 1)])
def test_a_change_of_slope_keeps_its_error_rate_under_strong_correlation(n, correlation, level, sd):
    rng, t = np.random.default_rng(0), np.arange(float(n))
    noise = rng.normal(size=(1000, n)) @ np.linalg.cholesky(correlation ** np.abs(t[:, None] - t)).T
    y, X = rng.poisson(np.exp(level + sd * noise)), np.column_stack([t**0, t, np.maximum(t - n / 2, 0)])
    fits = jc.fit_arrays(y, X, family="poisson", cov="hac", time=t)
    assert 0.02 < (fits.tidy().query("term == 'x2'").p_value < 0.05).mean() < 0.075


def uneven():
    data = public("epil")
    return data[(data.subject * 3 + data.period) % 7 > 0].assign(high=data.y > 4).sample(frac=1, random_state=0)


@pytest.mark.parametrize("kind", ["exchangeable", "ar1"])
@pytest.mark.parametrize("family", ["poisson", slow("binomial")])
def test_gee_matches_geepack(family, kind):
    outcome, options = ("y", {}) if family == "poisson" else ("high", {"trials": 1})
    options |= {"cluster": "subject", "correlation": kind, "time": "period", "small_sample": False}
    fit = jc.fit(f"{outcome} ~ lbase + trt + V4", uneven(), family=family, **options)
    assert_pinned(fit.tidy(), f"{family} {kind}", correlation=fit.glance().correlation[0])
    assert np.isnan(fit.aic)


@pytest.mark.slow
def test_negative_binomial_gee_matches_statsmodels_at_its_alpha():
    data, formula = uneven(), "y ~ lbase + trt + V4"
    fit = jc.fit(formula, data, family="negbin", cluster="subject", correlation="exchangeable", small_sample=False)
    alpha, structure = fit.tidy().estimate[4], sm.cov_struct.Exchangeable()
    assert alpha == pytest.approx(jc.fit(formula, data, family="negbin").tidy().estimate[4])
    model = sm.GEE.from_formula(
        formula, "subject", data, family=sm.families.NegativeBinomial(alpha=alpha), cov_struct=structure
    )
    theirs, found = model.fit(ddof_scale=0, ctol=1e-10), fit.tidy().set_index("term")[:4]
    assert_allclose(found.estimate, theirs.params[found.index], 1e-5)
    assert_allclose(found.std_error, theirs.bse[found.index] * (59 / 58) ** 0.5, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["exchangeable", "ar1"])
def test_gee_in_a_batch_with_hard_fits(kind, tmp_path):
    data, options = uneven(), {"family": "poisson", "cluster": "subject", "correlation": kind, "time": "period"}
    tables = [
        data,
        data.assign(y=data.y * (1 - data.V4)),
        data.assign(y=0),
        data[data.period == 1],
        public("epil").eval("y = subject"),
    ]
    whole = pd.concat(own.assign(site=number) for number, own in enumerate(tables))
    fits = jc.fit_many("y ~ lbase + trt + V4", whole, by="site", **options)
    assert list(fits.status) == ["converged", "separated", "degenerate", "converged", "boundary"]
    assert set(fits[:2].pool().method) == {"random"}
    assert "held at its limit" in fits[4].message
    for number in (0, 1):
        assert_same_table(fits[number].tidy(), jc.fit("y ~ lbase + trt + V4", tables[number], **options).tidy())
    # With one row in each cluster there is nothing to correlate.
    assert_same_table(
        fits[3].tidy(), jc.fit("y ~ lbase + trt + V4", tables[3], family="poisson", cluster="subject").tidy()
    )
    fits.save(tmp_path / "m.json")
    pd.testing.assert_frame_equal(jc.load(tmp_path / "m.json").glance(), fits.glance())


@pytest.mark.parametrize(
    ("term", "options", "words"),
    [
        ("lag(pm, 1)", {}, "A lag needs time="),
        ("pm", {"cov": "hac"}, "needs time="),
        ("pm", {"correlation": "ar1", "cluster": "city"}, "needs time="),
        ("pm", {"correlation": "exchangeable"}, "Give cluster="),
        ("pm", {"time": "day"}, "Rows 1 and 365 have the same time, day = 0"),
        ("pm", {"time": "city"}, "numbers or dates, but it has 'a'"),
        ("lag(pm, 1)", {"time": "temp"}, "whole number of steps apart"),
        ("lag(pm, day)", {"time": "day"}, "one whole number of steps"),
        ("lag(log(pm), 1)", {"time": "day"}, "Put any function outside"),
        ("crossbasis(pm)", {"time": "day"}, "its longest lag"),
        ("crossbasis(pm, 2, lag_df=5)", {"time": "day", "cluster": "city"}, "3 lags allow no more"),
        ("ns(I(pm > 1), 4)", {}, "smaller df"),
        ("pm", {"lags": 3}, "lags= is for cov='hac'"),
        ("pm", {"cov": "hac", "time": "day", "weights": "rare"}, "does not go with weights"),
        ("pm + (1 | city)", {"absorb": "month"}, "absorb= does not go with random effects"),
        ("pm", {"absorb": "month", "penalty": "firth"}, "absorb= does not go with penalty="),
        ("pm", {"absorb": "month", "family": "negbin"}, "biases the dispersion"),
        ("pm", {"absorb": "temp"}, "looks continuous"),
        ("pm", {"absorb": "mnth"}, "Did you mean 'month'"),
        ("pm", {"penalty": "firth", "cov": "sandwich"}, "does not go with cov="),
        ("C(pm)", {}, "name it in absorb="),
    ],
)
def test_what_cannot_be_done_says_why(term, options, words):
    with pytest.raises(jc.InputError, match=words):
        jc.fit(f"deaths ~ {term}", cities(), **{"family": "poisson"} | options)


def test_a_date_that_reads_two_ways_is_refused():
    with pytest.raises(jc.InputError, match="day or the month first"):
        lagged(pd.DataFrame({"y": 1, "x": 1, "t": ["01/01/2024", "01/02/2024", "01/03/2024"]}))


@pytest.mark.slow
def test_zeros_do_not_hide_a_series_correlation():
    rng, t = np.random.default_rng(0), np.arange(100.0)
    noise = rng.normal(size=(400, 100)) @ np.linalg.cholesky(0.8 ** np.abs(t[:, None] - t)).T
    y, X = rng.poisson(30 * np.exp(0.3 * noise)), np.column_stack([t**0, t, t >= 50])
    y *= rng.random(y.shape) > 0.6
    step = jc.fit_arrays(y, X, family="hurdle_poisson", cov="hac", time=t).tidy().query("term == 'x2'")
    assert 0.02 < (step.p_value < 0.05).mean() < 0.075
