"""Observed over expected counts, and the limits that flag a site."""

import numpy as np
import pandas as pd
import pytest
from datasets import public
from numpy.testing import assert_allclose
from scipy import stats

import jaxcount as jc

STAYS = "los ~ hmo + white + C(type)"


def sites(replicates, sd=0.0, alpha=0.5):
    rng, site = np.random.default_rng(0), np.arange(30).repeat(np.arange(30) + 5)
    X = np.column_stack([np.ones(len(site)), rng.normal(size=(2, len(site))).T])
    mean = np.exp(X @ [0.5, 0.4, 0] + sd * rng.normal(size=(replicates, 30))[:, site])
    return rng.poisson(mean * rng.gamma(1 / alpha, alpha, mean.shape)), X, site


def test_plain_limits_are_poissons():
    data = public("medpar")
    fit = jc.fit(STAYS, data, family="poisson")
    table = fit.observed_expected("provnum", overdispersion=None, adjust=None)
    totals = data.assign(mean=fit.predict()).groupby("provnum")[["los", "mean"]].sum()
    assert_allclose(table[["observed", "expected"]], totals)
    tails = stats.poisson.cdf(totals.los, totals["mean"]), stats.poisson.sf(totals.los - 1, totals["mean"])
    assert_allclose(table.p_value, np.minimum(2 * np.minimum(*tails), 1), 1e-3)
    for own in (table, usual := fit.observed_expected("provnum"), fit.observed_expected("provnum", adjust="bh")):
        assert list(own.flagged) == list(~own.ratio.between(own.limit_low, own.limit_high))
    assert table.flagged.sum() > 25
    assert usual.flagged.sum() < 4
    assert len(fit.plot("funnel", by="provnum").axes[0].texts) == usual.flagged.sum()


@pytest.mark.parametrize("sd", [0, 0.3])
def test_alike_sites_are_not_flagged_and_an_outlier_is(sd):
    y, X, site = sites(400, sd)
    flagged = jc.fit_arrays(y, X, family="poisson").observed_expected(site).groupby("fit").flagged.any()
    assert flagged.mean() < 0.075
    table = jc.fit_arrays(y * np.where(site == 20, 3 + 10 * sd, 1), X, family="poisson").observed_expected(site)
    assert table.query("site == 20").flagged.mean() > 0.7


def test_a_saved_model_judges_new_rows(tmp_path):
    data = public("medpar").assign(half=lambda own: own.provnum % 2)
    fits = jc.fit_many("los ~ hmo + white", data, family="poisson", by="half")
    fits.save(tmp_path / "m.json")
    pd.testing.assert_frame_equal(
        jc.load(tmp_path / "m.json").observed_expected("provnum", data), fits.observed_expected("provnum")
    )
    # A rise in every site is no difference between them.
    later = fits.observed_expected("provnum", data.assign(los=2 * data.los))
    assert later.sd_between.max() < 1.2 * fits.observed_expected("provnum").sd_between.max()
    with pytest.raises(jc.InputError, match="adjusts for 'hmo' itself"):
        fits.observed_expected("hmo")


@pytest.mark.slow
def test_shrunken_ratios_are_the_random_effects():
    fit = jc.fit("los ~ hmo + white + (1 | provnum)", public("medpar"), family="negbin")
    table, effects = fit.observed_expected("provnum"), fit.random_effects()
    assert_allclose(
        table[["shrunken", "shrunken_low", "shrunken_high"]], np.exp(effects[["estimate", "conf_low", "conf_high"]])
    )
    assert table.expected.sum() == pytest.approx(fit.predict(random="zero").sum())
