"""The peers. Each returns its best time of three, and for each fit the log-likelihood, a slope and its error."""

import multiprocessing
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from workload import FAMILIES, TWO_PART

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
CAN_FIT = {
    "fastglm": ("poisson", "negbin", *TWO_PART),
    "pscl": TWO_PART,
    "ordinal": ("ordinal",),
    "statsmodels": FAMILIES,
    "plain jaxopt": FAMILIES,
}
R_PEERS = ("fastglm", "pscl", "ordinal")


def best_of(call, runs=3):
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    return min(times), result


def missing_in_r(peer):
    if not shutil.which("Rscript"):
        return "Rscript is not on the PATH"
    if subprocess.run(["Rscript", "-e", f"library({peer})"], capture_output=True).returncode:
        return f"the R package {peer} is not installed"
    return None


def in_r(peer, family, data):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in data.items():
            values.astype(float).tofile(Path(folder, name))
        arguments = [Path(__file__).with_suffix(".R"), peer, family, folder, *data["y"].shape, CORES]
        one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(["Rscript", *map(str, arguments)], stdout=subprocess.PIPE, env=one_thread, check=True)
    seconds, *rows = done.stdout.decode().splitlines()
    return float(seconds), np.loadtxt(rows)


def _statsmodels_fit(family, y, X, Z=None):
    import statsmodels.api as sm
    from statsmodels.discrete.truncated_model import TruncatedLFNegativeBinomialP
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    if family == "hurdle_negbin":
        zeros, counts = sm.Logit(y == 0, Z).fit(disp=0), TruncatedLFNegativeBinomialP(y, X).fit(disp=0, maxiter=200)
        return zeros.llf + counts.llf, counts.params[1], counts.bse[1]
    model, method, slope = {
        "poisson": (lambda: sm.Poisson(y, X), "newton", 1),
        "negbin": (lambda: sm.NegativeBinomial(y, X), "bfgs", 1),
        "genpoisson": (lambda: sm.GeneralizedPoisson(y, X), "bfgs", 1),
        "zip": (lambda: sm.ZeroInflatedPoisson(y, X, Z), "bfgs", 3),
        "zinb": (lambda: sm.ZeroInflatedNegativeBinomialP(y, X, Z), "bfgs", 3),
        "ordinal": (lambda: OrderedModel(y, X, distr="logit"), "bfgs", 0),
    }[family]
    fit = model().fit(method=method, disp=0, maxiter=200)
    return fit.llf, fit.params[slope], fit.bse[slope]


def _statsmodels_share(family, data, together):
    warnings.simplefilter("ignore")

    def run():
        return [_statsmodels_fit(family, *arrays) for arrays in zip(*data.values(), strict=True)]

    _statsmodels_fit(family, *(values[0] for values in data.values()))
    together.wait()
    return best_of(run)


def statsmodels(family, data):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    shares = np.array_split(np.arange(len(data["y"])), CORES)
    with context.Manager() as manager, context.Pool(CORES) as pool:
        together = manager.Barrier(CORES)
        tasks = [(family, {name: values[share] for name, values in data.items()}, together) for share in shares]
        seconds, results = zip(*pool.starmap(_statsmodels_share, tasks), strict=True)
    del os.environ["OPENBLAS_NUM_THREADS"]
    return max(seconds), np.concatenate(results)


def _textbook(family, theta, y, X, Z=None):
    import jax.numpy as jnp
    from jax.nn import log_sigmoid, sigmoid
    from jax.scipy.special import gammaln

    if family == "ordinal":
        cuts = jnp.concatenate([jnp.array([-50.0]), jnp.arange(4) + theta[3:], jnp.array([50.0])])
        return jnp.log(sigmoid(cuts[y + 1] - X @ theta[:3]) - sigmoid(cuts[y] - X @ theta[:3])).sum()
    eta, r = X @ theta[:4], jnp.exp(-theta[-1])
    mu = jnp.exp(eta)

    def log_f(y):
        if family in ("poisson", "zip"):
            return y * eta - mu - gammaln(y + 1)
        if family == "genpoisson":
            rate = mu * r + (1 - r) * y
            return jnp.log(mu * r) + (y - 1) * jnp.log(rate) - rate - gammaln(y + 1)
        return gammaln(y + r) - gammaln(r) - gammaln(y + 1) + y * (eta - jnp.log(r)) - (y + r) * jnp.log1p(mu / r)

    if Z is None:
        return log_f(y).sum()
    zero, rest = log_sigmoid(Z @ theta[4:6]), log_sigmoid(-Z @ theta[4:6]) + log_f(y)
    if family == "hurdle_negbin":
        return jnp.where(y == 0, zero, rest - jnp.log(-jnp.expm1(log_f(0.0)))).sum()
    return jnp.where(y == 0, jnp.logaddexp(zero, rest), rest).sum()


def plain_jaxopt(family, data):
    """The obvious JAX: vmap of L-BFGS on the textbook likelihood, then jax.hessian."""
    import jax
    import jax.numpy as jnp

    with warnings.catch_warnings(action="ignore"):
        from jaxopt import LBFGS

    size = {"poisson": 4, "negbin": 5, "genpoisson": 5, "zip": 6}.get(family, 7)
    slope, rows = int(family != "ordinal"), data["y"].shape[1]

    @jax.jit
    @jax.vmap
    def fit(*arrays):
        def loss(theta):
            return -_textbook(family, theta, *arrays) / rows

        theta = LBFGS(loss, tol=1e-6, linesearch="backtracking").run(jnp.zeros(size)).params
        error = jnp.linalg.inv(rows * jax.hessian(loss)(theta))[slope, slope] ** 0.5
        return jnp.stack([-rows * loss(theta), theta[slope], error])

    def share(first):
        with jax.enable_x64(True):
            return np.asarray(fit(*(values[first : first + 10] for values in data.values())))

    share(0)
    with ThreadPoolExecutor(CORES) as pool:
        return best_of(lambda: np.concatenate(list(pool.map(share, range(0, len(data["y"]), 10)))))


def run(peer, family, data):
    if peer in R_PEERS:
        return in_r(peer, family, data)
    return (statsmodels if peer == "statsmodels" else plain_jaxopt)(family, data)
