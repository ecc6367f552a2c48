"""Time a whole process."""

import os
import resource
import subprocess
import sys
import time


def measure(*arguments, cache=None):
    """The seconds and peak megabytes of ``python ARGUMENTS``, with compiled code kept in ``cache`` or nowhere."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"JAX_ENABLE_COMPILATION_CACHE": "false"} if cache is None else {"XDG_CACHE_HOME": str(cache)}
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - began, peak_megabytes(usage)


def peak_megabytes(usage=None):
    """By default, this process's."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def report(results):
    """Print (line, met) pairs, and return the exit status."""
    for line, met in results:
        print("ok    " if met else "MISSED", line)
    return int(not all(met for _, met in results))
