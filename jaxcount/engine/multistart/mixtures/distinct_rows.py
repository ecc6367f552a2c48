"""Put rows in one form, whatever their order and however their repeats are written.

Rounding can steer a mixture's search from one maximum to another. In this form it is the same every time.
"""

from dataclasses import replace

import numpy as np

from ....runtime.batch import Batch

# Every mixture of the same counts has these, and so gets the same order. Other columns only break ties.
_HASHED = ("y", "offset", "count")
_ODD = 0x9E3779B97F4A7C15


def _places(batch: Batch, keys: list[np.ndarray]) -> np.ndarray:
    """Each row's fit, in the high bits, and a hash of its values. One sort of these is quicker than one a column."""
    hashes = np.zeros(batch.size.sum(), np.uint64)
    for key in keys:
        hashes ^= np.asarray(key, float).view(np.uint64)
        hashes = (hashes ^ hashes >> 32) * _ODD
    return batch.owners.astype(np.uint64) << 44 | hashes >> 20


def distinct_rows(batch: Batch, sampling: bool) -> Batch:
    """The rows that count, sorted, with repeats merged into weights. Rows with sampling weights are not repeats."""
    weights, copies = batch.stacked_weights(), batch.layout.family.mean_parts[1:]
    columns = {name: batch.stacked(name) for name in sorted(batch.columns) if name not in ("weights", *copies)}
    hashed, ties = list[np.ndarray](), [weights] if sampling else []
    for name, values in columns.items():
        (hashed if name in _HASHED else ties).extend(np.atleast_2d(values.T))
    counts = weights > 0
    # A fit with no rows keeps one that does not count.
    counts[(np.cumsum(batch.size) - batch.size)[np.bincount(batch.owners, counts) == 0]] = True
    rows, places = np.flatnonzero(counts), _places(batch, hashed)
    rows = rows[np.lexsort([key[rows] for key in (*ties, places)]) if ties else np.argsort(places[rows])]
    first = np.full(len(rows), sampling)
    first[0] = True
    for key in (places, *hashed, *ties):
        first[1:] |= (ordered := key[rows])[1:] != ordered[:-1]
    merged = {name: np.take(values, rows[first], axis=0) for name, values in columns.items()}
    merged |= dict.fromkeys(copies, merged["count"])
    merged["weights"] = np.add.reduceat(weights[rows], np.flatnonzero(first))
    return replace(batch, size=np.bincount(batch.owners[rows[first]])).with_stacked(**merged)
