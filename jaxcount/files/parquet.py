"""A Parquet file, or a folder of them that is one table."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError
from ..inputs import arrow
from . import cells, header, totals

ENDINGS = (".parquet", ".pq")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _is_part(path: Path) -> bool:
    """Hive's parts have no ending."""
    return path.is_file() and (
        path.suffix.lower() in ENDINGS or (not path.suffix and bool(re.search(r"\d", path.name)))
    )


def _parts(folder: Path) -> dict[Path, dict[str, str | None]]:
    """Each file, with part 2 before part 10, and the values that folders such as site=Tampa give its rows."""
    if any((folder / log).is_dir() for log in ("_delta_log", ".hoodie")) or any(
        folder.glob("metadata/*.metadata.json")
    ):
        raise InputError("It is a table that keeps the files of its earlier versions. Export it as plain Parquet.")
    found = {}
    for path in sorted(folder.rglob("*"), key=lambda own: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(own))):
        steps = path.relative_to(folder).parts
        if _is_part(path) and not any(s[0] in "._" and "=" not in s for s in steps):
            pairs = (map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step)
            found[path] = {name: None if value == _NO_PARTITION else value for name, value in pairs}
    if not found:
        raise InputError("It is a folder, and holds no Parquet files.")
    return found


def _read_part(path: Path, keys: dict[str, str | None], needs: header.Needs) -> tuple[pa.Table, set[str], set[str]]:
    """Under the model's names. Also which columns are factors, and which came from the folders' names."""
    with pq.ParquetFile(path) as file:
        stored, factors = file.schema_arrow.names, arrow.declared_factors(file.schema_arrow)
        names = [*stored, *(name for name in keys if name not in stored)]
        # pandas stores the numbers of its rows as a column.
        chosen = header.choose([re.sub(r"^__index_level_\d+__$", "", name) for name in names], needs)
        table = file.read([names[place] for place in chosen if place < len(stored)])
        columns = {
            name: table[names[place]]
            if place < len(stored)
            else pa.repeat(pa.scalar(keys[names[place]], pa.string()), file.metadata.num_rows)
            for place, name in chosen.items()
        }
    own = {name for place, name in chosen.items() if names[place] in factors}
    return pa.table(columns), own, {name for place, name in chosen.items() if place >= len(stored)}


def read(path: Path, needs: header.Needs) -> pd.DataFrame:
    parts, found = _parts(path) if path.is_dir() else {path: {}}, []
    try:
        for part, keys in parts.items():
            found.append(_read_part(part, keys, needs))
        table = pa.concat_tables([own for own, *_ in found], promote_options="permissive")
    except (pa.ArrowException, InputError) as error:
        where = f"In {part.relative_to(path)}: " if part != path else ""
        unreadable = isinstance(error, pa.ArrowException) and len(found) < len(parts)
        cause = f"It is not a Parquet file, or is damaged: {error}" if unreadable else error
        raise InputError(f"{where}{cause}") from None
    _, factors, from_folders = found[0]

    def column(name: str) -> Any:
        if name in from_folders:
            return cells.typed({0: (name, table[name])}, needs, ".", "decimal")[name].array
        return cells.cleaned(arrow.as_series(table[name], name in factors), needs.missing_in(name))

    whole = cells.table_of([(name, column(name)) for name in table.column_names])
    totals.refuse_totals(whole, totals.texts_of(whole))
    return whole
