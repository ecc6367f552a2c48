"""What the data say of a coefficient whose estimate is infinite: a likelihood ratio test, and a finite limit.

The deviance D of an empty cell is twice the count expected in it, so the chance of that cell being empty is
exp(-D / 2): the chi-square on 2 degrees of freedom, and the rule of three. On 1 it would reject up to 15% of true
nulls. D is first divided by however much more the other rows or clusters vary than the model allows.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ...core.newton import NewtonResult
from ...core.objective import ProfilePenalty
from ...runtime.records import put, take
from ..bound import FIRM_PENALTY_WEIGHT
from ..estimates import LIMIT_LEVELS
from ..null_space import null_space
from ..problem import Problem
from . import sandwich
from .leverage import EXACT

# Of the spring that holds the coefficient, against the most information that the rows could have on it.
_SPRING = 1e4
# With random effects each costs far more. A limit that is not found in time errs outwards.
_ROUNDS, _MIXED_ROUNDS = 30, 8
# In the log of the deviance: a point this near its target is left to a last step that is not evaluated.
_NEAR = 0.15
# A deviance below this is rounding.
_FLAT = 1e-6
_LEAST_STRIDE = 0.05


class Separated(NamedTuple):
    """A row for each infinite coefficient or contrast, in the coordinates being solved."""

    fits: np.ndarray
    result: NewtonResult
    bread: np.ndarray
    # Its product with theta is the coefficient, with the sign that makes the estimate minus infinity.
    contrast: np.ndarray
    # A direction in which it comes back from there, and the change in it that moves the predictors by 1 at the least.
    way: np.ndarray
    unit: np.ndarray
    # How the deviance is read: over a scale that has so many degrees of freedom.
    scale: np.ndarray
    df: np.ndarray


class _Point(NamedTuple):
    theta: np.ndarray
    value: np.ndarray
    deviance: np.ndarray
    slope: np.ndarray
    bend: np.ndarray
    # The direction in which theta follows the value.
    way: np.ndarray


class _Profile:
    def __init__(self, problem: Problem, cells: Separated) -> None:
        self.problem, self.cells, self.unit = problem, cells, cells.unit
        events = problem.whole.weight * np.maximum(problem.whole.means["y"], 1)
        self.stiffness = np.sqrt(_SPRING * events[cells.fits]) / cells.unit

    def at(self, rows: np.ndarray, value: np.ndarray, start: np.ndarray, way: np.ndarray | None) -> _Point:
        """The profile near these values. The deviance is NaN where Newton's method did not finish."""
        contrast, stiffness = self.cells.contrast[rows], self.stiffness[rows]
        if way is not None:
            distance = (value - np.einsum("ti,ti->t", contrast, start)) / np.einsum("ti,ti->t", contrast, way)
            start = start + way * np.nan_to_num(distance, posinf=0, neginf=0)[:, None]
        penalty = ProfilePenalty(contrast * stiffness[:, None], value * stiffness)
        found = self.problem.maximize(
            self.cells.fits[rows],
            start,
            np.zeros(start.shape, bool),
            penalty_weight=FIRM_PENALTY_WEIGHT,
            profile_penalty=penalty,
        )
        reached, way = np.einsum("ti,ti->t", contrast, found.theta), np.einsum("tij,tj->ti", found.covariance, contrast)
        strain = (reached - value) * stiffness
        deviance = np.maximum(2 * (self.cells.result.loglik[rows] - found.loglik) - strain**2, 0)
        bend = 2 * (1 / np.einsum("ti,ti->t", contrast, way) - stiffness**2)
        return _Point(
            found.theta, reached, np.where(found.finished, deviance, np.nan), -2 * strain * stiffness, bend, way
        )

    def null(self) -> _Point:
        rows, zeros = np.arange(len(self.unit)), np.zeros(len(self.unit))
        point = self.at(rows, zeros, self.cells.result.theta, self.cells.way)
        # A part or an SD that had vanished may come back, to explain the zeros in the coefficient's place.
        again = rows if len(self.problem.layout.blocks) > 1 else np.flatnonzero(np.isnan(point.deviance))
        if len(again):
            fresh = self.at(again, zeros[again], self.problem.start[self.cells.fits[again]], None)
            better = np.isfinite(fresh.deviance) & ~(point.deviance[again] <= fresh.deviance + _FLAT)
            put(point, again[better], take(fresh, better))
        return point

    def reach(self, point: _Point, target: np.ndarray) -> np.ndarray:
        """Move the points to these deviances, and give the values there: infinite if the profile levels off short."""
        ends, going = np.full(len(target), np.inf), np.flatnonzero(np.isfinite(point.deviance + target))
        low, high, stride = np.full(len(target), -np.inf), np.full(len(target), np.inf), 2 * self.unit
        for _ in range(_MIXED_ROUNDS if self.problem.layout.random else _ROUNDS):
            value, deviance, slope, bend = (own[going] for own in point[1:5])
            gap = np.log(target[going] / deviance)
            # The deviance grows exponentially at first, so its log is nearly straight: a parabola follows it far.
            curve = np.nan_to_num(gap * (1 - bend * deviance / slope**2) / 2).clip(-0.5, 0.5)
            next_ = np.where((deviance > _FLAT) & (slope > 0), value + gap * deviance / slope * (1 + curve), np.nan)
            done = (np.abs(gap) < _NEAR) & np.isfinite(next_)
            ends[going[done]] = next_[done]
            low[going], high[going] = np.where(gap > 0, value, low[going]), np.where(gap > 0, high[going], value)
            least, most = np.maximum(low[going], value - stride[going]), np.minimum(high[going], value + stride[going])
            far = np.where(np.isfinite(low + high)[going], (least + most) / 2, np.where(gap > 0, most, least))
            next_ = np.where((next_ > least) & (next_ < most), next_, far)
            levelled = (gap > 0) & (slope * self.unit[going] < _FLAT) & (stride[going] > 8 * self.unit[going])
            # Where an SD grows to match, the profile is a long ridge that Newton's method fails on again and again.
            levelled |= bool(self.problem.layout.random) & (stride[going] < _LEAST_STRIDE * self.unit[going])
            going, next_ = going[~done & ~levelled], next_[~done & ~levelled]
            if not len(going):
                break
            found = self.at(going, next_, point.theta[going], point.way[going])
            finished = np.isfinite(found.deviance)
            put(point, going[finished], take(found, finished))
            stride[going] *= np.where(finished, 2, 0.25)
        # A profile that jumps between maxima never settles, and the nearest point past the target stands in.
        return np.where(np.isinf(ends), high, ends)


def _quadratic(vector: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ti,tij,tj->t", vector, matrix, vector)


def _robust_scale(profile: _Profile, null: _Point) -> tuple[np.ndarray, np.ndarray]:
    """The empty rows have no scatter of their own, so they are given that of the rest, about its overall level."""
    problem, cells = profile.problem, profile.cells
    fits, theta, ones = cells.fits, cells.result.theta, np.zeros_like(cells.way)
    ones[:, problem.layout.spans["count"]] = problem.ones("count")[fits]
    level = np.einsum("tij,tj->ti", cells.result.information, ones)
    rest = sandwich.corrected(problem, fits, theta, cells.bread, level[:, None])
    excess = _quadratic(level, rest.covariance) / _quadratic(level, rest.working)
    scale = np.fmax(np.fmax(excess, sandwich.scatter(problem, fits, theta)), 1)
    # Under the null every row has information, which shows how many units the test rests on.
    at_null = problem.maximize(fits, null.theta, np.ones(theta.shape, bool), limit=1)
    at_null = at_null._replace(information=np.nan_to_num(at_null.information, posinf=0, neginf=0))
    bread = null_space(at_null, problem.scales.metric[fits], problem.scales.pivots[fits] > 0).covariance
    own = sandwich.corrected(problem, fits, null.theta, bread, cells.contrast[:, None])
    working, alone = _quadratic(cells.contrast, own.working), _quadratic(cells.contrast, own.lost)
    scale *= np.where(alone > EXACT * working, np.nan, working / _quadratic(cells.contrast, bread))
    absorbed = _quadratic(level, rest.lost) >= (1 - EXACT) * _quadratic(level, rest.working)
    return scale, np.minimum(np.where(absorbed, np.inf, rest.df[:, 0]), own.df[:, 0])


def limits(problem: Problem, cells: Separated) -> tuple[np.ndarray, np.ndarray]:
    """The size of the test statistic and then the upper limit at each level; and the statistic's degrees of freedom."""
    profile, small = _Profile(problem, cells), problem.options.small_sample
    point, scale, df = profile.null(), cells.scale, cells.df
    if problem.options.cov != "model":
        scale, df = _robust_scale(profile, point)
    ratio = np.maximum(point.deviance - point.slope * point.value, 0) / scale
    tails, finite = 1 - LIMIT_LEVELS[:, None], np.isfinite(df)
    if small:
        log_p = -np.where(finite, df * np.log1p(ratio / df), ratio) / 2
        statistic = np.abs(special.ndtri_exp(log_p - np.log(2)))
        targets = np.where(finite, df * (tails ** (-2 / df) - 1), -2 * np.log(tails))
    else:
        statistic, targets = np.sqrt(ratio), special.stdtrit(df, tails / 2) ** 2
    ends, wanted = [], np.isfinite(statistic)
    for target in targets * scale:
        ends.append(profile.reach(point, np.where(wanted, target, np.nan)))
        wanted &= np.isfinite(ends[-1])
    found = np.column_stack([statistic, *ends])
    return np.where(np.isfinite(statistic)[:, None], found, np.nan), np.full(len(df), np.inf) if small else df
