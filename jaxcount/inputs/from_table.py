"""Jobs from a table: every outcome in every group, on designs that are built once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula

from ..core.layout import offset_name
from ..errors import InputError
from ..runtime.batch import Column
from . import checks
from .design import Codings, Design, build, key_of
from .expressions import SPLINES, calls
from .formula import codes_of, variables
from .grouping import coded
from .groups import Groups, combined_codes, group
from .model import Model
from .model_data import ModelData, Source, make_batch
from .names import as_typed
from .table import Table
from .timeline import Step, Timeline


def offset_columns(model: Model, frame: Table, part: str, design: Design) -> dict[str, np.ndarray]:
    """Everything that is added to a part's predictor, if there is anything."""
    pieces = [] if design.offset is None else [design.offset]
    if part == "count" and model.offset is not None:
        pieces.append(frame.numbers(model.offset, "offset"))
        checks.finite(pieces[-1], f"The offset {model.offset!r}")
    if part == "count" and model.exposure is not None:
        exposure = frame.numbers(model.exposure, "exposure")
        checks.exposure(exposure, f"The exposure {model.exposure!r}")
        pieces.append(np.log(exposure))
    # A mixture's components share the first one's.
    shared = part != "count" and part in model.distribution.mean_parts
    return {offset_name(part): sum(pieces[1:], pieces[0])} if pieces and not shared else {}


def _computed(terms: SimpleFormula, frame: Table, role: str, builder: Callable[..., Design] = build) -> np.ndarray:
    design = builder(terms, frame, {})
    if design.matrix.shape[1] != 1 + len(design.coding.switches) or design.levels:
        raise InputError(f"The {role} {str(terms)!r} must be one column of numbers.")
    return np.where(design.complete, design.matrix[:, -1], np.nan)


def trials_of(model: Model, frame: Table) -> dict[str, np.ndarray]:
    if (terms := model.parsed().trials) is not None:
        values = _computed(terms, frame, "trials")
    elif isinstance(model.trials, str):
        values = frame.numbers(model.trials, "trials")
    else:
        return {} if model.trials is None else {"trials": np.full(frame.rows, float(model.trials))}
    checks.trials(values, f"The trials {str(model.trials or terms)!r}")
    return {"trials": values}


def weights_of(model: Model, frame: Table) -> dict[str, np.ndarray]:
    if (name := model.weights or model.sampling_weights) is None:
        return {}
    checks.weights(values := frame.numbers(name, "weights"), f"The weights {name!r}", sampling=model.weights is None)
    return {"weights": values}


def timeline_of(model: Model, frame: Table, groups: np.ndarray, step: Step | None = None) -> Timeline:
    """Given each row's group, with -1 for none."""
    series = combined_codes([(groups, pd.Index([])), *map(frame.labels, model.series)])
    return Timeline(frame.raw(str(model.time)), str(model.time), series, step)


def _ranks(frame: Table, name: str, order: Sequence[str]) -> np.ndarray:
    codes, labels = frame.labels(name)
    spelt = pd.Index([as_typed(label) for label in labels])
    ranks = np.append(pd.Index(order).get_indexer(spelt), np.nan)[codes]
    if (ranks < 0).any():
        row = int(np.argmax(ranks < 0))
        raise InputError(f"The outcome {name!r} has {spelt[codes[row]]!r} in row {row + 1}, but order= lists {order}.")
    return ranks


class TableInput:
    def __init__(
        self,
        data: Any,
        by: Sequence[str],
        outcomes: Sequence[str] | None,
        sizes: np.ndarray | None = None,
        codings: Codings | None = None,
        lacking: str = "",
    ) -> None:
        """A study's replicates come one after another with their ``sizes``, and share its ``codings``."""
        self._build: Callable[..., Design] = build if codings is None else codings.build
        self.frame, self.by, self.outcomes = Table(data, lacking), by, outcomes
        if not self.frame.rows:
            raise InputError("The table has no rows.")
        self.groups = group(self.frame, by) if sizes is None else Groups(pd.DataFrame(), sizes, None)
        if not len(self.groups.size):
            raise InputError(f"No row has a value for {', '.join(map(repr, by))}, so there are no groups to fit.")
        self._timelines: dict[Any, Timeline] = {}
        self._designs: dict[Any, tuple[Design, np.ndarray]] = {}
        self._outcomes: dict[Any, tuple[np.ndarray, dict[str, tuple[str, ...]]]] = {}

    def filled(self, name: str) -> TableInput:
        """The same input, with 0 in a numeric column's gaps."""
        found = copy(self)
        found.frame, found._designs = self.frame.filled(name), {}
        return found

    def _timeline(self, model: Model) -> Timeline:
        if (key := (model.time, model.series)) not in self._timelines:
            self._timelines[key] = timeline_of(model, self.frame, self.groups.of_rows(self.frame.rows))
        return self._timelines[key]

    def _frame(self, model: Model) -> Table:
        return self.frame.along(self._timeline(model)) if model.time else self.frame

    def _design(self, terms: SimpleFormula, model: Model) -> tuple[Design, np.ndarray]:
        reference, called = model.reference or {}, [name for code in codes_of(terms) for name, _ in calls(code)]
        if (key := (key_of(terms, reference), model.weights, model.time, model.series)) not in self._designs:
            counts = (
                np.nan_to_num(weights_of(model, self.frame)["weights"]) if model.weights and codes_of(terms) else None
            )
            if self.by and len(self.groups.size) > 1 and {*called} & {*SPLINES}:
                design = build(terms, self._frame(model), reference, self.groups.of_rows(self.frame.rows), counts)
            else:
                design = self._build(terms, self._frame(model), reference, frequencies=counts)
            # The design keeps the arranged matrix only, so that a large one is held once.
            self._designs[key] = replace(design, matrix=design.matrix[:0].copy()), self.groups.arrange(design.matrix)
        return self._designs[key]

    def outcome(self, model: Model, name: str, terms: SimpleFormula | None) -> tuple[np.ndarray, tuple[str, ...]]:
        family = model.distribution
        if terms is not None and model.order is None and codes_of(terms):
            values = _computed(terms, self.frame, "outcome", self._build)
        elif model.order is not None:
            return _ranks(self.frame, name, model.order), tuple(model.order)
        elif family.link == "cumulative" and self.frame.raw(name).dtype.kind == "O":
            if isinstance(factor := self.frame.values(name), pd.Categorical) and factor.ordered:
                return np.where(factor.codes < 0, np.nan, factor.codes), tuple(map(str, factor.categories))
            values = self.frame.numbers(
                name, "outcome", "If its values are levels, list them from lowest to highest as order=."
            )
        else:
            values = self.frame.numbers(name, "outcome") if family.link == "identity" else self.frame.counts(name)
        checks.outcome(values, f"The outcome {name!r}", family, trials_of(model, self.frame).get("trials"))
        return values, ()

    def _all_outcomes(self, model: Model, names: Sequence[str], terms: SimpleFormula | None) -> Any:
        family = model.distribution
        trials, computed = (model.trials, str(model.parsed().trials)), bool(terms and codes_of(terms))
        key = tuple(names), family.link, family.smallest_count, trials, str(model.order), computed
        if key not in self._outcomes:
            if (
                len(names) > 1
                and model.order is model.trials is None
                and (block := self.frame.block([*names])) is not None
            ):
                # A bad value is left to the long way, which names its column.
                with suppress(InputError):
                    checks.outcome(block, "", family)
                    return self._outcomes.setdefault(key, (self.groups.arrange(block.T).T, {}))
            values, labels = zip(*(self.outcome(model, name, terms) for name in names), strict=True)
            arranged = [self.groups.arrange(column) for column in values]
            stacked = arranged[0][None] if len(arranged) == 1 else np.stack(arranged)
            self._outcomes[key] = stacked, {name: own for name, own in zip(names, labels, strict=True) if own}
        return self._outcomes[key]

    def _row_columns(self, model: Model, designs: dict[str, Design]) -> dict[str, np.ndarray]:
        columns = trials_of(model, self.frame) | weights_of(model, self.frame)
        for part, design in designs.items():
            columns |= offset_columns(model, self.frame, part, design)
        if model.cluster is not None:
            columns["cluster"] = self.frame.labels(model.cluster)[0]
        if model.time is not None:
            columns["time"] = self._timeline(model).places
        return columns

    def data_for(self, model: Model) -> ModelData:
        """Its fits run through the groups for the first outcome, then for the next."""
        frame, groups, left = self._frame(model), self.groups, model.parsed().outcome
        if (left is None) == (self.outcomes is None):
            raise InputError(
                f"Name the outcome once, either before '~' in the formula {model.formula!r} or in fit_many's outcomes=."
            )
        names = self.outcomes or [left[0].factors[0].expr]  # type: ignore[index]
        responses = self.outcomes or variables([*left, *(model.parsed().trials or ())], frame.names)  # type: ignore[misc]
        taken = set(map(str, (*responses, *self.by, *model.row_columns)))
        parts = model.parts(tuple(name for name in map(str, frame.names) if name not in taken and name.strip()))
        family = model.distribution
        y, labels = self._all_outcomes(model, names, left)
        for name in (*(model.reference or ()), *variables(model.removed(), frame.names)):
            frame.raw(name)
        built = {part: self._design(terms, model) for part, terms in parts.items()}
        designs = {part: design for part, (design, _) in built.items()}

        complete = np.logical_and.reduce([design.complete for design in designs.values()])
        values = {part: matrix[:, family.implied_ones(part) :] for part, (_, matrix) in built.items()}
        factors = {name: coded(frame, group) for name, group in (model.groupings | model.absorbed).items()}
        codes = {name: own for name, (own, _) in factors.items()}
        for name, column in (self._row_columns(model, designs) | codes).items():
            gaps = column < 0 if name in ("cluster", *codes) else np.isnan(column)
            complete = complete & ~gaps
            values[name] = groups.arrange(np.where(gaps, 0, column) if gaps.any() else column)
        if not complete.all():
            y = np.where(groups.arrange(complete), y, np.nan)

        start = np.tile(groups.start, len(names))
        columns = {name: Column(column, start) for name, column in values.items()}
        columns["y"] = Column(y.reshape(-1), start + np.repeat(np.arange(len(names)) * y.shape[1], len(groups.size)))
        missing = np.flatnonzero(np.isnan(y)) if y.dtype == float else np.zeros(0, int)
        dropped = np.diff(np.searchsorted(missing, columns["y"].start), append=len(missing))
        margins = {part: design.coding.margins for part, design in designs.items()}
        nominal = model.nominal_columns(designs["count"].coding.terms)
        own_knots = any(design.coding.by_group for design in designs.values())
        return ModelData(
            model,
            make_batch(model, np.tile(groups.size, len(names)), columns, margins, nominal),
            {part: design.coding.names[family.implied_ones(part) :] for part, design in designs.items()},
            dropped,
            np.repeat(np.array(names, object), len(groups.size)),
            Source(frame, designs, groups.order),
            labels,
            groups=np.tile(np.arange(len(groups.size)), len(names)) if own_knots else None,
            levels={name: labels for name, (_, labels) in factors.items()},
            step=self._timeline(model).step if model.time else None,
        )
