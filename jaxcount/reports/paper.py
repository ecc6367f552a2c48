"""Lay out fits for a paper: models side by side, or one term in many fits."""

from collections.abc import Iterator, Mapping, Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import __version__
from ..analysis import intervals
from ..analysis.arms import arms
from ..analysis.ranking import rankable
from ..errors import InputError, unknown
from ..inputs.names import as_label
from ..inputs.screen import SCREENED
from ..results import summary, tidy
from ..results.fitted import FittedModel
from ..results.keyed import varying
from ..results.labels import Label, labels, readable
from .paper_formats import Cell, PaperTable

MOST_ACROSS = 6
_BLANK = Cell("")
_PARTS = {"zero": "Zero part", "nominal": "Slopes for each threshold", "threshold": "Thresholds, on the link's scale"}
_PARTS |= {"random": "Random effects", "zero_random": "Random effects of the zero part"}


class Entry(NamedTuple):
    """One fit."""

    keys: dict[str, Any]
    fitted: FittedModel
    # By part and term: its row of ``tidy()``, and its label.
    rows: dict[tuple[str, str], Any]
    labels: dict[tuple[str, str], Label]
    glance: Any
    # By term: the events in its arm and in the reference's, and what they are out of.
    events: dict[str, tuple[str, str]]
    denominator: str

    def label(self, key: tuple[str, str]) -> Label:
        return self.labels.get(key, Label(key[1]))

    @property
    def measure(self) -> str:
        slopes = (
            row.measure for (part, term), row in self.rows.items() if part.startswith("count") and term != "Intercept"
        )
        return next(slopes, "estimate").capitalize()


def entries(
    fitted: FittedModel, keys: pd.DataFrame, level: float, exponentiate: bool, given: Mapping[str, str]
) -> Iterator[Entry]:
    columns = intervals.coefficients(fitted, level, "wald", None, 0, 0)
    columns = (
        tidy.as_ratios(columns, tidy.measure_column(fitted)) if exponentiate else columns | {"measure": "coefficient"}
    )
    rows: list[dict[tuple[str, str], Any]] = [{} for _ in range(len(fitted))]
    for row in pd.DataFrame(columns).itertuples():
        rows[row.fit][row.part, row.term] = row
    named, (denominator, counts) = labels(fitted, given), arms(fitted)
    for fit, glance in enumerate(pd.DataFrame(tidy.overview(fitted)).itertuples()):
        events = {term: (own[fit], rest[fit]) for term, (own, rest) in counts.items()}
        own = {name: values.iloc[fit] for name, values in keys.items()}
        yield Entry(own, fitted, rows[fit], named, glance, events, denominator)


class _Notes:
    def __init__(self, fits: Sequence[Entry], level: float) -> None:
        self._marks: dict[str, str] = {}
        models = {id(entry.fitted): entry.fitted for entry in fits}.values()
        screen = SCREENED in _varying(fits)
        fitted = [summary.how_fitted(own, screen and bool(own.data.apart)) for own in models]
        inferred = [summary.how_inferred(own.data.model, level) for own in models]
        # Where the intervals differ, each model's sentence is followed by its own.
        sentences = fitted + inferred if len({*inferred}) == 1 else [*map(" ".join, zip(fitted, inferred, strict=True))]
        self._methods = " ".join([*dict.fromkeys(sentences), f"Software: jaxcount {__version__}."])

    def mark(self, entry: Entry) -> str:
        if entry.glance.message == "Converged.":
            return ""
        status = "" if entry.glance.status == "converged" else f"{entry.glance.status.replace('_', ' ').capitalize()}. "
        times, letter = divmod(len(self._marks), len(ascii_lowercase))
        return self._marks.setdefault(
            status + entry.glance.message.removeprefix("Converged. "), ascii_lowercase[letter] * (times + 1)
        )

    def cells(self, *more: str) -> list[Cell]:
        return [
            *map(Cell, self._marks, self._marks.values(), strict=True),
            *(Cell(text) for text in (*more, self._methods) if text),
        ]


def _estimate(row: Any) -> str:
    return (
        "not estimable" if np.isnan(row.estimate) else summary.with_interval(row.estimate, row.conf_low, row.conf_high)
    )


def _p_value(row: Any) -> str:
    p = row.p_value
    return "" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def _name(entry: Entry, names: Sequence[str], given: Mapping[str, str]) -> str:
    """A number needs its key's name, as in "Site 3"."""
    words = []
    for name in (name for name in names if name in entry.keys):
        text = as_label(value := entry.keys[name])
        default = text if isinstance(value, str) else f"{readable(name, given)} {text}"
        words.append(given.get(f"{name}={text}", given.get(text, default)))
    return ", ".join(words)


def _varying(fits: Sequence[Entry]) -> list[str]:
    return varying(pd.DataFrame([entry.keys for entry in fits]), arrays=fits[0].fitted.data.source is None)


def _in_order(fits: Sequence[Entry]) -> list[tuple[str, str]]:
    """Every fit's rows, by part, with each term's together."""
    keys = list({key: None for entry in fits for key in entry.rows})
    terms = {key: entry.label(key).term or key[1] for entry in fits for key in entry.rows}
    parts = list(dict.fromkeys(part for part, _ in keys))
    parts.sort(key=lambda part: (part.endswith("random"), part.startswith("dispersion")))
    groups = list(dict.fromkeys((key[0], terms[key]) for key in keys))
    return sorted(keys, key=lambda key: (parts.index(key[0]), groups.index((key[0], terms[key]))))


def _heading(part: str, fits: Sequence[Entry]) -> str:
    name = _PARTS.get(part, part.capitalize())
    measures = {
        row.measure for entry in fits for (own, term), row in entry.rows.items() if own == part and term != "Intercept"
    }
    if part == "zero":
        events = (summary.zero_event(entry.fitted) for entry in fits if entry.fitted.layout.family.zero_link)
        name += f" (a {' or a '.join(dict.fromkeys(events))})"
    return f"{name}: {' or '.join(sorted(measures))}" if measures - {"coefficient"} else name


def _cells(entry: Entry, key: tuple[str, str], reference: str) -> list[str]:
    """Its events, estimate and p-value, for a term or for the level that the term is set against."""
    if key not in entry.rows or (reference and entry.label(key).reference != reference):
        return ["", "", ""]
    row, (own, rest) = entry.rows[key], entry.events.get(key[1], ("", "")) if key[0] == "count" else ("", "")
    if reference:
        return [rest, f"{int(row.measure != 'coefficient')} (reference)", ""]
    return [own if entry.label(key).reference or not own else f"{own} vs {rest}", _estimate(row), _p_value(row)]


def side_by_side(fits: Sequence[Entry], level: float, given: Mapping[str, str]) -> PaperTable:
    notes, names, curves = _Notes(fits, level), _varying(fits), dict[str, None]()
    lines: list[tuple[str, list[list[str]]]] = []
    part, seen = "count", set()
    for key in _in_order(fits):
        having = [entry.label(key) for entry in fits if key in entry.rows]
        if having[0].basis:
            curves[having[0].term] = None
            continue
        if key[0] != part:
            lines.append((_heading(part := key[0], fits), []))
        # Models may set one level against different references.
        for label in dict.fromkeys(having):
            if label.reference and (part, label.reference) not in seen:
                seen.add((part, label.reference))
                lines.append((label.reference, [_cells(entry, key, label.reference) for entry in fits]))
            cells = [_cells(entry, key, "") if entry.label(key) == label else ["", "", ""] for entry in fits]
            baseline = any(entry.rows[key].measure in ("rate", "odds") for entry in fits if key in entry.rows)
            lines.append((label.text + " (baseline)" * baseline, cells))
    lines.append(("Observations", [["", f"{entry.glance.n_obs:,}", ""] for entry in fits]))
    rivals = len({(entry.glance.n_obs, entry.fitted.data.outcomes[0]) for entry in fits}) == 1 and {*names} <= {
        " name",
        "model",
    }
    scores = [entry.glance.aic if rankable(entry.fitted) else np.nan for entry in fits]
    if rivals and np.isfinite(scores).sum() > 1:
        lines.append(("AIC", [["", f"{aic:,.1f}".replace("nan", ""), ""] for aic in scores]))
    events = [[cells[number][0] for _, cells in lines if cells] for number in range(len(fits))]
    merged = [{own for own in row if own} for row in zip(*events, strict=True)]
    shared = all(len(own) < 2 for own in merged) and len({entry.denominator for entry in fits}) == 1
    # Fits to the same rows have their events once, in front.
    first = [(_BLANK, f"Events/{fits[0].denominator}")] if shared and any(merged) else []
    columns, start = [(_BLANK, ""), *first], [int(shared or not any(own)) for own in events]
    for entry, skipped in zip(fits, start, strict=True):
        heads = (f"Events/{entry.denominator}", f"{entry.measure} ({100 * level:g}% CI)", "p")[skipped:]
        title = _name(entry, names, given) or summary.family_title(entry.fitted) * bool(notes.mark(entry))
        columns += [(Cell(title, notes.mark(entry)), head) for head in heads]
    rows = []
    for name, cells in lines:
        texts = [max(own[0] for own in cells)] * len(first) if cells else []
        texts += [text for own, skipped in zip(cells, start, strict=False) for text in own[skipped:]]
        rows.append(list(map(Cell, [name, *texts])))
    return PaperTable(
        columns, rows, notes.cells(f"Curves are fitted but not shown: {', '.join(curves)}." * bool(curves))
    )


def _slopes(entry: Entry) -> list[tuple[str, str]]:
    return [key for key in entry.rows if key[0] == "count" and key[1] != "Intercept" and not entry.label(key).basis]


def _chosen(entry: Entry, term: str | None) -> list[tuple[str, str]]:
    """A coefficient, or all those of a column. In a screen, each fit has its own column."""
    term = entry.keys.get(SCREENED) if term is None and entry.fitted.data.apart else term
    return [
        key
        for key in _slopes(entry)
        if term in (None, key[1], entry.label(key).term) or entry.label(key).variables == (term,)
    ]


def one_term(fits: Sequence[Entry], term: str | None, level: float, given: Mapping[str, str]) -> PaperTable:
    """With two keys, one goes down the page and the other across. Otherwise there is a row for each fit."""
    chosen = [_chosen(entry, term) for entry in fits]
    known = dict.fromkeys(entry.label(key).term or key[1] for entry in fits for key in _slopes(entry))
    if not any(chosen):
        raise unknown("term", term, known)
    if term is None and len(known) > 1 and not fits[0].fitted.data.apart:
        raise InputError(
            f"{len(fits):,} fits are too many to set side by side. Choose a term= from: {', '.join([*known][:20])}."
        )
    notes, names, table = _Notes(fits, level), _varying(fits), dict[tuple[str, str], dict[str, list[Cell]]]()
    across = [name for name in names if name not in ("outcome", SCREENED)][-1:] if len(names) > 1 else []
    across = across if len({_name(entry, across, given) for entry in fits}) <= MOST_ACROSS else []
    down = [name for name in names if name not in across]
    counted = all(key[1] in entry.events for entry, keys in zip(fits, chosen, strict=True) for key in keys)
    measure, screen = " or ".join(dict.fromkeys(entry.measure for entry in fits)), term is None and SCREENED in names
    for entry, keys in zip(fits, chosen, strict=True):
        for key in keys:
            row, label = entry.rows[key], entry.label(key).text
            size = " vs ".join(entry.events.get(key[1], ())) if counted else f"{entry.glance.n_obs:,}"
            cells = [Cell(size), Cell(_estimate(row), notes.mark(entry)), Cell(_p_value(row))]
            name = _name(entry, [own for own in down if not (screen and own == SCREENED)], given)
            own = table.setdefault((name, label) if screen else (label, name), {})
            if own.setdefault(_name(entry, across, given), cells) is not cells:
                raise InputError(f"Two fits would share the place of {name or label!r}. Give each its own label.")
    heads = [
        f"Events/{' or '.join({entry.denominator: None for entry in fits})}" if counted else "n",
        f"{measure} ({100 * level:g}% CI)",
        "p",
    ]
    groups, rows = list(dict.fromkeys(name for own in table.values() for name in own)), []
    # Across the page there is no room for the p-values.
    kept = slice(2 if len(groups) > 2 else 3)
    for section in dict.fromkeys(section for section, _ in table):
        rows += [[Cell(section)]] * bool(section)
        rows += [
            [Cell(name), *(cell for group in groups for cell in own.get(group, [_BLANK] * len(heads))[kept])]
            for (among, name), own in table.items()
            if among == section
        ]
    columns = [(_BLANK, ""), *((Cell(group), head) for group in groups for head in heads[kept])]
    return PaperTable(columns, rows, notes.cells())
