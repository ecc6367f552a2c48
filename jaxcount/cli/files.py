"""Read the input file and write result files."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..errors import InputError
from ..tables.saving import replacing

# pandas would also take "None" and "null", which are real factor levels.
_MISSING = ["", ".", "NA", "NaN", "nan", "N/A", "#N/A"]


def read_csv(path: str, labels: Sequence[str] = ()) -> pd.DataFrame:
    """The ``labels`` columns keep their spelling, so that site 007 stays 007."""
    options = {"keep_default_na": False, "na_values": _MISSING, "skipinitialspace": True, "low_memory": False}
    try:
        header = pd.read_csv(path, header=None, nrows=1, dtype=str, **options).iloc[0]
        if len(header) == 1 and any(mark in str(header[0]) for mark in ";\t"):
            raise InputError(f"{path} is separated by semicolons or tabs. Save it with commas.")
        # This fails if the first row is longer than the header, which pandas would take for an index.
        pd.read_csv(path, header=None, nrows=2, dtype=str, **options)
        table = pd.read_csv(path, dtype=dict.fromkeys(labels, str), **options)
    except (pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} as a UTF-8, comma-separated file: {str(error).strip()}") from None
    # pandas renames a repeated name, and the model would then read the first such column unawares.
    table.columns = header.fillna("").str.strip()
    for name in set(labels) & set(table.columns[~table.columns.duplicated(keep=False)]):
        # Plain whole numbers should still sort as numbers.
        if pd.Series(table[name].dropna().unique(), dtype=str).str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
            table[name] = table[name].astype("Int64")
    return table


def check_outputs(source: str, paths: Sequence[str | None], suffix: str) -> None:
    """Before any fitting, so that a slip in a path costs no time."""
    taken = [Path(source).resolve()]
    for path in (Path(path) for path in paths if path is not None):
        if path.resolve() in taken or (path.exists() and path.samefile(source)):
            raise InputError(f"{path} is the input or another output. Choose a different name.")
        if path.suffix.lower() != suffix or path.is_dir():
            raise InputError(f"{path} must be a file name that ends in {suffix}.")
        if not path.resolve().parent.is_dir():
            raise InputError(f"The folder of {path} does not exist.")
        taken.append(path.resolve())


def _as_text(label: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    risky = isinstance(label, str) and label.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{label}" if risky and pd.isna(pd.to_numeric(label, errors="coerce")) else label


def write_csv(table: pd.DataFrame, path: str) -> None:
    table = table.copy(deep=False)
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].astype("category").cat.rename_categories(_as_text)
    with replacing(path) as partial:
        table.rename(columns=_as_text).to_csv(partial, index=False)
