"""Firth's penalty, against brglm2, logistf and the formulas for two arms."""

import numpy as np
import pandas as pd
import pytest
from datasets import DESIGNS, assert_pinned, assert_same_fit, public, simulated
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxcount as jc

ARMS = pd.DataFrame({"arm": np.arange(40) % 2, "y": np.r_[[2, 0] * 3, [0] * 34]})


def test_an_empty_arm_gains_half_an_event(tmp_path):
    assert "penalty='firth'" in jc.fit("y ~ arm", ARMS, family="poisson").message
    assert "firth" not in jc.fit("y ~ arm", ARMS, family="poisson", cov="sandwich").message
    fit = jc.fit("y ~ arm", ARMS, family="poisson", penalty="firth")
    row = fit.tidy().iloc[1]
    assert (row.estimate, row.std_error**2) == pytest.approx((np.log(0.5 / 6.5), 1 / 0.5 + 1 / 6.5), 1e-5)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(ARMS.y, fit.predict()).sum())

    def ratio(slope):
        return 2 * (6.5 * np.log(6.5 / 7 * (1 + np.exp(slope))) + 0.5 * np.log(0.5 / 7 * (1 + np.exp(-slope))))

    assert row.p_value == pytest.approx(stats.chi2.sf(ratio(0), 1), 1e-4)
    fit.save(tmp_path / "m.json")
    pd.testing.assert_frame_equal((saved := jc.load(tmp_path / "m.json")).tidy(), fit.tidy())
    for level in (0.8, 0.95, 0.99):
        ends, without_rows = (own.tidy(level=level)[["conf_low", "conf_high"]].to_numpy()[1] for own in (fit, saved))
        assert_allclose(ratio(ends), stats.chi2.ppf(level, 1), 1e-3)
        assert_allclose(without_rows - row.estimate, ends - row.estimate, 0.04)


@pytest.mark.slow
def test_ratio_tests_use_the_larger_models_penalty():
    null, fit = (jc.fit(formula, ARMS, family="poisson", penalty="firth") for formula in ("y ~ 1", "y ~ arm"))
    assert_allclose(
        [jc.lr_test(null, fit).p_value, fit.term_tests(method="lr").p_value[0]], fit.tidy().p_value[1], 1e-4
    )


@pytest.mark.slow
def test_it_matches_brglm2_and_logistf():
    ships, herds, options = public("ships").query("year < 70"), public("cbpp").query("herd > 7"), {"penalty": "firth"}
    assert_pinned(
        jc.fit("incidents ~ type", ships, family="poisson", exposure="service", **options).tidy(), "firth, poisson"
    )
    assert_pinned(
        jc.fit("incidence ~ C(period)", herds, family="binomial", trials="size", **options).tidy(), "firth, binomial"
    )
    table = jc.fit(
        "I(y > 12) ~ I(lbase > 0) + lage + V4", public("epil"), family="binomial", trials=1, **options
    ).tidy()
    for name, values in DESIGNS["firth, profile"].items():
        assert_allclose(table[name], values, 1e-3, 1e-12)


@pytest.mark.slow
def test_the_negative_binomial_maximises_its_penalised_likelihood():
    data = simulated(n=40).assign(arm=np.arange(40) % 4 == 0).eval("y = y * ~arm")
    X, first = np.column_stack([np.ones(40), data.arm]), jc.fit("y ~ arm", data, family="negbin").tidy().estimate[2]

    def loss(theta):
        mu, size = np.exp(X @ theta[:2]), np.exp(-theta[2])
        penalty = np.linalg.slogdet(X.T * (mu / (1 + first * mu)) @ X)[1] / 2
        return -stats.nbinom.logpmf(data.y, size, size / (size + mu)).sum() - penalty

    best = optimize.minimize(loss, np.zeros(3), method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-13}).x
    fits = jc.fit_many(
        "~ arm",
        data.assign(few=data.y.clip(0, 1), none=0),
        outcomes=["y", "few", "none"],
        family="negbin",
        penalty="firth",
    )
    assert_allclose(fits.params[0], [*best[:2], np.exp(best[2])], 1e-4)
    assert list(fits.status) == ["converged", "boundary", "degenerate"]
    assert_allclose(
        fits.params[1, :2], jc.fit("I(y > 0) ~ arm", data, family="poisson", penalty="firth").tidy().estimate, 1e-5
    )
    assert_same_fit(fits[0], jc.fit("y ~ arm", data, family="negbin", penalty="firth"))


@pytest.mark.slow
def test_one_event_does_not_send_the_dispersion_away():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"id": np.arange(520) // 13, "y": 1 * (np.arange(520) % 13 == 0)})
    data[["a", "b", "c", "d"]] = rng.normal(size=(520, 4))
    table = jc.fit_many("y ~ a + b + c + d", data, family="negbin", penalty="firth", by="id").tidy()
    assert table.query("term == 'alpha'").estimate.max() < 2
    count = table.query("part == 'count'")
    assert ((count.conf_high - count.conf_low) / count.std_error < 250).all()


@pytest.mark.slow
def test_a_sweep_is_summarised_by_the_penalised_tests():
    def generate(rng):
        return {"arm": ARMS.arm, "y": rng.poisson(0.3 - 0.27 * ARMS.arm)}

    study = jc.sweep(generate, "y ~ arm", family="poisson", penalty="firth", replicates=100)
    rows = study.tidy().query("term == 'arm'")
    assert study.performance().rejection_rate[1] == pytest.approx((rows.p_value <= 0.05).mean())
    assert (rows.p_value <= 0.05).sum() > (abs(rows.estimate) > 1.96 * rows.std_error).sum()
