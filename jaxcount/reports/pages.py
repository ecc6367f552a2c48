"""Pieces of HTML. Every text that goes through them is escaped."""

import base64
import io
import math
import os
from collections.abc import Mapping
from html import escape
from importlib.resources import read_text
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from ..errors import InputError
from ..files.atomic import replacing
from ..results.summary import p_value

# A NamedTuple evaluates its annotations, and would import matplotlib. An alias waits.
type Picture = Figure
# A page is for reading. The tables have everything.
MOST_ROWS = 20_000

_STYLE = """
body { font: 16px/1.55 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem } h2 { font-size: 1.2rem; margin-top: 2.2rem } h3 { font-size: 1rem; margin-bottom: 0 }
.conclusion { border-left: 5px solid #0072b2; background: #f1f7fb; padding: .2rem 1.2rem }
.conclusion.poor { border-color: #d55e00; background: #fdf3ec } .conclusion h2 { margin-top: .8rem }
table { border-collapse: collapse; font-size: .85rem; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .45rem; border-bottom: 1px solid #ddd; white-space: pre-line }
th { border-color: #555; vertical-align: bottom }
.browse th { cursor: pointer } .browse output { font-size: .85rem; color: #555 } .browse button { margin-top: .4rem }
[aria-sort=ascending]::after { content: " \\25b2" } [aria-sort=descending]::after { content: " \\25bc" }
figure { margin: 1rem 0 } img { max-width: 100%; max-height: 95vh } figcaption { font-size: .85rem; color: #555 }
"""


def paragraphs(*texts: str) -> str:
    return "".join("<p>" + escape(text).replace("\n", "<br>") + "</p>" for text in texts)


def items(texts: list[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(text)}</li>" for text in texts) + "</ul>"


def heading(text: str, level: int = 2) -> str:
    return f"<h{level}>{escape(text)}</h{level}>"


def _cell(value: Any, column: str) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    if not math.isfinite(number := float(value)):
        return "" if math.isnan(number) else str(number)
    if column in ("p_value", "p", "p_adjusted", "adjusted p"):
        return p_value(number)
    if number.is_integer() and abs(number) < 1e15:
        return f"{number:,.0f}"
    return f"{number:,.1f}" if abs(number) >= 100 else f"{number:.3g}"


def _sortable(value: Any) -> str:
    if not isinstance(value, int | float | np.number) or math.isnan(value):
        return ""
    return f' data-value="{value:.9g}"'.replace("inf", "Infinity")


def table(frame: pd.DataFrame, values: pd.DataFrame | None = None, page: int | None = None) -> str:
    """The rows past a ``page`` are hidden. ``values`` are what the cells sort by."""
    sides = [
        ' style="text-align:right"' if pd.api.types.is_numeric_dtype(kind) else ' style="text-align:left"'
        for kind in frame.dtypes
    ]
    head = "".join(f"<th{side}>{escape(str(name))}</th>" for name, side in zip(frame.columns, sides, strict=True))
    rows, keys = [], repeat([None] * frame.shape[1]) if values is None else values.itertuples(index=False)
    for number, (row, own) in enumerate(zip(frame.itertuples(index=False), keys, strict=False)):
        cells = (
            f"<td{side}{_sortable(key)}>{escape(_cell(value, name))}</td>"
            for value, name, side, key in zip(row, frame.columns, sides, own, strict=True)
        )
        rows.append(f"<tr{' hidden' * bool(page and number >= page)}>{''.join(cells)}</tr>")
    content = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
    return f'<div style="overflow-x:auto">{content}</div>'


def browser(frame: pd.DataFrame, sorted_by: Mapping[str, Any] | None = None, page: int = 10) -> str:
    """A table that the reader can sort and filter. ``sorted_by`` has numbers for columns of text."""
    cut = paragraphs(f"Only the first {MOST_ROWS:,} rows are here.") * (len(frame) > MOST_ROWS)
    rows = table(frame.head(MOST_ROWS), frame.assign(**sorted_by or {}), page)
    search = '<input type="search" placeholder="Filter" aria-label="Filter"> <output></output>'
    return f'<div class="browse" data-page="{page}">{search}{rows}<button hidden>Show more</button>{cut}</div>'


def figure(drawn: Figure, caption: str) -> str:
    buffer = io.BytesIO()
    drawn.savefig(buffer, format="png", dpi=150)
    source = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    return f'<figure><img src="{source}" alt="{escape(caption)}"><figcaption>{escape(caption)}</figcaption></figure>'


def document(title: str, lead: str, sound: bool, sections: dict[str, str]) -> str:
    """The lead and the sections' contents are HTML from this module."""
    browsed = any('<div class="browse"' in own for own in sections.values())
    script = f"<script>{read_text(__package__, 'browse.js', encoding='utf-8')}</script>" * browsed
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title><style>{_STYLE}</style>
</head>
<body>
{heading(title, 1)}
<div class="conclusion{"" if sound else " poor"}">{lead}</div>
{"".join(heading(name) + content for name, content in sections.items())}
{script}</body>
</html>
"""


def save(page: str, path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report's name must end in .html, not {os.fspath(path)!r}.")
    with replacing(path) as partial:
        partial.write_text(page, "utf-8")
