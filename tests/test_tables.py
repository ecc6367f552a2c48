"""A table gives the same fit from any library or file, and a fit stays what it was."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import formula, simulated
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import jaxcount as jc
from jaxcount.inputs import model_data
from jaxcount.inputs import table as tables
from jaxcount.inputs.names import folded

DATA = simulated()
DESIGN = np.column_stack([np.ones(300), DATA.x, DATA.g == "b", DATA.g == "c"])
IDS = [246456789012345001 + row % 3 for row in range(299)] + [None]


def poisson(formula, data, **options):
    return jc.fit(formula, data, family="poisson", **options)


@pytest.fixture
def in_place(monkeypatch):
    """Small input is then read as large input is."""
    for module in (tables, model_data):
        monkeypatch.setattr(module, "COPIED_ROWS", 0)


def carriers(table, model, folder):
    yield from (table, table.convert_dtypes(dtype_backend="pyarrow"), pl.from_pandas(table), pa.table(table))
    yield {name: column.astype(object).where(column.notna(), None).tolist() for name, column in table.items()}
    table.to_csv(folder / "d.csv", index=False)
    table.to_csv(folder / "d.txt", index=False, sep=";", decimal=",", encoding="utf-16")
    pl.from_pandas(table).write_parquet(folder / "d.parquet")
    jc.write(table, folder / "d.xlsx")
    yield from (jc.read(folder / f"d.{ending}", model) for ending in ("csv", "txt", "parquet", "xlsx"))


LETTERS = "abxyAB019 _.()$%/²µé€:+-~|'\"\\,;^"
NAMES = st.lists(
    st.text(LETTERS, min_size=1, max_size=6).filter(lambda s: s == s.strip()), min_size=5, max_size=5, unique_by=folded
)


@given(names=NAMES, seed=st.integers(0, 1000))
def test_names_libraries_and_file_formats_change_no_estimate(names, seed, tmp_path_factory):
    rng, plain = np.random.default_rng(seed), ["y", "x", "g", "flag", "k"]
    table = simulated(n=120, seed=seed).round(4).assign(flag=rng.random(120) < 0.5, k=rng.choice([2, 10, 33], 120))
    table = table[plain].astype({"k": "Int64", "flag": "boolean"}).mask(rng.random((120, 5)) < 0.03)
    text = "`{}` ~ scale(`{}`) + `{}` + `{}` + C(`{}`)"
    want, model = poisson(text.format(*plain), table).tidy(), text.format(*names)
    for own in carriers(table.set_axis(names, axis=1), model, tmp_path_factory.mktemp("files")):
        np.testing.assert_allclose(poisson(model, own).tidy().estimate, want.estimate, rtol=1e-9)


@pytest.mark.parametrize("kind", ["polars", "arrow", "list", "masked", "parquet", "csv"])
def test_long_ids_stay_apart_with_a_gap(kind, tmp_path):
    table = pa.table({"y": DATA.y, "id": IDS})
    pq.write_table(table, tmp_path / "d.parquet")
    pl.from_arrow(table).write_csv(tmp_path / "d.csv")
    masked = np.ma.masked_equal([own or 0 for own in IDS], 0)
    given = {
        "polars": pl.from_arrow(table),
        "arrow": table,
        "list": {"y": DATA.y, "id": IDS},
        "masked": {"y": DATA.y, "id": masked},
    }
    data = given[kind] if kind in given else jc.read(tmp_path / f"d.{kind}")
    assert len(jc.fit_many("y ~ 1", data, family="poisson", by="id")) == 3
    (fit := poisson("y ~ C(id)", data)).save(tmp_path / "m.json")
    assert fit.tidy().term.tolist()[1:] == [f"C(id)[T.{own}]" for own in IDS[1:3]]
    assert jc.load(tmp_path / "m.json").predict({"id": IDS[1:2]})[0] == pytest.approx(DATA.y[1::3].mean())


@pytest.mark.parametrize("options", [{"model": "y ~ C(id)"}, {"model": "y ~ 1", "cluster": "id"}])
def test_long_ids_that_are_floats_already_are_refused(options):
    with pytest.raises(jc.InputError, match=r"'id'.*stored as floats"):
        jc.fit(data=DATA.assign(id=np.array(IDS, float)), family="poisson", **options)


@pytest.mark.parametrize("ordered", [True, False])
def test_a_factor_keeps_its_reference_through_arrow_and_parquet(ordered, tmp_path):
    data = DATA.assign(g=pd.Categorical(DATA.g, ["c", "a", "b"], ordered), site=pd.Categorical(DATA.site))
    data.to_parquet(path := tmp_path / "d.parquet")
    for table in (pa.table(data), pq.read_table(path), pd.read_parquet(path, dtype_backend="pyarrow"), jc.read(path)):
        assert poisson("y ~ g", table).tidy().term.tolist() == ["Intercept", "g[T.a]", "g[T.b]"]
    assert jc.read(path).site.dtype == "category"


@pytest.mark.parametrize(("kind", "first"), [(pl.Categorical, "g[T.b]"), (pl.Enum(["c", "a", "b"]), "g[T.a]")])
def test_only_a_chosen_order_of_levels_counts(kind, first, tmp_path):
    table = pl.from_pandas(DATA.sort_values("g", ascending=False)).cast({"g": kind})
    table.write_parquet(tmp_path / "d.parquet")
    for own in (table, table.to_arrow(), jc.read(tmp_path / "d.parquet")):
        assert poisson("y ~ g", own).tidy().term[1] == first


def test_columns_named_by_numbers_are_among_the_others():
    table = pd.DataFrame({"y": DATA.y, 0: DATA.x, 1: DESIGN[:, 2], 2020: DESIGN[:, 3]})
    fit = poisson("y ~ .", table)
    assert fit.tidy().estimate.to_numpy() == pytest.approx(jc.fit_arrays(DATA.y, DESIGN, family="poisson").params[0])
    assert fit.predict(table) == pytest.approx(fit.predict())


def test_arrays_are_not_matched_against_their_labels():
    X = pd.DataFrame(DESIGN, columns=list("abcd"))
    with pytest.raises(jc.InputError, match="y and X have different indexes"):
        jc.fit_arrays(DATA.y.sample(frac=1, random_state=0), X, family="poisson")
    fit = jc.fit_arrays(DATA.y, X, family="poisson")[0]
    assert fit.predict(X[list("dcba")]) == pytest.approx(fit.predict())


def test_masked_values_are_missing():
    y, cluster = np.ma.masked_where(np.arange(300) < 5, DATA.y), np.ma.masked_greater(np.arange(300) % 30, 24)
    assert jc.fit_arrays([y, y], DESIGN, family="poisson", cluster=cluster).glance().n_obs.tolist() == [245, 245]


def test_editing_a_result_leaves_the_fit_alone():
    fits = jc.fit_many("y ~ x + g", DATA, family="poisson", by="site")
    for method in (fits.glance, fits.tidy, fits[0].glance, fits[0].vcov):
        before, table = method().copy(), method()
        table.iloc[0, [place for place, kind in enumerate(table.dtypes) if kind.kind in "if"]] = 7
        assert_frame_equal(method(), before)


def edited_after_fitting(name):
    columns = {"y": DATA.y.to_numpy().copy(), "x": DATA.x.to_numpy().copy(), "X": DESIGN.copy()}
    if name != "x":
        fit = jc.fit_arrays(columns["y"], columns["X"], family="poisson")[0]
    else:
        fit = poisson("y ~ x", pa.table({own: columns[own] for own in "yx"}))
    uses = [fit.marginal_effects] if name == "x" else [fit.residuals, fit.goodness_of_fit, fit.predictions]
    before = [use() for use in uses]
    columns[name][7] += 1
    return fit, uses, before


@pytest.mark.parametrize("name", ["y", "x", "X"])
def test_small_input_may_be_changed_after_a_fit(name):
    _, uses, before = edited_after_fitting(name)
    for use, expected in zip(uses, before, strict=True):
        assert_frame_equal(pd.DataFrame(use()), pd.DataFrame(expected))


@pytest.mark.usefixtures("in_place")
@pytest.mark.parametrize("name", ["y", "x", "X"])
def test_large_input_that_was_changed_is_refused(name):
    fit, uses, _ = edited_after_fitting(name)
    for use in uses:
        with pytest.raises(jc.InputError, match="changed since"):
            use()
    assert fit.tidy().p_value.notna().all()


@pytest.mark.usefixtures("in_place")
@pytest.mark.parametrize("family", ["poisson", "negbin", "zinb", "truncated_poisson", "ordinal", "ols"])
@pytest.mark.slow
def test_large_input_that_is_as_it_was_is_not_refused(family):
    data = simulated(family).assign(w=np.linspace(0, 3, 300))
    assert jc.fit(formula(family), data, family=family, sampling_weights="w").marginal_effects().estimate.notna().all()


@pytest.mark.parametrize("kind", ["interval", "timestamp", "date"])
def test_a_saved_model_predicts_intervals_and_dates(kind, tmp_path):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.site % 3, "D")
    data = DATA.assign(f={"interval": pd.cut(DATA.x, [-9, 0, 0.5, 9]), "timestamp": days, "date": days.dt.date}[kind])
    (fit := poisson("y ~ C(f)", data)).save(tmp_path / "m.json")
    data.to_csv(tmp_path / "d.csv", index=False)
    for new in (data, jc.read(tmp_path / "d.csv")):
        assert jc.load(tmp_path / "m.json").predict(new) == pytest.approx(fit.predict())


def test_group_keys_may_hold_commas():
    data = DATA.assign(a=np.where(DATA.x > 0, "p, q", "p"), b=np.where(DATA.x > 0, "r", "q, r"))
    found = jc.fit_many("y ~ 1", data, family="poisson", by=["a", "b"]).predictions(data).sort_values("row")
    assert found.estimate.to_numpy() == pytest.approx(data.groupby("a").y.transform("mean").to_numpy())


def test_fits_can_be_sliced():
    fits = jc.fit_many("y ~ x + g", DATA, family=["poisson", "negbin"], by="site")
    table = fits.glance()
    for which in (slice(2), slice(None, None, -3), [5, 0], (table.site > 3).to_numpy()):
        assert_frame_equal(fits[which].glance(), table.iloc[which].reset_index(drop=True))
    keys = fits.keys
    keys.loc[0, "site"] = 5
    assert_frame_equal(fits[table.sort_values("aic").site == 0].glance(), table[:2])
    with pytest.raises(jc.InputError, match="select"):
        fits["poisson"]


def test_one_ordinal_group_past_the_limit_is_named_and_the_others_are_fitted():
    data = pd.concat([simulated("ordinal").assign(site=0), DATA.assign(site=1, y=np.arange(300))])
    table = jc.fit_many("y ~ x + g", data, family="ordinal", by="site").glance()
    assert table.status.tolist() == ["converged", "degenerate"]
    assert "limit is 256" in table.message[1]
