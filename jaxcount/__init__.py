"""Thousands of count regressions at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# The other modules load when first used, so this one notes which code the process started with.
from . import source as source

if TYPE_CHECKING:
    from . import pure
    from .api.comparison import Comparison, compare
    from .api.describe import describe_counts, incidence_rates
    from .api.fit import Fit
    from .api.fits import Fits, load
    from .api.fitting import fit, fit_arrays, fit_many
    from .api.hypotheses import (
        HypothesisTest,
        dispersion_test,
        lr_test,
        proportional_odds_test,
        vuong_test,
        zero_inflation_test,
    )
    from .errors import FitWarning, InputError, ReplicateError
    from .families.contract import Family, Predictor
    from .families.names import add_family
    from .files.read import read
    from .files.write import write
    from .inputs.cohort import hpv_cohort
    from .inputs.model import Model
    from .runtime.cache import enable_cache
    from .studies.power import Power, power
    from .studies.simulator import Simulator
    from .studies.study import Study, open_study
    from .studies.sweep import sweep

__version__ = "0.1.0"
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
    "vuong_test",
    "write",
    "zero_inflation_test",
]

# Names load on first use, so that the command line can answer --help without importing JAX.
_MODULES = (
    "errors",
    "families.names",
    "runtime.cache",
    "inputs.cohort",
    "files.read",
    "files.write",
    "api.fitting",
    "api.fits",
    "api.hypotheses",
    "api.describe",
    "api.comparison",
    "studies.sweep",
    "studies.study",
    "studies.power",
)


def __getattr__(name: str) -> Any:
    if name == "pure":
        return import_module(".pure", __name__)
    for module in _MODULES if name in __all__ else ():
        if hasattr(found := import_module(f".{module}", __name__), name):
            return globals().setdefault(name, getattr(found, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
