"""Read the columns that a model needs from a file of any kind."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import pandas as pd

from ..errors import InputError, unknown
from ..tables.formula import parse, variables
from ..tables.model import Model
from ..tables.names import listed
from . import datasets, delimited, workbooks
from .header import Needs

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# A column that no table has, to see whether a formula's "." reaches it.
_OTHERS = "\0"


class _Anything:
    def __contains__(self, name: object) -> bool:
        return True


def _needs(models: Iterable[str | Model], columns: list[str], by: list[str], outcomes: list[str]) -> Needs:
    terms: list[Any] = []
    names, labels, numbers = [*columns, *by], [*by], []
    for model in models:
        parsed = parse(model, (_OTHERS,)) if isinstance(model, str) else model.parsed((_OTHERS,))
        parts = [parsed.count, parsed.zero] if isinstance(model, str) else model.parts((_OTHERS,)).values()
        terms += [term for part in (parsed.outcome, *parts) for term in part or ()]
        if isinstance(model, Model):
            names += [*model.row_columns, *(model.reference or ())]
            labels += [model.cluster] if model.cluster else []
            numbers += [name for name in model.row_columns if name != model.cluster]
            if model.distribution.link != "cumulative":
                numbers += [*variables(parsed.outcome or (), ()), *outcomes]
    names = list(dict.fromkeys([*variables(terms, ()), *names]))
    everything = _OTHERS in names or not (terms or columns)
    optional = [name for name in variables(terms, _Anything()) if name not in names]
    return Needs([name for name in names if name != _OTHERS], optional, outcomes, labels, numbers, everything)


def read(
    source: str | os.PathLike[str] | IO[Any],
    model: str | Model | Mapping[Any, str | Model] | None = None,
    *,
    columns: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    outcomes: str | Sequence[str] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    catalog: str | os.PathLike[str] | None = None,
    value_labels: bool = True,
) -> pd.DataFrame:
    """Read CSV or TSV (also gzipped), Excel, Parquet, SAS, Stata or SPSS.

    Args:
        source: A path, an open CSV file, or "-" for standard input.
        model: A formula, a ``Model`` or a dict of them. Only their columns are read. They also show
            where the header is, and give its names their letter case.
        columns, by, outcomes: More columns to read. Those of ``by`` keep their spelling, and
            ``outcomes`` may be patterns.
        sheet, decimal, encoding: For the rare file that leaves them in doubt.
        catalog: SAS's value labels, if they are not beside the data set.
        value_labels: False reads labelled columns as their codes.
    """
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, ".,")
    models = list(model.values()) if isinstance(model, Mapping) else [] if model is None else [model]
    if not all(isinstance(one, str | Model) for one in models):
        raise InputError("The second argument is a formula or a model. Give a list of names as columns=.")
    needs = _needs(models, listed(columns, "columns"), listed(by, "by"), listed(outcomes, "outcomes"))
    source = sys.stdin.buffer if source == "-" else source
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", "the input")
    try:
        if not isinstance(source, str | os.PathLike):
            raw = source.read()
            return delimited.read(
                *((raw.encode(), needs, "utf-8") if isinstance(raw, str) else (raw, needs, encoding)), decimal
            )
        if not (path := Path(source).expanduser()).exists() or path.is_dir():
            raise InputError("It is a folder." if path.is_dir() else "There is no such file.")
        if (suffix := path.suffix.lower()) in _WORKBOOKS:
            return workbooks.read(path, needs, sheet, decimal)
        if suffix in datasets.READERS:
            return datasets.read_labelled(path, needs, encoding, Path(catalog) if catalog else None, value_labels)
        if suffix in (".parquet", ".pq"):
            return datasets.read_parquet(path, needs)
        return delimited.read(path.read_bytes(), needs, encoding, decimal)
    except InputError as error:
        raise InputError(f"Cannot read {name}. {error}") from None
