"""A model's description, checked before any data is seen."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from formulaic import Formula, SimpleFormula

from ..core.layout import Layout
from ..core.random_effects import RandomTerm
from ..engine.options import Options
from ..errors import (
    MAX_ABSORBED_FACTORS,
    MAX_GRID_NODES,
    MAX_LAG,
    MAX_NODES,
    MAX_RANDOM_EFFECTS,
    InputError,
    is_whole,
    unknown,
)
from ..families.contract import Family
from ..families.names import families, find
from ..options import COLUMN_OPTIONS, OPTIONS, ModelOptions
from . import checks, combinations
from .formula import Bar, Parsed, is_offset, parse, parse_part, variables
from .lags import lag_of, unlagged
from .names import listed


def accepts(family: str, option: str, value: Any = None) -> bool:
    found = find(family)
    # Poisson and quasi-Poisson are one distribution, told apart by name.
    if option == "scale":
        return family == "quasipoisson"
    return option not in OPTIONS or OPTIONS[option].applies(found, value)


def _not_for(option: str, names: Sequence[str], value: Any = None) -> InputError:
    what = {"zero": "A zero part", "zero_link": f"zero_link={value!r}"}.get(option, f"The option {option!r}")
    having = [name for name in families() if accepts(name, option, value)]
    having.sort(key=lambda name: "_" in name)
    listed = ", ".join(having if len(having) <= 12 else [*having[:12], "..."])
    return InputError(f"{what} does not apply to {', '.join(names)}. Leave it out, or use one of: {listed}.")


@dataclass(frozen=True, repr=False)
class Model(ModelOptions):
    """A regression to fit: ``Model("y ~ age + site | age", family="zinb", exposure="months")``.

    Args:
        formula: The outcome and count part, and optionally the zero part after ``|``. Either part may have random
            effects, such as ``(1 | site)``.
        family: The distribution, such as "poisson", "negbin", "zinb" or "hurdle_negbin".
    """

    formula: str
    _: KW_ONLY
    family: str = None  # type: ignore[assignment]  # required, but with a better error than Python's

    def __post_init__(self) -> None:
        for option, (*_, choices) in OPTIONS.items():
            if choices and getattr(self, option) not in (None, *choices):
                if not accepts(self.family, option):
                    raise _not_for(option, [self.family])
                raise unknown(option, getattr(self, option), choices)
        if not isinstance(self.small_sample, bool | np.bool_):
            raise InputError(f"small_sample is True or False, not {self.small_sample!r}.")
        object.__setattr__(self, "small_sample", bool(self.small_sample))
        binomial, bound = "trials" in self.distribution.row_data, self.parsed().trials is not None
        if bound and (not binomial or self.trials is not None):
            raise InputError("cbind(successes, failures) goes with a binomial family, in place of trials=.")
        if binomial and self.trials is None and not bound:
            raise InputError(f"{self.family} needs trials: the column, or the one number, that the count is out of.")
        if isinstance(self.trials, int | float | np.number):
            checks.trials(np.array([self.trials], float), "trials")
            object.__setattr__(self, "trials", int(self.trials))
        if self.order is not None:
            order = [str(level) for level in np.atleast_1d(self.order)]
            if len(set(order)) < max(len(order), 2):
                raise InputError(f"order lists two or more levels, each once, from lowest to highest: got {order}.")
            object.__setattr__(self, "order", order)
        for option in COLUMN_OPTIONS:
            if not isinstance(getattr(self, option), (str | int if option == "trials" else str) | None):
                raise InputError(f"{option} must be the name of a column. Put the values in the table and name them.")
        if not isinstance(self.reference, Mapping | None):
            raise InputError("reference is a dict of each factor's reference level, such as {'site': 'Tampa'}.")
        if self.reference is not None:
            plain = {
                name: level.item() if isinstance(level, np.generic) else level for name, level in self.reference.items()
            }
            object.__setattr__(self, "reference", plain or None)
        in_formula = self.parsed().zero is not None
        if in_formula and self.zero is not None:
            raise InputError("The zero part is given twice, after '|' in the formula and as zero=. Keep one.")
        for option, value in (self.arguments() | ({"zero": True} if in_formula else {})).items():
            if not accepts(self.family, option, value):
                raise _not_for(option, [self.family], value)
        if "." in str(self.nominal).replace("~", " ").split():
            raise InputError("Name the nominal terms. A '.' is not allowed there.")
        if any(map(is_offset, self._nominal_terms())):
            raise InputError("offset(...) belongs in the formula, not among the nominal terms.")
        self._tidy_numbers_and_lists()
        combinations.check(self.arguments(), bool(self.bars), self.lagged)
        self._check_random_effects()

    def _tidy_numbers_and_lists(self) -> None:
        for option, least, most in (("quadrature", 1, MAX_NODES), ("lags", 0, MAX_LAG)):
            if (value := getattr(self, option)) is not None:
                if isinstance(value, bool) or not is_whole(value, least, most):
                    what = "nodes" if option == "quadrature" else "steps"
                    raise InputError(f"{option} is a number of {what} from {least} to {most:,}, not {value!r}.")
                object.__setattr__(self, option, int(value))
        if self.absorb is not None:
            names = [self.absorb] if isinstance(self.absorb, str) else self.absorb
            sound = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
            if not sound or len(names) > MAX_ABSORBED_FACTORS:
                raise InputError(f"absorb is the name of a column, or a list of up to {MAX_ABSORBED_FACTORS} names.")
            object.__setattr__(self, "absorb", listed(names, "absorb") or None)

    def _check_random_effects(self) -> None:
        nodes = self.quadrature
        if not self.bars:
            if nodes is not None:
                raise InputError("quadrature= is for a model with random effects, such as 'y ~ x + (1 | site)'.")
            return
        if self.family in ("quasipoisson", "ols") or self.distribution.components > 1:
            instead = "Use negbin1, which has the same variance" if self.family == "quasipoisson" else "Use cluster="
            raise InputError(f"Random effects are not available for {self.family}. {instead}, or another family.")
        if self.options.cov != "model" or self.cluster or self.solver != "newton":
            raise InputError(
                "Random effects have their own errors and solver, so they do not go with cov=, cluster=, "
                "sampling_weights= or solver=. Leave those out, or the random effects."
            )
        if (nodes or 1) > 1 and len(self.groupings) > 1:
            raise InputError("quadrature= above 1 needs a single grouping factor. Leave it out.")

    @cached_property
    def bars(self) -> dict[str, Bar]:
        """Its random effects, each under the name of its design."""
        of_zero = parse(self.zero, ()).bars if self.zero is not None else ()
        bars = *self.parsed().bars, *(bar._replace(part="zero") for bar in of_zero)
        return {f"random {number}": bar for number, bar in enumerate(bars)}

    @cached_property
    def groupings(self) -> dict[str, tuple[str, ...]]:
        """The columns behind each grouping factor, under the name of its codes."""
        distinct = {frozenset(bar.group): bar.group for bar in self.bars.values()}
        return {f"group {number}": group for number, group in enumerate(distinct.values())}

    @cached_property
    def absorbed(self) -> dict[str, tuple[str, ...]]:
        """As ``groupings``. Backticks keep a name with a colon whole."""
        columns = ((name[1:-1],) if name[:1] == "`" else tuple(name.split(":")) for name in self.absorb or ())
        return {f"absorbed {number}": own for number, own in enumerate(columns)}

    @cached_property
    def lagged(self) -> bool:
        """Whether a term reads another time's row."""
        terms = (term for part in self.parts().values() for term in part)
        return any(lag_of(name)[1] is not None for name in variables(terms, ()))

    @property
    def series(self) -> tuple[str, ...]:
        """The columns that tell one series in time from another: the cluster, or the first random effect's group."""
        if self.time is None or not (groups := list(self.groupings.values())):
            return (self.cluster,) if self.time and self.cluster else ()
        return max((own for own in groups if {*own} >= {*groups[0]}), key=len)

    def layout(self, widths: Mapping[str, int], nominal: int) -> Layout:
        """Given the width of each design."""
        layout = Layout.of(self.distribution, widths, nominal, self._random_terms(widths))
        return replace(layout, absorbed=tuple(self.absorbed), firth=self.penalty is not None)

    def _random_terms(self, widths: Mapping[str, int]) -> tuple[RandomTerm, ...]:
        factors = {frozenset(group): name for name, group in self.groupings.items()}
        terms = tuple(
            RandomTerm(
                name, factors[frozenset(group)], part, widths[name], correlated or widths[name] < 2, ":".join(group)
            )
            for name, (part, _, group, correlated) in self.bars.items()
        )
        if (count := sum(len(term.entries) for term in terms)) > MAX_RANDOM_EFFECTS:
            raise InputError(
                f"The random effects have {count:,} SDs and correlations, and the limit is {MAX_RANDOM_EFFECTS}. "
                "The grouping column comes after the bar, as in (1 + t | id). Use fewer slopes, or no correlations."
            )
        if (self.quadrature or 1) ** sum(term.effects for term in terms) > MAX_GRID_NODES:
            raise InputError(
                f"quadrature={self.quadrature} for each effect makes over {MAX_GRID_NODES:,} nodes. Use fewer."
            )
        return terms

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in self.arguments().items() if name != "formula")
        return f"Model({self.formula!r}, {', '.join(options)})"

    def arguments(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        given = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        return {"formula": self.formula, "family": self.family} | given

    def record(self) -> dict[str, Any]:
        """What is stored with its results."""
        return self.arguments() | ({"fingerprint": mark} if (mark := self.distribution.fingerprint) else {})

    @property
    def row_columns(self) -> list[str]:
        """The columns that options and grouping factors name."""
        named = [name for option in COLUMN_OPTIONS if isinstance(name := getattr(self, option), str)]
        return named + self.group_columns

    @property
    def group_columns(self) -> list[str]:
        return list(dict.fromkeys(name for group in (self.groupings | self.absorbed).values() for name in group))

    def columns(self, known: Container[str]) -> list[str]:
        """Those that its right-hand sides and options name."""
        parts = *self.parts().values(), self.parsed().trials or ()
        return unlagged(variables((term for terms in parts for term in terms), known), known) + self.row_columns

    def removed(self) -> list[Any]:
        """The terms that its formulas subtract."""
        texts = filter(None, (self.formula, self.zero, self.dispersion))
        return [term for text in texts for term in parse(text, ()).removed]

    def same_distribution(self, other: Model) -> bool:
        """Whether the two differ at most in how they are fitted and how their errors are found."""

        def meaning(model: Model) -> Any:
            parts = {part: set(map(str, terms)) for part, terms in model.parts().items()}
            bars = [(bar.part, bar.group, bar.correlated) for bar in model.bars.values()]
            options = model.exposure, model.offset, model.reference, model.trials, model.nominal, model.order, bars
            return model.distribution, str(model.parsed().outcome), str(model.parsed().trials), parts, options

        return meaning(self) == meaning(other)

    @cached_property
    def distribution(self) -> Family:
        """Kept, so that a user's own family travels with the model to a worker."""
        variants = {name: value for name in ("zero_link", "link", "components") if (value := getattr(self, name))}
        return find(self.family, **variants)

    @property
    def options(self) -> Options:
        sampling = self.sampling_weights is not None
        cov: Any = self.cov or ("cluster" if self.cluster else "sandwich" if sampling else "model")
        scale: Any = (self.scale or "pearson") if self.family == "quasipoisson" else None
        return Options(
            cov,
            sampling,
            scale,
            "lbfgs" if self.solver == "lbfgs" else "newton",
            self.quadrature,
            self.lags,
            self.correlation,
            small_sample=self.small_sample,
        )

    def parsed(self, columns: tuple[str, ...] = ()) -> Parsed:
        return parse(self.formula, columns)

    def parts(self, columns: tuple[str, ...] = ()) -> dict[str, Any]:
        """The terms of each part that has more than an intercept, and of each random effect.

        A "." stands for ``columns``.
        """
        parsed = self.parsed(columns)
        found = {"count": parsed.count, "zero": parsed.zero}
        for part in ("zero", "dispersion"):
            if getattr(self, part) is not None:
                found[part] = parse_part(getattr(self, part), part, columns)
        if self.distribution.link == "cumulative":
            # The thresholds are its intercept, so its factors are coded as if it had one.
            ordered = dict.fromkeys([*Formula("1"), *self._nominal_terms(), *parsed.count])
            found["count"] = SimpleFormula(ordered, _ordering="none")
        found |= {p.name: found.get(p.like) for p in self.distribution.predictors if p.like}
        absent = [part for part, terms in found.items() if terms is None or str(terms) == "1"]
        found = {part: own for part, own in found.items() if part not in absent or part in self.distribution.mean_parts}
        return found | {name: bar.effects for name, bar in self.bars.items()}

    def _nominal_terms(self) -> list[Any]:
        terms = () if self.nominal is None else parse_part(self.nominal, "nominal", ())
        return [term for term in terms if str(term) != "1"]

    def nominal_columns(self, terms: Sequence[str]) -> int:
        """How many of the count part's columns, given the term of each, have a slope for each threshold."""
        nominal = set(map(str, self._nominal_terms()))
        return sum(term in nominal for term in terms)


Model.__doc__ = f"{Model.__doc__}" + "".join(f"    {name}: {own.about}\n" for name, own in OPTIONS.items())


def one_model(model: str | Model, family: str | None, options: Mapping[str, Any]) -> Model:
    if wrong := [option for option in options if option not in OPTIONS]:
        raise unknown("option", wrong[0], OPTIONS)
    if isinstance(model, Model):
        return replace(model, family=family or model.family, **options)
    if isinstance(family, list | tuple):
        raise InputError(
            "Give one family here. To fit several, give fit_many or compare one formula, or each Model its own family."
        )
    return Model(model, family=family, **options)  # type: ignore[arg-type]


def by_family(model: str | Model, names: Sequence[str], options: Mapping[str, Any]) -> dict[str, Model]:
    """A model for each family, each with the options that it has."""
    if not names or len(set(names)) < len(names):
        raise InputError(f"List one or more families, each once: got {list(names)}.")
    if isinstance(model, Model):
        own = {option: getattr(model, option) for option in OPTIONS}
        model, options = model.formula, own | dict(options)
    given = {option: value for option, value in options.items() if value is not None}
    parsed = parse(model, ())
    for option in [*given, *(["zero"] if parsed.zero is not None else [])]:
        if not any([accepts(name, option, given.get(option)) for name in names]):
            raise _not_for(option, names, given.get(option))
    return {
        name: one_model(
            model if accepts(name, "zero") else parsed.without_zero,
            name,
            {option: value for option, value in given.items() if accepts(name, option, value)},
        )
        for name in names
    }


def named_models(models: Any, family: Any, options: Mapping[str, Any]) -> dict[Any, Model]:
    """The models of a call by name. A lone model's name is None."""
    if isinstance(models, list | tuple):
        raise InputError("Give several models as a dict, so that each has a name: {'small': ..., 'large': ...}.")
    if isinstance(models, Mapping):
        if not models:
            raise InputError("The dict of models is empty.")
        return {name: one_model(model, family, options) for name, model in models.items()}
    if family is None or isinstance(family, str):
        return {None: one_model(models, family, options)}
    return by_family(models, list(family), options)
