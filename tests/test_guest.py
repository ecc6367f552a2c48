"""jaxcount as a guest in someone else's program."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import jax
import numpy as np
import pytest
from datasets import assert_same_fit, simulated, slow
from distributed import Client
from scipy import stats

import jaxcount as jc
from jaxcount.runtime import kernels, programs
from jaxcount.runtime.plan import default_plan

QUIET = """
import sys, jax
before = dict(jax.config.values)
import jaxcount as jc
jc.fit_many("hpv51 ~ age + country", jc.hpv_cohort(), family="poisson", by="circumcised")[0].predict()
assert dict(jax.config.values) == before and jax.numpy.ones(1).dtype == "float32"
assert not {"jaxopt", "matplotlib"} & set(sys.modules)
"""


def test_it_prints_nothing_and_changes_no_setting():
    done = subprocess.run([sys.executable, "-c", QUIET], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.slow
def test_the_hosts_strict_settings_do_not_reach_it():
    data = simulated()
    want = jc.fit("y ~ x + g", data, family="negbin")
    settings = {"jax_debug_nans": True, "jax_numpy_rank_promotion": "raise", "jax_numpy_dtype_promotion": "strict"}
    settings |= {"jax_no_tracing": True, "jax_error_checking_behavior_nan": "raise"}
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
    data, calls, interrupted, call = simulated(n=1000), [], threading.Event(), kernels.call

    def interrupting(*arguments):
        calls.append(None)
        if len(calls) == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if len(calls) >= 5:
            interrupted.wait(60)
        return call(*arguments)

    monkeypatch.setattr(kernels, "call", interrupting)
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


@pytest.mark.slow
@pytest.mark.usefixtures("compiled")
def test_untuned_compilation_gives_the_same_fit(monkeypatch):
    want = jc.fit("y ~ x + g", simulated(), family="poisson")
    monkeypatch.setattr(kernels, "_programs", programs.Programs())
    monkeypatch.setattr(kernels, "CPU_OPTIONS", {"xla_cpu_option_since_removed": True})
    with pytest.warns(RuntimeWarning, match="more slowly, because XLA refused"):
        assert_same_fit(jc.fit("y ~ x + g", simulated(), family="poisson"), want)


@pytest.mark.usefixtures("compiled")
def test_an_untested_jax_is_warned_of(monkeypatch):
    monkeypatch.setattr(kernels, "_programs", programs.Programs())
    monkeypatch.setattr(kernels, "ONE_FUNCTION_TESTED", False)
    with pytest.warns(RuntimeWarning, match="more slowly.*this version"):
        assert jc.fit("y ~ 1", {"y": [1, 2, 6]}, family="poisson").predict()[0] == pytest.approx(3)


@pytest.mark.parametrize("family", ["poisson", slow("zinb")])
@pytest.mark.usefixtures("compiled")
def test_the_program_that_compiles_is_the_tuned_one(family, monkeypatch):
    compiled, compile_ = {}, kernels._compile
    monkeypatch.setattr(kernels, "_programs", programs.Programs())
    monkeypatch.setattr(kernels, "_compile", lambda kernel, *rest: compiled.setdefault(kernel, compile_(kernel, *rest)))
    with jax.default_device(jax.devices("cpu")[0]):
        jc.fit("y ~ x + g", simulated(), family=family)
    assert "fit_one" in {kernel.__name__ for kernel in compiled}
    for program, _ in compiled.values():
        # The loop over fits lies within one marked call, and not in the runtime's hands.
        entry = program.as_text().partition("\nENTRY")[2]
        assert 'xla_cpu_small_call="true"' in entry
        assert " while(" not in entry


def test_programs_for_widths_not_used_lately_are_let_go():
    held, compiled = programs.Programs(), []
    for width in range(1, 100):
        for own in (0, width):
            held.get(own, "fit_one", lambda own=own: compiled.append(own) or "program")
    assert len(held) < 30
    assert sorted(compiled) == list(range(100))


def test_a_device_without_doubles_is_left_alone(monkeypatch):
    devices = jax.local_devices
    monkeypatch.setattr(
        jax, "local_devices", lambda backend=None: devices(backend=backend) if backend else [Mock(platform="tpu")]
    )
    with jax.default_device(None):
        assert default_plan().device.platform == "cpu"


@pytest.mark.slow
def test_a_wide_fit_keeps_its_precision_whatever_the_hosts():
    rng = np.random.default_rng(0)
    X, y = np.column_stack([np.ones(500), rng.normal(size=(500, 39))]), rng.poisson(3, 500)
    jax.config.update("jax_default_matmul_precision", "BF16_BF16_F32")
    try:
        found = jc.fit_arrays(y, X, family="poisson")
    finally:
        jax.config.update("jax_default_matmul_precision", None)
    assert found.loglik[0] == pytest.approx(stats.poisson.logpmf(y, np.exp(X @ found.params[0])).sum(), abs=1e-8)


def test_it_can_be_called_while_the_host_is_tracing():
    fitted = jax.jit(lambda x: x * jc.fit("y ~ 1", {"y": [1, 2, 6]}, family="poisson").predict()[0])
    assert fitted(2.0) == pytest.approx(6)


def test_a_lost_scheduler_is_named():
    with Client(processes=False, n_workers=1, dashboard_address=None) as client:
        pass
    with pytest.raises(ConnectionError, match="scheduler was lost"):
        jc.fit_many("y ~ x", simulated(), family="poisson", by="site", executor=client)
