"""Bad input gets an error that names the cause."""

import numpy as np
import pytest
from datasets import simulated

import jaxcount as jc

DATA = simulated().assign(t=1.0)


def changed(**first_values):
    data = DATA.astype(dict.fromkeys(first_values, object))
    for name, value in first_values.items():
        data.loc[4, name] = value
    return data


@pytest.mark.parametrize(
    ("text", "data", "options", "said"),
    [
        ("y ~ x", changed(y=-9), {}, "'y' must be a count, but row 5 has -9"),
        ("y ~ x", changed(y=2.5), {}, "'y' must be a whole number, but row 5 has 2.5"),
        ("y ~ x", changed(y=np.inf), {}, "'y' may be at most 1e\\+12"),
        ("y ~ x", changed(y="3?"), {}, r"'y' must be numeric, but row 5 has '3\?'"),
        ("y ~ x", DATA, {"family": "truncated_poisson"}, "1 or more for a truncated family"),
        ("y ~ x", changed(t=0), {"exposure": "t"}, "exposure 't' must be positive and finite, but row 5 has 0"),
        ("y ~ x", changed(t=np.inf), {"offset": "t"}, "offset 't' must be finite"),
        ("y ~ x", changed(t=0.5), {"weights": "t"}, "'t' must be whole numbers.*sampling_weights"),
        ("y ~ x", changed(t=-1), {"sampling_weights": "t"}, "'t' must be between 0"),
        ("y ~ log(t)", changed(t=0), {}, r"'log\(t\)' must be finite.*row 5 has -inf"),
        ("y ~ log(t)", changed(t=-1), {}, r"'log\(t\)' is not a number at row 5"),
        ("y ~ x", changed(x="1.5o"), {}, "'x' looks numeric but is text: row 5 has '1.5o'"),
        ("y ~ g", changed(g="A "), {}, "'g' has both 'A ' .row 5. and 'a'"),
        ("y ~ x", changed(g="A"), {"cluster": "g"}, "'g' has both 'A'"),
        ("y ~ x", DATA.assign(x=DATA.site.astype(str) + "%"), {}, "'x' looks numeric"),
        ("y ~ C(g, levels=['a', 'b'])", DATA, {}, "leaves out 'c'"),
        ("y ~ x", {"y": DATA.y, "x": DATA.x[::-1]}, {}, "different indexes"),
        ("y ~ x + sitte", DATA, {}, "Unknown column 'sitte'. Did you mean 'site'"),
        ("y ~ log(X)", DATA, {}, "Unknown column 'X'. Did you mean 'x'"),
        ("y ~ x", DATA, {"exposure": "T"}, "Did you mean 't'"),
        ("y ~ x", DATA, {"family": "poison"}, "Unknown family 'poison'. Did you mean 'poisson'"),
        ("y ~ x", DATA, {"family": None}, "there is no default"),
        ("y ~ x", DATA, {"exposur": "t"}, "Unknown option 'exposur'. Did you mean 'exposure'"),
        ("y ~ x", DATA, {"family": "zip", "zero_link": "probti"}, "Did you mean 'probit'"),
        ("y ~ x | x", DATA, {}, "A zero part does not apply to poisson"),
        ("y ~ x | x", DATA, {"family": "zip", "zero": "~ g"}, "given twice"),
        ("y ~ x", DATA, {"family": "ordinal", "nominal": "~ offset(t)"}, "belongs in the formula"),
        ("y ~ x", DATA, {"family": "ols", "exposure": "t"}, "'exposure' does not apply to ols"),
        ("y ~ x", DATA, {"cov": "cluster"}, "go together"),
        ("y ~ x", DATA, {"sampling_weights": "t", "cov": "model"}, "need sandwich or cluster"),
        ("y ~ x", DATA, {"weights": DATA.t}, "must be the name of a column"),
        ("y ~ x +", DATA, {}, "Cannot read the formula"),
        ("~ x", DATA, {}, "Name the outcome"),
        ("y + t ~ x", DATA, {}, "needs one outcome"),
        ("y ~ 0", DATA, {}, "has no columns"),
        ("y ~ lag(x)", DATA, {}, "needs time="),
        ("y ~ sin(x)", DATA, {}, "no function sin"),
        ("y ~ x", DATA.head(0), {}, "no rows"),
        ("y ~ x", DATA.set_axis(["y", "x", "x", "site", "t"], axis=1), {}, "more than one column called 'x'"),
        ("y ~ x", {"y": [1, 2], "x": [1.0]}, {}, "of one length"),
        ("y ~ x", "data.csv", {}, "not a str"),
    ],
)
def test_fit_refuses(text, data, options, said):
    with pytest.raises(jc.InputError, match=said):
        jc.fit(text, data, **{"family": "poisson", **options})


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"by": "status"}, "'status' has the name of a result column"),
        ({"by": "sit"}, "Did you mean 'site'"),
        ({"outcomes": ["y"]}, "Name the outcome once"),
        ({"family": ["poisson", "negbin"], "zero": "~ x"}, "does not apply to poisson, negbin"),
        ({"family": ["poisson", "poisson"]}, "each once"),
        ({"family": ["poisson", "zimb"]}, "Did you mean 'zinb'"),
    ],
)
def test_fit_many_refuses(options, said):
    with pytest.raises(jc.InputError, match=said):
        jc.fit_many("y ~ x", DATA.assign(status=1), **{"family": "poisson", **options})


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"X": np.ones((9, 2))}, r"X has shape \(9, 2\), but y has 3 fits of 10 rows"),
        ({"X": np.ones((2, 10, 2))}, r"\(3, 10, p\)"),
        ({"offset": np.ones(3)}, r"offset has shape \(3,\)"),
        ({"y": -np.eye(3, 10)}, r"entry \[0, 0\] has -1"),
        ({"X": np.full((10, 2), np.inf)}, "X must be finite"),
        ({"y": [[1, 2], [3]]}, "rectangular"),
        ({"Z": np.ones((10, 1))}, "does not apply to poisson"),
        ({"weights": np.full(10, 0.5)}, "sampling_weights"),
        ({"X": np.ones((10, 1001))}, "limits are 1,000 columns"),
    ],
)
def test_fit_arrays_refuses(changes, said):
    with pytest.raises(jc.InputError, match=said):
        jc.fit_arrays(**{"y": np.ones((3, 10)), "X": np.ones((10, 2)), "family": "poisson", **changes})


@pytest.mark.parametrize(
    ("text", "family", "said"),
    [
        ("y ~ id", "poisson", "'id' has 200,000 levels, and the limit is 1,000"),
        ("y ~ C(number)", "poisson", r"'C\(number\)' has 200,000 levels"),
        ("y ~ C(number % 40):C(number % 41)", "poisson", "limits are 1,000 columns"),
        ("number ~ x", "ordinal", "too many distinct values"),
    ],
)
def test_limits_are_refused_before_the_design_is_built(text, family, said):
    data = simulated(n=200_000).assign(number=np.arange(200_000), id=lambda d: "p" + d.number.astype(str))
    with pytest.raises(jc.InputError, match=said):
        jc.fit(text, data, family=family)


def test_results_refuse_unknown_names():
    fits = jc.fit_many("y ~ x + g", DATA, family="poisson", by="site")
    for call, said in [
        (lambda: fits.get(sit=1), "Did you mean 'site'"),
        (lambda: fits.get(site=9), "Unknown site 9"),
        (fits.get, "6 fits match"),
        (lambda: jc.fit("y ~ I(x - x.mean()) + g", DATA, family="poisson").predict(DATA), "Use center"),
        (lambda: fits.tidy(level=95), "between 0 and 1"),
        (lambda: fits[0].predict(kind="meen"), "Did you mean 'mean'"),
        (lambda: fits[0].predict(DATA.drop(columns="x")), "Unknown column 'x'"),
        (lambda: fits[0].predict(DATA.assign(x="high")), "'x' must be numeric"),
    ]:
        with pytest.raises(ValueError, match=said):
            call()


@pytest.mark.parametrize("value", [-1, 2.5, "3", np.nan])
@pytest.mark.parametrize(
    ("method", "name", "options"),
    [
        ("residuals", "seed", {"kind": "quantile"}),
        ("augment", "seed", {}),
        ("cross_validate", "seed", {}),
        ("simulate", "seed", {}),
        ("simulate", "replicates", {}),
        ("tidy", "seed", {"interval": "bootstrap"}),
        ("tidy", "replicates", {"interval": "bootstrap"}),
        ("tidy", "level", {}),
        ("autocorrelation", "lags", {}),
        ("distribution", "max_count", {}),
    ],
)
def test_a_method_names_its_bad_number(method, name, options, value):
    with pytest.raises(jc.InputError, match=f"{name} must"):
        getattr(jc.fit("y ~ x", DATA, family="poisson"), method)(**options, **{name: value})


def test_a_folder_is_not_a_saved_model(tmp_path):
    with pytest.raises(jc.InputError, match="open_study"):
        jc.load(tmp_path)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda fit: fit.contrast(["x", "g"]), "one variable's name"),
        (lambda fit: fit.contrast("g", at=DATA[["x"]]), "at is a dict"),
        (lambda fit: fit.contrast("g", at={"x": []}), "no values of 'x'"),
        (lambda fit: fit.marginal_effects("x"), "takes no names"),
        (lambda fit: fit.tidy(level=[0.9, 0.95]), "one number"),
        (lambda fit: jc.incidence_rates(DATA, "y", exposure=DATA.t), "name of a column"),
        (lambda fit: jc.fit_many("y ~ x", DATA, family="poisson", by=DATA.g), "not a column's values"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call, said):
    with pytest.raises(jc.InputError, match=said):
        call(jc.fit("y ~ x + g", DATA, family="poisson"))
