"""The families by name."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from ..errors import InputError, unknown
from . import written
from .binomial import BetaBinomial, Binomial
from .compoisson import ComPoisson
from .contract import Family, Predictor
from .genpoisson import GenPoisson
from .genpoisson2 import GenPoisson2
from .geometric import Geometric
from .links import LINKS, ZERO_LINKS
from .mixture import Mixture
from .negbin import NegBin
from .negbin1 import NegBin1
from .normal import Normal
from .ordinal import ContinuationRatio, InflatedOrdinal, Ordinal
from .pig import PoissonInverseGaussian
from .poisson import Poisson
from .wrappers import Hurdle, Inflated, Truncated

BASES: dict[str, Family] = {
    "poisson": Poisson(),
    "negbin": NegBin(),
    "negbin1": NegBin1(),
    "geometric": Geometric(),
    "genpoisson": GenPoisson(),
    "genpoisson2": GenPoisson2(),
    "pig": PoissonInverseGaussian(),
    "compoisson": ComPoisson(),
    "binomial": Binomial(),
    "betabinomial": BetaBinomial(),
}
SHORT_NAMES = {"zip": "zi_poisson", "zinb": "zi_negbin", "zigp": "zi_genpoisson"}
# Other software's names, whose nearest spelling here would be another model.
_ELSEWHERE = {"nb": "negbin", "nb2": "negbin", "nbinom2": "negbin", "nb1": "negbin1", "nbinom1": "negbin1"}
WRAPPERS = {"zi": "zero-inflated {}", "hurdle": "{} hurdle", "truncated": "zero-truncated {}"}


@lru_cache(64)
def families(zero_link: str = "logit", link: str = "logit", components: int = 2) -> dict[str, Family]:
    zero, curve = ZERO_LINKS[zero_link], LINKS[link]
    named = {**BASES, "quasipoisson": Poisson(), "ols": Normal()}
    named |= {f"{name}_mixture": Mixture(BASES[name], components) for name in ("poisson", "negbin")}
    named |= {"ordinal": Ordinal(curve), "continuation_ratio": ContinuationRatio(curve)}
    named["zi_ordinal"] = InflatedOrdinal(curve, zero)
    for name, base in BASES.items():
        named[f"zi_{name}"] = Inflated(base, zero)
        named[f"hurdle_{name}"] = Hurdle(base, zero)
        named[f"truncated_{name}"] = Truncated(base)
    return named | {short: named[full] for short, full in SHORT_NAMES.items()}


_BUILT_IN = frozenset(families())
BUILT_IN_BASES = frozenset(map(type, families().values()))


def find(name: object, **variants: Any) -> Family:
    known = families(**variants)
    if isinstance(name, str) and name in known:
        return known[name]
    plain = [own for own in known if own.partition("_")[2] not in BASES]
    rule = f" Put {', '.join(f'{wrapper}_' for wrapper in WRAPPERS)} before a distribution of counts."
    if name is None:
        raise InputError(f"Give a family: there is no default. Choose from: {', '.join(plain)}.{rule}")
    if callable(name) or isinstance(name, Family):
        raise InputError(
            "A family is given by its name. Put @jc.add_family above your own, and then name it in quotes."
        )
    if ours := _ELSEWHERE.get(str(name).lower()):
        raise InputError(f"Unknown family {name!r}. Here it is called {ours!r}.")
    raise InputError(f"{unknown('family', name, known, shown=plain)}{rule}")


def in_words(name: str) -> str:
    """What a report calls a family."""
    first, _, rest = SHORT_NAMES.get(name, name).partition("_")
    if first in WRAPPERS:
        return WRAPPERS[first].format(in_words(rest))
    if rest == "mixture":
        return f"{in_words(first)} mixture"
    return "quasi-Poisson" if name == "quasipoisson" else find(name).title or name


def add_family(
    definition: Callable[..., Any] | None = None, *, name: str | None = None, predictors: Sequence[Predictor] = ()
) -> Any:
    """Make a distribution of counts available by name, and with ``zi_``, ``hurdle_`` and ``truncated_`` before it.

    Args:
        definition: A JAX function ``(y, count, ...)`` for the log-probability, whose other arguments name
            its linear predictors, or a subclass of ``Family``. Use this as its decorator.
        name: The default is the definition's own, in lower case.
        predictors: How a function's predictors are reported, if not as they are.
    """
    if definition is None:
        return partial(add_family, name=name, predictors=predictors)
    name = name or definition.__name__.lower()
    if name in {*_BUILT_IN, "all"} or not name.isidentifier() or name.partition("_")[0] in WRAPPERS:
        raise InputError(f"{name!r} is taken, or cannot name a family. Give another as name=.")
    family = definition() if isinstance(definition, type) else written.from_function(definition, predictors)
    vars(family).update(written.check(family, name))
    BASES[name] = family
    families.cache_clear()
    return definition
