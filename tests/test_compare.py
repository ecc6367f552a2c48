"""Rankings, recommendations, pictures and the report."""

import io
from html.parser import HTMLParser

import numpy as np
import pytest
from datasets import simulated

import jaxcount as jc

DATA = simulated(n=2000)
FEW = ["poisson", "negbin"]


@pytest.mark.slow
def test_compare_finds_the_true_family_and_explains():
    comparison = jc.compare("y ~ x + g", DATA, zero="~ x")
    table, tests = comparison.table(), comparison.tests(replicates=19)
    assert (comparison.best.family, comparison.adequate, len(table)) == ("zinb", True, 7)
    assert list(table.aic) == sorted(table.aic)
    assert (table.delta_aic[0], table.aic_weight.sum()) == (0, pytest.approx(1))
    assert comparison.recommendation.startswith("Use the zero-inflated negative binomial")
    pairs = {name: set(zip(own.model, own.against, strict=True)) for name, own in tests.groupby("test")}
    assert pairs["vuong"] == {("zinb", "genpoisson"), ("zinb", "hurdle_poisson"), ("zinb", "hurdle_negbin")}
    assert {("poisson", "negbin"), ("negbin", "zinb"), ("hurdle_poisson", "hurdle_negbin")} < pairs["likelihood_ratio"]
    assert ("poisson", "hurdle_poisson") not in pairs["likelihood_ratio"]


def test_densities_and_quasi_likelihoods_are_shown_but_never_ranked():
    comparison = jc.compare("y ~ x + g", DATA.assign(y=1 * (DATA.y > 12)), families=["ols", "quasipoisson", "poisson"])
    table = comparison.table().set_index("model")
    assert table.aic["ols"] < table.aic["poisson"]
    assert list(table["rank"].dropna().index) == ["poisson"] == [comparison.best.family]


@pytest.mark.slow
def test_it_says_when_nothing_fits():
    heaped = DATA.assign(y=np.round(DATA.y / 5) * 5)
    comparison = jc.compare("y ~ x + g | x", heaped, families=["negbin", "zinb"])
    assert (comparison.adequate, comparison.recommendation[:18]) == (False, "None of these fits")


@pytest.mark.parametrize(
    ("y", "families", "said"),
    [
        (1 * (DATA.y > 0), FEW, "only ever 0 or 1"),
        (DATA.y + 1, ["poisson", "hurdle_negbin"], "use truncated_negbin"),
        (np.random.default_rng(0).binomial(6, 0.6, 2000), FEW, "try genpoisson"),
        (DATA.y, ["poisson"], "try negbin"),
    ],
)
@pytest.mark.slow
def test_it_points_to_the_family_that_was_left_out(y, families, said):
    comparison = jc.compare("y ~ x + g" + " | x" * ("hurdle_negbin" in families), DATA.assign(y=y), families=families)
    assert (comparison.adequate, said in comparison.recommendation) == (False, True)


def test_it_shows_which_conclusions_change_with_the_family():
    rng = np.random.default_rng(5)
    comparison = jc.compare("y ~ x + g", DATA.assign(y=rng.poisson(50 * rng.gamma(1, 1, 2000))), families=FEW)
    wide = comparison.coefficients()
    differs = (wide["poisson"].p_value < 0.05) != (wide["negbin"].p_value < 0.05)
    assert list(wide["changes"]) == list(differs)
    assert differs.any()
    assert "The family matters for" in comparison.recommendation


def test_only_the_same_rows_are_compared():
    data = DATA.assign(z=DATA.x.mask(DATA.index < 100))
    assert set(jc.compare("y ~ x + g | z", data, families=["negbin", "zinb"]).table().n_obs) == {1900}
    with pytest.raises(jc.InputError, match="same rows"):
        jc.fit_many("y ~ x + g | z", data, family=["negbin", "zinb"]).best()


@pytest.mark.slow
def test_best_chooses_per_group_and_loses_none():
    rng = np.random.default_rng(0)
    data = DATA.assign(y=np.select([DATA.site == 0, DATA.site == 1], [0, rng.binomial(6, 0.5, 2000)], DATA.y))
    best = jc.fit_many("y ~ x + g", data, family=FEW, by="site").best("bic")
    assert list(best.glance().model) == ["poisson", "poisson", *["negbin"] * 4]
    assert list(best.status[:2]) == ["degenerate", "converged"]
    assert list(best.tidy().site.unique()) == list(range(6))


@pytest.mark.parametrize("kind", ["poch", "difference", "rootogram", "qq", "mean", "coefficients"])
@pytest.mark.parametrize("mean", [0.3, 1500])
def test_every_picture_draws_and_names_each_model(kind, mean):
    data = simulated(n=400, mean=mean).rename(columns={"x": r"$\oops{$"})
    figure = jc.fit_many(r"y ~ `$\oops{$` + g", data, family=FEW).plot(kind)
    figure.savefig(io.BytesIO())
    names = [text.get_text() for legend in figure.legends for text in legend.texts] + [
        axes.get_title() for axes in figure.axes
    ]
    assert set(FEW) <= set(names)
    assert all(len(axes.get_xticks()) < 30 for axes in figure.axes)


def test_the_histogram_plots_the_expected_frequencies():
    fit = jc.fit("y ~ x + g", DATA, family="negbin")
    observed, expected = (line.get_ydata() for line in fit.plot(max_count=8).axes[0].lines)
    table = fit.expected_frequencies(7)
    np.testing.assert_allclose(expected, [*table.expected, 2000 - table.expected.sum()])
    np.testing.assert_array_equal(observed, [*table.observed, (DATA.y >= 8).sum()])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def test_the_report_is_self_contained_and_keeps_names_as_text(tmp_path):
    level = "<script>alert(1)</script>"
    data = DATA.assign(y=np.random.default_rng(0).negative_binomial(2, 2 / (2 + np.exp(1 + 0.3 * DATA.x))))
    data = data.assign(g=data.g.replace({"a": "<a", "c": level})).rename(columns={"y": "<i>y</i>"})
    comparison = jc.compare("`<i>y</i>` ~ x + g", data, families=[*FEW, "quasipoisson", "ols"])
    comparison.report(tmp_path / "report.html")
    page, ratio = Page((tmp_path / "report.html").read_text()), comparison.best.tidy(exponentiate=True).estimate[1]
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"] * 2
    assert f"Where g is {level}" in page.text
    assert f"For each extra unit of x, the expected <i>y</i> count is {ratio:.2f} times as high" in page.text
    assert page.text.index("negative binomial model") < page.text.index("For each extra") < page.text.index("Methods")
    for shown in (page, *(Page(result._repr_html_()) for result in (comparison, comparison.best, comparison.fits))):
        assert "table" in shown.tags
        assert not shown.tags & {"script", "i"}


def test_a_report_on_nothing_says_so(tmp_path):
    jc.compare("y ~ x + g", DATA.assign(y=0), families=FEW).report(tmp_path / "report.html")
    assert "Every count is zero" in (tmp_path / "report.html").read_text()
