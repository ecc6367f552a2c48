"""Use JAX without touching the host program's settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax

from .internals import error_checking_behavior, has_started

_forked = False


def _after_fork() -> None:
    global _forked
    _forked = has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def refuse_forked() -> None:
    if _forked:
        raise RuntimeError(
            "This process was forked after JAX had started, so JAX would hang in it. Start workers with "
            "multiprocessing.get_context('spawn'). Or use one call: jaxcount already fills every core."
        )


@contextmanager
def own_settings() -> Iterator[None]:
    """64-bit JAX with default rules, in this thread only. Trial steps may be NaN by design."""
    refuse_forked()
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
        jax.default_matmul_precision(None),
        jax.no_tracing(False),
        jax.no_execution(False),
        error_checking_behavior(nan="ignore", divide="ignore", oob="ignore"),
        # The caller may be inside a function that JAX is tracing.
        jax.core.eval_context(),
    ):
        yield


@cache
def host() -> Any:
    """The CPU, or None if the program has told JAX to do without it."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None
