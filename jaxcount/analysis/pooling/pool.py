"""Combine the fits of many sites."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from ...core.layout import Layout
from ...errors import InputError, unknown
from ...families.binomial import Binomial
from ...families.ordinal import Ordinal
from ...families.poisson import Poisson
from ...inputs import transforms
from ...results import tidy
from ...results.fitted import FittedModel
from ...results.keyed import KeyedFits, keyed_table, one_model_each
from ...results.messages import STATUS_NAMES
from ...runtime.batch import Batch, pieces
from ...runtime.workers import side_by_side
from ..unchanged import refuse_changed
from . import joint, meta
from .sites import Sites, conditioned

METHODS = ("joint", "fixed", "random")
MARGINAL, ODDS = "the ratio of mean counts", "the odds ratio"
# Past this share of sites without an estimate, those that have one are a biased sample.
MOST_LOST = 0.1
_JOINT_ROWS = 1 << 20


def estimand(fitted: FittedModel) -> str:
    if fitted.layout.random:
        return f"{_of_family(fitted)}, within a level of the random effects"
    # A joint fit would know nothing of these.
    if fitted.layout.absorbed:
        return f"{_of_family(fitted)}, within the absorbed levels"
    if fitted.data.model.correlation:
        return f"{_of_family(fitted)}, by GEE"
    if fitted.data.model.cov == "hac":
        return f"{_of_family(fitted)}, with errors that allow for time"
    return _of_family(fitted)


def _of_family(fitted: FittedModel) -> str:
    family, name = fitted.layout.family, fitted.data.model.family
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
    return {"logit": ODDS, "identity": "the difference of means"}.get(family.link, f"the slope of {name}")


def pools(results: KeyedFits, over: Sequence[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The keys that stay, and each fit's pool."""
    keys = results.keys
    over = over or [name for name in keys if name not in results._not_groups]
    if not over:
        raise InputError("There is nothing to pool over. Fit with by=, or name the keys to pool over.")
    if odd := [name for name in over if name not in keys or name == "model"]:
        raise unknown("key to pool over", odd[0], keys.columns.drop("model", errors="ignore"))
    kept = [name for name in keys if name not in over]
    if one_model_each(keys):
        kept.remove("model")
    pool = keys.groupby(kept, sort=False).ngroup().to_numpy() if kept else np.zeros(len(keys), int)
    return keys[kept].iloc[np.unique(pool, return_index=True)[1]].reset_index(drop=True), pool


def estimands(results: KeyedFits, pool: np.ndarray) -> np.ndarray:
    meanings: dict[int, tuple[FittedModel, tuple]] = {}
    for fitted, places in results._fitted_models:
        own = estimand(fitted), fitted.data.names["count"], fitted.data.model.exposure, fitted.data.model.offset
        for number in np.unique(pool[places]):
            other, theirs = meanings.setdefault(number, (fitted, own))
            if theirs[0] != own[0]:
                raise InputError(
                    f"These fits estimate different things, so they cannot be pooled: {other.data.model.family} gives "
                    f"{theirs[0]}, and {fitted.data.model.family} {own[0]}. Choose among families of one kind."
                )
            if theirs != own:
                raise InputError(
                    "These fits have different terms or exposures, so their coefficients cannot be pooled."
                )
    return np.array([meanings[number][1][0] for number in range(len(meanings))])


def _sites(results: KeyedFits, chosen: np.ndarray, pool: np.ndarray) -> tuple[Sites, FittedModel]:
    fitted_models = [
        (fitted.take(chosen[own]), own[chosen[own]]) for fitted, own in results._fitted_models if chosen[own].any()
    ]
    batches, first = [fitted.data.batch for fitted, _ in fitted_models], fitted_models[0][0]
    places, size = np.concatenate([own for _, own in fitted_models]), np.concatenate([batch.size for batch in batches])
    family = Binomial() if first.layout.family.link == "logit" else Poisson()
    names = [n for n in ("y", "count", "offset", "cluster", *family.row_data) if all(n in b.columns for b in batches)]
    columns = {name: np.concatenate([batch.stacked(name) for batch in batches]) for name in names}
    columns["weights"] = np.concatenate([batch.stacked_weights() for batch in batches])
    columns.setdefault("offset", np.zeros(size.sum()))
    sampling = first.data.model.options.sampling
    if exact := family.link == "logit" and "Intercept" in first.data.names["count"] and not sampling:
        columns = conditioned(columns, size, first.data.names["count"].index("Intercept"))
    layout = Layout.of(family, {"count": columns["count"].shape[1]})
    batch = Batch(layout, size, {}, batches[0].margins).with_stacked(**columns)
    return Sites(batch, np.unique(pool[places], return_inverse=True)[1], sampling, exact), first


def _joint(results: KeyedFits, pool: np.ndarray, cells: pd.DataFrame, differing: bool, level: float) -> pd.DataFrame:
    """For the pools and terms of ``cells``."""
    (rows, alike), tables = np.zeros((2, pool.max() + 1), int), []
    for number, (fitted, places) in enumerate(results._fitted_models):
        np.add.at(rows, pool[places], fitted.data.batch.size)
        alike[pool[places]] = number
    wanted, terms = cells.pool.unique(), set(cells.term)
    for numbers in (wanted[alike[wanted] == number] for number in np.unique(alike[wanted])):
        for piece in (numbers[piece] for piece in pieces(rows[numbers], _JOINT_ROWS)):
            sites, fitted = _sites(results, np.isin(pool, piece), pool)
            columns = {name: column for column, name in enumerate(fitted.data.names["count"]) if name in terms}
            found = side_by_side(partial(joint.pooled, sites, differing=differing, level=level), [*columns.values()])
            tables += [
                pd.DataFrame({"pool": piece, "term": name, **own._asdict()})
                for name, own in zip(columns, found, strict=True)
            ]
    table = pd.concat(tables)
    status = np.array(STATUS_NAMES, object)[table.status]
    status[(table.n_informative == 1) & differing] = "too_sparse"
    return cells.drop(columns=table.columns[2:], errors="ignore").merge(table.assign(status=status))


def _with_own_knots(fitted: FittedModel, part: str) -> list[str]:
    """The columns that mean something else in each group."""
    if fitted.data.source is None or part not in fitted.data.source.designs:
        return []
    coding = fitted.data.source.designs[part].coding
    own = transforms.grouped(coding.spec.transform_state)
    return [name for name, term in zip(coding.names, coding.terms, strict=True) if any(code in term for code in own)]


def _by_site(results: KeyedFits, pool: np.ndarray, terms: Sequence[str], random: np.ndarray) -> pd.DataFrame:
    tables = []
    for fitted, places in results._fitted_models:
        columns = tidy.bare(fitted) | {"measure": tidy.measure_column(fitted), "small": fitted.data.model.small_sample}
        table = pd.DataFrame(columns | {"pool": pool[places[columns["fit"]]]})
        for part in fitted.layout.designs:
            table = table[(table.part != part) | ~table.term.isin(_with_own_knots(fitted, part))]
        tables.append(table)
    table = pd.concat(tables)
    parts = {part for fitted, _ in results._fitted_models for part in fitted.layout.family.mean_parts}
    table = table[table.part.isin({*parts, "zero", "nominal"})].sort_values("pool", kind="stable")
    named = {name: tidy.coefficients_named(str(name), table.term.unique().tolist()) for name in terms}
    if odd := [name for name, found in named.items() if not found]:
        raise unknown("term to pool", odd[0], table.term.unique())
    table, labels = table[table.term.isin([*chain(*named.values())])] if terms else table, ["pool", "part", "term"]
    cell, cells = table.groupby(labels, sort=False).ngroup().to_numpy(), table.drop_duplicates(labels)
    own = (values.to_numpy() for values in (table.estimate, table.std_error * table.widening, table.df))
    found = meta.combine(*own, cell, random[cells.pool], cells.small.to_numpy())
    status = np.select(
        [found["n_estimated"] == 0, np.isnan(found["std_error"])], ["degenerate", "too_sparse"], "converged"
    )
    return cells[[*labels, "measure"]].assign(**found, status=status, statistic=np.nan, limit=np.nan)


def _methods(meant: np.ndarray, method: str | None, cluster_sites: bool | None) -> np.ndarray:
    if method not in (None, *METHODS):
        raise unknown("method of pooling", method, METHODS)
    able = np.isin(meant, (MARGINAL, ODDS))
    methods = np.where(able, method or "joint", method or ("random" if cluster_sites in (None, True) else "fixed"))
    if len(odd := meant[(methods == "joint") & ~able]):
        raise InputError(
            f"A joint fit estimates {MARGINAL} or {ODDS}, but these fits give {odd[0]}. Use method='random'."
        )
    if cluster_sites and method == "fixed":
        raise InputError("method='fixed' assumes one effect, and cluster_sites=True that they differ. Choose one.")
    return methods


def _inference(table: pd.DataFrame, level: float, exponentiate: bool) -> tidy.Columns:
    own = {name: table[name].to_numpy(float) for name in ("estimate", "std_error", "df", "n_estimated", "tau2")}
    columns = tidy.wald(own["estimate"], own["std_error"], own["df"], level)
    tested = table.statistic.notna().to_numpy()
    ends = table.statistic.to_numpy(float)[tested], table.limit.to_numpy(float)[tested]
    columns = tidy.one_sided(columns, np.flatnonzero(tested), *ends, np.full(tested.sum(), np.inf))
    ranges = np.where(table.method == "random", meta.prediction_interval(own, level), np.nan)
    if exponentiate:
        with np.errstate(over="ignore"):
            columns = tidy.as_ratios(columns, table.measure.array)
            ranges = np.where(table.measure == "coefficient", ranges, np.exp(ranges))
    return columns | {"prediction_low": ranges[0], "prediction_high": ranges[1]}


def pooled_table(
    results: KeyedFits,
    method: str | None,
    over: Sequence[str],
    terms: Sequence[str],
    cluster_sites: bool | None,
    level: float,
    exponentiate: bool,
) -> pd.DataFrame:
    keys, pool = pools(results, over)
    methods = _methods(estimands(results, pool), method, cluster_sites)
    table = _by_site(results, pool, terms, methods == "random")
    table = table.assign(method=methods[table.pool])
    together = table[(table.method == "joint") & (table.term != "Intercept")]
    table = table[table.method != "joint"]
    if len(together):
        for fitted, _ in results._fitted_models:
            refuse_changed(fitted)
        found = _joint(results, pool, together, cluster_sites in (None, True), tidy.checked_level(level))
        table = pd.concat([table, found]).sort_values("pool", kind="stable")
    if table.empty:
        raise InputError("These fits have no slope in common to pool. For a spline, use curve(x, pool=True).")
    if method is None:
        # Only an explicit choice gets a figure from the sites that happen to have one.
        sparse = (table.method != "joint") & (table.n_estimated < (1 - MOST_LOST) * table.n_sites)
        table.loc[sparse.to_numpy(), ["estimate", "std_error", "status"]] = np.nan, np.nan, "too_sparse"
    labels = {name: table[name].array for name in ("part", "term")}
    rest = {
        name: table[name].array
        for name in ("status", "method", "n_sites", "n_estimated", "q", "q_p_value", "i2", "tau2")
    }
    columns = labels | _inference(table, level, exponentiate) | rest | {"fit": np.arange(len(table))}
    return keyed_table(keys, [(columns, table.pool.to_numpy())])
