"""Put rows in one form, whatever their order and however their repeats are written.

Rounding can steer a mixture's search from one maximum to another. In this form it is the same every time.
"""

from dataclasses import replace

import numpy as np

from .batch import Batch

_ODD = 0x9E3779B97F4A7C15


def distinct_rows(batch: Batch, sampling: bool) -> Batch:
    """The rows that count, sorted by a hash of their values, with repeats merged into weights."""
    weights, copies = batch.stacked_weights(), batch.layout.family.mean_parts[1:]
    columns = {name: batch.stacked(name) for name in sorted(batch.columns) if name not in ("weights", *copies)}
    # A row with a sampling weight of 2 is not two rows.
    keys = [own for name in columns if name != "cluster" for own in np.atleast_2d(columns[name].T)] + [
        weights
    ] * sampling
    hashes = np.zeros(len(weights), np.uint64)
    for key in keys:
        hashes ^= np.asarray(key, float).view(np.uint64)
        hashes = (hashes ^ hashes >> 32) * _ODD
    counts = weights > 0
    # A fit with no rows keeps one that does not count.
    counts[(np.cumsum(batch.size) - batch.size)[np.bincount(batch.owners, counts) == 0]] = True
    rows, place = np.flatnonzero(counts), batch.owners.astype(np.uint64) << 44 | hashes >> 20
    within = [columns["cluster"]] if "cluster" in columns else []
    rows = rows[np.lexsort([key[rows] for key in (*within, place)]) if within else np.argsort(place[rows])]
    first = np.full(len(rows), sampling)
    first[0] = True
    for key in (place, *keys, *within):
        first[1:] |= (ordered := key[rows])[1:] != ordered[:-1]
    merged = {name: np.take(values, rows[first], axis=0) for name, values in columns.items()}
    merged |= dict.fromkeys(copies, merged["count"])
    size = np.bincount(batch.owners[rows[first]], minlength=len(batch))
    return replace(batch, size=size).with_stacked(
        **merged, weights=np.add.reduceat(weights[rows], np.flatnonzero(first))
    )
