"""A family that a user writes gets all that the built-in ones have."""

import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from datasets import assert_same_fit, assert_same_table, simulated
from jax.scipy.special import gammaln

import jaxcount as jc
from jaxcount.api.comparison import candidates
from jaxcount.families import names

pytestmark = pytest.mark.slow
ALPHA = jc.Predictor("dispersion", term="alpha", natural=np.exp)


def textbook(y, count, dispersion):
    r = jnp.exp(-dispersion)
    log_odds = count + dispersion
    return gammaln(y + r) - gammaln(r) - gammaln(y + 1) + y * log_odds - (y + r) * jnp.logaddexp(0, log_odds)


@pytest.fixture(scope="module", autouse=True)
def _only_here():
    before = dict(names.BASES)
    jc.add_family(textbook, predictors=[ALPHA])
    yield
    names.BASES.clear()
    names.BASES.update(before)
    names.families.cache_clear()


@pytest.mark.parametrize(("own", "built_in"), [("textbook", "negbin"), ("zi_textbook", "zinb")])
def test_a_textbook_negative_binomial_is_the_built_in_one(own, built_in):
    table = simulated(n=900).assign(y=lambda d: d.y * ((d.site != 2) | (d.g != "c")))
    ours, theirs = (jc.fit_many("y ~ x + g", table, family=name, by="site") for name in (own, built_in))
    assert ours.status.tolist() == theirs.status.tolist()
    assert set(ours.status) == {"converged", "separated"}
    assert_same_table(ours.tidy(), theirs.tidy())
    assert_same_table(ours[0].marginal_effects(), theirs[0].marginal_effects())
    np.testing.assert_allclose(ours.residuals("quantile").residual, theirs.residuals("quantile").residual, atol=1e-4)


def test_rounding_in_a_written_family_does_not_pass_for_a_maximum():
    table = simulated(n=3000).assign(y=np.random.default_rng(1).binomial(6, 0.5, 3000), site=np.arange(3000) % 30)
    ours, theirs = (jc.fit_many("y ~ x + g", table, family=name, by="site") for name in ("textbook", "poisson"))
    assert set(ours.status) == {"boundary"}
    np.testing.assert_allclose(ours.loglik, theirs.loglik, atol=1e-4)


def test_it_is_compared_pooled_and_swept():
    table = simulated(n=900)
    assert {"textbook", "zi_textbook", "pig", "poisson_mixture"} <= set(candidates("y ~ x", "all", {}))
    assert jc.compare("y ~ x + g", table, families=["poisson", "textbook"]).best.family == "textbook"
    assert set(jc.fit_many("y ~ x + g", table, family="textbook", by="site").pool().method) == {"joint"}
    found = jc.sweep(jc.fit("y ~ x + g", table, family="textbook"), replicates=100).performance()
    assert (found.bias.abs() < 4 * found.bias_mcse).all()


def test_the_manuals_example_runs():
    page = (Path(__file__).parent.parent / "docs/own-families.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), found := {})
    assert found["fit"].status == "converged"


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda y, count: y * count - jnp.exp(count), "add up to"),
        (lambda y, count: y * count - np.exp(count) - gammaln(y + 1), "jax.numpy"),
        (lambda y, mu: y * mu, r"function of \(y, count"),
    ],
)
def test_what_is_no_distribution_is_refused(function, says):
    with pytest.raises(jc.InputError, match=says):
        jc.add_family(function, name="wrong")


def test_a_built_in_base_is_what_add_family_takes():
    jc.add_family(type(names.BASES["negbin"]), name="mine")
    ours, built_in = (jc.fit("y ~ x + g | x", simulated(), family=name) for name in ("zi_mine", "zinb"))
    assert_same_fit(ours, built_in, tolerance=1e-12)


def test_a_built_in_name_is_not_replaced():
    with pytest.raises(jc.InputError, match="taken"):
        jc.add_family(textbook, name="negbin")


def test_stored_results_refuse_another_definition(tmp_path):
    def generate(rng):
        return {"y": rng.poisson(2, 50)}

    jc.add_family(lambda y, count: y * count / 2 - jnp.exp(count / 2) - gammaln(y + 1), name="changing")
    (fit := jc.fit("y ~ 1", generate(np.random.default_rng(1)), family="changing")).save(tmp_path / "m.json")
    assert fit.tidy(exponentiate=True).measure.tolist() == ["coefficient"]
    assert jc.load(tmp_path / "m.json").loglik == fit.loglik
    (tmp_path / "other.json").write_text((tmp_path / "m.json").read_text().replace("changing", "zi_elsewhere"))
    with pytest.raises(jc.InputError, match="'zi_elsewhere', is not built in"):
        jc.load(tmp_path / "other.json")
    jc.sweep(generate, "y ~ 1", family="changing", replicates=2, checkpoint=tmp_path / "study")
    jc.add_family(lambda y, count: y * count - jnp.exp(count) - gammaln(y + 1), name="changing")
    with pytest.raises(jc.InputError, match="not the one that this model was fitted with"):
        jc.load(tmp_path / "m.json")
    with pytest.raises(jc.InputError, match="fingerprint"):
        jc.sweep(generate, "y ~ 1", family="changing", replicates=4, checkpoint=tmp_path / "study")


def test_a_guess_in_numpy_still_serves():
    class Untraceable(type(names.BASES["negbin"])):
        def guess(self, sketch):
            return {"dispersion": np.log(np.maximum(sketch.factorial_ratio / sketch.mean - 1, 0.1))}

    jc.add_family(Untraceable)
    assert_same_fit(*(jc.fit("y ~ x + g", simulated(), family=name) for name in ("untraceable", "negbin")))
