"""The description that makes a folder of blocks a study. docs/sweeps.md gives its format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import __version__
from ..errors import InputError
from ..files.atomic import replacing
from ..files.stored import opened
from .scenarios import Scenario, digest

FORMAT = "jaxcount study"
VERSION = 2
FILE = "manifest.json"
# Fields that are left out when they are empty.
OPTIONAL = ("methods", "by", "outcomes")
# By model, then by part and term.
Truth = dict[str, dict[tuple[str, str], float]]


@dataclass(frozen=True, eq=False)
class Entry:
    scenario: Scenario
    # The name of its blocks' folder.
    name: str
    replicates: int
    truth: Truth


def within(by: tuple[str, ...], outcomes: tuple[str, ...]) -> tuple[str, ...]:
    """The keys that tell one replicate's fits of a model apart."""
    return (*by, *["outcome"] * bool(outcomes))


def for_outcome(model: str, outcome: str) -> str:
    """The key of a truth that holds for one outcome only."""
    return f"{model}\t{outcome}"


def unspaced(arguments: Mapping[str, Any]) -> dict[str, str]:
    return {name: "".join(str(value).split()) for name, value in arguments.items()}


@dataclass(frozen=True)
class Manifest:
    seed: int
    # Their arguments.
    models: Mapping[str, Mapping[str, Any]]
    tests: tuple[str, ...]
    holdout: bool
    # A digest of the generator's code. While it stays the same, a few replicates are proof enough that the data do.
    code: str
    entries: tuple[Entry, ...] = ()
    # Format 1 has large-sample tests, and none of an infinite estimate. A study keeps the format that it began with.
    version: int = VERSION
    methods: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    outcomes: tuple[str, ...] = ()

    @property
    def within(self) -> tuple[str, ...]:
        return within(self.by, self.outcomes)

    def optional(self) -> dict[str, tuple[str, ...]]:
        return {name: getattr(self, name) for name in OPTIONAL if getattr(self, name)}

    def entry(self, scenario: Scenario, replicates: int, truth: Truth) -> Entry:
        """Its name depends on the whole study, so that two that start in one folder at once still cannot mix."""
        models = {name: unspaced(arguments) for name, arguments in self.models.items()}
        more = [[name, sorted(own)] for name, own in self.optional().items()]
        name = digest([self.seed, models, sorted(self.tests), self.holdout, scenario.key, *more])[:16]
        return Entry(scenario, name, replicates, truth)


def write(folder: Path, manifest: Manifest) -> None:
    def entry(entry: Entry) -> dict[str, Any]:
        truth = [[model, *cell, value] for model, cells in entry.truth.items() for cell, value in cells.items()]
        return {"values": entry.scenario.values, "folder": entry.name, "replicates": entry.replicates, "truth": truth}

    content = {
        "format": FORMAT,
        "version": manifest.version,
        "written_by": f"jaxcount {__version__}",
        "seed": manifest.seed,
        "models": manifest.models,
        "tests": manifest.tests,
        "holdout": manifest.holdout,
        **manifest.optional(),
        "code": manifest.code,
        "scenarios": list(map(entry, manifest.entries)),
    }
    with replacing(folder / FILE) as partial:
        partial.write_text(json.dumps(content, indent=1), "utf-8")


def _entry(stored: dict[str, Any]) -> Entry:
    truth: Truth = {}
    for model, part, term, value in stored["truth"]:
        truth.setdefault(model, {})[part, term] = float(value)
    if not stored["folder"].isalnum():
        raise ValueError(f"{stored['folder']!r} is not the name of a folder of blocks")
    return Entry(Scenario.of(stored["values"]), stored["folder"], int(stored["replicates"]), truth)


def read(folder: Path) -> Manifest:
    if not (path := folder / FILE).is_file():
        raise InputError(f"{folder} holds no study: it has no {FILE}.")
    with opened(path, FORMAT, VERSION, "a study's manifest") as stored:
        models = {name: dict(arguments) for name, arguments in stored["models"].items()}
        entries = tuple(map(_entry, stored["scenarios"]))
        return Manifest(
            stored["seed"],
            models,
            tuple(stored["tests"]),
            stored["holdout"],
            stored["code"],
            entries,
            stored["version"],
            *(tuple(stored.get(name, ())) for name in OPTIONAL),
        )
