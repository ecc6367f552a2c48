"""The families by name."""

from .contract import Family
from .genpoisson import GenPoisson
from .geometric import Geometric
from .links import LOGIT, ZeroLink
from .negbin import NegBin
from .negbin1 import NegBin1
from .normal import Normal
from .ordinal import Ordinal
from .poisson import Poisson
from .wrappers import Hurdle, Inflated, Truncated

BASES: dict[str, Family] = {
    "poisson": Poisson(),
    "negbin": NegBin(),
    "negbin1": NegBin1(),
    "geometric": Geometric(),
    "genpoisson": GenPoisson(),
}
SHORT_NAMES = {"zip": "zi_poisson", "zinb": "zi_negbin", "zigp": "zi_genpoisson"}


def families(zero_link: ZeroLink = LOGIT) -> dict[str, Family]:
    named = {**BASES, "quasipoisson": Poisson(), "ordinal": Ordinal(), "ols": Normal()}
    for name, base in BASES.items():
        named[f"zi_{name}"] = Inflated(base, zero_link)
        named[f"hurdle_{name}"] = Hurdle(base, zero_link)
        named[f"truncated_{name}"] = Truncated(base)
    return named | {short: named[full] for short, full in SHORT_NAMES.items()}
