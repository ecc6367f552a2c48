"""Thousands of count regressions at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.fitting import fit, fit_arrays, fit_many
    from .api.results import Fit, Fits
    from .errors import FitWarning, InputError
    from .tables.cohort import hpv_cohort
    from .tables.model import Model

__version__ = "0.1.0"
__all__ = ["Fit", "FitWarning", "Fits", "InputError", "Model", "fit", "fit_arrays", "fit_many", "hpv_cohort"]

# Names load on first use, so that the command line can answer --help without importing JAX.
_MODULES = ("errors", "tables.model", "tables.cohort", "api.fitting", "api.results")


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if hasattr(found := import_module(f".{module}", __name__), name):
            return globals().setdefault(name, getattr(found, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
