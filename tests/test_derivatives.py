"""Every log-probability has the derivatives that are asked of it, up to the fourth, and refuses one more."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from datasets import TRIALS, slow

from jaxcount.families.derivatives import derivatives
from jaxcount.families.names import SHORT_NAMES, families
from jaxcount.families.order import HIGHEST_ORDER
from jaxcount.xla import special
from jaxcount.xla.settings import own_settings

USUAL = ("poisson", "genpoisson", "binomial", "zi_poisson", "hurdle_poisson", "ordinal", "ols")
CASES = [
    (name, "logit") if name in USUAL else slow(name, "logit")
    for name in families()
    if name not in (*SHORT_NAMES, "quasipoisson")
    # A hurdle takes all that the other wrappers take from a base.
    if not name.startswith(("zi_", "truncated_")) or name.endswith(("_poisson", "_negbin", "_ordinal"))
    # And it takes nothing from these bases that it does not from a quicker one.
    if name not in ("hurdle_pig", "hurdle_betabinomial", "hurdle_genpoisson2")
]
CASES += [slow(name, link) for name in ("hurdle_poisson", "ordinal") for link in ("probit", "cloglog")]
STEP, ROWS = 1e-4, 24


@pytest.fixture(autouse=True)
def _doubles():
    """Nothing here is compiled whole: the fourth derivative of a long likelihood would take minutes and gigabytes."""
    with own_settings():
        yield


def points(family):
    """Counts, predictors, and a direction that moves every predictor, so that each mixed derivative has a share."""
    rng = np.random.default_rng(0)
    names = [predictor.name for predictor in family.predictors if predictor.name != "threshold"]
    at = {name: rng.uniform(0.1, 1.2, ROWS) for name in names}
    if family.link == "cumulative":
        at |= {"lower": rng.uniform(-1, 0, ROWS), "upper": rng.uniform(0.5, 2, ROWS)}
    y = np.resize([0.0, 1, 2, 5, 9, 12], ROWS).clip(family.smallest_count)
    return y, at, {name: rng.uniform(-1, 1, ROWS) for name in at}


def along(family, order, y, at, direction):
    """The value and the derivatives up to the order: two from ``derivatives``, and the rest by differentiating it."""

    def lowest(at):
        at_trials = {**at, "trials": jnp.full_like(y, TRIALS)}
        value, first, second = derivatives(lambda at: family.log_prob(y, at), at_trials, list(at), order)
        slope = sum(term * direction[name] for name, term in first.items())
        return value, slope, sum(term * direction[a] * direction[b] * (2 - (a == b)) for (a, b), term in second.items())

    def one_more(function):
        def higher(at):
            values, changes = jax.jvp(function, (at,), (direction,))
            return *values, changes[-1]

        return higher

    function = lowest
    for _ in range(order - 2):
        function = one_more(function)
    return function(at)


@pytest.mark.parametrize(("name", "link"), CASES)
def test_each_derivative_to_the_fourth_is_the_slope_of_the_one_before(name, link):
    family = families(link, link)[name]
    y, at, direction = points(family)

    # The points, then a step ahead of them and a step behind.
    at = {name: np.ravel(values + np.c_[[0, STEP, -STEP]] * direction[name]) for name, values in at.items()}
    y, direction = jax.tree.map(lambda values: jnp.tile(values, 3), (y, direction))

    def found(order):
        return np.split(np.array(along(family, order, y, jax.tree.map(jnp.asarray, at), direction)), 3, axis=1)

    here, ahead, behind = found(HIGHEST_ORDER)
    np.testing.assert_allclose(here[1:], (ahead - behind)[:-1] / (2 * STEP), rtol=1e-5, atol=1e-6, equal_nan=False)
    # Newton's method has shortcuts of its own. A COM-Poisson's last derivative is as good as its tilt, found to 1e-7.
    tolerance = 1e-6 if name.endswith("compoisson") else 1e-9
    np.testing.assert_allclose(found(2)[0], here[:3], rtol=tolerance, atol=tolerance / 100, equal_nan=False)


@pytest.mark.parametrize("name", ["zi_negbin", slow("compoisson"), slow("ordinal")])
def test_a_derivative_beyond_the_order_asked_for_is_an_error(name):
    y, at, direction = points(families()[name])

    with pytest.raises(NotImplementedError, match="beyond the order"):
        jax.jvp(lambda at: along(families()[name], 2, jnp.asarray(y), at, direction), (at,), (direction,))


@pytest.mark.parametrize("function", [special.exp, special.log])
def test_elementary_functions_refuse_single_precision(function):
    with pytest.raises(TypeError, match="64-bit"):
        function(np.float32([1, 2]))
