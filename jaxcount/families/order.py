"""How many derivatives of a log-probability will be taken.

Two shortcuts hold only up to some derivative: ``derivatives.staged``, and a sum that is expanded in a series. So code
says which order it will take, a shortcut is exact to that order, and one derivative more is an error.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax

# What holds unless less is asked for. The Hessian of a Laplace approximation, or of Firth's penalty, needs the fourth.
HIGHEST_ORDER = 4
_order = ContextVar("order", default=HIGHEST_ORDER)


@contextmanager
def to_order(order: int) -> Iterator[None]:
    """What is traced inside will be differentiated at most so many times."""
    with _order.set(order):
        yield


def order_asked() -> int:
    return _order.get()


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def limited(values: Any, order: int) -> Any:
    """The same values, which can be differentiated only so many times."""
    return values


@limited.defjvp
def _limited_rule(order: int, primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    if not order:
        raise NotImplementedError("This derivative of the log-probability is beyond the order that was asked for.")
    return limited(primals[0], order - 1), tangents[0]
