"""Each fit's status in words: what happened, and what to try."""

import numpy as np

from ..core.status import FailureReason, Status
from ..engine.estimates import CoefStatus
from ..engine.inference.crowding import is_crowded
from ..errors import MAX_COLUMNS, MAX_ORDINAL_LEVELS
from ..families.negbin import NegBin
from ..inputs.combinations import takes_firth
from .fitted import FittedModel
from .terms import terms

STATUS_NAMES = tuple(status.name.lower() for status in Status)
_MOST_NAMED = 8
_RANDOM_PARTS = {"random", "zero_random"}
MANY_LEVELS = (
    f"The ordinal outcome has too many distinct values. The limit is {MAX_ORDINAL_LEVELS}, and fewer if slopes for "
    f"every threshold would need over {MAX_COLUMNS:,} coefficients. Group them, or use a count family."
)
_DEGENERATE = {
    FailureReason.NO_ROWS: (
        "No row is complete, so nothing can be estimated. Look for a column that is missing throughout, or weights "
        "that are all 0."
    ),
    FailureReason.ALL_ZERO: (
        "Every count is zero, so nothing can be estimated. Pool groups or outcomes, or report an exact upper limit "
        "for the rate."
    ),
    FailureReason.ALL_ONE: "Every count is 1, the least that a truncated family allows, so nothing can be estimated.",
    FailureReason.ONE_LEVEL: "The outcome takes only one value, so nothing can be estimated. Pool groups or outcomes.",
    FailureReason.MANY_LEVELS: MANY_LEVELS,
    FailureReason.FEW_ROWS: (
        "There are too few rows for the number of parameters, so nothing can be estimated. Use a smaller model, or "
        "pool groups."
    ),
    FailureReason.NO_RESIDUALS: (
        "The model fits every row exactly, so there is no residual variance to base errors on. Use a smaller model, "
        "and check that no covariate is the outcome itself."
    ),
    FailureReason.ONE_GROUP: (
        "A grouping factor has only one level here, so its random effects have no SD to estimate. Leave that term out."
    ),
    FailureReason.LIKE_DISPERSION: (
        "A random effect has too few rows in each level to be told from the dispersion, or from the scatter that this "
        "family already has. Leave it out, or group by a column whose levels have several rows."
    ),
    FailureReason.LIKE_EACH_OTHER: (
        "The random effects cannot be told from each other: two terms divide the rows in the same way, or a slope's "
        "covariate does not vary within its groups. Leave one out."
    ),
}
_LAPLACE = "The integral over the random effects is Laplace's approximation."
_DOUBTFUL_LAPLACE = (
    "The levels have so few events that Laplace's approximation, which this model needs, may have moved the estimates "
    "by a third of their errors or more, the SDs most. Compare with a model that has one grouping factor and at most "
    "two effects, which is integrated exactly."
)
_FAILED_LAPLACE = (
    "Laplace's approximation can have no maximum where levels have few events, or where inflation gives their "
    "zeros two explanations. One grouping factor with at most two effects is integrated exactly by default."
)
_DOUBTFUL_QUADRATURE = (
    "An SD is so large that the finest quadrature was not exact, so the estimates are rough. Nearly every level may "
    "have only one kind of outcome. Consider one row for each level."
)
_CROSSED = (
    "At the maximum the cumulative curves cross, so some rows get a negative probability and the estimates describe no "
    "distribution. Merge sparse levels, make fewer terms nominal, or use continuation_ratio, whose curves cannot cross."
)
_GEE_NOT_CONVERGED = (
    "The estimating equations reached no solution, as happens with few clusters and a wrong working correlation. The "
    "estimates are only the last ones tried. Use cluster= without correlation=."
)
_NOT_CONVERGED = (
    "No maximum was reached, so the estimates are only the last ones tried and have no errors. Try fewer terms or a "
    "simpler family, and look for extreme covariate values. An offset must be a log: give raw times as the exposure."
)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _separation(fitted: FittedModel, named: list[str], parts: set[str], dispersion_runs_up: bool) -> str:
    family = fitted.layout.family
    start = f"No finite estimate exists for {_listed(named)}"
    rest = "The other estimates are those of the limiting model."
    if not named:
        return f"No finite estimate exists for a coefficient that is not reported (separation). {rest}"
    if (
        parts & _RANDOM_PARTS
        and not _tested(fitted)[0]
        and np.isinf(fitted.estimates.params[0, fitted.layout.is_random]).any()
    ):
        cause = "within each level the outcomes are all alike, or the covariates order them perfectly"
        return f"{start}: {cause}, so an SD runs to infinity. Use one row for each level, or fewer terms."
    if parts <= _RANDOM_PARTS:
        return f"{start}: the rows that are left to speak of them fit as well at any value. {rest} Leave that term out."
    if family.components > 1:
        cause = "a component holds only zeros, or only a few rows, or two components are alike"
        return f"{start}: {cause}. {rest} Use fewer components or terms. For a component of zeros, use zip or zinb."
    if dispersion_runs_up and "count" in parts and family.link == "log":
        limit = "a log-series distribution" if isinstance(getattr(family, "base", None), NegBin) else "a limiting form"
        return f"{start}: the counts are so skewed that the fit tends to {limit}. {rest} Its slopes are still usable."
    if family.link == "cumulative":
        cause = "some combination of covariates sorts rows perfectly into the lower or higher levels"
    elif "zero" in parts and family.inflated:
        cause = "some rows show no excess zeros, or are all zeros"
    elif "zero" in parts:
        cause = "the covariates pick out rows that are all zeros, or that have none"
    elif "count" in parts:
        truncated = family.smallest_count or family.predictors[0].positives_only
        cause = f"the covariates pick out rows whose counts are all {'ones' if truncated else 'zeros'}"
        if family.link == "logit":
            cause += ", or that succeed in every trial"
        if family.settles < 0 or (family.settles and family.link == "log"):
            limit = "0" if family.settles < 0 else "infinity"
            cause += f", or that fit best in the limiting distribution that this family has as mu runs to {limit}"
    else:
        cause = "the dispersion of some rows runs to a limit"
    advice = "Merge sparse levels or drop the term, or report it as infinite."
    if _tested(fitted)[0]:
        advice = "Report it as infinite, with its likelihood ratio p-value and the finite end of its interval."
    if takes_firth(fitted.data.model.arguments(), bool(fitted.layout.random)):
        advice += " For a finite estimate, use penalty='firth'."
    return f"{start} (separation): {cause}. {rest} {advice}"


def _boundaries(fitted: FittedModel, vanished: set[str], at_bound: bool) -> list[str]:
    family = fitted.layout.family
    spare = {name for weight, names in family.by_weight().items() if weight in vanished for name in names}
    gone = [p for p in family.predictors if p.name in vanished - spare]
    found = [p.when_vanished or f"{p.name.capitalize()} is at its limit." for p in gone]
    if without := " or ".join(sorted((p.stands_for for p in gone if p.stands_for), reverse=True)):
        found.append(f"The results are those of the model without {without}, which is the one to report.")
    if at_bound:
        found.append(
            f"{family.bound}: the counts vary less than this family can describe. The other errors treat it as known, "
            "and it can flatten the slopes. Compare with compoisson, or with poisson and sandwich errors."
        )
    return found


def _of_random_effects(fitted: FittedModel, fit: int, zero: list[str], perfect: list[str]) -> list[str]:
    found, laplace = [], fitted.estimates.nodes[fit] == 1
    if zero:
        found.append(
            f"{_listed(zero)} {'is' if len(zero) == 1 else 'are'} 0: the levels differ no more than chance makes them. "
            "The estimates and errors are those of the model without that."
        )
    if perfect:
        found.append(
            f"{_listed(perfect)} {'is' if len(perfect) == 1 else 'are'} at the limit where one effect follows from the "
            "others. The errors treat that as known. Consider fewer random slopes, or || for no correlation."
        )
    runs_away = (fitted.estimates.state[fit, fitted.layout.is_random] == CoefStatus.INFINITE).any()
    if laplace and (runs_away or fitted.estimates.status[fit] == Status.NOT_CONVERGED):
        return [_FAILED_LAPLACE]
    if fitted.estimates.status[fit] == Status.APPROXIMATE:
        return [*found, _DOUBTFUL_LAPLACE if laplace else _DOUBTFUL_QUADRATURE]
    return found + [_LAPLACE] * bool(laplace and not fitted.data.model.quadrature)


def _message(fitted: FittedModel, fit: int, parts: list[str], names: list[str]) -> str:
    estimates = fitted.estimates
    status, state = estimates.status[fit], estimates.state[fit]
    if status == Status.DEGENERATE:
        return _DEGENERATE[FailureReason(estimates.failure[fit])]

    def named(which: np.ndarray) -> list[str]:
        plain, own = (
            ("count", "threshold", "nominal", "random"),
            {p.term for p in fitted.layout.family.predictors if p.natural},
        )
        chosen = np.flatnonzero(which)
        return [
            names[j]
            if parts[j] in plain or (parts[j] == "dispersion" and names[j] in own)
            else f"{parts[j]} {names[j]}"
            for j in chosen
        ]

    def parts_in(kind: CoefStatus) -> set[str]:
        return {parts[j] for j in np.flatnonzero(state == kind)}

    failure = _CROSSED if estimates.failure[fit] == FailureReason.CROSSED else _NOT_CONVERGED
    found = {Status.CONVERGED: ["Converged."], Status.NOT_CONVERGED: [failure]}.get(status, [])
    if status == Status.NOT_CONVERGED and estimates.correlation.size and np.isfinite(estimates.correlation[fit, 0]):
        found = [_GEE_NOT_CONVERGED]
    if status == Status.NOT_CONVERGED and fitted.layout.family.when_stuck:
        found.append(fitted.layout.family.when_stuck)
    if status == Status.SEPARATED:
        found.append(
            _separation(
                fitted, named(state == CoefStatus.INFINITE), parts_in(CoefStatus.INFINITE), bool(_runs_up(fitted)[fit])
            )
        )
    found += _boundaries(fitted, parts_in(CoefStatus.VANISHED), bool(parts_in(CoefStatus.AT_BOUND) - _RANDOM_PARTS))
    if fitted.layout.random:
        random = fitted.layout.is_random
        zero = named(random & (estimates.params[fit] == 0) & (state == CoefStatus.VANISHED))
        found += _of_random_effects(fitted, fit, zero, named(random & (state == CoefStatus.AT_BOUND)))
    if lost := named(state == CoefStatus.NO_REFERENCE):
        rows = "positive rows" if fitted.layout.family.predictors[0].positives_only else "rows"
        found.append(
            f"A reference level, alone or within an interaction, is absent from the {rows} of this fit, so "
            f"{_listed(lost)} cannot keep their meaning and are not reported. "
            "Choose a reference level that every fit has."
        )
    if aliased := named(state == CoefStatus.ALIASED):
        others = "the absorbed levels and earlier columns" if fitted.layout.absorbed else "earlier columns"
        found.append(f"Not estimated, being absent, constant or a combination of {others} here: {_listed(aliased)}.")
    if _biased(fitted)[fit]:
        found.append(
            "With so few outcomes for each coefficient, slopes are biased away from 0: tests allow for that, but "
            "intervals may miss a large effect. Give small strata a random effect in place of a factor."
        )
    if _held_correlation(fitted)[fit]:
        found.append(
            "The working correlation is held at its limit. The estimates and errors remain valid, but cluster= alone "
            "may be more precise."
        )
    if np.isfinite(estimates.runner_up[fit]):
        found.append(
            "More than one maximum was found, and this is the highest. Another reading of the data fits less well."
        )
        if fitted.layout.family.components > 1:
            found.append("Unless its components are clearly apart, a mixture may have others that rest on a few rows.")
    if estimates.clusters[fit] < 2:
        found.append("There is only one cluster, so there are no cluster errors.")
    elif alone := named(without_robust_error(fitted)[fit]):
        unit = "cluster" if fitted.data.model.cluster else "row"
        found.append(
            f"No robust error exists for {_listed(alone)}: each rests on one {unit}, or on {unit}s that the model fits "
            "exactly, which leaves no variation to use."
        )
    elif estimates.clusters[fit] <= estimates.k[fit] and not fitted.data.model.small_sample:
        found.append("With no more clusters than parameters, these errors are too small. Use small_sample=True.")
    if fitted.data.amendment:
        found.append(fitted.data.amendment)
    designs = fitted.data.source.designs.values() if fitted.data.source else ()
    if lone := {name for design in designs for name, values in design.levels.items() if len(values.categories) < 2}:
        found.append(f"Left out, having only one level: {_listed(sorted(lone))}.")
    return " ".join(found)


def without_robust_error(fitted: FittedModel) -> np.ndarray:
    """The coefficients that have an estimate, but no residuals to base a robust error on."""
    estimates = fitted.estimates
    usable = (estimates.status < Status.NOT_CONVERGED)[:, None] & (fitted.data.model.options.cov != "model")
    return usable & (estimates.state == CoefStatus.ESTIMATED) & np.isnan(estimates.jacobian)


def _biased(fitted: FittedModel) -> np.ndarray:
    """Whether a binomial or ordinal fit is crowded. Its degrees of freedom then tell how many trials it had."""
    layout = fitted.layout
    graded = layout.ordinal or (layout.family.link == "logit" and not layout.dispersions)
    if not graded or layout.random or fitted.data.model.options.cov != "model":
        return np.zeros(len(fitted), bool)
    estimates, span, coefficients = fitted.estimates, layout.spans["count"], fitted.mean_coefficients
    trials = estimates.df[:, span].min(axis=1, initial=np.inf) + coefficients
    return is_crowded(trials, coefficients) & (estimates.widening[:, span] > 1).any(axis=1)


def _held_correlation(fitted: FittedModel) -> np.ndarray:
    return (fitted.estimates.correlation[:, 1:] == 1).any(axis=1)


def _tested(fitted: FittedModel) -> np.ndarray:
    """Whether an infinite coefficient has a test."""
    return np.isfinite(fitted.estimates.limits[..., :1]).any(axis=(1, 2))


def _runs_up(fitted: FittedModel) -> np.ndarray:
    """Whether a constant dispersion went to plus infinity."""
    if "dispersion" not in fitted.layout.spans or "dispersion" in fitted.layout.designs:
        return np.zeros(len(fitted), bool)
    j = fitted.layout.spans["dispersion"].start
    return (fitted.estimates.state[:, j] == CoefStatus.INFINITE) & (fitted.estimates.theta[:, j] > 0)


def messages(fitted: FittedModel) -> tuple[list[str], np.ndarray]:
    """The distinct messages, and each fit's index into them."""
    estimates, (parts, names, codes) = fitted.estimates, terms(fitted)
    flags = [estimates.status, estimates.failure, np.isfinite(estimates.runner_up), _runs_up(fitted)]
    flags += [
        estimates.clusters < 2,
        estimates.clusters <= estimates.k,
        _tested(fitted),
        estimates.nodes == 1,
        _held_correlation(fitted),
        _biased(fitted),
    ]
    flags.append(np.isfinite(estimates.correlation).any(axis=1))
    mentioned = (
        (estimates.state != CoefStatus.ESTIMATED) & (estimates.state != CoefStatus.UNLISTED)
    ) | without_robust_error(fitted)
    facts = np.column_stack([*flags, (estimates.state + 1) * mentioned, codes * mentioned]).astype(np.int32)
    rows = facts.view(f"V{facts.shape[1] * facts.itemsize}")[:, 0]
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return [_message(fitted.take([fit]), 0, parts, [names[code] for code in codes[fit]]) for fit in first], inverse
