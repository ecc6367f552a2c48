"""Which of a model's options go together."""

from typing import Any

from ..errors import InputError

# The families that each design is for, and what the others should do.
_FAMILIES = {
    "absorb": (
        ("poisson", "quasipoisson"),
        "In others, an intercept for each small stratum biases the dispersion or the slopes. For overdispersion use "
        "quasipoisson or cluster=. Otherwise write C(name) for large strata, or (1 | name) for small ones.",
    ),
    "correlation": (("poisson", "quasipoisson", "negbin", "binomial"), "Use cluster= alone, or random effects."),
    "penalty": (("poisson", "negbin", "binomial"), "Others give an infinite estimate a test and a finite limit."),
}
# What each option cannot be combined with.
_CLASHES = {
    "absorb": ("random effects", "correlation", "penalty", "solver"),
    "correlation": ("random effects", "penalty", "dispersion", "weights", "sampling_weights"),
    "penalty": ("random effects", "dispersion", "sampling_weights", "cluster", "solver"),
}


def suits(family: str, options: Any) -> bool:
    """Whether a family has the designs that some options ask for."""
    return all(family in able for option, (able, _) in _FAMILIES.items() if options.get(option) is not None)


def takes_firth(given: dict[str, Any], random: bool) -> bool:
    try:
        check(given | {"penalty": "firth"}, random, lagged=False)
    except InputError:
        return False
    return True


def _check_errors(given: dict[str, Any]) -> None:
    cov, cluster = given.get("cov"), "cluster" in given
    # Beside time=, a cluster may only name the series.
    if (cov == "cluster" and not cluster) or (cov not in (None, "cluster") and cluster and "time" not in given):
        raise InputError("cov='cluster' and cluster=COLUMN go together. Give the column, or drop the other option.")
    if "sampling_weights" in given and ("weights" in given or cov == "model"):
        raise InputError("sampling_weights need sandwich or cluster errors, and cannot be combined with weights.")
    if "lags" in given and cov != "hac":
        raise InputError("lags= is for cov='hac'. For a covariate's earlier values, write lag(x, 1) in the formula.")
    if cov == "hac" and {"weights", "sampling_weights"} & given.keys():
        raise InputError("cov='hac' needs one row for each time, so it does not go with weights.")
    if "correlation" in given and (not cluster or cov not in (None, "cluster")):
        raise InputError("correlation= is that within each cluster, and gives cluster errors. Give cluster=, not cov=.")
    if "penalty" in given and cov not in (None, "model"):
        raise InputError(f"penalty= gives likelihood ratio tests, so it does not go with cov={cov!r}.")


def check(given: dict[str, Any], random: bool, lagged: bool) -> None:
    """``given`` has the model's arguments that are not at their defaults."""
    needs = {
        "A lag": lagged,
        "cov='hac'": given.get("cov") == "hac",
        "correlation='ar1'": given.get("correlation") == "ar1",
    }
    if "time" not in given and any(needs.values()):
        raise InputError(f"{max(needs, key=needs.__getitem__)} needs time=, the column of each row's place in time.")
    present = {name: f"{name}=" for name in given} | ({"random effects": "random effects"} if random else {})
    for option, others in _CLASHES.items():
        if option in given and (clash := [present[own] for own in others if own in present]):
            raise InputError(f"{option}= does not go with {clash[0]}. Leave one of them out.")
    for option, (able, advice) in _FAMILIES.items():
        if option in given and given["family"] not in able:
            raise InputError(f"{option}= is for {', '.join(able)}, and not {given['family']}. {advice}")
    _check_errors(given)
