"""jaxcount as a guest in someone else's program."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from datasets import assert_same_fit, simulated

import jaxcount as jc
from jaxcount.engine import device
from jaxcount.engine.plan import default_plan

QUIET = """
import sys, jax
before = dict(jax.config.values)
import jaxcount as jc
jc.fit_many("hpv51 ~ age + country", jc.hpv_cohort(), family="poisson", by="circumcised")[0].predict()
assert dict(jax.config.values) == before and jax.numpy.ones(1).dtype == "float32"
assert not {"jaxopt", "matplotlib"} & set(sys.modules)
"""


@pytest.mark.quick
def test_it_prints_nothing_and_changes_no_setting():
    done = subprocess.run([sys.executable, "-c", QUIET], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_hosts_strict_settings_do_not_reach_it():
    data = simulated()
    want = jc.fit("y ~ x + g", data, family="negbin")
    settings = {"jax_debug_nans": True, "jax_numpy_rank_promotion": "raise", "jax_numpy_dtype_promotion": "strict"}
    before = {name: jax.config.values[name] for name in settings}
    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        got = jc.fit("y ~ x + I(x > 0) + g", data, family="negbin")
        assert got.loglik >= want.loglik
        assert got.predict().dtype == np.float64
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


def test_calls_from_several_threads_do_not_mix():
    def fit(seed):
        return jc.fit("y ~ x + g", simulated(n=200 + 50 * seed, seed=seed), family="negbin")

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(fit, range(24)))
    for seed, result in enumerate(together):
        assert_same_fit(result, fit(seed), tolerance=1e-12)


def test_ctrl_c_abandons_the_remaining_work(monkeypatch, request):
    # A shell's background job starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    data, calls, interrupted, call = simulated(n=1000), [], threading.Event(), device.call

    def interrupting(*arguments):
        calls.append(None)
        if len(calls) == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if len(calls) >= 5:
            interrupted.wait(60)
        return call(*arguments)

    monkeypatch.setattr(device, "call", interrupting)
    X = np.column_stack([np.ones(1000), data.x, data.g == "b", data.g == "c"])
    with pytest.raises(KeyboardInterrupt):
        jc.fit_arrays(np.tile(data.y.to_numpy(np.int32), (20_000, 1)), X, family="negbin")
    interrupted.set()
    for thread in threading.enumerate():
        if thread.name.startswith("jaxcount"):
            thread.join()
    assert len(calls) < 5 + 2 * default_plan().threads


def test_progress_goes_to_standard_error_when_asked_for(capsys):
    jc.fit_many("y ~ x + g", simulated(), family="poisson", by="site", progress=True)
    out, err = capsys.readouterr()
    assert (out, "/6" in err) == ("", True)


def test_untuned_compilation_gives_the_same_fit(monkeypatch):
    want = jc.fit("y ~ x + g", simulated(), family="poisson")
    monkeypatch.setattr(device, "_programs", {})
    monkeypatch.setattr(device, "_CPU_OPTIONS", {"xla_cpu_option_since_removed": True})
    assert_same_fit(jc.fit("y ~ x + g", simulated(), family="poisson"), want)
