"""Read the columns that a model needs from a file of any kind."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from ..errors import InputError, unknown
from ..inputs.expressions import as_factors
from ..inputs.formula import codes_of, parse, variables
from ..inputs.lags import unlagged
from ..inputs.model import Model
from ..inputs.names import as_typed, listed
from . import datasets, delimited, parquet, workbooks
from .header import Needs

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# A column that no table has, to see whether a formula's "." reaches it.
_OTHERS = "\0"


class _Anything:
    def __contains__(self, name: object) -> bool:
        return True


def _needs(models: Iterable[str | Model], columns: list[str], by: list[str], outcomes: list[str]) -> Needs:
    terms: list[Any] = []
    names, labels, numbers, ordinal, removed = [*columns, *by], [*by], list[str](), list[str](), list[Any]()
    for model in models:
        parsed = parse(model, (_OTHERS,)) if isinstance(model, str) else model.parsed((_OTHERS,))
        parts = [parsed.count, parsed.zero] if isinstance(model, str) else model.parts((_OTHERS,)).values()
        terms += [term for part in (parsed.outcome, parsed.trials, *parts) for term in part or ()]
        removed += parsed.removed if isinstance(model, str) else model.removed()
        if isinstance(model, str):
            # Its family is not known.
            ordinal += [*variables(parsed.outcome or (), ()), *outcomes]
        else:
            names += [*model.row_columns, *(model.reference or ())]
            labels += [*filter(None, [model.cluster]), *model.group_columns]
            numbers += [
                name for name in model.row_columns if name not in (model.cluster, model.time, *model.group_columns)
            ] + variables(parsed.trials or (), ())
            own = ordinal if model.distribution.link == "cumulative" else numbers
            own += [*variables(parsed.outcome or (), ()), *outcomes]
    names = unlagged([*variables([*terms, *removed], ()), *names])
    everything = _OTHERS in names or not (terms or columns)
    optional = [name for name in unlagged(variables(terms, _Anything())) if name not in names]
    factors = unlagged(name for code in codes_of(terms) for name in as_factors(code, _Anything()))
    names = [name for name in names if name != _OTHERS]
    return Needs(names, optional, outcomes, labels, numbers, everything, factors, ordinal)


def _words(missing: Any) -> dict[str | None, list[str]]:
    by_column = missing if isinstance(missing, Mapping) else {} if missing is None else {None: missing}
    return {
        name: [as_typed(word).strip() for word in ([own] if np.isscalar(own) else own)]
        for name, own in by_column.items()
    }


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
    missing: str | float | Sequence[str | float] | Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Read CSV or TSV (also gzipped), Excel, Parquet, SAS, Stata or SPSS.

    Args:
        source: A path, a folder of Parquet files, an open CSV file, or "-" for standard input.
        model: A formula, a ``Model`` or a dict of them. Only their columns are read. They also show
            where the header is, and give its names their letter case.
        columns, by, outcomes: More columns to read. Those of ``by`` keep their spelling, and
            ``outcomes`` may be patterns.
        sheet, decimal, encoding: For the rare file that leaves them in doubt.
        catalog: SAS's value labels, if they are not beside the data set.
        value_labels: False reads labelled columns as their codes.
        missing: More words, labels or numbers that stand for no value, such as "Suppressed".
            A dict gives them by column.
    """
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, ".,")
    models = list(model.values()) if isinstance(model, Mapping) else [] if model is None else [model]
    if not all(isinstance(one, str | Model) for one in models):
        raise InputError("The second argument is a formula or a model. Give a list of names as columns=.")
    needs = _needs(models, listed(columns, "columns"), listed(by, "by"), listed(outcomes, "outcomes"))
    needs = replace(needs, missing=_words(missing))
    source = sys.stdin.buffer if source == "-" else source
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", "the input")
    try:
        if not isinstance(source, str | os.PathLike):
            raw = source.read()
            raw, encoding = (raw.encode(), "utf-8") if isinstance(raw, str) else (raw, encoding)
            table = delimited.read(raw, needs, encoding, decimal)
        elif not (path := Path(source).expanduser()).exists():
            raise InputError("There is no such file.")
        elif path.is_dir() or (suffix := path.suffix.lower()) in parquet.ENDINGS:
            table = parquet.read(path, needs)
        elif suffix in _WORKBOOKS:
            table = workbooks.read(path, needs, sheet, decimal)
        elif suffix in datasets.READERS:
            table = datasets.read(path, needs, encoding, Path(catalog) if catalog else None, value_labels)
        else:
            table = delimited.read(path.read_bytes(), needs, encoding, decimal)
        if odd := [own for own in needs.missing if own is not None and own not in table]:
            raise unknown("column in missing=", odd[0], table.columns)
        return table
    except InputError as error:
        raise InputError(f"Cannot read {name}. {error}") from None
