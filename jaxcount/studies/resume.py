"""Decide whether a folder's results are this study's, before anything is added to them."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import MAX_REPLICATES, InputError
from . import manifest
from .block import run_block
from .manifest import Entry, Manifest
from .methods import METHOD_NUMBERS
from .recipe import Recipe, Setting
from .scenarios import digest
from .simulator import Simulator
from .store import Folder

# Replicates of each scenario that are drawn again to compare, and the most rows to hold while doing so.
_PROBED, _ROWS = 8, 1 << 18


def _code(value: Any) -> Any:
    if isinstance(value, Simulator):
        return [repr(value), _code(value.covariates), _code(value.coefficients)]
    if isinstance(value, functools.partial):
        return [_code(value.func), _code(value.args), _code(value.keywords)]
    if isinstance(value, Mapping):
        return [[str(key), _code(item)] for key, item in value.items()]
    if isinstance(value, tuple):
        return list(map(_code, value))
    if not inspect.isfunction(value):
        return value if isinstance(value, float) else None
    # A small change to a constant outside the function could leave a few replicates as they were.
    constants = {name: value.__globals__.get(name) for name in value.__code__.co_names}
    constants |= inspect.getclosurevars(value).nonlocals
    own = [item for item in value.__code__.co_consts if isinstance(item, int | float)]
    return [value.__code__.co_code.hex(), own, {k: v for k, v in constants.items() if isinstance(v, float)}]


def code_digest(generate: Any) -> str:
    return digest(_code(generate))


def _refuse(folder: Path, difference: str) -> InputError:
    return InputError(f"{folder} holds a different study: {difference}. Nothing was changed. Choose another folder.")


def _differences(old: Manifest, new: Manifest) -> list[str]:
    pairs: dict[str, tuple[Any, Any]] = {
        "its seed is": (old.seed, new.seed),
        "its models are": (sorted(old.models), sorted(new.models)),
        "its tests are": (sorted(old.tests), sorted(new.tests)),
        "its holdout is": (old.holdout, new.holdout),
        "its grid has the names": (sorted(old.entries[0].scenario.values), sorted(new.entries[0].scenario.values)),
    }
    pairs |= {
        f"its {name}= has": (sorted(getattr(old, name)), sorted(getattr(new, name))) for name in manifest.OPTIONAL
    }
    for name in old.models.keys() & new.models.keys():
        if manifest.unspaced(old.models[name]) != manifest.unspaced(new.models[name]):
            pairs[f"its model {name!r} is"] = old.models[name], new.models[name]
    return [f"{what} {theirs!r}, not {ours!r}" for what, (theirs, ours) in pairs.items() if theirs != ours]


def format_of(folder: Path) -> int:
    """That of the results in a folder, or the present one if it has none."""
    if not (folder / manifest.FILE).is_file():
        return manifest.VERSION
    stored = manifest.read(folder)
    return stored.version if any(Folder(folder).ranges(entry.name) for entry in stored.entries) else manifest.VERSION


def stored_study(store: Folder, study: Manifest) -> Manifest | None:
    """The folder's manifest, less the scenarios without results. A run that saved nothing has no claim to it."""
    folder = store.path
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. A study needs a folder.")
    # Listed first: another job that starts here now writes its manifest before anything else.
    others = [path.name for path in folder.glob("[!.]*")]
    if not (folder / manifest.FILE).exists():
        if others:
            raise InputError(f"{folder} holds {others[0]} but no study. Give a new or an empty folder.")
        return None
    stored = manifest.read(folder)
    reached = {entry: max((block.stop for block in store.ranges(entry.name)), default=0) for entry in stored.entries}
    stored = replace(stored, entries=tuple(replace(entry, replicates=stop) for entry, stop in reached.items() if stop))
    if stored.entries and (differences := _differences(stored, study)):
        raise _refuse(folder, "; ".join(differences))
    return stored if stored.entries else None


def record(store: Folder, study: Manifest) -> None:
    """Add a study's scenarios to the manifest. Nothing that has results leaves it."""
    stored = stored_study(store, study) or replace(study, entries=())
    old, new = ({entry.scenario.key: entry for entry in one.entries} for one in (stored, study))
    for key in old.keys() & new.keys():
        new[key] = replace(new[key], replicates=max(old[key].replicates, new[key].replicates))
    entries = new if old.keys() <= new.keys() else old | new
    store.path.mkdir(parents=True, exist_ok=True)
    manifest.write(store.path, replace(stored, code=study.code, entries=tuple(entries.values())))


def _check_data(recipe: Recipe, store: Folder, entry: Entry, setting: Setting, wanted: range) -> None:
    for table in store.windows(entry.name, wanted, "glance", ["checksum"], max(1, _ROWS // setting.rows)):
        replicates, first = np.unique(table["replicate"], return_index=True)
        span = range(replicates[0], replicates[-1] + 1)
        now = recipe.draw(entry.scenario, span, setting.codings).checksums[replicates - span.start]
        if len(changed := replicates[now != table["checksum"].to_numpy()[first]]):
            raise _refuse(
                store.path, f"its generator gave other data, as in replicate {changed[0]} of {entry.scenario}"
            )


def _check_functions(recipe: Recipe, store: Folder, entry: Entry, setting: Setting, wanted: range) -> None:
    ours = run_block(recipe, setting, wanted)
    for kind, key, numbers in (("tests", "test", ["p_value"]), ("methods", "model", [*METHOD_NUMBERS])):
        for name in getattr(recipe, kind):
            (theirs,) = store.windows(entry.name, wanted, kind, size=wanted.stop)
            old, new = (table[table[key] == name][numbers] for table in (theirs.to_pandas(), ours[kind].to_pandas()))
            if len(old) != len(new) or not np.allclose(old, new, 1e-4, 1e-9 * (kind == "methods"), equal_nan=True):
                other = "p-values" if kind == "tests" else "results"
                raise _refuse(store.path, f"its {kind[:-1]} {name!r} gave other {other}")


def check_results(
    recipe: Recipe, store: Folder, stored: Manifest | None, study: Manifest, prepare: Callable[[Entry], Setting]
) -> None:
    """A function is known by what it returns, so a comment or a mended crash does not make it another."""
    unchecked, same_code = bool(recipe.tests or recipe.methods), stored is not None and stored.code == study.code
    for entry in {entry.name: entry for entry in (*(stored or study).entries, *study.entries)}.values():
        store.mend(entry.name)
        if blocks := store.ranges(entry.name):
            setting, first = prepare(entry), min(blocks, key=lambda block: block.start)
            probe = first[: max(1, min(_PROBED, _ROWS // setting.rows))]
            _check_data(recipe, store, entry, setting, probe if same_code else range(MAX_REPLICATES))
            if unchecked:
                _check_functions(recipe, store, entry, setting, probe)
                unchecked = False
