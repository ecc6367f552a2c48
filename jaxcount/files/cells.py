"""Turn columns of text into numbers or labels, and stop where a value could mean two things."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..runtime.workers import side_by_side
from .header import Needs

# "None" and "null" are real levels of a factor.
_MISSING = ["", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan"]
_MISSING += ["#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"]
# Missing among numbers only: databases' nulls, and SAS's and Stata's lettered codes.
_MISSING_NUMBER = r"^(?i:null|na|nan|\\N|\.[a-z_])$"
_CODE = r"^(0\d+(\.\d*)?|\d{16,})$"
_WHOLE = r"^(0|-?[1-9]\d{0,14})$"
# Beside these, NA may be North America or Namibia.
_REGION, _COUNTRY = r"^(EUR?|AFR|EMEA|MENA|APAC|LATAM|ASIA|ROW)$", r"^[A-Z]{2}$"
_THOUSANDS = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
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
        # Text fails at its first rows, but only after all are tried.
        pc.cast(values[:100], pa.float64())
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

    def may_be_thousands(self, typed_by_hand: bool) -> bool:
        """Whether the only marks are as in 1.680, among whole numbers that 1680 would suit better than 1.68."""
        if not (self.numeric and self.marked.any()) or (self.marked & ~_matching(self.spelt, _THOUSANDS)).any():
            return False
        whole = pc.cast(self.spelt.filter(pc.match_substring_regex(self.spelt, _WHOLE)), pa.float64()).to_numpy()
        return bool(len(whole) and (typed_by_hand or np.median(np.abs(whole)) > 50))

    def loses_codes(self, mark: str) -> bool:
        """Whether two spellings, such as 250.1 and 250.10, are one number."""
        spelt = self.spelt.filter(pa.array(self.fits[mark] & ~_matching(self.spelt, f"[{_GROUPING[mark]}]")))
        numbers = pd.to_numeric(pc.replace_substring(spelt, mark, ".").to_pandas(), errors="coerce")
        return bool(self.marked.any() and numbers.dropna().duplicated().any())

    def doubt(self, name: str) -> InputError:
        row = int(np.argmax(np.append(self.marked, False)[self.codes.fill_null(-1).to_numpy()]))
        return InputError(
            f"Column {name!r}, row {row + 1} has {self.text[self.codes[row].as_py()].as_py()!r}, which may be a "
            "decimal or thousands. Give the decimal mark: --decimal . or --decimal , (decimal= in Python)."
        )

    def read(self, mark: str, factor: bool) -> Any:
        if set(lower := pc.utf8_lower(self.text[:7]).to_pylist()) <= {"true", "false"} and lower:
            return pd.array(pc.equal(pc.utf8_lower(self.text), "true").take(self.codes).to_pandas(), "boolean")
        if not self.numeric or _matching(self.text, _CODE).any() or (factor and self.loses_codes(mark)):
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


def without_codes(values: Any, words: Sequence[str]) -> Any:
    """A column of numbers, without those that stand for a missing value."""
    if not words or values.dtype.kind not in "iuf":
        return values
    gaps = np.asarray(pd.Series(values).isin(pd.to_numeric(pd.Series(words), errors="coerce").dropna()))
    return as_numbers(pd.Series(values).mask(gaps).to_numpy(float, na_value=np.nan)) if gaps.any() else values


def without_words(values: Any, words: Sequence[str]) -> Any:
    if not words:
        return values
    distinct, given = pc.unique(values).drop_null().to_pandas(), pd.Series(words, dtype="str")
    same = pd.to_numeric(distinct, errors="coerce").isin(pd.to_numeric(given, errors="coerce").dropna())
    return _blanked(
        values, pc.is_in(values, pa.array(distinct[same | distinct.str.lower().isin(given.str.lower())], values.type))
    )


def _present(values: Any, name: str, words: Sequence[str], quoted: Callable[[str], bool]) -> Any:
    values, marks = without_words(values, words), _MISSING
    if (row := pc.index(values, "NA").as_py()) >= 0:
        distinct = pc.unique(values[: 1 << 14])
        others = distinct.filter(pc.invert(pc.is_in(distinct, pa.array(_MISSING, values.type)))).drop_null()
        coded = len(others) and (_matching(others, _REGION).any() or _matching(others, _COUNTRY).all())
        # R quotes its text, and leaves a missing value bare.
        if coded and (quoted("NA") or not quoted(others[0].as_py())):
            if "" not in words:
                raise InputError(
                    f"Column {name!r}, row {row + 1} has 'NA' among codes such as "
                    f"{others[0].as_py()!r}. Give --missing NA if it is missing, or --missing '' if it is a name "
                    "(missing= in Python)."
                )
            marks = [mark for mark in _MISSING if mark != "NA"]
    return _blanked(values, pc.is_in(values, pa.array(marks, values.type)))


def typed(
    columns: Mapping[int, tuple[str, Any]],
    needs: Needs,
    decimal: str | None,
    points: Literal["decimal", "likely", "unknown"],
    quoted: Callable[[str], bool] = lambda _: False,
    numeric_cells: Container[int] = (),
) -> pd.DataFrame:
    """``points`` says whether this kind of file has decimal points, where nothing in it shows its mark.

    ``quoted`` says whether the file has a value in quotes. The columns with ``numeric_cells`` show nothing of a mark.
    """

    def first_look(place: int) -> Any:
        name, values = columns[place]
        values = _present(trimmed(values), name, needs.missing_in(name), quoted)
        if name in needs.labels:
            return _label(values)
        numbers = None if name in needs.factors or decimal == "," else _plain_numbers(values)
        return as_numbers(numbers) if numbers is not None and _clearly_plain(values) else _Column(values)

    done = dict(zip(columns, side_by_side(first_look, list(columns)), strict=True))
    unclear = {place: done.pop(place) for place in columns if isinstance(done[place], _Column)}
    shown = {column.mark for place, column in unclear.items() if place not in numeric_cells} - {None}
    fractional = [place for place, values in done.items() if values.dtype == float and np.isfinite(values).any()]
    shown |= {"." for place in fractional if place not in numeric_cells}
    for place, column in unclear.items():
        name, mark = columns[place][0], decimal or column.mark or (min(shown) if len(shown) == 1 else None)
        doubtful = bool(column.marked.any() and (points == "unknown" or _matching(column.spelt, ",").any()))
        doubtful = doubtful or (points == "likely" and column.may_be_thousands(place in numeric_cells))
        if mark is None and column.numeric and doubtful:
            raise column.doubt(name)
        done[place] = column.read(mark or ".", name in needs.factors)
    return table_of(
        [(name, without_codes(done[place], needs.missing_in(name))) for place, (name, _) in columns.items()]
    )


def table_of(columns: Sequence[tuple[str, Any]]) -> pd.DataFrame:
    """Two may have one name, which is an error only for a model that reads it."""
    table = pd.DataFrame(dict(enumerate(values for _, values in columns)), copy=False)
    return table.set_axis([name for name, _ in columns], axis=1)


def cleaned(column: pd.Series, words: Sequence[str]) -> Any:
    """A column that came with its type."""
    if column.dtype == "str":
        text = without_words(trimmed(pa.array(column)), words).to_pandas()
        return text.where(text != "").array
    if column.dtype == "category":
        lowered = ["", *(word.lower() for word in words)]
        return column.array.remove_categories(
            [own for own in column.cat.categories if str(own).strip().lower() in lowered]
        )
    return without_codes(as_numbers(column.to_numpy()) if column.dtype == float else column.array, words)


def _clearly_plain(values: Any) -> bool:
    """No code such as 007, and either no points or some that cannot mark thousands."""
    if _matching(values, _CODE).any():
        return False
    return (
        not pc.any(pc.match_substring(values, ".")).as_py()
        or not _matching(values[:1000].drop_null(), _pattern(",")).all()
    )
