"""Run a simulation study."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..api.fit import Fit
from ..errors import MAX_REPLICATES, FitWarning, InputError, refuse_reserved, whole_number
from ..inputs.model import Model, named_models
from ..inputs.names import listed
from . import resume, schedule, summaries
from . import truth as truths
from .manifest import VERSION, Entry, Manifest, within
from .recipe import GENERATOR, Recipe, Setting
from .scenarios import Scenario, expand
from .simulator import Simulator
from .store import Folder, Memory, Store
from .study import Study


def _models(generate: Any, models: Any, family: Any, options: Mapping[str, Any]) -> dict[str, Model]:
    if models is None and not isinstance(generate, Simulator):
        raise InputError("Give the models to fit to each replicate, such as {'poisson': jc.Model(...)}.")
    named = named_models(generate.model if models is None else models, family, options)
    if odd := [name for name in named if not isinstance(name, str | None)]:
        raise InputError(f"A study's models need text for their names, not {odd[0]!r}.")
    return {model.family if name is None else name: model for name, model in named.items()}


def _generator(given: Any) -> Callable[..., Any]:
    if not callable(given := Simulator(given) if isinstance(given, Fit) else given):
        raise InputError(f"The first argument is a function that draws one replicate, not a {type(given).__name__}.")
    return given


def _functions(given: Any, what: str, example: str) -> dict[str, Callable[..., Any]]:
    given = {} if given is None else given
    if not (isinstance(given, Mapping) and all(isinstance(k, str) and callable(v) for k, v in given.items())):
        raise InputError(f"{what} is a dict of functions: {example}.")
    return dict(given)


def _scenarios(grid: Any, generate: Any) -> Sequence[Scenario]:
    scenarios = expand(grid)
    if not isinstance(generate, Mapping):
        return scenarios
    if GENERATOR in scenarios[0].values or not generate or not all(isinstance(name, str) for name in generate):
        raise InputError(f"Several generators need text for their names, and a grid with no {GENERATOR!r} of its own.")
    return expand([{GENERATOR: name, **own.values} for name in generate for own in scenarios])


def _as_in_format_1(named: dict[str, Model]) -> dict[str, Model]:
    if any(model.small_sample for model in named.values()):
        message = (
            "This checkpoint began with large-sample tests and intervals, so it goes on with small_sample=False. For "
            "the small-sample ones, choose a new folder."
        )
        warnings.warn(message, FitWarning, stacklevel=3)
    return {name: replace(model, small_sample=False) for name, model in named.items()}


def sweep(
    generate: Callable[..., Any] | Fit | Mapping[str, Callable[..., Any] | Fit],
    models: str | Model | Mapping[str, str | Model] | None = None,
    *,
    grid: Any = None,
    replicates: int = 1000,
    seed: int = 0,
    truth: Any = None,
    tests: Mapping[str, Callable[..., Any]] | None = None,
    methods: Mapping[str, Callable[..., Any]] | None = None,
    by: str | Sequence[str] | None = None,
    outcomes: str | Sequence[str] | None = None,
    holdout: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: Any = None,
    shard: str | tuple[int, int] | None = None,
    chunk: int | None = None,
    progress: bool | None = None,
    family: str | Sequence[str] | None = None,
    **options: Any,
) -> Study:
    """Fit every model to every replicate of every scenario.

    Args:
        generate: ``generate(rng, **scenario)`` returns one replicate's columns. Or a ``Simulator``, or a ``Fit``.
            A dict of them adds their names to the grid, as "generator".
        models: As for ``fit_many``, with its ``family`` and options. The default is a simulator's own model.
        grid: A dict of lists, which are crossed, or a table or list of dicts with one scenario each.
        seed: With a scenario's values and a replicate's number, it alone decides that replicate's data.
        truth: ``{term: value}`` for the count part of log-link models, or ``{model: {(part, term): value}}``.
            The whole, or any value, may be a function of the scenario.
        tests: By name, functions of a dict with each model's ``Fits``: ``lambda fits: jc.lr_test(...)``.
        methods: By name, functions of ``(fits, data, scenario)`` that return a table of estimates to be judged.
        by, outcomes: As for ``fit_many``, within each replicate.
        holdout: Also draw each replicate afresh, and score the fits on that.
        checkpoint: A folder that keeps finished work. The same call resumes, and a larger one extends it.
        executor: A ``dask.distributed.Client``, or a ``concurrent.futures.Executor``.
        shard: "i/n", to do that share only, as one job of an array that writes to one checkpoint.
        chunk: The replicates in one unit of work. Results do not depend on it.
    """
    if isinstance(generate, Mapping):
        generate = {name: _generator(own) for name, own in generate.items()}
    else:
        generate = _generator(generate)
    tests = _functions(tests, "tests", "{'dean': lambda fits: jc.dispersion_test(fits['poisson'])}")
    methods = _functions(methods, "methods", "{'effects': lambda fits: fits['poisson'].marginal_effects()}")
    by, outcomes = tuple(listed(by, "by")), tuple(listed(outcomes, "outcomes"))
    if by and holdout:
        raise InputError("holdout does not go with by=, because fresh data may have other groups.")
    if shard is not None and checkpoint is None:
        raise InputError("Shards need a checkpoint folder to share.")
    share, scenarios = schedule.parse_shard(shard or (0, 1)), _scenarios(grid, generate)
    if clash := [name for name in scenarios[0].values if name in (*summaries.RESERVED, *within(by, outcomes))]:
        raise InputError(f"The grid's {clash[0]!r} has the name of a result column or an option. Rename it.")
    refuse_reserved(by, (*summaries.RESERVED, "outcome", "checksum", "table"), "by column")
    replicates = whole_number(replicates, "replicates", 1, MAX_REPLICATES)
    chunk = None if chunk is None else whole_number(chunk, "chunk", 1, MAX_REPLICATES)
    named, seed = _models(generate, models, family, options), whole_number(seed, "seed", 0, 2**128)
    if clash := [name for name in methods if name in named]:
        raise InputError(f"A method and a model are both called {clash[0]!r}. Rename one.")
    store: Store = Memory() if checkpoint is None else Folder(Path(checkpoint).expanduser().absolute())
    version = resume.format_of(store.path) if isinstance(store, Folder) else VERSION
    if version == 1:
        named = _as_in_format_1(named)
    recipe = Recipe(generate, named, seed, tests, bool(holdout), version, methods, by, outcomes)
    # Format 1 had no such option.
    records = {name: (replace(own, small_sample=True) if version == 1 else own).record() for name, own in named.items()}
    study = Manifest(
        seed,
        records,
        tuple(tests),
        recipe.holdout,
        resume.code_digest(generate),
        (),
        version,
        tuple(methods),
        by,
        outcomes,
    )
    entries = tuple(study.entry(one, replicates, truths.resolve(truth, recipe, one)) for one in scenarios)
    study = replace(study, entries=entries)
    stored = resume.stored_study(store, study) if isinstance(store, Folder) else None
    if stored is not None:
        # A tie between models goes to the first, so their order must stay.
        recipe = replace(recipe, models={name: named[name] for name in stored.models})

    @lru_cache(256)
    def prepare(entry: Entry) -> Setting:
        return recipe.prepare(entry.scenario, replicates)

    recipe.check_repeatable(prepare(entries[0]))
    truths.check_terms(entries, prepare, methods)
    if isinstance(store, Folder):
        resume.check_results(recipe, store, stored, study, prepare)
        resume.record(store, study)
    schedule.run(recipe, store, schedule.unfinished(entries, store, share), prepare, executor, chunk, progress)
    if isinstance(store, Folder):
        # Another job, with another grid, may have rewritten the manifest meanwhile.
        resume.record(store, study)
    result = Study(study, store, recipe)
    if shard is None and (counts := result.status_counts().sum()).drop("converged").any():
        hard = ", ".join(f"{count:,} {status}" for status, count in counts.drop("converged").items() if count)
        message = f"Of {counts.sum():,} fits: {hard}. performance() counts them, and glance() has each one's message."
        warnings.warn(message, FitWarning, stacklevel=2)
    return result
