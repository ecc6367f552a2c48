"""One scenario's summaries, streamed from its store."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import FitWarning
from ..results import tidy
from ..results.messages import STATUS_NAMES
from . import methods
from .block import stored_inference
from .manifest import Entry, Manifest, for_outcome
from .measures import DIFFERENCES, MEASURES, Difference, Performance, rejected, scores, with_errors
from .store import Store
from .tally import Tally

Row = dict[str, Any]
# A model or method, the labels of a group and outcome within the replicates, and perhaps a part and a term.
Cell = tuple[str, ...]
_MEDIANS, _SHARES = ("aic", "bic", "prediction_mse"), ("chosen_aic", "chosen_bic")
_HOLDOUT = ("holdout_mse", "holdout_log_score")


def _groups(tables: Iterable[pa.Table], keys: list[str]) -> Iterator[tuple[Cell, dict[str, np.ndarray]]]:
    for table in tables:
        frame = table.to_pandas(use_threads=False)
        columns = {name: frame[name].to_numpy() for name in frame.select_dtypes(exclude="category")}
        places = frame.groupby(keys, observed=True).indices
        for key, rows in sorted(places.items(), key=lambda item: item[1][0]):
            yield (key if len(keys) > 1 else (key,)), {name: values[rows] for name, values in columns.items()}


def _finished(store: Store, entry: Entry) -> int:
    return entry.replicates - sum(map(len, store.missing(entry.name, range(entry.replicates))))


def statuses(store: Store, entry: Entry, manifest: Manifest) -> dict[Cell, Row]:
    """The finished replicates, and how many have each status. One that lacks a group has none."""
    counts, keys = defaultdict[Cell, Counter[str]](Counter), ["model", *manifest.within, "status"]
    for table in store.windows(entry.name, range(entry.replicates), "glance", keys):
        for (*cell, status), count in table.to_pandas(use_threads=False).groupby(keys, observed=True).size().items():
            counts[tuple(cell)][status] += count
    finished = _finished(store, entry)
    return {
        cell: {"replicates": finished} | {f"n_{status}": own[status] for status in STATUS_NAMES}
        for cell, own in counts.items()
    }


def _truth(entry: Entry, manifest: Manifest, cell: Cell) -> float:
    """A method's table need have no parts, and a truth without one is keyed as the count part's."""
    model, *_, part, term = cell
    own = entry.truth.get(for_outcome(model, cell[-3]), {}) if manifest.outcomes else {}
    return (entry.truth.get(model, {}) | own).get((part or "count", term), math.nan)


def _scored(store: Store, entry: Entry, manifest: Manifest, level: float) -> Iterator[dict[Cell, tidy.Columns]]:
    """For one run of replicates at a time."""
    keys, wanted = ["model", *manifest.within, "part", "term"], range(entry.replicates)
    own = store.windows(entry.name, wanted, "methods") if manifest.methods else repeat(None)
    for fits, others in zip(store.windows(entry.name, wanted, "tidy"), own, strict=False):
        found = {}
        for cell, values in _groups([fits], keys):
            names = {name: np.full(len(values["df"]), label) for name, label in zip(keys[-2:], cell[-2:], strict=True)}
            found[cell] = stored_inference(values | names, level)
        found |= {cell: methods.inference(values, level) for cell, values in _groups([others] if others else [], keys)}
        yield {cell: scores(columns, _truth(entry, manifest, cell), level) for cell, columns in found.items()}


def _rival(cell: Cell, against: str, known: Iterable[Cell]) -> Cell | None:
    """The same term of that model or method, where either may have no part."""
    alike = ((against, *cell[1:-2], part, cell[-1]) for part in (cell[-2], "" if cell[-2] else "count"))
    return next((own for own in alike if own in known), None)


def _check_method_terms(entry: Entry, manifest: Manifest, cells: Iterable[Cell]) -> None:
    """They are not known until the methods have run."""
    for method in manifest.methods:
        terms = {cell[-1] for cell in cells if cell[0] == method}
        if terms and (odd := [term for _, term in entry.truth.get(method, ()) if term not in terms]):
            message = f"The method {method!r} has a truth for {odd[0]!r}, but its terms are {sorted(terms)[:20]}."
            warnings.warn(message, FitWarning, stacklevel=2)


def performance(store: Store, entry: Entry, manifest: Manifest, level: float, against: str | None) -> list[Row]:
    found, paired = dict[Cell, Performance](), defaultdict[Cell, Difference](Difference)
    for window in _scored(store, entry, manifest, level):
        for cell, own in window.items():
            found.setdefault(cell, Performance(_truth(entry, manifest, cell))).add(own)
            if against is not None and (rival := _rival(cell, against, window)):
                paired[cell].add(own, window[rival])
    _check_method_terms(entry, manifest, found)
    counts, order, rows = statuses(store, entry, manifest), [*manifest.models, *manifest.methods], []
    finished = _finished(store, entry)
    for cell in sorted(found, key=lambda cell: (order.index(cell[0]), cell[-2] == "threshold")):
        labels: Row = dict(zip(["model", *manifest.within, "part", "term"], cell, strict=True))
        differences = {} if against is None else paired[cell].row(finished)
        rows.append(labels | found[cell].row(finished) | differences | counts.get(cell[:-2], {"replicates": finished}))
    return rows


def models(store: Store, entry: Entry, manifest: Manifest) -> list[Row]:
    means, keys = ("prediction_mse", *_HOLDOUT * manifest.holdout), ["model", *manifest.within]
    names = list(dict.fromkeys(_MEDIANS + _SHARES + means))
    found = defaultdict[Cell, dict[str, Tally]](lambda: {name: Tally(name in _MEDIANS) for name in names})
    for cell, values in _groups(store.windows(entry.name, range(entry.replicates), "glance", [*keys, *names]), keys):
        for name, tally in found[cell].items():
            tally.add(values[name])
    counts = statuses(store, entry, manifest)
    return [
        dict(zip(keys, cell, strict=True))
        | with_errors(
            **{f"median_{name}": tallies[name].median() for name in _MEDIANS},
            **{name: tallies[name].share() for name in _SHARES},
            **{name: tallies[name].mean() for name in means},
        )
        | counts[cell]
        for cell, tallies in sorted(found.items(), key=lambda item: [*manifest.models].index(item[0][0]))
    ]


def tests(store: Store, entry: Entry, manifest: Manifest, level: float) -> list[Row]:
    keys, wanted = ["test", *manifest.within, "part", "term"], range(entry.replicates)
    found, finished = defaultdict[Cell, Tally](Tally), _finished(store, entry)
    for key, values in _groups(store.windows(entry.name, wanted, "tests", [*keys, "p_value"]), keys):
        found[key].add(rejected(values["p_value"], level))
    return [
        dict(zip(keys, key, strict=True))
        | with_errors(rejection_rate=found[key].share(finished))
        | {"n_used": found[key].n, "replicates": finished}
        for key in sorted(found, key=lambda key: manifest.tests.index(key[0]))
    ]


MODEL_MEASURES = [*(f"median_{name}" for name in _MEDIANS), *_SHARES, "prediction_mse", *_HOLDOUT]
# A name of the grid among these would be overwritten in a table, or taken for an option.
RESERVED = {
    *tidy.RESULT_COLUMNS,
    *(name + end for name in (*MEASURES, *DIFFERENCES, *MODEL_MEASURES, "power") for end in ("", "_mcse")),
    *(f"n_{name}" for name in (*STATUS_NAMES, "used", "unfinished")),
    *("truth", "model", "replicate", "replicates", "test", "df", "level", "exponentiate", "against"),
}
