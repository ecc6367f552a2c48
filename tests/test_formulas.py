"""Formulas mean what they say, whatever the names in them, and are otherwise refused with the reason."""

import numpy as np
import pandas as pd
import pytest
from datasets import assert_same_fit, simulated
from scipy import optimize, special, stats

import jaxcount as jc
from jaxcount.inputs.from_table import TableInput

RNG = np.random.default_rng(1)
DATA = simulated().assign(age=RNG.integers(20, 80, 300), flag=RNG.random(300) < 0.4, w=RNG.integers(0, 6, 300))
X, AGE, FLAG, G = (DATA[name].to_numpy() for name in ("x", "age", "flag", "g"))
NAMES = ["tax ($)", "µg", "kg/m²", "class", "n", "a b", "it's", "a\\b", "a)b", "1", "log(age)", "np", "scale", "x.1"]


def design(formula, data=DATA, **options):
    model_data = TableInput(data, (), None).data_for(jc.Model(formula, family="poisson", **options))
    return pd.DataFrame(model_data.batch.stacked("count"), columns=model_data.names["count"])


def poisson(formula, data=DATA, **options):
    return jc.fit(formula, data, family="poisson", **options)


@pytest.mark.parametrize("name", NAMES)
def test_any_name_is_its_own_column(name):
    twin = "".join(letter if letter.isalnum() and letter.isascii() else "_" for letter in name) + "_" * name.isalnum()
    data = DATA.assign(**{name: X, twin: AGE, "tax (%)": AGE**2})
    found = design(
        f"y ~ 0 + `{name}` + scale(`{name}`) + scale(`tax (%)`) + np.add(`{name}`, `{twin}`) + log(age)", data
    )
    expected = [X, stats.zscore(X, ddof=1), stats.zscore(AGE**2, ddof=1), X + AGE, np.log(AGE)]
    np.testing.assert_allclose(found, np.transpose(expected), atol=1e-12)
    assert found.columns[1] == f"scale(`{name}`)"


@pytest.mark.parametrize("name", ["µg", "m²", "class", "body.mass", "x.1", "center", "id"])
def test_a_name_without_spaces_needs_no_backticks(name):
    np.testing.assert_allclose(design(f"y ~ center({name})", DATA.assign(**{name: X})).iloc[:, 1], X - X.mean())


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I((x > 0) + (age > 50))", 1.0 * (X > 0) + (AGE > 50)),
        ("I((x > 0) - flag)", 1.0 * (X > 0) - FLAG),
        ("np.exp(x > 0)", np.exp(1.0 * (X > 0))),
        ("I(flag & age > 50)", FLAG & (AGE > 50)),
        ("I(!flag | x > 0)", ~FLAG | (X > 0)),
        ("I(30 < age <= 50)", (AGE > 30) & (AGE <= 50)),
        ("I(x^2 + 1)", X**2 + 1),
        ("I(x^(1 + 2))", X**3),
        ("sqrt(age)", AGE**0.5),
        ("ifelse(flag == TRUE, x, 0)", X * FLAG),
        ("ifelse(age > 50, 'old', 'young')", AGE <= 50),
        ("as.factor(flag)", FLAG),
        ("factor(g)", [G == "b", G == "c"]),
        ("factor(g, levels = c('c', 'a', 'b'))", [G == "a", G == "b"]),
        ("relevel(factor(g), ref = 'b')", [G == "a", G == "c"]),
        ("relevel(g, 3)", [G == "a", G == "b"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_term_has_the_value_that_r_gives_it(term, expected):
    np.testing.assert_allclose(design(f"y ~ {term}").iloc[:, 1:].T, np.atleast_2d(expected))


def test_a_factor_from_r_has_contrasts_and_is_saved(tmp_path):
    fit = poisson("y ~ I(x^2) + relevel(factor(g), ref='b')")
    assert fit.contrast("g").estimate.tolist() == pytest.approx(fit.tidy().estimate[2:].tolist())
    fit.save(tmp_path / "m.json")
    assert jc.load(tmp_path / "m.json").predict(DATA[G == "a"]) == pytest.approx(fit.predict()[G == "a"])


@pytest.mark.parametrize(
    ("terms", "says"),
    [
        ("x %in% g", "a:b"),
        ("rcs(x, 3)", "ns"),
        ("sin(x)", r"np\.sin"),
        ("log(age, x)", "another base"),
        ("x + x^2", r"I\(x\^2\)"),
        ("d$x", "column alone"),
        ("factor(g, labels=c(1, 2, 3))", "labels="),
        ("relevel(factor(site), ref=2)", "in quotes"),
        (". - agee", "Did you mean 'age'"),
        ("x - offset(x)", "subtracted"),
        ("offset(g)", "numbers"),
        ("C(id)", "Unknown column 'id'"),
        ("I(site == '1')", "numbers with the text"),
        ("I(x * (g == 1))", "1 with text"),
        ("g.isin([1, 2])", "1 with text"),
        ("I(x[:3])", "each row"),
        ("I(x + g)", r"evaluate I\(x \+ g\)"),
        ("I(9**9**9)", "Cannot evaluate"),
        ("log(x", "never closed"),
        ("x + ()", "Cannot read"),
        ("bs(x, df=10**7)", "limits are"),
        ("poly(x, 5000)", "limits are"),
        (" * ".join(f"I(x + {k})" for k in range(40)), "limit of"),
        (":".join(f"I(x > {k})" for k in range(40)), "limits are"),
    ],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_taken_is_refused_with_our_spelling(terms, says):
    with pytest.raises(jc.InputError, match=says):
        design(f"y ~ {terms}")


@pytest.mark.parametrize("terms", ["x + offset(log(2020))", "x:2020"])
def test_a_column_named_by_a_number_is_not_taken_for_it(terms):
    with pytest.raises(jc.InputError, match="write `2020`"):
        design(f"y ~ {terms}", DATA.rename(columns={"age": 2020}))


@pytest.mark.slow
def test_true_and_false_are_two_levels():
    assert list(design("y ~ flag * x")) == ["Intercept", "flag", "x", "flag:x"]
    assert list(design("y ~ x:I(age > 50)")) == ["Intercept", "x:I(age > 50)[False]", "x:I(age > 50)[True]"]
    fit, means = poisson("y ~ 0 + flag"), DATA.groupby("flag").y.mean()
    assert fit.predict({"flag": [False, True]}) == pytest.approx(means.to_numpy())
    assert fit.marginal_effects().estimate[0] == pytest.approx(means[True] - means[False])
    assert jc.fit("I(y > 0) ~ 1", DATA, family="ols").predict()[0] == pytest.approx((DATA.y > 0).mean())


@pytest.mark.parametrize(
    "term",
    ["scale(x)", "center(x)", "standardize(x)", "poly(x, 3)", "bs(x, df=6)", "cr(x, df=4, constraints='center')"],
)
@pytest.mark.parametrize("by", [[], ["flag"]])
def test_transforms_count_frequencies(term, by):
    data = DATA.assign(w=np.where(X.max() == X, 0, DATA.w * (1 + 3 * (X > 0))))
    repeated = data.loc[data.index.repeat(data.w)]
    jobs = (
        TableInput(rows, by, None).data_for(jc.Model(f"y ~ {term}", family="poisson", weights=weights))
        for rows, weights in ((data, "w"), (repeated, None))
    )
    weighted, plain = (model_data.batch for model_data in jobs)
    rows = np.repeat(weighted.stacked("count"), weighted.stacked("weights").astype(int), axis=0)
    np.testing.assert_allclose(rows, plain.stacked("count"), atol=1e-9)


@pytest.mark.parametrize(
    "term",
    ["I(age - age[0])", "I(x > x.median())", "I(x / max(x))", "x.clip(upper=x.quantile(0.99))", "I(g.cat.codes)"],
)
def test_a_term_that_reads_the_whole_column_is_not_applied_to_other_rows(term, tmp_path):
    fit = poisson(f"y ~ {term}")
    for use in (lambda: fit.predict(DATA[5:6]), fit.marginal_effects, lambda: fit.save(tmp_path / "m.json")):
        with pytest.raises(jc.InputError, match="depends on all the rows"):
            use()
    with pytest.raises(jc.InputError, match="ignore their weights"):
        poisson(fit.model.formula, weights="w")


def test_a_method_that_treats_each_row_alone_predicts():
    fit = poisson("y ~ I(g.map({'a': 0, 'b': 1, 'c': 5}).astype(float)) + x.abs()")
    assert fit.predict(DATA[5:6])[0] == pytest.approx(fit.predict()[5])


@pytest.mark.slow
def test_successes_and_failures():
    data = simulated("binomial").assign(n=13 + np.arange(300) % 3).eval("f = n - y")
    want = jc.fit("y ~ x + g", data, family="binomial", trials="n")
    assert_same_fit(jc.fit("cbind(y, f) ~ .", data[["y", "f", "x", "g"]], family="binomial"), want)
    fit = jc.fit("cbind(y, n - y) ~ x + g", data, family="binomial")
    assert fit.predict(data[fit.predictors]) == pytest.approx(want.predict())
    with pytest.raises(jc.InputError, match="goes with a binomial family"):
        poisson("cbind(y, f) ~ x", data)


@pytest.mark.parametrize("shift", [0, 40])
@pytest.mark.slow
def test_offsets_in_the_zero_and_dispersion_parts(shift, tmp_path):
    data = simulated(n=600).assign(u=lambda d: 0.5 * d.x, v=lambda d: np.sin(3 * d.x))
    parts = {"zero": f"~ offset(u + {shift})", "dispersion": f"~ offset(v - {shift})"}
    fit = jc.fit("y ~ x", data, family="zinb", **parts)

    def loglik(theta):
        mean, pi, size = (
            np.exp(theta[0] + theta[1] * data.x),
            special.expit(theta[2] + data.u),
            np.exp(-theta[3] - data.v),
        )
        return np.log(pi * (data.y == 0) + (1 - pi) * stats.nbinom.pmf(data.y, size, size / (size + mean))).sum()

    best = optimize.minimize(lambda theta: -loglik(theta), [1, 0, -1, -1])
    table = fit.tidy().set_index(["part", "term"]).estimate
    found = [*table["count"], table["zero", "Intercept"] + shift, table["dispersion", "Intercept"] - shift]
    assert (fit.status, fit.loglik) == ("converged", pytest.approx(-best.fun, abs=1e-6))
    assert found == pytest.approx(best.x, abs=1e-4)
    fit.save(tmp_path / "m.json")
    zeros = jc.load(tmp_path / "m.json").predict(data, "zero_part")
    assert zeros == pytest.approx(special.expit(found[2] + data.u).to_numpy())


@pytest.mark.slow
def test_a_zero_part_with_a_wide_offset_can_still_vanish():
    data = pd.DataFrame({"y": [1, 2, 3, 2] * 10, "u": np.linspace(-50, 50, 40)})
    fit = jc.fit("y ~ 1 | offset(u)", data, family="zip")
    assert (fit.status, fit.loglik) == ("boundary", pytest.approx(stats.poisson.logpmf(data.y, 2).sum()))


def test_spellings_are_checked_whatever_the_column_is_called():
    with pytest.raises(jc.InputError, match=r"care_levels.*'High'.*'high'"):
        design("y ~ care_levels", DATA.assign(care_levels=["High", "high", "Low"] * 100))
