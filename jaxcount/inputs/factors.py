"""Codes for a column's distinct values."""

import numpy as np
import pandas as pd
import pyarrow as pa

from ..runtime.workers import side_by_side, slices


def of_text(column: pd.Series) -> pd.Categorical:
    """With its levels in order. Hashing text is the slowest part of a large Poisson call, so all cores share it."""
    pieces = slices(len(column))
    if len(pieces) == 1 or not isinstance(column.array, pd.arrays.ArrowExtensionArray):
        codes, levels = pd.factorize(column, sort=True)
        return pd.Categorical.from_codes(codes, levels.astype("str"), validate=False)
    text = pa.chunked_array(pa.array(column.array))
    found = pa.chunked_array(side_by_side(lambda rows: text[rows].combine_chunks().dictionary_encode(), pieces))
    levels = pd.Index(
        pa.chunked_array([own.dictionary for own in found.chunks]).unique().to_pandas(), "str"
    ).sort_values()

    def recoded(own: pa.DictionaryArray) -> np.ndarray:
        places = np.append(levels.get_indexer(own.dictionary.to_pandas()), -1).astype(
            np.min_scalar_type(-1 - len(levels))
        )
        return pa.array(places).take(own.indices.fill_null(len(own.dictionary))).to_numpy()

    return pd.Categorical.from_codes(np.concatenate(side_by_side(recoded, found.chunks)), levels, validate=False)


def run_starts(column: pd.Series) -> np.ndarray | None:
    """Where each run of equal values starts, if runs are long, as they are in a table sorted by this column."""
    values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array

    def changes(rows: slice) -> np.ndarray:
        own = values[rows.start : rows.stop + 1]
        differs = own[1:] != own[:-1]
        return rows.start + 1 + np.flatnonzero(differs if isinstance(differs, np.ndarray) else differs.fillna(True))

    if column.dtype == object or len(column) < 4096 or len(changes(slice(0, 4096))) > 512:
        return None
    return np.concatenate([[0], *side_by_side(changes, slices(len(column)))])
