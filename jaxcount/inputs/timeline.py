"""Each row's place in time within its series, and the row that came so many steps before it."""

import re
import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..errors import MAX_LAG, InputError

# In steps: how far a time that was rounded, as 1969.083 is, may lie off its grid.
_OFF_GRID = 0.1
# Whole numbers that are all in one of these ranges, and all valid, are dates.
_CODED_DATES = {"%Y%m%d": (1900_01_01, 2200_12_31), "%Y%m": (1900_01, 2200_12)}
_CODED_PERIODS = (100, 53, "week"), (10, 4, "quarter")
# With so many of the gaps a multiple of a longer step, the others are taken for slips.
_NEARLY_ALL = 0.95
_DAY = 86_400


class Step(NamedTuple):
    # "months" or "seconds" for dates, and "" for numbers.
    unit: str
    size: float

    def __str__(self) -> str:
        if self.unit == "seconds" and not self.size % _DAY:
            return str(Step("days", self.size / _DAY))
        return f"{self.size:g} {self.unit.removesuffix('s') if self.size == 1 else self.unit}".strip()


def _parsed(text: pd.Index, name: str) -> pd.Index:
    if (numbers := pd.to_numeric(text, errors="coerce")).notna().all():
        return numbers
    if text.str.fullmatch(r"\d{4}-?Q[1-4]").all():
        return pd.PeriodIndex(text, freq="Q").to_timestamp()
    # Local midnights are a day apart, even when the clocks change.
    local = text.str.replace(r"[ T]00:00:00[+-][\d:]+$", "", regex=True)
    with warnings.catch_warnings(action="ignore"):
        guessed = {guess_datetime_format(local[0], dayfirst) for dayfirst in (False, True)} - {None}
    if local.str.contains(r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec").all() and not guessed:
        guessed = {"mixed"}
    forms = {"ISO8601"} if re.match(r"\d{4}[-/.]\d", local[0]) else guessed
    readings = [pd.to_datetime(local, format=form, errors="coerce", utc=True) for form in forms]
    if len(sound := [own for own in readings if own.notna().all()]) == 1:
        return sound[0]
    if sound:
        problem = f"it is not clear whether {text[0]!r} has the day or the month first"
    else:
        nearest = max([numbers, *readings], key=lambda own: own.notna().sum())
        problem = f"it has {text[nearest.isna().argmax()]!r}"
    raise InputError(f"The time {name!r} must be numbers or dates, but {problem}. Write dates as 2024-01-31.")


def _typed(values: pd.Index, name: str) -> pd.Index:
    """Distinct values as numbers, dates or lengths of time."""
    if isinstance(values, pd.PeriodIndex):
        return values.to_timestamp()
    if (kind := values.inferred_type) in ("date", "datetime"):
        return pd.to_datetime(values)
    if values.dtype.kind not in "iufmM":
        values = _parsed(values.map(str).str.strip(), name) if kind != "empty" else values.astype(float)
    if values.dtype.kind in "iuf" and len(values) and not (values % 1).any():
        for form, (least, most) in _CODED_DATES.items():
            if least <= values.min() and values.max() <= most:
                dates = pd.to_datetime(values.astype(np.int64).astype(str), format=form, errors="coerce")
                if dates.notna().all():
                    return dates
        for base, most, what in _CODED_PERIODS:
            years, periods = np.divmod(values.to_numpy(), base)
            if (
                len(values) > 8
                and 1900 <= years.min() < years.max() <= 2200
                and 1 <= periods.min() <= periods.max() <= most
            ):
                raise InputError(
                    f"The time {name!r} looks like a year and a {what}, as in {values[0]:.0f}, which would leave a gap "
                    f"at each new year. Give dates, or count the {what}s from the first."
                )
    return values


def as_numbers(column: pd.Series, name: str, unit: str | None = None) -> tuple[np.ndarray, str]:
    """With NaN for missing, and their unit. New rows are given the ``unit`` of the fitted ones."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered and column.cat.categories.dtype == "str":
        column = column.cat.codes.where(column.notna())
    if column.dtype.kind in "iuf" and not column.max() >= 1900_0:
        codes, values = None, pd.Index(column)
    else:
        codes, values = pd.factorize(column.replace("", None) if column.dtype == "str" else column)
        values = _typed(pd.Index(values.tolist() if isinstance(values, pd.CategoricalIndex) else values), name)
    if unit is not None and bool(unit) != (values.dtype.kind in "mM"):
        raise InputError(f"The time {name!r} was {'dates' if unit else 'numbers'} when fitted, and must be again.")
    if isinstance(values, pd.DatetimeIndex):
        local = values.tz_localize(None)
        # A day is one step, even when the clocks change.
        values = local if (days := local.is_normalized) else values
        monthly = days and (values.day.nunique() == 1 or values.is_month_end.all())
        unit = unit or ("months" if monthly else "seconds")
        values = 12 * values.year + values.month if unit == "months" else values - values.min()
    if isinstance(values, pd.TimedeltaIndex):
        unit, values = "seconds", values.total_seconds()
    numbers = values.to_numpy(float, na_value=np.nan)
    if np.isinf(numbers).any():
        raise InputError(f"The time {name!r} must be finite. Correct it, or make it missing.")
    return numbers if codes is None else np.append(numbers, np.nan)[codes], unit or ""


def _step(gaps: np.ndarray) -> float:
    """The longest that every gap is a multiple of, or else the median gap."""
    if not len(distinct := pd.unique(gaps)):
        return 1.0
    if not (distinct % 1).any():
        return float(np.gcd.reduce(distinct.astype(np.int64)))
    shortest = gaps[gaps < 1.5 * distinct.min()].mean()
    return float(shortest if _on_grid(distinct / shortest).all() else np.median(gaps))


def _on_grid(steps: np.ndarray) -> np.ndarray:
    return (np.abs(steps - steps.round()) < _OFF_GRID) & (steps > 0.5)


class Timeline:
    """``series`` has a code for each row. One with -1, or with no time, has no place."""

    def __init__(self, column: pd.Series, name: str, series: np.ndarray, step: Step | None = None) -> None:
        times, unit = as_numbers(column, name, step and step.unit)
        self.name, self.rows, order = name, len(times), np.flatnonzero(~np.isnan(times) & (series >= 0))
        onward = np.diff(series[order])
        if (onward < 0).any() or (np.diff(times[order])[onward == 0] < 0).any():
            order = order[np.lexsort((times[order], series[order]))]
        self._order, self._first = order, np.diff(series[order], prepend=-1) != 0
        gaps = np.diff(times[order], prepend=0)
        if len(twice := np.flatnonzero((gaps == 0) & ~self._first)):
            one, other = sorted(order[twice[0] - 1 : twice[0] + 1])
            raise InputError(
                f"Rows {one + 1} and {other + 1} have the same time, {name} = {column.iloc[one]}. Each time may occur "
                "once in a series. If there are several series, name them with cluster= or by=."
            )
        self._inferred = step is None
        self.step = step or Step(unit, _step(gaps[~self._first]))
        gaps = np.where(self._first, 1, gaps / self.step.size)
        self.regular = bool(_on_grid(gaps).all())
        self._gaps = gaps.round() if self.regular else gaps

    @cached_property
    def places(self) -> np.ndarray:
        """In steps from the start of each row's series."""
        total, found = np.cumsum(self._gaps), np.full(self.rows, np.nan)
        found[self._order] = total - np.maximum.accumulate(total * self._first)
        return found

    @cached_property
    def _keys(self) -> np.ndarray:
        if not self.regular:
            raise InputError(
                f"A lag needs times that are a whole number of steps apart, and those of {self.name!r} are not. "
                "Number the visits, and give that column as time=."
            )
        gaps = np.where(self._first, 0, self._gaps)
        usual = np.median(gaps[~self._first]) if not self._first.all() else 1
        if self._inferred and usual > 1 and 0 < (odd := gaps % usual > 0).sum() < (1 - _NEARLY_ALL) * len(gaps):
            raise InputError(
                f"Nearly all of {self.name!r} moves in steps of {self.step._replace(size=usual * self.step.size)}, but "
                f"row {self._order[odd.argmax()] + 1} does not, so a lag has no clear length. Correct that time."
            )
        return np.cumsum(np.where(self._first, MAX_LAG + 1, self._gaps.clip(max=MAX_LAG + 1)))

    def earlier(self, steps: int) -> np.ndarray:
        """The row that is so many steps before each, and -1 where its series has none."""
        keys = self._keys
        places, found = keys.searchsorted(keys - steps).clip(max=len(keys) - 1), np.full(self.rows, -1)
        found[self._order] = np.where(keys[places] == keys - steps, self._order[places], -1)
        return found
