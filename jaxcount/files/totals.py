"""Refuse rows of totals, which count events twice. "Total" can also be a real level, so they must add up."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..runtime.workers import side_by_side

WORDS = r"(?i:(sub)?total(s|e|es)?|totaal|summ?e?|all|overall|both|combined|persons|(ins)?gesamt)"
_LABEL = rf"^\W*(?i:grand |sub[ -])?{WORDS}\b|\b(?i:(sub)?total)\W*$"
# Tables that were laid out for reading are shorter than this.
_LAID_OUT_ROWS = 200_000
# Among more columns than this, one will add up by chance.
_FEW_COLUMNS = 20


def _adds_up(values: np.ndarray, marked: np.ndarray, least: int) -> bool:
    """Whether the marked rows hold the others' sum: once, or once for each level of subtotals."""
    known = ~np.isnan(values)
    totals, rest = values[marked & known], known & ~marked
    times = np.arange(1, 9 if len(totals) > 1 else 2)
    if not len(totals) or not np.isclose(totals.sum(), times * values.sum(where=rest), 1e-9, 0).any():
        return False
    return bool(
        (values[rest] > 0).sum() >= least and values[rest].min() >= 0 and totals.mean() >= 1.5 * values[rest].mean()
    )


def _closes_blocks(values: np.ndarray, marked: np.ndarray) -> bool:
    """Whether most marked rows hold the sum of the block above them, allowing for rounded and suppressed values."""
    block, totals = np.cumsum(marked)[~marked], values[marked]
    sums, positive, gaps = (
        np.bincount(block, own[~marked], len(totals) + 1)[:-1]
        for own in (np.nan_to_num(values), values > 0, np.isnan(values))
    )
    close = (totals >= 0.98 * sums) & ((totals <= 1.02 * sums) | (gaps > 0)) & (positive + gaps > 1) & (positive > 0)
    return bool(3 * close.sum() > 2 * (np.bincount(block, minlength=len(totals))[: len(totals)] > 0).sum())


def _refusal(row: int, reason: str) -> InputError:
    return InputError(
        f"The table has totals: row {row + 1} {reason}. Delete such rows, or export the table without them."
    )


def _labelled(text: Any, pattern: str) -> np.ndarray:
    """Labels repeat, so each is matched once."""
    distinct = pc.unique(text)
    return pc.is_in(text, distinct.filter(pc.match_substring_regex(distinct, pattern))).to_numpy(zero_copy_only=False)


def _are_totals(values: np.ndarray, marked: np.ndarray) -> bool:
    """Indicators, small counts and a factorial design's doses can add up by chance or by design."""
    totals = values[marked]
    if not (largest := np.fmax.reduce(totals)) > 1 or (len(totals) > 2 and (totals == largest).all()):
        return False
    if any(_closes_blocks(values[some], marked[some]) for some in (np.s_[:_LAID_OUT_ROWS], np.s_[:-_LAID_OUT_ROWS:-1])):
        return True
    return bool(len(totals) == 1 or largest >= 10) and _adds_up(values, marked, 2)


def texts_of(table: pd.DataFrame) -> list[Any]:
    columns = table.select_dtypes(["str", "category"]).items() if len(table) < _LAID_OUT_ROWS else ()
    return [pa.array(column.astype("str").fillna("")) for _, column in columns]


def refuse_totals(table: pd.DataFrame, texts: Iterable[Any]) -> None:
    """``texts`` are Arrow columns that may label the rows, whether or not the table has them."""
    labelled, ends = [], [np.arange(len(table)) == end for end in (0, len(table) - 1)]
    for text, marked in side_by_side(lambda text: (text, _labelled(text, _LABEL)), list(texts)):
        if not marked.any():
            continue
        # CDC WONDER has a column for nothing else.
        if marked.sum() < len(table) / 2 and _labelled(text, r"^(?i:(grand |sub)?total)?$").all():
            raise _refusal(int(marked.argmax()), "is marked as one")
        labelled += [marked] if 0 < marked.sum() < len(table) else []
    labelled += [np.any(labelled, axis=0)] if len(labelled) > 1 else []
    numbers = [(name, own.to_numpy(float, na_value=np.nan)) for name, own in table.select_dtypes("number").items()]
    gaps = table.isna().to_numpy().T if len(table) < _LAID_OUT_ROWS and table.shape[1] <= _FEW_COLUMNS else []
    candidates = [(own, True) for own in labelled] + [(own, False) for own in (*gaps, *ends) if own.any()]
    for marked, named in candidates:
        found = []
        for name, values in numbers:
            if named:
                found += [name] * _are_totals(values, marked)
            elif np.nansum(values[marked]) >= (0.1 if marked is ends[1] else 30):
                found += [name] * _adds_up(values, marked, 8 if any(marked is end for end in ends) else 4)
        if found and (len(numbers) <= _FEW_COLUMNS or 4 * len(found) >= len(numbers)):
            raise _refusal(int(marked.argmax()), f"has in column {found[0]!r} the sum of the others in its part")
