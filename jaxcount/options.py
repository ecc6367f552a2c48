"""Each option of a model, defined once for ``Model``, the fitting functions and the command line.

Nothing here imports JAX, so that --help is instant.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from .errors import MAX_COMPONENTS


class Option(NamedTuple):
    # How the command line shows its value. One with no such form has a flag of its own kind.
    metavar: str
    about: str
    # Whether a family can take it with this value.
    applies: Callable[[Any, Any], bool] = lambda family, value: True
    choices: tuple[Any, ...] = ()

    @property
    def names_column(self) -> bool:
        return self.metavar in ("COL", "COL|N")

    @property
    def is_number(self) -> bool:
        return self.metavar in ("N", "COL|N")


def _option(*described: Any, default: Any = None, choices: tuple[Any, ...] = (), hashed: bool = True) -> Any:
    return field(default=default, hash=hashed, metadata={"option": Option(*described)._replace(choices=choices)})


def _with_part(name: str) -> Callable[[Any, Any], bool]:
    return lambda family, _: any(predictor.name == name for predictor in family.predictors)


def _takes_zero_link(family: Any, link: Any) -> bool:
    return _with_part("zero")(family, link) and not (link == "cloglog" and family.inflated)


def _ordinal(family: Any, _: Any) -> bool:
    return family.link == "cumulative"


@dataclass(frozen=True, repr=False, kw_only=True)
class ModelOptions:
    zero: str | None = _option("FORMULA", 'the probability of a zero, such as "~ age"', _with_part("zero"))
    zero_link: str | None = _option(
        "LINK",
        "logit (default) or probit; for a hurdle also cloglog, which takes the offset",
        _takes_zero_link,
        choices=("logit", "probit", "cloglog"),
    )
    dispersion: str | None = _option(
        "FORMULA", "for log(alpha), or for the generalized Poisson's log(variance / mean)", _with_part("dispersion")
    )
    exposure: str | None = _option(
        "COL", "a column whose log is added to the count part", lambda family, _: family.link == "log"
    )
    offset: str | None = _option("COL", "a column that is added to the count part")
    weights: str | None = _option("COL", "a column of frequencies: each row stands for that many")
    sampling_weights: str | None = _option(
        "COL", "a column of survey or inverse-probability weights, which give robust errors and no AIC"
    )
    scale: str | None = _option(
        "KIND", "pearson (default) or deviance, for quasipoisson", choices=("pearson", "deviance")
    )
    cov: str | None = _option(
        "KIND",
        "model (default), sandwich, cluster, or hac for Newey and West's errors",
        choices=("model", "sandwich", "cluster", "hac"),
    )
    cluster: str | None = _option("COL", "a column of cluster labels, for cluster errors")
    time: str | None = _option("COL", "each row's place in time within its group or cluster: a number or a date")
    lags: int | None = _option("N", "how many steps of time hac errors reach; the default grows with the rows")
    correlation: str | None = _option(
        "KIND", "exchangeable or ar1: GEE, with this correlation in each cluster", choices=("exchangeable", "ar1")
    )
    absorb: str | Sequence[str] | None = _option(
        "COL[,COL...]", "factors whose levels each get an intercept that is not reported; a:b crosses two", hashed=False
    )
    penalty: str | None = _option("KIND", "firth, for finite estimates with less bias", choices=("firth",))
    reference: Mapping[str, Any] | None = _option("", "the reference level of factors, by column", hashed=False)
    trials: str | int | None = _option(
        "COL|N",
        "what a binomial count is out of: a column, or one number",
        lambda family, _: "trials" in family.row_data,
    )
    components: int | None = _option(
        "N",
        "of a mixture (default 2)",
        lambda family, _: family.components > 1,
        choices=tuple(range(2, MAX_COMPONENTS + 1)),
    )
    link: str | None = _option(
        "LINK",
        "of an ordinal family: logit (default), probit or cloglog",
        _ordinal,
        choices=("logit", "probit", "cloglog"),
    )
    nominal: str | None = _option("FORMULA", "the terms whose ordinal slopes differ by threshold", _ordinal)
    order: Sequence[Any] | None = _option(
        "A,B[,...]", "an ordinal outcome's levels, lowest first", _ordinal, hashed=False
    )
    quadrature: int | None = _option(
        "N", "nodes for each random effect: 1 is Laplace's approximation, and the default is enough to be exact"
    )
    solver: str = _option(
        "NAME",
        "newton (default), or lbfgs to approach the maximum first",
        default="newton",
        choices=("newton", "lbfgs"),
    )
    small_sample: bool = _option(
        "", "without it, tests and intervals are the large-sample ones that other software prints", default=True
    )


OPTIONS: dict[str, Option] = {own.name: own.metadata["option"] for own in fields(ModelOptions)}
COLUMN_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.names_column)
