"""Tables, formulas, arrays and results as users meet them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from datasets import assert_same_fit, assert_same_table, simulated

import jaxcount as jc

DATA = simulated(n=900).assign(t=np.random.default_rng(0).uniform(1, 4, 900))
FORMULA = "y ~ x + g"


def design(data):
    return np.column_stack([np.ones(len(data)), data.x, data.g == "b", data.g == "c"])


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda data: pl.from_pandas(data).with_columns(pl.col("g").cast(pl.Categorical)).lazy(),
        lambda data: pl.from_pandas(data).with_columns(pl.col("g").cast(pl.Enum(["a", "b", "c"]))),
        pa.Table.from_pandas,
        lambda data: pa.Table.from_pandas(data.drop(columns="g")).append_column(
            "g", pa.array(data.g).dictionary_encode()
        ),
        lambda data: data.to_dict("list"),
        lambda data: {name: column.to_numpy() for name, column in data.items()},
        lambda data: data.convert_dtypes(),
        lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
        lambda data: data.astype(object).set_axis([7] * len(data)),
    ],
)
def test_every_kind_of_table_gives_the_same_fits(convert):
    data = DATA.assign(x=DATA.x.mask(DATA.index % 50 == 0), g=DATA.g.mask(DATA.index % 70 == 1))
    got, want = (jc.fit_many(FORMULA, table, family="negbin", by="site") for table in (convert(data), data))
    assert_same_table(got.tidy(), want.tidy())
    assert list(got.glance().site) == list(range(6))
    assert got.glance().n_dropped.sum() == data.isna().any(axis=1).sum()


def test_keys_columns_and_order():
    data = DATA.assign(other=DATA.y[::-1].to_numpy(), half=np.where(DATA.index % 2, "odd", "even"))
    fits = jc.fit_many(
        "~ x + g", data, family=["quasipoisson", "poisson"], outcomes=["y", "other"], by=["half", "site"]
    )
    keys = ["half", "site", "outcome", "model"]
    statistics = ["estimate", "std_error", "statistic", "df", "p_value", "conf_low", "conf_high"]
    assert list(fits.tidy()) == [*keys, "part", "term", *statistics, "status"]
    assert list(fits.glance())[:12] == [*keys, "status", "message", "n_obs", "n_dropped", "k", "loglik", "aic", "bic"]
    want = pd.MultiIndex.from_product([["even", "odd"], range(6), ["y", "other"], ["quasipoisson", "poisson"]])
    assert list(fits.glance()[keys].itertuples(index=False, name=None)) == list(want)
    alone = jc.fit("other ~ x + g", data.query("half == 'odd' and site == 4"), family="poisson")
    assert_same_fit(fits.get(half="odd", site=4, outcome="other", model="poisson"), alone)
    assert_same_table(
        fits.tidy().query("half == 'odd' and site == 4 and outcome == 'other' and model == 'poisson'"), alone.tidy()
    )


def test_a_dict_of_models_is_keyed_by_name():
    models = {"plain": jc.Model(FORMULA, family="poisson"), "rate": jc.Model(FORMULA, family="poisson", exposure="t")}
    fits = jc.fit_many(models, DATA)
    assert list(fits.glance().model) == ["plain", "rate"]
    assert_same_fit(fits.get(model="rate"), jc.fit(models["rate"], DATA))


def test_a_gap_in_one_outcome_does_not_touch_another():
    data = DATA.assign(gappy=DATA.y.mask(DATA.index < 100))
    fits = jc.fit_many("~ x + g", data, family="poisson", outcomes=["gappy", "y"])
    assert fits.glance()[["n_obs", "n_dropped"]].to_numpy().tolist() == [[800, 100], [900, 0]]
    assert_same_fit(fits.get(outcome="y"), jc.fit(FORMULA, DATA, family="poisson"))


def test_an_empty_text_cell_is_missing():
    fit = jc.fit(FORMULA, DATA.assign(g=DATA.g.mask(DATA.index < 10, " ")), family="poisson")
    assert_same_fit(fit, jc.fit(FORMULA, DATA[10:], family="poisson"))


def test_rows_without_a_group_are_reported():
    with pytest.warns(jc.FitWarning, match="10 rows have no value for site"):
        fits = jc.fit_many(FORMULA, DATA.assign(site=DATA.site.mask(DATA.index < 10)), family="poisson", by="site")
    assert (len(fits), fits.glance().n_obs.sum()) == (6, 890)


def test_exposure_offset_and_offset_terms_agree_and_add_up():
    data = DATA.assign(log_t=np.log(DATA.t), root=np.sqrt(DATA.t))
    want = jc.fit(FORMULA, data, family="poisson", exposure="t")
    for text, options in [
        (FORMULA, {"offset": "log_t"}),
        ("y ~ x + offset(log(t)) + g", {}),
        ("y ~ x + g + offset(log_t / 2)", {"exposure": "root"}),
    ]:
        got = jc.fit(text, data, family="poisson", **options)
        assert_same_fit(got, want)
        np.testing.assert_allclose(got.predict(data.tail(5)), want.predict()[-5:])


def test_formulas_handle_odd_names_dots_and_large_integers():
    want = jc.fit(FORMULA, DATA, family="poisson").loglik
    odd = DATA.rename(columns={"y": "lab orders", "x": "âge.years", "g": "scale"})
    for text, data in [
        ("`lab orders` ~ I(`âge.years` * 2) + scale", odd),
        ("y ~ .", DATA[["y", "x", "g"]]),
        ("y ~ x + C(g, contr.treatment('c'))", DATA),
    ]:
        assert jc.fit(text, data, family="poisson").loglik == pytest.approx(want)
    big = DATA.assign(v=(DATA.x * 1e5).astype(np.int32))
    assert_same_fit(*(jc.fit("y ~ I(v ** 4) + g", rows, family="poisson") for rows in (big, big.astype({"v": float}))))


def test_predictions_reuse_the_fitted_transforms():
    fit = jc.fit("y ~ bs(x, df=3)", DATA, family="poisson")
    new = DATA.head(3).assign(x=lambda d: d.x.mask(d.index == 1))
    np.testing.assert_allclose(fit.predict(new), fit.predict()[:3] * [1, np.nan, 1])


def test_kinds_of_prediction_fit_together():
    fit = jc.fit("y ~ x + g | x", DATA, family="zinb")
    mu, pi, alpha = fit.predict(kind="count_mean"), fit.predict(kind="zero_part"), fit.tidy().estimate.iloc[-1]
    np.testing.assert_allclose(np.log(mu), fit.predict(kind="linear"))
    np.testing.assert_allclose(fit.predict(), (1 - pi) * mu)
    np.testing.assert_allclose(fit.predict(kind="variance"), (1 - pi) * mu * (1 + mu * (pi + alpha)))
    np.testing.assert_allclose(fit.predict(kind="prob_zero"), pi + (1 - pi) * (1 + alpha * mu) ** (-1 / alpha))
    np.testing.assert_allclose(fit.predict(kind="prob_positive"), 1 - fit.predict(kind="prob_zero"))


def test_intervals_and_ratios():
    fit = jc.fit("y ~ x + g | x", DATA, family="zinb", small_sample=False)
    table, ratios = fit.tidy(level=0.9), fit.tidy(level=0.9, exponentiate=True)
    slope, alpha = table.iloc[1], table.iloc[-1]
    assert slope.conf_high == pytest.approx(slope.estimate + 1.6448536 * slope.std_error)
    assert alpha.conf_low == pytest.approx(alpha.estimate * np.exp(-1.6448536 * alpha.std_error / alpha.estimate))
    assert np.isnan(alpha.p_value)
    np.testing.assert_allclose(ratios.conf_low, [*np.exp(table.conf_low[:-1]), alpha.conf_low])
    assert list(ratios.measure) == ["rate", *["rate ratio"] * 3, "odds", "odds ratio", "coefficient"]
    np.testing.assert_allclose(np.sqrt(np.diag(fit.vcov())), table.std_error)
    assert f"{slope.estimate:.4f}" in fit.summary()


def test_each_ordinal_fit_has_its_own_levels():
    data = simulated("ordinal", 900)
    data["y"] = np.where(data.site == 0, data.y.replace(2, 3), np.where(data.site == 1, data.y > 0, data.y))
    fits = jc.fit_many(FORMULA, data, family="ordinal", by="site")
    names = fits.tidy().query("part == 'threshold'").groupby("site").term.agg(list)
    assert list(names[:3]) == [["0|1", "1|3", "3|4"], ["0|1"], ["0|1", "1|2", "2|3", "3|4"]]
    assert list(fits.glance().k[:3]) == [6, 4, 7]
    assert list(np.isnan(fits.params).sum(axis=1)[:3]) == [1, 3, 0]


def test_an_ordered_text_outcome_names_the_thresholds():
    data = simulated("ordinal")
    text = data.assign(y=pd.Categorical.from_codes(data.y, ["none", "mild", "fair", "bad", "dire"], ordered=True))
    got, want = (jc.fit(FORMULA, rows, family="ordinal") for rows in (text, data))
    assert list(got.tidy().term[-2:]) == ["fair|bad", "bad|dire"]
    assert got.loglik == pytest.approx(want.loglik)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.slow
def test_arrays_give_the_fits_of_the_table(shared):
    sets = [simulated(seed=0 if shared else i).assign(y=simulated(seed=i).y, t=DATA.t[:300], w=i + 1) for i in range(3)]
    y, X = np.stack([data.y for data in sets]).astype(float), np.stack([design(data) for data in sets])
    y[1, 5] = sets[1].loc[5, "x"] = np.nan
    X = X[0] if shared else X
    weights = np.stack([data.w for data in sets])
    fits = jc.fit_arrays(y, X, family="zinb", Z=X[..., :2], exposure=DATA.t[:300], weights=weights)
    assert list(fits.glance().fit) == [0, 1, 2]
    assert list(fits.glance().n_dropped) == [0, 1, 0]
    for i, data in enumerate(sets):
        want = jc.fit("y ~ x + g | x", data, family="zinb", exposure="t", weights="w")
        np.testing.assert_allclose(fits.params[i], want.tidy().estimate, rtol=1e-7)
        np.testing.assert_allclose(fits.std_errors[i], want.tidy().std_error, rtol=1e-5)
        assert (fits.loglik[i], fits.status[i]) == (pytest.approx(want.loglik), want.status)
    new = {"X": design(sets[2]), "Z": design(sets[2])[:, :2], "exposure": sets[2].t}
    np.testing.assert_allclose(fits.get(fit=2).predict(new), want.predict())


def test_a_missing_covariate_in_an_array_drops_its_row_and_leaves_the_input_alone():
    X = design(DATA).astype(np.float32)
    X[:10, 1] = np.nan
    fits = jc.fit_arrays(DATA.y, X, family="poisson", names=["one", "x", "b", "c"])
    assert list(fits.tidy().term) == ["one", "x", "b", "c"]
    assert fits.loglik[0] == pytest.approx(jc.fit(FORMULA, DATA[10:], family="poisson").loglik)
    assert np.isnan(X[:10, 1]).all()


def test_results_do_not_follow_later_changes_to_the_table():
    data = DATA.astype({"y": float})
    fit = jc.fit(FORMULA, data, family="poisson")
    before = fit.predict()
    data.loc[:, ["x", "y"]] = np.nan
    np.testing.assert_array_equal(fit.predict(), before)
