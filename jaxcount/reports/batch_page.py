"""Many fits as one self-contained page, which starts with those that need attention."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .. import __version__
from ..results.adjust import METHODS
from ..results.fitted import FittedModel
from ..results.summary import how_inferred
from . import pages

# A page is for reading. The tables have everything.
_MOST_ROWS, _MOST_NAMED = 200, 12
_WORST_FIRST = ("not_converged", "degenerate", "separated", "approximate", "boundary", "converged")
_SHOWN = {"estimate": "Estimate", "conf_low": "95% low", "conf_high": "95% high", "p_value": "p"}


class Contents(NamedTuple):
    """What the page shows. A text in place of a table or figure says why there is none."""

    keys: list[str]
    models: list[FittedModel]
    headline: str
    glance: pd.DataFrame
    # From ``slopes_of``, exponentiated. The fits' p-values are adjusted by the method ``adjust``.
    slopes: pd.DataFrame
    adjust: str
    pooled: pd.DataFrame | str | None
    # Each with its caption.
    pictures: list[tuple[pages.Picture, str] | str]


def _limited(table: pd.DataFrame) -> str:
    more = pages.paragraphs(f"The first {_MOST_ROWS} of {len(table):,} rows.") if len(table) > _MOST_ROWS else ""
    return more + pages.table(table.head(_MOST_ROWS))


def _attention(contents: Contents) -> tuple[str, str, bool]:
    glance = contents.glance
    flagged = glance[glance.message != "Converged."]
    if flagged.empty:
        return f"All {len(glance):,} fits converged", pages.paragraphs("None needs attention."), True
    flagged = flagged.sort_values("status", key=lambda status: status.map(_WORST_FIRST.index), kind="stable")
    rows = []
    for (status, message), own in flagged.groupby(["status", "message"], sort=False):
        names = [", ".join(map(str, key)) for key in own[contents.keys].head(_MOST_NAMED).itertuples(index=False)]
        more = f" and {len(own) - _MOST_NAMED:,} more" if len(own) > _MOST_NAMED else ""
        rows.append((status, len(own), "; ".join(names) + more, message.removeprefix("Converged. ")))
    table = pd.DataFrame(rows, columns=["Status", "Fits", "Which", "What happened"])
    headline = f"{len(flagged):,} of {len(glance):,} fits need attention"
    return headline, pages.paragraphs(contents.headline) + _limited(table), False


def slopes_of(tidy: pd.DataFrame, models: list[FittedModel]) -> pd.DataFrame:
    """The rows of the means' slopes, with a "_label" that tells a mixture's components apart."""
    parts = max((fitted.layout.family.mean_parts for fitted in models), key=len)
    slopes = tidy[tidy.part.isin([*parts, "nominal"]) & (tidy.term != "Intercept")]
    components = {part: f", component {number}" for number, part in enumerate(parts, 1) if len(parts) > 1}
    return slopes.assign(_label=slopes.term + [components.get(part, "") for part in slopes.part])


def _pooled(table: pd.DataFrame | str) -> str:
    if isinstance(table, str):
        return pages.paragraphs(table)
    shown = [*table.columns[: table.columns.get_loc("part")], "_label", "measure", *_SHOWN, "method", "status", "i2"]
    guide = (
        "Each is the mean effect over groups like these. A joint estimate combines the groups' likelihoods, with a "
        "jackknife over groups. A random one weights the groups' own estimates, with Hartung and Knapp's interval. "
        "I2 is the share of their spread that chance does not explain."
    )
    return pages.paragraphs(guide) + _limited(table[shown].rename(columns=_SHOWN | {"i2": "I2", "_label": "term"}))


def page(contents: Contents) -> str:
    glance, slopes, sections = contents.glance, contents.slopes, {}
    headline, attention, sound = _attention(contents)
    if len(slopes):
        pictures = (pages.paragraphs(own) if isinstance(own, str) else pages.figure(*own) for own in contents.pictures)
        sections["Estimates at a glance"] = "".join(pictures)
        if contents.pooled is not None:
            sections["Pooled over groups"] = _pooled(contents.pooled)
        tests = slopes.groupby("_label", sort=False).agg(
            Tests=("n_tests", "first"),
            Untested=("n_untested", "first"),
            Significant=("p_adjusted", lambda p: int(np.sum(p < 0.05))),
        )
        guide = (
            f"P-values are adjusted by the {METHODS[contents.adjust.lower()]} method, for each term across the fits. "
            "Terms that only some models have are one set, as are those tested only once. A fit that "
            "gave the term no p-value is untested, and does not count as a test."
        )
        strongest = slopes.dropna(subset="p_value").sort_values("p_value")
        shown = strongest[[*contents.keys, "_label", "measure", *_SHOWN, "p_adjusted", "status"]]
        sections["Tests"] = pages.paragraphs(guide) + pages.table(tests.reset_index(names="Term"))
        sections["Estimates, strongest evidence first"] = _limited(shown.rename(columns=_SHOWN | {"_label": "term"}))
    models = [f"{fitted.data.model!r}: {len(fitted):,} fits" for fitted in contents.models]
    sections["Methods"] = pages.items(models) + pages.paragraphs(
        *dict.fromkeys(how_inferred(fitted.data.model) for fitted in contents.models),
        f"Each was fitted by maximum likelihood. The fits have from {glance.n_obs.min():,} to "
        f"{glance.n_obs.max():,} observations, and {(glance.n_dropped > 0).sum():,} left out rows with missing values.",
        f"Software: jaxcount {__version__}.",
    )
    return pages.document(f"{len(glance):,} count regressions", pages.heading(headline) + attention, sound, sections)
