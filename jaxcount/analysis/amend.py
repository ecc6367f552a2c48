"""Choosing a model must not make an effect.

A model that holds constant a dispersion or zero part that differs between rows puts the difference into its slopes or
their errors. And a small sample can prefer a model without a dispersion by chance.
"""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from jax import Array
from scipy import special

from ..core.status import Status
from ..engine.batches import fit_batches
from ..families import rowwise
from ..families.contract import At, Family
from ..families.derivatives import derivatives
from ..inputs.formula import as_written, is_offset
from ..inputs.model_data import ModelData, make_batch
from ..results.fitted import FittedModel
from ..results.tidy import Columns, standard_errors
from .ratios import chi2_tail
from .rows import Rows, by_size, on_own_rows

LEVEL = 0.05
# A score test needs no refit. Only where its p-value is below this is the likelihood ratio found. Below this too, a
# constant is given up if a significant slope rests on it.
_SCREEN = 0.2
# With fewer rows than this for each parameter, the larger model is not to be trusted either.
_ROWS_EACH = 5
# With more, a dispersion that the ranking misses is too small to matter.
_FEW_ROWS = 200
_WORDS = {"zero": "zero part", "dispersion": "dispersion"}


def _kind(fitted: FittedModel) -> tuple:
    family = fitted.layout.family
    return family.link, family.zero_link, family.inflated, family.smallest_count, family.components


def same_slopes(fitted: FittedModel, rival: FittedModel) -> bool:
    """Whether two models' count slopes are the same ratios, with errors that come from the models."""

    def meaning(own: FittedModel) -> tuple:
        family, model = own.layout.family, own.data.model
        # A constant inflation scales every mean alike.
        scaled = family.inflated and family.link == "log" and "zero" not in own.data.names
        return family.marginal or scaled or _kind(own), own.data.names["count"], model.exposure, model.offset

    by_model = all(own.data.model.small_sample and own.data.model.options.cov == "model" for own in (fitted, rival))
    comparable = all(own.layout.family.on_scale and not own.layout.ordinal for own in (fitted, rival))
    return by_model and comparable and fitted.data.model != rival.data.model and meaning(fitted) == meaning(rival)


@np.errstate(all="ignore")
def allowing_for_rivals(fitted: FittedModel, rivals: list[tuple[np.ndarray, FittedModel]]) -> FittedModel:
    """In small samples, widen the count part's intervals for the choice among models with the ``same_slopes``.

    Each rival comes with the places in it of its fits. A slope gets the unconditional error of Buckland, Burnham
    and Augustin (1997), about the winner's estimate. No error is less than that of the same model with a dispersion.
    """
    own, span = fitted.estimates, fitted.layout.spans["count"]
    error = standard_errors(fitted)[:, span]
    least, df = error * own.widening[:, span], own.df.copy()
    total, squares = np.ones(least.shape), least**2
    slopes = np.array(fitted.data.names["count"]) != "Intercept"
    for fits, rival in rivals:
        other = rival.estimates
        theirs, gain = standard_errors(rival)[:, span] * other.widening[:, span], other.loglik - own.loglik[fits]
        sound = (own.n_obs[fits] <= _FEW_ROWS) & (other.status <= Status.BOUNDARY) & np.isfinite(gain)
        usable = sound[:, None] & np.isfinite(theirs)
        # Akaike's weight, relative to the winner's.
        weight = np.where(usable & slopes, np.exp(np.minimum(gain - (other.k - own.k[fits]), 0))[:, None], 0)
        gap = other.params[:, span] - own.params[fits, span]
        total[fits] += weight
        squares[fits] += np.where(weight > 0, weight * (theirs**2 + gap**2), 0)
        if _kind(fitted) == _kind(rival) and rival.layout.dispersions and not fitted.layout.dispersions:
            wider = usable & (gain > -1e-6)[:, None] & (theirs > least[fits])
            least[fits] = np.where(wider, theirs, least[fits])
            df[fits, span] = np.where(wider, np.minimum(df[fits, span], other.df[:, span]), df[fits, span])
    widening = own.widening.copy()
    widening[:, span] = np.fmax(widening[:, span], np.maximum(least, np.sqrt(squares / total)) / error)
    return FittedModel(fitted.data, own._replace(df=df, widening=widening))


def constant_parts(fitted: FittedModel) -> list[str]:
    """Those that the slopes depend on and that the user left unstated. A hurdle's slopes ignore its zero part."""
    model, layout = fitted.data.model, fitted.layout
    if layout.ordinal or layout.family.components > 1 or set(fitted.data.names["count"]) <= {"Intercept"}:
        return []
    if model.penalty or model.correlation:
        return []
    stated = {"zero": model.zero or model.parsed().zero, "dispersion": model.dispersion}
    parts = [part for part in stated if part in layout.spans and stated[part] is None]
    return [part for part in parts if part != "zero" or layout.family.inflated]


def _count_formula(model_data: ModelData) -> str:
    assert model_data.source is not None
    formula = model_data.source.designs["count"].coding.spec.formula
    terms = [":".join(map(as_written, term.factors)) for term in formula if not is_offset(term)]
    return "~ " + " + ".join(terms[1:] if terms[0] == "1" else ["0", *terms])


def _with_count_terms(model_data: ModelData, parts: tuple[str, ...]) -> ModelData:
    # With arrays, a model names each design as if it were a column.
    formulas: dict[str, Any] = {part: _count_formula(model_data) if model_data.source else part for part in parts}
    model, batch = replace(model_data.model, **formulas), model_data.batch

    def copied(by_part: Any) -> Any:
        return {**by_part, **{part: by_part["count"] for part in parts if "count" in by_part}}

    what = " and ".join(_WORDS[part] for part in parts)
    return replace(
        model_data,
        model=model,
        batch=make_batch(model, batch.size, copied(batch.columns), copied(batch.margins), 0),
        names=copied(model_data.names),
        source=model_data.source and replace(model_data.source, designs=copied(model_data.source.designs)),
        amendment=f"The data tell against a constant {what}, which can bias slopes, so it has the count part's terms.",
    )


def _row_scores(family: Family, y: Array, at: At) -> dict[str, Array]:
    names = [predictor.name for predictor in family.predictors]
    return derivatives(lambda at: family.log_prob(y, at), at, names, order=1).first


def _suspect(rows: Rows, parts: list[str]) -> Columns:
    """Whether a score test gives any reason to refit with the count part's terms in each part."""
    scores, batch = rowwise.on_rows(_row_scores, rows.family, rows.y, rows.at), rows.batch
    found, counted = {part: np.zeros(len(batch), bool) for part in parts}, np.sqrt(rows.weights)
    for part in parts:
        designs = {name: batch.stacked(name) for name in batch.layout.designs} | {part: batch.stacked("count")}
        blocks = [(np.nan_to_num(own) * counted)[:, None] * designs.get(name, 1.0) for name, own in scores.items()]
        whole = np.hstack([counted[:, None], *blocks])
        for fits, places in by_size(batch.size):
            products = np.nan_to_num(whole[places].mT @ whole[places])
            unit = np.sqrt(products.diagonal(0, 1, 2) + 1e-300)[:, 1:]
            pull, spread = products[:, 0, 1:] / unit, products[:, 1:, 1:] / unit[:, None] / unit[..., None]
            solved = np.linalg.solve(spread + 1e-10 * np.eye(unit.shape[1]), pull[..., None])[..., 0]
            found[part][fits] = ~(
                chi2_tail((pull * solved).sum(axis=1), np.array(designs[part].shape[1] - 1)) > _SCREEN
            )
    return found


@np.errstate(all="ignore")
def _significant(fitted: FittedModel) -> np.ndarray:
    span, estimates = fitted.layout.spans["count"], fitted.estimates
    statistic = (estimates.params / standard_errors(fitted) / estimates.widening)[:, span]
    slopes = np.array(fitted.data.names["count"]) != "Intercept"
    return (2 * special.stdtr(estimates.df[:, span], -np.abs(statistic)) < LEVEL) & slopes


def amended(fitted: FittedModel) -> list[tuple[FittedModel, np.ndarray]]:
    """The fitted model's fits, each under the model to hand back, with their places in it."""
    estimates, parts = fitted.estimates, constant_parts(fitted)
    enough = estimates.n_obs >= _ROWS_EACH * (estimates.k + len(fitted.data.names["count"]) - 1)
    if not parts or not (able := enough & (estimates.status < Status.NOT_CONVERGED)).any():
        return [(fitted, np.arange(len(fitted)))]
    if fitted.layout.random:
        # The score test needs independent rows.
        suspect: Columns = dict.fromkeys(parts, able)
    else:
        suspect = on_own_rows(fitted, lambda rows: _suspect(rows, parts))
    subsets = [subset for size in (1, 2) for subset in combinations(parts, size)]
    tried = {own: np.flatnonzero(able & np.all([suspect[part] for part in own], axis=0)) for own in subsets}
    jobs = {own: _with_count_terms(fitted.data.take(fits), own) for own, fits in tried.items() if len(fits)}
    found = fit_batches([(model_data.batch, model_data.model.options) for model_data in jobs.values()]) if jobs else []
    gains = np.full((1 + len(jobs), len(fitted)), -np.inf)
    for gain, subset, larger in zip(gains[1:], jobs, found, strict=True):
        ratio, df = 2 * (larger.loglik - estimates.loglik[tried[subset]]), larger.k - estimates.k[tried[subset]]
        rests = (_significant(fitted)[tried[subset]] & ~_significant(FittedModel(jobs[subset], larger))).any(axis=1)
        rejected = (chi2_tail(ratio, df) < np.where(rests, _SCREEN, LEVEL)) & (larger.status < Status.NOT_CONVERGED)
        # Among the models that reject it, the best by AIC.
        gain[tried[subset]] = np.where(rejected, ratio - 2 * df, -np.inf)
    choice = gains.argmax(axis=0)
    fitted_models = [
        (fitted, np.arange(len(fitted))),
        *((FittedModel(jobs[own], larger), tried[own]) for own, larger in zip(jobs, found, strict=True)),
    ]
    return [
        (own.take(choice[fits] == number), fits[choice[fits] == number])
        for number, (own, fits) in enumerate(fitted_models)
    ]
