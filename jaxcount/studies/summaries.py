"""One scenario's summaries, streamed from its store. The formulas are those of Morris, White and Crowther (2019)."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ..results import tidy
from ..results.messages import STATUS_NAMES
from .block import stored_inference
from .manifest import Entry, Manifest
from .store import Store
from .tally import Tally

Row = dict[str, Any]
_MEDIANS, _SHARES = ("aic", "bic", "prediction_mse"), ("chosen_aic", "chosen_bic")
_HOLDOUT = ("holdout_mse", "holdout_log_score")


def _groups(tables: Iterable[pa.Table], keys: list[str]) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
    for table in tables:
        frame = table.to_pandas(use_threads=False)
        columns = {name: frame[name].to_numpy() for name in frame.select_dtypes(exclude="category")}
        places = frame.groupby(keys, observed=True).indices
        for key, rows in sorted(places.items(), key=lambda item: item[1][0]):
            yield key, {name: values[rows] for name, values in columns.items()}


def _with_errors(**measures: tuple[float, float]) -> Row:
    return {
        name + end: value for name, pair in measures.items() for end, value in zip(("", "_mcse"), pair, strict=True)
    }


def statuses(store: Store, entry: Entry, manifest: Manifest) -> dict[str, Row]:
    """By model: the finished replicates, and how many have each status."""
    counts: Counter[tuple[str, str]] = Counter()
    for table in store.windows(entry.name, range(entry.replicates), "glance", ["model", "status"]):
        counts.update(table.to_pandas(use_threads=False).groupby(["model", "status"], observed=True).size().to_dict())
    return {
        model: {"replicates": sum(counts[model, status] for status in STATUS_NAMES)}
        | {f"n_{status}": counts[model, status] for status in STATUS_NAMES}
        for model in manifest.models
    }


class _Coefficient:
    def __init__(self, truth: float) -> None:
        self.truth = truth
        self.estimate, self.error, self.squared = Tally(median=True), Tally(median=True), Tally(median=True)
        self.finite, self.finite_squared, self.variance, self.covered, self.rejected = (Tally() for _ in range(5))

    @np.errstate(over="ignore")
    def add(self, columns: dict[str, np.ndarray], level: float) -> None:
        found = stored_inference(columns, level)
        estimate, error, low, high = (found[name] for name in ("estimate", "std_error", "conf_low", "conf_high"))
        finite = np.isfinite(estimate)
        self.estimate.add(estimate)
        self.finite.add(estimate[finite])
        self.error.add(np.where(np.isinf(estimate), np.inf, error))
        self.variance.add(error**2)
        self.rejected.add(_rejected(found["p_value"], level))
        if not math.isnan(self.truth):
            self.squared.add((estimate - self.truth) ** 2)
            self.finite_squared.add((estimate[finite] - self.truth) ** 2)
            # An estimate on its boundary has no interval but itself.
            self.covered.add(1.0 * (((low <= self.truth) & (self.truth <= high)) | (estimate == self.truth)))

    def row(self, replicates: int = 1) -> Row:
        n, sd, (variance, variance_error) = self.finite.n, self.finite.sd, self.variance.mean()

        def less_truth(value: float, error: float) -> tuple[float, float]:
            return value - self.truth, error + 0 * self.truth

        return {"truth": self.truth, "n_used": n} | _with_errors(
            mean_estimate=self.finite.mean(),
            bias=less_truth(*self.finite.mean()),
            empirical_se=(sd, sd / math.sqrt(2 * max(n - 1, 1))),
            model_se=(math.sqrt(variance), variance_error / (2 * math.sqrt(variance) or math.nan)),
            mse=self.finite_squared.mean(),
            coverage=self.covered.share(replicates),
            rejection_rate=self.rejected.share(replicates),
            median_estimate=self.estimate.median(),
            median_bias=less_truth(*self.estimate.median()),
            median_model_se=self.error.median(),
            median_squared_error=self.squared.median(),
        )


def _rejected(p_values: np.ndarray, level: float) -> np.ndarray:
    # A bootstrap's p-value can equal the level exactly, and then rejects.
    return np.where(np.isnan(p_values), np.nan, p_values <= round(1 - level, 12))


def performance(store: Store, entry: Entry, manifest: Manifest, level: float) -> list[Row]:
    keys, found = ["model", "part", "term"], dict[tuple[str, str, str], _Coefficient]()
    for key, values in _groups(store.windows(entry.name, range(entry.replicates), "tidy"), keys):
        if key not in found:
            found[key] = _Coefficient(entry.truth.get(key[0], {}).get(key[1:], math.nan))
        found[key].add(
            values | {"part": np.full(len(values["df"]), key[1]), "term": np.full(len(values["df"]), key[2])}, level
        )
    counts, models = statuses(store, entry, manifest), list(manifest.models)
    return [
        dict(zip(keys, key, strict=True)) | found[key].row(counts[key[0]]["replicates"]) | counts[key[0]]
        for key in sorted(found, key=lambda key: (models.index(key[0]), key[1] == "threshold"))
    ]


def models(store: Store, entry: Entry, manifest: Manifest) -> list[Row]:
    means = ("prediction_mse", *_HOLDOUT * manifest.holdout)
    names = list(dict.fromkeys(_MEDIANS + _SHARES + means))
    found = {model: {name: Tally(name in _MEDIANS) for name in names} for model in manifest.models}
    tables = store.windows(entry.name, range(entry.replicates), "glance", ["model", *names])
    for model, values in _groups(tables, ["model"]):
        for name, tally in found[model].items():
            tally.add(values[name])
    counts = statuses(store, entry, manifest)
    return [
        {"model": model}
        | _with_errors(
            **{f"median_{name}": tallies[name].median() for name in _MEDIANS},
            **{name: tallies[name].share() for name in _SHARES},
            **{name: tallies[name].mean() for name in means},
        )
        | counts[model]
        for model, tallies in found.items()
        if counts[model]["replicates"]
    ]


def tests(store: Store, entry: Entry, manifest: Manifest, level: float) -> list[Row]:
    keys, wanted = ["test", "part", "term"], range(entry.replicates)
    found: dict[tuple[str, str, str], Tally] = defaultdict(Tally)
    for key, values in _groups(store.windows(entry.name, wanted, "tests", [*keys, "p_value"]), keys):
        found[key].add(_rejected(values["p_value"], level))
    finished = len(wanted) - sum(map(len, store.missing(entry.name, wanted)))
    return [
        dict(zip(keys, key, strict=True))
        | _with_errors(rejection_rate=found[key].share(finished))
        | {"n_used": found[key].n, "replicates": finished}
        for key in sorted(found, key=lambda key: manifest.tests.index(key[0]))
    ]


MEASURES = [name for name in _Coefficient(0).row() if f"{name}_mcse" in _Coefficient(0).row()]
MODEL_MEASURES = [*(f"median_{name}" for name in _MEDIANS), *_SHARES, "prediction_mse", *_HOLDOUT]
# A name of the grid among these would be overwritten in a table, or taken for an option.
RESERVED = {
    *tidy.RESULT_COLUMNS,
    *(name + end for name in (*MEASURES, *MODEL_MEASURES, "power") for end in ("", "_mcse")),
    *(f"n_{name}" for name in (*STATUS_NAMES, "used", "unfinished")),
    *("truth", "model", "replicate", "replicates", "test", "df", "level", "exponentiate"),
}
