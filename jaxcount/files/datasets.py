"""Files whose columns have types: Parquet, SAS, Stata and SPSS."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError, need
from . import cells, header

READERS = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
}
_NO_ANSWER = re.compile(r"miss|unknown|refus|know|applic|^n/?a$|not (asked|recorded|stated)", re.IGNORECASE)


def _clean(column: pd.Series) -> Any:
    if column.dtype == float:
        return cells.as_numbers(column.to_numpy())
    if column.dtype == "str":
        text = cells.trimmed(pa.array(column)).to_pandas()
        return text.where(text != "").array
    return column.array


def _table(columns: list[tuple[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(values for _, values in columns))).set_axis(
        [name for name, _ in columns], axis=1
    )


def read_parquet(path: Path, needs: header.Needs) -> pd.DataFrame:
    try:
        with pq.ParquetFile(path) as file:
            names = file.schema_arrow.names
            chosen = header.choose(names, needs)
            table = file.read([names[place] for place in chosen]).to_pandas(ignore_metadata=True)
    except pa.ArrowException as error:
        raise InputError(f"It is not a Parquet file, or is damaged: {error}") from None
    return _table([(name, _clean(table[names[place]])) for place, name in chosen.items()])


def _labelled(column: pd.Series, labels: Mapping[Any, str], name: str, needs: header.Needs) -> Any:
    """A factor if every value has a label. Otherwise numbers, unless a label shows that its number is only a code."""
    seen = sorted(set(column.dropna()) - {""})
    if column.dtype != float or (all(value in labels for value in seen) and name not in needs.numbers):
        names = [str(labels.get(value, value)).strip() for value in seen]
        # Two codes with one label are still two levels.
        names = [f"{own} ({value})" if names.count(own) > 1 else own for own, value in zip(names, seen, strict=True)]
        return pd.Categorical.from_codes(pd.Index(seen).get_indexer(column), names, ordered=True)
    plain = [value for value in seen if value not in labels] or seen
    apart = [value for value in seen if value in labels and not plain[0] - 1 <= value <= plain[-1] + 1]
    if codes := {*apart, *(value for value in seen if _NO_ANSWER.search(labels.get(value, "")))}:
        # As text, a model that needs the column names the row and the label.
        return pd.array([labels[v] if v in codes else None if np.isnan(v) else f"{v:.15g}" for v in column], "str")
    return _clean(column)


def read_labelled(
    path: Path, needs: header.Needs, encoding: str | None, catalog: Path | None, value_labels: bool
) -> pd.DataFrame:
    readstat = need("pyreadstat", "stat", "Reading SAS, Stata and SPSS files")
    reader = getattr(readstat, READERS[path.suffix.lower()])
    try:
        names = reader(path, metadataonly=True, encoding=encoding)[1].column_names
        chosen = header.choose(names, needs)
        wanted = [names[place] for place in chosen]
        table, meta = reader(path, usecols=wanted, encoding=encoding, dates_as_pandas_datetime=True)
        labels = meta.variable_value_labels
        if path.suffix.lower() == ".sas7bdat":
            # SAS keeps its labels in a file of their own.
            beside = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
            if catalog := catalog or next(filter(Path.exists, beside), None):
                formats = readstat.read_sas7bcat(catalog, encoding=encoding)[1].value_labels
                labels = {name: formats[own] for name, own in meta.variable_to_label.items() if own in formats}
    except (readstat.ReadstatError, readstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"It is damaged, or not what its extension says: {error}.") from None

    def column(own: str, name: str) -> Any:
        values = table[own].infer_objects()
        values = values.astype(float) if values.dtype.kind in "iu" else values
        return _labelled(values, labels[own], name, needs) if value_labels and own in labels else _clean(values)

    return _table([(name, column(names[place], name)) for place, name in chosen.items()])
