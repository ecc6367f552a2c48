"""Use JAX without touching the host program's settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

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
def own_rules() -> Iterator[None]:
    """JAX's default rules for tracing, in this thread only. Trial steps may be NaN by design."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision(None),
        error_checking_behavior(nan="ignore", divide="ignore", oob="ignore"),
    ):
        yield


@contextmanager
def own_settings() -> Iterator[None]:
    """Those rules, in 64 bits, for work that runs at once."""
    refuse_forked()
    with (
        own_rules(),
        jax.enable_x64(True),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
        jax.no_tracing(False),
        jax.no_execution(False),
        # The caller may be inside a function that JAX is tracing.
        jax.core.eval_context(),
    ):
        yield


def namespace(values: Any) -> Any:
    """For arithmetic that serves both a kernel and the host, where ``jax.numpy`` would compile for each shape."""
    return jnp if isinstance(values, jax.Array) else np


@cache
def host() -> Any:
    """The CPU, or None if the program has told JAX to do without it."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None
