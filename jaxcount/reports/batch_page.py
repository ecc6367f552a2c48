"""Many fits as one self-contained page, which starts with the answer for one term."""

from typing import NamedTuple

import pandas as pd

from .. import __version__
from ..inputs.screen import SCREENED
from ..results.adjust import METHODS
from ..results.fitted import FittedModel
from ..results.labels import Label, labels
from ..results.summary import how_fitted, how_inferred, p_clause, with_interval
from . import pages

_WORST_FIRST = ("not_converged", "degenerate", "separated", "approximate", "boundary", "converged")
_SHOWN = {"_label": "term", "_interval": "estimate (95% CI)", "p_value": "p", "p_adjusted": "adjusted p", "i2": "I2"}


class Contents(NamedTuple):
    """What the page shows. A text in place of a table or figure says why there is none."""

    keys: list[str]
    models: list[FittedModel]
    glance: pd.DataFrame
    # From ``slopes_of``, exponentiated. The fits' p-values are adjusted by the method ``adjust``.
    slopes: pd.DataFrame
    adjust: str
    # Those of the slopes that are of interest.
    chosen: pd.DataFrame
    pooled: pd.DataFrame | str | None
    picture: pages.Picture | str | None


def slopes_of(tidy: pd.DataFrame, models: list[FittedModel]) -> pd.DataFrame:
    """The rows of the means' slopes, less a curve's, with a "_label" for the reader."""
    parts = max((fitted.layout.family.mean_parts for fitted in models), key=len)
    slopes = tidy[tidy.part.isin([*parts, "nominal"]) & (tidy.term != "Intercept")]
    known = {key: label for fitted in models for key, label in labels(fitted, {}).items()}
    found = [known.get(key, Label(key[1])) for key in zip(slopes.part, slopes.term, strict=True)]
    components = {part: f", component {number}" for number, part in enumerate(parts, 1) if len(parts) > 1}
    texts = [label.text + components.get(part, "") for label, part in zip(found, slopes.part, strict=True)]
    return slopes.assign(_label=texts).loc[[not label.basis for label in found]]


def _interval(row: pd.Series) -> str:
    return with_interval(row.estimate, row.conf_low, row.conf_high)


def _estimates(table: pd.DataFrame, columns: list[str]) -> str:
    """The strongest evidence first."""
    table = table.sort_values("p_value", kind="stable").head(pages.MOST_ROWS + 1)
    ends = table[["estimate", "conf_low", "conf_high"]].itertuples(index=False)
    table = table.assign(_interval=["" if pd.isna(own[0]) else with_interval(*own) for own in ends])
    return pages.browser(table[columns].rename(columns=_SHOWN), {_SHOWN["_interval"]: table.estimate})


def _answer(contents: Contents) -> tuple[str, list[str]]:
    chosen, method = contents.chosen, METHODS[contents.adjust.lower()]
    name = chosen._label.iloc[0] if chosen._label.nunique() == 1 else "Screened predictors"
    tested, found = chosen.dropna(subset="p_value"), chosen[chosen.p_adjusted < 0.05]
    lower = int((found.statistic < 0).sum())
    ways = f": {lower:,} lower and {len(found) - lower:,} higher" * bool(len(found))
    lines = [f"{len(found):,} of {len(tested):,} tests show an effect at 5% after {method}'s adjustment{ways}."]
    if isinstance(pooled := contents.pooled, pd.DataFrame):
        own = pooled.merge(chosen[["part", "term"]].drop_duplicates()).dropna(subset="conf_low")
        if len(own) == 1:
            row = own.iloc[0]
            lines.insert(
                0,
                f"Pooled over {row.n_sites:,} groups, the {row.measure} is {_interval(row)}, {p_clause(row.p_value)}.",
            )
        elif len(own):
            count = (own.p_adjusted < 0.05).sum()
            lines.insert(0, f"Pooled over the groups, {count:,} of {len(own):,} show an effect after adjustment.")
    if len(tested):
        row = tested.loc[tested.p_value.idxmin()]
        where = ", ".join(f"{key} {row[key]}" for key in contents.keys)
        lines.append(f"The strongest evidence is for {where}: {row.measure} {_interval(row)}.")
    return name, lines


def _attention(contents: Contents, flagged: pd.DataFrame) -> str:
    flagged = flagged.sort_values("status", key=lambda status: status.map(_WORST_FIRST.index), kind="stable")
    flagged = flagged.assign(message=flagged.message.str.removeprefix("Converged. "))
    return pages.browser(
        flagged[[*contents.keys, "status", "message"]].rename(columns={"message": "what happened"}), page=5
    )


def _pooled(table: pd.DataFrame | str) -> str:
    if isinstance(table, str):
        return pages.paragraphs(table)
    keys = [*table.columns[: table.columns.get_loc("part")]]
    guide = (
        "Each is the mean effect over groups like these. A joint estimate combines the groups' likelihoods, with a "
        "jackknife over groups. A random one weights the groups' own estimates, with Hartung and Knapp's interval. "
        "I2 is the share of their spread that chance does not explain."
    )
    columns = [*keys, "_label", "measure", "_interval", "p_value", "p_adjusted", "method", "status", "i2"]
    return pages.paragraphs(guide) + _estimates(table, columns)


def _methods(contents: Contents) -> str:
    glance, models = contents.glance, contents.models
    sizes = " to ".join(dict.fromkeys(f"{size:,}" for size in glance.n_obs.agg(["min", "max"])))
    return pages.paragraphs(
        " ".join(dict.fromkeys(how_fitted(fitted, SCREENED in fitted.data.apart) for fitted in models)),
        " ".join(dict.fromkeys(how_inferred(fitted.data.model) for fitted in models)),
        f"P-values are adjusted by the {METHODS[contents.adjust.lower()]} method, for each term across the fits. "
        "Terms that only some models have are one set, as are those tested only once. A fit that gave the term no "
        f"p-value does not count as a test. The fits have {sizes} "
        f"observations, and {(glance.n_dropped > 0).sum():,} left out rows with missing values.",
        f"Software: jaxcount {__version__}.",
    )


def page(contents: Contents) -> str:
    glance, slopes, sections = contents.glance, contents.slopes, {}
    flagged = glance[glance.message != "Converged."]
    state = (
        f"{len(flagged):,} of {len(glance):,} fits need attention"
        if len(flagged)
        else f"All {len(glance):,} fits converged"
    )
    name, lines = _answer(contents) if len(contents.chosen) else ("No slopes to report", [])
    lead = pages.heading(name) + pages.paragraphs(" ".join(lines), f"{state}.")
    if (picture := contents.picture) is not None:
        sections["At a glance"] = pages.paragraphs(picture) if isinstance(picture, str) else pages.figure(picture, name)
    if len(flagged):
        sections["Fits that need attention"] = _attention(contents, flagged)
    if contents.pooled is not None:
        sections["Pooled over groups"] = _pooled(contents.pooled)
    if len(slopes):
        columns = [*contents.keys, "_label", "measure", "_interval", "p_value", "p_adjusted", "status"]
        sections["All estimates"] = _estimates(slopes, columns)
    sections["Methods"] = _methods(contents)
    return pages.document(f"{len(glance):,} count regressions", lead, flagged.empty, sections)
