"""Checks on values, shared by tables and arrays. NaN always means missing."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ..errors import MAX_COLUMNS, MAX_COUNT, MAX_DESIGN_CELLS, MAX_TRIALS, MAX_VALUE, InputError
from ..families.contract import Family
from ..runtime.workers import cores, side_by_side
from .names import folded

_PIECE = 1 << 15
# With more levels than this, values such as "72 kg" are measurements.
_MEASURED = 15
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_YEAR, _TIME = r"(19|20)\d\d", r"(?!1:[124]0$)\d\d?:[0-5]\d(:\d\d([.,]\d+)?)? ?([ap]\.?m\.?)?"
_DATES = (
    r"\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}(\d\d){1,2}",
    rf"{_YEAR}[-/m](0?[1-9]|1[0-2])|(0?[1-9]|1[0-2])[-/]{_YEAR}|{_YEAR}[- ]?[qw]\d\d?|q[1-4][- ]{_YEAR}",
    rf"([a-z]+, )?(\d+(st|nd|rd|th)?[-/. ]*)?{_MONTH}[-/., ]*\d+(st|nd|rd|th)?([-/, ]+\d+)?|\d+[-/. ]*{_MONTH}",
)
_DATE_OR_TIME = rf"(({'|'.join(_DATES)})([ t:]{_TIME}.*)?|(\d+ days? )?{_TIME})"
READ_AS_MISSING = "If that stands for no value, read the file with missing= (--missing)."


def _refuse(values: np.ndarray, bad: Callable[[np.ndarray], np.ndarray], what: str, rule: str, advice: str) -> None:
    flat = values.reshape(-1)
    # In pieces, so that the temporaries stay in cache.
    for low in range(0, len(flat), _PIECE):
        if (found := bad(flat[low : low + _PIECE])).any():
            place = low + int(found.argmax())
            index = [int(i) for i in np.unravel_index(place, values.shape)]
            where = f"row {place + 1}" if values.ndim == 1 else f"entry {index}"
            raise InputError(f"{what} {rule}, but {where} has {flat[place]:.12g}. {advice}")


def design_size(rows: int, columns: int, what: str) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_DESIGN_CELLS:
        raise InputError(
            f"{what} needs at least {columns:,} columns for {rows:,} rows. The limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_DESIGN_CELLS:,} cells. Use fewer levels or interactions, or fit by group."
        )


def exact_labels(values: np.ndarray, what: str) -> None:
    """Of floats that name things."""
    advice = "Several may have become one already. Read or store them as text, or as integers."
    rule = f"is stored as floats, which keep only {np.finfo(values.dtype).precision} digits of a label"
    _refuse(values, lambda v: np.abs(v) >= 2.0 ** (np.finfo(v.dtype).nmant + 1), what, rule, advice)


def _fractional(values: np.ndarray) -> np.ndarray:
    return np.floor(values) < values


def finite(values: np.ndarray, what: str) -> None:
    if values.dtype.kind != "f":
        return
    advice = "The log of 0 is the usual cause. Correct the value, or make it missing."
    _refuse(values, lambda v: np.abs(v) > MAX_VALUE, what, "must be finite, and under 1e100 in size", advice)


def _largest(values: np.ndarray) -> int:
    shares = np.array_split(values, min(cores(), 1 + values.size // (64 * _PIECE)))
    return max(side_by_side(lambda share: share.max(initial=0), shares))


def outcome(values: np.ndarray, what: str, family: Family, trials: np.ndarray | None = None) -> None:
    if not family.counts:
        return finite(values, what)
    # Read as unsigned, a negative integer is huge, so one pass clears the usual array.
    most = MAX_COUNT if trials is None else trials.min()
    if values.dtype == np.int64 and not family.smallest_count and _largest(values.view(np.uint64)) <= most:
        return None
    if values.size and np.fmin.reduce(values, axis=None) < family.smallest_count:
        _refuse(values, lambda v: v < 0, what, "must be a count", "If that is a code for missing, make it NaN.")
        advice = "Drop the zeros, or model them with a hurdle family."
        _refuse(values, lambda v: v < 1, what, "must be 1 or more for a truncated family", advice)
    if values.size and np.fmax.reduce(values, axis=None) > MAX_COUNT:
        _refuse(values, lambda v: v > MAX_COUNT, what, f"may be at most {MAX_COUNT:g}", "Is it an ID, or a code?")
    if values.dtype.kind == "f":
        option = "trials" if family.row_data else "exposure"
        advice = f"For a rate, model the count and give its denominator as the {option}."
        _refuse(values, _fractional, what, "must be a whole number", advice)
    if trials is not None and (over := values > trials).any():
        advice = "Give the number of all trials, not of failures."
        _refuse(np.where(over, values, -1), lambda v: v >= 0, what, "cannot be more than its trials", advice)
    return None


def exposure(values: np.ndarray, what: str) -> None:
    advice = "A row with no exposure says nothing about a rate: correct it or drop it."
    _refuse(values, lambda v: (v <= 0) | np.isinf(v), what, "must be positive and finite", advice)


def trials(values: np.ndarray, what: str) -> None:
    rule, advice = f"must be whole numbers from 1 to {MAX_TRIALS:g}", "A row with no trials says nothing: drop it."
    _refuse(values, lambda v: (v < 1) | (v > MAX_TRIALS) | _fractional(v), what, rule, advice)


def enough_trials(trials: np.ndarray, family: Family) -> None:
    if family.row_data and (len(family.predictors) > 1 or family.smallest_count) and not (trials > 1).any():
        raise InputError("With one trial a row, only the chance of success can be estimated. Use family='binomial'.")


def weights(values: np.ndarray, what: str, sampling: bool) -> None:
    most = MAX_VALUE if sampling else MAX_COUNT
    _refuse(
        values, lambda v: (v < 0) | (v > most), what, f"must be between 0 and {most:g}", "Correct or drop that row."
    )
    if not sampling:
        advice = "Weights are frequencies. Give survey or inverse-probability weights as sampling_weights."
        _refuse(values, _fractional, what, "must be whole numbers", advice)


def text_factor(values: pd.Categorical, name: str) -> None:
    """Refuse a text column that is more likely a slip than a factor."""
    levels = values.categories
    if levels.inferred_type != "string" or not any(map(str.isdigit, "".join(levels.tolist()))):
        return
    quoted = name if name.isidentifier() else f"`{name}`"
    if len(levels) > 2 and 2 * (dated := levels.str.fullmatch(_DATE_OR_TIME, case=False)).sum() > len(levels):
        raise InputError(
            f"Column {name!r} holds dates or times as text, such as {levels[dated.argmax()]!r}. Turn it into numbers, "
            f"such as days, or write C({quoted}) in the formula if each is a level."
        )
    strict = pd.to_numeric(levels, errors="coerce").notna()
    bare = levels.str.normalize("NFKC").str.replace("[,%$€£()'\N{MINUS SIGN} ]|-$", "", regex=True)
    numeric = pd.to_numeric(bare, errors="coerce").notna()
    if len(levels) > _MEASURED:
        numeric |= levels.str.fullmatch(r"[-+<>~]?\d[\d.,]* ?[^\d]{1,12}")
    rows = np.append(numeric, False)[values.codes].sum()
    if numeric.any() and (2 * rows > (values.codes >= 0).sum() or numeric.sum() > max(2, len(levels) / 2)):
        odd = int(np.argmin(strict if numeric.all() else numeric))
        raise InputError(
            f"Column {name!r} looks numeric but is text: row {np.argmax(values.codes == odd) + 1} has {levels[odd]!r}. "
            f"Make it numeric, or write C({quoted}) in the formula if it is a factor. {READ_AS_MISSING}"
        )


def spelled_alike(codes: np.ndarray, levels: pd.Index, name: str, declared: bool) -> None:
    seen: dict[str, int] = {}
    for place, level in enumerate(levels.tolist() if levels.inferred_type == "string" else ()):
        # Genotypes such as Aa and AA differ in case alone, so a categorical may say that short labels do.
        key = level.strip() if declared and len(level.strip()) < 3 else folded(level).rstrip(".\0")
        if (first := seen.setdefault(key, place)) != place and np.isin([first, place], codes).all():
            both = (f"{levels[one]!r} (row {np.argmax(codes == one) + 1})" for one in (first, place))
            raise InputError(
                f"Column {name!r} has both {' and '.join(both)}. Spell them alike, or rename one if they differ."
            )
