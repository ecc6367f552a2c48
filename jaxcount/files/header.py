"""Find a table's header, and in it the columns that a model needs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..errors import InputError, unknown
from ..inputs.names import folded, matches

# A header is looked for this far down.
HEAD_ROWS = 200


@dataclass(frozen=True)
class Needs:
    names: Sequence[str] = ()
    # Names in a formula that may be columns or functions, such as "type".
    optional: Sequence[str] = ()
    # Of outcomes.
    patterns: Sequence[str] = ()
    # Groups and clusters, which keep their spelling.
    labels: Sequence[str] = ()
    # Columns that must be numbers, whatever their value labels.
    numbers: Sequence[str] = ()
    everything: bool = True
    # Columns that a formula makes factors of, and ordinal outcomes.
    factors: Sequence[str] = ()
    ordinal: Sequence[str] = ()
    # The user's words for a missing value, by column. Those under None are for all.
    missing: Mapping[str | None, Sequence[str]] = field(default_factory=dict)

    def missing_in(self, name: str) -> list[str]:
        return [*self.missing.get(None, ()), *self.missing.get(name, ())]

    def is_number(self, name: str) -> bool:
        return any(matches(own, [name]) if own in self.patterns else own == name for own in self.numbers)

    def is_ordinal(self, name: str) -> bool:
        return any(matches(own, [name]) if own in self.patterns else own == name for own in self.ordinal)

    def found_in(self, row: Sequence[str]) -> int:
        cells = set(map(folded, row))
        return sum(folded(name) in cells for name in self.names) + sum(bool(matches(p, row)) for p in self.patterns)

    @property
    def size(self) -> int:
        return len(self.names) + len(self.patterns)


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find(rows: Sequence[Sequence[str]], needs: Needs) -> tuple[int, tuple[int, int]]:
    """The header's place among the first rows, and how well it fits: the needed names in it, then its width."""
    found = [needs.found_in(row) for row in rows]
    if any(found):
        # A title may mention one of the names, but it is narrower than the header.
        best = [place for place, count in enumerate(found) if count == max(found)]
        place = max(best, key=lambda place: _filled(rows[place]))
        return place, (found[place], _filled(rows[place]))
    widths = [_filled(row) for row in rows]
    usual = Counter(width for width in widths if width).most_common(1)[0][0]
    wide = [place for place, width in enumerate(widths) if width >= usual]
    # Gaps can make the usual row as narrow as a title. The header is then wider, and has no numbers.
    wordy = [
        p for p in range(len(rows)) if widths[p] == max(widths) and not any(c.strip()[:1].isdigit() for c in rows[p])
    ]
    place = next(
        iter([p for p in wordy if not any(c.strip()[:1].isdigit() for q in wide if q < p for c in rows[q])] + wide)
    )
    return place, (0, widths[place] * widths.count(usual) * (usual > 1))


def choose(header: Sequence[str], needs: Needs) -> dict[int, str]:
    """The columns to read by place, each under the model's spelling of its name."""
    header = [name.strip() for name in header]
    chosen = {place: name for place, name in enumerate(header) if name and needs.everything}
    for pattern in needs.patterns:
        if not (found := matches(pattern, header)):
            raise unknown("column or pattern", pattern, filter(None, header))
        chosen |= {place: name for place, name in enumerate(header) if name in found}
    claimed: dict[int, str] = {}
    for name in dict.fromkeys((*needs.names, *needs.optional)):
        exact = [place for place, own in enumerate(header) if own == name]
        places = exact or [place for place, own in enumerate(header) if folded(own) == folded(name)]
        if name not in needs.names and not exact:
            continue
        if not places:
            raise unknown("column", name, filter(None, header))
        if len(places) > 1:
            both = " and ".join(f"{header[place]!r} (column {place + 1})" for place in places)
            raise InputError(f"The table has more than one column called {name!r}: {both}. Rename or drop the others.")
        if claimed.setdefault(places[0], name) != name:
            raise InputError(f"{claimed[places[0]]!r} and {name!r} are one column of the file. Spell them alike.")
    return dict(sorted((chosen | claimed).items()))
