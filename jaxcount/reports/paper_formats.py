"""A table for a paper, as text, Markdown, HTML, LaTeX or Word. Every text in it stays text."""

import os
import re
from dataclasses import dataclass
from html import escape
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..errors import InputError, need
from ..files.atomic import replacing
lazy from . import word

ENDINGS = (".docx", ".tex", ".md", ".html")
_TEX = {character: "\\" + character for character in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}"}
_TEX |= {
    character: rf"\text{name}{{}}"
    for character, name in zip(
        "\\~^<>|", ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"), strict=True
    )
}
_TEX |= {"\N{INFINITY}": r"$\infty$", "\N{MULTIPLICATION SIGN}": r"$\times$", "≥": r"$\geq$", "≤": r"$\leq$"}
_STYLE = """<style>
.jaxcount-table { border-collapse: collapse; font-variant-numeric: tabular-nums }
.jaxcount-table :is(th, td) { padding: .2em .7em; text-align: center; white-space: nowrap }
.jaxcount-table :is(th, td):first-child { text-align: left; white-space: normal }
.jaxcount-table :is(thead, tbody) { border-block: 1px solid } .jaxcount-table tfoot td { font-size: .85em }
</style>"""


class Cell(NamedTuple):
    text: str
    # The letter of its footnote.
    mark: str = ""


def _one_line(cell: Cell) -> Cell:
    """Word refuses control characters, and a line's end would end a Markdown row."""
    return cell._replace(text=re.sub(r"[\x00-\x1f\x7f\ufffe\uffff]+", " ", cell.text))


def _plain(cell: Cell) -> str:
    return cell.text + f" [{cell.mark}]" * bool(cell.mark)


def _markdown(cell: Cell) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#~$^@]", r"\\\g<0>", cell.text) + f"<sup>{cell.mark}</sup>" * bool(cell.mark)


def _html(cell: Cell) -> str:
    return escape(cell.text) + f"<sup>{cell.mark}</sup>" * bool(cell.mark)


def _tex(cell: Cell) -> str:
    text = re.sub(r"(?<![\w)])-(?=[\d$])", "$-$", cell.text.translate(str.maketrans(_TEX)))
    return text + rf"\textsuperscript{{{cell.mark}}}" * bool(cell.mark)


@dataclass(frozen=True, repr=False)
class PaperTable:
    """What ``table`` makes. It prints, shows in a notebook, and has ``save``."""

    # For each column: the heading that it shares with its neighbours, and its own.
    columns: list[tuple[Cell, str]]
    # A row of one cell is a heading.
    rows: list[list[Cell]]
    notes: list[Cell]

    def __post_init__(self) -> None:
        self.columns[:] = [(_one_line(shared), _one_line(Cell(own)).text) for shared, own in self.columns]
        for row in (*self.rows, self.notes):
            row[:] = map(_one_line, row)

    def _spans(self) -> list[tuple[Cell, int]]:
        spans = [(cell, len(list(run))) for cell, run in groupby(shared for shared, _ in self.columns)]
        return spans if any(cell.text or cell.mark for cell, _ in spans) else []

    def _full_rows(self) -> list[list[Cell]]:
        return [row + [Cell("")] * (len(self.columns) - len(row)) for row in self.rows]

    def to_frame(self) -> pd.DataFrame:
        """The cells as text."""
        names = [f"{_plain(shared)}: {own}".removeprefix(": ").strip() for shared, own in self.columns]
        return pd.DataFrame([list(map(_plain, row)) for row in self._full_rows()], columns=names)

    def __repr__(self) -> str:
        shared = [own for cell, count in self._spans() for own in (cell, *[Cell("")] * (count - 1))]
        head = [row for row in (shared, [Cell(own) for _, own in self.columns]) if row]
        grid = [list(map(_plain, row)) for row in (*head, *self._full_rows())]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in grid]
        rule = "-" * (sum(widths) + 2 * len(widths) - 2)
        notes = (f"[{note.mark}] " * bool(note.mark) + note.text for note in self.notes)
        return "\n".join([*lines[: len(head)], rule, *lines[len(head) :], rule, *notes])

    def to_markdown(self) -> str:
        head = [f"{_markdown(shared)}: {_markdown(Cell(own))}".removeprefix(": ") for shared, own in self.columns]
        body = [
            list(map(_markdown, row)) if len(row) > 1 else [f"**{_markdown(row[0])}**", *[""] * (len(head) - 1)]
            for row in self.rows
        ]
        lines = [f"| {' | '.join(row)} |" for row in (head, [":--", *[":-:"] * (len(head) - 1)], *body)]
        notes = (_markdown(Cell("", note.mark)) + _markdown(Cell(note.text)) for note in self.notes)
        return "\n\n".join(["\n".join(lines), *notes]) + "\n"

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[tuple[str, int]]) -> str:
            return "<tr>" + "".join(f'<{tag} colspan="{span}">{text}</{tag}>' for text, span in cells) + "</tr>\n"

        whole = len(self.columns)
        head = row("th", [(_html(cell), span) for cell, span in self._spans()]) if self._spans() else ""
        head += row("th", [(escape(own), 1) for _, own in self.columns])
        body = "".join(
            row("td", [(_html(cell), 1) for cell in own]) if len(own) > 1 else row("th", [(_html(own[0]), whole)])
            for own in self.rows
        )
        foot = "".join(row("td", [(_html(Cell("", note.mark)) + escape(note.text), whole)]) for note in self.notes)
        parts = f"<thead>{head}</thead><tbody>{body}</tbody><tfoot>{foot}</tfoot>"
        return f'{_STYLE}\n<table class="jaxcount-table">{parts}</table>'

    def to_html(self) -> str:
        head = '<meta charset="utf-8"><title>Table</title>'
        return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{self._repr_html_()}\n</body></html>\n'

    def to_latex(self) -> str:
        """A tabular and its notes, for a document with the package booktabs."""
        whole, spans = len(self.columns), self._spans()
        head = [[rf"\multicolumn{{{span}}}{{c}}{{{_tex(cell)}}}" for cell, span in spans]] if spans else []
        head.append([_tex(Cell(own)) for _, own in self.columns])
        body = [
            list(map(_tex, row)) if len(row) > 1 else [rf"\multicolumn{{{whole}}}{{l}}{{\textbf{{{_tex(row[0])}}}}}"]
            for row in self.rows
        ]
        top, rest = ([" & ".join(row) + r" \\" for row in rows] for rows in (head, body))
        notes = r"\par ".join(_tex(Cell("", note.mark)) + _tex(Cell(note.text)) for note in self.notes)
        lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{l{'c' * (whole - 1)}}}", r"\toprule", *top]
        return "\n".join(
            [
                *lines,
                r"\midrule",
                *rest,
                r"\bottomrule",
                r"\end{tabular}",
                "",
                rf"{{\smallskip\noindent\footnotesize {notes}\par}}",
                "",
            ]
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """As .docx, .tex, .md or .html."""
        if (ending := Path(path).suffix.lower()) not in ENDINGS:
            raise InputError(f"A table's name must end in {', '.join(ENDINGS)}, not {os.fspath(path)!r}.")
        with replacing(path) as partial:
            if ending == ".docx":
                need("docx", "word", "A Word table")
                word.write(self._spans(), [own for _, own in self.columns], self.rows, self.notes, partial)
            else:
                partial.write_text(
                    {".tex": self.to_latex, ".md": self.to_markdown, ".html": self.to_html}[ending](), "utf-8"
                )
