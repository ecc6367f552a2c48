"""What a study is, and how one scenario's replicates are drawn."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, ReplicateError
from ..inputs.design import Codings
from ..inputs.from_table import TableInput
from ..inputs.model import Model
from ..inputs.model_data import ModelData
from .manifest import VERSION
from .replicates import Stack, checksums, columns_of, pilot_size, stack
from .scenarios import Scenario
from .simulator import Simulator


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
    checksums: np.ndarray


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
    generate: Callable[..., Any]
    models: Mapping[str, Model]
    seed: int
    tests: Mapping[str, Callable[..., Any]]
    holdout: bool
    # Of the checkpoint's format, which says by what methods its figures are found.
    version: int = VERSION

    def columns(self, scenario: Scenario, replicates: range, holdout: bool = False) -> Stack:
        rngs = scenario.rngs(self.seed, replicates, holdout)
        if isinstance(self.generate, Simulator):
            return self.generate.draw(rngs, scenario)
        tables = []
        for replicate, rng in zip(replicates, rngs, strict=True):
            try:
                tables.append(columns_of(self.generate(rng, **scenario.values)))
            except Exception as error:
                one = range(replicate, replicate + 1)
                raise ReplicateError.of(error, "Generating the data", str(scenario), one) from error
        return stack(tables)

    def _jobs(self, found: Stack, codings: Codings) -> Drawn:
        table = TableInput(found.columns, (), None, sizes=found.sizes, codings=codings)
        jobs = [table.data_for(model) for model in self.models.values()]
        return Drawn(jobs, checksums(table.frame, table.frame.read, found.sizes))

    def draw(self, scenario: Scenario, replicates: range, codings: Codings, holdout: bool = False) -> Drawn:
        with blaming(scenario, replicates, "Reading the data"):
            try:
                return self._jobs(self.columns(scenario, replicates, holdout), codings)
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
            return self.generate.stated(scenario)[1].copy() if isinstance(self.generate, Simulator) else Codings()

    def prepare(self, scenario: Scenario, replicates: int) -> Setting:
        """Fix the coding from replicates that are the same in every run, however many it asks for."""
        codings = self._fixed(scenario)
        jobs = self.draw(scenario, range(1), codings).jobs
        rows = int(jobs[0].batch.size[0])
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
        seconds = (time.perf_counter() - began) / (20 if isinstance(self.generate, Simulator) else 1)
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
