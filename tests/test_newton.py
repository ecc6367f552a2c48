"""Newton's method, separation and the statuses, on functions of two or three numbers whose maxima are known."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcount.core.layout import Layout
from jaxcount.core.newton import Scales, maximize
from jaxcount.core.objective import Point, ProfilePenalty, penalised
from jaxcount.core.status import Status
from jaxcount.core.sweep_operator import solve_by_sweeping
from jaxcount.engine.coordinates import Coordinates
from jaxcount.engine.diagnosis import diagnose
from jaxcount.engine.estimates import CoefStatus, Estimates
from jaxcount.engine.inference.infer import Solved
from jaxcount.engine.multistart.candidates import Best
from jaxcount.engine.null_space import null_space
from jaxcount.families.negbin import NegBin

CURVATURE, TOP = np.array([[4.0, 1], [1, 2]]), np.array([0.5, -1])


@pytest.fixture(autouse=True)
def _doubles():
    with jax.enable_x64(True):
        yield


def bowl(theta):
    return 3 - (theta - TOP) @ CURVATURE @ (theta - TOP) / 2


def poisson(theta, y, X):
    return y @ (X @ theta) - jnp.exp(X @ theta).sum()


def rosenbrock(theta):
    return -((1 - theta[0]) ** 2) - 100 * (theta[1] - theta[0] ** 2) ** 2


def two_peaks(theta):
    """Maxima at (1, 0) and (-1, 0), with a saddle between them."""
    return -((theta[0] ** 2 - 1) ** 2) - theta[1] ** 2


def with_a_cliff(theta):
    """NaN where the first number is negative, which is where a whole Newton step from 1.5 lands."""
    return jnp.log(theta[0]) - 4 * theta[0] - theta[1] ** 2


@partial(jax.jit, static_argnums=0)
def _maximize(function, start, scales, limit, penalty, *data):
    def evaluate(theta):
        return Point(*jax.value_and_grad(function)(theta, *data), -jax.hessian(function)(theta, *data))

    return maximize(lambda theta: penalised(evaluate(theta), theta, penalty), start, scales, limit)


def solved(function, start, *data, metric=None, free=1.0, limit=300, penalty=None):
    metric = np.eye(len(start)) if metric is None else metric
    scales = Scales(metric, np.diag(np.linalg.cholesky(metric)) ** 2 * free, 1.0)
    penalty = penalty or ProfilePenalty(np.zeros(len(start)), 0.0)
    return jax.tree.map(np.asarray, _maximize(function, np.array(start, float), scales, limit, penalty, *data))


def regression(y, X):
    """A Poisson fit's result, and its null space."""
    y, X = np.array(y, float), np.array(X, float)
    metric = X.T @ X / len(y)
    result = solved(poisson, np.zeros(X.shape[1]), y, X, metric=metric)
    return result, space_of(result, metric)


def space_of(result, metric):
    one = jax.tree.map(lambda values: values[None], result)
    return jax.tree.map(lambda values: values[0], null_space(one, metric[None], np.ones((1, len(metric)), bool)))


def test_a_quadratic_takes_one_step_and_gives_the_inverse_of_its_curvature():
    result = solved(bowl, [0, 0])
    assert (result.finished, result.regular, result.evaluations) == (True, True, 2)
    np.testing.assert_allclose([*result.theta, result.loglik], [*TOP, 3], atol=1e-14)
    np.testing.assert_allclose(result.covariance, np.linalg.inv(CURVATURE), rtol=1e-14)


def test_the_trust_region_starts_small_and_widens():
    assert np.linalg.norm(solved(bowl, [1e4, 0], limit=2).theta - [1e4, 0]) == pytest.approx(1.5, abs=0.5)
    result = solved(bowl, [1e4, 0])
    assert (result.finished, result.evaluations < 16) == (True, True)
    np.testing.assert_allclose(result.theta, TOP, atol=1e-10)


@pytest.mark.parametrize(
    ("function", "start", "top"),
    [(rosenbrock, [-1.2, 1], [1, 1]), (two_peaks, [-0.01, 3], [-1, 0]), (with_a_cliff, [1.5, 0], [0.25, 0])],
)
def test_it_gets_through_a_curved_valley_a_convex_stretch_and_nan(function, start, top):
    result = solved(function, start)
    assert (result.finished, result.regular) == (True, True)
    np.testing.assert_allclose(result.theta, top, atol=1e-9)


def test_the_value_never_falls_and_a_limit_leaves_it_unfinished():
    results = [solved(rosenbrock, [-1.2, 1], limit=limit) for limit in range(1, 15)]
    assert [(result.finished, result.evaluations) for result in results] == [(False, n) for n in range(1, 15)]
    assert np.diff([result.loglik for result in results]).min() >= 0


def test_a_start_that_is_nan_ends_at_once():
    result = solved(with_a_cliff, [-1, 0])
    assert (result.finished, result.evaluations, result.loglik) == (False, 1, -np.inf)


def test_a_saddle_is_not_a_regular_maximum():
    result = solved(two_peaks, [0, 0])
    assert (result.regular, space_of(result, np.eye(2)).saddle) == (False, True)


def test_a_held_parameter_stays_and_has_no_variance():
    result = solved(bowl, [0, 0], free=np.array([1.0, 0]))
    np.testing.assert_allclose(result.theta, [0.25, 0], atol=1e-14)
    np.testing.assert_allclose(result.covariance, [[0.25, 0], [0, 0]], atol=1e-14)


def test_a_profile_penalty_adds_its_square():
    direction = np.array([3.0, 3])
    result = solved(bowl, [0, 0], penalty=ProfilePenalty(direction, 1.0))
    expected = np.linalg.solve(CURVATURE + np.outer(direction, direction), CURVATURE @ TOP + direction)
    np.testing.assert_allclose(result.theta, expected, rtol=1e-12)


GROUPS = np.array([[1, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 0], [1, 0, 1], [1, 0, 1]])


def test_the_path_does_not_depend_on_a_covariates_units():
    y, units = [3, 5, 90, 70, 1, 0], np.array([1, 1e6, 1e-6])
    (plain, space), (scaled, _) = regression(y, GROUPS), regression(y, GROUPS * units)
    assert (plain.regular, space.dimension, scaled.evaluations) == (True, 0, plain.evaluations)
    for theta in (plain.theta, scaled.theta * units):
        np.testing.assert_allclose(theta, np.log([4, 20, 1 / 8]), rtol=1e-10)


@pytest.mark.parametrize(
    ("y", "ways", "kept", "variance"),
    [
        ([3, 5, 9, 7, 0, 0], [[0, 0, -1]], [0, 1, 0], 1 / 8 + 1 / 16),
        ([0, 0, 9, 7, 3, 5], [[-1, 1, 1]], [0, 1, -1], 1 / 8 + 1 / 16),
        ([3, 5, 0, 0, 0, 0], [[0, -1, 0], [0, 0, -1]], [1, 0, 0], 1 / 8),
    ],
)
def test_a_maximum_at_infinity_has_its_direction_and_the_limiting_covariance(y, ways, kept, variance):
    result, space = regression(y, GROUPS)
    means = np.repeat(np.reshape(y, (3, 2)).mean(axis=1), 2)
    assert (result.finished, result.regular, space.saddle, space.dimension) == (True, False, False, len(ways))
    # Plain Newton steps would take one evaluation for each factor of e.
    assert result.evaluations < 20
    np.testing.assert_allclose(np.exp(GROUPS @ result.theta), means, atol=1e-10)
    np.testing.assert_array_equal(np.sign(space.recession_direction.round(3)), np.sum(ways, axis=0))
    assert kept @ space.covariance @ kept == pytest.approx(variance, rel=1e-5)


def test_one_event_among_a_million_is_not_taken_for_none():
    result, space = regression([1e6, 1e6, 1e6, 1e6, 1, 0], GROUPS)
    assert space.dimension == 0
    assert (result.theta[2], space.covariance[2, 2]) == pytest.approx((-np.log(2e6), 1), rel=1e-5)


@pytest.mark.parametrize("size", [3, 30])
def test_the_sweep_operator_inverts_what_is_left_after_a_skipped_pivot(size):
    X = np.random.default_rng(0).normal(size=(50, size))
    X[:, 1] = 2 * X[:, 0]
    matrix, vector, kept = X.T @ X, X[0], np.arange(size) != 1
    swept = solve_by_sweeping(matrix, vector, lambda pivots, _: jnp.where(pivots > 1e-9, 1 / pivots, 0))
    expected = np.zeros((size, size))
    expected[np.ix_(kept, kept)] = np.linalg.inv(matrix[np.ix_(kept, kept)])
    np.testing.assert_allclose(swept.inverse, expected, atol=1e-12)
    np.testing.assert_allclose(swept.solution, expected @ vector, atol=1e-12)


def shaped(theta, falls, rises, dips):
    """In each number, any of: a slope that flattens towards minus infinity, one towards infinity, and a parabola."""
    return -10 - falls @ jnp.exp(theta) - rises @ jnp.exp(-theta) + dips @ theta**2


@pytest.mark.parametrize(
    ("falls", "rises", "dips", "limit", "status", "states", "params"),
    [
        ([1, 1, 1], [1, 1, 1], [0, 0, 0], 300, "CONVERGED", "ESTIMATED ESTIMATED ESTIMATED", [0, 0, 0]),
        ([1, 1, 1], [1, 1, 0], [0, 0, 0], 300, "BOUNDARY", "ESTIMATED ESTIMATED VANISHED", [0, 0, -np.inf]),
        ([1, 0, 1], [1, 1, 1], [0, 0, 0], 300, "SEPARATED", "ESTIMATED INFINITE ESTIMATED", [0, np.inf, 0]),
        ([1, 1, 1], [1, 0, 0], [0, 0, 0], 300, "SEPARATED", "ESTIMATED INFINITE VANISHED", [0, -np.inf, -np.inf]),
        # Any value of the second will do.
        ([1, 0, 1], [1, 0, 1], [0, 0, 0], 300, "SEPARATED", "ESTIMATED INFINITE ESTIMATED", [0, np.nan, 0]),
        # A saddle, and a run that was cut short on its way to infinity.
        ([1, 0, 1], [1, 0, 1], [0, 1, 0], 300, "NOT_CONVERGED", "ESTIMATED ESTIMATED ESTIMATED", [0, 0, 0]),
        ([1, 1, 1], [1, 0, 1], [0, 0, 0], 2, "NOT_CONVERGED", "ESTIMATED ESTIMATED ESTIMATED", [0, -1, 0]),
    ],
)
def test_each_shape_of_a_maximum_gets_its_status(falls, rises, dips, limit, status, states, params):
    """The three numbers stand for a negative binomial's intercept, a level's slope and log(alpha)."""
    result = solved(shaped, [0, 0, 0], *np.array([falls, rises, dips], float), limit=limit)
    result, layout, eye = (
        jax.tree.map(lambda one: one[None], result),
        Layout.of(NegBin(), {"count": 2}),
        np.eye(3)[None],
    )
    problem = SimpleNamespace(layout=layout, family=layout.family, scales=Scales(eye, None, None))
    yes, out = np.ones((1, 3), bool), Estimates.blank(1, 3)
    out.params[:], out.state[:], out.loglik[:] = result.theta, CoefStatus.ESTIMATED, result.loglik
    best, coordinates = Best(result, ~yes, np.array([False]), None), Coordinates(eye, out.state, yes, yes)
    with np.errstate(all="ignore"):
        diagnose(problem, np.arange(1), best, coordinates, Solved(result, result.covariance, yes, eye), out)
    assert (Status(out.status[0]).name, " ".join(CoefStatus(own).name for own in out.state[0])) == (status, states)
    np.testing.assert_allclose(out.params[0], params, atol=1e-10)
