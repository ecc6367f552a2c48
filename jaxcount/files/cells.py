"""Turn columns of text into numbers or labels, and stop where a value could mean two things."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError

# "None" and "null" are real levels of a factor.
_MISSING = ["", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan"]
# Missing among numbers only: databases' nulls, and SAS's and Stata's lettered codes.
_MISSING_NUMBER = r"^(?i:null|na|nan|\\N|\.[a-z_])$"
_CODE = r"^(0\d+(\.\d*)?|\d{16,})$"
_WHOLE = r"^(0|-?[1-9]\d{0,14})$"
_TOTAL = re.compile(r"(grand |sub)?(total|sum|all|overall|gesamt)", re.IGNORECASE)
_GROUPING = {".": ",", ",": "."}


def _pattern(mark: str) -> str:
    whole = rf"[1-9]\d{{0,2}}([{_GROUPING[mark]} '’]\d{{3}})+|\d+"  # noqa: RUF001
    return rf"^[+-]?((({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"


def _matching(values: Any, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(values, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _blanked(values: Any, missing: Any) -> Any:
    return pc.if_else(missing, pa.scalar(None, values.type), values)


def trimmed(values: Any) -> Any:
    """Without stray spaces and padding, and with accents in one form."""
    values = pc.utf8_trim(pc.utf8_trim_whitespace(values), "\0\ufeff\u200b")
    if pc.all(pc.string_is_ascii(values)).as_py() is False:
        # Arrow's own normalisation does not compose.
        distinct = pc.unique(values)
        composed = pa.array(pd.Series(distinct.to_pylist(), dtype=object).str.normalize("NFC"), values.type)
        values = composed.take(pc.index_in(values, distinct))
    return values


def as_numbers(values: np.ndarray) -> Any:
    """Whole numbers are integers, so that a level is called 3 and not 3.0."""
    gaps = np.isnan(values)
    known = values[~gaps] if gaps.any() else values
    if not len(known) or not (np.abs(known) < 2**53).all() or (np.floor(known) != known).any():
        return values
    return (
        pd.arrays.IntegerArray(np.nan_to_num(values).astype(np.int64), gaps) if gaps.any() else values.astype(np.int64)
    )


def _plain_numbers(values: Any) -> np.ndarray | None:
    try:
        return pc.cast(values, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


class _Column:
    """Its distinct values, and which of them are numbers under each decimal mark."""

    def __init__(self, values: Any) -> None:
        encoded = values.combine_chunks().dictionary_encode()
        self.codes, self.text = encoded.indices, encoded.dictionary
        self.text = pc.replace_substring_regex(self.text, r'^"(.*)"$', r"\1")
        spelt = pc.replace_substring(pc.utf8_normalize(self.text, "NFKC"), "\N{MINUS SIGN}", "-")
        self.spelt = _blanked(spelt, _matching(spelt, _MISSING_NUMBER))
        self.fits = {mark: _matching(self.spelt, _pattern(mark)) for mark in _GROUPING}
        self.marked = _matching(self.spelt, "[.,]")
        counts = {mark: int(fits.sum()) for mark, fits in self.fits.items()}
        self.numeric = 2 * max(counts.values()) > len(self.spelt) - self.spelt.null_count
        self.mark = max(counts, key=counts.__getitem__) if self.numeric and len(set(counts.values())) > 1 else None

    def doubt(self, name: str) -> InputError:
        row = int(np.argmax(np.append(self.marked, False)[self.codes.fill_null(-1).to_numpy()]))
        return InputError(
            f"Column {name!r}, row {row + 1} has {self.text[self.codes[row].as_py()].as_py()!r}, which may be a "
            "decimal or thousands. Give the decimal mark: --decimal . or --decimal , (decimal= in Python)."
        )

    def read(self, mark: str) -> Any:
        if set(lower := pc.utf8_lower(self.text[:7]).to_pylist()) <= {"true", "false"} and lower:
            return pd.array(pc.equal(pc.utf8_lower(self.text), "true").take(self.codes).to_pandas(), "boolean")
        if not self.numeric or _matching(self.text, _CODE).any():
            return self.text.take(self.codes).to_pandas().array
        digits = pc.replace_substring_regex(self.spelt, f"[{_GROUPING[mark]} '’+]", "")  # noqa: RUF001
        spelt = pc.if_else(self.fits[mark], pc.replace_substring(digits, mark, "."), self.spelt)
        if self.fits[mark].sum() + spelt.null_count < len(spelt):
            # A slip leaves the column as text, and a model that needs it as numbers then names the row.
            return spelt.take(self.codes).to_pandas().array
        return as_numbers(pc.cast(spelt, pa.float64()).take(self.codes).to_numpy(zero_copy_only=False))


def _label(values: Any) -> Any:
    """A group keeps its spelling, but plain whole numbers still sort as numbers."""
    distinct = pc.unique(values).drop_null()
    if _matching(distinct, _WHOLE).all():
        return as_numbers(pc.cast(values, pa.float64()).to_numpy(zero_copy_only=False))
    return pc.replace_substring_regex(values, r'^"(.*)"$', r"\1").to_pandas().array


def _refuse_totals(table: pd.DataFrame, last_row: Iterable[str]) -> None:
    """A total is one huge count, which would swamp the fit."""
    least = 2 if any(_TOTAL.match(cell.strip()) for cell in last_row) else 8
    for name, column in table.select_dtypes("number").items():
        *_, last = values = column.iloc[-1:].to_numpy(float, na_value=np.nan)
        if last > 0 and np.isclose(last, column.iloc[:-1].sum(), 1e-9, 0) and (column.iloc[:-1] > 0).sum() >= least:
            raise InputError(
                f"The last row looks like totals: column {name!r}, row {len(table)} has {values[0]:g}, the sum of the "
                "others. Delete that row."
            )


def typed(
    columns: Mapping[int, tuple[str, Any]],
    labels: Iterable[str],
    decimal: str | None,
    usual: str | None,
    last: list[str],
) -> pd.DataFrame:
    """``usual`` is the decimal mark to take where nothing shows one, and None if this kind of file has none."""
    done: dict[int, Any] = {}
    unclear: dict[int, _Column] = {}
    for place, (name, values) in columns.items():
        values = trimmed(values)
        values = _blanked(values, pc.is_in(values, pa.array(_MISSING, values.type)))
        numbers = None if name in labels or decimal == "," else _plain_numbers(values)
        if name in labels:
            done[place] = _label(values)
        elif numbers is not None and _clearly_plain(values):
            done[place] = as_numbers(numbers)
        else:
            unclear[place] = _Column(values)
    shown = {column.mark for column in unclear.values()} - {None}
    shown |= {"." for place, values in done.items() if values.dtype == float and np.isfinite(values).any()}
    for place, column in unclear.items():
        mark = decimal or column.mark or (min(shown) if len(shown) == 1 else None)  # type: ignore[type-var]
        doubtful = column.marked.any() and (usual is None or _matching(column.spelt, ",").any())
        if mark is None and column.numeric and doubtful:
            raise column.doubt(columns[place][0])
        done[place] = column.read(mark or ".")
    table = pd.DataFrame({place: done[place] for place in columns}, copy=False)
    table.columns = pd.Index([name for name, _ in columns.values()])
    if len(table) > 2:
        _refuse_totals(table, last)
    return table


def _clearly_plain(values: Any) -> bool:
    """No code such as 007, and either no points or some that cannot mark thousands."""
    if _matching(values, _CODE).any():
        return False
    return (
        not pc.any(pc.match_substring(values, ".")).as_py()
        or not _matching(values[:1000].drop_null(), _pattern(",")).all()
    )
