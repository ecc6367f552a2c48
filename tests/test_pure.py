"""``jaxcount.pure.fit`` inside a caller's own transformations."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from datasets import TRIALS, simulated, slow_but
from scipy import stats

import jaxcount as jc
from jaxcount.families.names import families
from jaxcount.pure import Status, fit

ROWS = 900
# One of each kind of outcome, wrapper, scale and threshold.
KINDS = ("poisson", "quasipoisson", "negbin", "binomial", "ols", "ordinal", "zinb", "hurdle_poisson")
FURTHER = ("genpoisson", "truncated_poisson", "continuation_ratio")


@pytest.fixture(autouse=True)
def _doubles():
    with jax.enable_x64(True):
        yield


def arrays(family, seed=0):
    data = simulated(family, ROWS, seed)
    X = np.column_stack([np.ones(ROWS), data.x, data.g == "b"])
    given = {"X": X[:, 1:] if families()[family].link == "cumulative" else X}
    given |= {"Z": X[:, :2]} if family.startswith(("zi", "hurdle")) else {}
    given |= {"trials": TRIALS} if family.endswith("binomial") else {}
    rng = np.random.default_rng(seed)
    return data.y.to_numpy(float), given | {
        "offset": rng.normal(0, 0.1, ROWS),
        "weights": rng.integers(1, 3, ROWS) * 1.0,
    }


def assert_as_the_host(result, host):
    size = len(result.params)
    np.testing.assert_allclose(result.params, host.params[0, :size], rtol=1e-7, atol=1e-8, equal_nan=False)
    np.testing.assert_allclose(result.covariance, host[0].vcov(), rtol=1e-4, atol=1e-9, equal_nan=False)


@pytest.mark.parametrize("family", slow_but(KINDS + FURTHER, "poisson"))
def test_it_gives_what_fit_arrays_gives(family):
    y, given = arrays(family)
    y[7], given["offset"][11], given["X"][13, -1] = np.nan, np.nan, np.nan
    result, host = fit(y, family=family, **given), jc.fit_arrays(y, family=family, **given)
    assert result.status == Status.CONVERGED or families()[family].inflated
    assert_as_the_host(result, host)
    assert result.loglik == pytest.approx(host.loglik[0], abs=1e-8, nan_ok=family == "quasipoisson")


@pytest.mark.parametrize("family", slow_but(KINDS, "poisson"))
def test_gradients_match_differences(family):
    y, given = arrays(family)
    fixed = {"trials": given.pop("trials")} if "trials" in given else {}
    given["weights"] *= 0.3

    def summary(given):
        result = fit(y, family=family, **given, **fixed)
        mix = jnp.cos(jnp.arange(len(result.params)))
        return mix @ result.params + 30 * mix @ result.covariance @ mix + jnp.nan_to_num(result.loglik) / 100

    gradient, rng = jax.jit(jax.grad(summary))(given), np.random.default_rng(1)
    for name, values in given.items():
        move = 1e-5 * rng.normal(size=values.shape)
        change = (summary(given | {name: values + move}) - summary(given | {name: values - move})) / 2
        assert np.sum(gradient[name] * move) == pytest.approx(float(change), rel=1e-5)


@pytest.mark.slow
def test_a_rows_influence_and_its_curvature_are_the_textbooks():
    """An intercept alone is the log of the weighted mean. One weight is 0, where the slope is one-sided."""
    y, weights = np.array([1.0, 4, 0, 7, 2, 3]), np.array([0.5, 1, 2, 0, 0.25, 1])

    def estimate(weights):
        return fit(y, np.ones((6, 1)), family="poisson", weights=weights).params[0]

    def exact(weights):
        return jnp.log(weights @ y / weights.sum())

    for derivative in (jax.grad, jax.hessian):
        np.testing.assert_allclose(jax.jit(derivative(estimate))(weights), derivative(exact)(weights), atol=1e-10)


@pytest.mark.slow
def test_vmap_and_scan_give_each_fit_its_own_status():
    y, given = arrays("poisson")
    outcomes = [y, y * (given["X"][:, 2] == 0), 0 * y, np.nan * y, y - 1, y + 0.5, y + np.inf]

    def one(y):
        return fit(y, given["X"], family="poisson")

    mapped = jax.jit(jax.vmap(one))(np.array(outcomes))
    scanned = jax.lax.scan(lambda _, y: (None, one(y)), None, np.array(outcomes))[1]
    for result in (mapped, scanned):
        names = [Status(int(status)).name for status in result.status]
        assert names == ["CONVERGED", "NEEDS_SEARCH", *["DEGENERATE"] * 2, *["INVALID"] * 3]
        assert_as_the_host(
            jax.tree.map(lambda values: values[0], result), jc.fit_arrays(y, given["X"], family="poisson")
        )
        assert np.isnan(result.covariance[1:]).all()
        assert np.isnan(result.params[2:]).all()


@pytest.mark.parametrize("family", ["negbin", "zip", "genpoisson"])
@pytest.mark.slow
@pytest.mark.usefixtures("compiled")
def test_converged_is_never_said_of_a_fit_that_the_search_would_change(family):
    sets = [simulated(family, 120, seed, mean) for seed in range(100) for mean in (0.05, 0.5, 5)]
    y, X = np.array([own.y for own in sets]), np.array([np.c_[np.ones(120), own.x, own.g == "b"] for own in sets])
    zero = family.startswith(("zi", "hurdle"))
    found = jax.vmap(lambda y, X: fit(y, X, family=family, Z=X[:, :2] if zero else None))(y, X)
    host, done = jc.fit_arrays(y, X, family=family, Z=X[..., :2] if zero else None), found.status == Status.CONVERGED
    assert 10 < done.sum() < (host.status == "converged").sum() + 1 < len(y)
    assert set(host.status[done]) == {"converged"}
    np.testing.assert_allclose(found.loglik[done], host.loglik[done], atol=1e-7, equal_nan=False)


@pytest.mark.parametrize("family", slow_but(["quasipoisson", "negbin"], "quasipoisson"))
def test_a_failed_fit_adds_nothing_to_a_batchs_gradient(family):
    y, given = arrays(family)
    X, given["offset"] = given.pop("X"), 0 * given["offset"]
    outcomes = np.array([y, y * (X[:, 2] == 0), 0 * y, np.nan * y, y - 1, 0 * y + 4])

    def total(given, outcomes):
        found = jax.vmap(lambda y: fit(y, X, family=family, **given))(outcomes)
        return jnp.where(found.status == Status.CONVERGED, found.params[:, 1] + found.covariance[:, 1, 1], 0).sum()

    gradient = jax.jit(jax.grad(total))
    mixed, sound = gradient(given, outcomes), gradient(given, np.tile(y, (6, 1)))
    for name in given:
        np.testing.assert_allclose(mixed[name], sound[name] / 6, atol=1e-14, equal_nan=False)


def test_awkward_but_ordinary_columns_converge():
    y, given = arrays("poisson")
    year = given | {"X": given["X"] + [0, 2015, 0], "offset": given["offset"] + 900}
    result = fit(y, family="poisson", **year)
    assert result.status == Status.CONVERGED
    assert_as_the_host(result, jc.fit_arrays(y, family="poisson", **year))

    plain, shares = fit(y, family="poisson", **given), given | {"weights": given["weights"] / 1e6}
    np.testing.assert_allclose(fit(y, family="poisson", **shares).covariance, 1e6 * plain.covariance, rtol=1e-9)
    empty, twice = (fit(y, family="poisson", **given | {"X": given["X"][:, [0, 1, 1]] * [1, 1, k]}) for k in (0, 1))
    assert (empty.status, np.isnan(empty.params).tolist()) == (Status.CONVERGED, [False, False, True])
    assert (twice.status, np.isnan(twice.params).all()) == (Status.NEEDS_SEARCH, True)


@pytest.mark.slow
def test_an_ordinal_fit_has_the_levels_that_it_observes():
    y, given = arrays("ordinal")
    fewer = np.where(y == 2, 3, y)
    result = fit(10 * fewer, family="ordinal", levels=5, **given)
    assert np.isnan(result.params).tolist() == [False] * 5 + [True]
    np.testing.assert_allclose(result.params[:5], jc.fit_arrays(fewer, family="ordinal", **given).params[0, :5])
    assert fit(y + (np.arange(ROWS) == 0) / 2, family="ordinal", levels=5, **given).status == Status.INVALID
    with pytest.raises(jc.InputError, match="levels="):
        jax.jit(lambda y: fit(y, family="ordinal", **given))(y)


@pytest.mark.slow
def test_the_callers_strict_settings_do_not_reach_it():
    y, X = np.array([1, 2, 6, 3]), np.ones((4, 1))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        slope = jax.grad(lambda offset: fit(y, X, family="poisson", offset=offset).params[0])(0.0)
    assert slope == pytest.approx(-1)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"X": np.ones((4, 1), np.float32)}, "X is float32.*64-bit"),
        ({"weights": np.ones(4, np.float16)}, "weights is float16"),
        ({"y": np.ones((2, 4))}, "jax.vmap"),
        ({"X": np.ones(4)}, r"X has shape \(4,\)"),
        ({"offset": np.ones(3)}, r"offset has shape \(3,\)"),
        ({"Z": np.ones((4, 1))}, "zero part does not apply"),
        ({"family": "binomial"}, "needs trials"),
        ({"family": "poison"}, "poisson"),
        ({"family": "nb"}, "is called 'negbin'"),
        ({"link": "log"}, "'link' does not apply to poisson"),
        ({"family": "poisson_mixture"}, "fit_arrays"),
        ({"levels": 3}, "ordinal"),
    ],
)
def test_what_it_cannot_fit_is_refused_by_name(change, said):
    with pytest.raises(jc.InputError, match=said):
        fit(**{"y": [1, 2, 6, 3], "X": np.ones((4, 1)), "family": "poisson"} | change)


def test_it_refuses_to_run_in_32_bits():
    with jax.enable_x64(False), pytest.raises(jc.InputError, match="jax_enable_x64"):
        jc.pure.fit(np.ones(4), np.ones((4, 1)), family="poisson")


@pytest.mark.slow
def test_the_manuals_power_study_and_influence_are_right():
    page = (Path(__file__).parent.parent / "docs/jax.md").read_text(encoding="utf-8")
    # The mode is on already, and the other tests need it left off.
    page = page.replace('jax.config.update("jax_enable_x64", True)', "")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), found := {})
    error = np.sqrt(np.exp([-0.5, -0.2]).sum() / 100)
    assert (found["power"], found["unfinished"]) == (pytest.approx(stats.norm.cdf(0.3 / error - 1.96), abs=0.03), 0)
    treated = np.asarray(found["y"][1::2])
    np.testing.assert_allclose(found["influence"][1::2], treated / treated.sum() - 1 / 100, atol=1e-12)
