"""A table as a Word document, ruled as journals rule them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

# A text, and the letter of its footnote.
Text = tuple[str, str]
# In characters: a table that needs the page on its side, and the longest label that stays on one line.
_WIDE, _LONGEST = 100, 32


def _fill(cell: Any, text: Text, bold: bool, centred: bool) -> None:
    paragraph = cell.paragraphs[0]
    paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER if centred else WD_ALIGN_PARAGRAPH.LEFT
    paragraph.add_run(text[0]).bold = bold
    paragraph.add_run(text[1]).font.superscript = True


def _rule(row: Any, side: str) -> None:
    for cell in row._tr.tc_lst:
        borders = cell.get_or_add_tcPr().find(qn("w:tcBorders"))
        if borders is None:
            cell.tcPr.append(borders := OxmlElement("w:tcBorders"))
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))


def _widths(section: Any, names: list[str], rows: Sequence[Sequence[Text]]) -> list[int]:
    full = [[text for text, _ in row] for row in rows if len(row) > 1]
    words = [max(name.split(), key=len, default="") for name in names]
    sizes = [min(max(map(len, column)), _LONGEST) + 4 for column in zip(words, *full, strict=True)]
    section.left_margin = section.right_margin = Inches(0.9)
    if sum(sizes) > _WIDE:
        section.orientation = WD_ORIENT.LANDSCAPE
        section.page_width, section.page_height = section.page_height, section.page_width
    room = section.page_width - section.left_margin - section.right_margin
    return [room * size // sum(sizes) for size in sizes]


def write(
    spans: Sequence[tuple[Text, int]],
    names: list[str],
    rows: Sequence[Sequence[Text]],
    notes: Sequence[Text],
    path: Path,
) -> None:
    """A row of one cell is a heading."""
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    style = document.styles["Normal"]
    style.font.size, style.paragraph_format.space_after, style.paragraph_format.space_before = Pt(9), Pt(2), Pt(2)
    table = document.add_table(0, len(names))
    table.autofit = False
    for column, width in zip(table.columns, _widths(document.sections[0], names, rows), strict=True):
        column.width = width
    head = [own for own in (spans, [((name, ""), 1) for name in names]) if own]
    body = [[(text, 1 if len(row) > 1 else len(names)) for text in row] for row in rows]
    for number, texts in enumerate([*head, *body]):
        row, place = table.add_row(), 0
        cells = row.cells
        for text, span in texts:
            cell = cells[place].merge(cells[place + span - 1]) if span > 1 else cells[place]
            _fill(cell, text, bold=number < len(head) or len(texts) == 1, centred=place > 0)
            place += span
        if number < len(head):
            row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    for number, side in ((0, "top"), (len(head) - 1, "bottom"), (-1, "bottom")):
        _rule(table.rows[number], side)
    for note, mark in notes:
        paragraph = document.add_paragraph()
        paragraph.add_run(mark).font.superscript = True
        paragraph.add_run(note).font.size = Pt(8)
    document.save(str(path))
