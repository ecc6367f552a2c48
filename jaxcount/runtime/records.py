"""Rows of records: nests of tuples and dicts whose arrays all have a first axis of fits."""

from typing import Any

import jax


def take[Record](record: Record, fits: Any) -> Record:
    """Some rows of every array in a nest of tuples and dicts."""
    return jax.tree.map(lambda values: values[fits], record)


def put[Record](record: Record, fits: Any, source: Record) -> None:
    """Overwrite some rows. The source may be narrower, as for an ordinal chunk with fewer levels."""
    for target, values in zip(jax.tree.leaves(record), jax.tree.leaves(source), strict=True):
        target[(fits, *map(slice, values.shape[1:]))] = values
