"""Fits to public data, against values confirmed with other software."""

import numpy as np
import pytest
from datasets import cases, public

import jaxcount as jc

CASES = cases("reference")
QUICK = {"bio_poisson_sandwich", "bio_zinb", "nitrofen_genpoisson", "housing_ordinal_weights"}


def check(fit, want):
    assert (fit.status, fit.n_obs, fit.k) == ("converged", want["n"], want["k"])
    for name in ("loglik", "aic", "bic"):
        assert getattr(fit, name) == pytest.approx(np.nan if want[name] is None else want[name], abs=1e-6, nan_ok=True)
    table = fit.tidy().set_index(["part", "term"])
    assert len(table) == len(want["coef"])
    for coef in want["coef"]:
        row = table.loc[coef["part"], coef["term"]]
        assert row.estimate == pytest.approx(coef["estimate"], abs=2e-5 * coef["std_error"])
        assert row.std_error == pytest.approx(coef["std_error"], rel=5e-5)
    extra = want.get("extra") or {}
    for key, kind in {"predicted_means": "mean", "zero_probabilities": "prob_zero"}.items():
        if extra.get(key):
            np.testing.assert_allclose(fit.predict(kind=kind)[:5], extra[key], rtol=1e-6)
    if "scale" in extra or "sigma" in extra:
        assert fit.glance().scale[0] == pytest.approx(extra.get("scale") or extra["sigma"] ** 2, rel=1e-7)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.quick] * (name in QUICK)) for name in CASES])
def test_matches_reference(name):
    case = CASES[name]
    arguments = {"family": case["family"], **case["options"]}
    if "by" not in arguments:
        return check(jc.fit(case["formula"], public(case["data"]), **arguments), case)
    fits = jc.fit_many(case["formula"], public(case["data"]), **arguments)
    assert len(fits) == len(case["groups"])
    for level, want in case["groups"].items():
        check(fits.get(**{arguments["by"]: level}), want)
    return None


@pytest.mark.parametrize(
    "name", [pytest.param("bio_poisson", marks=pytest.mark.quick), "bio_zinb", "nitrofen_genpoisson"]
)
def test_lbfgs_reaches_the_same_fit_and_leaves_newton_little_to_do(name):
    case = CASES[name]
    fit = jc.fit(case["formula"], public(case["data"]), family=case["family"], solver="lbfgs", **case["options"])
    check(fit, case)
    if name == "bio_poisson":
        assert fit.glance().evaluations[0] == 1
