"""What a study is, and how one scenario's replicates are drawn."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError, ReplicateError
from ..inputs.design import Codings
from ..inputs.from_table import TableInput
from ..inputs.model import Model
from ..inputs.model_data import REPLICATE, ModelData
from ..inputs.names import columns_among
from .manifest import VERSION, within
from .replicates import Stack, checksums, columns_of, pilot_size, stack
from .scenarios import Scenario
from .simulator import Simulator

# The name of the grid that tells several generators apart.
GENERATOR = "generator"


class Setting(NamedTuple):
    """A scenario made ready to draw from."""

    scenario: Scenario
    codings: Codings
    # The parts and terms of all the models, but for thresholds.
    terms: set[tuple[str, str]]
    # Of one replicate.
    rows: int
    seconds: float


class Drawn(NamedTuple):
    jobs: list[ModelData]
    # For each replicate.
    checksums: np.ndarray
    # For each fit of a model: its replicate, and any group and outcome.
    keys: pd.DataFrame
    rows: Stack
    replicates: range

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(_numbered(self.rows, self.replicates.start))


def _numbered(rows: Stack, first: int) -> dict[str, Any]:
    if "replicate" in rows.columns:
        raise InputError("The data have a column called 'replicate', which the study needs for its own. Rename it.")
    return {"replicate": (first + np.arange(len(rows.sizes))).repeat(rows.sizes)} | rows.columns


@contextmanager
def blaming(scenario: Scenario, replicates: range, what: str) -> Iterator[None]:
    try:
        yield
    except ReplicateError:
        raise
    except Exception as error:
        raise ReplicateError.of(error, what, str(scenario), replicates) from error


@dataclass(frozen=True)
class Recipe:
    generate: Callable[..., Any] | Mapping[str, Callable[..., Any]]
    models: Mapping[str, Model]
    seed: int
    tests: Mapping[str, Callable[..., Any]]
    holdout: bool
    # Of the checkpoint's format, which says by what methods its figures are found.
    version: int = VERSION
    methods: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    by: tuple[str, ...] = ()
    outcomes: tuple[str, ...] = ()

    @property
    def within(self) -> tuple[str, ...]:
        return within(self.by, self.outcomes)

    def generator(self, scenario: Scenario) -> tuple[Callable[..., Any], Scenario]:
        """The scenario's, and the values that are for it."""
        if not isinstance(self.generate, Mapping):
            return self.generate, scenario
        values = dict(scenario.values)
        return self.generate[values.pop(GENERATOR)], Scenario(values)

    def draws_on_any_thread(self, scenario: Scenario) -> bool:
        generate, own = self.generator(scenario)
        return isinstance(generate, Simulator) and generate.is_plain(own)

    def columns(self, scenario: Scenario, replicates: range, holdout: bool = False) -> Stack:
        generate, own = self.generator(scenario)
        if isinstance(generate, Simulator):
            # Format 1 had a stream for each replicate.
            each = generate.run_length(own) if self.version > 1 else 1
            runs, skipped = range(replicates.start // each, -(-replicates.stop // each)), replicates.start % each
            return generate.draw(scenario.rngs(self.seed, runs, holdout), own, each).cut(skipped, len(replicates))
        tables = []
        for replicate, rng in zip(replicates, scenario.rngs(self.seed, replicates, holdout), strict=True):
            try:
                tables.append(columns_of(generate(rng, **own.values)))
            except Exception as error:
                one = range(replicate, replicate + 1)
                raise ReplicateError.of(error, "Generating the data", str(scenario), one) from error
        return stack(tables)

    def _jobs(self, found: Stack, codings: Codings, replicates: range) -> Drawn:
        if self.by:
            table = TableInput(_numbered(found, replicates.start), ["replicate", *self.by], None, codings=codings)
            keys = table.groups.keys
        else:
            table = TableInput(found.columns, (), None, sizes=found.sizes, codings=codings)
            keys = pd.DataFrame({"replicate": np.array(replicates)})
        if self.outcomes:
            taken = {name for model in self.models.values() for name in model.columns(table.frame.names)}
            table.outcomes = columns_among(self.outcomes, table.frame.names, {*taken, *table.by})
            keys = pd.concat([keys.assign(outcome=name) for name in table.outcomes], ignore_index=True)
        jobs = [replace(table.data_for(model), apart=(REPLICATE,)) for model in self.models.values()]
        return Drawn(jobs, checksums(table.frame, table.frame.read, found.sizes), keys, found, replicates)

    def draw(self, scenario: Scenario, replicates: range, codings: Codings, holdout: bool = False) -> Drawn:
        with blaming(scenario, replicates, "Reading the data"):
            try:
                return self._jobs(self.columns(scenario, replicates, holdout), codings, replicates)
            except ReplicateError:
                raise
            except Exception:
                # Halve the range until the replicate at fault is alone, so that its own row can be named.
                middle = len(replicates) // 2
                for half in (replicates[:middle], replicates[middle:]) if middle else ():
                    self.draw(scenario, half, codings.copy(), holdout)
                raise

    def _fixed(self, scenario: Scenario) -> Codings:
        with blaming(scenario, range(0), "Setting up the simulator"):
            generate, own = self.generator(scenario)
            return generate.stated(own)[1].copy() if isinstance(generate, Simulator) else Codings()

    def prepare(self, scenario: Scenario, replicates: int) -> Setting:
        """Fix the coding from replicates that are the same in every run, however many it asks for."""
        codings = self._fixed(scenario)
        jobs = self.draw(scenario, range(1), codings).jobs
        rows = int(jobs[0].batch.size.sum())
        pilot = pilot_size(rows)
        while pilot > 1 and codings.learned:
            try:
                jobs = self.draw(scenario, range(pilot), better := self._fixed(scenario)).jobs
            except ReplicateError as error:
                if error.replicate is None or error.replicate < replicates:
                    raise
                # A replicate that nobody asked for is no reason to stop.
                pilot = error.replicate
            else:
                codings, pilot = better, 0
        began = time.perf_counter()
        self.columns(scenario, range(1))
        # Most of a simulator's time for one replicate is spent once for a whole block.
        seconds = (time.perf_counter() - began) / (20 if isinstance(self.generator(scenario)[0], Simulator) else 1)
        terms = {
            (block.part, term)
            for model_data in jobs
            for block in model_data.batch.layout.blocks
            for term in block.labels(model_data.names.get(block.name, ()))[
                model_data.model.distribution.implied_ones(block.name) :
            ]
        }
        return Setting(scenario, codings, terms, rows, max(seconds, 1e-6))

    def check_repeatable(self, setting: Setting) -> None:
        first, again = (self.draw(setting.scenario, range(1), setting.codings).checksums[0] for _ in range(2))
        if first != again:
            raise InputError(
                "The function gave different data twice for the same replicate, so the study could not be repeated or "
                "resumed. Draw everything from its rng argument, not from np.random, and give SciPy random_state=rng."
            )
