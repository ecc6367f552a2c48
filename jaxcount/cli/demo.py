"""jaxcount demo"""

import argparse
import textwrap
import time
import warnings

from ..api.fits import Fits
from ..api.fitting import fit_many
from ..errors import FitWarning
from ..inputs.cohort import hpv_cohort

_FORMULA = "~ age + partners + circumcised"
_FAMILIES = ["poisson", "negbin", "zip", "zinb"]


def run(args: argparse.Namespace) -> None:
    cohort = hpv_cohort()
    types = [name for name in cohort if name.startswith("hpv")]
    print(f"A simulated HPV cohort: {len(cohort)} men, {len(types)} virus types, 3 countries.")
    print(f"New infections {_FORMULA}, per month of follow-up.\nCompiling and fitting...\n", flush=True)

    def timed() -> tuple[Fits, float]:
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            fits = fit_many(_FORMULA, cohort, family=_FAMILIES, outcomes=types, by="country", exposure="months")
        return fits, time.perf_counter() - began

    (fits, first), (_, again) = timed(), timed()
    print(fits.summary())

    commonest = cohort[types].sum().idxmax()
    ratios = fits.tidy(exponentiate=True).query("outcome == @commonest and model == 'negbin' and term == 'circumcised'")
    print(f"\nRate ratio of circumcision for {commonest}, the commonest type here (negbin; the truth is 0.82):")
    for row in ratios.itertuples():
        print(f"  {row.country:8}{row.estimate:.2f}  (95% interval {row.conf_low:.2f} to {row.conf_high:.2f})")

    hard = fits.glance().query("status == 'separated'").iloc[0]
    print(f"\nRare types make hard fits, and each says why. {hard.outcome} in {hard.country}, {hard.model}:")
    print(textwrap.fill(hard.message, 96, initial_indent="  ", subsequent_indent="  "))
    print(f"\n{len(fits)} fits took {first:.1f} s with compilation, and {again:.2f} s when run again.")
