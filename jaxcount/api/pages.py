"""Pieces of HTML. Every text that goes through them is escaped."""

import base64
import io
import math
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..tables.summary import p_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    if column in ("p_value", "p"):
        return p_value(number)
    if number.is_integer() and abs(number) < 1e15:
        return f"{number:,.0f}"
    return f"{number:,.1f}" if abs(number) >= 100 else f"{number:.3g}"


def table(frame: pd.DataFrame) -> str:
    def row(tag: str, texts: Any) -> str:
        align = ("right" if pd.api.types.is_numeric_dtype(kind) else "left" for kind in frame.dtypes)
        cells = (
            f'<{tag} style="text-align:{side}">{escape(str(text))}</{tag}>'
            for text, side in zip(texts, align, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(row("td", map(_cell, values, frame.columns)) for values in frame.itertuples(index=False))
    content = f"<table><thead>{row('th', frame.columns)}</thead><tbody>{body}</tbody></table>"
    return f'<div style="overflow-x:auto">{content}</div>'


def figure(drawn: "Figure", caption: str) -> str:
    buffer = io.BytesIO()
    drawn.savefig(buffer, format="png", dpi=150)
    source = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    return f'<figure><img src="{source}" alt="{escape(caption)}"><figcaption>{escape(caption)}</figcaption></figure>'
