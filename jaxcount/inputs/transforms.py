"""Transforms that learn a centre, a scale or knots from the fitted rows, and remember them for other rows."""

import inspect
from collections.abc import Container
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers import FactorValues
from formulaic.transforms import TRANSFORMS

from ..errors import InputError
from .checks import design_size
from .expressions import SPLINES
from .frequencies import LEARNERS
from .splines import ns

# Where a spline's state keeps that of each group.
_GROUPS = "groups"
_TRANSFORMS = {**TRANSFORMS, "ns": ns}


def grouped(states: dict[str, Any]) -> list[str]:
    """The splines that have knots for each group."""
    return [name for name, state in states.items() if _GROUPS in state]


def of_groups(states: dict[str, Any], groups: Container[int]) -> dict[str, Any]:
    return {
        name: {_GROUPS: {g: own for g, own in state[_GROUPS].items() if g in groups}} if _GROUPS in state else state
        for name, state in states.items()
    }


def of_one_group(states: dict[str, Any], group: int) -> dict[str, Any]:
    """As if the table had held no other."""
    return {name: state[_GROUPS].get(group, {}) if _GROUPS in state else state for name, state in states.items()}


@cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(_TRANSFORMS[name])


class Transforms:
    """For some rows. Without ``states`` it learns them, and each row counts as often as its frequency says.

    With ``groups``, a spline that is asked for by its degrees of freedom has each group's own knots, and ``outside``
    marks the rows beyond them. With ``extend``, a B-spline goes on past its knots.
    """

    def __init__(
        self,
        states: dict[str, Any] | None,
        groups: np.ndarray | None = None,
        frequencies: np.ndarray | None = None,
        extend: bool = False,
    ) -> None:
        self.learning, self.states = states is None, states or {}
        self._groups, self._frequencies, self._extend = groups, frequencies, extend
        self.outside = np.zeros(0 if groups is None else len(groups), bool)

    def apply(self, name: str, call: str, /, *arguments: Any, **options: Any) -> Any:
        options = _signature(name).bind(*arguments, **options).arguments
        x = options.pop(next(iter(options)))
        width = max(options.get("df") or 0, np.size(options.get("knots", ())) + options.get("degree", 0))
        design_size(len(x), width, f"The term {call}")
        if not self.learning and call not in self.states:
            raise InputError(f"This model does not hold what {call} learned from its rows. Fit it again.")
        state = self.states.setdefault(call, {})
        by_df = name in SPLINES and options.get("df") is not None and options.get("knots") is None
        if by_df and self._groups is not None and (not state or _GROUPS in state):
            return self._by_group(name, np.asarray(x, float), state.setdefault(_GROUPS, {}), options)
        return self._on_rows(name, x, slice(None), state, options)

    def _on_rows(self, name: str, x: Any, rows: Any, state: dict[str, Any], options: dict[str, Any]) -> Any:
        if self.learning and not state and self._frequencies is not None and self._frequencies[rows].any():
            state |= LEARNERS[name](np.asarray(x, float), self._frequencies[rows], **options)
        if name == "bs" and (self._extend or state.get("extend")):
            options = {"extrapolation": "extend"} | options
        return _TRANSFORMS[name](x, _state=state, **options)

    def _by_group(self, name: str, x: np.ndarray, states: dict[int, Any], options: dict[str, Any]) -> Any:
        found, refusals, example = dict[Any, np.ndarray](), [], None
        places = pd.Series(self._groups).groupby(self._groups).indices
        for group, rows in places.items():
            state = states.setdefault(int(group), {}) if self.learning else states.get(int(group), {})
            bounded = name == "bs" and "extrapolation" not in options and not state.get("extend")
            if bounded and not self.learning and len(places) > 1:
                self.outside[rows] |= (x[rows] < state.get("lower_bound", 0)) | (x[rows] > state.get("upper_bound", 0))
                rows = rows[~self.outside[rows]]
            if not (len(rows) and (self.learning or state)):
                continue
            try:
                example = self._on_rows(name, x[rows], rows, state, options)
            except ValueError as error:
                # A group with too few distinct values gets columns of zeros, which its message names.
                refusals.append(error)
                if not self.learning:
                    raise
                state.clear()
                continue
            for column, values in example.items():
                found.setdefault(column, np.zeros(len(x)))[rows] = values
        if example is None:
            raise refusals[0] if refusals else ValueError("the rows lie outside their groups' knots")
        return FactorValues(found, metadata=example.__formulaic_metadata__)
