"""Inputs on which count-regression software often goes wrong."""

import re

import numpy as np
import pandas as pd
import pytest
from datasets import FOLDER, assert_same_fit, cases, slow_but

import jaxcount as jc

CASES = cases("hard")


def check(fit, want):
    assert (fit.status, fit.n_obs) == (want["status"], want["n"])
    assert fit.loglik == pytest.approx(want.get("loglik", np.nan), abs=2e-6, nan_ok=True)
    table = fit.tidy().set_index(["part", "term"])
    for coef in want.get("coef", []):
        row, error = table.loc[coef["part"], coef["term"]], coef["std_error"]
        assert row.estimate == pytest.approx(coef["estimate"], abs=1e-4 * (error or 0))
        assert row.std_error == pytest.approx(error or np.nan, rel=1e-4, nan_ok=True)
    for coef in want.get("unidentified", []):
        row = table.loc[coef["part"], coef["term"]]
        assert not np.isfinite(row[["estimate", "std_error"]].astype(float)).any()
        assert np.isnan(row.p_value) or np.isinf(row.estimate)
        if fit.status != "boundary":
            assert re.search(rf"(?<!\w){re.escape(coef['term'])}(?!\w)", fit.message)


@pytest.mark.parametrize("name", slow_but(CASES, "poisson_joint_separation"))
@pytest.mark.usefixtures("both_ways")
def test_hard_case_alone_and_in_a_batch(name):
    case, data = CASES[name], pd.read_csv(FOLDER / "hard" / f"{name}.csv")
    model, want = jc.Model(case["formula"], family=case["family"], **case["options"]), case["expect"]
    if "error_names" in want:
        with pytest.raises(jc.InputError, match=want["error_names"]):
            jc.fit(model, data)
        return
    fit = jc.fit(model, data)
    check(fit, want)
    if case.get("lower_maximum") and name != "negbin_false_boundary":
        assert "More than one maximum" in fit.message

    rng = np.random.default_rng(0)
    copies = [data.sample(frac=share, random_state=rng).assign(copy=i) for i, share in enumerate([0.5, 1, 0.05])]
    assert_same_fit(jc.fit_many(model, pd.concat(copies), by="copy").get(copy=1), fit, status=[want["status"]])

    if "error_names" in (new := case.get("predict", {})):
        with pytest.raises(jc.InputError, match=new["error_names"]):
            fit.predict(pd.DataFrame(new["rows"]))
    elif new:
        np.testing.assert_allclose(fit.predict(pd.DataFrame(new["rows"])), new["mean"], rtol=1e-6)
