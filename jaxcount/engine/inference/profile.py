"""Profile-likelihood intervals, for every coefficient of every fit at once.

A spring ties one coefficient near a value, and the rest are free. Wherever that fit ends is a point
of the profile, and the spring's tension is the profile's slope there. A spring, unlike holding the
coefficient, works in any basis.
"""

import numpy as np
from scipy import special

from ...core.objective import ProfilePenalty
from ..bound import FIRM_PENALTY_WEIGHT
from ..estimates import CoefStatus, Estimates
from ..mixed.reporting import ranges
from ..problem import Problem
from .infer import Solved

# In units of the curvature at the maximum. A profile must bend up this sharply to slip the spring.
_SPRING = 400.0
# For a test. It leaves this share of the likelihood ratio out.
_STIFF_SPRING = 1e7
# An end is infinite if the profile levels off short of it, or it is further than this many standard errors.
_FURTHEST = 1e3
_ROUNDS = 40
# In the root of the likelihood ratio: a point this near its end leaves the rest to a step that is not evaluated.
# The second is under Firth's penalty, whose profiles are smooth.
_NEAR = 1e-3, 2e-2
# In standard errors: how far a parabola is followed for a start.
_FAR = 10
# And it is followed to an end only if a standard error moves the predictors by less than this.
_SHORT_PATH = 0.3
# A point up to so many times the root that is sought is still a good start.
_JUST_PAST = 1.2


def _read_as_t(root: np.ndarray, df: np.ndarray, widening: np.ndarray) -> np.ndarray:
    """Where the dispersion is profiled out: the t of least squares that has this root of a likelihood ratio."""
    return np.where(widening > 1, np.sqrt(df * np.expm1((root / widening) ** 2 / df)), root)


def _wald_path(solved: Solved, fit: np.ndarray, j: np.ndarray) -> np.ndarray:
    """How all the coordinates follow one unit of a coefficient, where the likelihood is a parabola."""
    way = np.einsum("tij,tj->ti", solved.bread[fit], solved.basis[fit, j])
    return way / np.einsum("ti,ti->t", way, solved.basis[fit, j])[:, None]


def _safe_to_follow(problem: Problem, fits: np.ndarray, path: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Whether a standard error's Wald path leads to a nearer start, with no risk of a bad one."""
    layout = problem.layout
    if layout.firth or layout.random or layout.absorbed or layout.family.bound:
        return np.zeros(len(fits), bool)
    return (np.einsum("ti,tij,tj->t", path, problem.scales.metric[fits], path) < _SHORT_PATH**2) & ~held.any(axis=1)


def tests(problem: Problem, fits: np.ndarray, solved: Solved, vanished: np.ndarray, out: Estimates) -> np.ndarray:
    """Each count coefficient's likelihood ratio against 0, as a statistic to read like Wald's."""
    fit, j = np.nonzero(np.isfinite(out.jacobian) & ~problem.layout.natural)
    found, error = np.full(out.jacobian.shape, np.nan), np.sqrt(out.covariance[fit, j, j])
    if len(fit):
        spring = ProfilePenalty(solved.basis[fit, j] * (_STIFF_SPRING**0.5 / error)[:, None], np.zeros(len(fit)))
        start = (
            solved.result.theta[fit]
            - _wald_path(solved, fit, j) * out.theta[fit, j].clip(-_FAR * error, _FAR * error)[:, None]
        )
        null = problem.maximize(fits[fit], start, vanished[fit], profile_penalty=spring)
        root = np.sqrt(np.maximum(2 * (out.loglik[fit] - null.loglik), 0))
        statistic = np.sign(out.theta[fit, j]) * _read_as_t(root, out.df[fit, j], out.widening[fit, j])
        found[fit, j] = np.where(null.finished, statistic, np.nan)
    return found


def profile(
    problem: Problem,
    fits: np.ndarray,
    solved: Solved,
    vanished: np.ndarray,
    out: Estimates,
    level: float,
    wanted: np.ndarray | bool = True,
) -> np.ndarray:
    """The low and high ends of the ``wanted`` coefficients, on the reported scale: (2, fits, coefficients)."""
    side, fit, j = np.nonzero(np.broadcast_to(np.isfinite(out.jacobian) & wanted, (2, *out.jacobian.shape)))
    scale, tail = np.nan_to_num(out.scale[fit], nan=1), 0.5 + level / 2
    df, widening = out.df[fit, j], out.widening[fit, j]
    target = special.stdtrit(df, tail) * scale**0.5
    # Where the dispersion is profiled out, this is the likelihood ratio that Student's t has in least squares.
    target = np.where(widening > 1, widening * np.sqrt(df * np.log1p(target**2 / df)), target)
    # Signed standard errors of the plain likelihood, in which distances are measured.
    unit = (2 * side - 1) * np.sqrt(out.covariance[fit, j, j] / scale)
    direction, centre = solved.basis[fit, j] * (_SPRING**0.5 / unit)[:, None], out.theta[fit, j] / unit
    held = (vanished | ((out.state == CoefStatus.AT_BOUND) & ~problem.layout.is_random))[fit]
    # How far an SD or a correlation can go.
    room = (ranges(problem.layout)[side, j] - out.theta[fit, j]) / unit
    theta, aim = solved.result.theta[fit], np.minimum(target * (1 + 1 / _SPRING), room)
    near = _NEAR[problem.layout.firth]
    path = _wald_path(solved, fit, j) * unit[:, None]
    if problem.layout.firth:
        theta = theta + path * aim[:, None]
    path = np.where(_safe_to_follow(problem, fits[fit], path, held)[:, None], path, 0)
    # Where each ``theta`` lies on its profile.
    place = np.zeros(len(fit))
    inside, outside, ends = np.zeros(len(fit)), np.full(len(fit), np.inf), np.full(len(fit), np.nan)
    going = np.arange(len(fit))
    for _ in range(_ROUNDS):
        if not len(going):
            break
        anchor = (centre + aim)[going] * _SPRING**0.5
        found = problem.maximize(
            fits[fit[going]],
            theta[going] + path[going] * (aim - place)[going, None],
            held[going],
            penalty_weight=FIRM_PENALTY_WEIGHT,
            profile_penalty=ProfilePenalty(direction[going], anchor),
        )
        strain = np.einsum("ti,ti->t", direction[going], problem.profiled(found.theta)) - anchor
        reached = aim[going] + strain / _SPRING**0.5
        root = np.sqrt(np.maximum(2 * (out.loglik[fit[going]] - found.loglik) - strain**2, 0))
        short = found.finished & (root < target[going])
        if problem.layout.firth and problem.layout.dispersions:
            # Far out, a large dispersion excuses the huge means that the penalty rewards. That is another maximum.
            short &= (root > 0) | (found.theta[:, -1] < np.maximum(solved.result.theta[fit[going], -1], 0) + 1)
        inside[going[short]], outside[going[~short]] = aim[going[short]], aim[going[~short]]
        kept = short | (found.finished & (root < _JUST_PAST * target[going]) & path[going].any(axis=1))
        theta[going[kept]], place[going[kept]] = found.theta[kept], aim[going[kept]]
        # The signed root of the likelihood ratio is nearly straight, so Newton's method on it is quick.
        move = (target[going] - root) * root / (-strain * _SPRING**0.5)
        done = found.finished & (np.abs(root - target[going]) < near)
        ends[going[done]] = (reached + move)[done]
        if problem.layout.firth:
            # The penalty can have several maxima, so a profile may jump over its end.
            jumped = ~done & (outside - inside < near / 10)[going]
            ends[going[jumped]], done = outside[going[jumped]], done | jumped
        levelled = short & (np.abs(strain) < 1e-8) & (reached > 3 * target[going])
        endless = levelled | (inside[going] > _FURTHEST * scale[going] ** 0.5)
        endless |= short & (aim[going] >= room[going])
        ends[going[endless]] = np.inf
        low, high, next_ = inside[going], np.minimum(outside[going], 6 * aim[going]), aim[going] + move
        aim[going] = np.where(found.finished & (next_ > low) & (next_ < high), next_, (low + high) / 2)
        aim = np.minimum(aim, room)
        going = going[~done & ~endless]

    # A correlation is lost once an SD reaches 0, and any value of it then fits as well.
    ends[np.isnan(ends) & np.isfinite(room)] = np.inf
    result = np.full((2, *out.jacobian.shape), np.nan)
    result[side, fit, j] = np.clip(out.theta[fit, j] + ends * unit, *ranges(problem.layout)[:, j])
    for block in problem.layout.blocks:
        if block.transform:
            result[..., block.span] = block.transform(result[..., block.span])
    return result
