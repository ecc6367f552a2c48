"""Robust covariances, against numerical scores of SciPy's distributions and against statsmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from datasets import FAMILIES, assert_same_table, formula, simulated, slow_but
from scipy import special, stats

import jaxcount as jc


def textbook(family, data, p):
    """Each row's log-probability at the parameters of tidy(), in its order."""
    y, X = data.y.to_numpy(), np.column_stack([np.ones(len(data)), data.x, data.g == "b", data.g == "c"])
    if family == "ordinal":
        cuts, eta = np.r_[-np.inf, p[3:], np.inf], X[:, 1:] @ p[:3]
        return np.log(special.expit(cuts[y + 1] - eta) - special.expit(cuts[y] - eta))
    if family == "ols":
        return stats.norm.logpdf(y, X @ p)
    mu = np.exp(X @ p[:4])
    if family == "genpoisson":
        rate = mu * (1 - p[4]) + p[4] * y
        return np.log(mu * (1 - p[4]) / rate) + stats.poisson.logpmf(y, rate)
    size = {"negbin1": mu / p[-1], "geometric": 1}.get(family, 1 / p[-1])
    base = stats.poisson(mu) if family.endswith(("poisson", "zip")) else stats.nbinom(size, size / (size + mu))
    value = base.logpmf(y) - (base.logsf(0) if family.startswith(("truncated", "hurdle")) else 0)
    if not family.startswith(("zi", "hurdle")):
        return value
    pi = special.expit(X[:, :2] @ p[4:6])
    return np.where(y > 0, np.log1p(-pi) + value, np.log(pi + family.startswith("zi") * (1 - pi) * np.exp(value)))


def jacobian(function, p, step):
    return np.stack([(function(p + move) - function(p - move)) / (2 * step) for move in step * np.eye(len(p))], axis=-1)


# Each compiles anew, and those left out have no kind of parameter that these lack.
KINDS = [name for name in FAMILIES if name not in ("truncated_negbin", "geometric", "negbin1", "hurdle_poisson")]


@pytest.mark.parametrize("family", slow_but(KINDS, "poisson", "quasipoisson"))
def test_sandwich_cluster_and_sampling_covariances(family):
    data = simulated(family, 600).assign(w=1, s=np.random.default_rng(0).uniform(0.2, 3, 600))
    for options in (
        {"cov": "sandwich", "weights": "w"},
        {"cluster": "site", "weights": "w"},
        {"sampling_weights": "s"},
    ):
        result = jc.fit(formula(family), data, family=family, small_sample=False, **options)
        p, w = result.tidy().estimate.to_numpy(), data[options.get("weights", "s")].to_numpy()

        def scores(p, w=w):
            return w[:, None] * jacobian(lambda p: textbook(family, data, p), p, 1e-5)

        bread, rows = np.linalg.inv(jacobian(lambda p: scores(p).sum(axis=0), p, 1e-4)), scores(p)
        assert np.abs(bread @ rows.sum(axis=0)).max() < 1e-6
        if "cluster" in options:
            rows = np.stack([rows[data.site == site].sum(axis=0) for site in range(6)]) * np.sqrt(6 / 5)
        want = bread @ rows.T @ rows @ bread
        np.testing.assert_allclose(result.vcov(), want, rtol=1e-3, atol=1e-4 * np.diag(want).min())


def test_cluster_errors_match_statsmodels():
    data = simulated().assign(w=1)
    theirs = smf.poisson("y ~ x + g", data).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": data.site, "use_correction": False}
    )
    ours = (
        jc.fit("y ~ x + g", data, family="poisson", cluster="site", weights="w", small_sample=False)
        .tidy()
        .set_index("term")
    )
    np.testing.assert_allclose(ours.std_error, theirs.bse[ours.index] * np.sqrt(6 / 5), rtol=1e-5)


def test_one_cluster_gives_no_errors():
    result = jc.fit("y ~ x + g", simulated().assign(site=1, w=1), family="poisson", cluster="site", weights="w")
    assert result.tidy().std_error.isna().all()
    assert "only one cluster" in result.message


@pytest.mark.slow
def test_sampling_weights_have_no_scale_and_no_information_criteria():
    data = simulated().assign(s=np.random.default_rng(0).uniform(0.2, 3, 300))
    small, large = (
        jc.fit("y ~ x + g", data.assign(s=data.s * k), family="negbin", sampling_weights="s") for k in (1e-9, 1e6)
    )
    assert_same_table(small.tidy(), large.tidy())
    assert small.n_obs == 300
    assert np.isnan([small.loglik, small.aic, small.bic]).all()


def test_least_squares_uses_t_and_any_scale_of_outcome():
    data = simulated(n=30).assign(y=lambda d: 1e9 + (d.y - 5.5) * 1e3)
    ours, theirs = jc.fit("y ~ x + g", data, family="ols"), smf.ols("y ~ x + g", data).fit()
    table = ours.tidy(level=0.9).set_index("term")
    np.testing.assert_allclose(table.p_value, theirs.pvalues[table.index], rtol=1e-5)
    np.testing.assert_allclose(table[["conf_low", "conf_high"]], theirs.conf_int(0.1).loc[table.index], rtol=1e-5)
    assert ours.loglik == pytest.approx(theirs.llf)


def test_clusters_that_each_have_a_coefficient_give_no_errors():
    result = jc.fit("y ~ g", simulated(), family="poisson", cluster="g")
    assert result.tidy().p_value.isna().all()
    assert "no variation" in result.message
