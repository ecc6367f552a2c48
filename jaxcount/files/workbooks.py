"""Excel and OpenDocument workbooks."""

import datetime
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ..errors import InputError, need, unknown
from ..inputs.names import as_typed
from . import cells, footer, header, totals


def _text(cell: Any, mark: str = ".") -> str:
    if not isinstance(cell, float):
        return str(cell)
    if cell.is_integer():
        return str(int(cell))
    # The extra zero keeps 1.234 from ever being taken for thousands.
    text = f"{cell!r}0" if repr(cell)[-4:-3] == "." else repr(cell)
    return text.replace(".", mark)


def _sheet(book: Any, needs: header.Needs, name: str | None, merged: bool) -> tuple[Any, int]:
    """The one sheet that holds the table, and its header's place."""
    if name is not None and name not in book.sheet_names:
        raise unknown("sheet", name, book.sheet_names)
    found, shown = {}, {own.name: str(own.visible).rpartition(".")[2] for own in book.sheets_metadata}
    # A very hidden sheet is a program's own, and its user cannot even list it.
    for own in [own for own in shown if shown[own] != "VeryHidden"] if name is None else [name]:
        sheet = book.get_sheet_by_name(own, load_merged_cells=merged)
        head = [list(map(_text, row)) for row in sheet.to_python(nrows=header.HEAD_ROWS)]
        if any(cell.strip() for row in head for cell in row):
            place, (names, width) = header.find(head, needs)
            found[own] = (names, shown[own] == "Visible", len(head) > place + 2 and width > 0), sheet, place
    if not found:
        raise InputError("It is empty.")
    best = [own for own in found if found[own][0] == max(fit for fit, *_ in found.values())]
    if len(best) > 1 and found[best[0]][0][0] == needs.size:
        raise InputError(f"The sheets {best} could each be the table. Name one with --sheet (sheet= in Python).")
    return found[best[0]][1:]


def _unmerge(rows: list[list[Any]], sheet: Any, place: int, chosen: dict[int, str], needs: header.Needs) -> int:
    """Give each row the value of a cell that is merged over several. It gives the place of the first row of data."""
    (top, left), first = sheet.start, place + 1
    for (row, column), (last, _) in sheet.merged_cell_ranges or ():
        row, last, column = row - top, min(last - top, len(rows) - 1), column - left
        if column not in chosen or not 0 <= row < last or rows[row][column] == "":
            continue
        if row <= place:
            first = max(first, last + 1)
        elif (needs.is_number(chosen[column]) or needs.is_ordinal(chosen[column])) and isinstance(
            rows[row][column], int | float
        ):
            raise InputError(
                f"Column {chosen[column]!r} has a cell merged over rows {row + top + 1} to {last + top + 1}, "
                "which may be each row's value or their total. Give each row its own."
            )
        else:
            for below in rows[row + 1 : last + 1]:
                below[column] = rows[row][column]
    return first


def read(path: Path, needs: header.Needs, sheet: str | None, decimal: str | None) -> pd.DataFrame:
    calamine = need("python_calamine", "excel", "Reading a workbook")
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            page, place = _sheet(book, needs, sheet, merged=path.suffix.lower() != ".ods")
            rows = page.to_python()
    except calamine.CalamineError as error:
        raise InputError(f"It is not a workbook, or is damaged or locked: {error}.") from None
    chosen = header.choose(list(map(_text, rows[place])), needs)
    filled = [any(not isinstance(cell, str) or cell.strip() for cell in row) for row in rows]
    foot = [list(map(_text, row)) for row in rows[place + 1 :][-footer.FOOT_ROWS :]]
    end, first = len(rows) - footer.count_notes(foot, len(rows[place])), _unmerge(rows, page, place, chosen, needs)
    if not (rows := list(compress(rows[first:end], filled[first:end]))):
        raise InputError("It has a header but no rows.")

    def column(number: int, name: str) -> Any:
        text = as_typed if name in needs.labels else _text if decimal != "," else partial(_text, mark=decimal)
        return pa.chunked_array([[text(row[number]) for row in rows]])

    columns = {number: (name, column(number, name)) for number, name in chosen.items()}
    numeric = [number for number in chosen if any(isinstance(row[number], int | float) for row in rows)]
    table = cells.typed(columns, needs, decimal, "likely", numeric_cells=numeric)
    totals.refuse_totals(
        table, (pa.array([cell if isinstance(cell, str) else "0" for cell in own]) for own in zip(*rows, strict=True))
    )
    for position, number in enumerate(chosen):
        # As text, each date would become a level.
        if (dates := [row[number] for row in rows if row[number] != ""]) and all(
            isinstance(cell, datetime.date) for cell in dates
        ):
            table.isetitem(position, pd.to_datetime([row[number] or None for row in rows]))
    return table
