"""The peers, on all cores, with their inputs built beforehand.

Each returns its best seconds per fit, and for the fits that it had time for: the number, the log-likelihood, a slope
and its error.
"""

import atexit
import contextlib
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from workload import FAMILIES, TWO_PART, lindley, parts, wrapped

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
CAN_FIT = {
    "fastglm": ("poisson", "negbin", "binomial", "geometric", "truncated_geometric", "hurdle_poisson", *TWO_PART),
    "pscl": wrapped(("poisson", "negbin", "geometric"), ("zi_", "hurdle_")),
    "ordinal": ("ordinal",),
    # Its ZIBI and ZABI give every zero the first row's probability, and its ZIPIG and ZAPIG stop far from the maximum.
    "gamlss": ("genpoisson2", "pig", *wrapped(["betabinomial"])),
    "gamlss.dist": wrapped(("pig", "genpoisson2"), ("zi_", "hurdle_", "truncated_")),
    "glmmTMB": ("betabinomial", "zi_betabinomial", "zi_binomial", *wrapped(("compoisson", "negbin1"))),
    "VGAM": ("continuation_ratio", "truncated_poisson", "zi_binomial", "hurdle_binomial", "truncated_binomial"),
    "flexmix": ("poisson_mixture", "negbin_mixture"),
    "IDCeMPy": ("zi_ordinal",),
    # Its truncated models stop far from the maximum with any but their default power.
    "statsmodels": (
        *wrapped(("poisson", "negbin", "genpoisson")),
        *wrapped(("negbin1", "genpoisson2"), ("", "zi_")),
        *("ordinal", "lindley"),
    ),
    "plain jaxopt": FAMILIES,
}
# A peer's time is linear in the number of fits, so each pass stops after about this many seconds.
BUDGET = 0.4
# Peers stop short of the maximum, so agreement is judged at their tolerance.
LOGLIK, SLOPE = 0.01, 0.05


def best_of(call, runs=3):
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    return min(times), result


@cache
def installed(peer):
    if peer in (*IN_PYTHON, "plain jaxopt"):
        return True
    check = ["Rscript", "-e", f"stopifnot(nzchar(system.file(package = '{peer}')))"]
    if not (found := shutil.which("Rscript") and not subprocess.run(check, capture_output=True).returncode):
        print(f"Skipping {peer}: it needs Rscript on the PATH, with that package.")
    return found


def in_r(peer, family, data, variant):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in data.items():
            values.astype(float).tofile(Path(folder, name))
        arguments = [
            Path(__file__).with_suffix(".R"),
            peer,
            *parts(family),
            variant,
            folder,
            *data["y"].shape,
            CORES,
            BUDGET,
        ]
        threads = {"OPENBLAS_NUM_THREADS": "1"} if len(data["y"]) > 1 else {}
        command = ["Rscript", *map(str, arguments)]
        done = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | threads, check=True)
    seconds, *rows = done.stdout.decode().splitlines()
    return float(seconds), np.loadtxt(rows, ndmin=2)


def _statsmodels_fit(family, y, X, Z=None):
    import statsmodels.api as sm
    from statsmodels.base.model import GenericLikelihoodModel
    from statsmodels.discrete import truncated_model
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    class Lindley(GenericLikelihoodModel):
        def loglikeobs(self, params):
            return lindley(self.endog, self.exog @ params, np)

    (wrapper, base), zeros = parts(family), 0.0
    if wrapper == "hurdle":
        wrapper, zeros = "truncated", sm.Logit(y == 0, Z).fit(disp=0).llf
    power = {} if base == "poisson" else {"p": 2 if base in ("negbin", "genpoisson2") else 1}
    kind = {"poi": "Poisson", "neg": "NegativeBinomialP", "gen": "GeneralizedPoisson"}.get(base[:3])
    if wrapper == "truncated":
        model = getattr(truncated_model, f"TruncatedLF{kind}")(y, X, **power)
    elif wrapper:
        model = getattr(sm, f"ZeroInflated{kind}")(y, X, Z, **power)
    elif base.startswith("negbin"):
        model = sm.NegativeBinomial(y, X, f"nb{power['p']}")
    elif kind:
        model = getattr(sm, kind)(y, X, **power)
    else:
        model = OrderedModel(y, X, distr="logit") if base == "ordinal" else Lindley(y, X)
    fit = model.fit(method="newton" if family == "poisson" else "bfgs", disp=0, maxiter=200)
    slope = 3 if wrapper == "zi" else int(base != "ordinal")
    return zeros + fit.llf, fit.params[slope], fit.bse[slope]


def _idcempy_fit(_, y, X, Z):
    """It has only probit links."""
    from idcempy.zmiopc import iopmod

    table = pd.DataFrame(X).add_prefix("x").assign(y=y, z=Z[:, 1])
    with contextlib.redirect_stdout(None):
        fit = iopmod("ziop", table, list(table.columns[:-2]), ["y"], ["z"])
    return -fit.llik, *fit.coefs.loc["Ordered: x0", ["Coef", "SE"]]


IN_PYTHON = {"statsmodels": _statsmodels_fit, "IDCeMPy": _idcempy_fit}


def _python_share(peer, family, data, share, together):
    inputs = [[values[~np.isnan(arrays[0])] for values in arrays] for arrays in zip(*data.values(), strict=True)]

    def safely(arrays):
        try:
            with warnings.catch_warnings(action="ignore"):
                found = np.array(IN_PYTHON[peer](family, *arrays))
            return found + 0 * found[0]
        except ValueError, np.linalg.LinAlgError:
            return np.full(3, np.nan)

    safely(inputs[0])
    together.wait()
    began, done = time.perf_counter(), 0
    while done < len(inputs) and time.perf_counter() - began < BUDGET:
        safely(inputs[done])
        done += 1
    runs = 1 if time.perf_counter() - began > 3 * BUDGET else 3
    seconds, results = best_of(lambda: list(map(safely, inputs[:done])), runs)
    return done / seconds, np.column_stack([share[:done], results])


@cache
def _workers():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    found = context.Manager(), context.Pool(CORES)
    del os.environ["OPENBLAS_NUM_THREADS"]
    atexit.register(found[1].terminate)
    return found


def in_python(peer, family, data):
    if len(data["y"]) == 1:
        rate, results = _python_share(peer, family, data, [0], multiprocessing.Barrier(1))
        return 1 / rate, results
    (manager, pool), shares = _workers(), np.array_split(np.arange(len(data["y"])), min(CORES, len(data["y"])))
    together = manager.Barrier(len(shares))
    tasks = [
        (peer, family, {name: values[share] for name, values in data.items()}, share, together) for share in shares
    ]
    rates, results = zip(*pool.starmap(_python_share, tasks, 1), strict=True)
    return 1 / sum(rates), np.concatenate(results)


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
        fits = min(len(data["y"]), 1000 if family == "poisson" else 200)
        seconds, results = best_of(lambda: np.concatenate(list(pool.map(share, range(0, fits, 10)))))
    return seconds / fits, np.column_stack([np.arange(fits), results])


def available(family, plain=False):
    return [
        peer
        for peer, able in CAN_FIT.items()
        if family in able and (plain or peer != "plain jaxopt") and installed(peer)
    ]


def run(peer, family, data, variant="logit"):
    data = {name: values[: max(2_000_000 // data["X"][0].size, 100 * CORES)] for name, values in data.items()}
    if peer in IN_PYTHON:
        return in_python(peer, family, data)
    return plain_jaxopt(family, data) if peer == "plain jaxopt" else in_r(peer, family, data, variant)


def answers(fits):
    """Each fit's log-likelihood, first slope and its error."""
    slopes = fits.tidy().query("part == 'count' and term != 'Intercept'")
    first = slopes.term.unique()[int(slopes.term.iloc[0] == "x0" and not fits[0]._fitted.layout.ordinal)]
    return np.column_stack([fits.loglik, slopes[slopes.term == first][["estimate", "std_error"]]])


def agreement(ours, theirs):
    """The share of fits that agree, and whether ours are sound: a peer may only be lower, or have found nothing."""
    ours, (_, loglik, slope, _) = ours[theirs[:, 0].astype(int)], theirs.T
    lead, apart = np.nan_to_num(ours[:, 0] - loglik), np.abs(ours[:, 1] - slope) / ours[:, 2]
    agree = (np.abs(lead) < LOGLIK) & ~(apart > SLOPE) & ~np.isnan(slope)
    return agree.mean(), bool((agree | (lead > 1e-6) | np.isnan(slope)).all())
