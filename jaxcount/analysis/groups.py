"""What random effects say of their groups: each level's effects, and how alike a level's rows are."""

from itertools import product

import numpy as np
from scipy import special

from ..errors import InputError
from ..families.averaged import normal_rule, spread_name
from ..inputs.names import as_label
from ..results import tidy
from ..results.effects_on_rows import effects_of
from ..results.fitted import FittedModel
from ..results.messages import STATUS_NAMES
from ..results.predict import quantity
from ..results.tidy import Columns
from .rows import Rows, long_table, on_own_rows

_NODES = 16


def need_random_effects(fitted: FittedModel) -> None:
    if not fitted.layout.random:
        raise InputError("This model has no random effects. Add a term such as (1 | site) to its formula.")


def _level_names(fitted: FittedModel, factor: str) -> np.ndarray:
    """A single column's labels keep their type."""
    labels = fitted.data.levels[factor]
    if labels.shape[1] == 1:
        return labels.iloc[:, 0].to_numpy(object)
    return np.array([":".join(map(as_label, own)) for own in labels.itertuples(index=False)], object)


def level_table(fitted: FittedModel, level: float) -> Columns:
    """The errors include the coefficients' own."""
    need_random_effects(fitted)
    estimates, tables, effects = fitted.estimates, [], effects_of(fitted)
    used = dict.fromkeys(effects, 0)
    for block in fitted.layout.random_blocks:
        own, labels = effects[factor := block.term.factor], _level_names(fitted, factor)
        covariances = own.covariance + own.by_coefficients(estimates.covariance)
        for place, term in enumerate(fitted.data.names[block.name], block.span.start):
            j, used[factor] = used[factor], used[factor] + 1
            error = np.sqrt(np.maximum(covariances[:, j, j], 0))
            found = tidy.wald(own.estimate[:, j], error, estimates.df[own.fit, place], level)
            tables.append(
                {"fit": own.fit, "part": block.part, "group": block.term.group, "level": labels[own.code], "term": term}
                | {name: found[name] for name in ("estimate", "std_error", "conf_low", "conf_high")}
                | {"status": np.array(STATUS_NAMES)[estimates.status[own.fit]]}
            )
    return tidy.joined(tables)


def _between(rows: Rows, spreads: dict[str, np.ndarray]) -> np.ndarray:
    """Each row's variance of its mean over the levels of a factor, which gives its predictors these SDs."""
    at, mean, total = dict(rows.at), rows.predicted("mean"), np.zeros(len(rows.y))
    for part, own in spreads.items():
        at[spread_name(part)] = np.sqrt(np.maximum(at[spread_name(part)] ** 2 - own**2, 0))
    for nodes in product(zip(*normal_rule(_NODES), strict=True), repeat=len(spreads)):
        moved = {part: rows.at[part] + z * spreads[part] for part, (z, _) in zip(spreads, nodes, strict=True)}
        total += np.prod([weight for _, weight in nodes]) * (quantity(rows.fitted, at | moved, "mean") - mean) ** 2
    return total


def intraclass(fitted: FittedModel) -> Columns:
    need_random_effects(fitted)
    layout = fitted.layout

    def of_factor(rows: Rows, factor: str) -> Columns:
        blocks = [block for block in layout.random_blocks if block.term.factor == factor]
        variances = {
            part: sum(rows.effects.variance(own) for own in blocks if own.term.part == part)
            for part in dict.fromkeys(block.term.part for block in blocks)
        }
        between = _between(rows, {part: np.sqrt(np.maximum(own, 0)) for part, own in variances.items()})
        sd = np.sqrt(rows.mean(variances.get("count", np.nan * between)))
        # Larsen and Merlo (2005): the median ratio between the higher and the lower of two levels.
        ratio = np.exp(np.sqrt(2) * special.ndtri(0.75) * sd) if tidy.part_measure(fitted, "count") else np.nan
        icc = rows.mean(np.where(between == 0, 0, between / rows.predicted("variance")))
        return {"group": blocks[0].term.group, "sd": sd, "median_ratio": ratio, "icc": icc}

    return on_own_rows(
        fitted, lambda rows: long_table([of_factor(rows, own) for own in layout.factors], len(rows.fitted))
    )
