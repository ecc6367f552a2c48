"""What became of a fit. Each status is an integer, so that it survives ``jit`` and ``vmap``."""

from enum import IntEnum


class FirstStatus(IntEnum):
    """After one Newton run, as ``core.fit`` decides it. The host turns NEEDS_SEARCH into a ``Status``."""

    CONVERGED = 0
    NEEDS_SEARCH = 1
    DEGENERATE = 2


class Status(IntEnum):
    """A fit has the highest that applies."""

    CONVERGED = 0
    BOUNDARY = 1
    APPROXIMATE = 2
    SEPARATED = 3
    NOT_CONVERGED = 4
    DEGENERATE = 5


class FailureReason(IntEnum):
    """Why a fit is degenerate, or for CROSSED, why it has not converged."""

    NOT = 0
    NO_ROWS = 1
    ALL_ZERO = 2
    ALL_ONE = 3
    ONE_LEVEL = 4
    FEW_ROWS = 5
    NO_RESIDUALS = 6
    CROSSED = 7
    MANY_LEVELS = 8
    ONE_GROUP = 9
    LIKE_DISPERSION = 10
    LIKE_EACH_OTHER = 11
