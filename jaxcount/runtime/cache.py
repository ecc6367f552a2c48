"""Keep compiled code between processes.

JAX's own cache holds machine code, but finds it only by tracing the program again, which takes a second.
So the traced program is kept beside it, as is one that was translated into NumPy.
"""

import hashlib
import os
import pickle
import platform
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy
import platformdirs
import scipy
from jax import export
from jax.experimental.compilation_cache import compilation_cache

from .. import source
from ..xla.internals import CPU_FEATURES, replace_damaged_entries

# The settings that cannot change what a program computes.
_HARMLESS = re.compile("cache|_log|traceback|color")


def enable_cache(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """Turn on JAX's compilation cache for this whole process, and return its folder.

    The default is the folder that JAX already has, or else jaxcount's in the user's cache folder. A cache
    holds code, so one that cannot be made, or that other users can write to, is not used.
    """
    if folder is None and (chosen := jax.config.values["jax_compilation_cache_dir"]):
        path = Path(chosen)
    else:
        # A cluster's machines share a home folder, but not always an instruction set.
        processor = hashlib.sha256(repr((platform.machine(), CPU_FEATURES)).encode()).hexdigest()[:12]
        path = Path(folder or platformdirs.user_cache_path("jaxcount")).expanduser().absolute() / processor
        try:
            for own in (path.parent, path):
                own.mkdir(0o700, parents=True, exist_ok=True)
        except OSError:
            return None
        if os.name == "posix" and (path.stat().st_uid != os.getuid() or path.stat().st_mode & 0o022):
            return None
        jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()
    replace_damaged_entries()
    # A damaged or read-only cache only costs time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    return path


def _circumstances() -> bytes:
    versions = [module.__version__ for module in (jax, jaxlib, numpy, scipy)]
    settings = sorted((name, value) for name, value in jax.config.values.items() if not _HARMLESS.search(name))
    return repr((versions, settings)).encode()


def _entry(name: str | None) -> Path | None:
    """``name`` must tell a program from every other that this source can make."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    if name is None or not (folder and jax.config.values["jax_enable_compilation_cache"] and os.path.isdir(folder)):
        return None
    if (code := source.digest()) is None:
        return None
    return Path(folder, f"jaxcount-{hashlib.sha256(code + _circumstances() + name.encode()).hexdigest()}")


def _stored(path: Path, make: Callable[[], bytes]) -> bytes:
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    content = make()
    with suppress(OSError):
        path.write_bytes(hashlib.sha256(content).digest() + content)
    return content


def traced(program: Callable[..., Any], arguments: tuple, name: str | None, on_cpu: bool) -> Callable[..., Any]:
    """The program, from the cache if it is there."""
    if (path := _entry(name)) is None:
        return program
    replace_damaged_entries()
    exported = export.export(jax.jit(program), platforms=["cpu"] if on_cpu else None)
    return export.deserialize(bytearray(_stored(path, lambda: bytes(exported(*arguments).serialize())))).call


def kept[Program](name: str | None, make: Callable[[], Program]) -> Program:
    """The same for a program that was translated into NumPy."""
    return pickle.loads(_stored(path, lambda: pickle.dumps(make()))) if (path := _entry(name)) else make()
