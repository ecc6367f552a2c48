"""JAX's primitives as NumPy expressions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

# These broadcast their operands. The fields are the operands, and then the primitive's parameters.
ELEMENTWISE = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (("add", "+"), ("add_any", "+"), ("sub", "-"), ("mul", "*"))},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (("and", "&"), ("or", "|"), ("xor", "^"), ("shift_left", "<<"))},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (("eq", "=="), ("ne", "!="), ("lt", "<"), ("le", "<="))},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (("gt", ">"), ("ge", ">="), ("div", "/"), ("pow", "**"))},
    **{name: f"np.{name}({{0}})" for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "floor", "ceil", "sign")},
    **{name: f"special.{name}({{0}})" for name in ("digamma", "erf", "erfc")},
    **{name: f"np.{name}({{0}})" for name in ("sinh", "cosh", "sin", "cos")},
    "asinh": "np.arcsinh({0})",
    "abs": "abs({0})",
    "neg": "-{0}",
    "not": "~{0}",
    "max": "np.maximum({0}, {1})",
    "min": "np.minimum({0}, {1})",
    "clamp": "np.minimum(np.maximum({1}, {0}), {2})",
    "rem": "np.fmod({0}, {1})",
    "square": "{0} * {0}",
    "integer_pow": "{0} ** {y}",
    "rsqrt": "1 / np.sqrt({0})",
    "is_finite": "np.isfinite({0})",
    "logistic": "special.expit({0})",
    "lgamma": "special.gammaln({0})",
    "polygamma": "special.polygamma({0}.astype(int), {1})[()]",
    "convert_element_type": "{0}.astype(np.{new_dtype})",
    "bitcast_convert_type": "{0}.view(np.{new_dtype})",
    "shift_right_logical": "({0}.view(np.uint64) >> {1}.view(np.uint64)).view({0}.dtype)",
}
UNCHANGED = ("copy", "stop_gradient", "optimization_barrier")
_REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_REDUCTIONS |= {"and": "logical_and", "or": "logical_or"}
# These need their operands in full. ``all`` lists them, and ``shape`` and ``dtype`` are the result's.
STRUCTURAL = {
    **{f"reduce_{name}": f"np.{ufunc}.reduce({{0}}, {{axes}})" for name, ufunc in _REDUCTIONS.items()},
    **dict.fromkeys(("reshape", "squeeze"), "{0}.reshape({shape})[()]"),
    "transpose": "{0}.transpose({permutation})",
    "concatenate": "np.concatenate(({all},), {dimension})",
    "stack": "np.stack(({all},), {axis})",
    "unstack": "np.unstack({0}, axis={axis})",
    "split": "np.split({0}, np.cumsum({sizes})[:-1], {axis})",
    "tile": "np.tile({0}, {reps})",
    "select_n": "np.choose({0}, ({all})[1:])",
    "rev": "np.flip({0}, {dimensions})",
    "iota": "np.indices({shape}, np.{dtype})[{dimension}]",
    "argmax": "{0}.argmax(*{axes}).astype(np.{dtype})",
    "dynamic_update_slice": "updated({all})",
}


def _places(starts: Sequence[Any], sizes: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    lows = [max(min(int(start), whole - size), 0) for start, size, whole in zip(starts, sizes, shape, strict=True)]
    return tuple([slice(low, low + size) for low, size in zip(lows, sizes, strict=True)])


def _updated(values: np.ndarray, part: np.ndarray, *starts: Any) -> np.ndarray:
    values = values.copy()
    values[_places(starts, part.shape, values.shape)] = part
    return values


def _filled(shape: tuple[int, ...], value: Any, places: Any = ..., part: Any = None) -> np.ndarray:
    """Several times as quick as NumPy's ``broadcast_to`` and ``pad``."""
    values = np.empty(shape, value.dtype)
    values[...] = value
    if part is not None:
        values[places] = part
    return values


NAMESPACE = {"np": np, "special": special, "filled": _filled, "updated": _updated}


def _slice(eqn: Any, values: str) -> str:
    starts, ends = eqn.params["start_indices"], eqn.params["limit_indices"]
    ranges = zip(starts, ends, eqn.params["strides"] or [1] * len(starts), strict=True)
    return f"{values}[{', '.join(f'{start}:{end}:{step}' for start, end, step in ranges) or '()'}]"


def _dynamic_slice(eqn: Any, values: str, *starts: str) -> str:
    """The array may be of another length than the one that was traced."""

    def along(axis: int, size: int) -> str:
        if size == eqn.invars[0].aval.shape[axis]:
            return ":"
        return f"(low := max(min(int({starts[axis]}), {values}.shape[{axis}] - {size}), 0)) : low + {size}"

    return f"{values}[{', '.join(along(*own) for own in enumerate(eqn.params['slice_sizes'])) or '()'}]"


def _pad(eqn: Any, values: str, value: str) -> str | None:
    config, shape = eqn.params["padding_config"], eqn.outvars[0].aval.shape
    if min((min(own) for own in config), default=-1) < 0:
        return None
    places = [f"{low}:{size - high}:{gap + 1}" for (low, high, gap), size in zip(config, shape, strict=True)]
    return f"filled({shape}, {value}, np.s_[{', '.join(places)}], {values})"


def _dot(eqn: Any, left: str, right: str) -> str | None:
    (ours, theirs), batch = eqn.params["dimension_numbers"]
    ranks = [operand.aval.ndim for operand in eqn.invars]
    if batch[0]:
        return None
    if max(ranks) <= 2 and len(ours) == 1:
        return f"{left}{'.T' * (ours[0] == 0)} @ {right}{'.T' * (theirs[0] == 1)}"
    return f"np.tensordot({left}, {right}, ({ours}, {theirs}))[()]"


def _gather(eqn: Any, table: str, places: str) -> str | None:
    """Only a look-up of single entries."""
    numbers, mode, rank = eqn.params["dimension_numbers"], eqn.params["mode"].name, eqn.invars[0].aval.ndim
    if not numbers.collapsed_slice_dims == numbers.start_index_map == tuple(range(rank)) or mode == "FILL_OR_DROP":
        return None
    if rank == 1:
        return f"{table}.take({places}[..., 0], mode='clip')"
    return f"{table}[{', '.join(f'{places}[..., {axis}]' for axis in range(rank))}]" if mode != "CLIP" else None


def _cumsum(eqn: Any, values: str) -> str | None:
    return None if eqn.params["reverse"] else f"{values}.cumsum({eqn.params['axis']})"


def _round(eqn: Any, values: str) -> str | None:
    return f"np.rint({values})" if eqn.params["rounding_method"].name == "TO_NEAREST_EVEN" else None


# These take the equation and its operands in full, and give None for a form that has no translation.
WRITTEN: dict[str, Callable[..., str | None]] = {
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "pad": _pad,
    "dot_general": _dot,
    "gather": _gather,
    "cumsum": _cumsum,
    "round": _round,
}
