"""A fit is the same whatever surrounds it and however the work is cut up."""

import threading
from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from datasets import FAMILIES, TRIALS, assert_same_fit, assert_same_table, formula, largest, simulated, slow, slow_but
from hypothesis import given
from hypothesis import strategies as st

import jaxcount as jc
from jaxcount.core.layout import Layout
from jaxcount.engine import batches
from jaxcount.families.names import BASES
from jaxcount.runtime import buffers, kernels, plan
from jaxcount.runtime.batch import Batch
from jaxcount.runtime.plan import default_plan
from jaxcount.xla import tiers

# The others go through a batch as one of these does, and test_more_families.py holds each against R.
FURTHER = ["binomial", "genpoisson2", "poisson_mixture", "continuation_ratio", "zi_ordinal"]
each_family = pytest.mark.parametrize("family", [*FAMILIES, *map(slow, FURTHER)])
# Weights compile a family anew, and the others meet them in no way that these do not.
WEIGHTED = [
    *("poisson", "quasipoisson", "negbin", "genpoisson", "zip", "ordinal", "ols"),
    *("binomial", "poisson_mixture"),
]
seeds, sizes, means = st.integers(0, 10**6), st.integers(80, 700), st.sampled_from([1.5, 4, 300])


def model(family, **options):
    return jc.Model(formula(family), family=family, trials=TRIALS if family.endswith("binomial") else None, **options)


def with_plan(monkeypatch, **changes):
    monkeypatch.setattr(batches, "default_plan", lambda: replace(default_plan(), **changes))


def poisoned(family, seed):
    """Groups that are hopeless, separated, aliased, or of absurd scale."""
    base = simulated(family, 60, seed)
    least = int(family.startswith("truncated"))
    return [
        base.assign(y=least),
        base.assign(y=np.nan),
        base.head(2),
        base.assign(y=np.where(base.g == "b", least, base.y)),
        base.assign(x=1e90 * base.x, y=base.y * (1 if largest(family) <= TRIALS else 10**9)),
        base.assign(x=7.0),
    ]


@pytest.mark.parametrize(
    "family", slow_but([*FAMILIES, "binomial", "poisson_mixture", "continuation_ratio"], "poisson", "negbin", "ordinal")
)
@given(seed=seeds, n=sizes, mean=means)
def test_a_fit_in_a_batch_is_the_fit_alone(family, seed, n, mean):
    data = simulated(family, n, seed, mean)
    padding = data.head(seed % 300).assign(y=np.nan)
    groups = [*poisoned(family, seed), pd.concat([padding, data]), simulated(family, 1000, seed + 1)]
    mixed = pd.concat(group.assign(group=i) for i, group in enumerate(groups)).sample(frac=1, random_state=seed)
    with tiers.translation(False):
        inside = jc.fit_many(model(family), mixed, by="group").get(group=6)
    # So the batch is compiled, and the fit alone is NumPy's.
    tiers.forget()
    assert_same_fit(inside, jc.fit(model(family), data))
    assert inside.glance().n_dropped[0] == len(padding)


@pytest.mark.parametrize("family", slow_but(WEIGHTED, "poisson", "quasipoisson"))
@given(seed=seeds, n=sizes, mean=means)
def test_weights_are_repeated_rows(family, seed, n, mean):
    data = simulated(family, n, seed, mean).assign(w=np.random.default_rng(seed).integers(4, size=n))
    repeated = data.loc[data.index.repeat(data.w)].assign(w=1)
    for options in ({}, {"cov": "sandwich"}, {"cluster": "site"}):
        fits = [jc.fit(model(family, weights="w", **options), rows) for rows in (data, repeated)]
        assert_same_fit(*fits)


@each_family
@given(seed=seeds, unit=st.sampled_from([1e-40, 1e-6, 1e5, 1e40]), origin=st.sampled_from([0, 2000]))
def test_results_do_not_depend_on_a_covariates_units(family, seed, unit, origin):
    data = simulated(family, 300, seed)
    plain, scaled = (jc.fit(model(family), rows) for rows in (data, data.assign(x=(data.x + origin) * unit)))
    assert scaled.status == plain.status
    assert scaled.loglik == pytest.approx(plain.loglik, abs=1e-7, nan_ok=True)
    np.testing.assert_allclose(scaled.predict(), plain.predict(), rtol=1e-6, atol=1e-9)
    before, after = (fit.tidy().query("term == 'x'") for fit in (plain, scaled))
    assert_same_table(before, after.assign(estimate=after.estimate * unit, std_error=after.std_error * unit))


def sites(family):
    groups = [*poisoned(family, 0), *(simulated(family, n, n) for n in (40, 255, 256, 257, 600, 1500))]
    return pd.concat(group.assign(group=i) for i, group in enumerate(groups))


def as_gpu(monkeypatch, host=False, **changes):
    """The CPU, given a GPU's shapes of work."""
    cpu = jax.devices("cpu")[0]
    monkeypatch.setattr(
        batches, "default_plan", lambda: replace(plan.for_gpus([cpu], cpu if host else None), **changes)
    )


@pytest.mark.parametrize("family", ["genpoisson", "zinb", "ordinal"])
@pytest.mark.slow
def test_a_gpus_path_gives_the_same_fits(family, monkeypatch):
    narrow = jc.fit_many(formula(family), sites(family), family=family, by="group")
    monkeypatch.setattr(plan, "_SHAPES", {768: (8, 256), np.inf: (8, 256)})
    as_gpu(monkeypatch, slots=32, rows=1 << 14)
    for one, other in zip(narrow, jc.fit_many(formula(family), sites(family), family=family, by="group"), strict=True):
        assert_same_fit(one, other, status=[one.status])


def test_a_gpus_chunks_hold_every_fit_once_and_only_like_sizes():
    size = np.random.default_rng(0).permutation(np.repeat([30, 768, 769, 20_000, 3_000_000], [9000, 5, 5000, 300, 5]))
    gpu, layout = plan.for_gpus(jax.devices("cpu")), Layout.of(BASES["poisson"], {"count": 4})
    chunks = batches.chunks_of(Batch(layout, size, {}), gpu)
    assert np.array_equal(np.sort(np.concatenate(chunks)), np.arange(len(size)))
    assert all(gpu.shaped(size[own].min()) == gpu.shaped(size[own].max()) for own in chunks)
    assert max(size[own].sum() for own in chunks) <= gpu.rows


@pytest.mark.slow
def test_lbfgs_stays_off_a_gpu(monkeypatch):
    want = jc.fit("y ~ x + g", simulated(), family="poisson")
    as_gpu(monkeypatch)
    monkeypatch.delattr(buffers, "sent")
    assert_same_fit(jc.fit("y ~ x + g", simulated(), family="poisson", solver="lbfgs"), want)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.slow
@pytest.mark.usefixtures("compiled")
def test_a_gpu_leaves_its_slowest_fits_to_the_cpu(order, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.ones((700 * 90, 4), order=order)
    X[:, 1:] = rng.integers(2, size=(len(X), 3))
    X, y, cluster = X.reshape(700, 90, 4), rng.poisson(2, (700, 90)), np.arange(90) % 9
    y[::233] *= X[::233, :, 1] == 0
    want = jc.fit_arrays(y, X, family="poisson", cluster=cluster)
    runs, call, lock = Counter(), kernels.call, threading.Lock()

    def counting(plan, kernel, static, data, tasks, *rest):
        # A separated coefficient's profile has a penalty, and robust errors take a single step.
        if request := tasks.get("request"):
            count = np.sum(~request.profile_penalty.direction.any(axis=1) & (request.limit > 1))
            with lock:
                runs["gpu" if plan.tile else "cpu"] += count
        return call(plan, kernel, static, data, tasks, *rest)

    monkeypatch.setattr(kernels, "call", counting)
    monkeypatch.setattr(plan, "_LEAST_ROWS", {"step": 1000, "batch": 1000})
    as_gpu(monkeypatch, host=True, slots=256, rows=1 << 19)
    jc.fit_arrays(y[:1], X[:1], family="poisson")
    assert runs == {"cpu": 1}
    got = jc.fit_arrays(y, X, family="poisson", cluster=cluster)
    assert runs["gpu"] >= 700
    assert 1 < runs["cpu"] < 9
    assert got.status_counts() == {"converged": 696, "separated": 4}
    assert_same_table(want.tidy(), got.tidy())


@pytest.mark.parametrize("family", ["negbin", "ordinal"])
@pytest.mark.slow
@pytest.mark.usefixtures("compiled")
def test_chunk_size_and_threads_change_nothing(family, monkeypatch):
    whole = jc.fit_many(formula(family), sites(family), family=family, by="group")
    with_plan(monkeypatch, rows=512, threads=4)
    pieces = jc.fit_many(formula(family), sites(family), family=family, by="group")
    pd.testing.assert_frame_equal(whole.tidy(), pieces.tidy(), rtol=1e-9)


@pytest.mark.usefixtures("compiled")
def test_new_sizes_do_not_compile_again():
    from jaxcount.runtime.kernels import _programs

    jc.fit(formula("negbin"), simulated(), family="negbin")
    before = len(_programs)
    for n in (17, 999, 30_000):
        assert jc.fit_many(formula("negbin"), simulated(n=n), family="negbin", by="site").glance().n_obs.sum() == n
    assert len(_programs) == before


@pytest.mark.slow
def test_a_wide_design_matches_statsmodels():
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(3000), rng.normal(size=(3000, 69))])
    y = rng.poisson(np.exp(X @ rng.normal(0, 0.1, 70)))
    ours, theirs = jc.fit_arrays(y, X, family="poisson"), sm.Poisson(y, X).fit(disp=0)
    np.testing.assert_allclose(ours.params[0], theirs.params, atol=1e-8)
    np.testing.assert_allclose(ours.std_errors[0], theirs.bse, rtol=1e-5)


@pytest.mark.parametrize("arrange", ["sorted", "in runs", "shuffled"])
def test_a_large_table_is_grouped_and_coded_like_a_small_one(arrange):
    table = simulated(n=300_000).assign(site=lambda d: d.site.map("s{}".format).where(d.site != 3))
    table.loc[::1001, ["g", "x"]] = None
    table.loc[280_000:, "g"] = table.g[280_000:].replace("b", "B2")
    if arrange != "shuffled":
        table = table.assign(half=table.index % 2 * (arrange == "in runs")).sort_values(["half", "site"])
    fits = jc.fit_many("y ~ x + g", table, family="poisson", by="site")
    assert fits.keys.site.tolist() == ["s0", "s1", "s2", "s4", "s5"]
    assert_same_fit(fits[3], jc.fit("y ~ x + g", table[table.site == "s4"], family="poisson"))


def test_large_inflated_counts_need_no_search():
    fit = jc.fit("y ~ x + g | x", simulated(n=1000, mean=1e5), family="zinb")
    assert (fit.status, fit.glance().evaluations[0] < 15) == ("converged", True)


@pytest.mark.parametrize(("family", "levels"), [("poisson", 9), ("negbin", 60)])
@pytest.mark.slow
def test_a_factors_dummies_give_the_same_fit_when_their_zeros_are_skipped(family, levels):
    data = simulated(n=3000).assign(ward=np.arange(3000) % levels).assign(y=lambda d: d.y * (d.ward != 3))
    model = jc.Model("y ~ x + C(ward) + g", family=family, cluster="site")
    whole = jc.fit(model, data)
    with tiers.translation(False):
        assert_same_fit(jc.fit(model, data), whole, status=["separated"])
