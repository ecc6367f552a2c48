"""Write a table in the format that its name asks for, whole or not at all."""

import io
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, need
from .atomic import replacing

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 2**20 - 1, 2**14, 2**15 - 1


def _as_text(label: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    risky = isinstance(label, str) and label.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{label}" if risky and pd.isna(pd.to_numeric(label, errors="coerce")) else label


def _delimited(table: pd.DataFrame, target: Any, separator: str = ",") -> None:
    # Standard output turns a line's end into the system's own, so that must not be done before.
    table = table.copy(deep=False)
    for name in table.select_dtypes(exclude="number"):
        codes, labels = pd.factorize(table[name])
        table[name] = np.array([*map(_as_text, labels), None], object)[codes]
    table.rename(columns=_as_text).to_csv(target, sep=separator, index=False, lineterminator="\n")


def _parquet(table: pd.DataFrame, target: Path) -> None:
    """Estimates seldom repeat, and looking for repeats among them would take most of the time."""
    table.to_parquet(target, index=False, use_dictionary=list(table.select_dtypes(exclude="float")))


def _json(table: pd.DataFrame, target: Path) -> None:
    """JSON has no NaN or infinity."""
    records = table.astype(object).mask(table.isna() | table.isin([np.inf, -np.inf]), None).to_dict("records")
    target.write_text(json.dumps(records, default=str, ensure_ascii=False, allow_nan=False), "utf-8")


def _excel(table: pd.DataFrame, target: Path) -> None:
    for count, most, what in ((len(table), _SHEET_ROWS, "rows"), (table.shape[1], _SHEET_COLUMNS, "columns")):
        if count > most:
            raise InputError(f"The table has {count:,} {what}, and a sheet holds {most:,}. Write CSV or Parquet.")

    def write_text(row: Any, column: int, value: Any) -> None:
        if len(text := str(value)) > _CELL_CHARACTERS:
            raise InputError(
                f"Column {str(table.columns[column])[:80]!r}, row {row} has {len(text):,} characters, and a cell holds "
                f"{_CELL_CHARACTERS:,}. Write CSV or Parquet."
            )
        sheet.write_string(row, column, text)

    content = io.BytesIO()
    with excel_writer().Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for column, (name, values) in enumerate(table.items()):
            write_text(0, column, name)
            sheet.set_column(column, column, min(max(len(str(name)), *values[:100].map(str).map(len), 8), 40) + 1)
            for row, value in zip(np.flatnonzero(values.notna()) + 1, values.dropna().tolist(), strict=True):
                if isinstance(value, int | float) and abs(value) < (1e15 if isinstance(value, int) else np.inf):
                    sheet.write(row, column, value)
                else:
                    write_text(row, column, value)
    target.write_bytes(content.getbuffer())


def excel_writer() -> Any:
    return need("xlsxwriter", "excel", "Writing a workbook")


WRITERS: dict[str, Callable[[pd.DataFrame, Path], None]] = {
    ".csv": _delimited,
    ".tsv": lambda table, target: _delimited(table, target, "\t"),
    ".parquet": _parquet,
    ".json": _json,
    ".xlsx": _excel,
}


def write(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV, TSV, Parquet, JSON or Excel, by the extension. "-" is CSV on standard output."""
    if path == "-":
        return _delimited(table, sys.stdout)
    if (suffix := Path(path).suffix.lower()) not in WRITERS:
        raise InputError(f"{path} must end in one of: {', '.join(WRITERS)}.")
    with replacing(path) as partial:
        return WRITERS[suffix](table, partial)
