"""Jobs from arrays, which are read in place."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..errors import MAX_ROWS, MAX_VALUE, InputError, unknown
from ..families.contract import Family
from ..runtime.batch import Column, pieces
from ..runtime.computed import Computed
from . import checks
from .formula import Bar
from .grouping import coded
from .model import Model, accepts
from .model_data import ModelData, make_batch
from .table import Table
from .timeline import Step, Timeline

# The argument that holds each part's design.
DESIGN_ARGUMENTS = {"count": "X", "zero": "Z", "dispersion": "D"}


def numeric(values: Any, name: str) -> np.ndarray:
    try:
        if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
            values = np.ma.stack(values)
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
        array = np.where(pd.isna(array), np.nan, array) if array.dtype == object else array
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype in (np.float64, np.int64, np.int32) else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}.") from None


def refuse_misaligned(arrays: Mapping[str, Any]) -> None:
    """Rows are matched by position, so pandas' labels for them must agree."""
    indexes: dict[str, pd.Index] = {}
    for name, values in arrays.items():
        if isinstance(values, pd.DataFrame) and name not in DESIGN_ARGUMENTS.values():
            # It has a row for each fit, and its columns are numbered unless it was transposed.
            indexes |= {} if values.columns.equals(pd.RangeIndex(values.shape[1])) else {name: values.columns}
        elif isinstance(values, pd.Series | pd.DataFrame):
            indexes[name] = values.index
    for (one, first), (other, second) in pairwise(indexes.items()):
        if len(first) == len(second) and not first.equals(second):
            raise InputError(
                f"{one} and {other} have different indexes. Align them, or pass arrays to match rows by position."
            )


def _cluster_codes(labels: Any) -> np.ndarray:
    """NaN where there is no label."""
    flat = labels if isinstance(labels, pd.Series) else np.ravel(np.ma.getdata(labels))
    if flat.dtype.kind == "f":
        checks.exact_labels(np.asarray(flat), "cluster")
    codes = pd.factorize(flat)[0].reshape(np.shape(labels))
    return np.where((codes < 0) | np.ma.getmask(labels if np.ma.isMaskedArray(labels) else codes), np.nan, codes)


def _fit_shape(array: np.ndarray, name: str, y: tuple[int, ...], design: bool) -> np.ndarray:
    """The array with a first axis for fits, of length 1 if they share it."""
    rank = 3 if design else 2
    full = array[None] if array.ndim == rank - 1 else array
    if full.ndim != rank or full.shape[0] not in (1, y[0]) or full.shape[1] != y[1]:
        tail = ", p" if design else ""
        raise InputError(
            f"{name} has shape {array.shape}, but y has {y[0]} fits of {y[1]} rows. "
            f"{name} must be ({y[1]}{tail or ','}) if the fits share it, or ({y[0]}, {y[1]}{tail})."
        )
    return full[:1] if full.strides[0] == 0 else full


def _gaps(array: np.ndarray, name: str) -> np.ndarray | None:
    """Where values are missing. One quick pass clears the usual array that has none."""
    with np.errstate(all="ignore"):
        if array.dtype.kind != "f" or abs(np.einsum(array, range(array.ndim), ())) < MAX_VALUE:
            return None
    checks.finite(array, name)
    return np.isnan(array)


def named_groups(groups: Any) -> dict[str, Any]:
    if isinstance(groups, Mapping):
        return {str(name): labels for name, labels in groups.items()}
    return {} if groups is None else {"group": groups}


def named_factors(absorb: Any) -> dict[str, Any]:
    """From the labels of one absorbed factor, or a list, dict or table of several."""
    if isinstance(absorb, Mapping | pd.DataFrame):
        return {str(name): labels for name, labels in absorb.items()}
    several = isinstance(absorb, list | tuple) and len(absorb) and np.ndim(absorb[0])
    if not several:
        return {} if absorb is None else {"absorb": absorb}
    return {f"absorb {number}": labels for number, labels in enumerate(absorb, 1)}


def random_design(bar: Bar, design: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """The columns of X that a random effect names, on the last axis, and their names."""
    terms = [":".join(factor.expr for factor in term.factors) for term in bar.effects]
    if odd := [term for term in terms if term not in ("1", *names)]:
        raise unknown("column of X", odd[0], names)
    columns = [np.ones(design.shape[:-1]) if term == "1" else design[..., names.index(term)] for term in terms]
    return np.stack(columns, axis=-1), tuple("Intercept" if term == "1" else term for term in terms)


def _rank(values: Any) -> int:
    """By the first entries, so that a ragged list is left to ``numeric``."""
    return 1 + _rank(values[0]) if isinstance(values, list | tuple) and values else np.ndim(values)


def _masked(y: np.ndarray, missing: np.ndarray) -> np.ndarray:
    return np.where(missing, np.nan, y) if missing.any() else y


def _dropped(y: np.ndarray) -> np.ndarray:
    return np.isnan(y).sum(axis=1) if y.dtype.kind == "f" and np.isnan(y.min()) else np.zeros(len(y), int)


def _dense(y: sparse.csr_array, missing: np.ndarray, fits: np.ndarray, rows: slice) -> np.ndarray:
    return _masked(numeric(y[fits].toarray()[:, rows], "y"), missing[fits, rows]).ravel()


class ArrayInput:
    def __init__(
        self,
        y: Any,
        given: Mapping[str, Any],
        names: Mapping[str, Sequence[str]],
        nominal: int,
        checked: bool,
        groups: Mapping[str, Any],
        outcomes: Sequence[Any] | None = None,
    ) -> None:
        self.checked, self.nominal, self.groups = checked or bool(groups), nominal, groups
        refuse_misaligned(
            {"y": y} | {DESIGN_ARGUMENTS.get(option, option): own for option, own in given.items()} | dict(groups)
        )
        self.y: Any = (
            sparse.csr_array(y.reshape(-1, y.shape[-1]), copy=True)
            if sparse.issparse(y)
            else np.atleast_2d(numeric(y, "y"))
        )
        if self.y.ndim != 2 or 0 in self.y.shape or self.y.shape[1] > MAX_ROWS:
            raise InputError(f"y must have shape (fits, rows), with 1 to {MAX_ROWS:,} rows, not {np.shape(y)}.")
        designs = [given[part] for part in DESIGN_ARGUMENTS if part in given]
        if self.y.shape[0] == 1 and (many := [len(own) for own in designs if _rank(own) == 3]):
            self.y = self.y[np.zeros(max(many), int)]
        self.outcomes = (
            np.full(self.y.shape[0], "y", object) if outcomes is None else np.array([*map(str, outcomes)], object)
        )
        if isinstance(outcomes, str) or len(self.outcomes) != self.y.shape[0]:
            raise InputError(f"outcomes must have a name for each of the {self.y.shape[0]:,} rows of y.")
        self.arrays: dict[str, np.ndarray] = {}
        self.trials: np.ndarray | None = None
        self.gaps: dict[str, np.ndarray] = {}
        self.names: dict[str, tuple[str, ...]] = {}
        self.step: Step | None = None
        for option, values in given.items():
            self._add(option, self._places(values) if option == "time" else values)
        for part, argument in DESIGN_ARGUMENTS.items():
            if part in given:
                width = self.arrays[part].shape[2]
                default = getattr(given[part], "columns", [f"{argument.lower()}{j}" for j in range(width)])
                self.names[part] = tuple(map(str, names.get(part, default)))
                if len(set(self.names[part])) != width:
                    raise InputError(f"{argument} needs {width} different column names, not {self.names[part]}.")

    def _places(self, time: Any) -> np.ndarray:
        """The clusters come first among the options, so they are known."""
        times = _fit_shape(np.asarray(time), "time", self.y.shape, False)
        clusters = np.where(self.gaps.get("cluster", False), -1, self.arrays.get("cluster", np.zeros((1, 1), int)))
        times, clusters = np.broadcast_arrays(times, clusters)
        series = np.where(clusters < 0, -1, clusters + np.arange(len(times))[:, None] * (clusters.max() + 1))
        timeline = Timeline(pd.Series(times.ravel()), "time", series.ravel())
        self.step = timeline.step
        return timeline.places.reshape(times.shape)

    def _add(self, option: str, values: Any) -> None:
        name = DESIGN_ARGUMENTS.get(option, option)
        if option == "cluster":
            values = _cluster_codes(values)
        if option == "trials" and not np.ndim(values):
            values = np.full(self.y.shape[1], values)
        array = _fit_shape(numeric(values, name), name, self.y.shape, option in DESIGN_ARGUMENTS)
        if option == "exposure":
            checks.exposure(array, name)
            array = np.log(array)
        elif option == "trials":
            checks.trials(array, name)
            self.trials = array
        elif option in ("weights", "sampling_weights"):
            checks.weights(array, name, sampling=option != "weights")
        if (self.checked or option not in DESIGN_ARGUMENTS) and (gaps := _gaps(array, name)) is not None:
            array, self.gaps[option] = np.where(gaps, 0.0, array), np.asarray(np.atleast_3d(gaps).any(axis=2))
        self.arrays[option] = array.astype(np.int64) if option == "cluster" else array

    def _coded(self, group: Sequence[str]) -> tuple[np.ndarray, pd.DataFrame]:
        if not self.groups:
            raise InputError("With arrays, random effects need each row's label, as groups=.")
        if odd := [name for name in group if name not in self.groups]:
            raise unknown("name among the groups", odd[0], self.groups)
        labels = [_fit_shape(np.ma.asarray(self.groups[name]), name, self.y.shape, False) for name in group]
        shape = max(own.shape for own in labels)
        flat = (np.ma.resize(own, shape).ravel() for own in labels)
        columns = (np.where(own.mask, None, own.data) if np.ma.is_masked(own) else own.data for own in flat)
        codes, levels = coded(Table(dict(zip(group, columns, strict=True))), group)
        return codes.reshape(shape), levels

    def _outcome(self, family: Family, missing: np.ndarray) -> tuple[Any, np.ndarray]:
        """All the fits' values, with NaN where a row is ``missing``, and how many each fit drops."""
        if not sparse.issparse(self.y):
            checks.outcome(self.y, "y", family, self.trials)
            y = _masked(self.y, missing)
            return y.reshape(-1), _dropped(y)
        (fits, rows), dropped = self.y.shape, []
        missing = np.broadcast_to(missing, self.y.shape)
        for own in pieces(np.full(fits, rows)):
            y, trials = numeric(self.y[own].toarray(), "y"), self.trials
            trials = trials if trials is None or len(trials) == 1 else trials[own]
            checks.outcome(y, f"y[{own[0]}:]" if own[0] else "y", family, trials)
            dropped.append(_dropped(_masked(y, missing[own])))
        return Computed(partial(_dense, self.y, missing), fits, rows), np.concatenate(dropped)

    def data_for(self, model: Model) -> ModelData:
        (fits, rows), missing = self.y.shape, np.zeros((1, self.y.shape[1]), bool)
        arrays = {option: array for option, array in self.arrays.items() if accepts(model.family, option)}
        for option in arrays.keys() & self.gaps.keys():
            missing = missing | self.gaps[option]
        if "exposure" in arrays:
            exposure = arrays.pop("exposure")
            arrays["offset"] = exposure + arrays["offset"] if "offset" in arrays else exposure
        if "sampling_weights" in arrays:
            arrays["weights"] = arrays.pop("sampling_weights")
        family, levels, effects = model.distribution, {}, {}
        for factor, group in (model.groupings | model.absorbed).items():
            codes, levels[factor] = self._coded(group)
            missing, arrays[factor] = missing | (codes < 0), codes.clip(0)
        for name, bar in model.bars.items():
            arrays[name], effects[name] = random_design(bar, arrays["count"], self.names["count"])
        arrays |= {p.name: arrays[p.like] for p in family.predictors if p.like in arrays}
        columns = {
            name: Column(array.reshape(len(array) * rows, *array.shape[2:]), np.arange(fits) * rows * (len(array) > 1))
            for name, array in arrays.items()
        }
        y, dropped = self._outcome(family, missing)
        columns = {"y": Column(y, np.arange(fits) * rows)} | columns
        names = {p.name: self.names[p.like or p.name] for p in family.predictors if p.name in arrays}
        nominal = self.nominal * (model.nominal is not None)
        if nominal not in range(len(names["count"]) + 1):
            raise InputError(f"With arrays, nominal is a number of X's first columns, not {self.nominal!r}.")
        batch = replace(make_batch(model, np.full(fits, rows), columns, {}, int(nominal)), checked=self.checked)
        return ModelData(model, batch, names | effects, dropped, self.outcomes, levels=levels, step=self.step)
