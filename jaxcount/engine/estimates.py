"""The engine's output: arrays with one row per fit."""

from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

Record = TypeVar("Record")


class Status(IntEnum):
    """A fit has the highest that applies."""

    CONVERGED = 0
    BOUNDARY = 1
    SEPARATED = 2
    NOT_CONVERGED = 3
    DEGENERATE = 4


class Void(IntEnum):
    """Why a fit is degenerate, or for CROSSED, why it has not converged."""

    NOT = 0
    NO_ROWS = 1
    ALL_ZERO = 2
    ALL_ONE = 3
    ONE_LEVEL = 4
    FEW_ROWS = 5
    NO_RESIDUALS = 6
    CROSSED = 7


class State(IntEnum):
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
    drift: np.ndarray
    # The derivative of each of params by its theta, and NaN for one that has no standard error.
    slope: np.ndarray
    # The ends of the profile intervals, if they were asked for.
    low: np.ndarray
    high: np.ndarray
    status: np.ndarray
    void: np.ndarray
    loglik: np.ndarray
    # The log-likelihood of the second-best maximum, where several were found.
    runner_up: np.ndarray
    n_obs: np.ndarray
    k: np.ndarray
    # The estimated variance scale and its degrees of freedom, for least squares and quasi-likelihood.
    scale: np.ndarray
    df: np.ndarray
    clusters: np.ndarray
    evaluations: np.ndarray
    # An ordinal fit's observed values, padded with NaN.
    levels: np.ndarray

    @classmethod
    def blank(cls, fits: int, size: int, levels: int = 0) -> "Estimates":
        shapes: dict[str, tuple[int, ...]] = {"covariance": (size, size), "levels": (levels,)}
        shapes |= dict.fromkeys(("params", "theta", "slope", "low", "high"), (size,))
        arrays = {name: np.full((fits, *shapes.get(name, ())), np.nan) for name in cls._fields}
        arrays["drift"] = np.zeros((fits, size))
        arrays["state"] = np.full((fits, size), State.UNLISTED, np.int8)
        arrays["status"] = np.full(fits, Status.DEGENERATE, np.int8)
        arrays["void"] = np.zeros(fits, np.int8)
        arrays["evaluations"] = np.zeros(fits, np.int64)
        return cls(**arrays)


def take(record: Record, fits: Any) -> Record:
    """Some rows of every array in a nest of tuples and dicts."""
    return jax.tree.map(lambda values: values[fits], record)


def put(record: Record, fits: Any, source: Record) -> None:
    """Overwrite some rows. The source may be narrower, as for an ordinal chunk with fewer levels."""
    for target, values in zip(jax.tree.leaves(record), jax.tree.leaves(source), strict=True):
        target[(fits, *map(slice, values.shape[1:]))] = values
