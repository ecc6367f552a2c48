"""Tables and models on disk, and results between processes."""

import json
import multiprocessing
import os
import pickle
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import studies
from datasets import simulated
from pandas.testing import assert_frame_equal
from scipy import stats

import jaxcount as jc

DATA = simulated(n=900).assign(t=lambda d: 1.5 + d.index % 3, flag=lambda d: d.x > 1, grade=lambda d: d.y.clip(upper=3))
NEW = DATA[20:40].drop(columns="y").assign(x=lambda d: d.x / 2)
STORED = Path(__file__).parent / "data/model-1.json"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * g + flag | x", {"family": "zinb", "exposure": "t", "zero_link": "probit"}),
        ("y ~ bs(x, df=4) + C(site) + offset(log(t))", {"family": "negbin", "reference": {"site": 3}}),
        ("y ~ poly(x, 2) + scale(t) + C(g, contr.sum) + I(x > 0)", {"family": "quasipoisson"}),
        ("y ~ cr(x, df=3, constraints='center') + np.sqrt(t)", {"family": "poisson", "cluster": "site"}),
        ("y ~ x + I(2 * x) + center(t)", {"family": "ols"}),
        ("grade ~ x + g", {"family": "ordinal"}),
    ],
)
@pytest.mark.slow
def test_a_loaded_model_is_the_fit(tmp_path, formula, options):
    fit = jc.fit(formula, DATA, **options)
    fit.save(tmp_path / "m.json")
    loaded = jc.load(tmp_path / "m.json")
    for table in ("tidy", "glance", "vcov"):
        assert_frame_equal(getattr(loaded, table)(), getattr(fit, table)(), check_exact=True)
    assert_frame_equal(loaded.predictions(NEW), fit.predictions(NEW), check_exact=True)
    assert (loaded.model, loaded.summary()) == (fit.model, fit.summary())
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "m.json").read_bytes()


def test_saved_fits_predict_each_row_from_its_own_group(tmp_path):
    table = DATA[(DATA.site != 2) | (DATA.g != "c")]
    jc.fit_many("y ~ x + g", table, family="poisson", by="site").save(tmp_path / "m.json")
    loaded = jc.load(tmp_path / "m.json")
    found = loaded.predictions(DATA).set_index("row").sort_index()
    assert found.site.tolist() == DATA.site.tolist()
    assert found.estimate.isna().tolist() == ((DATA.site == 2) & (DATA.g == "c")).tolist()
    alone = jc.fit("y ~ x + g", DATA[DATA.site == 4], family="poisson")
    assert found.estimate[DATA.site == 4].tolist() == pytest.approx(alone.predict())
    with pytest.raises(jc.InputError, match="'c', which this fit never saw"):
        loaded.get(site=2).predict(DATA)
    with pytest.raises(jc.InputError, match="Unknown site '9'"):
        loaded.predictions(DATA.assign(site=9))


def test_a_saved_model_has_no_rows(tmp_path):
    sizes = []
    for table in (DATA, pd.concat([DATA] * 20)):
        jc.fit("y ~ x + g", table, family="poisson").save(tmp_path / "m.json")
        sizes.append(len(text := (tmp_path / "m.json").read_text()))
        assert not any(f"{value:.8f}"[:-1] in text for value in DATA.x.abs())
    assert sizes[1] < 1.1 * sizes[0]
    loaded = jc.load(tmp_path / "m.json")
    methods = "predict residuals simulate marginal_effects goodness_of_fit expected_frequencies cross_validate plot"
    calls = [getattr(loaded, name) for name in methods.split()]
    calls += [lambda: loaded.tidy(interval="profile"), lambda: loaded.tidy(interval="bootstrap")]
    for call in [
        *calls,
        lambda: jc.dispersion_test(loaded),
        lambda: loaded.contrast("g"),
        lambda: jc.Simulator(loaded),
    ]:
        with pytest.raises(jc.InputError, match="a saved model has none"):
            call()


def test_a_stored_model_of_format_1_opens_whole():
    loaded = jc.load(STORED)
    found = loaded.predictions(pd.read_csv(STORED.with_suffix(".csv")))
    expected = pd.read_csv(STORED.with_suffix(".csv")).iloc[found.row]
    for model, rows in found.groupby("model"):
        own = expected[(found.model == model).to_numpy()]
        assert rows[["estimate", "std_error"]].to_numpy() == pytest.approx(
            own[[model, f"{model}_se"]].to_numpy(), 1e-10
        )
    assert (len(loaded), len(found), len(loaded.tidy())) == (4, 40, 38)
    slopes = loaded.tidy().dropna(subset="p_value")
    assert slopes.p_value.to_numpy() == pytest.approx(2 * stats.norm.sf((slopes.estimate / slopes.std_error).abs()))


def test_a_stored_model_of_format_2_opens_whole():
    loaded, new = jc.load(STORED.with_name("model-2.json")), pd.read_csv(STORED.with_name("model-2.csv"))
    expected = pd.read_csv(STORED.with_name("model-2-tidy.csv"))
    assert_frame_equal(loaded.tidy()[expected.columns], expected, rtol=1e-10)
    for model in expected.model.unique():
        assert loaded.get(model=model).predict(new) == pytest.approx(new[model].to_numpy(), 1e-10, nan_ok=True)


def test_terms_of_format_1_keep_the_meaning_that_they_were_fitted_with(tmp_path):
    new = pd.read_csv(STORED.with_name("model-1-terms.csv"))
    (loaded := jc.load(STORED.with_name("model-1-terms.json"))).save(tmp_path / "again.json")
    for fits in (loaded, jc.load(tmp_path / "again.json")):
        for model in ("scaled", "added", "switched"):
            assert fits.get(model=model).predict(new) == pytest.approx(new[model].to_numpy(), 1e-10)


@pytest.mark.parametrize(
    "code",
    [
        "open({path}, 'w')",
        "__import__('os').mkdir({path})",
        "np.save({path}, x)",
        "x.to_csv({path})",
        "I(x.__class__)",
        "C(x, eval)",
        "I([open({path}, 'w') for _ in x])",
        "Q(open({path}, 'w'))",
        "I(x + 9**9**9)",
    ],
)
@pytest.mark.parametrize("place", ["term", "outcome"])
def test_a_file_with_code_is_refused(tmp_path, code, place):
    stored, code = json.loads(STORED.read_text()), code.format(path=repr(str(tmp_path / "ran")))
    if place == "term":
        stored["runs"][0]["codings"]["count"]["terms"][1] = [[code, "python"]]
    else:
        stored["runs"][0]["model"]["formula"] = f"{{{code}}} ~ ."
    (tmp_path / "m.json").write_text(json.dumps(stored))
    with pytest.raises(jc.InputError, match="A saved model cannot hold"):
        jc.load(tmp_path / "m.json")
    assert [path.name for path in tmp_path.iterdir()] == ["m.json"]


def test_what_cannot_be_loaded_is_not_saved(tmp_path):
    with pytest.raises(jc.InputError, match=r"cannot hold 'x.abs\(\)'"):
        jc.fit("y ~ I(x.abs())", DATA, family="poisson").save(tmp_path / "m.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "says"),
    [(lambda text: text[:900], "damaged"), (lambda text: text.replace('"version": 1', '"version": 3'), "newer")],
)
def test_other_files_are_refused(tmp_path, change, says):
    (tmp_path / "m.json").write_text(change(STORED.read_text()))
    with pytest.raises(jc.InputError, match=says):
        jc.load(tmp_path / "m.json")


TABLE = pd.DataFrame({"site": ["=1+1", "{=A1}", "007", "é"], "estimate": [0.1 + 0.2, -np.inf, np.nan, 1e-300]})


def test_each_format_keeps_the_table_and_its_text_stays_text(tmp_path):
    for suffix in ("csv", "parquet", "json", "xlsx"):
        jc.write(TABLE, tmp_path / f"t.{suffix}")
    assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), TABLE)
    assert (tmp_path / "t.csv").read_text("utf-8").split()[1:4] == ["'=1+1,0.30000000000000004", "{=A1},-inf", "007,"]
    assert [row["estimate"] for row in json.loads((tmp_path / "t.json").read_bytes())] == [
        0.1 + 0.2,
        None,
        None,
        1e-300,
    ]
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"][1:]] == [(site, "s") for site in TABLE.site]
    assert [cell.value for cell in sheet["B"][1:]] == [pytest.approx(0.3), "-inf", None, 1e-300]


def test_a_failed_write_leaves_the_old_file_and_a_new_one_keeps_its_privacy(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv").write_text("old")
    path.chmod(0o600)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: os.stat(tmp_path / "absent"))
        with pytest.raises(OSError, match="absent"):
            jc.write(TABLE, path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("t.csv", "old")]
    jc.write(TABLE, path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_results_survive_pickling():
    fits = jc.fit_many("y ~ bs(x, df=3) + g", pl.from_pandas(DATA), family=["poisson", "zip"], by="site")
    comparison, study = jc.compare("y ~ x", DATA, families=["poisson", "negbin"]), studies.run(replicates=3)
    for result, table in (
        (fits, "marginal_effects"),
        (fits[1], "predictions"),
        (comparison, "table"),
        (study, "tests"),
    ):
        assert_frame_equal(getattr(pickle.loads(pickle.dumps(result)), table)(), getattr(result, table)())
    own = DATA.iloc[fits[1].predictions().row]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fits))[1].predict(own), fits[1].predict(own))


def fit_in_child(_):
    return jc.fit("y ~ x", DATA, family="poisson")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow
def test_a_forked_child_gets_an_error_and_a_spawned_one_works():
    here = fit_in_child(0)
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(RuntimeError, match="spawn"):
        pool.apply_async(fit_in_child, [0]).get(60)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(fit_in_child, [0]).get(120).predict(NEW).tolist() == here.predict(NEW).tolist()
