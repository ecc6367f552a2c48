"""Tables for a paper."""

from collections.abc import Mapping, Sequence

from ..errors import InputError
from ..inputs.screen import SCREENED
from ..reports import paper
from ..reports.paper_formats import PaperTable
from ..results.tidy import checked_level
from .results import Results

_MOST_FITS = 5000


def table(
    fits: Results | Sequence[Results] | Mapping[str, Results],
    *,
    exponentiate: bool = True,
    term: str | None = None,
    labels: Mapping[str, str] | None = None,
    level: float = 0.95,
) -> PaperTable:
    """Estimates with intervals, events, footnotes and methods. ``save`` writes .docx, .tex, .md or .html.

    Args:
        fits: A ``Fit``, a ``Fits``, or a list or dict of them. Up to six fits are set side by side.
        term: A column or coefficient, to show it alone with a row for each fit, or with outcomes by groups.
        labels: Words for columns, levels and keys: ``{"los": "Length of stay", "type=2": "urgent"}``.
    """
    if isinstance(fits, Sequence):
        fits = {f"Model {number}": own for number, own in enumerate(fits, 1)}
    named = fits if isinstance(fits, Mapping) else {"": fits}
    if not named or not all(isinstance(own, Results) for own in named.values()):
        raise InputError("A table is made of a Fit, a Fits, or a list or dict of them.")
    if (count := sum(len(own.keys) for own in named.values())) > _MOST_FITS:
        raise InputError(f"A table has at most {_MOST_FITS:,} fits, not {count:,}. Choose some with select().")
    if not isinstance(labels, Mapping | None):
        raise InputError("labels is a dict of words by name, such as {'los': 'Length of stay'}.")
    given, found = {str(name): str(words) for name, words in (labels or {}).items()}, list[paper.Entry]()
    for name, own in named.items():
        own._refuse_changed()
        keys, placed = own.keys, dict[int, paper.Entry]()
        # The space keeps it apart from the fits' own keys.
        keys.insert(0, " name", str(name))
        for fitted, places in own._fitted_models:
            entries = paper.entries(fitted, keys.iloc[places], checked_level(level), exponentiate, given)
            placed |= dict(zip(places, entries, strict=True))
        found += [placed[place] for place in sorted(placed)]
    screen = len({entry.keys.get(SCREENED) for entry in found}) > 1 and all(own._apart for own in named.values())
    if term is None and count <= paper.MOST_ACROSS and not screen:
        return paper.side_by_side(found, level, given)
    return paper.one_term(found, term, level, given)
