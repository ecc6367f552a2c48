"""Read columns from any kind of table, as floats or as factors."""

from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from itertools import compress
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import MAX_ROWS, MAX_VALUE, InputError, unknown
from . import arrow, checks, factors
from .lags import lag_of
from .timeline import Timeline

# Input with up to this many rows is copied, so that its owner may change it. More is read in place, and checked later.
COPIED_ROWS = 1 << 16
_TEXT = ("string", "mixed", "mixed-integer")
_DATES = ("date", "time", "period")
_NUMBERS = {"integer": np.int64, "boolean": bool, "floating": float, "mixed-integer-float": float, "decimal": float}


class Table:
    """A pandas, polars or pyarrow table, or a dict of arrays. Columns are converted when first asked for."""

    def __init__(self, data: Any, lacking: str = "") -> None:
        """``lacking`` is what to add when a column is not there."""
        self._lacking = lacking
        self._source: Any = _from_dict(data) if isinstance(data, Mapping) else data
        if isinstance(self._source, pd.DataFrame):
            # With a second reference, pandas copies before the caller's next change to it.
            self._source = self._source.copy(deep=False)
        else:
            table = nw.from_native(data, pass_through=True)
            if not isinstance(table, nw.DataFrame | nw.LazyFrame):
                raise InputError(
                    f"The data must be a pandas, polars or pyarrow table or a dict, not a {type(data).__name__}."
                )
            self._source = table.collect() if isinstance(table, nw.LazyFrame) else table
        self._factors = arrow.declared_factors(data.schema) if isinstance(data, pa.Table) else set()
        self.names, self.rows = Counter(self._source.columns), len(self._source)
        if self.rows > MAX_ROWS:
            raise InputError(f"The table has {self.rows:,} rows, and the limit is {MAX_ROWS:,}. Fit it in parts.")
        self._values: dict[str, Any] = {}
        # The type that each numeric column had, which names its levels if it is used as a factor.
        self.kinds: dict[str, Any] = {}
        self.read: set[str] = set()
        self._raw: dict[str, pd.Series] = {}
        # For a lag: the table that its values come from, and the row there of each of these.
        self._earlier: tuple[Table, Callable[[int], np.ndarray]] | None = None

    def along(self, timeline: Timeline) -> Table:
        """The same table, which also has each column's lags."""
        found = copy(self)
        found._earlier = self, timeline.earlier
        return found

    def _lag(self, name: str) -> tuple[str, int | None]:
        return (name, None) if name in self.names or not self._earlier else lag_of(name)

    def take(self, rows: np.ndarray) -> Table:
        source = self._source
        rest = source.take(rows).reset_index(drop=True) if isinstance(source, pd.DataFrame) else source[rows]
        found = Table(rest, self._lacking)
        if self._earlier:
            whole, earlier = self._earlier
            found._earlier = whole, lambda steps: earlier(steps)[rows]
        return found

    def rows_at(self, rows: np.ndarray) -> pd.DataFrame:
        """With every column, and a data frame's own index."""
        if isinstance(self._source, pd.DataFrame):
            return self._source.take(rows)
        return self._source[rows].to_pandas().set_axis(rows)

    @property
    def borrowed(self) -> bool:
        return self.rows > COPIED_ROWS

    def raw(self, name: str) -> pd.Series:
        """Of a lag, this is the column behind it."""
        if (name := self._lag(name)[0]) not in self._raw:
            self._raw[name] = self._fetch(name).copy(deep=not self.borrowed)
        return self._raw[name]

    def _fetch(self, name: str) -> pd.Series:
        if name not in self.names:
            # A formula can give a number only as text.
            name = next((own for own in self.names if str(own) == name), name)
        if name not in self.names:
            raise InputError(f"{unknown('column', name, self.names)} {self._lacking}".strip())
        if self.names[name] > 1:
            raise InputError(f"The table has more than one column called {name!r}. Rename or drop the others.")
        self.read.add(name)
        column = self._source[name]
        if isinstance(column, pd.Series):
            coded = isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_dictionary(column.dtype.pyarrow_dtype)
            return arrow.as_series(pa.array(column), declared=True) if coded else column
        if name in self._factors or column.dtype == nw.Categorical or column.dtype.is_integer():
            return arrow.as_series(column.to_arrow(), name in self._factors)
        return column.to_pandas()

    def values(self, name: str) -> np.ndarray | pd.Categorical:
        """Floats with NaN for missing, so that no formula can overflow an integer, or a factor."""
        column, steps = self._lag(name)
        if self._earlier and steps is not None:
            whole, earlier = self._earlier
            values = pd.api.extensions.take(whole.values(column), earlier(steps), allow_fill=True)
            self.kinds.update({name: whole.kinds[column]} if column in whole.kinds else {})
            return values
        if name not in self._values:
            self._values[name] = self._convert(name, self.raw(name))
        return self._values[name]

    def _convert(self, name: str, column: pd.Series) -> np.ndarray | pd.Categorical:
        if isinstance(column.dtype, pd.CategoricalDtype):
            return pd.Categorical(column)
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iubf":
            self.kinds[name] = {"b": bool, "f": float}.get(column.dtype.kind, np.int64)
            return np.asarray(column.to_numpy(), float)
        kind = pd.api.types.infer_dtype(column, skipna=True)
        if kind in _NUMBERS or kind == "empty":
            self.kinds[name] = _NUMBERS.get(kind, float)
            return column.to_numpy(float, na_value=np.nan)
        if kind.startswith((*_DATES, "complex")):
            raise InputError(
                f"Column {name!r} holds {kind} values. Turn it into numbers, such as days, or write C(...) around it "
                "if each is a level."
            )
        factor = factors.of_text(column if kind == "string" else column.map(str, na_action="ignore"))
        # An empty cell is a missing value, not an invisible level.
        blank = [level for level in factor.categories.tolist() if not level.strip()]
        return factor.remove_categories(blank) if blank else factor

    def keep_exact(self, name: str) -> None:
        """Read dates, or integers too long for floats, as the labels that a formula takes them for."""
        column = self.raw(name := self._lag(name)[0])
        kind = pd.api.types.infer_dtype(column, skipna=True)
        if kind.startswith(_DATES) or (kind == "integer" and (np.abs(self.numbers(name, "column")) >= 2**53).any()):
            self._values[name] = pd.Categorical(column)
            self.kinds.pop(name, None)

    def declared(self, name: str) -> bool:
        """Whether the column is a factor by its type, and not merely because it holds text."""
        return isinstance(self.raw(name).dtype, pd.CategoricalDtype)

    def numbers(self, name: str, role: str, advice: str = f"Correct it. {checks.READ_AS_MISSING}") -> np.ndarray:
        values = self.values(name)
        if isinstance(values, np.ndarray):
            return values
        parsed = pd.to_numeric(values.categories, errors="coerce").to_numpy(float)
        text = np.isnan(parsed)[values.codes] & (values.codes >= 0)
        if text.any():
            row = int(text.argmax())
            raise InputError(f"The {role} {name!r} must be numeric, but row {row + 1} has {values[row]!r}. {advice}")
        return np.append(parsed, np.nan)[values.codes]

    def counts(self, name: str) -> np.ndarray:
        """An outcome. Integers stay as they are, which saves a copy and most of the checks."""
        column = self.raw(name)
        return column.to_numpy() if column.dtype == np.int64 else self.numbers(name, "outcome")

    def block(self, names: list[str]) -> np.ndarray | None:
        """Many plain numeric columns at once, as rows. Fetching each alone takes pandas longer than fitting it."""
        if isinstance(self._source, pd.DataFrame) and all(self.names[name] == 1 for name in names):
            kinds = set((chosen := self._source[names]).dtypes)
            if kinds <= {np.dtype(np.int64), np.dtype(float)}:
                self.read.update(names)
                return np.ascontiguousarray(chosen.to_numpy().T)
        return None

    def plain_numbers(self, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Which of many columns hold numbers of a usable size, and a copy of those as rows."""
        if isinstance(self._source, pd.DataFrame):
            kinds = dict(zip(self._source.columns, self._source.dtypes, strict=True))
            plain = np.array([kinds[name].kind in "iuf" and self.names[name] == 1 for name in names])
            chosen = self._source[[*compress(names, plain)]]
            masked = not all(isinstance(kind, np.dtype) for kind in set(chosen.dtypes))
            values = chosen.to_numpy(float, na_value=np.nan) if masked else chosen.to_numpy()
        else:
            kinds = self._source.schema
            plain = np.array([kinds[name].is_integer() or kinds[name].is_float() for name in names])
            values = (
                self._source.select([*compress(names, plain)]).to_numpy() if plain.any() else np.zeros((self.rows, 0))
            )
        values = np.array(values.T, order="C")
        sound = ~(np.fmax(np.fmax.reduce(values, axis=1), -np.fmin.reduce(values, axis=1).astype(float)) > MAX_VALUE)
        plain[plain] = sound
        return plain, values if sound.all() else values[sound]

    def filled(self, name: str) -> Table:
        """The same table, with 0 in a numeric column's gaps."""
        found = copy(self)
        found._values = self._values | {name: np.nan_to_num(self.numbers(name, "covariate"))}
        return found

    def recast(self, name: str, numeric: bool) -> None:
        """Read a column of new rows as the kind that it was when fitted."""
        if self._earlier and self._lag(name)[1] is not None:
            self._earlier[0].recast(lag_of(name)[0], numeric)
        elif numeric:
            self._values[name] = self.numbers(name, "covariate")
        elif pd.api.types.infer_dtype(self.raw(name), skipna=True) not in _TEXT:
            self._values[name] = pd.Categorical(self.raw(name))

    def missing(self, name: str) -> np.ndarray:
        values = self.values(name)
        return np.isnan(values) if isinstance(values, np.ndarray) else values.codes < 0

    def labels(self, name: str) -> tuple[np.ndarray, pd.Index]:
        """Codes, with -1 for missing, and the values that they stand for, in order."""
        column = self.raw(name)
        if self.declared(name):
            checks.spelled_alike(column.cat.codes.to_numpy(), column.cat.categories, name, declared=True)
        elif pd.api.types.infer_dtype(column) in _TEXT:
            factor = self.values(name)
            assert isinstance(factor, pd.Categorical)
            checks.spelled_alike(factor.codes, factor.categories, name, declared=False)
            return factor.codes.astype(np.int64), factor.categories
        elif column.dtype.kind == "f":
            checks.exact_labels(column.to_numpy(), f"Column {name!r}")
        codes, values = pd.factorize(column, sort=True)
        return codes, pd.Index(np.asarray(values)) if isinstance(values, pd.CategoricalIndex) else values


def _from_dict(data: Mapping[str, Any]) -> pd.DataFrame:
    indexes = [values.index for values in data.values() if isinstance(values, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise InputError("The Series in this dict have different indexes. Align them in a DataFrame, or pass arrays.")
    columns = {name: values.array if isinstance(values, pd.Series) else values for name, values in data.items()}
    shapes = {name: np.shape(values) for name, values in columns.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise InputError(f"The columns must be one-dimensional and of one length, but their shapes are {shapes}.")
    return pd.DataFrame({name: _with_gaps(values) for name, values in columns.items()})


def _with_gaps(values: Any) -> Any:
    """pandas would make floats of integers with a gap among them."""
    if np.ma.isMaskedArray(values) and values.dtype.kind in "iu":
        return pd.arrays.IntegerArray(values.data, np.ma.getmaskarray(values))
    listed = isinstance(values, list | tuple) and pd.api.types.infer_dtype(values, skipna=True) == "integer"
    return np.array(values, object) if listed and None in values else values
