"""The engine's output: arrays with one row per fit."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ..core.status import FailureReason, Status
from ..runtime.records import put

# The confidence levels at which an infinite coefficient's finite limit is found.
LIMIT_LEVELS = np.array([0.8, 0.9, 0.95, 0.99, 0.999])
# And that of a penalised coefficient's interval.
PROFILE_LEVEL = 0.95


class CoefStatus(IntEnum):
    """What became of one coefficient."""

    ESTIMATED = 0
    ALIASED = 1
    NO_REFERENCE = 2  # it would have changed its meaning, because a reference level is absent
    INFINITE = 3
    VANISHED = 4  # its part of the model has dropped out: alpha = 0, or no inflation
    AT_BOUND = 5
    UNLISTED = 6  # a nuisance parameter, or a threshold that this fit does not have


class Estimates(NamedTuple):
    # On the reported scale, and not finite where there is no estimate.
    params: np.ndarray
    state: np.ndarray
    # Finite coefficients of the linear predictors that reproduce the fitted values, and their covariance.
    theta: np.ndarray
    covariance: np.ndarray
    # The part of theta that is on its way to infinity: 0 unless the fit is separated.
    recession_direction: np.ndarray
    # The derivative of each of params by its theta, and NaN for one that has no standard error.
    jacobian: np.ndarray
    # A coefficient over its standard error times the widening is referred to Student's t. Infinite df is the normal.
    df: np.ndarray
    widening: np.ndarray
    # The fields from here to ``lost`` have no width unless some fit has them. First, the profile intervals' ends.
    low: np.ndarray
    high: np.ndarray
    # For an infinite coefficient: its test statistic, then the finite end of its interval at each of LIMIT_LEVELS.
    limits: np.ndarray
    # Under Firth's penalty: each coefficient's test statistic, and the ends of its interval at PROFILE_LEVEL.
    profile: np.ndarray
    # The absorbed intercepts, the levels that were set aside, and the rows in those.
    absorbed: np.ndarray
    # GEE's working correlation, and 1 if it is held at its limit.
    correlation: np.ndarray
    # The steps of time that Newey and West's errors reach.
    lags: np.ndarray
    # The covariance if the model is right. A contrast c has at least c' working c / c' spread c degrees of freedom.
    working: np.ndarray
    spread: np.ndarray
    # The part of ``working`` that rests on single clusters or rows, which have no residual to give a robust error.
    lost: np.ndarray
    status: np.ndarray
    failure: np.ndarray
    loglik: np.ndarray
    # The log-likelihood of the second-best maximum, where several were found.
    runner_up: np.ndarray
    n_obs: np.ndarray
    k: np.ndarray
    # The estimated variance scale and its degrees of freedom, for least squares and quasi-likelihood.
    scale: np.ndarray
    df_residual: np.ndarray
    clusters: np.ndarray
    evaluations: np.ndarray
    # Along each dimension of the random effects: 1 for Laplace's approximation, and 0 if there are none.
    nodes: np.ndarray
    # An ordinal fit's observed values, padded with NaN.
    levels: np.ndarray

    @property
    def model_covariance(self) -> np.ndarray:
        return self.working if self.working.size else self.covariance

    @property
    def left_out(self) -> np.ndarray:
        """The columns that were not fitted: the aliased ones, and a level that stood in for an absent reference."""
        idle = (self.theta == 0) & (self.covariance.diagonal(0, 1, 2) == 0)
        return (self.state == CoefStatus.ALIASED) | ((self.state == CoefStatus.NO_REFERENCE) & idle)

    @property
    def infinite(self) -> np.ndarray:
        """The infinite coefficients, with those that are not reported for want of their reference level."""
        unreported = (self.state == CoefStatus.NO_REFERENCE) & (self.recession_direction != 0)
        return (self.state == CoefStatus.INFINITE) | unreported

    @property
    def infinite_directions(self) -> np.ndarray:
        """How many ways the maximum lies at infinity: the infinite coefficients, less the rank that they add."""
        found = np.zeros(len(self.status))
        if len(fits := np.flatnonzero(self.status == Status.SEPARATED)):
            infinite, covariance = self.infinite[fits], np.nan_to_num(self.model_covariance[fits])
            errors = np.sqrt(abs(covariance.diagonal(0, 1, 2)))
            unit = np.divide(1, errors, out=np.zeros(errors.shape), where=errors > 1e-6 * infinite)
            of_all, of_finite = (
                np.linalg.matrix_rank(covariance * own[:, None] * own[..., None], 1e-10, hermitian=True)
                for own in (unit, unit * ~infinite)
            )
            found[fits] = np.maximum(infinite.sum(axis=1) - (of_all - of_finite), 1)
        return found

    @classmethod
    def blank(cls, fits: int, size: int, levels: int = 0) -> Estimates:
        shapes: dict[str, tuple[int, ...]] = {
            "covariance": (size, size),
            "levels": (levels,),
            **dict.fromkeys(("low", "high", "absorbed", "correlation", "lags"), (0,)),
        }
        shapes |= dict.fromkeys(
            ("params", "state", "theta", "recession_direction", "jacobian", "df", "widening"), (size,)
        )
        shapes |= dict.fromkeys(("limits", "profile", "working", "spread", "lost"), (0, 0))
        return cls(*(np.full((fits, *shapes.get(name, ())), _BLANK.get(name, np.nan)) for name in cls._fields))


_BLANK: dict[str, Any] = {
    "state": np.int8(CoefStatus.UNLISTED),
    "status": np.int8(Status.DEGENERATE),
    "failure": np.int8(FailureReason.NOT),
    **dict.fromkeys(("evaluations", "nodes"), np.int64(0)),
    "df": np.inf,
    "widening": 1.0,
    **dict.fromkeys(("recession_direction", "working", "spread", "lost"), 0.0),
}


def merged(whole: Estimates, fits: Any, part: Estimates) -> Estimates:
    """``put``, into arrays that are made wider where the part has more thresholds or more fields."""
    wider = {}
    for name, own, theirs in zip(whole._fields, whole, part, strict=True):
        if (shape := tuple(map(max, own.shape[1:], theirs.shape[1:], strict=True))) != own.shape[1:]:
            # Thresholds that a fit does not have must add nothing to the variance of what is derived from it.
            wider[name] = np.full((len(own), *shape), 0.0 if name == "covariance" else _BLANK.get(name, np.nan))
            put(wider[name], slice(None), own)
    put(whole := whole._replace(**wider), fits, part)
    return whole


@np.errstate(invalid="ignore")
def combined(params: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum, to which a coefficient with no weight adds nothing even if it has no finite value."""
    return np.where(weights != 0, weights * params, 0).sum(axis=-1)
