"""Excel and OpenDocument workbooks."""

import datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ..errors import InputError, need, unknown
from ..tables.names import as_typed
from . import cells, header


def _text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # The extra zero keeps 1.234 from ever being taken for thousands.
    return str(int(cell)) if cell.is_integer() else f"{cell!r}{'0' * (repr(cell)[-4:-3] == '.')}"


def _sheet(book: Any, needs: header.Needs, name: str | None) -> tuple[list[list[Any]], int]:
    """The rows of the one sheet that holds the table, and its header's place."""
    if name is not None and name not in book.sheet_names:
        raise unknown("sheet", name, book.sheet_names)
    found = {}
    for own in book.sheet_names if name is None else [name]:
        sheet = book.get_sheet_by_name(own, load_merged_cells=False)
        head = [list(map(_text, row)) for row in sheet.to_python(nrows=header.HEAD_ROWS)]
        if any(cell.strip() for row in head for cell in row):
            place, (names, width) = header.find(head, needs)
            found[own] = (names, len(head) > place + 2 and width > 0), sheet, place
    if not found:
        raise InputError("It is empty.")
    best = [own for own in found if found[own][0] == max(fit for fit, *_ in found.values())]
    if len(best) > 1 and found[best[0]][0][0] == needs.size:
        raise InputError(f"The sheets {best} could each be the table. Name one with --sheet (sheet= in Python).")
    return found[best[0]][1].to_python(), found[best[0]][2]


def read(path: Path, needs: header.Needs, sheet: str | None, decimal: str | None) -> pd.DataFrame:
    calamine = need("python_calamine", "excel", "Reading a workbook")
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            rows, place = _sheet(book, needs, sheet)
    except calamine.CalamineError as error:
        raise InputError(f"It is not a workbook, or is damaged or locked: {error}.") from None
    chosen = header.choose(list(map(_text, rows[place])), needs)
    rows = [row for row in rows[place + 1 :] if any(not isinstance(cell, str) or cell.strip() for cell in row)]
    if not rows:
        raise InputError("It has a header but no rows.")

    def column(number: int, name: str) -> Any:
        text = _text if name not in needs.labels else as_typed
        return pa.chunked_array([[text(row[number]) for row in rows]])

    columns = {number: (name, column(number, name)) for number, name in chosen.items()}
    table = cells.typed(columns, needs.labels, decimal, ".", list(map(_text, rows[-1])))
    for position, number in enumerate(chosen):
        # As text, each date would become a level.
        if (filled := [row[number] for row in rows if row[number] != ""]) and all(
            isinstance(cell, datetime.date) for cell in filled
        ):
            table.isetitem(position, pd.to_datetime([row[number] or None for row in rows]))
    return table
