"""A first look at one design of one fit: its scale, its rank, and a least-squares start.

It depends on the link but not on the family, so families share its compiled code.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..families.poisson import log_count
from ..xla.internals import portable
from ..xla.products import Products, add_up
from ..xla.special import exp, reciprocal
from . import tiles
from .layout import Values
from .sweep_operator import solve_by_sweeping


@portable
class DesignStats(NamedTuple):
    """Means are over the surveyed rows, by weight."""

    rows: Values
    weight: Values
    gram: Values  # the mean of x x'
    pivots: Values
    centre: Values  # the mean of x
    means: dict[str, Values]
    # Least-squares coefficients for a target of 1 ("ones") and for functions of the outcome.
    fits: dict[str, Values]


def survey(link: str | None, data: Mapping[str, Array], task: Mapping[str, Any]) -> DesignStats:
    """Survey ``data["design"]`` on the rows whose outcome is above ``task["above"]``."""

    def products(index: Array) -> Any:
        tile: Any = tiles.ready(index, lambda: tiles.load(data, task, index))[0]
        y, x, offset = tile["y"], tile["design"], tile.get("offset", 0.0)
        weights = jnp.where(y > task["above"], tile["weights"], 0.0)
        targets, others = {"ones": jnp.ones_like(y)}, dict[str, Array]()
        moments = {"y": y, "y^2": y * y, "zero": jnp.where(y == 0, 1.0, 0.0)}
        if link == "log":
            targets |= {"y": y, "linked": jnp.where(y > 0, log_count(y, tile), -0.7) - offset}
            if "offset" in tile:
                targets["exposure"] = exp(tile["offset"] - task["shift"])
                others["exposure^2"] = targets["exposure"] ** 2
        elif link == "identity":
            targets["linked"], others["linked^2"] = y - offset, (y - offset) ** 2
        elif link is None:
            targets |= {"zero": moments["zero"]} | ({"linked": -offset} if "offset" in tile else {})
        else:
            targets |= {"share": y * reciprocal(tile["trials"])} if link == "logit" else {"y": y}
            targets |= {"linked": -offset} if "offset" in tile else {}
        if link not in ("identity", None):
            others |= {name: own for name, own in moments.items() if name not in targets}
        targets, others = tiles.weigh(weights, (targets, others))
        return (
            Products(jnp.where(weights > 0, 1.0, 0.0)),
            Products(targets["ones"], x, x),
            {name: Products(target, x) for name, target in targets.items()},
            {name: Products(values) for name, values in (targets | others).items()},
        )

    rows, gram, pulls, totals = add_up(products, tiles.in_fit(data, task))
    weight = totals["ones"][0, 0]
    gram, pulls, totals = jax.tree.map(lambda total: total / jnp.where(weight > 0, weight, 1.0), (gram, pulls, totals))
    least = 1e-12 * jnp.diagonal(gram)
    _, inverse, pivots = solve_by_sweeping(gram, least, lambda pivots, _: jnp.where(pivots > least, 1 / pivots, 0.0))
    means = {name: total[0, 0] for name, total in totals.items()}
    fits = {name: jnp.sum(inverse * pull, axis=0) for name, pull in pulls.items()}
    return DesignStats(rows[0, 0], weight, gram, pivots, pulls["ones"][:, 0], means, fits)
