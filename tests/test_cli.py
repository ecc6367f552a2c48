"""The command line."""

import gzip
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from datasets import assert_same_table, simulated

import jaxcount as jc
from jaxcount.cli.main import main

pytestmark = pytest.mark.filterwarnings("default::jaxcount.errors.FitWarning")


@pytest.fixture
def file(tmp_path):
    simulated(n=900).to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


def run(*arguments):
    return main([str(argument) for argument in arguments])


def test_fit_writes_the_tidy_and_glance_tables(file, capsys):
    out, glance = file.with_name("out.csv"), file.with_name("glance.csv")
    assert (
        run(
            "fit",
            file,
            "y ~ x + g",
            "--family",
            "poisson,zinb",
            "--zero",
            "~ x",
            "--by",
            "site",
            "--out",
            out,
            "--glance",
            glance,
        )
        == 0
    )
    want = jc.fit_many("y ~ x + g | x", simulated(n=900), family=["poisson", "zinb"], by="site")
    pd.testing.assert_frame_equal(pd.read_csv(out), want.tidy(), check_dtype=False)
    assert list(pd.read_csv(glance).aic) == pytest.approx(list(want.glance().aic))
    assert "12 fits" in capsys.readouterr().out


def test_one_fit_prints_its_summary(file, capsys):
    assert run("fit", file, "y ~ x + g", "--family", "negbin") == 0
    assert jc.fit("y ~ x + g", simulated(n=900), family="negbin").summary() in capsys.readouterr().out


def test_labels_keep_their_spelling_and_stay_text(file):
    data = simulated(n=900)
    data = data.assign(y2=data.y, site=data.site.map(dict(enumerate(["007", "7", "None", "=1+1", "-3", "b"]))))
    data.assign(g=data.g.replace("c", "null")).to_csv(file, index=False)
    assert (
        run(
            "fit",
            file,
            "~ x + g",
            "--family",
            "poisson",
            "--by",
            "site",
            "--outcomes",
            "y*",
            "--out",
            file.with_name("o.csv"),
        )
        == 0
    )
    got = pd.read_csv(file.with_name("o.csv"), dtype={"site": str}, keep_default_na=False)
    assert set(got.site) == {"007", "7", "None", "'=1+1", "-3", "b"}
    assert set(got.outcome) == {"y", "y2"}
    want = jc.fit("y ~ x + g", data[data.site == "007"], family="poisson").tidy().replace("g[T.c]", "g[T.null]")
    assert_same_table(got.query("site == '007' and outcome == 'y2'"), want)


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("data.csv", ["y ~ z"], "Unknown column 'z'"),
        ("absent.csv", ["y ~ x"], "absent.csv"),
        ("data.csv", ["y ~ x", "--out", "data.csv"], "is the input"),
        ("data.csv", ["y ~ x", "--out", "no/out.csv"], "does not exist"),
        ("data.csv", ["y ~ x", "--out", "out.doc"], "ends in .csv"),
        ("data.csv", ["~ x", "--outcomes", "hpv*"], "Unknown column or pattern 'hpv*'"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(file, name, arguments, said, capsys, monkeypatch):
    monkeypatch.chdir(file.parent)
    before = file.read_bytes()
    assert run("fit", name, *arguments, "--family", "poisson") == 2
    out, err = capsys.readouterr()
    assert (out, said in err, err.count("\n"), file.read_bytes()) == ("", True, 1, before)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "Cannot read"),
        ('y,x\n1,"2\n3,4\n', "never closed"),
        ("y,x\n1,2\n3\n4,5\n", "Row 2 has 1 fields"),
        ("y,x\n1,2,3\n4,5,6\n", "the header names only 2"),
        ("y,x,x\n1,2,3\n", "more than one column"),
    ],
)
def test_a_malformed_file_is_named(file, text, said, capsys):
    file.write_text(text)
    assert run("fit", file, "y ~ x", "--family", "poisson") == 2
    assert said in capsys.readouterr().err


@pytest.mark.slow
def test_compare_prints_its_advice_and_writes_the_report(file, capsys):
    page = file.with_name("page.html")
    assert run("compare", file, "y ~ x + g", "--family", "poisson,negbin", "--report", page) == 0
    assert "negative binomial model" in capsys.readouterr().out
    assert page.read_text().startswith("<!doctype html>")


def test_help_does_not_load_jax():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxcount", "fit", "--help"], capture_output=True, text=True
    )
    assert "examples:" in done.stdout
    assert " jax\n" not in done.stderr


@pytest.mark.parametrize("flags", [[], ["--no-small-sample", "--no-cluster-sites"]])
def test_the_large_sample_figures_are_a_flag_away(file, tmp_path, flags):
    out, pool = tmp_path / "o.csv", tmp_path / "p.csv"
    assert (
        run("fit", file, "y ~ x + g", "--family", "negbin", "--by", "site", "--out", out, "--pool", pool, *flags) == 0
    )
    assert np.isinf(pd.read_csv(out).df).all() == bool(flags)
    assert (pd.read_csv(pool).df == 5).all() == (not flags)


@pytest.mark.slow
def test_demo(capsys):
    assert run("demo") == 0
    out = capsys.readouterr().out
    assert all(words in out for words in ("simulated", "444 fits", "separated"))
    assert "not_converged" not in out


@pytest.mark.slow
def test_one_command_gives_tables_a_picture_a_report_and_a_model(file, capsys, monkeypatch):
    monkeypatch.chdir(file.parent)
    flags = "--family poisson,negbin --by site --best --adjust bh --reference g=b --term x --out o.xlsx"
    flags += " --glance g.json --pool p.parquet --plot f.png --report r.html --save m.json"
    assert run("fit", file, "y ~ x + g", *flags.split()) == 0
    assert "Benjamini-Hochberg's, over 6 tests" in capsys.readouterr().err
    data = simulated(n=900)
    want = jc.fit_many("y ~ x + g", data, family=["poisson", "negbin"], by="site", reference={"g": "b"}).best()
    pd.testing.assert_frame_equal(pd.read_excel("o.xlsx", engine="openpyxl"), want.tidy(adjust="bh"), check_dtype=False)
    pd.testing.assert_frame_equal(pd.read_parquet("p.parquet"), want.pool(adjust="bh"), check_dtype=False)
    assert file.with_name("f.png").read_bytes().startswith(b"\x89PNG")

    data.assign(id=data.index.map("{:04d}".format)).drop(columns="y").to_csv("new.csv", sep=";", index=False)
    assert run("predict", "m.json", "new.csv", "--keep", "id") == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype={"id": str})
    assert (found.id[7], found.row[7]) == ("0007", 8)
    assert found.estimate[data.site == 3].tolist() == pytest.approx(want.get(site=3).predict())


@pytest.mark.slow
def test_a_pipe_and_the_strict_status():
    data = simulated(n=900).assign(y=lambda table: table.y * (table.site != 2))
    command = [
        sys.executable,
        "-m",
        "jaxcount",
        "fit",
        "-",
        "y ~ x",
        "--family",
        "poisson",
        "--by",
        "site",
        "--out",
        "-",
    ]
    done = subprocess.run([*command, "--strict"], input=gzip.compress(data.to_csv().encode()), capture_output=True)
    assert (done.returncode, b"1 degenerate" in done.stderr) == (3, True)
    assert pd.read_csv(io.BytesIO(done.stdout)).status.value_counts().to_dict() == {"converged": 10, "degenerate": 2}


@pytest.mark.parametrize(
    "options", [{"absorb": "site"}, {"penalty": "firth"}, {"correlation": "exchangeable", "cluster": "site"}]
)
def test_designs_have_flags(file, options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    assert run("fit", file, "y ~ x", "--family", "poisson", "--out", file.with_name("out.csv"), *flags) == 0
    want = jc.fit("y ~ x", simulated(n=900), family="poisson", **options).tidy()
    pd.testing.assert_frame_equal(pd.read_csv(file.with_name("out.csv"))[want.columns], want, check_dtype=False)
