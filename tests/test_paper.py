"""Tables and forest plots for a paper."""

import docx
import numpy as np
import pandas as pd
import pytest
from datasets import simulated

import jaxcount as jc
from jaxcount.cli.main import main
from jaxcount.results.keyed import varying
from jaxcount.results.summary import with_interval

TRIAL = pd.DataFrame({"type": [1, 2, 3] * 4, "y": [10, 30, 0] * 4, "days": [2.0, 3.0, 1.0] * 4})


def fitted(data=TRIAL, formula="y ~ C(type)", **options):
    return jc.fit(formula, data, family="poisson", exposure="days", **options)


def test_a_factor_has_its_reference_its_events_and_its_footnote():
    table = jc.table(fitted(), labels={"type=1": "elective", "type=2": "urgent"})
    low, high = 2 * np.exp(np.array([-1.959964, 1.959964]) * np.sqrt(1 / 40 + 1 / 120))
    assert table.to_frame().to_numpy().tolist()[1:3] == [
        ["Type: elective", "40/8", "1 (reference)", ""],
        ["Type: urgent vs elective", "120/12", f"2.00 ({low:.2f} to {high:.2f})", "<0.001"],
    ]
    assert table.to_frame().iloc[3, 2].startswith("0 (0 to 0.1")
    assert "[a] Separated." in str(table)
    assert "Poisson regression of y on C(type) (exposure: days)" in str(table)


def test_models_with_other_references_keep_their_own_rows():
    cells = jc.table([fitted(), fitted(reference={"type": 2})]).to_frame().set_index("").filter(like="ratio")
    assert cells.loc["Type: 2 vs 1"].str[:4].tolist() == ["2.00", ""]
    assert cells.loc["Type: 1 vs 2"].str[:4].tolist() == ["", "0.50"]
    assert cells.loc["Type: 2"].tolist() == ["", "1 (reference)"]


def test_outcomes_go_down_and_groups_across(tmp_path):
    data = simulated(n=600).assign(y2=lambda own: own.y // 2)
    fits = jc.fit_many("~ x + g", data, family="poisson", outcomes=["y", "y2"], by="site")
    row = fits.get(site=4, outcome="y2").tidy(exponentiate=True).iloc[1]
    cell = jc.table(fits, term="x").to_frame().set_index("").loc["y2", "Site 4: Rate ratio (95% CI)"]
    assert cell == with_interval(row.estimate, row.conf_low, row.conf_high)
    with pytest.raises(jc.InputError, match="Choose a term= from: x, g"):
        jc.table(fits)
    assert "Tampa: n" in jc.table(fits, term="x", labels={"site=4": "Tampa"}).to_frame()
    with pytest.raises(jc.InputError, match="its own label"):
        jc.table(fits, term="x", labels={"y": "Visits", "y2": "Visits"})
    fits.save(tmp_path / "m.json")
    assert cell in str(jc.table(jc.load(tmp_path / "m.json"), term="x"))
    data.to_csv(path := tmp_path / "data.csv", index=False)
    flags = ["--family=poisson", "--outcomes=y,y2", "--by=site", "--term=x", f"--table={path}.md"]
    assert main(["fit", str(path), "~ x + g", *flags]) == 0
    assert cell in path.with_suffix(".csv.md").read_text()


def test_a_users_text_stays_text(tmp_path):
    name = r"<b>a|b</b> $x_1$ \input{z} *c* 50%"
    table = jc.table(fitted(TRIAL.replace({"type": {2: name + "\x0b\n"}}).astype({"type": str})))
    for ending in ("docx", "tex", "md", "html"):
        table.save(tmp_path / f"t.{ending}")
    assert f"Type: {name}  vs 1" in [row.cells[0].text for row in docx.Document(tmp_path / "t.docx").tables[0].rows]
    assert r"\$x\_1\$ \textbackslash{}input\{z\} {*}c{*} 50\%" in (tmp_path / "t.tex").read_text("utf-8")
    assert r"\<b\>a\|b\</b\> \$x\_1\$ \\input{z} \*c\*" in (tmp_path / "t.md").read_text("utf-8")
    assert "&lt;b&gt;a|b" in (tmp_path / "t.html").read_text("utf-8")
    with pytest.raises(jc.InputError, match="must end in"):
        table.save(tmp_path / "t.pdf")


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((1.0031, 0.9932, 1.0131), "1.003 (0.993 to 1.013)"),
        ((1.256, 1.1, 1.434), "1.26 (1.10 to 1.43)"),
        ((2400.2, 1200.1, 4800.4), "2,400 (1,200 to 4,800)"),
        ((0.0019, 7e-6, 0.49), "0.0019 (7e-06 to 0.49)"),
        ((-0.0001, -0.5, 0.5), "0.00 (-0.50 to 0.50)"),
        ((np.inf, 0.93, np.inf), "∞ (0.93 to ∞)"),
    ],
)
def test_digits_suit_the_interval(values, text):
    assert with_interval(*values) == text


def test_a_forest_has_a_section_for_each_outcome_and_ticks_for_a_tiny_effect():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"city": np.arange(600) // 200, "arm": np.arange(600) % 2})
    data[["a", "b"]] = rng.poisson(5000, (600, 2))
    axes = jc.fit_many("~ arm", data, family="poisson", outcomes=["a", "b"], by="city").plot("forest").axes[0]
    labels, events = ([label.get_text() for label in own] for own in (axes.get_yticklabels(), axes.texts[11:]))
    assert labels == [name for outcome in "ab" for name in (outcome, "0", "1", "2", "Pooled (joint)")]
    assert events[7] == f"{data.b[1:200:2].sum():,}/100 vs {data.b[:200:2].sum():,}/100"
    assert sum(axes.get_xlim()[0] < tick < axes.get_xlim()[1] for tick in axes.get_xticks()) >= 3


def test_rival_models_keep_their_key_beside_fits_that_have_other_keys():
    keys = pd.DataFrame([{"name": "a", "model": "zip"}, {"name": "a", "model": "zinb"}, {"name": "b", "site": 1}])
    assert "model" in varying(keys, arrays=False)


@pytest.mark.parametrize(("sites", "outcomes"), [(310, 1), (9, 37), (320, 2)])
@pytest.mark.slow
def test_a_long_forest_names_every_row_under_its_own_heading(sites, outcomes):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.poisson(3, (sites * 20, outcomes))).add_prefix("y")
    data = data.assign(site=[f"s{row // 20}" for row in range(sites * 20)], x=rng.normal(size=sites * 20))
    fits = jc.fit_many("~ x", data, family="poisson", outcomes="y*", by="site")
    panels, found = fits.plot("forest").axes, {}
    for axes in panels:
        heading = None if outcomes > 1 else "y0"
        for name, figures in zip(axes.get_yticklabels(), axes.texts[1:], strict=True):
            heading = name.get_text() if name.get_fontweight() == "bold" else heading
            if name.get_text().startswith("s"):
                found[name.get_text(), heading] = float(figures.get_text().split()[0])
    want = fits.tidy(exponentiate=True).query("term == 'x'").set_index(["site", "outcome"]).estimate
    assert found == pytest.approx(want.to_dict(), abs=0.006)
    assert len(panels) > 1
    assert len({axes.get_xlim() for axes in panels}) == 1
    assert len(fits.plot("overview").axes[0].get_yticklabels()) <= 60


def test_an_offset_gives_person_time_as_an_exposure_does():
    by_offset = jc.table(jc.fit("y ~ C(type) + offset(log(days))", TRIAL, family="poisson")).to_frame()
    assert by_offset["Events/exposure"].tolist() == jc.table(fitted()).to_frame()["Events/days"].tolist()


def test_least_squares_has_no_aic_and_a_probit_no_odds():
    data = simulated(n=300).assign(y=lambda own: own.y.clip(upper=3))
    fits = [jc.fit("y ~ x", data, family=family) for family in ("ols", "poisson")]
    table = jc.table([*fits, jc.fit("y ~ x", data, family="ordinal", link="probit")])
    assert sum(bool(cell.text) for cell in table.rows[-1][1:]) == 2
    assert "Ordinal probit regression" in str(table)


def test_a_factor_of_two_levels_goes_by_its_own_name(tmp_path):
    data = simulated(n=300).assign(arm=lambda own: np.where(own.x > 0, "drug", "control"))
    fits = jc.fit_many("y ~ arm + g", data, family="poisson", by="site")
    assert fits.pool(term="arm").term.tolist() == ["arm[T.drug]"]
    assert fits.pool(term="g").term.tolist() == ["g[T.b]", "g[T.c]"]
    fits.report(tmp_path / "report.html", term="arm")
    assert "<h2>Arm: drug vs control</h2>" in (tmp_path / "report.html").read_text()
    with pytest.raises(jc.InputError, match=r"Choose one of: g\[T.b\], g\[T.c\]"):
        fits.plot("forest", term="g")
