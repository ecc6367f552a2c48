"""The example scripts and the code in the manual run as written."""

import re
import runpy
from pathlib import Path

import pytest

import jaxcount as jc

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parent.parent
PAGES = ("fitting", "tutorial", "across-fits", "sweeps", "random-effects", "time", "designs", "tables", "pipelines")
SAYS = {
    "ehr_lab_orders": "Use the zero-inflated negative binomial model",
    "hpv_cohort": "no evidence that zinb fits better than negbin",
    "asthma_length_of_stay": "The data are overdispersed",
    "hospital_sites": "of 54 hospitals stand apart",
    "cluster_trial_power": "needs a size outside those tried",
    "air_pollution": "Use the zero-inflated Poisson model",
    "air_pollution_cities": "which the pooled interval covers",
    "generalized_poisson_or_ordinal": "Use the generalized Poisson model",
    "study_generalized_poisson_or_ordinal": "bias grows to -0.3",
    "study_misspecified_poisson": "BIC keeps x3 under negbin in 0.0%",
    "study_score_test": "score test with one mean",
}


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example_reaches_its_conclusion(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script.name, "10"])
    monkeypatch.setattr(jc.Comparison, "tests", lambda self, tests=jc.Comparison.tests, **_: tests(self, replicates=19))
    runpy.run_path(str(script), run_name="__main__")
    assert SAYS[script.stem] in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == set(re.findall(r"\w+\.(?:png|html)", script.read_text()))


@pytest.mark.parametrize("page", ["README", *(f"docs/{name}" for name in PAGES)])
def test_the_manuals_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / f"{page}.md").read_text(), re.DOTALL), {}
    exec("\n".join(blocks), names)
    assert len(names.get("fits", names.get("study")).glance()) > 1
