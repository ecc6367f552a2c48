"""Thousands of count regressions at once."""

# The rest is lazy, so that --help need not import JAX. This notes which code the process started with.
from . import source as source
lazy from . import pure
lazy from .api.comparison import Comparison, compare
lazy from .api.describe import describe_counts, incidence_rates
lazy from .api.fit import Fit
lazy from .api.fits import Fits, load
lazy from .api.fitting import fit, fit_arrays, fit_many
lazy from .api.hypotheses import (
    HypothesisTest,
    dispersion_test,
    lr_test,
    proportional_odds_test,
    vuong_test,
    zero_inflation_test,
)
lazy from .api.paper import table
lazy from .errors import FitWarning, InputError, ReplicateError
lazy from .families.contract import Family, Predictor
lazy from .families.names import add_family
lazy from .files.read import read
lazy from .files.write import write
lazy from .inputs.cohort import hpv_cohort
lazy from .inputs.model import Model
lazy from .runtime.cache import enable_cache
lazy from .studies.power import Power, power
lazy from .studies.simulator import Simulator
lazy from .studies.study import Study, open_study
lazy from .studies.sweep import sweep

__version__ = "0.2.0"
__all__ = [
    "Comparison",
    "Family",
    "Fit",
    "FitWarning",
    "Fits",
    "HypothesisTest",
    "InputError",
    "Model",
    "Power",
    "Predictor",
    "ReplicateError",
    "Simulator",
    "Study",
    "add_family",
    "compare",
    "describe_counts",
    "dispersion_test",
    "enable_cache",
    "fit",
    "fit_arrays",
    "fit_many",
    "hpv_cohort",
    "incidence_rates",
    "load",
    "lr_test",
    "open_study",
    "power",
    "proportional_odds_test",
    "pure",
    "read",
    "sweep",
    "table",
    "vuong_test",
    "write",
    "zero_inflation_test",
]
