"""Write a table in the format that its name asks for, whole or not at all."""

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

_SHEET_ROWS = 2**20 - 1


def _as_text(label: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    risky = isinstance(label, str) and label.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{label}" if risky and pd.isna(pd.to_numeric(label, errors="coerce")) else label


def _delimited(table: pd.DataFrame, target: Any, separator: str = ",") -> None:
    table = table.copy(deep=False)
    for name in table.select_dtypes(exclude="number"):
        codes, labels = pd.factorize(table[name])
        table[name] = np.array([*map(_as_text, labels), None], object)[codes]
    table.rename(columns=_as_text).to_csv(target, sep=separator, index=False)


def _json(table: pd.DataFrame, target: Path) -> None:
    """JSON has no NaN or infinity."""
    records = table.astype(object).mask(table.isna() | table.isin([np.inf, -np.inf]), None).to_dict("records")
    target.write_text(json.dumps(records, default=str, ensure_ascii=False, allow_nan=False), "utf-8")


def _excel(table: pd.DataFrame, target: Path) -> None:
    if len(table) > _SHEET_ROWS:
        raise InputError(f"The table has {len(table):,} rows, and a sheet holds {_SHEET_ROWS:,}. Write CSV or Parquet.")
    with target.open("wb") as file, excel_writer().Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for column, (name, values) in enumerate(table.items()):
            sheet.write_string(0, column, str(name))
            sheet.set_column(column, column, min(max(len(str(name)), *values[:100].map(str).map(len), 8), 40) + 1)
            for row, value in zip(np.flatnonzero(values.notna()) + 1, values.dropna().tolist(), strict=True):
                if isinstance(value, int | float) and abs(value) < (1e15 if isinstance(value, int) else np.inf):
                    sheet.write(row, column, value)
                else:
                    sheet.write_string(row, column, str(value))


def excel_writer() -> Any:
    return need("xlsxwriter", "excel", "Writing a workbook")


WRITERS: dict[str, Callable[[pd.DataFrame, Path], None]] = {
    ".csv": _delimited,
    ".tsv": lambda table, target: _delimited(table, target, "\t"),
    ".parquet": lambda table, target: table.to_parquet(target, index=False),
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
