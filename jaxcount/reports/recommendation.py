"""A comparison's conclusion in words."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ..analysis import checks
from ..analysis.resample import draw, one_row_each
from ..analysis.rows import Rows
from ..families.names import in_words
from ..results.fitted import FittedModel
from ..results.messages import messages
from ..results.summary import p_clause

# A family fails if the misfit is both beyond chance and large enough to matter.
_CHANCE, _MISPLACED = 1e-3, 0.03
_CLOSE, _REPLICATES = 2.0, 100


class Ranking(NamedTuple):
    """Families fitted to the same rows."""

    candidates: dict[str, FittedModel]
    ranks: pd.DataFrame
    criterion: str
    # The winner, which may have been amended since it was ranked.
    best: FittedModel


class Advice(NamedTuple):
    adequate: bool
    headline: str
    reasons: list[str]


def verdicts(tidy: pd.DataFrame) -> dict[tuple[str, str], pd.Series]:
    """For the terms on which the families disagree: each family's sign if significant at 5%, and else 0."""
    signs = defaultdict[tuple[str, str], dict[str, float]](dict)
    columns = (tidy[name].tolist() for name in ("model", "part", "term", "statistic", "p_value"))
    for model, part, term, statistic, p in zip(*columns, strict=True):
        if part in ("count", "zero") and term != "Intercept" and not np.isnan(p):
            signs[part, term][model] = np.sign(statistic) * (p < 0.05)
    return {key: pd.Series(own) for key, own in signs.items() if len(set(own.values())) > 1}


def _drawn_histograms(fitted: FittedModel, edges: np.ndarray) -> Iterator[np.ndarray]:
    rows, rng = Rows(FittedModel(one_row_each(fitted.data), fitted.estimates)), np.random.default_rng(0)
    for _ in range(_REPLICATES):
        yield np.bincount(edges[1:].searchsorted(draw(rows, [(rng, 1)])[rows.present], "right"), minlength=len(edges))


def histogram_misfit(fitted: FittedModel) -> tuple[float, float]:
    """The share of rows that the expected histogram puts in the wrong bin, and the chi-square p-value."""
    rows = Rows(fitted)
    observed, expected = checks.binned(rows, edges := checks.bin_edges(rows))
    # Merge bins from the low end until each expects 5.
    merged, running = np.zeros(len(expected), int), 0.0
    for place, frequency in enumerate(expected[:-1]):
        running += frequency
        full = running >= 5 and expected[place + 1 :].sum() >= 5
        merged[place + 1], running = merged[place] + full, 0.0 if full else running
    observed, expected = np.bincount(merged, observed), np.bincount(merged, expected)
    df = max(len(observed) - 1 - len(rows.family.predictors), 1)
    misplaced = np.abs(observed - expected).sum() / 2 / observed.sum()
    statistic = ((observed - expected) ** 2 / expected).sum()
    if fitted.layout.random:
        # A level's rows stray together, so the chi-square is scaled to match data that are drawn from the fit.
        drawn = np.array([np.bincount(merged, own) for own in _drawn_histograms(fitted, edges)])
        simulated = ((drawn - expected) ** 2 / expected).sum(axis=1)
        scale = simulated.var() / simulated.mean() / 2
        statistic, df = statistic / scale, simulated.mean() / scale
    return float(misplaced), float(special.chdtrc(df, statistic))


def _ranking_reasons(ranks: pd.DataFrame, best: FittedModel, criterion: str) -> list[str]:
    gap, name = f"delta_{criterion}", criterion.upper()
    others = ranks[ranks["rank"] > 1].sort_values("rank")
    if others.empty:
        return ["It is the only candidate that could be ranked."]
    found = [f"It has the lowest {name}, {others[gap].iloc[0]:,.1f} below the next, {others.model.iloc[0]}."]
    # A larger model at its boundary is the winner over again, not a rival.
    if len(close := others[(others[gap] < _CLOSE - 1e-6) & (others.status != "boundary")].model):
        verb = "fits" if len(close) == 1 else "fit"
        found.append(f"{', '.join(close)} {verb} about as well, so subject knowledge may decide.")
    if best.layout.ordinal:
        found.append("An ordinal model spends no probability on counts that were not seen, which flatters its score.")
    return found


def _poisson_reasons(poisson: FittedModel | None, best: FittedModel) -> list[str]:
    if (family := best.data.model.family) == "poisson" or poisson is None or best.layout.random:
        return []
    rows = Rows(poisson)
    ratio, found = checks.pearson_dispersion(rows)[1][0], []
    if ratio > 1.1 or ratio < 0.9:
        effect = f"so its {'' if best.data.model.options.cov == 'model' else 'usual, non-robust '}errors are"
        effect += " too small" if ratio > 1 else " too large"
        found.append(f"The counts vary {ratio:.2g} times as much as a Poisson model allows, {effect}.")
    seen, by_poisson = rows.total(rows.y == 0)[0], rows.total(rows.predicted("prob_zero"))[0]
    if abs(seen - by_poisson) > 2 * np.sqrt(by_poisson + 1):
        by_best = (own := Rows(best)).total(own.predicted("prob_zero"))[0]
        found.append(f"There are {seen:,.0f} zeros; Poisson expects {by_poisson:,.0f} and {family} {by_best:,.0f}.")
    return found


def _change_reasons(tidy: pd.DataFrame, winner: str) -> list[str]:
    found = []
    for (part, term), signs in verdicts(tidy).items():
        if part == "count" and winner in signs:
            differing = signs.index[signs != signs[winner]]
            others = ", ".join(differing[:6]) + (f" and {len(differing) - 6} more" if len(differing) > 6 else "")
            here = "significant" if signs[winner] else "not significant"
            found.append(f"The family matters for {term}. It is {here} here, but the verdict differs under {others}.")
    return found[:5]


def _unsuitable(best: FittedModel) -> str | None:
    """Why no ranking of these candidates should be followed, if that is so."""
    rows, family = Rows(best), best.data.model.family
    n_obs, k = best.estimates.n_obs[0], best.estimates.k[0]
    if set(np.unique(rows.y[rows.weights > 0])) == {0, 1} and rows.family.link == "log":
        return (
            "The outcome is only ever 0 or 1. Use family='ordinal', which is then logistic regression, for odds "
            "ratios, or poisson with sandwich errors for risk ratios."
        )
    if family.startswith("hurdle") and not rows.total(rows.y == 0)[0]:
        return f"There are no zeros. If none could be observed, use {family.replace('hurdle', 'truncated')}."
    if n_obs < 3 * k:
        return f"With {n_obs:.0f} observations for {k:.0f} parameters, the data cannot tell the families apart."
    return None


def _what_to_try(ranking: Ranking) -> str:
    ratio, tried = checks.pearson_dispersion(Rows(ranking.best))[1][0], ranking.candidates
    if ratio < 0.8 and "genpoisson" not in tried:
        return "The counts vary less than it allows, so try genpoisson."
    if ratio > 1.2 and "negbin" not in tried:
        return "The counts vary more than it allows, so try negbin."
    return "Try families='all'. Look for a missing covariate, a mixture of populations or heaping at round numbers."


@np.errstate(all="ignore")
def advise(ranking: Ranking, tidy: pd.DataFrame) -> Advice:
    """``tidy`` has every candidate's coefficients, with the best's in the winner's place."""
    candidates, ranks, criterion, best = ranking
    family, message = best.data.model.family, messages(best)[0][0]
    if ranks["rank"].isna().all():
        return Advice(False, "No model could be fitted.", [message])
    name = f"{in_words(family)} model ({family})"
    if reason := _unsuitable(best):
        return Advice(False, f"None of these is recommended, though the {name} scores best.", [reason])
    misplaced, p_value = histogram_misfit(best)
    adequate = not (p_value < _CHANCE and misplaced > _MISPLACED)
    reasons = _ranking_reasons(ranks, best, criterion) + _poisson_reasons(candidates.get("poisson"), best)
    if adequate:
        headline = f"Use the {name}."
        rough = "closely, though not exactly" if p_value < 0.05 else "to within chance"
        reasons.append(f"Its expected counts match the observed ones {rough} ({p_clause(p_value)}).")
    else:
        headline = f"None of these fits. The least bad is the {name}."
        reasons.append(
            f"But its expected counts misplace {misplaced:.0%} of the rows ({p_clause(p_value)}). "
            f"{_what_to_try(ranking)} Until then, report rate ratios from poisson with sandwich errors, which need "
            "only the mean to be right."
        )
    if message != "Converged.":
        reasons.append(message.removeprefix("Converged. "))
    if best.data.model.cluster is not None:
        reasons.append("The ranking and the check treat rows as independent; only the errors allow for the clusters.")
    return Advice(adequate, headline, reasons + (_change_reasons(tidy, family) if adequate else []))
