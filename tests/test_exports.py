"""Files as registries, surveys and spreadsheets export them."""

import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from datasets import simulated
from pandas.testing import assert_frame_equal

import jaxcount as jc
from jaxcount.cli.main import main
from jaxcount.files.datasets import _by_format

HEADER = ["state", "year", "deaths"]
EAST = [["East", 2018 + k, n] for k, n in enumerate([38, 40, 42])]
WEST = [["West", 2018 + k, n] for k, n in enumerate([55, 60, 65])]
MODEL = jc.Model("deaths ~ state", family="poisson")


def book(path, rows, merged=()):
    made = openpyxl.Workbook()
    for row in rows:
        made.active.append(row)
    for cells in merged:
        made.active.merge_cells(cells)
    made.save(path)
    return path


@pytest.fixture(params=["csv", "xlsx"])
def saved(request, tmp_path):
    def save(rows):
        if request.param == "xlsx":
            return book(tmp_path / "d.xlsx", rows)
        return io.StringIO("".join(",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows))

    return save


@pytest.mark.parametrize(
    "rows",
    [
        [*EAST, ["East", "Total", 120], *WEST, ["West", "Total", 180], ["Total", None, 300]],
        [["East", "All years", 120], *EAST, ["West", "All years", 180], *WEST],
        [*EAST, ["East Subtotal", None, 120], *WEST],
        [["Total", 2018, 93], ["Total", 2019, 100], ["Total", 2020, 107], *EAST, *WEST],
        [*EAST, [None, None, 300], *WEST],
        [*EAST[:2], ["East", 2020, None], ["East", "Total", 85], *WEST, ["West", "Total", 180]],
    ],
    ids=["below", "above", "one", "as a level", "unlabelled", "with suppressed"],
)
def test_totals_are_refused_wherever_they_are(saved, rows):
    with pytest.raises(jc.InputError, match=r"totals: row \d"):
        jc.read(saved([HEADER, *rows]), MODEL)


def test_a_level_called_total_is_data():
    for seed in range(100):
        data = simulated(n=30, seed=seed).assign(year=2020, male=lambda d: 1 * (d.x > 0))
        data["op"] = data.g.map({"a": "Total", "b": "Subtotal", "c": "Partial"})
        assert len(jc.read(io.StringIO(data.to_csv(index=False)), "y ~ op + year + male")) == 30


@pytest.mark.parametrize(
    "rows",
    [
        [["Placebo", 0, 3], ["A", 10, 2], ["B", 20, 4], ["Both", 30, 1]] * 5,
        [["total hip", 1, 3], *[[None, 2, 4]] * 5],
        [["Age: old", 1, 3], ["Source: blood", 2, 5], ["Note: recount", 3, 1], ["New York", None, None]],
    ],
    ids=["factorial", "comment", "like notes"],
)
def test_rows_that_only_look_like_totals_or_notes_are_data(saved, rows):
    assert len(jc.read(saved([["what", "dose", "y"], *rows]), "y ~ dose")) == len(rows)


@pytest.mark.parametrize(
    "notes",
    [
        [["---"], ["Dataset: made up"], ["Caveats:"], ["2020"], ["---"]],
        [[], ["Source: a registry", " 2020", " p. 3"]],
        [["* Provisional", None, None]],
    ],
)
def test_notes_under_a_table_are_left_out(saved, notes):
    assert_frame_equal(
        jc.read(saved([HEADER, *EAST, *WEST, *notes]), MODEL), jc.read(saved([HEADER, *EAST, *WEST]), MODEL)
    )


def test_words_and_codes_can_be_given_as_missing(saved):
    rows = [HEADER, *EAST, ["West", 2018, "Suppressed"], ["West", -9, "#NULL!"], ["West", 2020, -9]]
    with pytest.raises(jc.InputError, match=r"'Suppressed'.*missing="):
        jc.fit(MODEL, jc.read(saved(rows), MODEL))
    assert jc.read(saved(rows), missing={"suppressed", -9}).count().tolist() == [6, 5, 3]
    assert jc.read(saved(rows), missing={"deaths": ["Suppressed", -9]}).count().tolist() == [6, 6, 3]


def test_missing_words_on_the_command_line(tmp_path, capsys):
    (tmp_path / "d.csv").write_text("y\n1\n<5\n3\nSuppressed\n")
    assert (
        main(["fit", str(tmp_path / "d.csv"), "y ~ 1", "--family=poisson", "--missing=<5", "--missing=Suppressed"]) == 0
    )
    assert "0.693" in capsys.readouterr().out


def test_codes_that_are_one_number_stay_apart(saved):
    table = jc.read(
        saved([["code", "y"], ["250.1", 1], ["250.1", 3], ["250.10", 9], ["250.10", 11]]), "y ~ factor(code)"
    )
    fit = jc.fit("y ~ factor(code)", table, family="poisson")
    assert fit.predict() == pytest.approx([2, 2, 10, 10])
    with pytest.raises(jc.InputError, match="never saw"):
        fit.predict({"code": [250.10]})


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%b %Y", "%Y-%m", "%d%b%Y", "%B %d, %Y", "%H:%M"])
def test_dates_and_times_as_text_are_not_a_factor(spelling):
    data = {"y": [1, 2, 3, 4], "when": pd.date_range("2021-01-01", periods=4, freq="750h").strftime(spelling)}
    with pytest.raises(jc.InputError, match="'when' holds dates"):
        jc.fit("y ~ when", data, family="poisson")


@pytest.mark.parametrize("levels", [["0-4", "5-9", "10-14"], ["2018-19", "2019-20", "2020-21"], ["T1", "T2", "T3"]])
def test_bands_and_seasons_are_a_factor(levels):
    assert jc.fit("y ~ g", {"y": [1, 2, 3] * 2, "g": levels * 2}, family="poisson").k == 3


def test_na_among_regions_is_asked_about(saved):
    rows = [["region", "y"], ["EU", 1], ["NA", 9], ["AS", 4]]
    with pytest.raises(jc.InputError, match="row 2 has 'NA'"):
        jc.read(saved(rows))
    assert [jc.read(saved(rows), missing=word).region.count() for word in ("NA", "")] == [2, 3]
    assert jc.read(io.StringIO('"state","y"\n"NY",1\nNA,9\n"FL",4\n')).state.count() == 2


def test_a_text_cell_with_a_thousands_mark_is_asked_about(tmp_path):
    path = book(tmp_path / "d.xlsx", [["x", "n"], [0.5, 197], [1.234, "1.680"], [2, 284]])
    with pytest.raises(jc.InputError, match=r"'1\.680'"):
        jc.read(path)
    assert jc.read(path, decimal=",").to_dict("list") == {"x": [0.5, 1.234, 2], "n": [197, 1680, 284]}


def test_merged_cells_fill_their_rows_unless_they_are_counts(tmp_path):
    rows = [[], [None, *HEADER], [None], *([None, *row] for row in (*EAST, *WEST))]
    merged = ["B2:B3", "C2:C3", "D2:D3", "B4:B6", "B7:B9"]
    assert jc.read(book(tmp_path / "d.xlsx", rows, merged), MODEL).state.tolist() == ["East"] * 3 + ["West"] * 3
    with pytest.raises(jc.InputError, match="'deaths' has a cell merged over rows 4 to 5"):
        jc.read(book(tmp_path / "d.xlsx", rows, ["D4:D5"]), "deaths ~ state")


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_gives_way(state, tmp_path):
    made = openpyxl.load_workbook(book(tmp_path / "d.xlsx", [HEADER, *EAST]))
    (old := made.create_sheet("old")).sheet_state = state
    for row in (HEADER, *EAST, *WEST):
        old.append(row)
    made.save(tmp_path / "d.xlsx")
    assert [len(jc.read(tmp_path / "d.xlsx", MODEL, sheet=sheet)) for sheet in (None, "old")] == [3, 6]


@pytest.mark.parametrize(
    ("family", "labels", "code"),
    [
        ("ordinal", {1: "Low", 2: "Middle", 3: "High", 4: "Don't know"}, 4),
        ("poisson", {1: "One", 2: "Two", 3: "Three", 99: "keine Angabe"}, 99),
        ("poisson", {8: "No answer"}, 8),
        ("poisson", {999: "999 = fehlt"}, 999),
        ("ordinal", {-1: "trifft nicht zu"}, -1),
    ],
)
def test_a_code_for_no_answer_is_no_value(family, labels, code, tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"y": [1, 2, 3, code]}), tmp_path / "d.sav", variable_value_labels={"y": labels})
    with pytest.raises(jc.InputError, match=f"row 4 has {code}, labelled .{labels[code]}"):
        jc.read(tmp_path / "d.sav", model := jc.Model("y ~ 1", family=family))
    assert jc.read(tmp_path / "d.sav", model, missing=labels[code]).y.count() == 3


@pytest.mark.parametrize("labels", [{0: "No admissions"}, {0: "None", 9: "9 or more"}, {4: "Daily"}, {5: "Worst"}])
def test_a_labelled_count_is_a_value(labels, tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"y": [0, 3, 4, 5, 9]}), tmp_path / "d.sav", variable_value_labels={"y": labels})
    assert jc.read(tmp_path / "d.sav", jc.Model("y ~ 1", family="poisson")).y.tolist() == [0, 3, 4, 5, 9]


def test_a_sas_format_may_have_a_width():
    formats = {"SEXF": {1.0: "Male"}, "$A1F": {"a": "Ay"}}
    assert _by_format(formats, {"sex": "sexf8.", "a": "$A1F2", "x": "BEST12"}) == {
        "sex": {1.0: "Male"},
        "a": {"a": "Ay"},
    }


def test_spss_dates_far_from_today(tmp_path):
    days = [datetime.date(1582, 10, 15), datetime.date(2020, 1, 1), datetime.date(9999, 12, 31)]
    pyreadstat.write_sav(pd.DataFrame({"day": days}), tmp_path / "d.sav")
    assert jc.read(tmp_path / "d.sav").day.tolist() == days
    pyreadstat.write_sav(pd.DataFrame({"day": [9e15]}), tmp_path / "d.sav", variable_format={"day": "DATE11"})
    with pytest.raises(jc.InputError, match="date in it"):
        jc.read(tmp_path / "d.sav")


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    data = (
        simulated(n=120)
        .assign(site=lambda d: "00" + d.site.astype(str))
        .sort_values("site", kind="stable", ignore_index=True)
    )
    data.to_parquet(tmp_path / "by_site", partition_cols=["site"])
    assert_frame_equal(jc.read(tmp_path / "by_site"), data)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "_SUCCESS").touch()
    for part in range(12):
        data[10 * part : 10 * part + 10].to_parquet(tmp_path / "parts" / f"part.{part}.parquet")
    assert_frame_equal(jc.read(tmp_path / "parts"), data)
    data.drop(columns="x").to_parquet(tmp_path / "parts" / "part.12.parquet")
    with pytest.raises(jc.InputError, match=r"part\.12\.parquet: Unknown column 'x'"):
        jc.read(tmp_path / "parts", "y ~ x")


@pytest.mark.parametrize("name", ["Año", "BMI (kg/m²)", "cost (€)", "µg", "Größe", "température °C", "Søren’s"])  # noqa: RUF001
def test_a_western_windows_file_keeps_its_letters(name):
    assert list(jc.read(io.BytesIO(f"y,{name}\r\n1,2\r\n3,4\r\n".encode("cp1252")))) == ["y", name]


@pytest.mark.parametrize(
    ("table", "says"),
    [
        (pd.DataFrame(np.zeros((1, 16_385))), "16,385 columns"),
        (pd.DataFrame({"a": ["x" * 40_000]}), "40,000 characters"),
    ],
)
def test_a_workbook_is_not_written_cut_short(table, says, tmp_path):
    with pytest.raises(jc.InputError, match=says):
        jc.write(table, tmp_path / "d.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_names_the_file(tmp_path):
    (tmp_path / "d.xlsx").mkdir()
    with pytest.raises(OSError, match=r"Cannot write .*d\.xlsx: "):
        jc.write(simulated(), tmp_path / "d.xlsx")


def test_line_ends_are_not_doubled_on_windows(monkeypatch):
    monkeypatch.setattr("os.linesep", "\r\n")
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), newline="\r\n", write_through=True))
    jc.write(pd.DataFrame({"a": [1]}), "-")
    assert out.buffer.getvalue() == b"a\r\n1\r\n"
