"""A small job runs as NumPy until it has cost what compiling would."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from datasets import assert_same_fit, simulated
from jax import lax
from jax.scipy import special

import jaxcount as jc
from jaxcount.runtime import kernels, small
from jaxcount.xla import tiers
from jaxcount.xla.settings import own_settings
from jaxcount.xla.translate import UntranslatableError, translate

X, V = np.random.default_rng(0).normal(size=(4, 4)), np.array([0.5, -2.5, 0.0, 3.0])
FUNCTIONS = {
    "broadcasts": lambda x, v, k: (x * v[:, None] + v, jnp.broadcast_to(v, (2, 3, 4)).sum(1), jnp.ones(3), x),
    "choices": lambda x, v, k: (jnp.where(k > 0, 1.0, v), jnp.where(x > 0, v, k), lax.select_n(k - 1, v, -v, v * v)),
    "integers": lambda x, v, k: (lax.div(-7 + k, k), lax.rem(-7 + k, k), (-7 + k) // k, jnp.round(v), x.argmax(1)),
    "edges": lambda x, v, k: (1 / v, jnp.log(v), v**-2, v**0.5, jnp.maximum(v, jnp.nan), lax.rsqrt(v)),
    "bits": lambda x, v, k: lax.shift_right_logical(lax.bitcast_convert_type(v, jnp.int64), 52 + 0 * k),
    "slices": lambda x, v, k: (x[1:, ::2], x[k], lax.dynamic_slice(v, [9 * k], [2]), jnp.diagonal(x), x[::-1].T),
    "updates": lambda x, v, k: (lax.dynamic_update_slice(x, x[:2, :2] + 1, (k, 2 * k)), x),
    "joins": lambda x, v, k: (jnp.pad(x, ((1, 0), (0, 2))), jnp.stack([v, v], 1), jnp.split(v, 2), jnp.tile(v, 2)),
    "products": lambda x, v, k: (x @ v, v @ x, v @ v, x @ x.T, jnp.einsum("ij,ik->jk", x, x), x.cumsum(1), v.prod()),
    "look-ups": lambda x, v, k: v.at[(3 * x).astype(int) + 4].get(mode="clip"),
    "branches": lambda x, v, k: [lax.switch(k + own, [jnp.abs, jnp.exp, jnp.negative], v) for own in (-2, -1, 5)],
    "loops": lambda x, v, k: lax.fori_loop(0, k + 1, lambda i, own: (own[1], own[0] + x[i]), (v, 2 * v)),
    "scans": lambda x, v, k: lax.scan(lambda total, row: (total + row, (total, row @ v)), v, x),
    "gammas": lambda x, v, k: jax.vmap(jax.hessian(special.gammaln))(jnp.exp(v)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_translation_gives_what_xla_does(name):
    arguments = X, V, np.int64(2)
    with own_settings():
        want, (got, _) = jax.jit(FUNCTIONS[name])(*arguments), translate(FUNCTIONS[name], *arguments)(*arguments)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(ours, np.asarray(theirs), rtol=1e-12, strict=True)


def test_a_primitive_with_no_translation_is_compiled():
    with own_settings(), pytest.raises(UntranslatableError, match="sort"):
        translate(jnp.sort, V)
    with own_settings(), pytest.raises(UntranslatableError, match="loop"):
        translate(jax.vmap(lambda v: lax.while_loop(lambda v: v < 5, lambda v: v + 1, v)), V)
    assert tiers.in_numpy("sort", lambda: tiers.translated(jnp.sort, 4, V), [(V,)]) is None


def test_editing_a_formula_neither_traces_nor_compiles(monkeypatch):
    data = simulated(n=900)
    jc.compare("y ~ x | x", data).summary()
    programs = len(small._programs)
    monkeypatch.delattr(kernels, "call")
    for terms in ("x + g", "x * g", "x * g + C(site)"):
        assert jc.compare(f"y ~ {terms} | x + g", data).fits.status_counts().keys() <= {"converged", "boundary"}
    # One for each inflated family looks for a step, in directions that depend on the zero part's columns.
    assert len(small._programs) <= programs + 2


@pytest.mark.parametrize("options", [{}, {"cov": "sandwich"}, {"cluster": "site"}, {"penalty": "firth"}])
@pytest.mark.slow
def test_padding_changes_no_answer(options):
    data = simulated(n=1500).assign(ward=np.arange(1500) % 22)
    model = jc.Model("y ~ x + g + C(ward)", family="poisson" if "penalty" in options else "negbin", **options)
    fit = jc.fit(model, data)
    with tiers.translation(False):
        assert_same_fit(fit, jc.fit(model, data), 1e-7)


def test_a_model_fitted_again_and_again_is_compiled(monkeypatch):
    data, compiled, call = simulated(), [], kernels.call
    monkeypatch.setattr(tiers, "_CALLS_TO_COMPILE", 30)
    monkeypatch.setattr(kernels, "call", lambda *arguments: compiled.append(len(fits)) or call(*arguments))
    fits = []
    for _ in range(20):
        fits.append(jc.fit("y ~ x + g", data, family="poisson"))
    assert 1 < compiled[0] < 19
    assert compiled == list(range(compiled[0], 20))
    assert_same_fit(fits[0], fits[-1], 1e-10)


def test_one_long_call_is_given_up_for_the_compiler():
    count = tiers.translated(lambda end: lax.while_loop(lambda i: i < end, lambda i: i + 1, 0.0), 1, np.float64(1))
    assert tiers.in_numpy("count", lambda: count, [(np.float64(50),)]) == [50]
    assert tiers.in_numpy("count", lambda: count, [(np.float64(1e15),)]) is None
