"""Properties of every distribution, against textbook formulas in 80-digit arithmetic."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcount.engine.derivatives import derivatives
from jaxcount.families import rowwise, special
from jaxcount.families.links import ZERO_LINKS
from jaxcount.families.names import SHORT_NAMES, families
from jaxcount.families.ordinal import FAR, Ordinal

mp.mp.dps = 80
COUNT_FAMILIES = [
    (name, link)
    for name, family in families().items()
    for link in (ZERO_LINKS if name in ("zi_negbin", "hurdle_poisson") else ["logit"])
    if family.link == "log" and name not in (*SHORT_NAMES, "quasipoisson")
]
each_family = pytest.mark.parametrize(("name", "link"), COUNT_FAMILIES)


def textbook_base(name, y, count, dispersion):
    mu = mp.exp(count)
    if name == "poisson":
        return y * count - mu - mp.loggamma(y + 1)
    if name == "genpoisson":
        delta = 1 - mp.exp(-dispersion / 2)
        theta = mu * (1 - delta)
        if theta + delta * y <= 0:
            return -mp.inf
        return mp.log(theta) + (y - 1) * mp.log(theta + delta * y) - theta - delta * y - mp.loggamma(y + 1)
    r = {"negbin": mp.exp(-dispersion), "negbin1": mu * mp.exp(-dispersion), "geometric": mp.mpf(1)}[name]
    return mp.loggamma(y + r) - mp.loggamma(r) - mp.loggamma(y + 1) + y * mp.log(mu / r) - (y + r) * mp.log1p(mu / r)


def textbook(name, link, y, count, dispersion, zero):
    y, count, dispersion, zero = map(mp.mpf, (y, count, dispersion, zero))
    wrapper, _, base = name.rpartition("_")
    value, log_zero = (textbook_base(base, k, count, dispersion) for k in (y, 0))
    pi, rest = (mp.ncdf(z) if link == "probit" else 1 / (1 + mp.exp(-z)) for z in (zero, -zero))
    if wrapper in ("truncated", "hurdle"):
        value -= mp.log(-mp.expm1(log_zero))
    if wrapper in ("zi", "hurdle"):
        return value + mp.log(rest) if y else mp.log(pi + (rest * mp.exp(value) if wrapper == "zi" else 0))
    return value


def rows(n, **values):
    return {name: np.full(n, value) for name, value in values.items()}


def moderate(name):
    # For the generalized Poisson, these keep delta within its bound.
    count, dispersion = (0.7, -0.5) if "genpoisson" in name else (-4, -6)
    return st.fixed_dictionaries(
        {"count": st.floats(count, 3), "dispersion": st.floats(dispersion, 1), "zero": st.floats(-3, 3)}
    )


def at_for(family, n, values):
    return rows(n, **{predictor.name: values[predictor.name] for predictor in family.predictors})


@each_family
@given(data=st.data())
def test_probabilities_sum_to_one_and_give_the_moments(name, link, data):
    family, values = families(ZERO_LINKS[link])[name], data.draw(moderate(name))
    y = np.arange(4000.0)
    at = at_for(family, len(y), values)
    p = np.exp(rowwise.log_prob(family, y, at))
    # A negative delta cuts off the tail, and what is left is only nearly a distribution.
    tolerance = 5e-3 if "genpoisson" in name and values["dispersion"] < 0 else 1e-10
    mean, variance = (moment[0] for moment in rowwise.moments(family, at))
    points = np.array([[-1.0, 0, 1, 5, 17, 40]])
    want = np.minimum(np.r_[0, p.cumsum()][points[0].astype(int) + 1], 1)
    np.testing.assert_allclose(family.cdf(points, at_for(family, 1, values))[0], want, atol=max(tolerance, 1e-9))
    assert p.sum() == pytest.approx(1, abs=tolerance)
    assert p @ y == pytest.approx(mean, rel=tolerance)
    assert p @ (y - mean) ** 2 == pytest.approx(variance, rel=10 * tolerance)


@each_family
@given(
    y=st.sampled_from([0, 1, 2, 7, 8, 9, 300, 10**6, 3 * 10**9, 10**12]),
    shift=st.sampled_from([0, 1e-6, -1e-3, 0.5, -3, 12, -40]),
    dispersion=st.floats(-65, 25),
    zero=st.floats(-35, 35),
)
def test_log_probability_matches_mpmath_at_extremes(name, link, y, shift, dispersion, zero):
    family = families(ZERO_LINKS[link])[name]
    y = max(y, family.smallest_count)
    values = {
        "count": np.log(y + 0.5) + shift,
        "dispersion": abs(dispersion) / 3 if "gen" in name else dispersion,
        "zero": zero,
    }
    got = rowwise.log_prob(family, np.array([y]), at_for(family, 1, values))[0]
    assert got == pytest.approx(float(textbook(name, link, y, **values)), rel=1e-10, abs=1e-8)


def second_order(family, y, at):
    return derivatives(lambda at: family.log_prob(y, at), at, ["count", "dispersion"])


@pytest.mark.parametrize("name", ["negbin", "negbin1"])
@pytest.mark.parametrize("alpha", [1e-20, 1e-12, 1e-6, 1e-3, 0.2, 1e4])
@pytest.mark.parametrize(("y", "mu"), [(0, 2.0), (5, 2.0), (40, 9.0), (3_000_000, 3_004_000.0), (1, 1e9)])
def test_negative_binomial_derivatives_keep_their_relative_accuracy(name, alpha, y, mu):
    point = np.log([mu, alpha])
    _, first, second = rowwise.on_rows(
        second_order, families()[name], np.array([y]), rows(1, count=point[0], dispersion=point[1])
    )
    got = [first["count"], first["dispersion"], second["count", "dispersion"], second["dispersion", "dispersion"]]
    for value, orders in zip(got, [(1, 0), (0, 1), (1, 1), (0, 2)], strict=True):
        want = mp.diff(lambda *at: textbook_base(name, y, *at), tuple(map(mp.mpf, point)), orders)
        assert value[0] == pytest.approx(float(want), rel=1e-7, abs=0)


@each_family
@given(data=st.data())
def test_samples_match_the_moments(name, link, data):
    family, values = families(ZERO_LINKS[link])[name], data.draw(moderate(name))
    at = at_for(family, 8000, values)
    draws = family.sample(np.random.default_rng(1), at)
    y = np.arange(4000.0)
    p = np.exp(rowwise.log_prob(family, y, at_for(family, len(y), values)))
    assert draws.min() >= family.smallest_count
    for statistic in (lambda k: k, lambda k: np.sqrt(k), lambda k: 1.0 * (k <= family.smallest_count)):
        mean = p @ statistic(y) / p.sum()
        error = np.sqrt(p @ (statistic(y) - mean) ** 2 / len(draws))
        assert statistic(draws).mean() == pytest.approx(mean, abs=5 * error + 5 / len(draws))


def test_ordinal_probabilities_moments_and_samples_agree():
    levels, cuts = np.array([0, 2, 5, np.nan]), np.array([-FAR, -0.5, 1.0, FAR, FAR])
    at = {"count": np.full(8000, 0.3), "levels": np.tile(levels, (8000, 1)), "cuts": np.tile(cuts, (8000, 1))}
    want = np.diff([0, *(1 / (1 + np.exp(0.3 - cuts[1:3]))), 1])
    got = np.exp(rowwise.log_prob(Ordinal(), np.resize([0, 2, 5, 1], 8000), at))[:4]
    np.testing.assert_allclose(got, [*want, 0], rtol=1e-13)
    mean, variance = (moment[0] for moment in rowwise.moments(Ordinal(), at))
    np.testing.assert_allclose([mean, variance], [want @ levels[:3], want @ (levels[:3] - mean) ** 2])
    assert Ordinal().sample(np.random.default_rng(0), at).mean() == pytest.approx(mean, abs=0.08)


WIDE = np.geomspace(1e-300, 1e300, 4001)
NEAR_ZERO = np.concatenate([np.geomspace(1e-30, 0.99, 1000), -np.geomspace(1e-30, 0.99, 1000)])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "exact", "points"),
    [
        ("exp", mp.exp, np.linspace(-700, 700, 4001)),
        ("expm1", mp.expm1, np.concatenate([NEAR_ZERO, np.linspace(-50, 50, 1000)])),
        ("log", mp.log, np.concatenate([WIDE, np.linspace(0.5, 2, 1000)])),
        ("log1p", mp.log1p, NEAR_ZERO),
        ("reciprocal", lambda x: 1 / x, np.concatenate([WIDE, -WIDE])),
    ],
)
def test_elementary_functions_are_good_to_rounding(name, exact, points):
    got = rowwise.on_rows(lambda name, x: getattr(special, name)(x), name, points)
    np.testing.assert_allclose(got, [float(exact(mp.mpf(x))) for x in points], rtol=1e-15)


def test_elementary_functions_at_their_ends():
    def ends(_, x):
        return special.exp(x), special.log(x)

    exp, log = rowwise.on_rows(ends, None, np.array([-np.inf, -800, 0, 800, np.inf, np.nan]))
    np.testing.assert_array_equal(exp, [0, 0, 1, np.inf, np.inf, np.nan])
    np.testing.assert_allclose(log, [np.nan, np.nan, -np.inf, np.log(800), np.inf, np.nan])
