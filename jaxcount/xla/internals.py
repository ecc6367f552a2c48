"""Every private import and version gate. Look here first when a new JAX comes out."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
from jax import export
from jax._src import compilation_cache as entries
from jax._src.numpy.error import error_checking_behavior as error_checking_behavior
from jax.extend.core import jaxpr_as_fun
from jax.interpreters import partial_eval
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

CPU_FEATURES = __cpu_features__
# Use the widest vectors there are. Threads of our own already fill the cores.
CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_multi_thread_eigen": False}
# The default level takes a fifth longer to compile, and these loops run no faster for it.
CPU_OPTIONS["xla_backend_optimization_level"] = 2
# XLA's CPU runtime dispatches each operation of a loop on its own, which can take longer than the
# arithmetic. These marks make it compile the whole loop to one function, which cannot call libraries.
ONE_FUNCTION = {"xla_cpu_small_call": "true", "inlineable": "false"}
# The marks are internal to XLA, so they are used only on the versions that they were tested with.
ONE_FUNCTION_TESTED = jax.__version_info__ < (0, 13)
NO_LIBRARY_CALLS = {"xla_cpu_experimental_ynn_fusion_type": ""}


def has_started() -> bool:
    """JAX has no public way to ask this without starting."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", True))


def portable[Record: type](record: Record) -> Record:
    """Let a kernel's result be part of a kept program."""
    export.register_namedtuple_serialization(record, serialized_name=f"jaxcount.{record.__name__}")
    return record


@cache
def replace_damaged_entries() -> None:
    """JAX compiles again if it cannot read an entry, but never writes over one."""
    read = entries.get_executable_and_time

    def read_or_remove(key: str, *arguments: Any, **options: Any) -> Any:
        try:
            return read(key, *arguments, **options)
        except Exception:
            with suppress(OSError):
                Path(jax.config.values["jax_compilation_cache_dir"], f"{key}-cache").unlink()
            raise

    entries.get_executable_and_time = read_or_remove  # type: ignore[assignment]


def pruned[Result](compute: Callable[[], Result]) -> Result:
    """``compute()`` without the steps that its result does not need, which autodiff would otherwise trace too."""
    jaxpr, shapes = jax.make_jaxpr(compute, return_shape=True)()
    needed, _, _ = partial_eval.dce_jaxpr_consts(jaxpr, [True] * len(jaxpr.outvars))
    return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(needed)())
