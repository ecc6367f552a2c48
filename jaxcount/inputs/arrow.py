"""Arrow's columns as pandas', with their long integers whole and their factors' levels in the order meant."""

import pandas as pd
import pyarrow as pa


def declared_factors(schema: pa.Schema) -> set[str]:
    """The columns that pandas or R held as factors. Other dictionaries list their values as they came."""
    columns = (schema.pandas_metadata or {}).get("columns", ())
    from_r = [field.name for field in schema if pa.types.is_dictionary(field.type) and b"r" in (schema.metadata or ())]
    return {*from_r, *(own["field_name"] for own in columns if own["pandas_type"] == "categorical")}


def as_series(values: pa.Array | pa.ChunkedArray, declared: bool) -> pd.Series:
    if pa.types.is_dictionary(values.type) and not (declared or values.type.ordered):
        values, declared = values.cast(values.type.value_type), True
    elif pa.types.is_dictionary(values.type):
        # polars' codes are unsigned, and pandas' signed.
        values = values.cast(pa.dictionary(pa.int32(), values.type.value_type, values.type.ordered))
    # With a gap they would become floats.
    whole = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()} if values.null_count else {}
    series = values.to_pandas(types_mapper=whole.get)
    return series.astype("category") if declared else series
