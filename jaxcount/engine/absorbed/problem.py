"""A chunk of fits with absorbed effects, as a ``Problem``: its statuses, profiles and limits are those of any other."""

import threading

import numpy as np

from ...core.fit import Request, first_request
from ...core.newton import NewtonResult, Tolerance
from ...core.objective import Point, penalised
from ...core.status import FailureReason, FirstStatus
from ...runtime.batch import Batch, stacked_batches
from ...runtime.chunk import Chunk
from ...runtime.plan import Plan
from ...runtime.records import put, take
from .. import stepwise
from ..options import Options
from ..problem import Problem, Solving
from ..rows import Grouped
from .blocks import pieces
from .concentrated import Concentrated

_FIRST_RADIUS = 2.0
# The fits of a piece move together, until only one in so many is unfinished.
_FEW_LEFT = 3
# In log-likelihood: how far a value may disagree with its derivatives while the intercepts are rough.
_SLACK = 1e-3
# The evaluations in which they may be. A fit that takes more is a hard one.
_ROUGH_STEPS = 4


class AbsorbedProblem(Problem):
    """Of ``prepared`` rows. ``intercepts`` is the number that each fit has."""

    def __init__(
        self,
        grouped: Grouped,
        plan: Plan,
        cancelled: threading.Event,
        options: Options,
        intercepts: np.ndarray,
        solving: Solving = "well conditioned",
    ) -> None:
        super().__init__(Chunk(grouped.batch, plan, cancelled), options, None, "none")
        self.grouped, self.intercepts = grouped, intercepts
        hopeful, result = self.setup.failure == FailureReason.NOT, self.first.result
        if len(fits := np.flatnonzero(hopeful & (solving != "none") & (~self.setup.collinear | (solving == "all")))):
            request = first_request(np, self.layout.size, len(fits))
            put(
                result,
                fits,
                self._maximized(fits, request._replace(theta=self.start[fits], scales=take(self.scales, fits))),
            )
        sound = result.finished & result.regular & ~self.setup.collinear
        self.first.status[:] = np.select(
            [~hopeful, sound], [FirstStatus.DEGENERATE, FirstStatus.CONVERGED], FirstStatus.NEEDS_SEARCH
        )

    def _pieces(self, fits: np.ndarray) -> list[tuple[np.ndarray, Concentrated]]:
        chosen = pieces(self.grouped.batch.size[fits])
        return [(runs, Concentrated(self.grouped.take(fits[runs]))) for runs in chosen]

    def _maximized(self, fits: np.ndarray, request: Request) -> NewtonResult:
        parts, theta, rough = (
            self._pieces(fits),
            request.theta.copy(),
            iter(range(_ROUGH_STEPS * (request.limit > 1).any())),
        )
        point = Point(np.zeros(len(fits)), np.zeros(theta.shape), np.zeros((*theta.shape, theta.shape[1])))

        def evaluate(going: np.ndarray, trial: np.ndarray) -> Point:
            early = next(rough, None) is not None
            theta[going], wanted = trial, np.bincount(going, minlength=len(fits))
            for place, (runs, concentrated) in enumerate(parts):
                if 0 < len(left := np.flatnonzero(wanted[runs])) <= len(runs) // _FEW_LEFT:
                    parts[place] = runs, concentrated = runs[left], concentrated.only(left)
                if len(left):
                    put(point, runs, concentrated.evaluate(theta[runs], early))
            return penalised(take(point, going), trial, take(request.profile_penalty, going))

        return stepwise.maximize(self.chunk, fits, request, evaluate, Tolerance(slack=_SLACK), _FIRST_RADIUS)

    def given_intercepts(self, fits: np.ndarray, theta: np.ndarray) -> tuple[Problem, np.ndarray]:
        batches, theta = [], np.nan_to_num(theta)
        for runs, concentrated in self._pieces(fits):
            concentrated.evaluate(theta[runs])
            batches.append(concentrated.batch())
        chunk = Chunk(stacked_batches(batches), self.chunk.plan, self.chunk.cancelled)
        return Problem(chunk, self.options, None, "none"), np.arange(len(fits))

    def on_rows(self, fits: np.ndarray, batch: Batch, solving: Solving) -> Problem:
        grouped = self.grouped.take(fits)._replace(batch=batch)
        return AbsorbedProblem(
            grouped, self.chunk.plan, self.chunk.cancelled, self.options, self.intercepts[fits], solving
        )
