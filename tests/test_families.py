"""Properties of every distribution, against textbook formulas in 80-digit arithmetic."""

import mpmath as mp
import numpy as np
import pytest
from datasets import TRIALS, slow
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import brentq
from scipy.special import log_ndtr, logsumexp

from jaxcount.families import rowwise, sums
from jaxcount.families.derivatives import derivatives
from jaxcount.families.links import ZERO_LINKS
from jaxcount.families.names import SHORT_NAMES, families
from jaxcount.families.ordinal import FAR
from jaxcount.xla import special

mp.mp.dps = 80
# Each wrapper is the same code for any base, so `make test` takes each once.
FAST = ("poisson", "negbin", "genpoisson", "binomial", "zi_negbin", "hurdle_poisson", "truncated_poisson")
LINKS = {"zi_negbin": ["logit", "probit"], "hurdle_poisson": ZERO_LINKS}
COUNT_FAMILIES = [
    (name, link) if name in FAST and link == "logit" else slow(name, link)
    for name, family in families().items()
    for link in LINKS.get(name, ["logit"])
    if family.counts and name not in (*SHORT_NAMES, "quasipoisson")
    # The hurdle does all that these do with the slowest base.
    if name not in ("zi_compoisson", "truncated_compoisson")
]
each_family = pytest.mark.parametrize(("name", "link"), COUNT_FAMILIES)


def textbook_compoisson(y, mu, nu):
    top = int(mu + min(60 * (1 + mu), 12 * mp.sqrt(mu / nu) + 50 / nu) + 10)
    powers = [-nu * mp.loggamma(k + 1) for k in range(top)]

    def sums(log_rate):
        terms = [mp.exp(k * log_rate + power) for k, power in enumerate(powers)]
        return [mp.fdot(terms, [k**order for k in range(top)]) for order in range(3)]

    def gap(log_rate):
        counts = np.arange(top)
        terms = counts * log_rate + np.array(powers, float)
        return logsumexp(terms, b=counts) - logsumexp(terms) - float(mp.log(mu))

    log_rate = mp.mpf(brentq(gap, -100, 10 + float(nu * mp.log(2 + mu)), xtol=1e-15))
    for _ in range(2):
        total, first, second = sums(log_rate)
        log_rate += (mu - first / total) / (second / total - (first / total) ** 2)
    return y * log_rate - nu * mp.loggamma(y + 1) - mp.log(sums(log_rate)[0])


def textbook_pig(y, mu, alpha):
    """By its definition, a Poisson whose mean varies as an inverse Gaussian, where a Bessel function is too slow."""
    if y < 50:
        a = mp.sqrt(1 + 2 * alpha * mu) / alpha
        series = sum(mp.rf(y - k, 2 * k) / mp.factorial(k) / (2 * a) ** k for k in range(max(int(y), 1)))
        return y * mp.log(mu / (a * alpha)) + 1 / alpha - a - mp.loggamma(y + 1) + mp.log(series)

    def joint(t):
        return (y - 0.5) * t - mu * mp.exp(t) - (mp.cosh(t) - 1) / alpha

    peak = mp.log((alpha * y + mp.sqrt((alpha * y) ** 2 + 1 + 2 * alpha * mu)) / (1 + 2 * alpha * mu))
    step = (mu * mp.exp(peak) + mp.cosh(peak) / alpha) ** -0.5 / 2
    area = step * sum(mp.exp(joint(peak + k * step) - joint(peak)) for k in range(-40, 41))
    return joint(peak) + mp.log(area) + y * mp.log(mu) - mp.loggamma(y + 1) - mp.log(2 * mp.pi * alpha) / 2


def textbook_base(name, y, count, dispersion, trials=TRIALS):
    mu, alpha = mp.exp(count), mp.exp(dispersion)
    if name == "poisson":
        return y * count - mu - mp.loggamma(y + 1)
    if name in ("pig", "compoisson"):
        return {"pig": textbook_pig, "compoisson": textbook_compoisson}[name](y, mu, alpha)
    if name.endswith("binomial"):
        p, q, ways = mu / (1 + mu), 1 / (1 + mu), mp.log(mp.binomial(trials, y))
        if name == "binomial":
            return ways + y * mp.log(p) + (trials - y) * mp.log(q)
        return ways + mp.log(mp.rf(p / alpha, y) * mp.rf(q / alpha, trials - y) / mp.rf(1 / alpha, trials))
    if name.startswith("genpoisson"):
        delta = 1 - (mp.exp(-dispersion / 2) if name == "genpoisson" else 1 / (1 + mp.expm1(dispersion) * mu))
        theta = mu * (1 - delta)
        if theta + delta * y <= 0:
            return -mp.inf
        return mp.log(theta) + (y - 1) * mp.log(theta + delta * y) - theta - delta * y - mp.loggamma(y + 1)
    r = {"negbin": 1 / alpha, "negbin1": mu / alpha, "geometric": mp.mpf(1)}[name]
    return mp.loggamma(y + r) - mp.loggamma(r) - mp.loggamma(y + 1) + y * mp.log(mu / r) - (y + r) * mp.log1p(mu / r)


def textbook(name, link, y, count, dispersion, zero, trials):
    y, count, dispersion, zero = map(mp.mpf, (y, count, dispersion, zero))
    wrapper, _, base = name.rpartition("_")
    pi, rest = (mp.ncdf(z) if link == "probit" else 1 / (1 + mp.exp(-z)) for z in (zero, -zero))
    if link == "cloglog":
        pi, rest = mp.exp(-mp.exp(zero)), -mp.expm1(-mp.exp(zero))
    if base == "mixture":
        first, second = (mp.exp(textbook_base(wrapper, y, mean, dispersion)) for mean in (count, count + 1))
        return mp.log(rest * first + pi * second)
    value = textbook_base(base, y, count, dispersion, trials)
    if wrapper in ("truncated", "hurdle"):
        value -= mp.log(-mp.expm1(textbook_base(base, 0, count, dispersion, trials)))
    if wrapper in ("zi", "hurdle"):
        return value + mp.log(rest) if y else mp.log(pi + (rest * mp.exp(value) if wrapper == "zi" else 0))
    return value


def rows(n, **values):
    return {name: np.full(n, value) for name, value in values.items()}


def moderate(name):
    # These keep a generalized Poisson within its bound, and every tail short of 4,000.
    count, dispersion = {"genpoisson": (0.7, -0.5), "genpoisson2": (-4, 0)}.get(name.split("_")[-1], (-4, -6))
    most = {"genpoisson2": (1.5, 0.5), "pig": (2.5, 1), "mixture": (2, 1)}.get(name.split("_")[-1], (3, 1))
    return st.fixed_dictionaries(
        {"count": st.floats(count, most[0]), "dispersion": st.floats(dispersion, most[1]), "zero": st.floats(-3, 3)}
    )


def at_for(family, n, values):
    values = {"trials": TRIALS, "count2": values["count"] + 1, "dispersion2": values["dispersion"], **values}
    values["weight2"] = values["zero"]
    return rows(n, **{name: values[name] for name in (*(p.name for p in family.predictors), *family.row_data)})


@each_family
@given(data=st.data())
def test_probabilities_sum_to_one_and_give_the_moments(name, link, data):
    family, values = families(link)[name], data.draw(moderate(name))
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
    family = families(link)[name]
    # The textbook's sum is slow, and a binomial's plain logs lose a digit for each tenfold of the count.
    y = max(min(y, 40 if "compoisson" in name else 10**5 if family.row_data else y), family.smallest_count)
    if "compoisson" in name:
        shift, dispersion = min(shift, 0.5), min(dispersion / 4, 3)
    values = {
        "count": np.log(y + 0.5) + shift,
        "dispersion": abs(dispersion) / 3 if "gen" in name else dispersion,
        "zero": zero / 7 if link == "cloglog" else zero,
        "trials": y + int(abs(zero) * (y + 1) / 10) or 1,
    }
    values["count"] = shift if family.row_data else values["count"]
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


@pytest.mark.parametrize("name", ["negbin1", "genpoisson", "betabinomial"])
@pytest.mark.slow
def test_truncated_bursts_keep_their_distribution_however_small_the_mean(name):
    y, family = np.repeat([1.0, 3, 13], 4), families()[f"truncated_{name}"]
    at = rows(12, count=0, dispersion=0.5, trials=TRIALS) | {"count": np.tile([-60.0, -300, -800, -30_000], 3)}
    value, first, second = rowwise.on_rows(second_order, family, y, at)
    for found in (value, first["dispersion"], second["dispersion", "dispersion"]):
        np.testing.assert_allclose(found, np.repeat(found[::4], 4), rtol=1e-10, equal_nan=False)
    np.testing.assert_allclose([first["count"], second["count", "count"]], 0, atol=1e-13)


@pytest.mark.parametrize("name", ["poisson", "negbin", "geometric"])
def test_a_truncated_count_that_is_nearly_sure_to_be_one_has_a_small_residual(name):
    at = rows(200, count=0, dispersion=0.5) | {"count": -np.linspace(30, 130, 200)}
    mean, variance = rowwise.moments(families()[f"truncated_{name}"], at)
    assert ((mean - 1) ** 2 <= 1e-12 * variance).all()


def test_a_beta_binomials_unlikely_counts_fall_in_step_with_its_odds():
    y, count = np.repeat([3.0, 13, 3, 0], 3), np.outer([-1, -1, 1, 1], [60, 400, 5000]).ravel()
    at = rows(12, count=0, dispersion=-1.0, trials=TRIALS) | {"count": count}
    found = rowwise.log_prob(families()["betabinomial"], y, at) + np.abs(count)
    np.testing.assert_allclose(found, np.repeat(found[::3], 3), atol=1e-9, equal_nan=False)


@pytest.mark.parametrize("name", ["pig", "compoisson", "betabinomial"])
@pytest.mark.slow
def test_derivatives_of_the_costly_families(name):
    for y, mu, dispersion in [
        (0, 2.0, 0.3),
        (5, 2.0, 1e-9),
        (12, 9.0, 4.0),
        (1, 1e-9, 0.5),
        (13 + 17 * (name == "pig"), 20.0, 0.1),
    ]:
        point = np.log([mu, dispersion])
        at = rows(1, count=point[0], dispersion=point[1], trials=TRIALS)
        _, first, second = rowwise.on_rows(second_order, families()[name], np.array([y]), at)
        got = [*first.values(), *second.values()]
        for value, orders in zip(got, [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)], strict=True):
            with mp.workdps(20):
                want = mp.diff(lambda *at, y=y: textbook_base(name, y, *at), tuple(map(mp.mpf, point)), orders, h=1e-12)
            assert value[0] == pytest.approx(float(want), rel=1e-6, abs=1e-14)


@pytest.mark.parametrize(
    ("mu", "nu"), [(60, 1.3), (400, 0.15), (400, 0.25), (1500, 2e-4), (1e5, 0.01), (1e5, 30), (2.4, 40)]
)
@pytest.mark.slow
def test_the_thinned_sum_of_compoisson_is_the_whole_sum(mu, nu):
    y, family = np.arange(120_000.0 if mu > 400 else 4000), families()["compoisson"]
    at = rows(len(y) // 16, count=np.log(mu), dispersion=np.log(nu))
    p = sums.probabilities(family, y[::16], at).ravel()
    assert [p.sum(), p @ y / mu] == pytest.approx([1, 1], abs=1e-9)
    assert p @ (y - mu) ** 2 == pytest.approx(rowwise.moments(family, rowwise.take(at, [0]))[1][0], rel=1e-7)


@each_family
@given(data=st.data())
def test_samples_match_the_moments(name, link, data):
    family, values = families(link)[name], data.draw(moderate(name))
    at = at_for(family, 1000 if "compoisson" in name else 8000, values)
    draws = family.sample(np.random.default_rng(1), at)
    y = np.arange(4000.0)
    p = np.exp(rowwise.log_prob(family, y, at_for(family, len(y), values)))
    assert draws.min() >= family.smallest_count
    for statistic in (lambda k: k, lambda k: np.sqrt(k), lambda k: 1.0 * (k <= family.smallest_count)):
        mean = p @ statistic(y) / p.sum()
        error = np.sqrt(p @ (statistic(y) - mean) ** 2 / len(draws))
        assert statistic(draws).mean() == pytest.approx(mean, abs=5 * error + 5 / len(draws))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("name", ["ordinal", "continuation_ratio", "zi_ordinal"])
def test_ordinal_probabilities_moments_and_samples_agree(name, link):
    family, levels, cuts = families(link=link)[name], np.array([0, 2, 5, np.nan]), np.array([-FAR, -0.5, 1.0, FAR, FAR])
    at = rows(8000, count=0.3, zero=0.0) | {"levels": np.tile(levels, (8000, 1)), "cuts": np.tile(cuts, (8000, 1))}
    a, b = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}[link].cdf(cuts[1:3] - 0.3)
    want = np.diff([0, *{"ordinal": (a, b), "zi_ordinal": ((1 + a) / 2, (1 + b) / 2)}.get(name, (a, a + b - a * b)), 1])
    got = np.exp(rowwise.log_prob(family, np.resize([0, 2, 5, 1], 8000), at))[:4]
    np.testing.assert_allclose(got, [*want, 0], rtol=1e-13)
    np.testing.assert_allclose(
        family.cdf(np.array([[-1.0, 0, 3, 5]]), rowwise.take(at, [0]))[0], np.r_[0, want.cumsum()]
    )
    mean, variance = (moment[0] for moment in rowwise.moments(family, at))
    np.testing.assert_allclose([mean, variance], [want @ levels[:3], want @ (levels[:3] - mean) ** 2])
    assert family.sample(np.random.default_rng(0), at).mean() == pytest.approx(mean, abs=0.08)


WIDE = np.geomspace(1e-300, 1e300, 4001)
NEAR_ZERO = np.concatenate([np.geomspace(1e-30, 0.99, 1000), -np.geomspace(1e-30, 0.99, 1000)])


@pytest.mark.parametrize(
    ("name", "exact", "points"),
    [
        ("exp", mp.exp, np.linspace(-700, 700, 4001)),
        ("expm1", mp.expm1, np.concatenate([NEAR_ZERO, np.linspace(-50, 50, 1000)])),
        ("log", mp.log, np.concatenate([WIDE, np.linspace(0.5, 2, 1000)])),
        ("log1p", mp.log1p, NEAR_ZERO),
        ("log1p_of_share", mp.log1p, np.concatenate([np.abs(NEAR_ZERO), np.linspace(0, 1, 1000)])),
        ("inverse_root", lambda x: x**-0.5, WIDE),
        ("reciprocal", lambda x: 1 / x, np.concatenate([WIDE, -WIDE])),
    ],
)
def test_elementary_functions_are_good_to_rounding(name, exact, points):
    got = rowwise.on_rows(lambda name, x: getattr(special, name)(x), name, points)
    np.testing.assert_allclose(got, [float(exact(mp.mpf(x))) for x in points], rtol=1e-15)


def test_normal_tails():
    x = np.concatenate([np.linspace(-30, 30, 601), [-1e4, 1e-9]])
    got = rowwise.on_rows(lambda _, x: special.log_normal_tails(x), None, x)
    np.testing.assert_allclose(got, [log_ndtr(x), log_ndtr(-x)], rtol=2e-13)


def test_elementary_functions_at_their_ends():
    def ends(_, x):
        return special.exp(x), special.log(x)

    exp, log = rowwise.on_rows(ends, None, np.array([-np.inf, -800, 0, 800, np.inf, np.nan]))
    np.testing.assert_array_equal(exp, [0, 0, 1, np.inf, np.inf, np.nan])
    np.testing.assert_allclose(log, [np.nan, np.nan, -np.inf, np.log(800), np.inf, np.nan])


@pytest.mark.parametrize("nu", [0.01, 0.5, 2.1, 8, 60])
@pytest.mark.slow
def test_compoisson_finds_every_mean(nu):
    mu = np.linspace(0.001, 3, 1000)
    at = {"count": np.log(mu), "dispersion": np.full(1000, np.log(nu))}
    p = np.hstack([sums.probabilities(families()["compoisson"], first, at) for first in range(0, 128, 16)])
    np.testing.assert_allclose(p @ np.arange(128), mu, rtol=1e-9)


def test_compoisson_past_its_largest_mean_keeps_only_zeros():
    at = {"count": np.array([29.5, 29.5, 40.0, 40.0]), "dispersion": np.zeros(4)}
    found = rowwise.log_prob(families()["compoisson"], np.array([0.0, 1, 0, 1]), at)
    np.testing.assert_allclose(found, [-np.exp(29.5), -np.exp(29.5), -np.exp(30), np.nan], rtol=1e-6)
