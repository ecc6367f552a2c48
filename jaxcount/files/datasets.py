"""SAS, Stata and SPSS files, with their value labels."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, need
from ..inputs.names import as_typed
from . import cells, header, totals

READERS = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
}
_NO_ANSWER = re.compile(
    r"^missing|missing( values?| data)?$|\bunknown|\brefus(ed|al)|\bdeclined|(n.?t|not) (know|say|recall|remember)"
    r"|\bunsure|\bprefers? not|\binap(p\w*)?\b|\bskip|\bnon.?response"
    r"|\bno (answer|response|reply|data|information|opinion)|^(n/?a|dk|dk/\w+|nr|niu)$"
    r"|\bnot (collected|done|measured|tested|examined|assessed)"
    r"|\bnot (applic|asked|answered|ascertain|available|recorded|reported|specified|stated|sure|in univ)",
    re.IGNORECASE,
)
# Surveys keep numbers such as 9, 98 and 777 for the lack of an answer.
_RESERVED = re.compile(r"[89]|9+\d|([6-8])\1+\d?")


def _codes(seen: list[float], labels: Mapping[Any, str]) -> set[float]:
    """The values that only stand for the lack of one: by their label, or by being labelled and apart from the rest."""
    # Stata's numlabel puts each code before its label.
    words = {value: re.sub(r"^\[?-?\d+ ?[.=:)\]] ", "", labels[value].strip()) for value in seen if value in labels}
    codes = {value for value, label in words.items() if _NO_ANSWER.search(label)}
    # "No visits" is 0, and "90 or more" is about 90.
    doubtful = [
        v for v, label in words.items() if v and v not in codes and not re.search(rf"(?<!\d){v:g}(?!\d)", label)
    ]
    plain = [value for value in seen if value not in doubtful and value not in codes]
    top = max(plain, default=0)
    for value in doubtful:
        if value < 0:
            # A scale about 0 has both its ends labelled.
            apart = -value not in labels and min(plain, default=0) >= 0
        else:
            far = bool(_RESERVED.fullmatch(as_typed(value))) or (bool(plain) and value > 10 * max(top, 1))
            apart = far and not all(between in labels for between in range(int(top) + 1, int(value)))
            top = top if apart else max(top, value)
        codes |= {value} if apart else set()
    return codes


def _labelled(column: pd.Series, labels: Mapping[Any, str], name: str, needs: header.Needs) -> Any:
    """A factor if every value has a label. Otherwise numbers, unless a label shows that its number is only a code."""
    words = [word.lower() for word in needs.missing_in(name)]
    column = column.mask(
        column.isin([v for v, own in labels.items() if {own.strip().lower(), as_typed(v).lower()} & {*words}])
    )
    column = pd.Series(cells.cleaned(column, words), dtype=column.dtype)
    seen = sorted(set(column.dropna()))
    factor = column.dtype != float or (all(value in labels for value in seen) and not needs.is_number(name))
    codes = _codes(seen, labels) if column.dtype == float and (not factor or needs.is_ordinal(name)) else set()
    if codes and (needs.is_number(name) or needs.is_ordinal(name)):
        row = int(column.isin(codes).argmax())
        raise InputError(
            f"Column {name!r}, row {row + 1} has {column[row]:g}, labelled {labels[column[row]]!r}. "
            "If that is no value, give the label as --missing (missing= in Python). If it is one, give --codes "
            "(value_labels=False)."
        )
    if factor:
        names = [str(labels.get(value, value)).strip() for value in seen]
        # Two codes with one label are still two levels.
        names = [f"{own} ({value})" if names.count(own) > 1 else own for own, value in zip(names, seen, strict=True)]
        return pd.Categorical.from_codes(pd.Index(seen).get_indexer(column), names, ordered=True)
    if codes:
        # As text, a model that needs the column names the row and the label.
        return pd.array([labels[v] if v in codes else None if np.isnan(v) else f"{v:.15g}" for v in column], "str")
    return cells.cleaned(column, ())


def _by_format(formats: Mapping[str, Any], named: Mapping[str, str]) -> dict[str, Any]:
    """Each SAS variable's labels. Its format may come with a width, as in SEXF8., and no name ends in a digit."""
    formats = {name.upper(): labels for name, labels in formats.items()}
    bare = {variable: own.upper().rstrip("0123456789.") for variable, own in named.items()}
    return {variable: formats[own] for variable, own in bare.items() if own in formats}


def read(
    path: Path, needs: header.Needs, encoding: str | None, catalog: Path | None, value_labels: bool
) -> pd.DataFrame:
    readstat = need("pyreadstat", "stat", "Reading SAS, Stata and SPSS files")
    reader = getattr(readstat, READERS[path.suffix.lower()])
    try:
        names = reader(path, metadataonly=True, encoding=encoding)[1].column_names
        chosen = header.choose(names, needs)
        wanted = [names[place] for place in chosen]
        table, meta = reader(path, usecols=wanted, encoding=encoding)
        labels = meta.variable_value_labels
        if path.suffix.lower() == ".sas7bdat":
            # SAS keeps its labels in a file of their own.
            beside = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
            if catalog := catalog or next(filter(Path.exists, beside), None):
                formats = readstat.read_sas7bcat(catalog, encoding=encoding)[1].value_labels
                labels = _by_format(formats, meta.variable_to_label)
    except (readstat.ReadstatError, readstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"It is damaged, or not what its extension says: {error}.") from None
    except OverflowError:
        raise InputError(
            "A date in it lies outside the years 1 to 9999. Correct it, or name the columns to read."
        ) from None

    def column(own: str, name: str) -> Any:
        values = table[own].infer_objects()
        values = values.astype(float) if values.dtype.kind in "iu" else values
        return (
            _labelled(values, labels[own], name, needs)
            if value_labels and own in labels
            else cells.cleaned(values, needs.missing_in(name))
        )

    found = cells.table_of([(name, column(names[place], name)) for place, name in chosen.items()])
    totals.refuse_totals(found, totals.texts_of(found))
    return found
