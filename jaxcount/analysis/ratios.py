"""A likelihood ratio of terms, and the distribution that it is referred to."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import special

from ..core.status import Status
from ..engine.estimates import CoefStatus
from ..results.fitted import FittedModel
from ..results.terms import terms as named_terms
from ..results.tidy import Columns
from .refit import refit, under_one_penalty, with_columns
from .resample import copies, draw, one_row_each
from .rows import Rows, labelled_units

# A likelihood ratio below this is a tie, as at a boundary.
TIE = 1e-6
# Each of many sparse levels adds a little too much to a ratio. From this many degrees of freedom on, it adds up.
MANY, _REPLICATES = 15, 20
# The most rows for which a ratio's mean is simulated.
MOST_SIMULATED = 100_000
# For these, Williams's formula gives that mean.
_TABLES = ("poisson", "quasipoisson", "binomial")


def ratio_of(null: FittedModel, alternative: FittedModel) -> np.ndarray:
    usable = np.maximum(null.estimates.status, alternative.estimates.status) < Status.NOT_CONVERGED
    ratio = 2 * (alternative.estimates.loglik - null.estimates.loglik)
    return np.where(usable, np.where(ratio < TIE, 0, ratio), np.nan)


def chi2_tail(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    """With no degrees of freedom there is nothing to test."""
    return special.chdtrc(np.where(df > 0, df, np.nan), statistic)


def _empty_cells(null: FittedModel, alternative: FittedModel) -> np.ndarray:
    """The deviance of each has 2 degrees of freedom, not 1: see ``engine.inference.limits``."""
    more = alternative.estimates.infinite_directions - null.estimates.infinite_directions
    df = alternative.estimates.k - null.estimates.k
    return alternative.data.model.small_sample * np.clip(more, 0, df)


def _left_of_rows(fitted: FittedModel) -> tuple[np.ndarray, np.ndarray]:
    """The residual degrees of freedom, and the rows that speak of the variance: a two-part model's positive ones."""
    estimates, layout = fitted.estimates, fitted.layout
    rows = estimates.n_obs
    if layout.family.zero_link:
        batch = fitted.data.batch
        rows = np.bincount(batch.owners, batch.stacked_weights() * (batch.stacked("y") > 0), len(fitted))
    left = np.maximum(rows - fitted.mean_coefficients, 1)
    return left, np.maximum(rows, left)


def _tested(null: FittedModel, alternative: FittedModel) -> np.ndarray:
    """The coefficients that the null model lacks."""
    (parts, names, _), (null_parts, null_names, _) = named_terms(alternative), named_terms(null)
    places = {cell: j for j, cell in enumerate(zip(null_parts, null_names, strict=False))}
    tested, lacking = ~alternative.estimates.left_out, null.estimates.left_out
    for j, cell in enumerate(zip(parts, names, strict=False)):
        if cell in places:
            tested[:, j] &= lacking[:, places[cell]]
    return tested


def _left_of_tested(null: FittedModel, alternative: FittedModel) -> tuple[np.ndarray, np.ndarray]:
    """The fewest degrees of freedom and the most widening among the tested coefficients that have an error."""
    df, widening = alternative.estimates.df, alternative.estimates.widening
    tested = _tested(null, alternative) & (alternative.estimates.state != CoefStatus.INFINITE)
    return df.min(axis=1, where=tested, initial=np.inf), widening.max(axis=1, where=tested, initial=1)


def _crowding(null: FittedModel, alternative: FittedModel) -> np.ndarray:
    """How far the null model's own coefficients stretch the ratio: see ``engine.inference.crowding``."""
    tested, stretch = _tested(null, alternative), np.ones(len(null))
    # A dispersion already allows for the count part's coefficients.
    for part in ({"zero"} if null.layout.dispersions else {"count", "zero"}) & set(null.layout.spans):
        own = null.estimates.widening[:, null.layout.spans[part]].max(axis=1, initial=1) ** 2
        stretch = np.where(tested[:, alternative.layout.spans[part]].any(axis=1), np.fmax(stretch, own), stretch)
    return stretch


def replicated(
    models: list[FittedModel], replicates: int, seed: int | None
) -> Iterator[tuple[np.ndarray, list[FittedModel]]]:
    """The models fitted to draws from the first, a block at a time, with the fit behind each replicate."""
    if not len(models[0]):
        return
    expanded = [one_row_each(fitted.data) for fitted in models]
    null = FittedModel(expanded[0], models[0].estimates)
    for fits, streams in copies(null, replicates, seed):
        y = draw(Rows(null.take(fits)), streams)
        yield fits, refit(*(with_columns(model_data.take(fits), y=y) for model_data in expanded))


def ratio_and_df(null: FittedModel, alternative: FittedModel) -> np.ndarray:
    return np.array([ratio_of(null, alternative), alternative.estimates.k - null.estimates.k])


def simulated_totals(
    models: list[FittedModel], ratios: Callable[..., np.ndarray], replicates: int, tests: tuple[int, ...] = ()
) -> np.ndarray:
    """For Bartlett's correction: ``ratios`` and their df, (2, *tests, fits), summed over the usable replicates."""
    totals = np.zeros((2, *tests, len(models[0])))
    for fits, refitted in replicated(models, replicates, 0):
        found = ratios(*refitted)
        np.add.at(totals.T, fits, np.where(np.isnan(found).any(axis=0), 0, found).T)
    return totals


def _events(fitted: FittedModel) -> np.ndarray:
    """How many events the data are worth. Outside a table of counts, they are the rows without the commonest value."""
    batch, estimates = fitted.data.batch, fitted.estimates
    weights = batch.stacked_weights()
    owners, y = batch.owners, np.where(weights > 0, batch.stacked("y"), 0)
    if fitted.data.model.family not in _TABLES:
        units, owner, _ = labelled_units(owners, pd.factorize(y)[0])
        commonest = np.zeros(len(fitted))
        np.maximum.at(commonest, owner, np.bincount(units, weights))
        return estimates.n_obs - commonest
    events = np.bincount(owners, weights * y, len(fitted))
    if "trials" in batch.columns:
        share = events / np.bincount(owners, np.where(weights > 0, weights * batch.stacked("trials"), 0), len(fitted))
        return events * (1 - share) / (1 - share * (1 - share))
    return events / np.fmax(estimates.scale, 1) if fitted.data.model.options.scale else events


def _inflation(null: FittedModel, alternative: FittedModel, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of a ratio of many coefficients over its df, and that mean's own df where it had to be simulated."""
    layout, model = alternative.layout, alternative.data.model
    factor, simulated_df = np.ones(len(df)), np.zeros(len(df))
    if not model.small_sample or layout.firth or layout.family.link == "identity" or not (df >= MANY).any():
        return factor, simulated_df
    events = _events(alternative)
    factor = np.where(df >= MANY, 1 + (df + 2) / (6 * np.fmax(events, 1)), 1)
    if model.family in _TABLES:
        return factor, simulated_df
    # The excess grows as df squared over the events, and the ratio's spread as the root of df.
    sparse = np.flatnonzero((df >= MANY) & (events < 2 * df**1.5) & (alternative.estimates.n_obs <= MOST_SIMULATED))
    total, pair = np.zeros(len(df)), [null.take(sparse), alternative.take(sparse)]
    total[sparse], simulated_df[sparse] = simulated_totals(pair, ratio_and_df, _REPLICATES)
    return np.where(total > 0, total / simulated_df, factor), simulated_df * (total > 0)


@np.errstate(all="ignore")
def ratio_test(null: FittedModel, alternative: FittedModel) -> Columns:
    """Of models that differ only in their terms."""
    if alternative.layout.firth:
        null, alternative = under_one_penalty(null, alternative)
    estimates, small = alternative.estimates, alternative.data.model.small_sample
    statistic, df = ratio_of(null, alternative), estimates.k - null.estimates.k
    factor, simulated_df = _inflation(null, alternative, df)
    corrected, simulated = statistic / factor, simulated_df > 0
    count = df + _empty_cells(null, alternative) * ~simulated
    stretch = _crowding(null, alternative) if small and not alternative.layout.random else 1
    left, scaled = np.full(len(df), np.inf), corrected / stretch
    if alternative.data.model.options.scale:
        # Many sparse levels leave too small a scale, and the null model's is then the better estimate.
        scale = np.fmax(estimates.scale, null.estimates.scale * (factor > 1))
        left, scaled = estimates.df_residual, corrected / np.maximum(scale, small)
    elif small and (alternative.layout.dispersions or alternative.layout.family.link == "identity"):
        # With the variance profiled out, a likelihood ratio is this function of F, exactly so for least squares.
        left, rows = _left_of_rows(alternative)
        scaled = left * np.expm1(corrected / np.maximum(rows, left * stretch))
    elif small and (alternative.layout.ordinal or alternative.layout.family.inflated):
        left = np.maximum(estimates.n_obs - estimates.k, 1)
    elif np.any(stretch > 1):
        left = np.where(stretch > 1, _left_of_tested(null, alternative)[0], np.inf)
    if small and alternative.layout.random:
        few, widening = _left_of_tested(null, alternative)
        # The units behind the ratio are those left and those that the tested coefficients took.
        units = np.maximum(few * widening**2, few + df - 1)
        scaled = np.where(few < left, few * np.expm1(corrected / units), scaled)
        left = np.minimum(left, few)
    # A simulated mean allows for all of the above, and its own error makes the reference F.
    left, scaled = np.where(simulated, simulated_df, left), np.where(simulated, corrected, scaled)
    as_f = special.fdtrc(np.where(df > 0, count, np.nan), left, scaled / count)
    p_value = np.where(np.isinf(left), chi2_tail(scaled, count * (df > 0)), as_f)
    method = np.where(np.isfinite(left), "F", "chi-square") + np.select(
        [simulated, factor > 1], [", with Bartlett's correction", ", with Williams's correction"], ""
    )
    method = method + np.where(count > df, ", with one more df for each infinite estimate", "")
    return {"statistic": statistic, "df": df, "df_denominator": left, "p_value": p_value, "method": method}
