"""Combine the fits of many sites."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..analysis import joint, meta
from ..analysis.rows import pieces
from ..engine.batch import Options, span_rows
from ..errors import InputError, unknown
from ..families.ordinal import Ordinal
from ..tables import tidy
from ..tables.job import Run
from ..tables.messages import STATUS_NAMES
from .results import Results, keyed_table

METHODS = ("joint", "fixed", "random")
MARGINAL = "the ratio of mean counts"
# Past this share of sites without an estimate, those that have one are a biased sample.
_MOST_LOST = 0.1
_JOINT_ROWS = 1 << 21


def estimand(run: Run) -> str:
    family, name = run.layout.family, run.job.model.family
    if family.marginal:
        return MARGINAL
    zero = f" ({family.zero_link.name} zero part)" if family.zero_link and family.zero_link.name != "logit" else ""
    ratio = "odds ratio" if family.link == "logit" else "ratio"
    if family.inflated and family.counts:
        return f"the latent {ratio}, among those not always zero{zero}"
    if (family.zero_link and family.counts) or family.smallest_count:
        return f"the {ratio} before truncation{zero}"
    if isinstance(family, Ordinal):
        return f"the {family.curve.name} slope of {name}{zero}"
    if family.components > 1:
        return f"the ratio within each of {family.components} components"
    return {"logit": "the odds ratio", "identity": "the difference of means"}.get(family.link, f"the slope of {name}")


def _pools(results: Results, over: Sequence[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The keys that stay, and each fit's pool."""
    keys = results.keys
    over = over or [name for name in keys if name not in ("outcome", "model")]
    if not over:
        raise InputError("There is nothing to pool over. Fit with by=, or name a key with over=.")
    if odd := [name for name in over if name not in keys or name == "model"]:
        raise unknown("key to pool over", odd[0], keys.columns.drop("model", errors="ignore"))
    kept = [name for name in keys if name not in over]
    if "model" in kept and keys.model.nunique() > 1 and not keys.drop(columns="model").duplicated().any():
        # One model was chosen for each site, so a pool has several.
        kept.remove("model")
    pool = keys.groupby(kept, sort=False).ngroup().to_numpy() if kept else np.zeros(len(keys), int)
    return keys[kept].iloc[np.unique(pool, return_index=True)[1]].reset_index(drop=True), pool


def _estimands(results: Results, pool: np.ndarray) -> np.ndarray:
    meanings: dict[int, tuple[Run, tuple]] = {}
    for run, places in results._runs:
        own = estimand(run), run.job.names["count"], run.job.model.exposure, run.job.model.offset
        for number in np.unique(pool[places]):
            other, theirs = meanings.setdefault(number, (run, own))
            if theirs[0] != own[0]:
                raise InputError(
                    f"These fits estimate different things, so they cannot be pooled: {other.job.model.family} gives "
                    f"{theirs[0]}, and {run.job.model.family} {own[0]}. Choose among families of one kind."
                )
            if theirs != own:
                raise InputError(
                    "These fits have different terms or exposures, so their coefficients cannot be pooled."
                )
    return np.array([meanings[number][1][0] for number in range(len(meanings))])


def _sites(results: Results, chosen: np.ndarray, pool: np.ndarray, by_site: bool) -> tuple[joint.Sites, Run]:
    runs = [(run.take(chosen[own]), own[chosen[own]]) for run, own in results._runs if chosen[own].any()]
    batches, first = [run.job.batch for run, _ in runs], runs[0][0]
    places, size = np.concatenate([own for _, own in runs]), np.concatenate([batch.size for batch in batches])
    names = [name for name in ("y", "count", "offset", "cluster") if all(name in b.columns for b in batches)]
    columns = {name: np.concatenate([batch.stacked(name) for batch in batches]) for name in names}
    columns["weights"] = np.concatenate([batch.stacked_weights() for batch in batches])
    columns.setdefault("offset", np.zeros(size.sum()))
    if by_site:
        columns["cluster"] = np.repeat(np.arange(len(size)), size)
    if (np.diff(pool[places]) < 0).any():
        order = np.argsort(pool[places], kind="stable")
        rows = span_rows((np.cumsum(size) - size)[order], size[order])
        columns, size, places = {name: values[rows] for name, values in columns.items()}, size[order], places[order]
    return joint.Sites(columns, size, np.unique(pool[places], return_inverse=True)[1], batches[0].margins), first


def _joint(results: Results, pool: np.ndarray, wanted: np.ndarray, by_site: bool) -> pd.DataFrame:
    rows, alike, tables = np.zeros(len(wanted), int), np.zeros(len(wanted), int), []
    for number, (run, places) in enumerate(results._runs):
        np.add.at(rows, pool[places], run.job.batch.size)
        alike[pool[places]] = number
    for numbers in (np.flatnonzero(wanted & (alike == number)) for number in np.unique(alike[wanted])):
        for piece in (numbers[piece] for piece in pieces(rows[numbers], _JOINT_ROWS)):
            sites, run = _sites(results, np.isin(pool, piece), pool, by_site)
            cov = Options("cluster" if "cluster" in sites.columns else "sandwich", run.job.model.options.sampling)
            found, names = joint.fit(sites, cov), run.job.names["count"]
            columns = {
                "pool": np.repeat(piece, len(names)),
                "term": names * len(piece),
                "estimate": found.params.ravel(),
                "std_error": tidy.standard_errors(replace(run, estimates=found)).ravel(),
                "df": np.repeat(found.clusters - 1 if by_site else found.df, len(names)),
                "status": np.array(STATUS_NAMES)[np.repeat(found.status, len(names))],
            }
            tables.append(pd.DataFrame(columns | {"part": "count"}).query("term != 'Intercept'"))
    return pd.concat(tables)


def _by_site(results: Results, pool: np.ndarray, random: np.ndarray) -> pd.DataFrame:
    tables = []
    for run, places in results._runs:
        columns = tidy.bare(run) | {"measure": tidy.measure_column(run)}
        tables.append(pd.DataFrame(columns | {"pool": pool[places[columns["fit"]]]}))
    table = pd.concat(tables)
    table = table[table.part.str.fullmatch(r"count\d?|zero|nominal")].sort_values("pool", kind="stable")
    labels = ["pool", "part", "term"]
    cell, cells = table.groupby(labels, sort=False).ngroup().to_numpy(), table.drop_duplicates(labels)
    fixed, loose = (meta.combine(table.estimate.to_numpy(), table.std_error.to_numpy(), cell, r) for r in (False, True))
    chosen = {name: np.where(random[cells.pool], loose[name], fixed[name]) for name in fixed}
    return cells[[*labels, "measure"]].assign(**chosen, df=np.nan, status="converged")


def pool(
    results: Results, method: str | None, over: Sequence[str], cluster_sites: bool, level: float, exponentiate: bool
) -> pd.DataFrame:
    if method not in (None, *METHODS):
        raise unknown("method of pooling", method, METHODS)
    keys, pool = _pools(results, over)
    estimands = _estimands(results, pool)
    methods = np.where(estimands == MARGINAL, method or "joint", method or "random")
    if len(odd := estimands[(methods == "joint") & (estimands != MARGINAL)]):
        raise InputError(
            f"A joint Poisson fit estimates {MARGINAL}, but these fits give {odd[0]}. Use method='random'."
        )
    if cluster_sites and not (methods == "joint").all():
        raise InputError("cluster_sites is for the joint fit. Among the others, 'random' allows for sites that differ.")
    table = _by_site(results, pool, methods == "random")
    table.loc[table.n_estimated == 0, "status"] = "degenerate"
    table, together = table.assign(method=methods[table.pool]), methods[table.pool] == "joint"
    if together.any():
        found = _joint(results, pool, methods == "joint", cluster_sites)
        spread = table[together].drop(columns=["estimate", "std_error", "df", "status"])
        table = pd.concat([table[~together], found.merge(spread)]).sort_values("pool", kind="stable")
    if method is None:
        # Only an explicit choice gets a figure from the sites that happen to have one.
        sparse = (table.method != "joint") & (table.n_estimated < (1 - _MOST_LOST) * table.n_sites)
        table.loc[sparse.to_numpy(), ["estimate", "std_error", "status"]] = np.nan, np.nan, "too_sparse"
    estimate, error, df = (table[name].to_numpy(float) for name in ("estimate", "std_error", "df"))
    inference = tidy.wald(estimate, error, df, level)
    columns = {name: table[name].array for name in ("part", "term")} | inference
    columns = tidy.as_ratios(columns, table.measure.array) if exponentiate else columns
    rest = ["status", "method", "n_sites", "n_estimated", "q", "q_p_value", "i2", "tau2"]
    return keyed_table(
        keys,
        [
            (
                columns | {name: table[name].array for name in rest} | {"fit": np.arange(len(table))},
                table.pool.to_numpy(),
            )
        ],
    )
