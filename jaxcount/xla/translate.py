"""Translate a traced JAX function into NumPy, for work that is too small to repay compiling.

XLA takes seconds to compile what this translates in a tenth of one, and its program runs some 100 times as fast.
"""

import itertools
import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from .primitives import ELEMENTWISE, NAMESPACE, STRUCTURAL, UNCHANGED, WRITTEN

_VARIABLE = re.compile(r"\bv\d+\b")
# NumPy takes as long over this many elements as over the call itself.
_ELEMENTS_A_CALL = 1000


class UntranslatableError(Exception):
    """The function has a primitive that only XLA can run."""


@dataclass(frozen=True)
class Translated:
    source: str
    constants: dict[str, Any]
    results: Any  # their tree
    length: int  # in statements

    @cached_property
    def _function(self) -> Callable[..., Any]:
        exec(self.source, names := NAMESPACE | self.constants)
        return names["translated"]

    @np.errstate(all="ignore")
    def __call__(self, *arguments: Any, most: float = math.inf) -> tuple[Any, int] | None:
        """The results, and the work that they took in calls of NumPy. None if a loop went past the ``most`` work."""
        if (found := self._function(most, *jax.tree.leaves(arguments))) is None:
            return None
        return jax.tree.unflatten(self.results, found[:-1]), found[-1]


class _Value(NamedTuple):
    name: str
    # It is broadcast to the shape that JAX gives it only when something needs that.
    shape: tuple[int, ...]


class _Statement(NamedTuple):
    targets: list[str]
    lines: list[str]
    work: int = 0


def _indented(lines: list[str]) -> list[str]:
    return [f" {line}" for line in lines]


def _assignment(targets: Sequence[str], values: Sequence[str]) -> str:
    return f"[{', '.join(targets)}] = {', '.join(values)}," if targets else "pass"


class _Scope:
    """The statements of a function, a loop's body or a branch. What they repeat is worked out once."""

    def __init__(self, constants: dict[str, Any], numbers: Iterator[int], known: ChainMap[str, list[str]]) -> None:
        self.constants, self.numbers, self.known = constants, numbers, known
        self.statements: list[_Statement] = []

    def inner(self) -> _Scope:
        return _Scope(self.constants, self.numbers, self.known.new_child())

    def variables(self, count: int) -> list[str]:
        return [f"v{next(self.numbers)}" for _ in range(count)]

    def constant(self, value: Any) -> _Value:
        value = np.asarray(value)
        key = repr((value.dtype.str, value.shape, value.tobytes()))
        (name,) = self.known.maps[-1].setdefault(key, [f"c{len(self.constants)}"])
        self.constants[name] = value[()]
        return _Value(name, value.shape)

    def evaluated(self, expression: str, shapes: list[tuple[int, ...]], several: bool = False) -> list[_Value]:
        if expression not in self.known:
            if _VARIABLE.search(expression):
                self.known[expression] = names = self.variables(len(shapes))
                line = f"{', '.join(names)}{',' * several} = {expression}"
                self.statements.append(_Statement(names, [line], 1 + math.prod(shapes[0]) // _ELEMENTS_A_CALL))
            else:
                found = eval(expression, NAMESPACE, self.constants)
                self.known[expression] = [self.constant(own).name for own in (found if several else [found])]
        return list(map(_Value, self.known[expression], shapes, strict=True))

    def in_full(self, values: Sequence[_Value], variables: Sequence[Any]) -> list[str]:
        return [
            name if shape == own.aval.shape else self._broadcast(name, own.aval.shape)
            for (name, shape), own in zip(values, variables, strict=True)
        ]

    def _broadcast(self, name: str, shape: tuple[int, ...]) -> str:
        return self.evaluated(f"filled({shape}, {name})", [shape])[0].name

    def add(self, jaxpr: Any, arguments: Sequence[_Value]) -> list[_Value]:
        """A traced function's equations. It gives their results."""
        values = dict(zip(jaxpr.jaxpr.invars, arguments, strict=True))
        values |= dict(zip(jaxpr.jaxpr.constvars, map(self.constant, jaxpr.consts), strict=True))

        def read(own: Any) -> _Value:
            dtype = own.aval.dtype
            return self.constant(np.asarray(own.val, dtype)) if isinstance(own, Literal) else values[own]

        for eqn in jaxpr.jaxpr.eqns:
            values.update(zip(eqn.outvars, self._equation(eqn, list(map(read, eqn.invars))), strict=True))
        return list(map(read, jaxpr.jaxpr.outvars))

    def _equation(self, eqn: Any, operands: list[_Value]) -> list[_Value]:
        name, shapes = eqn.primitive.name, [own.aval.shape for own in eqn.outvars]
        if name in UNCHANGED:
            return operands
        if name == "cond" and operands[0].name in self.constants:
            return self.add(eqn.params["branches"][self.constants[operands[0].name]], operands[1:])
        if name in ("jit", "custom_jvp_call"):
            return self.add(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], operands)
        if name == "platform_index":
            return [self.constant(np.int32(eqn.params["platforms"].index(None)))]
        if name == "broadcast_in_dim":
            return self._with_axes(operands[0], eqn.params["broadcast_dimensions"], len(shapes[0]))
        if name in ELEMENTWISE or (name == "select_n" and eqn.invars[0].aval.dtype == bool):
            return self._elementwise(eqn, operands)
        full = self.in_full(operands, eqn.invars)
        if name in _CONTROL:
            return list(map(_Value, _CONTROL[name](self, eqn.params, full), shapes, strict=True))
        expression = WRITTEN[name](eqn, *full) if name in WRITTEN else None
        if name in STRUCTURAL and not (name == "reshape" and eqn.params["dimensions"]):
            fields = eqn.params | {"all": ", ".join(full), "shape": shapes[0], "dtype": eqn.outvars[0].aval.dtype}
            expression = STRUCTURAL[name].format(*full, **fields)
        if expression is None:
            raise UntranslatableError(name)
        return self.evaluated(expression, shapes, eqn.primitive.multiple_results)

    def _with_axes(self, value: _Value, places: Sequence[int], rank: int) -> list[_Value]:
        sizes = dict(zip(reversed(places), reversed(value.shape), strict=False))
        shape = tuple(sizes.get(axis, 1) for axis in range(min(sizes, default=rank), rank))
        return [value] if shape == value.shape else self.evaluated(f"{value.name}.reshape({shape})", [shape])

    def _elementwise(self, eqn: Any, operands: list[_Value]) -> list[_Value]:
        name, shape = eqn.primitive.name, np.broadcast_shapes(*(own.shape for own in operands))
        if name == "select_n":
            alike = operands[0].shape == () and operands[1].shape == operands[2].shape
            form = "{2} if {0} else {1}" if alike else "np.where({0}, {2}, {1})"
        elif name == "div" and eqn.outvars[0].aval.dtype.kind != "f":
            form = "({0} - np.fmod({0}, {1})) // {1}"
        else:
            form = ELEMENTWISE[name]
        return self.evaluated(form.format(*(own.name for own in operands), **eqn.params), [shape])

    def results(self, jaxpr: Any, arguments: Sequence[str]) -> list[str]:
        """``add``, from and to variables in full."""
        values = [_Value(name, own.aval.shape) for name, own in zip(arguments, jaxpr.jaxpr.invars, strict=True)]
        return self.in_full(self.add(jaxpr, values), jaxpr.jaxpr.outvars)

    def lines(self, last: str) -> list[str]:
        """The statements that the ``last`` line needs, and that line. Arrays are let go, to stay in a core's cache."""
        needed, backwards, work = set(_VARIABLE.findall(last)), [last], 0
        own = {name for statement in self.statements if statement.work > 1 for name in statement.targets}
        for statement in reversed(self.statements):
            if needed.intersection(statement.targets):
                used = set(_VARIABLE.findall(" ".join(statement.lines))).difference(needed, statement.targets)
                backwards += [f"del {', '.join(sorted(used & own))}"] * bool(used & own) + statement.lines[::-1]
                needed, work = needed | used, work + statement.work
        return [f"work += {work}", *reversed(backwards)]


def _branches(scope: _Scope, params: Any, operands: list[str]) -> list[str]:
    (index, *arguments), branches, lines = operands, params["branches"], []
    targets = scope.variables(len(branches[0].jaxpr.outvars))
    for number, branch in enumerate(branches):
        inner, last = scope.inner(), number == len(branches) - 1
        lines.append("else:" if last and number else f"{'el' * bool(number)}if {index} <= {number}:")
        lines += _indented(inner.lines(_assignment(targets, inner.results(branch, arguments))))
    scope.statements.append(_Statement(targets, lines))
    return targets


def _loop(scope: _Scope, params: Any, operands: list[str]) -> list[str]:
    if params["cond_jaxpr"].jaxpr.outvars[0].aval.shape:
        raise UntranslatableError("a mapped loop")
    low, high = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    state, test, body = scope.variables(len(operands) - high), scope.inner(), scope.inner()
    (going,) = test.results(params["cond_jaxpr"], operands[:low] + state)
    step = _assignment(state, body.results(params["body_jaxpr"], operands[low:high] + state))
    lines = _indented([*test.lines(f"if not {going}: break"), "if work > most: return", *body.lines(step)])
    scope.statements.append(_Statement(state, [_assignment(state, operands[high:]), "while True:", *lines]))
    return state


def _scan(scope: _Scope, params: Any, operands: list[str]) -> list[str]:
    if params["reverse"] or not params["length"]:
        raise UntranslatableError("scan")
    low, carried, _ = map(len, params["ft_in"].unpack())
    state, slices, body = scope.variables(carried), scope.variables(len(operands) - low - carried), scope.inner()
    found = body.results(params["jaxpr"], operands[:low] + state + slices)
    stacks, sequences = scope.variables(len(found) - carried), operands[low + carried :]
    appended = [f"{stack}.append({own}); " for stack, own in zip(stacks, found[carried:], strict=True)]
    lines = [
        _assignment(state + stacks, operands[low : low + carried] + ["[]"] * len(stacks)),
        f"for _, {', '.join(slices)} in zip(range({params['length']}), {', '.join(sequences)}):",
        *_indented(body.lines("".join(appended) + _assignment(state, found[:carried]))),
        _assignment(stacks, [f"np.array({stack})" for stack in stacks]),
    ]
    scope.statements.append(_Statement(state + stacks, lines))
    return state + stacks


_CONTROL = {"cond": _branches, "while": _loop, "scan": _scan}


@np.errstate(all="ignore")
def translate(function: Callable[..., Any], *examples: Any) -> Translated:
    """It takes NumPy arrays and scalars of the examples' shapes and types."""
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*examples)
    scope = _Scope({}, itertools.count(), ChainMap())
    arguments = scope.variables(len(jaxpr.jaxpr.invars))
    lines = scope.lines(f"return {', '.join([*scope.results(jaxpr, arguments), 'work'])},")
    source = "\n".join([f"def translated(most, {', '.join(arguments)}):", *_indented(["work = 0", *lines])])
    return Translated(source, scope.constants, jax.tree.structure(results), len(lines))
