"""Compiled code is kept between processes, and a bad cache only costs time."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jaxcount as jc

pytestmark = pytest.mark.slow
SCRIPT = """
import warnings
import jaxcount as jc
from jaxcount.families.poisson import Poisson

warnings.simplefilter("error")
folder, traced, kernel = jc.enable_cache(), [], Poisson.kernel
Poisson.kernel = lambda *arguments: traced.append(1) or kernel(*arguments)
mean = jc.fit("y ~ 1", {"y": [1, 2, 6]}, family="poisson").predict()[0]
# That one is NumPy's, and these are compiled.
jc.fit_arrays([[1, 2, 6]] * 100, [[1]] * 3, family="poisson")
print(folder, mean.round(9), bool(traced))
"""


def run(home, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": str(home), "HOME": str(home)}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=True)
    return done.stdout.split()


def test_a_second_process_neither_traces_nor_trusts_damage(tmp_path):
    folder, *first = run(tmp_path, "-c", SCRIPT)
    assert (first, run(tmp_path, "-c", SCRIPT)) == (["3.0", "True"], [folder, "3.0", "False"])
    assert os.stat(folder).st_mode & 0o077 == 0
    for file in (file for file in tmp_path.rglob("*") if file.is_file()):
        file.write_bytes(file.read_bytes()[:-40] + bytes(40))
    assert run(tmp_path, "-c", SCRIPT) == [folder, "3.0", "True"]
    entries = {file: file.read_bytes()[:50] for file in tmp_path.rglob("*-cache")}
    for file, start in entries.items():
        file.write_bytes(start)
    run(tmp_path, "-c", SCRIPT)
    assert entries
    assert all(file.stat().st_size > 50 for file in entries)

    os.chmod(folder, 0o777)
    assert run(tmp_path, "-c", "import jaxcount; print(jaxcount.enable_cache())") == ["None"]


def test_a_process_whose_source_has_changed_keeps_no_program(tmp_path):
    shutil.copytree(Path(jc.__file__).parent, tmp_path / "jaxcount")
    upgrade = "open(jc.__path__[0] + '/families/poisson.py', 'a').write('# Upgraded.')\n"
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + SCRIPT.replace(
        "warnings.simple", upgrade + "warnings.simple"
    )
    assert run(tmp_path, "-c", script)[1:] == ["3.0", "True"]
    assert not list(tmp_path.rglob("jaxcount-*"))


def test_the_command_line_keeps_a_cache_unless_told_not_to(tmp_path):
    (data := tmp_path / "data.csv").write_text("y\n1\n2\n6\n")
    command = ["-m", "jaxcount", "fit", data, "y ~ 1", "--family", "poisson"]
    run(tmp_path / "off", *command, "--no-cache")
    run(tmp_path / "on", *command)
    assert [bool(list((tmp_path / home).rglob("jaxcount-*"))) for home in ("off", "on")] == [False, True]
