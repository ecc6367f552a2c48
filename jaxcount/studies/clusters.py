"""One replicate's covariates in clusters: made to order, or resampled whole from a table."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import MAX_ROWS, InputError, is_whole
from ..runtime.batch import places_within
from .covariates import Draw, sampler
from .replicates import columns_of
from .scenarios import Scenario

SIZES = ("clusters", "cluster_size")

NEEDS_EFFECT = "Clusters need a model with a random effect, such as 'y ~ arm + (1 | site)'."
ONE_SIZE = "Give n, or else clusters and cluster_size, and not both."


class Clusters(NamedTuple):
    """The grid's "clusters" and "cluster_size" take the place of these."""

    number: int | None
    size: Any
    covariates: Any
    # The model's grouping columns. The first is the cluster.
    columns: Sequence[str]

    def asked(self, scenario: Scenario) -> bool:
        given = any(own is not None for own in self[:3])
        return given or (bool(self.columns) and any(name in scenario.values for name in SIZES))


def _whole(value: Any, name: str, least: int) -> int:
    if not is_whole(value, least, MAX_ROWS):
        raise InputError(f"Give {name}, in the grid or to the Simulator, as a number from {least}, not {value!r}.")
    return int(value)


def _sizes(size: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    if hasattr(size, "rvs"):
        found = np.maximum(np.round(size.rvs(size=count, random_state=rng)), 1).astype(int)
    else:
        found = np.resize([_whole(own, "cluster_size", 1) for own in np.ravel(size).tolist()], count)
        # In turn, they would fall in step with the arms.
        found = found if np.size(size) in (1, count) else rng.permutation(found)
    if found.sum() > MAX_ROWS:
        raise InputError(f"These clusters have {found.sum():,} rows, and the limit is {MAX_ROWS:,}.")
    return found


def _crossed(covariates: Any, count: int) -> Any:
    """Lists of levels, such as two arms and two sexes, stand for every combination. Other lists are a table."""
    lists = {name: own for name, own in covariates.items() if np.ndim(own)} if isinstance(covariates, Mapping) else {}
    if len(lists) < 2 or not all(len(set(own)) == len(own) < count for own in lists.values()):
        return covariates
    return {**covariates, **dict(zip(lists, map(list, zip(*product(*lists.values()), strict=True)), strict=True))}


def _made(design: Clusters, rows: Mapping[str, Any], scenario: Scenario, count: int, size: Any) -> Draw:
    """A list of values is gone through in turn in each cluster, as visits are."""
    listed = {name: columns_of({name: own})[0][name] for name, own in rows.items() if np.ndim(own)}
    drawn = {name: own for name, own in rows.items() if name not in listed}
    size = max(map(len, listed.values()), default=None) if size is None else size
    each = sampler(
        _crossed({} if design.covariates is None else design.covariates, count),
        Scenario({**scenario.values, "n": count}),
        count,
    )

    def draw(rng: np.random.Generator) -> dict[str, Any]:
        sizes = _sizes(size, count, rng)
        owner, place, total = np.arange(count).repeat(sizes), places_within(sizes), int(sizes.sum())
        found = {name: own[owner] for name, own in columns_of(each(rng))[0].items()}
        found |= sampler(drawn, Scenario({**scenario.values, "n": total}), total)(rng)
        found.pop("row", None)
        return found | {name: own[place % len(own)] for name, own in listed.items()} | {design.columns[0]: owner + 1}

    return draw


def _resampled(design: Clusters, table: Mapping[str, Any], count: int | None, size: Any) -> Draw:
    """Clusters are taken at even steps through their own covariates, which keeps a trial's arms in balance."""
    codes = pd.DataFrame({name: pd.factorize(own)[0] for name, own in table.items()})
    cluster = codes[design.columns[0]]
    constant = codes.columns[(codes.groupby(cluster.to_numpy()).nunique() == 1).all()]
    keys = codes[constant].nunique().sort_values(kind="stable").index
    ordered = codes.sort_values(list(keys), kind="stable")
    order, lengths = ordered.index.to_numpy(), ordered.groupby(design.columns[0], sort=False).size().to_numpy()
    inner = [name for name in design.columns[1:] if (cluster.groupby(codes[name]).nunique() == 1).all()]
    count = len(lengths) if count is None else count

    def draw(rng: np.random.Generator) -> dict[str, Any]:
        chosen = ((np.arange(count) + rng.random()) * len(lengths) / count).astype(int)
        sizes = lengths[chosen] if size is None else _sizes(size, count, rng)
        owner = np.arange(count).repeat(sizes)
        place = (places_within(sizes) + rng.random(count)[owner]) * (lengths[chosen] / sizes)[owner]
        rows = order[(np.cumsum(lengths) - lengths)[chosen][owner] + place.astype(int)]
        labels = {name: owner * len(codes) + codes[name].to_numpy()[rows] for name in inner}
        return {name: own[rows] for name, own in table.items()} | labels | {design.columns[0]: owner + 1}

    return draw


def clustered(design: Clusters, covariates: Any, scenario: Scenario) -> Draw:
    if not design.columns:
        raise InputError(NEEDS_EFFECT)
    if callable(covariates):
        return sampler(
            covariates, Scenario({"clusters": design.number, "cluster_size": design.size, **scenario.values}), None
        )
    if "n" in scenario.values:
        raise InputError("These rows come in clusters, so give clusters and cluster_size in place of n.")
    count, size = scenario.values.get("clusters", design.number), scenario.values.get("cluster_size", design.size)
    given = dict(covariates if isinstance(covariates, Mapping) else columns_of(covariates)[0])
    if design.columns[0] not in given:
        return _made(design, given, scenario, _whole(count, "clusters", 2), size)
    if design.covariates is not None or not all(map(np.ndim, given.values())):
        raise InputError(f"With {design.columns[0]!r} among the covariates, they are one table, and it is resampled.")
    return _resampled(design, columns_of(given)[0], None if count is None else _whole(count, "clusters", 2), size)
