"""A study survives, extends, refuses strangers, and runs on many workers."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import studies
from pandas.testing import assert_frame_equal

import jaxcount as jc
from jaxcount.cli.main import main

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def whole():
    return studies.run()


def assert_same(study, expected):
    for table in ("tidy", "glance", "p_values", "performance", "models", "tests"):
        assert_frame_equal(getattr(study, table)(), getattr(expected, table)(), check_exact=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def blocks(folder):
    return sorted(folder.glob("*/*.parquet"))


def test_a_run_extends_without_redoing_anything_and_opens_without_its_script(whole, tmp_path):
    studies.run(checkpoint=tmp_path, grid={"n": 80, "alpha": 0.5}, replicates=25)
    before = {path: path.stat().st_mtime_ns for path in blocks(tmp_path)}
    assert_same(studies.run(checkpoint=tmp_path), whole)
    assert all(path.stat().st_mtime_ns == time for path, time in before.items())
    assert sum(len(pd.read_parquet(path).query("table == 'glance'")) for path in blocks(tmp_path)) == 240
    fewer = studies.run(checkpoint=tmp_path, grid={"n": 40, "alpha": 0.5}, replicates=10)
    assert_frame_equal(fewer.tidy(), whole.tidy(n=40).query("replicate < 10"))
    assert_same(jc.open_study(tmp_path), whole)


def test_a_stored_run_of_format_1_opens_whole(tmp_path):
    stored = jc.open_study(shutil.copytree(HERE / "data/study-1", tmp_path / "run"))
    assert stored.complete
    for table in ("performance", "models", "tests"):
        expected = pd.read_csv(tmp_path / f"run/{table}.csv", dtype={"part": "str", "term": "str"})
        found = getattr(stored, table)().replace("", np.nan)
        # That format had no random effects, and so no such status.
        assert not np.any(found.get("n_approximate", 0))
        assert_frame_equal(found[expected.columns], expected, rtol=1e-12)
    assert (len(stored.tidy()), len(stored.glance()), len(stored.p_values())) == (80, 32, 16)
    with pytest.warns(jc.FitWarning, match="goes on with small_sample=False"):
        extended = studies.run(checkpoint=tmp_path / "run", replicates=9).tidy()
    assert_frame_equal(extended.query("replicate < 8").reset_index(drop=True), stored.tidy(), check_exact=True)
    fresh = studies.run(replicates=9, small_sample=False).tidy()
    assert_frame_equal(extended.query("replicate == 8"), fresh.query("replicate == 8"), rtol=1e-6)
    assert json.loads((tmp_path / "run/manifest.json").read_text())["version"] == 1
    assert len(blocks(tmp_path / "run")) == 4


def test_a_stored_run_of_format_2_opens_whole_and_goes_on(tmp_path):
    stored = jc.open_study(shutil.copytree(HERE / "data/study-2", tmp_path / "run"))
    expected = pd.read_csv(tmp_path / "run/performance.csv")
    assert_frame_equal(stored.performance().replace("", np.nan)[expected.columns], expected, rtol=1e-10)
    extended = studies.simulated(checkpoint=tmp_path / "run", replicates=9)
    assert_frame_equal(extended.estimates(), studies.simulated(replicates=9).estimates(), rtol=1e-6)


@pytest.mark.slow
def test_kill_9_loses_nothing(whole, tmp_path):
    command = [sys.executable, "-m", "jaxcount", "sweep", str(HERE / "studies.py"), "--out", str(tmp_path)]
    for saved in (1, 5):
        with subprocess.Popen(command, env=os.environ | {"STUDY_PAUSE": "0.05"}) as process:
            while len(blocks(tmp_path)) < saved and process.poll() is None:
                time.sleep(0.005)
            process.kill()
    assert not jc.open_study(tmp_path).complete
    with pytest.warns(jc.FitWarning, match="have not finished"):
        jc.open_study(tmp_path).performance()
    assert main(command[3:]) == 0
    assert_same(jc.open_study(tmp_path), whole)
    assert pd.read_csv(tmp_path / "performance.csv").bias[1] == pytest.approx(whole.performance().bias[1])


@pytest.mark.parametrize("room", [0, 1, 4])
def test_a_full_disk_loses_nothing(whole, tmp_path, monkeypatch, room):
    writes = iter(range(room))

    def fsync(descriptor):
        if next(writes, None) is None:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            studies.run(checkpoint=tmp_path, chunk=10)
    assert len(contents(tmp_path)) == room
    assert_same(studies.run(checkpoint=tmp_path), whole)


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:30] + b"xxxx" + data[34:]])
def test_a_damaged_block_is_named_and_then_redone(whole, tmp_path, damage):
    studies.run(checkpoint=tmp_path)
    (victim := blocks(tmp_path)[0]).write_bytes(damage(victim.read_bytes()))
    with pytest.raises(jc.InputError, match=f"{victim.name} is damaged"):
        jc.open_study(tmp_path).tidy()
    assert_same(studies.run(checkpoint=tmp_path), whole)


def test_a_mended_function_carries_on(whole, tmp_path):
    marker = whole.data(45, n=80).x[0]

    def broken(rng, n, alpha):
        table = studies.generate(rng, n, alpha)
        return table if table["x"][0] != marker else None

    with pytest.raises(jc.ReplicateError):
        studies.run(broken, checkpoint=tmp_path, chunk=10)
    assert blocks(tmp_path)
    assert_same(studies.run(checkpoint=tmp_path), whole)


def rarely_different(rng, n, alpha):
    table = studies.generate(rng, n, alpha)
    return table | {"y": np.minimum(table["y"], 13)}


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"seed": 2}, "its seed is 1, not 2"),
        ({"models": studies.models | {"negbin": jc.Model("y ~ x", family="negbin1")}}, "model 'negbin' is.*negbin1"),
        ({"models": studies.models | {"ols": jc.Model("y ~ x", family="ols")}}, "its models are"),
        ({"function": lambda rng, n, alpha: studies.generate(rng, n, 1.01 * alpha)}, "its generator gave other data"),
        ({"function": rarely_different}, r"its generator gave other data, as in replicate \d\d"),
        ({"grid": {"n": [40]}}, "its grid has the names"),
        ({"tests": {"lr": lambda fits: jc.dispersion_test(fits["poisson"])}}, "its test 'lr' gave other p-values"),
        ({"tests": None}, "its tests are"),
        ({"holdout": True}, "its holdout is"),
    ],
)
def test_another_studys_folder_is_refused_and_left_alone(tmp_path, changes, says):
    studies.run(checkpoint=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(jc.InputError, match=f"holds a different study: .*{says}"):
        studies.run(checkpoint=tmp_path, **changes)
    assert contents(tmp_path) == before


def test_other_folders_and_newer_formats_are_refused(tmp_path):
    (tmp_path / "performance.csv").write_text("mine")
    with pytest.raises(jc.InputError, match=r"holds performance\.csv but no study"):
        studies.run(checkpoint=tmp_path)
    for manifest, says in (({"name": "app"}, "not a study's"), ({"format": "jaxcount study", "version": 3}, "newer")):
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))
        before = contents(tmp_path)
        with pytest.raises(jc.InputError, match=says):
            studies.run(checkpoint=tmp_path)
        assert contents(tmp_path) == before


def test_a_new_truth_needs_no_new_fits(tmp_path):
    studies.run(checkpoint=tmp_path)
    before = blocks(tmp_path)
    studies.run(checkpoint=tmp_path, truth={"x": 5})
    assert blocks(tmp_path) == before
    assert set(jc.open_study(tmp_path).performance().truth.dropna()) == {5}


@pytest.mark.parametrize("first", [0, 1])
def test_shards_share_a_folder(whole, tmp_path, first):
    jobs = [
        threading.Thread(target=studies.run, kwargs={"checkpoint": tmp_path, "shard": f"{first + i}/7"})
        for i in range(7)
    ]
    for model_data in jobs:
        model_data.start()
    for model_data in jobs:
        model_data.join()
    assert len(blocks(tmp_path)) == 14
    assert_same(jc.open_study(tmp_path), whole)


def test_overlapping_blocks_count_once(whole, tmp_path):
    studies.run(checkpoint=tmp_path / "a", chunk=25)
    studies.run(checkpoint=tmp_path / "b", chunk=7)
    assert_same(jc.open_study(shutil.copytree(tmp_path / "a", tmp_path / "b", dirs_exist_ok=True)), whole)


def test_a_bad_study_file_is_named_without_a_traceback(tmp_path, capsys):
    for source, says in (("x = 1\nundefined\n", "line 2: NameError"), ("x = 1\n", "must define generate")):
        (tmp_path / "study.py").write_text(source)
        assert main(["sweep", str(tmp_path / "study.py"), "--out", str(tmp_path / "out")]) == 2
        assert says in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker(whole, tmp_path):
    from distributed import Client, LocalCluster

    fuse, seen, marker, here = tmp_path / "fuse", tmp_path / "pids", whole.data(45, n=80).x[0], os.getpid()

    def generate(rng, n, alpha):
        table = studies.generate(rng, n, alpha)
        with seen.open("a") as file:
            print(os.getpid(), file=file)
        if table["x"][0] == marker and os.getpid() != here and not fuse.exists():
            fuse.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return table

    options = {"host": "127.0.0.1", "dashboard_address": None, "env": {"PYTHONPATH": str(HERE)}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        assert_same(studies.run(generate, executor=client, checkpoint=tmp_path / "run", chunk=10), whole)
        assert fuse.exists()
        assert seen.read_text().split().count(str(here)) < 10

        table = whole.data(0, n=80).loc[np.arange(40_000) % 80].assign(site=np.arange(40_000) % 700)
        remote, local = (jc.fit_many(studies.models, table, by="site", executor=on).tidy() for on in (client, None))
        assert_frame_equal(remote, local, check_exact=True)

        flags = ["--out", str(tmp_path / "cli"), "--scheduler", cluster.scheduler_address]
        assert main(["sweep", str(HERE / "studies.py"), *flags]) == 0
    assert_same(jc.open_study(tmp_path / "cli"), whole)


@pytest.mark.slow
def test_every_accelerator_is_used():
    script = """
import jax, numpy as np, jaxcount as jc
from dataclasses import replace
from jaxcount.engine import batches
from jaxcount.runtime import kernels, plan
y = np.random.default_rng(1).poisson(2, (64, 500))
batches.default_plan = lambda: replace(plan.for_gpus(jax.devices()), slots=8, rows=4096)
fits = jc.fit_arrays(y, np.ones((500, 1)), family="poisson")
assert np.allclose(fits.params[:, 0], np.log(y.mean(axis=1)), rtol=1e-10)
print(len({part for key in kernels._programs for part in key if isinstance(part, jax.Device)}))
"""
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "3\n"
