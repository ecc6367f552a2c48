"""Replicates drawn from a stated or a fitted model, by its family's own sampler."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..analysis import resample
from ..analysis.rows import Rows
from ..analysis.what_if import WhatIf
from ..api.fit import Fit
from ..core.status import Status
from ..engine.estimates import CoefStatus
from ..engine.multistart.mixtures.order import lowest_first, relabelled
from ..errors import InputError
from ..inputs import transforms
from ..inputs.design import Coding, Codings
from ..inputs.formula import variables
from ..inputs.from_table import TableInput
from ..inputs.model import Model, one_model
from ..inputs.model_data import ModelData
from ..results.fitted import FittedModel
from ..results.predict import within_bound
from ..runtime.records import take
from . import stated
from .clusters import ONE_SIZE, Clusters, clustered
from .covariates import Draw, has_functions, sampler
from .replicates import Stack, columns_of, pilot_size, stack
from .scenarios import Scenario

# The most replicates and rows in a run. Changing either changes every study's data.
_RUN, _RUN_ROWS = 64, 1 << 13


def _rows_of(fit: Fit) -> dict[str, Any]:
    """The covariates of the rows that a fit used, with frequencies written out."""
    model_data, model = fit._fitted.data, fit.model
    if model_data.source is None:
        raise InputError("This fit came from arrays, which have no column names. Fit it from a table.")
    if fit._fitted.estimates.status[0] >= Status.NOT_CONVERGED:
        raise InputError(f"This fit is {fit.status}, so there is no model to draw from.")
    if model.cluster:
        raise InputError("The rows would be drawn independently, unlike this fit's clusters. Write a function instead.")
    # It refuses variables that have changed since the fit.
    WhatIf(fit._fitted)
    names = [name for design in model_data.source.designs.values() for name in design.coding.variables]
    names += variables(model.parsed().trials or (), model_data.source.frame.names)
    names += [name for name in model.row_columns if name != model.weights]
    rows = np.repeat(model_data.table_rows(), resample.frequencies(model_data.batch))
    frame = model_data.source.frame
    # The rows that were fitted lack the first ones' past, so they bring their lags with them.
    return {
        name: (frame.raw(name) if name in frame.names else pd.Series(frame.values(name))).take(rows) for name in names
    } or {"row": rows}


def _numbered(table: Any, time: str) -> dict[str, Any]:
    """A fit's rows may be drawn twice. They hold their own lags, so their times need only differ."""
    columns, rows = columns_of(table)
    return columns if pd.Index(columns[time]).is_unique else columns | {time: np.arange(rows)}


def _codings_of(model_data: ModelData) -> list[Coding]:
    assert model_data.source is not None
    codings = [design.coding for design in model_data.source.designs.values()]
    if model_data.groups is None:
        return codings
    return [own.with_state(transforms.of_one_group(own.spec.transform_state, model_data.groups[0])) for own in codings]


class Simulator:
    """Generates replicates without a function of your own. Give it to ``sweep`` or ``power``.

    Args:
        model: A ``Model``, a formula with its options, or a ``Fit``.
        covariates: A table; a function ``(rng, **scenario)`` that returns one; or a dict in which each
            column is an array, a constant, a SciPy distribution, a dict of levels' probabilities or a
            function ``(rng, n)``. The default for a fit is its own rows.
        coefficients: By term or by (part, term). Each is a number, the name of an entry of the grid,
            or a function of the scenario. A fit's estimates are the defaults.
        n: The rows in a replicate, unless the grid has "n".
        clusters, cluster_size: In place of n, for the first grouping column of a model with random effects. The grid
            may have either. Sizes may be a list or a SciPy distribution. A table that has that column, as a fit's
            does, is resampled by whole clusters.
        per_cluster: Covariates that are drawn once for each cluster, such as ``{"arm": [0, 1]}``.
    """

    def __init__(
        self,
        model: str | Model | Fit,
        covariates: Any = None,
        coefficients: Mapping[Any, Any] | None = None,
        *,
        n: int | None = None,
        clusters: int | None = None,
        cluster_size: Any = None,
        per_cluster: Any = None,
        family: str | None = None,
        **options: Any,
    ) -> None:
        self.coefficients, self.n, self._fitted = coefficients or {}, n, None
        self._brings_lags = isinstance(model, Fit) and covariates is None and model.model.time is not None
        if isinstance(model, Fit):
            if family or options:
                raise InputError("A fit brings its own family and options. To change them, state a model instead.")
            own, self._fitted = _rows_of(model), model._fitted
            covariates = own if covariates is None else covariates
            outcome = "" if model.model.parsed().outcome else f"`{model._fitted.data.outcomes[0]}` "
            model = replace(model.model, formula=outcome + model.model.formula, weights=None)
        self.model = one_model(model, family, options)
        self.covariates = {} if covariates is None else covariates
        self.clusters = Clusters(clusters, cluster_size, per_cluster, self.model.group_columns)
        if n is not None and self.clusters.asked(Scenario({})):
            raise InputError(ONE_SIZE)
        if self.model.family == "quasipoisson" or self.model.sampling_weights or self.model.weights:
            raise InputError("A simulator needs a distribution for each row: no quasipoisson, and no weights.")
        if self.model.absorb or self.model.correlation or self.model.cov == "hac":
            raise InputError(
                "A simulator draws rows that are independent given any random effects, so it has no absorb=, "
                "correlation= or cov='hac'. Give those to the sweep's models, and draw with (1 | name) or a function."
            )
        left = self.model.parsed().outcome
        if left is None or [factor.eval_method.value for factor in left[0].factors] != ["lookup"]:
            raise InputError(f"The formula {self.model.formula!r} needs a plain name before '~', for the drawn column.")
        self.outcome = left[0].factors[0].expr
        if self.outcome in variables(self.model.parsed().trials or (), ()):
            raise InputError("A simulator needs trials that do not depend on the drawn column. Give them as trials=.")
        if self.model.lagged and self.outcome in self.model.columns(()):
            raise InputError(
                "A simulator draws all rows at once, so it cannot have lags of the outcome. Write a function."
            )
        self._latest: tuple[str, FittedModel, Codings] | None = None

    def _job(self, covariates: Stack, codings: Codings) -> ModelData:
        filler = np.full(covariates.sizes.sum(), self.model.order[0] if self.model.order else 1.0)
        columns = covariates.columns | {self.outcome: filler}
        return TableInput(columns, (), None, sizes=covariates.sizes, codings=codings).data_for(self.model)

    def _sampler(self, scenario: Scenario) -> Draw:
        if self.clusters.asked(scenario):
            draw = clustered(self.clusters, self.covariates, scenario)
        else:
            draw = sampler(self.covariates, scenario, self.n)
        return (lambda rng: _numbered(draw(rng), str(self.model.time))) if self._brings_lags else draw

    def _pilot(self, scenario: Scenario, codings: Codings) -> ModelData:
        draw, rng = self._sampler(scenario), np.random.default_rng(0)
        pilot = [columns_of(draw(rng))]
        pilot += [columns_of(draw(rng)) for _ in range(1, pilot_size(pilot[0][1]))]
        return self._job(stack(pilot), codings)

    def stated(self, scenario: Scenario) -> tuple[FittedModel, Codings]:
        """A scenario's true model, and how its covariates are coded."""
        if (latest := self._latest) is not None and latest[0] == scenario.key:
            return latest[1:]
        values = {key: scenario.resolve(value) for key, value in scenario.resolve(self.coefficients).items()}
        if self._fitted is not None:
            fitted, codings = self._fitted, Codings(_codings_of(self._fitted.data))
        else:
            codings = Codings()
            fitted = stated.blank(self._pilot(scenario, codings).take([0]), values)
        self._latest = latest = scenario.key, stated.state(fitted, values), codings
        return latest[1:]

    def truth(self, scenario: Scenario) -> dict[tuple[str, str], float]:
        """Under the names that a fit would give."""
        fitted, codings = self.stated(scenario)
        params, layout = fitted.estimates.params, fitted.layout
        if layout.family.components > 1:
            rows = self._pilot(scenario, codings).batch
            centres = {name: rows.stacked(name)[rows.stacked_weights() > 0].mean(axis=0) for name in layout.designs}
            order = lowest_first(layout, fitted.estimates.theta, centres, fitted.estimates.state == CoefStatus.VANISHED)
            params = relabelled(layout, params, order)
        found = {cell: float(params[0, j]) for cell, j in stated.cells(fitted).items()}
        return {cell: value for cell, value in found.items() if np.isfinite(value) and cell[0] != "scale"}

    def is_plain(self, scenario: Scenario) -> bool:
        """Whether many replicates' rows can be drawn at once, and on any thread."""
        return not (self.clusters.asked(scenario) or self._brings_lags or has_functions(self.covariates))

    def run_length(self, scenario: Scenario) -> int:
        """How many replicates in a row are drawn together, from one stream of random numbers."""
        if not self.is_plain(scenario):
            return 1
        return max(1, min(_RUN, _RUN_ROWS // columns_of(self._sampler(scenario)(np.random.default_rng(0)))[1]))

    def draw(self, rngs: Sequence[np.random.Generator], scenario: Scenario, each: int = 1) -> Stack:
        """So many replicates from each generator. All share one design matrix, which is the slow part."""
        true, codings = self.stated(scenario)
        draw = self._sampler(scenario) if each == 1 else sampler(self.covariates, scenario, self.n, each)
        covariates = stack([columns_of(draw(rng)) for rng in rngs])
        covariates = covariates._replace(sizes=(covariates.sizes // each).repeat(each))
        estimates = take(true.estimates, np.zeros(len(covariates.sizes), int))
        rows = Rows(FittedModel(self._job(covariates, codings), estimates))
        if (np.isnan(within_bound(rows.family, rows.at)["count"]) & rows.present & rows.usable[rows.owners]).any():
            raise InputError(
                "On some rows the dispersion is below its bound, or curves cross: the model is no distribution."
            )
        y: Any = resample.draw(rows, [(rng, each) for rng in rngs])
        if labels := true.data.labels.get(true.data.outcomes[0]):
            y = pd.Categorical.from_codes(np.nan_to_num(y, nan=-1).astype(int), labels, ordered=True)
        return Stack(covariates.columns | {self.outcome: y}, covariates.sizes)

    def __call__(self, rng: np.random.Generator, **scenario: Any) -> dict[str, Any]:
        """One replicate's columns, for use inside a function that changes them further."""
        return self.draw([rng], Scenario.of(scenario)).columns

    def __repr__(self) -> str:
        return f"Simulator({self.model!r})"
