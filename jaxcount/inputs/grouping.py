"""The levels of a factor that is absorbed or has random effects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..errors import InputError
from .groups import combined_codes
from .names import as_label
from .table import Table

# Fractions pass for labels, such as ward 2.1, if they are few, or else have at most so many decimals and recur.
_FEW_LABELS, _LABEL_DECIMALS = 20, 2


def _refuse_continuous(name: str, codes: np.ndarray, labels: pd.Index) -> None:
    if labels.dtype.kind != "f" or not ((values := labels.to_numpy(float)) % 1).any():
        return
    measured = len(values) > _FEW_LABELS and not np.allclose(values, values.round(_LABEL_DECIMALS), rtol=1e-7)
    if measured or 2 * len(values) > (codes >= 0).sum():
        raise InputError(
            f"The grouping column {name!r} looks continuous: it has {len(values):,} different values, such as "
            f"{values[values % 1 != 0][0]:.6g}. For a random slope write (1 + {name} | group). If they are labels, "
            "make them text."
        )


def coded(frame: Table, group: Sequence[str], fitting: bool = True) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's code, with -1 if a label is missing, and the labels of each code."""
    columns = {name: frame.labels(name) for name in group}
    for name, own in columns.items() if fitting else ():
        _refuse_continuous(name, *own)
    codes = combined_codes(list(columns.values()))
    if len(columns) == 1:
        return codes, pd.DataFrame({group[0]: columns[group[0]][1]})
    row = np.zeros(codes.max() + 1, int)
    row[codes[codes >= 0]] = np.flatnonzero(codes >= 0)
    return codes, pd.DataFrame({name: labels.take(own[row]) for name, (own, labels) in columns.items()})


def as_text(labels: pd.Series) -> pd.Series:
    """The same text for a level, whether a table holds it as a number, as text, or as a time in any zone."""
    return (labels.dt.tz_convert("UTC") if isinstance(labels.dtype, pd.DatetimeTZDtype) else labels).map(as_label)


def _comparable(known: pd.Series, new: pd.Series) -> tuple[pd.Series, pd.Series]:
    """A file may make the label "007" a number, or hold 0.1 in fewer digits."""
    if {known.dtype.kind, new.dtype.kind} & {*"iuf"} and known.dtype != new.dtype:
        numbers = [pd.to_numeric(own, errors="coerce").map(_rounded) for own in (known, new)]
        if numbers[0].notna().all() and numbers[0].nunique() == known.nunique():
            return as_text(numbers[0]), as_text(numbers[1])
    return as_text(known), as_text(new)


def _rounded(number: float) -> float:
    return float(f"{number:.7g}") if number % 1 else number


def recoded(frame: Table, known: pd.DataFrame) -> np.ndarray:
    """New rows' codes among the known labels. Each unseen level gets a higher one, and so does each row with none."""
    codes, labels = np.full(frame.rows, -1), known[:0]
    if all(name in frame.names for name in known):
        codes, labels = coded(frame, list(known), fitting=False)
    sides = zip(*(_comparable(known[name], labels[name]) for name in known), strict=True)
    ours, theirs = (pd.MultiIndex.from_arrays(side) for side in sides)
    places = ours.get_indexer(theirs)
    places = np.where(places < 0, len(known) + np.arange(len(labels)), places)
    return np.where(codes < 0, len(known) + len(labels) + np.arange(frame.rows), np.append(places, 0)[codes])
