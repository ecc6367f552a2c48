"""Run a function of one fit over many: one after another on a CPU, and all together on a GPU."""

import math
import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from ..core.layout import Layout
from ..families.names import BUILT_IN_BASES
from ..xla.fusion import TASKS, apart, in_lockstep, plain_tile
from ..xla.internals import CPU_OPTIONS, NO_LIBRARY_CALLS, ONE_FUNCTION, ONE_FUNCTION_TESTED
from ..xla.settings import own_settings
from .buffers import arrived
from .cache import traced
from .plan import Plan
from .programs import Programs

Kernel = Callable[[Any, Mapping[str, Array], Mapping[str, Any]], Any]

_programs = Programs()


class _Packing:
    """A tree of arrays as the columns of one float matrix, whose first axis is the tasks."""

    def __init__(self, example: Any) -> None:
        leaves, self.tree = jax.tree.flatten(example)
        self.kinds = tuple((leaf.shape[1:], np.dtype(leaf.dtype)) for leaf in leaves)
        self.ends = np.cumsum([0, *(math.prod(shape) for shape, _ in self.kinds)])

    def unpack(self, matrix: Any) -> Any:
        pieces = zip(self.kinds, self.ends, self.ends[1:], strict=False)
        leaves = [
            matrix[:, low:high].reshape(len(matrix), *shape).astype(kind, copy=False)
            for (shape, kind), low, high in pieces
        ]
        return jax.tree.unflatten(self.tree, leaves)


def _flat(tree: Any) -> list[Any]:
    return [leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(tree)]


def with_layout(static: Any, layout: Layout) -> Any:
    """A kernel's static argument is a layout, or a tuple that has one."""
    return jax.tree.map(lambda own: layout if isinstance(own, Layout) else own, static)


def program_name(kernel: Kernel, static: Any, *rest: Any) -> str | None:
    """What a program is kept under. One with code from outside the package, which may change, has none."""
    families = [own.family for own in jax.tree.leaves(static) if hasattr(own, "family")]
    bases = [getattr(family, "base", family) for family in families]
    foreign = kernel.__name__ == "lbfgs" or not all(type(base) in BUILT_IN_BASES for base in bases)
    return None if foreign else repr((kernel.__module__, kernel.__name__, static, *rest))


def _compile(
    kernel: Kernel, static: Hashable, width: int, whole: bool, inputs: _Packing, arguments: tuple, name: str | None
) -> tuple[Any, _Packing]:
    """A program that runs the kernel on as many packed tasks as it is told to, and its results' packing."""

    @partial(jax.jit, inline=True)
    def group(data: Mapping[str, Array], packed: Array) -> Any:
        one, tasks = partial(kernel, static, data), inputs.unpack(packed)
        if plain_tile.value:
            return jax.vmap(one, axis_name=TASKS)(tasks)
        return jax.tree.map(lambda result: result[None], one(jax.tree.map(lambda task: task[0], tasks)))

    def loop(results: Array, data: Mapping[str, Array], packed: Array, count: Array) -> Array:
        def store(index: Array, results: Array) -> Array:
            # XLA makes no single function of a loop in which several steps could read a large array at once.
            tasks = apart(index, lambda: lax.dynamic_slice_in_dim(packed, index * width, width))
            new = jnp.concatenate(_flat(group(data, tasks)), 1, dtype=float)
            return lax.dynamic_update_slice_in_dim(results, new, index * width, 0)

        # XLA aborts on a single function with an argument that nothing reads, so seem to read them all.
        unread = jnp.where(count < 0, sum(values.ravel()[0] for values in (packed, *data.values())), 0.0)
        results = lax.dynamic_update_slice(results, unread[None, None], (0, 0))
        return lax.fori_loop(jnp.zeros_like(count), (count + width - 1) // width, store, results)

    def program(whole: bool, *arguments: Any) -> tuple[Array, Any]:
        """The packed results, and empty arrays that show their form."""
        form = group.eval_shape(arguments[0], jax.ShapeDtypeStruct((width, inputs.ends[-1]), float))
        results = jax.jit(loop)(jnp.zeros((len(arguments[1]), _Packing(form).ends[-1])), *arguments)
        empty = jax.tree.map(lambda leaf: jnp.zeros((0, *leaf.shape[1:]), leaf.dtype), form)
        return set_xla_metadata(results, **ONE_FUNCTION) if whole else results, empty

    def compiled(function: Callable[..., Any], options: dict[str, Any]) -> tuple[Any, _Packing]:
        both = jax.jit(function, inline=True)

        def results(*arguments: Any) -> Array:
            return both(*arguments)[0]

        results.__name__ = kernel.__name__
        return jax.jit(results, compiler_options=options).lower(*arguments).compile(), _Packing(
            both.eval_shape(*arguments)[1]
        )

    try:
        options = {} if plain_tile.value else CPU_OPTIONS | (NO_LIBRARY_CALLS if whole else {})
        return compiled(
            traced(partial(program, whole), arguments, name, jax.default_device.value.platform == "cpu"), options
        )
    except jax.errors.JaxRuntimeError as error:
        # The tuning is not part of XLA's stable interface, and changes nothing but speed.
        found = compiled(partial(program, False), {})
        _warn_untuned(f"XLA refused its tuned program ({str(error).splitlines()[0][:200]})")
        return found


def _warn_untuned(reason: str) -> None:
    message = f"jaxcount will give the same results several times more slowly, because {reason}."
    warnings.warn(f"{message} It is tested with JAX 0.12, and this is {jax.__version__}.", RuntimeWarning, 1)


def call(
    plan: Plan,
    kernel: Kernel,
    static: Hashable,
    data: Mapping[str, Array],
    tasks: Any,
    slots: int,
    self_contained: bool,
) -> Any:
    """``kernel(static, data, task)`` for up to ``slots`` tasks, as NumPy arrays with tasks on the first axis.

    ``self_contained`` says that the kernel has no need of a linear algebra library.
    """
    count, width, inputs = len(tasks["size"]), min(plan.width, slots), _Packing(tasks)
    packed = np.zeros((slots, inputs.ends[-1]))
    np.concatenate(_flat(tasks), axis=1, out=packed[:count])
    arguments: tuple = dict(data), packed, np.int64(count)
    shapes = tuple((name, values.shape) for name, values in data.items())
    key = kernel, static, plan.tile, width, slots, self_contained, plan.device, inputs.tree, inputs.kinds, shapes

    def compile_() -> tuple[Any, _Packing]:
        if (whole := self_contained and not plan.tile) and not ONE_FUNCTION_TESTED:
            _warn_untuned("its tuning may not suit this version of XLA")
            whole = False
        with plain_tile(plan.tile), in_lockstep(plan.tile > 0):
            return _compile(kernel, static, width, whole, inputs, arguments, program_name(*key, whole))

    with own_settings(), jax.default_device(plan.device):
        program, outputs = _programs.get(len(data["count"]), key, compile_)
        if plan.tile:
            arguments = arguments[0], *arrived(arguments[1:], plan.device)
        return outputs.unpack(np.asarray(program(*arguments))[:count].copy())
